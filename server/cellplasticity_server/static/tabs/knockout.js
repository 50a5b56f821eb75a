// The Knockout tab: the perturbation form, and the predicted effects of a stored perturbation.

import * as api from "../api.js";
import { createAsyncRenderer, createCallout, createLink, createSelect, h, setChildren, setOptions } from "../dom.js";
import { createEffectsView, loadEffects } from "../knockout/effects.js";
import { createKnockoutForm } from "../knockout/form.js";
import { sortNewestFirst } from "../logic/layers.js";

/**
 * @param {Panel.App} app
 * @returns {Panel.Tab}
 */
function createKnockoutTab(app) {
  const form = createKnockoutForm(app, async (layerName) => {
    await renderResult(layerName);
    resultSection.scrollIntoView({ block: "start" });
    await app.colourByLayerColumn(layerName, { column: "shift" });
  });
  const layerSelect = createSelect([], null, { onchange: ({ target }) => renderResult(target.value) });
  const resultContainer = h("div");
  const resultHeader = h("label.cp-row", {}, h("strong", {}, "Result"), layerSelect);
  const resultSection = h("section.cp-results", {}, resultHeader, resultContainer);
  const renderAsync = createAsyncRenderer(resultContainer);
  const annotateLink = createLink("Annotate the dataset first.", () => app.openTab("phc"));
  const noModelWarning = createCallout("warning", "A knockout needs a model. ", annotateLink);
  const baselineNotice = h("div");
  let renderedKey = "";
  let isWarmingUp = false;

  /** @param {string} [layerName] By default, the selected layer. */
  async function renderResult(layerName) {
    const perturbLayers = sortNewestFirst(app.layers.filter(({ annotator }) => annotator === "perturb"));
    const layerNames = perturbLayers.map(({ name }) => name);
    setOptions(layerSelect, app.toLayerOptions(layerNames), layerName);
    resultSection.hidden = !layerNames.length;
    const layer = app.findLayer(layerSelect.value);
    if (!layer) return;
    const isRunning = app.activeJobs.some((job) => job.layer === layer.name);
    const renderKey = JSON.stringify([layer.name, layer.created, layer.stale, isRunning]);
    if (renderKey === renderedKey) return;
    renderedKey = renderKey;
    await renderAsync(
      () => loadEffects(layer.name),
      (effects) => createEffectsView(app, effects),
    );
  }

  /** Preloads the model while the user picks genes. A failure is reported by the perturbation job itself. */
  async function warmUpWorker() {
    if (isWarmingUp || !app.baselineName || app.status.read_only) return;
    isWarmingUp = true;
    await api.postLayerAction(app.baselineName, "warm").catch(() => {});
    isWarmingUp = false;
  }

  /** @param {Panel.TabOptions} options */
  function refresh({ genes } = {}) {
    const { baselineName } = app;
    noModelWarning.hidden = Boolean(baselineName);
    form.element.hidden = !baselineName;
    const replacedText = `Knockouts build on ${baselineName}, an earlier annotation. The Phc tab chooses the layer.`;
    setChildren(baselineNotice, app.findLayer(baselineName)?.replaced && createCallout("warning", replacedText));
    form.refresh();
    warmUpWorker();
    renderResult();
    if (genes) form.setTargetGenes(genes);
  }

  // The worker stops when it is idle, possibly while this tab is open.
  form.element.addEventListener("focusin", warmUpWorker);
  app.on("rerun", ({ newName }) => app.findLayer(newName)?.annotator === "perturb" && renderResult(newName));
  app.on("jobs", () => renderResult());
  return { element: h("div", {}, noModelWarning, baselineNotice, form.element, resultSection), refresh };
}

/** @type {Panel.TabDefinition} */
export default { id: "knockout", title: "Knockout", create: createKnockoutTab };
