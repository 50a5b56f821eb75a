// Selects the cells behind a count that the panel shows.

import * as viewer from "../cellxgene.js";

/**
 * Selects `rows`, and tells the user if that has ended the subset view.
 * @param {Panel.App} app
 * @param {number[]} rows
 */
export async function selectCountedRows(app, rows) {
  const leavesSubset = !viewer.areRowsInView(rows);
  await viewer.selectRows(rows);
  if (leavesSubset) app.showMessage("Some of these cells were outside your subset, so all cells are shown again.");
}
