// Name generation and matching.

/**
 * Returns the first of "<base>", "<base><separator>2", "<base><separator>3", ... that is not in use.
 * @param {string} baseName
 * @param {string} separator
 * @param {(name: string) => unknown} isInUse
 */
export function findUnusedName(baseName, separator, isInUse) {
  let name = baseName;
  for (let suffix = 2; isInUse(name); suffix += 1) name = `${baseName}${separator}${suffix}`;
  return name;
}

/**
 * Returns "cells_curated.csv" for the dataset "cells.h5ad" and the suffix "curated.csv".
 * @param {string} datasetName
 * @param {string} nameSuffix
 */
export const buildDownloadName = (datasetName, nameSuffix) =>
  `${datasetName.replace(/\.[A-Za-z]\w*$/, "")}_${nameSuffix}`;

/**
 * Returns whether `text` contains `search`, ignoring case.
 * @param {string} text
 * @param {string} search
 */
export const containsIgnoringCase = (text, search) => text.toLowerCase().includes(search.toLowerCase());

/**
 * Returns whether `text` has several names, separated by whitespace, commas or semicolons.
 * @param {string} text
 */
export const isNameList = (text) => /[\s,;]/.test(text.trim());

/**
 * Returns the value of the one suggestion that `text` identifies. An exact match, ignoring case, takes precedence.
 * Throws if there are none or several.
 * @param {string} text
 * @param {Panel.Suggestion[]} suggestions
 */
export function findUniqueMatch(text, suggestions) {
  const exactMatches = suggestions.filter(({ value }) => value.toLowerCase() === text.toLowerCase());
  const matches = exactMatches.length ? exactMatches : suggestions;
  if (matches.length === 1) return matches[0].value;
  throw new Error(`${matches.length ? "Several things match" : "Nothing matches"} “${text}”. Pick from the list.`);
}

/**
 * Returns whether a column name has the prefix of computed columns.
 * @param {string} name
 */
export const isComputedColumnName = (name) => name.startsWith("cp_");
