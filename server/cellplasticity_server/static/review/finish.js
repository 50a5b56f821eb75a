// Refits the model on curated labels, and exports them, with a checklist for a portal.

import * as api from "../api.js";
import * as viewer from "../cellxgene.js";
import {
  createAsyncRenderer,
  createButton,
  createCallout,
  createField,
  createSelect,
  h,
  setChildren,
  setOptions,
} from "../dom.js";
import { downloadFile } from "../downloads.js";
import { findUnusedName } from "../logic/names.js";
import { createChecklist } from "./checklist.js";
import { createRefitChanges } from "./refit_changes.js";

/** The option value for all curators. A curator's name is a file name, so it cannot be "/". */
const ALL_CURATORS = "/";
/** @type {Panel.SelectOption[]} */
const CONFLICT_RULES = [
  ["refuse", "Stop and say so"],
  ["majority", "The majority decides"],
  ["first", "This page's label wins"],
  ["original", "Keep the original label"],
  ["unknown", "Call them unknown"],
];

/**
 * Returns the layer name of this user's latest refit that still exists, if any.
 * @param {Panel.App} app
 * @param {Api.Decision[]} refits Newest first.
 * @param {string} [currentCurator] Identifies the user when there is no login.
 */
function findLatestUserRefit(app, refits, currentCurator) {
  const userName = app.status.user.name;
  return refits.find((refit) => {
    const layer = app.findLayer(refit.layer);
    if (!layer || layer.id !== refit.layer_id || !app.baselineNames.includes(layer.name)) return false;
    return userName ? layer.owner === userName : refit.file.split(", ")[0] === currentCurator;
  })?.layer;
}

/** @param {Api.BaseLabels} baseLabels */
function createBaseLabelsNotice({ label_key: labelKey, reviewed_label_key: reviewedKey }) {
  const text = `Cells that nobody has decided ${labelKey ? `keep their label in ${labelKey}` : "are unknown"}.`;
  if (!reviewedKey || reviewedKey === labelKey) return h("p.cp-hint", {}, text);
  return createCallout("warning", `${text} The last review was of ${reviewedKey}. Choose its layer to keep those.`);
}

/**
 * Creates the Finish view of the Review tab.
 * @param {Panel.App} app
 * @param {import("./curation.js").Curation} curation
 * @returns {Panel.ReviewView}
 */
export function createFinishView(app, curation) {
  const changesContainer = h("div.cp-changes");
  const renderChangesAsync = createAsyncRenderer(changesContainer);
  const baseLabelsContainer = h("div");
  const curatorSelect = createSelect([], null, { onchange: handleCuratorChange });
  const ruleSelect = createSelect(CONFLICT_RULES, "refuse", { onchange: () => checklist.refresh() });
  const ruleField = Object.assign(createField("Where they disagree", ruleSelect), { hidden: true });
  const nameInput = h("input.cp-grow");
  /**
   * Undefined until the user chooses, in which case this page's curator is selected.
   * @type {string | undefined}
   */
  let selectedCurator;
  /** @type {string | undefined} */
  let lastRefitName;
  let renderedKey = "";

  function handleCuratorChange() {
    selectedCurator = curatorSelect.value;
    ruleField.hidden = selectedCurator !== ALL_CURATORS;
    checklist.refresh();
  }

  const getMergeOptions = () => ({
    column: curation.columnName,
    curators: curatorSelect.value === ALL_CURATORS ? null : curatorSelect.value || null,
    resolve: ruleSelect.value,
    layer: app.baselineName,
  });

  /** @param {() => unknown} action */
  const runAfterSave = (action) => app.runAction(() => viewer.waitForAnnotationsSaved().then(action));

  async function refitModel() {
    const name = nameInput.value.trim() || nameInput.placeholder;
    const layerName = await app.runJob("review/refit", { ...getMergeOptions(), name });
    if (!layerName) return;
    lastRefitName = layerName;
    showChanges(layerName);
  }

  /**
   * @param {"csv" | "h5ad" | "zarr.zip"} format
   * @param {Api.Query} [portalOptions]
   */
  function exportLabels(format, portalOptions) {
    const query = { ...getMergeOptions(), ...portalOptions, format };
    return runAfterSave(() =>
      downloadFile(app, `${portalOptions?.portal ?? "curated"}.${format}`, "review/export", query),
    );
  }

  const checklist = createChecklist(app, curation, getMergeOptions, (options) => exportLabels("h5ad", options));

  /** @param {string} [refitName] */
  function showChanges(refitName) {
    const baselineName = app.baselineName === refitName ? app.baselineNames[0] : app.baselineName;
    const renderKey = JSON.stringify([refitName, baselineName].map((name) => [name, app.findLayer(name)?.id]));
    if (renderKey === renderedKey) return;
    renderedKey = renderKey;
    if (!refitName || refitName === baselineName) {
      setChildren(changesContainer);
      return;
    }
    renderChangesAsync(
      () => api.fetchRefitChanges(refitName, baselineName),
      (changes) => createRefitChanges(changes, baselineName, refitName),
    );
  }

  async function refresh() {
    nameInput.placeholder = findUnusedName("refit", "", (name) => app.findLayer(name));
    try {
      await viewer.waitForAnnotationsSaved();
      const [files, refits, baseLabels] = await Promise.all([
        api.fetchCuratorFiles(),
        api.fetchRefits(),
        api.fetchBaseLabels(curation.columnName, app.baselineName),
      ]);
      setChildren(baseLabelsContainer, createBaseLabelsNotice(baseLabels));
      const currentCurator = files.find((file) => file.own)?.name;
      /** @type {Panel.SelectOption[]} */
      const options = files
        .filter((file) => file.own || file.columns.includes(curation.columnName))
        .map((file) => [file.name, file.own ? `${file.name} (this page)` : file.name]);
      options.push([ALL_CURATORS, "All curators"]);
      setOptions(curatorSelect, options, selectedCurator ?? currentCurator ?? ALL_CURATORS);
      ruleField.hidden = curatorSelect.value !== ALL_CURATORS;
      checklist.refresh();
      showChanges(app.findLayer(lastRefitName) ? lastRefitName : findLatestUserRefit(app, refits, currentCurator));
    } catch (error) {
      app.showError(error);
    }
  }

  const refitButton = createButton("Refit", () => runAfterSave(refitModel), { variant: "primary" });
  const element = h(
    "div",
    {},
    h("div.cp-columns", {}, createField("Labels from", curatorSelect), ruleField),
    baseLabelsContainer,
    !app.status.read_only &&
      createField(
        "Name of the new layer",
        h("div.cp-row", {}, nameInput, refitButton),
        "Refit trains the model again on these labels, and shows what changed.",
      ),
    h(
      "div.cp-row",
      {},
      h("span.cp-grow", {}, "Download the labels and terms, with the layers on show"),
      createButton("CSV", () => exportLabels("csv")),
      !app.status.read_only && createButton(".h5ad", () => exportLabels("h5ad")),
      !app.status.read_only && createButton("Zarr", () => exportLabels("zarr.zip")),
    ),
    changesContainer,
    checklist.element,
  );
  return { element, refresh };
}
