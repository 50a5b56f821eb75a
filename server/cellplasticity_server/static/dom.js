// DOM element builders. Strings always become text nodes, and are never parsed as HTML.

import { getErrorMessage, requireDefined } from "./errors.js";

const FORM_CONTROL_SELECTOR = "input, select, textarea";

/**
 * @param {Panel.Content} content
 * @returns {(Node | string)[]}
 */
function flattenContent(content) {
  if (Array.isArray(content)) return content.flatMap(flattenContent);
  if (content instanceof Node) return [content];
  return content || content === 0 ? [String(content)] : [];
}

/**
 * Creates an element, in the hyperscript convention: h("div.a.b", {id: "c", onclick}, ...children).
 * Attributes that are null, undefined or false are omitted, except that `aria-*` attributes keep "false".
 * @template {string} Selector
 * @param {Selector} selector A tag name, followed by any class names.
 * @param {Panel.Attributes<Panel.ElementFor<Selector>>} attributes
 * @param {...Panel.Content} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  if (classNames.length) element.className = classNames.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    const isAria = name.startsWith("aria-");
    if (value === undefined || value === null || (value === false && !isAria)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true && !isAria ? "" : String(value));
  }
  element.append(...flattenContent(children));
  return /** @type {Panel.ElementFor<Selector>} */ (element);
}

/**
 * Replaces the children of `element` and returns it. Focus moves to the new child with the same `data-key`.
 * @param {HTMLElement} element
 * @param {...Panel.Content} children
 */
