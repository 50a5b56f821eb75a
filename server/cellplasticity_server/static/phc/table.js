// The table of Phc by pair.

import { createNumberCell, createNumberHeader, createTable, h } from "../dom.js";
import { formatCount, formatPercent } from "../format.js";
import { computeAxisLimit } from "../logic/axes.js";
import { getPairCaveat, hasCaveat } from "../logic/phc.js";
import { createAxisLabels, createIntervalChart } from "../views/charts.js";

/**
 * Formats a confidence interval in percent, without the percent signs.
 * @param {Api.PhcRow} row
 */
const formatInterval = (row) => [row.ci_low, row.ci_high].map((bound) => formatPercent(bound).slice(0, -1)).join("–");

/**
 * Creates the table. The selected pair is followed by a row with its details.
 * @param {Api.PhcRow[]} rows
 * @param {object} options
 * @param {import("./results.js").PairSelector} options.pairSelector
 * @param {(row: Api.PhcRow) => Panel.Content} options.createDetails
 * @param {boolean} options.showsMixed Whether to include the Mixed column.
 */
export function createPhcTable(rows, { pairSelector, createDetails, showsMixed }) {
  const axis = { min: 0, max: computeAxisLimit(rows.filter((row) => !hasCaveat(row)).map((row) => row.ci_high)) };
  const headers = [
    "Pair",
    ...["Hybrids", "Phc", "95% CI"].map(createNumberHeader),
    createAxisLabels("0", formatPercent(axis.max, 0)),
    ...(showsMixed ? [createNumberHeader("Mixed")] : []),
  ];

  /** @param {Api.PhcRow} row */
  function createTableRows(row) {
    const [isSelected, caveat] = [pairSelector.isSelected(row), getPairCaveat(row)];
    const pairRow = h(
      isSelected ? "tr.cp-selected" : "tr",
      // The pair's button handles its own clicks.
      { onclick: ({ target }) => (target instanceof Element && target.closest("button")) || pairSelector.select(row) },
      h("th", { scope: "row" }, pairSelector.createButton(row), caveat && h("small", {}, caveat)),
      createNumberCell(formatCount(row.n_hybrid), h("span.cp-faint", {}, ` / ${formatCount(row.n_cells)}`)),
      createNumberCell(h(caveat ? "span.cp-faint" : "strong", {}, formatPercent(row.phc))),
      h("td.cp-number.cp-faint", {}, formatInterval(row)),
      h("td.cp-chart", {}, !caveat && createIntervalChart(row.phc, row, axis)),
      showsMixed && createNumberCell(formatPercent(row.mixed)),
    );
    if (!isSelected) return [pairRow];
    return [pairRow, h("tr.cp-selected", {}, h("td", { colspan: headers.length }, createDetails(row)))];
  }

  return h("div.cp-pairs", {}, createTable(headers, rows.flatMap(createTableRows)));
}
