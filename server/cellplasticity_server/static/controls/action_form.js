// A form with a single submit button.

import { h, setChildren } from "../dom.js";
import { getErrorMessage } from "../errors.js";

/**
 * Creates a form whose button is inactive while `submit` is pending. An error from `submit` is shown below the button.
 * @param {Panel.App} app
 * @param {string} submitLabel
 * @param {Panel.Content} content
 * @param {() => unknown} submit
 */
export function createActionForm(app, submitLabel, content, submit) {
  const submitButton = h(
    "button.cp-button.cp-primary",
    { type: "submit", disabled: app.status.read_only, onclick: (event) => event.detail > 1 && event.preventDefault() },
    submitLabel,
  );
  const errorMessage = h("p.cp-field-error", { role: "alert" });

  /** @param {SubmitEvent} event */
  async function handleSubmit(event) {
    event.preventDefault();
    // `aria-disabled` keeps the keyboard focus on the button, whereas `disabled` would remove it.
    if (submitButton.ariaDisabled === "true") return;
    submitButton.ariaDisabled = "true";
    setChildren(errorMessage);
    try {
      await submit();
    } catch (error) {
      setChildren(errorMessage, getErrorMessage(error)).scrollIntoView({ block: "nearest" });
    }
    submitButton.ariaDisabled = "false";
  }

  const readOnlyHint = app.status.read_only && h("span.cp-hint", {}, "This viewer is read-only.");
  const buttonRow = h("div.cp-row.cp-submit", {}, submitButton, readOnlyHint);
  const form = h("form", { onsubmit: handleSubmit }, content, buttonRow, errorMessage);
  // The browser cannot show a validation message for an input inside a collapsed section.
  form.addEventListener(
    "invalid",
    ({ target }) => target instanceof Element && target.closest("details")?.setAttribute("open", ""),
    { capture: true },
  );
  return {
    element: form,
    /** @param {string} label */
    setSubmitLabel: (label) => setChildren(submitButton, label),
    focusSubmitButton: () => submitButton.focus(),
  };
}
