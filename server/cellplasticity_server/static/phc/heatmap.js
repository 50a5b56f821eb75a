// The triangular heatmap of Phc by pair.

import { h } from "../dom.js";
import { formatPair, formatPercent } from "../format.js";
import { formatAccentColour } from "../logic/colours.js";
import { buildHeatmapLayout, formatHybridCount, isReliable, MIN_RELIABLE_CELLS } from "../logic/phc.js";

/** @type {Record<string, [rowOffset: number, columnOffset: number] | undefined>} */
const ARROW_KEY_OFFSETS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const COLUMN_LETTERS = "abcdefghijklmnopqrstuvwxyz";

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const offset = ARROW_KEY_OFFSETS[event.key];
  const cell = event.target instanceof Element ? event.target.closest("td") : null;
  const row = cell?.closest("tr");
  if (!offset || !cell || !row) return;
  event.preventDefault();
  const targetCell = row.closest("table")?.rows[row.rowIndex + offset[0]]?.cells[cell.cellIndex + offset[1]];
  targetCell?.querySelector("button")?.focus();
}

/** @param {number} intensity From 0 to 1. */
const getCellStyle = (intensity) => ({
  background: formatAccentColour(0.04 + 0.96 * intensity),
  color: intensity > 0.6 ? "#fff" : "",
});

/**
 * Creates the heatmap and its legend.
 * @param {Api.PhcRow[]} rows Most hybrids first.
 * @param {import("./results.js").PairSelector} pairSelector
 */
export function createHeatmap(rows, pairSelector) {
  const { types, totalTypeCount, phcLimit, findRow } = buildHeatmapLayout(rows);

  /**
   * @param {string} rowType
   * @param {string} columnType
   */
  function createCell(rowType, columnType) {
    const row = findRow(rowType, columnType);
    const phc = row?.phc ?? 0;
    const isShaded = row !== undefined && isReliable(row);
    const description = row?.n_cells
      ? `${formatPair(row)}: ${formatPercent(row.phc)}, ${formatHybridCount(row)}`
      : `${rowType} – ${columnType}: no cells`;
    const attributes = {
      title: description,
      "aria-label": description,
      "aria-pressed": row !== undefined && pairSelector.isSelected(row),
      "data-key": `${rowType} ${columnType}`,
      tabindex: row === rows[0] ? 0 : -1,
      onclick: () => row?.n_cells && pairSelector.select(row),
      style: isShaded ? getCellStyle(Math.min(phc / phcLimit, 1)) : {},
    };
    const label = row?.n_hybrid ? (100 * phc).toFixed(phc < 0.0095 ? 1 : 0) : "";
    return h("td", {}, h(isShaded ? "button.cp-heat" : "button.cp-heat.cp-unreliable", attributes, label));
  }

  // Related types often differ only at the end of a long name, so columns are labelled by letter and not by a
  // truncated name. A number could be misread as part of a name such as "cluster 2".
  /**
   * @param {string} type
   * @param {number} index
   * @param {"row" | "col"} scope
   */
  const createHeader = (type, index, scope) =>
    h("th", { scope, title: type }, scope === "row" && `${type} `, h("b", {}, COLUMN_LETTERS[index]));

  const bodyRows = types.map((type, index) => {
    const cells = types.slice(0, index).map((columnType) => createCell(type, columnType));
    return h("tr", {}, createHeader(type, index, "row"), cells);
  });
  const columnHeaders = types.slice(0, -1).map((type, index) => createHeader(type, index, "col"));
  return [
    h(
      "table.cp-heatmap",
      { "aria-label": "Phc of each pair", onkeydown: moveFocus },
      h("tbody", {}, bodyRows),
      h("tfoot", {}, h("tr", {}, h("td"), columnHeaders)),
    ),
    h(
      "p.cp-hint",
      {},
      h("span.cp-key", {}, "Phc: 0", h("i.cp-ramp"), `${formatPercent(phcLimit, 0)}.`),
      ` Blank: no hybrids. Hatched: under ${MIN_RELIABLE_CELLS} cells, mostly unknown, or types that cannot be told apart.`,
      totalTypeCount > types.length && ` These are the ${types.length} of ${totalTypeCount} types with most hybrids.`,
    ),
  ];
}
