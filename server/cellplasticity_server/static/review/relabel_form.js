// The form that gives a review group another label. It offers the known types, and terms of the Cell Ontology.

import { createButton, generateId, h, setChildren } from "../dom.js";
import { deduplicate } from "../logic/arrays.js";
import { debounce } from "../timing.js";
import { searchTerms } from "./curation_api.js";
import { createTermCard, SEARCH_DEBOUNCE_MS } from "./term_editor.js";

const EXTRA_LABELS = ["unknown", "doublets", "junk"];

/**
 * @param {string[]} types
 * @param {(label: string, term?: Api.Term) => unknown} onRelabel Receives the term on show, if the label is its name.
 */
export function createRelabelForm(types, onRelabel) {
  const knownLabels = deduplicate([...types, ...EXTRA_LABELS]);
  const [datalist, termContainer] = [h("datalist", { id: generateId() }), h("div")];
  const labelInput = h("input.cp-grow", {
    list: datalist.id,
    required: true,
    maxlength: 200,
    placeholder: "Another label, or a term",
    "aria-label": "Another label",
  });
  /** @type {Api.Term[]} */
  let terms = [];
  let isOntologyAvailable = true;

  const findNamedTerm = () => terms.find(({ name }) => name === labelInput.value.trim());

  function renderOptions() {
    const term = findNamedTerm();
    setChildren(
      datalist,
      knownLabels.map((value) => h("option", { value })),
      // A browser lists an option only if its value or its text contains what was typed.
      terms.map(({ id, name }) => h("option", { value: name }, `${id}, for “${labelInput.value}”`)),
    );
    setChildren(termContainer, term && createTermCard(term, null, "Relabel also confirms this term."));
  }

  async function loadTerms() {
    const text = labelInput.value.trim();
    if (!text || !isOntologyAvailable) return;
    // Relabelling works without the ontology, and the Terms view says why it is unavailable.
    const matches = await searchTerms(text).catch(() => null);
    isOntologyAvailable = matches !== null;
    if (text !== labelInput.value.trim()) return;
    // A known label may have a confirmed term already, which relabelling must not replace.
    terms = (matches ?? []).filter(({ name }) => !knownLabels.includes(name));
    renderOptions();
  }

  const scheduleSearch = debounce(loadTerms, SEARCH_DEBOUNCE_MS);
  labelInput.oninput = () => {
    renderOptions();
    scheduleSearch();
  };
  renderOptions();
  const relabelButton = createButton("Relabel", () => form.requestSubmit(), { "data-key": "relabel" });
  /** @type {HTMLFormElement} */
  const form = h("form", {}, h("div.cp-row", {}, labelInput, relabelButton), datalist, termContainer);
  form.onsubmit = (event) => {
    event.preventDefault();
    if (labelInput.value.trim()) onRelabel(labelInput.value.trim(), findNamedTerm());
  };
  return form;
}
