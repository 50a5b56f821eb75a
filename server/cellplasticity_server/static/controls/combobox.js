// A text input with a list of suggestions.

import { generateId, h, setChildren } from "../dom.js";
import { getErrorMessage } from "../errors.js";
import { isNameList } from "../logic/names.js";
import { debounce } from "../timing.js";

const SEARCH_DEBOUNCE_MS = 120;
const NO_HIGHLIGHT = -1;

/**
 * Creates a combobox that searches as the user types.
 * @param {object} options
 * @param {string} options.placeholder
 * @param {Panel.SuggestionSource} options.suggest
 * @param {(value: string) => unknown} options.onPick
 * @param {() => unknown} [options.onFreeText] Accepts free text. Called on Enter when no suggestion is highlighted.
 */
export function createCombobox({ placeholder, suggest, onPick, onFreeText }) {
  const listbox = h("ul.cp-options", { role: "listbox", id: generateId(), hidden: true });
  const input = h("input", {
    type: "text",
    placeholder,
    autocomplete: "off",
    spellcheck: "false",
    role: "combobox",
    "aria-autocomplete": "list",
    "aria-controls": listbox.id,
    "aria-expanded": false,
  });
  /** @type {Panel.Suggestion[]} */
  let suggestions = [];
  let highlightedIndex = NO_HIGHLIGHT;
  let latestRequestId = 0;
  let isUpdatePending = false;

  /** @param {Panel.Suggestion} suggestion */
  function createOption(suggestion) {
    /** @type {Panel.Attributes} */
    const attributes = {
      role: "option",
      id: generateId(),
      // Keeps the focus on the input, whose blur would close the list before the click.
      onmousedown: (event) => event.preventDefault(),
      onclick: () => pickSuggestion(suggestion),
    };
    return h("li", attributes, h("span", {}, suggestion.value), h("small", {}, suggestion.hint));
  }

  /**
   * @param {Panel.Suggestion[]} newSuggestions
   * @param {string} [message]
   */
  function showSuggestions(newSuggestions, message) {
    suggestions = newSuggestions;
    setChildren(listbox, suggestions.map(createOption), message && h("li.cp-hint", {}, message));
    listbox.hidden = !listbox.children.length;
    // The list must not cover the submit button, since typed text can be submitted without picking.
    const buttonTop = input.form?.querySelector("[type=submit]")?.getBoundingClientRect().top;
    if (buttonTop) {
      listbox.style.setProperty("--cp-available-height", `${buttonTop - input.getBoundingClientRect().bottom}px`);
    }
    input.ariaExpanded = String(!listbox.hidden);
    highlightOption(NO_HIGHLIGHT);
  }

  /** @param {number} index */
  function highlightOption(index) {
    highlightedIndex = index;
    for (const optionIndex of suggestions.keys()) {
      listbox.children[optionIndex].ariaSelected = String(optionIndex === index);
    }
    input.setAttribute("aria-activedescendant", listbox.children[index]?.id ?? "");
    listbox.children[index]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {number} step 1 for the next option and -1 for the previous, wrapping around. */
  function moveHighlight(step) {
    const startIndex = step < 0 ? Math.max(highlightedIndex, 0) : highlightedIndex;
    highlightOption((startIndex + step + suggestions.length) % suggestions.length);
  }

  function closeListbox() {
    latestRequestId += 1;
    isUpdatePending = false;
    showSuggestions([]);
  }

  /** @param {Panel.Suggestion} suggestion */
  function pickSuggestion(suggestion) {
    input.value = "";
    closeListbox();
    onPick(suggestion.value);
  }

  async function updateSuggestions() {
    if (document.activeElement !== input || (onFreeText && !input.value.trim())) return closeListbox();
    const requestId = (latestRequestId += 1);
    if (onFreeText && isNameList(input.value)) return showSuggestions([], "Press Enter to add them all.");
    const { matches, message } = await suggest(input.value.trim()).then(
      (matches) => ({ matches, message: matches.length ? "" : "Nothing matches." }),
      (error) => ({ matches: [], message: getErrorMessage(error) }),
    );
    if (requestId === latestRequestId) showSuggestions(matches, message);
  }

  /** Picks the best match of the typed text. The list may still be that of an earlier text, or not yet be open. */
  async function pickBestMatch() {
    const text = input.value;
    const [bestMatch] = await suggest(text.trim()).catch(() => []);
    if (bestMatch && input.value === text) pickSuggestion(bestMatch);
  }

  /** @param {KeyboardEvent} event */
  function handleKeyDown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && suggestions.length) moveHighlight(step);
    else if (step) updateSuggestions();
    else if (event.key === "Escape" && !listbox.hidden) closeListbox();
    else if (event.key === "Enter" && highlightedIndex >= 0) pickSuggestion(suggestions[highlightedIndex]);
    else if (event.key === "Enter" && input.value.trim() && onFreeText) {
      closeListbox();
      onFreeText();
    } else if (event.key === "Enter" && (input.value.trim() || suggestions.length)) pickBestMatch();
    else return;
    event.preventDefault();
  }

  // Closing the list, as a pick does, cancels a scheduled update.
  const scheduleUpdate = debounce(() => isUpdatePending && updateSuggestions(), SEARCH_DEBOUNCE_MS);
  input.oninput = () => {
    highlightOption(NO_HIGHLIGHT);
    isUpdatePending = true;
    scheduleUpdate();
  };
  input.onclick = updateSuggestions;
  input.onblur = closeListbox;
  input.onkeydown = handleKeyDown;
  return { input, element: h("div.cp-search", {}, input, listbox) };
}