export function setChildren(element, ...children) {
  const focusedKey = element.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  element.replaceChildren(...flattenContent(children));
  const replacement = focusedKey && element.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`);
  if (replacement instanceof HTMLElement) replacement.focus({ preventScroll: true });
  return element;
}

/**
 * Dispatches a bubbling `change` event, as user input would.
 * @param {HTMLElement} element
 */
export const dispatchChange = (element) => element.dispatchEvent(new Event("change", { bubbles: true }));

/**
 * Creates a button. It ignores clicks while `action` is pending, and the second click of a double click.
 * @param {Panel.Content} label
 * @param {() => unknown} action
 * @param {Panel.ButtonOptions} options
 */
export function createButton(label, action, { variant, allowsRepeat = false, ...attributes } = {}) {
  let isPending = false;
  /** @param {MouseEvent} event */
  async function handleClick(event) {
    if (isPending || (event.detail > 1 && !allowsRepeat)) return;
    isPending = true;
    try {
      await action();
    } finally {
      isPending = false;
    }
  }
  const button = h("button.cp-button", { type: "button", onclick: handleClick, ...attributes }, label);
  if (variant) button.classList.add(`cp-${variant}`);
  return button;
}

/**
 * Creates a button that is styled as a link.
 * @param {Panel.Content} label
 * @param {() => unknown} action
 * @param {Panel.ButtonOptions} [options]
 */
export const createLink = (label, action, options) => createButton(label, action, { variant: "link", ...options });

/**
 * Creates a "×" button.
 * @param {string} ariaLabel
 * @param {() => unknown} action
 */
export const createCloseButton = (ariaLabel, action) =>
  createButton("×", action, { variant: "quiet", "aria-label": ariaLabel });

/**
 * Creates the row of a running job or download. Its bar is indeterminate until its `value` is set.
 * @param {string} name
 * @param {() => unknown} onCancel
 */
export function createProgressRow(name, onCancel) {
  const [nameLabel, activity] = [h("strong", {}, name), h("span")];
  const progressBar = h("progress", { max: 1, "aria-label": `Progress of ${name}` });
  const cancelButton = createButton("Cancel", onCancel, { variant: "quiet", "aria-label": `Cancel ${name}` });
  const element = h("div.cp-job", {}, nameLabel, activity, cancelButton, progressBar);
  return { element, nameLabel, activity, progressBar, cancelButton };
}

/**
 * Creates a select element, with `value` selected if it is among the options.
 * @param {Panel.SelectOption[]} options
 * @param {string | number | null} [value]
 * @param {Panel.Attributes<HTMLSelectElement>} attributes
 */
export const createSelect = (options, value, attributes = {}) => setOptions(h("select", attributes), options, value);

/**
 * Replaces the options of `select` and returns it. `value` is selected if it is among the options.
 * @param {HTMLSelectElement} select
 * @param {Panel.SelectOption[]} options
 * @param {string | number | null} value By default, the current value.
 */
export function setOptions(select, options, value = select.value) {
  const entries = options.map((option) => (typeof option === "object" ? option : [option, option]));
  select.replaceChildren(...entries.map(([key, label]) => h("option", { value: key }, String(label))));
  if (entries.some(([key]) => String(key) === String(value))) select.value = String(value);
  return select;
}

let idCounter = 0;

/** Returns an element id that is unique on the page. */
export const generateId = () => `cp-${(idCounter += 1)}`;

/**
 * Wraps a form control with its label and an optional hint.
 * @param {string} label
 * @param {HTMLElement} control A form control, or an element whose first form control takes the label.
 * @param {string} [hintText]
 */
export function createField(label, control, hintText, isRequired = false) {
  const input = control.matches(FORM_CONTROL_SELECTOR)
    ? control
    : requireDefined(control.querySelector(FORM_CONTROL_SELECTOR), `form control for "${label}"`);
  input.id ||= generateId();
  const hint = hintText && h("p.cp-hint", { id: generateId() }, hintText);
  if (hint) input.setAttribute("aria-describedby", hint.id);
  if (isRequired) input.ariaRequired = "true";
  const requiredMarker = isRequired && h("span.cp-required", {}, "required");
  return h("div.cp-field", {}, h("label", { for: input.id }, label), requiredMarker, control, hint);
}

/**
 * Creates a table. Headers and cells that are not <th> or <td> elements are wrapped in one.
 * @param {Panel.Content[]} headers
 * @param {(Panel.Content[] | HTMLTableRowElement)[]} rows
 */
export function createTable(headers, rows) {
  const headerCells = headers.map((header) =>
    header instanceof HTMLTableCellElement ? header : h("th", { scope: "col" }, header),
  );
  const bodyRows = rows.map((row) => {
    if (!Array.isArray(row)) return row;
    const cells = row.map((cell) => (cell instanceof HTMLTableCellElement ? cell : h("td", {}, cell)));
    return h("tr", {}, cells);
  });
  return h("table.cp-table", {}, h("thead", {}, h("tr", {}, headerCells)), h("tbody", {}, bodyRows));
}

/**
 * Creates the header cell of a numeric column.
 * @param {string | null} label
 */
export const createNumberHeader = (label) => h("th.cp-number", { scope: "col" }, label);

/**
 * Creates a cell of a numeric column.
 * @param {...Panel.Content} content
 */
export const createNumberCell = (...content) => h("td.cp-number", {}, content);

/**
 * Creates a definition list, without the entries that have no value.
 * @param {[string, Panel.Content][]} entries
 */
export function createDefinitionList(entries) {
  const items = entries
    .filter(([, value]) => value !== undefined && value !== null && value !== "")
    .map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]);
  return h("dl.cp-definitions", {}, items);
}

/**
 * Creates a highlighted message box.
 * @param {"note" | "warning" | "error"} kind
 * @param {...Panel.Content} content
 */
export function createCallout(kind, ...content) {
  return h(`div.cp-callout.cp-${kind}`, { role: kind === "error" ? "alert" : null }, content);
}

/**
 * Creates a collapsible section.
 * @param {Panel.Content} summary
 * @param {Panel.Content} content
 * @param {Panel.Attributes<HTMLDetailsElement>} attributes
 */
export function createDisclosure(summary, content, attributes = {}) {
  return h("details.cp-disclosure", attributes, h("summary", {}, summary), content);
}

/**
 * Creates a section with a heading.
 * @param {string} heading
 * @param {...Panel.Content} content
 */
export const createSection = (heading, ...content) => h("section", {}, h("h3", {}, heading), content);

/**
 * Opens a modal dialog and returns it. Escape closes it.
 * @param {string} title
 * @param {Panel.Content} content
 */
export function openDialog(title, content, { isWide = false } = {}) {
  const dialog = h(isWide ? "dialog.cp-dialog.cp-wide" : "dialog.cp-dialog", { "aria-label": title });
  dialog.addEventListener("close", () => dialog.remove());
  const closeButton = createCloseButton("Close", () => dialog.close());
  dialog.append(h("header", {}, h("h2", {}, title), closeButton), h("div.cp-dialog-body", {}, content));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Returns the dialog that covers the panel and any other dialogs, if one is open. */
export const findTopDialog = () => [...document.querySelectorAll(".cp-dialog[open]")].at(-1);

/**
 * Asks the user to confirm a destructive action.
 * @param {string} title
 * @param {string} question
 * @param {string} confirmLabel
 * @returns {Promise<boolean>} Whether the user confirmed.
 */
export function confirmAction(title, question, confirmLabel) {
  return new Promise((resolve) => {
    const confirmButton = createButton(confirmLabel, () => dialog.close("yes"), { variant: "danger" });
    const cancelButton = createButton("Cancel", () => dialog.close(), { autofocus: true });
    const dialog = openDialog(title, [h("p", {}, question), h("div.cp-row.cp-end", {}, cancelButton, confirmButton)]);
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}

/**
 * Scrolls the tab page that contains `element` to its top.
 * @param {HTMLElement} element
 */
export const scrollToTop = (element) => element.closest(".cp-page")?.scrollTo(0, 0);

/**
 * Returns a function that awaits `load()`, and fills `element` with `render(result)` or with the error message.
 * When calls overlap, only the latest one is rendered.
 * @param {HTMLElement} element
 * @returns {<T>(load: () => Promise<T>, render: (result: T) => Panel.Content) => Promise<void>}
 */
export function createAsyncRenderer(element) {
  let latestRequestId = 0;
  return async (load, render) => {
    const requestId = (latestRequestId += 1);
    element.setAttribute("aria-busy", "true");
    try {
      const result = await load();
      if (requestId === latestRequestId) setChildren(element, render(result));
    } catch (error) {
      if (requestId === latestRequestId) setChildren(element, createCallout("error", getErrorMessage(error)));
    }
    if (requestId === latestRequestId) element.removeAttribute("aria-busy");
  };
}
