// Lists each cluster's markers and suggested name, and stores the names that the user accepts or types.

import * as api from "../api.js";
import * as viewer from "../cellxgene.js";
import { createActionForm } from "../controls/action_form.js";
import { createQuestionForm } from "../controls/question_form.js";
import { createAsyncRenderer, createDisclosure, createLink, generateId, h, setChildren } from "../dom.js";
import { formatQuantity } from "../format.js";
import { encodePath } from "../http.js";
import { deduplicate, sumBy } from "../logic/arrays.js";
import {
  countDistinctNames,
  describeEvidence,
  getInitialName,
  isClusterNumber,
  SUGGESTION_LAYER,
  toDatasetColumn,
  toInputValue,
} from "../logic/cluster_names.js";
import { findUnusedName } from "../logic/names.js";
import { openFigureDialog } from "../views/figure.js";
import { createCautionList } from "../views/notes.js";
import { loadClusterData } from "./cluster_data.js";
import { selectCountedRows } from "./row_selection.js";

/** @typedef {import("./cluster_data.js").ClusterData} ClusterData */

const EXCLUSION_NOTES = ["failed_checks", "unusable_cells"];

/**
 * Returns `baseName`, with a suffix if that layer is another user's or has the column `clusterColumn`.
 * @param {Panel.App} app
 * @param {string} baseName
 * @param {string} clusterColumn
 */
const findWritableName = (app, baseName, clusterColumn) =>
  findUnusedName(baseName, "_", (name) => {
    const layer = app.findLayer(name);
    return layer && (!layer.deletable || layer.annotator !== "label" || layer.listed.includes(clusterColumn));
  });

/**
 * Creates a link that selects the cells of `group`, or those in no group.
 * @param {Panel.App} app
 * @param {ClusterData} data
 * @param {string} text
 * @param {string} [group]
 */
function createSelectionLink(app, { markersLayer }, text, group) {
  const selectCells = async () => selectCountedRows(app, (await api.fetchGroupRows(markersLayer.name, group)).rows);
  return createLink(text, () => app.runAction(selectCells), { title: "Select the cells" });
}

/**
 * Stores `names` by cluster, learns the types from them, and makes that annotation the displayed one.
 * @param {Panel.App} app
 * @param {ClusterData} data
 * @param {Map<string, string>} names
 * @returns {Promise<boolean>} False if the user cancelled.
 */
async function storeNames(app, { markersLayer, clusterColumn, evidenceLayer, evidence }, names) {
  // A layer cannot replace the one whose column it renames.
  const isRenaming = !toDatasetColumn(clusterColumn) && !markersLayer.columns.cluster;
  const target = isRenaming
    ? { name: findWritableName(app, "renamed", clusterColumn), overwrite: true }
    : { name: null };
  const values = { ...target, cluster_key: clusterColumn, annotate: true };
  // Suggestions that are accepted unchanged keep their source, which the methods text then cites.
  const isAsSuggested = [...names].every(([cluster, name]) => name === toInputValue(evidence.get(cluster)?.label));
  const layerName = await (evidenceLayer && isAsSuggested
    ? app.runJob(encodePath`layers/${evidenceLayer.name}/edit`, values)
    : app.runJob("label", { ...values, names: Object.fromEntries(names) }));
  if (!layerName) return false;
  const layerId = app.findLayer(layerName)?.id;
  app.baselineName = app.baselineNames.find((name) => app.findLayer(name)?.builds_on[layerName] === layerId) ?? null;
  if (app.baselineName !== app.status.layer)
    app.showMessage(`The layer ${app.baselineName} has the new names. The layer ${app.status.layer} is kept.`);
  return true;
}

/**
 * @param {Panel.App} app
 * @param {ClusterData} data
 * @param {() => void} onDone
 */
