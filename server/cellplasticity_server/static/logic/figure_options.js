// Remembers the options that a user chose for a figure, in this browser.

/** @typedef {Record<string, string | string[]>} OptionValues */

const STORAGE_KEY = "cellplasticity: figure options";
const MAX_FIGURES = 100;

/** @returns {[figureKey: string, values: OptionValues][]} */
const loadEntries = () => JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]");

/**
 * Returns the values last saved for a figure, or {}.
 * @param {string} figureKey
 */
export const loadFigureOptions = (figureKey) => new Map(loadEntries()).get(figureKey) ?? {};

/**
 * Saves a figure's values, and discards those of the least recently saved figures beyond `MAX_FIGURES`.
 * @param {string} figureKey
 * @param {OptionValues} values
 */
export function saveFigureOptions(figureKey, values) {
  const otherEntries = loadEntries().filter(([key]) => key !== figureKey);
  localStorage.setItem(STORAGE_KEY, JSON.stringify([...otherEntries, [figureKey, values]].slice(-MAX_FIGURES)));
}

/**
 * Returns `values` as the query of a figure's route.
 * @param {OptionValues} values
 */
export const toFigureQuery = (values) =>
  Object.fromEntries(Object.entries(values).map(([name, value]) => [name, [value].flat().join(", ")]));
