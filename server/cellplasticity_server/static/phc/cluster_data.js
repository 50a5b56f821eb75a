// Loads the groups of the naming page, with their markers, current names and evidence.

import * as api from "../api.js";
import { findNamesLayer, getClusterColumn } from "../logic/cluster_names.js";
import { isCurrentLayer, sortNewestFirst } from "../logic/layers.js";
import { findUnusedName } from "../logic/names.js";

/** @typedef {Awaited<ReturnType<typeof loadClusterData>>} ClusterData */

/** The `label_key` with which `markers` describes the dataset's clusters, or else new ones. */
const NO_COLUMN = "none";

/**
 * Fetches the layers of `annotator` that satisfy `predicate`, newest first.
 * @param {Panel.App} app
 * @param {string} annotator
 * @param {(layer: Api.LayerSummary) => boolean} predicate
 */
function fetchLayers(app, annotator, predicate) {
  const summaries = sortNewestFirst(app.layers).filter((layer) => layer.annotator === annotator && predicate(layer));
  return Promise.all(summaries.map(({ name }) => api.fetchLayer(name)));
}

/**
 * Returns the markers layer of the groups in `column`. It runs `markers` if necessary, and replaces no other markers.
 * @param {Panel.App} app
 * @param {string} [column] By default, the clusters.
 */
async function loadMarkersLayer(app, column) {
  const layers = (await fetchLayers(app, "markers", ({ replaced }) => !replaced)).filter(
    ({ info, columns, parameters }) =>
      column ? column === (info.label_key ?? columns.cluster) : !info.label_key || parameters.label_key === NO_COLUMN,
  );
  const currentLayer = layers.find(isCurrentLayer);
  if (currentLayer) return currentLayer;
  const staleLayer = layers.find(({ deletable, name }) => deletable || name === "markers");
  const name = staleLayer?.name ?? findUnusedName("markers", "_", (name) => app.findLayer(name));
  const values = { label_key: staleLayer?.columns.cluster ? NO_COLUMN : (column ?? NO_COLUMN), overwrite: true };
  const layerName = await app.runJob("markers", name === "markers" ? values : { ...values, name });
  if (!layerName) throw new Error("The search for markers was stopped.");
  return api.fetchLayer(layerName);
}

/**
 * Loads the clusters behind the types of `baseline`, or the types themselves if they were not given to clusters.
 * @param {Panel.App} app
 * @param {Api.AnnotateLayer | null} baseline
 * @param {boolean} usesClusters Whether to load the dataset's clusters, whatever the types come from.
 */
export async function loadClusterData(app, baseline, usesClusters) {
  const labelLayers = await fetchLayers(app, "label", ({ stale }) => !stale);
  const currentLayers = labelLayers.filter(isCurrentLayer);
  const inputs = baseline?.annotation.read;
  const typeColumn = (inputs?.source === "labels" && inputs.label_key) || baseline?.columns.pred;
  const namesLayer = findNamesLayer(currentLayers, typeColumn);
  const markersLayer = await loadMarkersLayer(
    app,
    usesClusters
      ? currentLayers.find(({ columns }) => columns.cluster)?.columns.cluster
      : ((namesLayer && getClusterColumn(namesLayer)) ?? typeColumn),
  );
  const clusterColumn = markersLayer.info.label_key ?? markersLayer.columns.cluster;
  const evidenceLayer = labelLayers.find(
    (layer) => (layer.parameters.model || layer.parameters.markers) && getClusterColumn(layer) === clusterColumn,
  );
  const [clusters, names, evidenceRows, catalogue] = await Promise.all([
    api.fetchTable(markersLayer.name, "groups"),
    namesLayer ? api.fetchClusterNames(namesLayer.name, markersLayer.name) : {},
    evidenceLayer ? api.fetchTable(evidenceLayer.name, "evidence") : [],
    app.loadQuestions(),
  ]);
  return {
    markersLayer,
    clusterColumn,
    clusters,
    namesLayer,
    currentNames: new Map(Object.entries(names)),
    evidenceLayer,
    evidence: new Map(evidenceRows.map((row) => [row.cluster, row])),
    // Typed names survive a reload under this sessionStorage key, until the clusters or their stored names change.
    draftKey: `cellplasticity: names for ${markersLayer.id} ${namesLayer?.created}`,
    catalogue,
  };
}
