// Selects, orders and describes the rows of a Phc table.

import { formatCount, formatPair, formatPercent } from "../format.js";
import { deduplicate, sumBy } from "./arrays.js";
import { computeAxisLimit } from "./axes.js";
import { containsIgnoringCase } from "./names.js";

const MAX_HEATMAP_TYPES = 14;
/** With fewer cells, one hybrid changes Phc by more than five percentage points. */
export const MIN_RELIABLE_CELLS = 20;

/**
 * Returns whether the classifier cannot distinguish the two types.
 * @param {Pick<Api.PhcRow, "separable">} row
 */
export const isInseparable = (row) => row.separable === false;

/**
 * Returns why a pair's Phc is no evidence of plasticity, or "" if the pair may lead. The server sets both flags.
 * @param {Pick<Api.PhcRow, "separable" | "mostly_unknown">} row
 */
export function getPairCaveat(row) {
  if (isInseparable(row)) return "cannot be told apart";
  return row.mostly_unknown ? "mostly unknown cells" : "";
}

/** @param {Pick<Api.PhcRow, "separable" | "mostly_unknown">} row */
export const hasCaveat = (row) => getPairCaveat(row) !== "";

/**
 * Returns `rows` with each pair's `mostly_unknown` flag from `phcRows`.
 * @param {Api.ComparisonRow[]} rows
 * @param {Api.PhcRow[]} phcRows
 */
export function withUnknownFlags(rows, phcRows) {
  const flaggedPairs = new Set(phcRows.filter((row) => row.mostly_unknown).map(formatPair));
  return rows.map((row) => ({ ...row, mostly_unknown: flaggedPairs.has(formatPair(row)) }));
}

/**
 * Returns whether two rows are of the same ordered pair.
 * @param {Api.TypePair} a
 * @param {Api.TypePair | null} b
 */
export const isSamePair = (a, b) => a.type_a === b?.type_a && a.type_b === b?.type_b;

/**
 * Returns whether the layer tested hybrids for mixed RNA.
 * @param {Api.PhcRow[]} rows
 */
export const hasMixedColumn = (rows) => rows.some((row) => row.mixed !== undefined);

/**
 * Returns the rows whose pair label contains `search`.
 * @template {Api.TypePair} Row
 * @param {Row[]} rows
 * @param {string} search
 */
export const filterByPairLabel = (rows, search) => rows.filter((row) => containsIgnoringCase(formatPair(row), search));

/**
 * Returns the non-empty rows of one condition that match `pairFilter`: most hybrids first, those with a caveat last.
 * @param {Api.PhcRow[]} rows
 * @param {Pick<Panel.PhcState, "condition" | "pairFilter">} state
 */
export function selectVisibleRows(rows, { condition, pairFilter }) {
  return filterByPairLabel(rows, pairFilter)
    .filter((row) => row.condition === condition && row.n_cells > 0)
    .sort((a, b) => Number(hasCaveat(a)) - Number(hasCaveat(b)) || b.n_hybrid - a.n_hybrid || b.n_cells - a.n_cells);
}

/**
 * Returns the conditions in natural order, `control` first.
 * @param {Api.PhcRow[]} rows
 * @param {string | null} [control]
 */
export function listConditions(rows, control) {
  return deduplicate(rows.map((row) => row.condition)).sort(
    (a, b) => Number(b === control) - Number(a === control) || a.localeCompare(b, "en", { numeric: true }),
  );
}

/**
 * Returns the condition with the most cells, or undefined if no row has cells.
 * @param {Api.PhcRow[]} rows
 */
export function findLargestCondition(rows) {
  const [largest] = [...Map.groupBy(rows, (row) => row.condition)]
    .map(([condition, conditionRows]) => ({ condition, cellCount: sumBy(conditionRows, (row) => row.n_cells) }))
    .sort((a, b) => b.cellCount - a.cellCount);
  return largest?.cellCount ? largest.condition : undefined;
}

/**
 * Returns the names of the coarser label levels, and a label for the finest.
 * @param {Api.AnnotationInputs} inputs
 */
export function listLevels({ levels, label_key: labelKey }) {
  const coarserLevels = Object.keys(levels ?? {});
  return { coarserLevels, finestLabel: labelKey && !coarserLevels.includes(labelKey) ? labelKey : "finest" };
}

/**
 * Returns the request for one of a pair's columns, at the pair's level.
 * @param {"bias" | "lean" | "hybrid"} kind
 * @param {Api.TypePair} pair
 * @returns {Api.ColumnRequest}
 */
export const buildPairColumnRequest = (kind, { level, type_a, type_b }) => ({
  kind: level ? `${level}_${kind}` : kind,
  pair: [type_a, type_b],
});

/**
 * Formats a pair's counts as "5 of 100 cells".
 * @param {Api.PhcRow} row
 */
export const formatHybridCount = (row) => `${formatCount(row.n_hybrid)} of ${formatCount(row.n_cells)} cells`;

/**
 * Returns sentences with a pair's Phc and its counts of excluded and mixed cells.
 * @param {Api.PhcRow} row
 */
export function describePairCounts(row) {
  const interval = `${formatPercent(row.ci_low)} to ${formatPercent(row.ci_high)}`;
  return [
    `${formatHybridCount(row)} are hybrids: ${formatPercent(row.phc)} (${interval}). `,
    row.n_unknown ? `Left out as unknown: ${formatCount(row.n_unknown)}. ` : "",
    row.n_doublet ? `Left out as doublets: ${formatCount(row.n_doublet)}. ` : "",
    row.n_mixed ? `With RNA of both types: ${formatCount(row.n_mixed)}. ` : "",
  ].join("");
}

/**
 * Returns whether a pair has no caveat, and enough cells to be shaded in the heatmap.
 * @param {Api.PhcRow} row
 */
export const isReliable = (row) => row.n_cells >= MIN_RELIABLE_CELLS && !hasCaveat(row);

/**
 * Returns the heatmap's types, colour limit and cell lookup.
 * @param {Api.PhcRow[]} rows Most hybrids first.
 */
export function buildHeatmapLayout(rows) {
  /**
   * @param {string} a
   * @param {string} b
   */
  const toPairKey = (a, b) => JSON.stringify([a, b].sort());
  const allTypes = deduplicate(rows.flatMap((row) => [row.type_a, row.type_b]));
  const rowsByPair = new Map(rows.map((row) => [toPairKey(row.type_a, row.type_b), row]));
  return {
    types: allTypes.slice(0, MAX_HEATMAP_TYPES),
    totalTypeCount: allTypes.length,
    phcLimit: computeAxisLimit(rows.filter(isReliable).map((row) => row.phc)),
    /**
     * @param {string} a
     * @param {string} b
     */
    findRow: (a, b) => rowsByPair.get(toPairKey(a, b)),
  };
}
