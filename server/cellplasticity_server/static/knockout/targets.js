// Inputs for the three kinds of perturbation target: genes, gene sets and a signature.

import * as api from "../api.js";
import * as viewer from "../cellxgene.js";
import { createGenePicker, createListPicker } from "../controls/pickers.js";
import { createResourceSelector } from "../controls/resources.js";
import { suggestGeneSets } from "../controls/suggestions.js";
import { createField, createSelect, h, setOptions } from "../dom.js";
import { formatContrast, formatQuantity } from "../format.js";
import { containsIgnoringCase } from "../logic/names.js";

/**
 * @typedef {object} TargetInput
 * @property {HTMLElement} element
 * @property {() => Promise<Api.ParameterValues>} readParameters Rejects if the input is incomplete.
 * @property {() => unknown} [refresh]
 */

/** @type {Panel.SelectOption[]} */
const SIGNATURE_DIRECTIONS = [
  ["apply", "Apply it to the cells"],
  ["remove", "Take it out of the cells"],
];

/**
 * Creates the input for individual genes.
 * @returns {TargetInput & {setGenes(genes: string[]): unknown}}
 */
export function createGeneInput() {
  const picker = createGenePicker();
  async function readParameters() {
    const genes = await picker.getValue();
    if (!genes) throw new Error("Pick at least one gene.");
    return { genes };
  }
  return { element: createField("Genes", picker.element), readParameters, setGenes: picker.setValue };
}

/** @type {Panel.SuggestionSource} */
const suggestViewerGeneSets = async (search) =>
  [...viewer.getGeneSets()]
    .filter(([name]) => containsIgnoringCase(name, search))
    .map(([name, genes]) => ({ value: name, hint: formatQuantity(genes.length, "gene") }));

/**
 * Creates the input for gene sets from a library, an upload or cellxgene.
 * @param {Panel.App} app
 * @returns {TargetInput}
 */
export function createGeneSetInput(app) {
  const librarySelector = createResourceSelector(app, "gene_sets", { emptyLabel: "The viewer's own gene sets" });
  const picker = createListPicker((search) => {
    const libraryName = librarySelector.getValue();
    return libraryName ? suggestGeneSets(libraryName, search) : suggestViewerGeneSets(search);
  });
  librarySelector.element.addEventListener("change", () => picker.setValue([]));

  async function readParameters() {
    const setNames = await picker.getValue();
    if (!setNames) throw new Error("Pick at least one gene set.");
    const libraryName = librarySelector.getValue();
    if (libraryName) return { gene_sets: libraryName, gene_set: setNames };
    const genes = setNames.flatMap((name) => viewer.getGeneSets().get(name) ?? []);
    if (!genes.length) throw new Error("That gene set is empty.");
    return { genes };
  }

  const fields = [createField("Library", librarySelector.element), createField("Gene set", picker.element)];
  return { element: h("div", {}, fields), readParameters, refresh: librarySelector.refresh };
}

/**
 * Creates the input for a `de` layer or an uploaded table of fold changes.
 * @param {Panel.App} app
 * @returns {TargetInput}
 */
export function createSignatureInput(app) {
  const contrastSelect = createSelect([], null, { "aria-label": "Comparison", hidden: true });
  const directionSelect = createSelect(SIGNATURE_DIRECTIONS, "apply", { "aria-label": "Direction" });
  const sourceOptions = { emptyLabel: "Choose or upload…", selectsFirst: true };
  const sourceSelector = createResourceSelector(app, "signature", sourceOptions);
  sourceSelector.element.addEventListener("change", () => app.runAction(loadContrasts));

  async function loadContrasts() {
    const layer = app.findLayer(sourceSelector.getValue());
    const rows = layer ? await api.fetchTable(layer.name, "comparisons") : [];
    const contrasts = new Map(rows.map((row) => [JSON.stringify([row.condition, row.control]), formatContrast(row)]));
    setOptions(contrastSelect, [...contrasts]);
    contrastSelect.hidden = contrasts.size < 2;
  }

  async function readParameters() {
    const signature = sourceSelector.getValue();
    if (!signature) throw new Error("Choose a result of differential expression, or upload a table of fold changes.");
    const contrast = contrastSelect.hidden ? undefined : [JSON.parse(contrastSelect.value)];
    return { signature, remove_signature: directionSelect.value === "remove", contrast };
  }

  const controls = h("div.cp-stack", {}, sourceSelector.element, contrastSelect, directionSelect);
  return { element: createField("Response", controls), readParameters, refresh: sourceSelector.refresh };
}
