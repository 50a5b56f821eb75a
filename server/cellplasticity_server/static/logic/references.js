// Interprets annotate's references: their names, and the descriptions from GET reference.

import { formatQuantity, stripContentHash } from "../format.js";

/**
 * @typedef {object} Reference
 * @property {"current" | "changed" | "missing"} state Relative to the version that a layer recorded.
 * @property {"model" | "dataset"} kind A missing reference counts as a model, because the layer stores one.
 * @property {string[]} [types] A model's types.
 * @property {number} [n_cells]
 * @property {string | null} [label_key] The label column that was detected in a dataset.
 * @property {{name: string, types: string[]}[]} [label_columns]
 */

/** The parameters that name columns of the reference, if there is one. */
export const LABEL_PARAMETERS = ["label_key", "broad_keys"];
/** The parameters that do not apply to a trained model. */
export const TRAINING_PARAMETERS = [...LABEL_PARAMETERS, "classifier", "gene_sets", "in_sample", "n_folds", "seed"];
const MAX_LISTED_TYPES = 6;

/**
 * Returns the label of a resource name, or of a layer's record of it.
 * @param {string} name
 */
export function formatReferenceName(name) {
  if (/^Model \(\w{16}\)$/.test(name)) return "a stored model";
  return stripContentHash(name).replace(/^(portal|bucket):(.*)$/, "$2 ($1)");
}

/** @param {string[]} types */
function formatTypes(types) {
  const ellipsis = types.length > MAX_LISTED_TYPES ? ", …" : ".";
  return `${formatQuantity(types.length, "type")}: ${types.slice(0, MAX_LISTED_TYPES).join(", ")}${ellipsis}`;
}

/**
 * Describes what would be learned from `reference`.
 * @param {Reference} reference
 * @param {unknown} labelKey The selected label column, if any.
 */
export function summariseReference({ state, kind, types = [], n_cells = 0, label_key, label_columns = [] }, labelKey) {
  if (state === "missing") return "Its file is not available here. The model stored in this result is used instead.";
  const changeNotice = state === "changed" ? " The file has changed, and its current version will be used." : "";
  if (kind === "model") return `A trained model of ${formatTypes(types)}${changeNotice}`;
  const column = label_columns.find(({ name }) => name === (labelKey ?? label_key));
  const typeSummary = column ? ` of ${formatTypes(column.types)}` : ". Choose its column of cell types.";
  return `A dataset with ${formatQuantity(n_cells, "cell")}${typeSummary}${changeNotice}`;
}
