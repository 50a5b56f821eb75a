// The detail page of one layer: its finding, notes, figures, tables, columns and provenance.

import * as api from "../api.js";
import { createCombobox } from "../controls/combobox.js";
import { createLocalSource, suggestGenes } from "../controls/suggestions.js";
import {
  createButton,
  createCallout,
  createDefinitionList,
  createDisclosure,
  createLink,
  createSection,
  h,
} from "../dom.js";
import { downloadFile } from "../downloads.js";
import { formatTimestamp, formatValue } from "../format.js";
import { encodePath } from "../http.js";
import { createFigureLinks, createMainFigure } from "./figure.js";
import { openTopGenesDialog } from "./genes.js";
import { createCautionList, createDetailList, createStaleNotice } from "./notes.js";
import { openTableDialog } from "./table.js";

/**
 * Creates search boxes that colour the cells by a stored or derived column.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 */
function createColumnSearch(app, layer) {
  /**
   * @param {string} placeholder
   * @param {Panel.SuggestionSource} suggest
   * @param {(value: string) => Api.ColumnRequest} toRequest
   */
  function createSearchBox(placeholder, suggest, toRequest) {
    const { input, element } = createCombobox({
      placeholder,
      suggest,
      onPick: (value) => app.runAction(() => app.colourByLayerColumn(layer.name, toRequest(value))),
    });
    input.ariaLabel = placeholder;
    return element;
  }

  const searchBoxes = Object.entries(layer.on_request).map(([kind, keyCount]) => {
    /** @type {Panel.SuggestionSource} */
    const suggestKeys = async (search) =>
      (await api.searchColumnKeys(layer.name, kind, search)).map((value) => ({ value }));
    const placeholder = `${layer.on_request_titles[kind]}: ${keyCount ? "choose one" : "search for a gene"}`;
    return createSearchBox(placeholder, keyCount ? suggestKeys : suggestGenes, (key) => ({ kind, key }));
  });
  const storedColumns = Object.values(layer.columns);
  if (storedColumns.length) {
    const suggestColumns = createLocalSource(() => storedColumns);
    const placeholder = `Any of its ${storedColumns.length} columns`;
    searchBoxes.unshift(createSearchBox(placeholder, suggestColumns, (column) => ({ column })));
  }
  if (!searchBoxes.length || layer.stale === "dataset") return null;
  return createSection("Colour the cells by", h("div.cp-stack", {}, searchBoxes));
}

/**
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 */
function createActionButtons(app, layer) {
  // Manually entered cluster names are edited on the naming page.
  const editLayer = () =>
    layer.annotator === "label" && (layer.parameters.names || layer.parameters.labels)
      ? app.openTab("phc", { showNaming: true })
      : app.openTab("analyse", { editLayerName: layer.name });
  const colourCells = () => app.runAction(() => app.colourByFinding(layer, { evenIfHidden: true }));
  const canEdit = !app.status.read_only && layer.annotator in app.status.annotators;
  const canColour = layer.finding.colour && layer.stale !== "dataset";
  return h(
    "div.cp-row.cp-wrap",
    {},
    canEdit && createButton("Edit and run again", editLayer),
    canColour && createButton("Colour the cells", colourCells),
    layer.tables.includes("top_genes") &&
      createButton("Top genes…", () => app.runAction(() => openTopGenesDialog(app, layer, "de"))),
  );
}

/**
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 */
function createTableLinks(app, layer) {
  const items = layer.tables.map((tableName) => {
    const link = createLink(layer.table_titles[tableName], () => openTableDialog(app, layer, tableName));
    return h("li", {}, link);
  });
  return items.length > 0 && createSection("Tables", h("ul.cp-links", {}, items));
}

/**
 * Creates the content of the detail page.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 */
export function createLayerDetails(app, layer) {
  const downloadColumns = () =>
    app.runAction(() => downloadFile(app, `${layer.name}_cells.csv`, encodePath`layers/${layer.name}/export`));
  const canExport = Object.keys(layer.columns).length > 0 && layer.stale !== "dataset";
  const settings = layer.settings.map(([label, value]) => `${label}: ${formatValue(value)}.`).join(" ");
  const provenance = createDefinitionList([
    ["Made", formatTimestamp(layer.created)],
    ["By", layer.owner],
    ["Builds on", Object.keys(layer.builds_on).join(", ")],
    ["Versions", formatValue(layer.provenance.versions)],
    ["Identifier", layer.id],
  ]);
  return [
    createStaleNotice(app, layer),
    !layer.complete && createCallout("warning", "This is an early result: its job has not finished."),
    h("p.cp-finding", {}, layer.finding.sentence),
    createMainFigure(app, layer),
    layer.info.what_changed && h("p.cp-hint", {}, layer.info.what_changed),
    createCautionList(layer.note_records),
    h("p.cp-hint.cp-settings", {}, settings),
    createActionButtons(app, layer),
    createDetailList(layer.note_records),
    createFigureLinks(app, layer),
    createTableLinks(app, layer),
    createColumnSearch(app, layer),
    canExport && h("p", {}, createLink("Download its columns as CSV", downloadColumns)),
    createDisclosure("How it was made", provenance),
  ];
}
