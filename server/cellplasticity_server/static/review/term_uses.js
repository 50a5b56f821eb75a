// What confirmed terms give: coarser levels for Phc, and a comparison with the reference's types.

import * as api from "../api.js";
import {
  createAsyncRenderer,
  createButton,
  createDisclosure,
  createNumberCell,
  createNumberHeader,
  createTable,
  h,
} from "../dom.js";
import { formatPercent } from "../format.js";
import { encodePath } from "../http.js";
import { deduplicate } from "../logic/arrays.js";
import { fetchLabelRelations, fetchTerms } from "./curation_api.js";

/**
 * Groups the labels of the annotate `layer` by their terms, and resolves to each level's column and groups.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 * @param {string} labelKey
 */
async function deriveLevels(app, layer, labelKey) {
  const { labels } = await fetchTerms({ label_key: labelKey, layer: layer.name });
  const terms = Object.fromEntries(labels.flatMap(({ label, term }) => (term ? [[label, term.id]] : [])));
  const source = (await api.fetchResources("ontology")).at(-1)?.name;
  const layerName = await app.runJob("ontology", { label_key: labelKey, terms, source });
  const levelsLayer = layerName ? await api.fetchLayer(layerName) : null;
  if (!levelsLayer?.tables.includes("levels")) return [];
  const { rows } = await api.fetchTablePage(levelsLayer.name, "levels", { limit: labels.length });
  return Object.entries(levelsLayer.columns).map(([key, column]) => ({
    column,
    groups: deduplicate(rows.map((row) => String(row[key]))),
  }));
}

/**
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 * @param {string} labelKey
 */
export function createLevelsSection(app, layer, labelKey) {
  const levelsContainer = h("div");
  const renderAsync = createAsyncRenderer(levelsContainer);
  /** @param {{column: string, groups: string[]}} level */
  function createLevelRow({ column, groups }) {
    const earlierKeys = /** @type {string[] | null} */ (layer.parameters.broad_keys) ?? [];
    const changes = { broad_keys: deduplicate([...earlierKeys, column]) };
    const addLevel = () => app.runAction(() => app.runJob(encodePath`layers/${layer.name}/edit`, changes));
    return h("div.cp-row", {}, h("span.cp-grow", {}, groups.join("; ")), createButton("Add to Phc", addLevel));
  }
  const showLevels = () =>
    renderAsync(
      () => deriveLevels(app, layer, labelKey),
      (levels) =>
        levels.length
          ? levels.map(createLevelRow)
          : h("p.cp-hint", {}, "No broader type holds only some of the terms."),
    );
  const hint = h("span.cp-grow.cp-hint", {}, `Group the labels in ${labelKey} by their terms' ancestors.`);
  return createDisclosure("Coarser types", [
    h("div.cp-row", {}, hint, createButton("Group", showLevels)),
    levelsContainer,
  ]);
}

/** @param {Api.LabelRelation} row */
function createRelationRow({ label, relation, reference_types: types, agreement, ...calls }) {
  const topCall = `mostly ${calls.top_call} (${formatPercent(calls.top_call_fraction, 0)})`;
  return [
    h("th.cp-name", { scope: "row" }, label),
    [types ? `${relation}: ${types}` : relation, !calls.is_supported && h("p.cp-hint", {}, topCall)],
    createNumberCell(
      agreement !== null &&
        h(calls.is_supported ? "span" : "span.cp-badge.cp-warning", {}, formatPercent(agreement, 0)),
    ),
  ];
}

/** @param {Api.Query} labelSet */
export function createComparisonSection(labelSet) {
  const container = h("div");
  const renderAsync = createAsyncRenderer(container);
  const showRelations = () =>
    renderAsync(
      () => fetchLabelRelations(labelSet),
      (rows) => [
        createTable(["Label", "Beside the reference", createNumberHeader("Cells agree")], rows.map(createRelationRow)),
        h("p.cp-hint", {}, "A relation is undetermined until the label and the reference's types have terms."),
      ],
    );
  return createDisclosure("Compare with the reference", container, { ontoggle: showRelations });
}
