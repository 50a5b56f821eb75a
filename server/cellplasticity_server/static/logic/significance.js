// Orders and describes test results: comparisons between conditions, knockout effects and differential expression.

import { formatNumber, formatPercent, formatPercentagePoints, isFiniteNumber } from "../format.js";
import { formatHybridCount, isSamePair } from "./phc.js";

const SIGNIFICANT_VERDICTS = new Set(["more_plastic", "less_plastic", "above_random", "below_random"]);
/** Greater than any p-value, so that untested rows sort last. */
const UNTESTED_P_VALUE = 2;
const CHANGE_ADVICE = "Quote this change, and not a difference of two rows of the Phc table.";

/**
 * Returns whether a test's verdict reports a change.
 * @param {Api.TestResult} row
 */
export const isSignificant = (row) => SIGNIFICANT_VERDICTS.has(row.verdict_code);

/**
 * Orders significant rows first and untested rows last, then by adjusted p-value, then by descending effect size.
 * @param {Api.TestResult} a
 * @param {Api.TestResult} b
 */
export const compareByEvidence = (a, b) =>
  Number(isSignificant(b)) - Number(isSignificant(a)) ||
  Number(b.verdict_code === "unlike") - Number(a.verdict_code === "unlike") ||
  Number(a.verdict_code === "not_tested") - Number(b.verdict_code === "not_tested") ||
  (a.p_adjusted ?? UNTESTED_P_VALUE) - (b.p_adjusted ?? UNTESTED_P_VALUE) ||
  Math.abs(b.difference ?? 0) - Math.abs(a.difference ?? 0);

/**
 * Formats a test's `difference` or interval bound in percentage points. A slope per year or per dose can be far below
 * 0.1 points, so that of a trend keeps its significant digits.
 * @param {Api.Statistic | undefined} value
 * @param {Pick<Api.OverallRow, "trendUnit">} row
 */
export const formatChange = (value, { trendUnit }) =>
  trendUnit && value ? `${value > 0 ? "+" : ""}${formatNumber(100 * value)}` : formatPercentagePoints(value);

/**
 * Returns `rows`, in which the tests of the trend over `trendKey` have it as `trendUnit`.
 * @template {Api.OverallRow} Row
 * @param {Row[]} rows
 * @param {string | null} [trendKey]
 * @returns {Row[]}
 */
export const withTrendUnit = (rows, trendKey) =>
  rows.map((row) => (trendKey && row.term === trendKey ? { ...row, trendUnit: trendKey } : row));

/**
 * Returns paragraphs with the Phc to quote for each side of a test, and how the tested change follows from it.
 * @param {Api.ComparisonRow} row
 * @param {Api.PhcRow[]} phcRows
 */
export function describeComparedPhc(row, phcRows) {
  const quoted = [row.control, row.condition]
    .flatMap((name) => phcRows.filter((phcRow) => isSamePair(phcRow, row) && phcRow.condition === name))
    .map((phcRow) => `${formatPercent(phcRow.phc)} in ${phcRow.condition} (${formatHybridCount(phcRow)})`);
  // Format-1 layers have the tested values in other columns.
  const tested = [row.standardised_control ?? row.phc_control, row.standardised_condition ?? row.phc_condition];
  const steps = [
    "at an equal balance of the two types",
    row.depth_matched && "at equal depth",
    row.measure && "without genes that change in every type",
    row.measure && "by each side's model",
  ].filter(Boolean);
  const values = tested.every(isFiniteNumber) ? `${tested.map((value) => formatPercent(value)).join(" and ")}, ` : "";
  const unit = row.trendUnit ? ` per unit of ${row.trendUnit}` : "";
  const change = `a change of ${formatChange(row.difference, row)} points${unit}`;
  return [
    quoted.length > 0 && `Phc to quote: ${quoted.join(" and ")}.`,
    row.difference !== null &&
      `To compare, the cells are counted again ${steps.join(", ")}: ${values}${change}. ${CHANGE_ADVICE}`,
  ].filter((text) => typeof text === "string");
}

/**
 * Returns sentences on the measure and the unit of a contrast's tests.
 * @param {Api.ComparisonRow[]} rows Not empty.
 */
export function describeTestMethod(rows) {
  const unit = rows.some((row) => row.unit === "sample") ? "samples" : "cells only, with no replicates";
  const quality = rows[0].measure ? "ambiguous or mixed" : "ambiguous";
  const measure = "ambiguity_difference" in rows[0] ? `The verdict is on how ${quality} a pair's cells are. ` : "";
  return `${measure}Tested over ${unit}${rows[0].depth_matched ? ", at matched depth" : ""}.`;
}

/**
 * Returns a perturbation's name, such as "Knockout of FTL" or "FTL × 2".
 * @param {Api.LayerInfo} info
 */
export function describePerturbation({ targets, scale }) {
  if (scale) return `${targets} × ${scale}`;
  return `${scale === 0 ? "Knockout of" : "With"} ${targets}`;
}

/**
 * Returns the direction of a gene's fold change.
 * @param {Api.GeneTestRow} row
 */
export const getDirection = (row) => (row.log_fc > 0 ? "Up" : "Down");

/**
 * Groups significant genes by cell type and contrast. The default is the largest group, in the direction of its
 * first gene.
 * @param {Api.GeneTestRow[]} rows Not empty, and sorted by p-value.
 */
export function groupGeneTests(rows) {
  const groups = Map.groupBy(rows, (row) => `${row.cell_type}, ${row.condition} vs ${row.control}`);
  const [[defaultGroup, [topRow]]] = [...groups].sort(([, a], [, b]) => b.length - a.length);
  return { groups, defaultGroup, defaultDirection: getDirection(topRow) };
}
