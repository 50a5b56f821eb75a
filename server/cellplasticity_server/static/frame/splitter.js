// The resize handle between cellxgene's gene sidebar and the panel, used when they share a grid column.

import { h } from "../dom.js";

const MIN_SIDEBAR_HEIGHT = 60;
const DEFAULT_SIDEBAR_HEIGHT = 132;
const KEYBOARD_STEP = 40;
const MIN_PANEL_HEIGHT = 160;
/** The automatic sidebar height is at most this fraction of the window height. */
const MAX_AUTO_HEIGHT_FRACTION = 0.42;

/**
 * Creates the handle, which sets the sidebar height by pointer or arrow keys.
 * @param {Panel.Layout} layout
 */
export function createSplitter(layout) {
  const attributes = { role: "separator", tabindex: 0, "aria-label": "Height of the gene sidebar" };
  const splitter = h("div.cp-splitter", attributes);
  let height = 0;

  /** @param {number} requestedHeight */
  function resizeSidebar(requestedHeight) {
    height = Math.round(Math.max(MIN_SIDEBAR_HEIGHT, Math.min(requestedHeight, innerHeight - MIN_PANEL_HEIGHT)));
    layout.setSidebarHeight(height);
    splitter.ariaValueNow = String(Math.round((100 * height) / innerHeight));
  }

  splitter.onpointerdown = (event) => splitter.setPointerCapture(event.pointerId);
  splitter.onpointermove = (event) => splitter.hasPointerCapture(event.pointerId) && resizeSidebar(event.clientY);
  splitter.onkeydown = (event) => {
    const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (direction) resizeSidebar(height + direction * KEYBOARD_STEP);
  };
  resizeSidebar(DEFAULT_SIDEBAR_HEIGHT);
  // Until the user sets the height, the sidebar fits its content, so that newly added genes are visible.
  let autoHeight = height;
  layout.onSidebarContentResize((contentHeight) => {
    if (height !== autoHeight) return;
    resizeSidebar(Math.max(DEFAULT_SIDEBAR_HEIGHT, Math.min(contentHeight, MAX_AUTO_HEIGHT_FRACTION * innerHeight)));
    autoHeight = height;
  });
  return splitter;
}
