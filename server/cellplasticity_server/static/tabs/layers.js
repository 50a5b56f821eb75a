// The Layers tab: lists the stored layers, and shows, hides, deletes or opens them.

import * as api from "../api.js";
import { confirmAction, createAsyncRenderer, createButton, createLink, h, setChildren } from "../dom.js";
import { formatTimestamp } from "../format.js";
import { formatLayerTitle, listDependentNames, sortNewestFirst } from "../logic/layers.js";
import { createLayerDetails } from "../views/layer.js";
import { openReportDialog } from "../views/report.js";

/**
 * @param {Panel.App} app
 * @returns {Panel.Tab}
 */
function createLayersTab(app) {
  const [listContainer, detailContainer] = [h("div"), h("div.cp-result")];
  const renderAsync = createAsyncRenderer(detailContainer);
  /** @type {string | null} */
  let openLayerName = null;
  /** The layer that disappeared while it was open, as a replaced one does when it is run again. */
  let removedLayerName = "";
  let renderedKey = "";

  /**
   * @param {string} name
   * @param {"show" | "hide" | "delete"} action
   */
  const applyLayerAction = (name, action) =>
    app.runAction(() => api.postLayerAction(name, action).finally(() => app.refresh()));

  /** @param {string} name */
  async function confirmDeletion(name) {
    const dependentNames = listDependentNames(app.layers, name);
    const warning = dependentNames.length ? ` These build on it: ${dependentNames.join(", ")}.` : "";
    const question = `${name} will be deleted for everyone.${warning}`;
    if (await confirmAction("Delete the layer?", question, "Delete")) applyLayerAction(name, "delete");
  }

  /** @param {Api.LayerSummary} layer */
  function createLayerItem(layer) {
    const { name } = layer;
    const visibilityCheckbox = h("input", {
      type: "checkbox",
      checked: layer.shown && layer.in_sidebar,
      disabled: layer.stale === "dataset" || !layer.listed.length || app.status.read_only,
      title: "List its columns in the sidebar",
      "aria-label": `Show the columns of ${name}`,
      "data-key": `show ${name}`,
      onchange: ({ target }) => applyLayerAction(name, target.checked ? "show" : "hide"),
    });
    // Colouring by a hidden layer lists that one column.
    visibilityCheckbox.indeterminate = !layer.shown && layer.in_sidebar;
    const openButton = h(
      "button.cp-layer-name",
      { "data-key": `open ${name}`, onclick: () => refresh({ layerName: name }) },
      h("strong", {}, name),
      layer.stale && h("span.cp-badge.cp-warning", {}, "out of date"),
      layer.replaced && h("span.cp-badge", {}, "replaced"),
      h(
        "small",
        {},
        [formatLayerTitle(layer), layer.owner, formatTimestamp(layer.created)].filter(Boolean).join(" · "),
      ),
    );
    const deleteButton =
      layer.deletable &&
      createButton("Delete", () => confirmDeletion(name), { variant: "quiet", "aria-label": `Delete ${name}` });
    return h("li", {}, h("div.cp-row", {}, visibilityCheckbox, openButton, deleteButton));
  }

  function renderList() {
    const items = sortNewestFirst(app.layers).map(createLayerItem);
    const reportLink = createLink("Download a report…", () => openReportDialog(app));
    setChildren(
      listContainer,
      items.length
        ? [h("p", {}, reportLink), h("ul.cp-layers", {}, items)]
        : h("p.cp-hint", {}, "Nothing has been computed for this dataset yet."),
    );
  }

  /** @param {Api.Layer} layer */
  function createDetailPage(layer) {
    const backLink = createLink("← All layers", () => refresh({ layerName: null }));
    return [
      h("div.cp-row", {}, backLink, h("span.cp-grow"), h("span.cp-hint", {}, `${layer.title} (${layer.name})`)),
      createLayerDetails(app, layer),
    ];
  }

  /** @param {Panel.TabOptions} options */
  function refresh({ layerName = openLayerName, colourCells = false } = {}) {
    if (layerName !== openLayerName) setChildren(detailContainer);
    const summary = app.findLayer(layerName);
    if (layerName && !summary) removedLayerName = layerName;
    openLayerName = summary?.name ?? null;
    listContainer.hidden = Boolean(summary);
    detailContainer.hidden = !summary;
    const renderKey = JSON.stringify([openLayerName, summary?.created, summary?.stale]);
    const isRendered = renderKey === renderedKey && !colourCells;
    renderedKey = renderKey;
    if (!summary) return renderList();
    if (isRendered) return;
    renderAsync(
      () => api.fetchLayer(summary.name),
      (layer) => {
        if (colourCells) app.runAction(() => app.colourByFinding(layer, { evenIfHidden: true }));
        return createDetailPage(layer);
      },
    );
  }

  app.on("rerun", ({ name, newName }) => {
    if (name === (openLayerName ?? removedLayerName)) refresh({ layerName: newName });
  });
  return { element: h("div", {}, listContainer, detailContainer), refresh };
}

/** @type {Panel.TabDefinition} */
export default { id: "layers", title: "Layers", create: createLayersTab };
