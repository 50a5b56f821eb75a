// Loads the tables of the Phc tab.

import * as api from "../api.js";
import { withUnknownFlags } from "../logic/phc.js";
import { withTrendUnit } from "../logic/significance.js";

/** Hundreds of types produce too many pairs for one page. The layer's table dialog can page through all of them. */
const MAX_ROWS = 20_000;

/**
 * @param {string} layerName
 * @param {string} [level]
 */
const buildPhcQuery = (layerName, level) => ({
  layer: layerName,
  level,
  sort: "n_hybrid",
  descending: true,
  limit: MAX_ROWS,
});

/**
 * @template {Api.TypePair} Row
 * @param {Row[]} rows
 * @param {string} [level]
 * @returns {Row[]}
 */
const withLevel = (rows, level) => rows.map((row) => ({ ...row, level }));

/**
 * Fetches everything that the Phc tab displays for an annotate layer.
 * @param {Panel.App} app
 * @param {Api.LayerSummary} baseline
 * @param {string} [level] A coarser label level. By default, the finest.
 * @returns {Promise<Panel.PhcData>}
 */
export async function loadPhcData(app, { name, tables, builds_on: dependencies }, level) {
  const comparisonTable = level ? /** @type {const} */ (`comparison_${level}`) : "comparison";
  const labelLayerName = Object.keys(dependencies).find((key) => app.findLayer(key)?.annotator === "label");
  const [catalogue, layer, phcRows, comparisonRows, overallRows, sampleRows, novelGroups, labelLayer] =
    await Promise.all([
      app.loadQuestions(),
      api.fetchLayer(name),
      api.fetchPhc(buildPhcQuery(name, level)),
      tables.includes(comparisonTable)
        ? api.fetchTable(name, comparisonTable, { sort: "p_value", limit: MAX_ROWS })
        : [],
      tables.includes("overall") ? api.fetchTable(name, "overall", { limit: MAX_ROWS }) : [],
      tables.includes("samples") ? api.fetchTable(name, "samples", { limit: MAX_ROWS }) : [],
      tables.includes("novel_groups") ? api.fetchTable(name, "novel_groups") : [],
      labelLayerName ? api.fetchLayer(labelLayerName) : null,
    ]);
  const trendKey = layer.annotation?.read.trend_key;
  return {
    catalogue,
    layer: /** @type {Api.AnnotateLayer} */ (layer),
    phcRows: withLevel(phcRows, level),
    comparisonRows: withLevel(withUnknownFlags(withTrendUnit(comparisonRows, trendKey), phcRows), level),
    overallRows: withTrendUnit(overallRows, trendKey),
    sampleRows,
    novelGroups,
    labelLayer,
  };
}

/**
 * Fetches Phc over the rows in `cells`.
 * @param {string} layerName
 * @param {string | undefined} level
 * @param {number[]} cells
 */
export async function loadSelectionPhc(layerName, level, cells) {
  return withLevel(await api.fetchSelectionPhc(buildPhcQuery(layerName, level), cells), level);
}
