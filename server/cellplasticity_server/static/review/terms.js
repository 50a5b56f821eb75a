// The list of labels with their Cell Ontology terms, which a curator confirms one by one.

import * as api from "../api.js";
import * as viewer from "../cellxgene.js";
import { createResourceSelector } from "../controls/resources.js";
import { createAsyncRenderer, createButton, createDisclosure, createSelect, h, setChildren } from "../dom.js";
import { formatCount, formatQuantity } from "../format.js";
import { fetchTerms, saveTerms } from "./curation_api.js";
import { createTermEditor } from "./term_editor.js";
import { createComparisonSection, createLevelsSection } from "./term_uses.js";

/**
 * Creates the Terms view of the Review tab.
 * @param {Panel.App} app
 * @param {import("./curation.js").Curation} curation
 * @returns {Panel.ReviewView}
 */
export function createTermsView(app, curation) {
  const [labelSetContainer, listContainer, usesContainer] = [h("span"), h("div"), h("div")];
  const renderAsync = createAsyncRenderer(listContainer);
  const tissueInput = h("input.cp-grow", {
    maxlength: 200,
    placeholder: "Tissue, such as lung",
    "aria-label": "Tissue",
    onchange: refresh,
  });
  const ontologySelector = createResourceSelector(app, "ontology", { emptyLabel: "Uploaded files" });
  ontologySelector.element.addEventListener("change", refresh);
  /** @type {string | null} */
  let expandedLabel = null;
  /** The column of the reference's types while those are listed, or "" for the curator's own labels. */
  let callsColumn = "";
  let renderedUsesKey = "";

  const getCuratedLabelSet = () => ({ column: curation.columnName, layer: app.baselineName });
  const getLabelSet = () => ({ ...getCuratedLabelSet(), label_key: callsColumn || null });

  /** @param {{terms?: object, evidence?: object}} changes */
  const saveChanges = (changes) =>
    app.runAction(async () => {
      await saveTerms(getLabelSet(), changes);
      expandedLabel = null;
      await refresh();
    });

  /**
   * @param {Api.LabelTerm} entry
   * @param {() => unknown} renderList
   */
  function createLabelItem(entry, renderList) {
    const { label, term, problem } = entry;
    const [isExpanded, suggestion] = [label === expandedLabel, entry.suggestion];
    function toggleLabel() {
      expandedLabel = isExpanded ? null : label;
      renderList();
    }
    const offers = [
      suggestion && `suggested: ${suggestion.name}`,
      entry.earlier && `was: ${entry.earlier.term.name}`,
    ].filter(Boolean);
    const summary = term?.name ?? (offers.join("; ") || "no suggestion");
    const toggleButton = h(
      "button.cp-layer-name",
      { "aria-expanded": isExpanded, "data-key": `label ${label}`, onclick: toggleLabel },
      h("strong", {}, label),
      h("small", { title: (term ?? suggestion)?.definition }, `${formatQuantity(entry.n_cells, "cell")} · ${summary}`),
    );
    const status = [
      term && h("span.cp-badge.cp-decided", {}, entry.is_confirmed ? `✓ ${term.id}` : "in the file"),
      problem && h("span.cp-badge.cp-warning", { title: problem }, "refused"),
    ];
    const confirmButton =
      curation.isEditable &&
      !(term || problem || isExpanded) &&
      suggestion &&
      createButton("Confirm", () => saveChanges({ terms: { [label]: suggestion.id } }), {
        "aria-label": `Confirm ${suggestion.name} for ${label}`,
      });
    const editor = isExpanded && createTermEditor(entry, tissueInput.value, curation.isEditable ? saveChanges : null);
    return h("li", {}, h("div.cp-row", {}, toggleButton, status, confirmButton), editor);
  }

  /** @param {Api.TermList} termList */
  function createList({ labels, release }) {
    const list = h("ul.cp-layers.cp-terms");
    /** @type {() => HTMLElement} */
    const renderList = () =>
      setChildren(
        list,
        labels.map((entry) => createLabelItem(entry, renderList)),
      );
    const termCount = formatCount(labels.filter(({ term }) => term).length);
    const progress = `${termCount} of ${formatQuantity(labels.length, "label")} with a term. Suggestions are not exported.`;
    return [
      h("p.cp-hint", { role: "status" }, progress),
      renderList(),
      release && h("p.cp-hint", {}, `Cell Ontology ${release}`),
    ];
  }

  /** Renders what depends on the annotate layer. The levels stay, since deriving them refreshes the view. */
  async function renderUses() {
    const layer = app.baselineName ? await api.fetchLayer(app.baselineName) : null;
    const [hasReference, labelKey] = [Boolean(layer?.parameters.reference), layer?.info.label_key];
    if (!hasReference && renderedUsesKey === layer?.id) return;
    renderedUsesKey = layer?.id ?? "";
    /** @type {Panel.SelectOption[]} */
    const options = [
      ["", "My labels"],
      [layer?.columns.pred ?? "", "The reference's types"],
    ];
    callsColumn = hasReference ? callsColumn : "";
    const labelSetSelect = createSelect(options, callsColumn, {
      "aria-label": "Labels to list",
      onchange({ target }) {
        callsColumn = target.value;
        refresh();
      },
    });
    setChildren(labelSetContainer, hasReference && labelSetSelect);
    const levelsSection = layer && labelKey && !app.status.read_only && createLevelsSection(app, layer, labelKey);
    setChildren(usesContainer, hasReference ? createComparisonSection(getCuratedLabelSet()) : levelsSection);
  }

  /** @returns {Promise<void>} */
  function refresh() {
    return renderAsync(async () => {
      await Promise.all([viewer.waitForAnnotationsSaved(), renderUses()]);
      return fetchTerms({ ...getLabelSet(), tissue: tissueInput.value.trim() });
    }, createList);
  }

  const ontologyHint = "The newest file here is used in place of the download. Get cl.obo from obofoundry.org.";
  const element = h(
    "div",
    {},
    h("div.cp-row", {}, tissueInput, labelSetContainer),
    listContainer,
    usesContainer,
    createDisclosure("Ontology file", [h("p.cp-hint", {}, ontologyHint), ontologySelector.element], {
      ontoggle: ontologySelector.refresh,
    }),
  );
  return { element, refresh, onLabelsChange: refresh };
}