function createNamesForm(app, data, onDone) {
  const { clusters, currentNames, namesLayer, evidenceLayer, evidence, draftKey } = data;
  /** @type {Map<string, string>} */
  const draftNames = new Map(JSON.parse(sessionStorage.getItem(draftKey) ?? "[]"));
  // A suggestion that predates the stored names must not refill a name that the user has cleared.
  const hasNewSuggestions = (evidenceLayer?.created ?? "") > (namesLayer?.created ?? "");
  const datalist = h("datalist", { id: generateId() });
  const inputs = new Map(clusters.map(({ cell_type: cluster }) => [cluster, createNameInput(cluster)]));
  const getNames = () => new Map([...inputs].map(([cluster, input]) => [cluster, input.value.trim()]));

  /** @param {string} cluster */
  function createNameInput(cluster) {
    const suggestedName = hasNewSuggestions ? toInputValue(evidence.get(cluster)?.label) : "";
    return h("input", {
      type: "text",
      list: datalist.id,
      value: draftNames.get(cluster) ?? (getInitialName(cluster, currentNames) || suggestedName),
      placeholder: "No name",
      "aria-label": `Name of ${cluster}`,
      oninput: ({ target }) => saveDraft(cluster, target.value),
      onchange: updateCompletions,
    });
  }

  /**
   * @param {string} cluster
   * @param {string} name
   */
  function saveDraft(cluster, name) {
    sessionStorage.setItem(draftKey, JSON.stringify([...draftNames.set(cluster, name)]));
  }

  /**
   * @param {string} cluster
   * @param {string} name
   */
  function fillName(cluster, name) {
    Object.assign(inputs.get(cluster) ?? {}, { value: name });
    saveDraft(cluster, name);
    updateCompletions();
  }

  function updateCompletions() {
    const options = deduplicate([...getNames().values()]).map((value) => value && h("option", { value }));
    setChildren(datalist, options);
  }

  /** @param {Api.EvidenceRow} row */
  function createEvidence(row) {
    const { heading, guesses, details } = describeEvidence(row);
    const links = guesses.map(({ name, support }, index) => [
      index > 0 && ", then ",
      createLink(name, () => fillName(row.cluster, name), { title: "Use this name" }),
      ` (${support})`,
    ]);
    return h("p.cp-hint.cp-evidence", {}, heading, links, details);
  }

  /** @param {Api.ClusterRow} row */
  function createClusterItem({ cell_type: cluster, n_cells: cellCount, markers }) {
    const link = createSelectionLink(app, data, isClusterNumber(cluster) ? `Cluster ${cluster}` : cluster, cluster);
    const evidenceRow = evidence.get(cluster);
    return h(
      "li",
      {},
      h("div.cp-row", {}, link, h("span.cp-hint.cp-grow", {}, formatQuantity(cellCount, "cell")), inputs.get(cluster)),
      evidenceRow && createEvidence(evidenceRow),
      h("p.cp-hint", {}, h("em", {}, markers || "No marker")),
    );
  }

  async function submitNames() {
    const names = getNames();
    if (countDistinctNames([...names.values()]) < 2) throw new Error("Give at least two different names.");
    if (!(await storeNames(app, data, names))) return;
    sessionStorage.removeItem(draftKey);
    onDone();
  }

  updateCompletions();
  const suggestions = [...evidence.values()].filter(({ label }) => toInputValue(label));
  const fillSuggestions = () => suggestions.map(({ cluster, label }) => fillName(cluster, label));
  const content = [
    suggestions.some(({ cluster, label }) => getNames().get(cluster) !== label) &&
      h("p.cp-hint", {}, createLink("Fill in the suggested names", fillSuggestions)),
    h("ul.cp-layers.cp-clusters", {}, clusters.map(createClusterItem)),
    datalist,
  ];
  return createActionForm(app, "Use these names", content, submitNames).element;
}

/**
 * Creates a collapsed form for each `label` question. Its result is a layer of its own, and changes no type.
 * @param {Panel.App} app
 * @param {ClusterData} data
 * @param {() => unknown} onDone
 */
function createSuggestionForms(app, { catalogue, clusterColumn }, onDone) {
  const formOptions = { optionLists: catalogue.lists, submitLabel: "Suggest names", onDone };
  const name = findWritableName(app, SUGGESTION_LAYER, clusterColumn);
  const fixed = { cluster_key: clusterColumn, vote: true, annotate: false, name, overwrite: true };
  return catalogue.questions
    .filter(({ annotator, unavailable }) => annotator === "label" && !unavailable)
    .map((question) => {
      const form = createQuestionForm(app, { ...question, fixed }, formOptions);
      return createDisclosure(question.text, form.element);
    });
}

/**
 * Creates the count of the cells that are in no group, with the reasons.
 * @param {Panel.App} app
 * @param {ClusterData} data
 */
function createUngroupedHint(app, data) {
  const cellCount = app.status.dataset.n_cells - sumBy(data.clusters, (row) => row.n_cells);
  const reasons = data.markersLayer.note_records.filter(({ code }) => EXCLUSION_NOTES.includes(code));
  const sentences = reasons.map(({ plain }) => `${plain} `);
  const link = createSelectionLink(app, data, `Select the ${formatQuantity(cellCount, "cell")} in no group`);
  return cellCount > 0 && h("p.cp-hint", {}, sentences, link);
}

/**
 * Creates the naming view, and shows the groups and their labels on the graph.
 * @param {Panel.App} app
 * @param {object} options See `loadClusterData`.
 * @param {Api.AnnotateLayer | null} options.baseline
 * @param {boolean} options.usesClusters
 * @param {() => void} onNamed
 */
export function createClusterNamingView(app, { baseline, usesClusters }, onNamed) {
  const element = h("div", {}, h("p.cp-hint", {}, "Finding each cluster's markers…"));
  const renderAsync = createAsyncRenderer(element);
  /** @type {() => Promise<void>} */
  const reload = () => renderAsync(() => loadClusterData(app, baseline, usesClusters), renderView);

  /** @param {string} column */
  async function showGroups(column) {
    const owner = app.layers.find(({ listed }) => listed.includes(column));
    if (owner) await app.colourByLayerColumn(owner.name, { column });
    else viewer.colourByColumn(column);
    viewer.setCategoryLabelsVisible(true);
  }

  /** @param {ClusterData} data */
  function renderView(data) {
    const { markersLayer, clusterColumn, evidenceLayer } = data;
    // The user may have left the page while the markers were computed.
    if (element.isConnected) app.runAction(() => showGroups(clusterColumn));
    const dotPlotLink = createLink("Show the dot plot", () => openFigureDialog(app, markersLayer, "dots"));
    return [
      createSuggestionForms(app, data, reload),
      createCautionList(evidenceLayer?.note_records.filter(({ code }) => code !== "unnamed_clusters") ?? []),
      h("p.cp-hint", {}, "Check each name against its markers. Groups of one name are merged. ", dotPlotLink),
      createUngroupedHint(app, data),
      createNamesForm(app, data, onNamed),
    ];
  }

  reload();
  return element;
}
