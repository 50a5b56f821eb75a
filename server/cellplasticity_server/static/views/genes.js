// Turns a list of genes into a cellxgene gene set, or into the target of a knockout.

import * as api from "../api.js";
import * as viewer from "../cellxgene.js";
import { createButton, createField, createSelect, h, openDialog, setChildren } from "../dom.js";
import { formatCount, formatQuantity } from "../format.js";
import { getDirection, groupGeneTests } from "../logic/significance.js";

/** @typedef {{name: string, genes: string[]}} GeneList */
/** @typedef {{search: string, where: Record<string, string | undefined>}} TableFilter */

const GENE_COUNT_CHOICES = [5, 10, 20, 50, 100, 200];
const DEFAULT_GENE_COUNT = 20;
/** The server's limit for a JSON response. */
const MAX_ROWS = 100_000;

/** Creates a select for the number of top genes. */
export function createGeneCountSelect() {
  /** @type {Panel.SelectOption[]} */
  const options = GENE_COUNT_CHOICES.map((count) => [count, `Top ${count} genes`]);
  return createSelect(options, DEFAULT_GENE_COUNT, { "aria-label": "How many genes" });
}

/**
 * Creates the "Make a gene set" and "Knock out…" buttons.
 * @param {Panel.App} app
 * @param {() => GeneList | Promise<GeneList>} getGeneList
 * @param {() => void} [onDone] Called after either action, even if it failed.
 */
export function createGeneActionButtons(app, getGeneList, onDone) {
  async function addToGeneSets() {
    const { name, genes } = await getGeneList();
    const viewerGenes = (await api.matchGenes(genes)).found.flatMap((gene) => gene.in_viewer || []);
    if (!viewerGenes.length) throw new Error("There are no genes of this dataset to send.");
    const setName = viewer.addGeneSet(name, viewerGenes);
    const size = formatQuantity(viewerGenes.length, "gene");
    app.showMessage(`The gene set “${setName}”, of ${size}, is now in the viewer's sidebar.`);
  }
  const sendToKnockout = async () => app.openTab("knockout", { genes: (await getGeneList()).genes });
  return [
    createButton("Make a gene set", () => app.runAction(addToGeneSets).then(onDone)),
    !app.status.read_only && createButton("Knock out…", () => app.runAction(sendToKnockout).then(onDone)),
  ];
}

/**
 * Opens a dialog that selects the top significant genes of one cell type, contrast and direction.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 * @param {string} tableName A table with the same columns as `de`.
 * @param {object} options
 * @param {TableFilter} [options.filter] Only the rows that match it are candidates.
 * @param {() => void} [options.onDone]
 */
export async function openTopGenesDialog(app, layer, tableName, { filter = { search: "", where: {} }, onDone } = {}) {
  const { significant: significanceFilter, ...where } = filter.where;
  const search = filter.search.trim();
  const filterText = [...Object.values(where), search && `“${search}”`].filter(Boolean).join(", ");
  const query = { search, where: JSON.stringify({ ...where, significant: "True" }), sort: "p_value", limit: MAX_ROWS };
  const rows =
    significanceFilter === "False" ? [] : await api.fetchTable(layer.name, /** @type {"de"} */ (tableName), query);
  if (!rows.length) {
    const scope =
      filterText || significanceFilter ? "among the rows that match the table's filter" : "in any comparison";
    throw new Error(`No gene is significant ${scope}.`);
  }
  const { groups, defaultGroup, defaultDirection } = groupGeneTests(rows);
  const groupSelect = createSelect([...groups.keys()].sort(), defaultGroup);
  const directionSelect = createSelect(["Up", "Down"], defaultDirection);
  const countSelect = createGeneCountSelect();
  const preview = h("p", { role: "status" });

  const listMatchingGenes = () =>
    (groups.get(groupSelect.value) ?? [])
      .filter((row) => getDirection(row) === directionSelect.value)
      .map(({ gene }) => gene);
  const getGeneList = () => ({
    name: `${directionSelect.value} in ${groupSelect.value}${search && `, matching ${search}`}`,
    genes: listMatchingGenes().slice(0, Number(countSelect.value)),
  });

  function renderPreview() {
    const total = `Significant: ${formatCount(listMatchingGenes().length)}. `;
    setChildren(preview, total, h("em", {}, getGeneList().genes.join(", ")));
  }

  const fields = [
    createField("Type and comparison", groupSelect),
    h("div.cp-columns", {}, createField("Direction", directionSelect), createField("How many", countSelect)),
  ];
  const buttons = createGeneActionButtons(app, getGeneList, () => {
    dialog.close();
    onDone?.();
  });
  renderPreview();
  const dialog = openDialog("Top genes", [
    filterText && h("p.cp-hint", {}, `Of the rows that match the table's filter: ${filterText}.`),
    h("div", { onchange: renderPreview }, fields),
    preview,
    h("div.cp-row.cp-end", {}, buttons),
  ]);
}
