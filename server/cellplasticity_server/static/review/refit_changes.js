// Tables that compare a refitted layer with its baseline.

import { createNumberCell, createNumberHeader, createTable, h } from "../dom.js";
import { formatCount, formatPair, formatPercent, formatPercentagePoints, formatTitle } from "../format.js";
import { deduplicate, sumBy } from "../logic/arrays.js";
import { createTruncatedList } from "../views/truncated_list.js";

const INITIAL_ROW_COUNT = 8;

/**
 * Creates a table in which all columns but the first are numeric.
 * @param {(string | null)[]} headers
 * @param {string[][]} rows
 */
function createNumericTable([labelHeader, ...numberHeaders], rows) {
  /** @param {string[][]} visibleRows */
  const renderRows = (visibleRows) =>
    createTable(
      [labelHeader, ...numberHeaders.map(createNumberHeader)],
      visibleRows.map(([label, ...values]) => [label, ...values.map((value) => createNumberCell(value))]),
    );
  return rows.length > 0 && createTruncatedList(rows, renderRows, { visibleRowCount: INITIAL_ROW_COUNT });
}

/**
 * Creates the tables of changes in cell counts, predictions and Phc.
 * @param {Api.RefitChanges} changes
 * @param {string | null} baselineName
 * @param {string} refitName
 */
export function createRefitChanges({ summary, calls, phc }, baselineName, refitName) {
  const hasConditions = deduplicate(phc.map((row) => row.condition)).length > 1;
  return [
    h("h3", {}, `What changed in ${refitName}`),
    h("p.cp-hint", {}, "Training again moves some borderline calls, and Phc with them, whatever the labels."),
    createNumericTable(
      ["", baselineName, refitName],
      summary.map((row) => [formatTitle(row.measure), formatCount(row.before), formatCount(row.after)]),
    ),
    createNumericTable(
      [`Calls that changed: ${formatCount(sumBy(calls, (row) => row.n_cells))}`, "Cells", "Confident both times"],
      calls.map((row) => [`${row.before} → ${row.after}`, formatCount(row.n_cells), formatCount(row.n_confident)]),
    ),
    createNumericTable(
      ["Phc", baselineName, refitName, "Points"],
      phc.map((row) => [
        formatPair(row) + (hasConditions ? ` (${row.condition})` : ""),
        formatPercent(row.before),
        formatPercent(row.after),
        formatPercentagePoints(row.difference),
      ]),
    ),
  ];
}
