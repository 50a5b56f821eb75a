// Edits the annotate layer's parameters, including the experimental design that other analyses inherit.

import * as api from "../api.js";
import { createQuestionForm } from "../controls/question_form.js";
import { fetchReference } from "../controls/reference.js";
import { createButton, createCallout, createDisclosure, createLink, h } from "../dom.js";
import { requireDefined } from "../errors.js";
import { formatDesign } from "../format.js";
import { encodePath } from "../http.js";
import { formatReferenceName } from "../logic/references.js";

/**
 * Creates the form of `annotate`.
 * @param {Panel.App} app
 * @param {Api.QuestionCatalogue} catalogue
 * @param {Api.Layer | null} editedLayer
 * @param {Partial<Api.Question>} questionOverrides
 */
export function createDesignForm(app, { questions, lists }, editedLayer, questionOverrides = {}) {
  const annotateQuestion = requireDefined(
    questions.find(({ annotator }) => annotator === "annotate"),
    "annotate question",
  );
  const asks = [...new Set(["reference", ...annotateQuestion.asks])];
  const question = { ...annotateQuestion, asks, ...questionOverrides };
  return createQuestionForm(app, question, {
    optionLists: lists,
    editedLayer,
    submitLabel: editedLayer ? "Apply" : "Annotate from the reference",
    onDone(layerName) {
      app.baselineName = layerName;
      app.openTab("phc", { showDesign: false });
    },
  });
}

/**
 * Creates a container that shows a warning if the layer's reference has changed since the layer was computed.
 * @param {Panel.App} app
 * @param {string} layerName
 * @param {string} recordedName
 */
function createReferenceNotice(app, layerName, recordedName) {
  const container = h("div");

  /** @param {import("../logic/references.js").Reference} reference */
  function renderNotice({ state }) {
    if (state !== "changed") return;
    const text = `The reference ${formatReferenceName(recordedName)} has changed since these cells were annotated.`;
    const rerunButton = !app.status.read_only && createButton("Annotate again", () => app.rerunLayer(layerName));
    container.append(createCallout("warning", h("div.cp-row", {}, h("span.cp-grow", {}, text), rerunButton)));
  }

  // The design form shows the error of a reference that cannot be read.
  fetchReference(recordedName).then(renderNotice, () => {});
  return container;
}

/**
 * Creates a container that shows a warning if the layer's labels do not look like cell types.
 * @param {Panel.App} app
 * @param {Api.AnnotateLayer} layer
 * @param {() => void} openClusters
 */
export function createLabelNotice(app, layer, openClusters) {
  const container = h("div");
  const { source, label_key: labelKey } = layer.annotation.read;

  /** @param {Api.LabelColumnCheck[]} checks */
  function renderNotice([check]) {
    if (!check?.unlike_types) return;
    const text = `The groups in ${labelKey} do not follow the main differences between the cells. If they are batches or samples, Phc between them means nothing. `;
    const link = !app.status.read_only && createLink("Go back to the clusters", openClusters);
    container.append(createCallout("warning", text, link));
  }

  if (source === "labels" && labelKey) api.fetchLabelColumns(labelKey).then(renderNotice, console.error);
  return container;
}

/**
 * Creates the collapsible design form. It is preceded by an offer to compare conditions, if the layer has none and
 * the server has detected a likely condition column.
 * @param {Panel.App} app
 * @param {Api.QuestionCatalogue} catalogue
 * @param {Api.AnnotateLayer} layer
 * @param {Pick<Panel.PhcState, "isDesignOpen">} state
 * @param {() => void} openClusters
 */
export function createDesignCard(app, catalogue, layer, state, openClusters) {
  const inputs = layer.annotation.read;
  const { likely_comparison: suggestion, read_only: isReadOnly } = app.status;
  const form = createDesignForm(app, catalogue, layer);
  const isFromLabels = inputs.source === "labels";
  const referenceName = inputs.reference_name && formatReferenceName(inputs.reference_name);
  const typeSource = isFromLabels ? inputs.label_key : (referenceName ?? inputs.probabilities);
  const card = createDisclosure(
    [h("strong", {}, "Design: "), `types from ${typeSource}; ${formatDesign(inputs)}`],
    form.element,
    { id: "cp-design", open: state.isDesignOpen },
  );
  // The toggle event is asynchronous, so a render between the click and the event would use the previous state.
  card.querySelector("summary")?.addEventListener("click", () => (state.isDesignOpen = !card.open));

  function openCard() {
    card.open = true;
    state.isDesignOpen = true;
  }

  function focusReferenceField() {
    openCard();
    form.element.querySelector("select")?.focus();
  }

  const typeLinks = [
    createLink("Rename or merge…", () => app.openTab("phc", { showNaming: true })),
    createLink("Name the clusters…", openClusters),
    isFromLabels && createLink("Take the types from a reference…", focusReferenceField),
  ];
  const footer = [
    !isReadOnly && h("div.cp-hint.cp-row.cp-wrap", {}, typeLinks),
    inputs.reference_name && createReferenceNotice(app, layer.name, inputs.reference_name),
  ];
  if (inputs.condition_key || inputs.trend_key || !suggestion.condition_key || isReadOnly) return [card, footer];

  async function applySuggestion() {
    if (suggestion.control) return app.runAction(() => app.runJob(encodePath`layers/${layer.name}/edit`, suggestion));
    form.setValues(suggestion);
    openCard();
  }

  const controlText = suggestion.control ? ` with ${suggestion.control}` : "";
  const prompt = h("span.cp-grow", {}, `Compare the groups in ${suggestion.condition_key}${controlText}?`);
  return [createCallout("note", h("div.cp-row", {}, prompt, createButton("Compare", applySuggestion))), card, footer];
}
