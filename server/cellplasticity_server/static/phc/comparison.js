// Tables of the differences in Phc between conditions.

import { createLink, createNumberCell, createNumberHeader, createTable, h } from "../dom.js";
import { formatContrast, formatPercent, formatPercentagePoints, formatPValue, isFiniteNumber } from "../format.js";
import { computeAxisLimit } from "../logic/axes.js";
import { filterByPairLabel, getPairCaveat, hasCaveat } from "../logic/phc.js";
import { compareByEvidence, describeComparedPhc, describeTestMethod, formatChange } from "../logic/significance.js";
import { createAxisLabels, createIntervalChart } from "../views/charts.js";
import { createCautionList, createDetailList } from "../views/notes.js";
import { createTruncatedList } from "../views/truncated_list.js";
import { createAdjustedPLabel, createVerdictLabel } from "../views/verdict.js";

const SIGNIFICANCE_LEVEL = 0.05;
const MAX_LISTED_CONTRASTS = 3;
const DIFFERENCE_HINT =
  "Change in Phc at an equal balance of the two types, in percentage points, with its 95% interval. Choose a pair for the figures to quote.";

/**
 * Creates labels for significant changes in the share of mixed cells and in the shares of the types.
 * @param {Api.OverallRow} row
 */
function createOtherChangeLabels(row) {
  const changes = [
    { text: `mixed: ${formatChange(row.mixed_difference, row)} points`, pValue: row.mixed_p_adjusted },
    { text: `types shift by ${formatPercent(row.type_shift)}`, pValue: row.type_shift_p_adjusted },
  ];
  return changes.map(
    ({ text, pValue }) =>
      isFiniteNumber(pValue) &&
      pValue < SIGNIFICANCE_LEVEL &&
      h("small", {}, `${text}, adj. p ${formatPValue(pValue)}`),
  );
}

/** @param {Api.OverallRow} row */
function createVerdictCell(row) {
  // For "no_change_shown", the caution would only repeat the confidence interval.
  const caution = row.verdict_code !== "no_change_shown" && row.caution && h("small", {}, row.caution);
  const pValue = row.verdict_code === "unlike" ? (row.unlike_p_adjusted ?? null) : row.p_adjusted;
  const pLabel = row.verdict_code !== "not_tested" && createAdjustedPLabel({ ...row, p_adjusted: pValue });
  return h("td", {}, createVerdictLabel(row), pLabel, caution);
}

/**
 * Creates a table of changes in Phc.
 * @template {Api.OverallRow} Row
 * @param {Row[]} rows
 * @param {object} options
 * @param {string} options.header The header of the first column.
 * @param {(row: Row) => Panel.Content} options.createName
 * @param {(row: Row) => Panel.Content} [options.createDetails] The content of a full-width row below `row`, if any.
 * @param {Panel.TruncationState} truncation
 */
function createChangeTable(rows, { header, createName, createDetails }, truncation) {
  // An untested pair of a few cells has an interval of up to 100 points, which would flatten the others.
  const testedRows = rows.filter((row) => row.verdict_code !== "not_tested");
  const values = (testedRows.length ? testedRows : rows).flatMap((row) => [row.ci_low, row.ci_high, row.difference]);
  const limit = computeAxisLimit(values.map((value) => Math.abs(value ?? 0)));

  /** @param {Row} row */
  function createTableRows(row) {
    const interval = `${formatChange(row.ci_low, row)} to ${formatChange(row.ci_high, row)}`;
    const cells = [
      h("th.cp-name", { scope: "row" }, createName(row), createOtherChangeLabels(row)),
      createNumberCell(formatChange(row.difference, row), row.trendUnit && " per unit", h("small", {}, interval)),
      h("td.cp-chart", {}, createIntervalChart(row.difference, row, { min: -limit, max: limit })),
      createVerdictCell(row),
    ];
    const details = createDetails?.(row);
    return details ? [cells, h("tr.cp-selected", {}, h("td", { colspan: cells.length }, details))] : [cells];
  }

  /** @param {Row[]} visibleRows */
  function renderRows(visibleRows) {
    const axisLabels = createAxisLabels(formatPercentagePoints(-limit), formatPercentagePoints(limit));
    const headers = [header, createNumberHeader("Points"), axisLabels, "Verdict"];
    return createTable(headers, visibleRows.flatMap(createTableRows));
  }

  return createTruncatedList(rows, renderRows, truncation);
}

/**
 * Creates the table of the tests over all pairs, in the order of their rank.
 * @param {Api.OverallRow[]} rows
 * @param {Panel.PhcState} state
 * @param {() => void} onChange Called after `state.contrast` has changed.
 */
export function createOverallTable(rows, state, onChange) {
  /** @param {Api.OverallRow} row */
  function createName(row) {
    const contrast = formatContrast(row);
    if (rows.length <= MAX_LISTED_CONTRASTS) return contrast;
    const selectContrast = () => {
      state.contrast = contrast;
      onChange();
    };
    return createLink(contrast, selectContrast, { "aria-pressed": contrast === state.contrast, "data-key": contrast });
  }

  if (!rows.length) return null;
  return [h("h3", {}, "All pairs together"), createChangeTable(rows, { header: "Comparison", createName }, state)];
}

/**
 * Creates one table of pairs for each contrast, with its notes. Of many contrasts, only `state.contrast` is listed.
 * @param {Panel.PhcData} data
 * @param {Panel.PhcState} state
 * @param {import("./results.js").PairSelector} pairSelector
 */
export function createComparisonTables({ layer, phcRows, comparisonRows, overallRows }, state, pairSelector) {
  let contrasts = [...Map.groupBy(filterByPairLabel(comparisonRows, state.pairFilter), formatContrast)];
  if (overallRows.length > MAX_LISTED_CONTRASTS) {
    const names = overallRows.map(formatContrast);
    const selectedName = names.find((name) => name === state.contrast) ?? names[0];
    contrasts = contrasts.filter(([name]) => name === selectedName);
  }
  const options = {
    header: "Pair",
    createName: (/** @type {Api.ComparisonRow} */ row) => [
      pairSelector.createButton(row),
      hasCaveat(row) && h("small", {}, getPairCaveat(row)),
    ],
    createDetails: (/** @type {Api.ComparisonRow} */ row) =>
      pairSelector.isSelected(row) && describeComparedPhc(row, phcRows).map((text) => h("p", {}, text)),
  };
  return contrasts.map(([contrast, rows]) => {
    const sortedRows = rows.toSorted((a, b) => Number(hasCaveat(a)) - Number(hasCaveat(b)) || compareByEvidence(a, b));
    const notes = layer.note_records.filter((note) => note.about === contrast);
    return [
      h("h3", {}, contrast),
      h("p.cp-hint", {}, `${DIFFERENCE_HINT} ${describeTestMethod(rows)}`),
      createCautionList(notes),
      createChangeTable(sortedRows, options, state),
      createDetailList(notes),
    ];
  });
}
