// Shows the first rows of a long list, with a link that shows more.

import { createLink, h, setChildren } from "../dom.js";
import { formatCount } from "../format.js";

const ROW_COUNT_INCREMENT = 100;

/**
 * Renders the first `state.visibleRowCount` rows. The link increases that count.
 * @template Row
 * @param {Row[]} rows
 * @param {(visibleRows: Row[]) => Panel.Content} renderRows
 * @param {Panel.TruncationState} state
 */
export function createTruncatedList(rows, renderRows, state) {
  const element = h("div");

  function showMoreRows() {
    state.visibleRowCount += ROW_COUNT_INCREMENT;
    renderList();
  }

  function renderList() {
    const hiddenCount = rows.length - state.visibleRowCount;
    const label =
      hiddenCount > ROW_COUNT_INCREMENT
        ? `Show ${ROW_COUNT_INCREMENT} more of ${formatCount(hiddenCount)}`
        : `Show the other ${hiddenCount}`;
    const moreLink = hiddenCount > 0 && createLink(label, showMoreRows, { "data-key": "more" });
    setChildren(element, renderRows(rows.slice(0, state.visibleRowCount)), moreLink);
  }

  renderList();
  return element;
}
