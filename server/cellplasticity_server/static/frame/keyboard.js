// Keyboard access to the panel: a skip link, a shortcut, and focus that survives a render.

import { findTopDialog, h } from "../dom.js";

export const PANEL_SHORTCUT = "Alt+Shift+P";

/**
 * Adds the shortcut, and a skip link as the page's first tab stop.
 * @param {() => void} focusPanel
 */
export function installPanelShortcuts(focusPanel) {
  const skipLink = h("a.cp-skip-link", { href: "#cellplasticity" }, `Skip to the Plasticity panel (${PANEL_SHORTCUT})`);
  skipLink.onclick = (event) => {
    event.preventDefault();
    focusPanel();
  };
  document.body.prepend(skipLink);
  addEventListener("keydown", (event) => {
    // `key` would be another character on macOS, where Alt composes symbols.
    if (event.code !== "KeyP" || !event.altKey || !event.shiftKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    focusPanel();
  });
}

/**
 * Moves the focus to the open tab page whenever the focused control of `panel` is removed, hidden or disabled. The
 * browser would move it to the start of the document.
 * @param {HTMLElement} panel
 */
export function installFocusRecovery(panel) {
  // While a dialog is open, this keeps the value from before it opened.
  let isPanelActive = false;

  /** @param {Event} event */
  function trackFocus({ target }) {
    if (target instanceof Element && !target.closest(".cp-dialog")) isPanelActive = panel.contains(target);
  }

  function recoverFocus() {
    const control = document.activeElement;
    if (!isPanelActive || findTopDialog()) return;
    if (control !== document.body && control?.checkVisibility() && !control.matches(":disabled")) return;
    const page = panel.querySelector(".cp-page:not([hidden])");
    if (page instanceof HTMLElement) page.focus({ preventScroll: true });
  }

  for (const type of ["focusin", "pointerdown"]) addEventListener(type, trackFocus, { capture: true });
  addEventListener("close", recoverFocus, { capture: true });
  const changes = { subtree: true, childList: true, attributeFilter: ["hidden", "disabled", "open"] };
  new MutationObserver(recoverFocus).observe(panel, changes);
}
