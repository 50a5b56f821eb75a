// Controls that select several names through a combobox, and list them as removable chips.

import * as api from "../api.js";
import { createCloseButton, createLink, dispatchChange, h, setChildren } from "../dom.js";
import { findUniqueMatch, isNameList } from "../logic/names.js";
import { createCombobox } from "./combobox.js";
import { suggestGenes } from "./suggestions.js";

/** @typedef {Map<string, string | null>} PickedNames The error message of each picked name, or null if it is valid. */

const MAX_CHIPS = 24;
const MAX_ERROR_MESSAGES = 3;

/**
 * @param {PickedNames} pickedNames
 * @param {HTMLInputElement} input
 */
function createChipList(pickedNames, input) {
  const element = h("div.cp-chips");

  /** @param {string[]} names */
  function removeNames(names) {
    for (const name of names) pickedNames.delete(name);
    renderChips();
    input.focus();
    dispatchChange(input);
  }

  /** @param {string} name */
  function createChip(name) {
    const removeButton = createCloseButton(`Remove ${name}`, () => removeNames([name]));
    return h(pickedNames.get(name) ? "span.cp-chip.cp-invalid" : "span.cp-chip", {}, name, removeButton);
  }

  function renderChips() {
    const names = [...pickedNames.keys()];
    const invalidNames = names.filter((name) => pickedNames.get(name));
    const validNames = names.filter((name) => !pickedNames.get(name));
    setChildren(
      element,
      [...invalidNames, ...validNames].slice(0, MAX_CHIPS).map(createChip),
      names.length > MAX_CHIPS && h("span.cp-hint", {}, `and ${names.length - MAX_CHIPS} more`),
      names.length > 2 && createLink("Clear", () => removeNames(names)),
      invalidNames.length > 1 && createLink("Drop the unknown", () => removeNames(invalidNames)),
      invalidNames
        .slice(0, MAX_ERROR_MESSAGES)
        .map((name) => h("p.cp-field-error", { role: "alert" }, pickedNames.get(name))),
    );
  }

  return { element, renderChips };
}

/**
 * Creates a picker for the dataset's genes, searched individually or pasted as a list.
 * @returns {Panel.Control<string[]>}
 */
export function createGenePicker() {
  /** @type {PickedNames} */
  const pickedNames = new Map();
  const { input, element: combobox } = createCombobox({
    placeholder: "Search, or paste a list",
    suggest: suggestGenes,
    onPick: (gene) => addGenes([gene]),
    onFreeText: addTypedText,
  });
  const chipList = createChipList(pickedNames, input);
  let pendingAddition = Promise.resolve();

  /** @param {string[]} genes */
  function addGenes(genes) {
    pendingAddition = pendingAddition.then(async () => {
      // If the request fails, the names are kept as typed, and the job validates them.
      const matches = await api
        .matchGenes(genes)
        .catch(() => ({ found: genes.map((gene) => ({ gene })), missing: [] }));
      for (const { gene } of matches.found) pickedNames.set(gene, null);
      for (const { name, near: closeMatches } of matches.missing) {
        const suggestion = closeMatches.length ? ` Did you mean ${closeMatches.join(" or ")}?` : "";
        pickedNames.set(name, `${name} is not in this dataset.${suggestion}`);
      }
      chipList.renderChips();
      dispatchChange(input);
    });
  }

  function addTypedText() {
    if (input.value.trim()) addGenes([input.value]);
    input.value = "";
  }

  // A single-line input would strip the line breaks from a column that was copied from a spreadsheet.
  input.onpaste = (event) => {
    const pastedText = event.clipboardData?.getData("text").trim() ?? "";
    if (!isNameList(pastedText)) return;
    event.preventDefault();
    addGenes([pastedText]);
  };
  return {
    element: h("div", {}, combobox, chipList.element),
    setValue(genes) {
      pickedNames.clear();
      addGenes(genes);
    },
    isEmpty: () => !pickedNames.size && !input.value.trim(),
    async getValue() {
      addTypedText();
      await pendingAddition;
      return pickedNames.size ? [...pickedNames.keys()] : undefined;
    },
  };
}

/**
 * Creates a picker for the values that `suggest` offers. `getValue` also picks typed text that matches one value.
 * @param {Panel.SuggestionSource} suggest
 * @returns {Panel.Control<string[]>}
 */
export function createListPicker(suggest, placeholder = "Choose, or search") {
  /** @type {PickedNames} */
  const pickedNames = new Map();
  const { input, element: combobox } = createCombobox({ placeholder, suggest, onPick: (name) => addNames([name]) });
  const chipList = createChipList(pickedNames, input);

  /** @param {string[]} names */
  function addNames(names) {
    for (const name of names) pickedNames.set(name, null);
    chipList.renderChips();
    dispatchChange(input);
  }

  async function addTypedText() {
    const text = input.value.trim();
    if (!text) return;
    const name = findUniqueMatch(text, await suggest(text));
    input.value = "";
    addNames([name]);
  }

  return {
    element: h("div", {}, combobox, chipList.element),
    setValue(names) {
      pickedNames.clear();
      addNames(names);
    },
    isEmpty: () => !pickedNames.size && !input.value.trim(),
    async getValue() {
      await addTypedText();
      return pickedNames.size ? [...pickedNames.keys()] : undefined;
    },
  };
}
