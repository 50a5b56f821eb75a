// The Analyse tab: a list of questions, each of which opens the form of an analysis.

import * as api from "../api.js";
import { createQuestionForm } from "../controls/question_form.js";
import { createAsyncRenderer, createLink, h, scrollToTop } from "../dom.js";
import { findQuestionForLayer } from "../logic/forms.js";
import { AUTOMATIC_NAME } from "../logic/layers.js";

/**
 * The annotators whose form is on another tab.
 * @type {Record<string, {tabId: Panel.TabId, options?: Panel.TabOptions} | undefined>}
 */
const REDIRECTS = { annotate: { tabId: "phc", options: { showDesign: true } }, perturb: { tabId: "knockout" } };

/**
 * @param {Panel.App} app
 * @returns {Panel.Tab}
 */
function createAnalyseTab(app) {
  const element = h("div");
  const renderAsync = createAsyncRenderer(element);
  /**
   * Forms are cached so that they retain their input.
   * @type {Map<string, ReturnType<typeof createQuestionForm>>}
   */
  const formCache = new Map();
  /** @type {string | null | undefined} */
  let activeQuestionText = null;
  /** @type {string | undefined} */
  let editedLayerName;
  let renderedKey = "";

  /** @param {string} layerName */
  function showResult(layerName) {
    if (app.findLayer(layerName)?.annotator === "annotate") app.baselineName = layerName;
    // If the user switched tabs during the job, the result does not interrupt them.
    if (element.checkVisibility()) app.openTab("layers", { layerName, colourCells: true });
    else app.showMessage(`${layerName} is ready, under Layers.`);
  }

  /** @param {Api.Question} question */
  function createQuestionItem({ annotator, text, unavailable }) {
    const redirect = REDIRECTS[annotator];
    const openQuestion = () =>
      redirect ? app.openTab(redirect.tabId, redirect.options) : refresh({ questionText: text });
    const button = h(
      "button.cp-layer-name",
      { disabled: Boolean(unavailable), onclick: openQuestion },
      h("strong", {}, text),
      h("small", {}, unavailable ?? app.status.annotators[annotator].title),
    );
    return h("li", {}, button);
  }

  /** @param {Api.Question[]} questions */
  const createQuestionList = (questions) =>
    [...Map.groupBy(questions, ({ topic }) => topic)].map(([topic, topicQuestions]) => [
      h("h3", {}, topic),
      h("ul.cp-layers.cp-questions", {}, topicQuestions.map(createQuestionItem)),
    ]);

  /**
   * @param {Api.Question} question
   * @param {Api.OptionLists} optionLists
   * @param {Api.Layer | null} editedLayer
   */
  function getForm(question, optionLists, editedLayer) {
    const cacheKey = JSON.stringify([question, editedLayer?.id, app.findLayer(app.status.layer)?.id]);
    const submitLabel = editedLayer ? "Run again" : "Run";
    const cachedForm = formCache.get(cacheKey);
    cachedForm?.refresh();
    // There is one current annotation, which a new one replaces.
    const defaultName = question.annotator === "annotate" ? undefined : AUTOMATIC_NAME;
    const options = { optionLists, editedLayer, submitLabel, defaultName, onDone: showResult };
    const form = cachedForm ?? createQuestionForm(app, question, options);
    formCache.set(cacheKey, form);
    return form;
  }

  /** @param {[Api.QuestionCatalogue, Api.Layer | null]} results */
  function renderPage([{ questions, lists }, editedLayer]) {
    const question = editedLayer
      ? findQuestionForLayer(questions, editedLayer)
      : questions.find(({ text }) => text === activeQuestionText);
    if (!question) return createQuestionList(questions);
    const backLink = createLink("← All questions", () => refresh({ questionText: null }));
    return [
      h("p", {}, backLink),
      h("h3", {}, question.text),
      h("p.cp-hint", {}, app.status.annotators[question.annotator].title, editedLayer && `, as in ${editedLayer.name}`),
      getForm(question, lists, editedLayer).element,
    ];
  }

  /** @param {Panel.TabOptions} options */
  function refresh({ questionText, editLayerName } = {}) {
    if (questionText !== undefined || editLayerName) {
      activeQuestionText = questionText;
      editedLayerName = editLayerName;
    }
    const editedLayer = app.findLayer(editedLayerName);
    editedLayerName = editedLayer?.name;
    const renderKey = JSON.stringify([activeQuestionText, editedLayer?.id, app.questionInputs]);
    if (renderKey === renderedKey) return;
    renderedKey = renderKey;
    scrollToTop(element);
    renderAsync(
      () => Promise.all([app.loadQuestions(), editedLayer ? api.fetchLayer(editedLayer.name) : null]),
      renderPage,
    );
  }

  return { element, refresh };
}

/** @type {Panel.TabDefinition} */
export default { id: "analyse", title: "Analyse", create: createAnalyseTab };
