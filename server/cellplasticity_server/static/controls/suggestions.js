// Sources of suggestions for a combobox.

import * as api from "../api.js";
import { formatQuantity } from "../format.js";
import { containsIgnoringCase } from "../logic/names.js";

const MAX_SUGGESTIONS = 100;

/**
 * Returns a source that searches a local list.
 * @param {() => string[]} getValues
 * @returns {Panel.SuggestionSource}
 */
export const createLocalSource = (getValues) => async (search) =>
  getValues()
    .filter((value) => containsIgnoringCase(value, search))
    .slice(0, MAX_SUGGESTIONS)
    .map((value) => ({ value }));

/**
 * Suggests the dataset's genes.
 * @type {Panel.SuggestionSource}
 */
export const suggestGenes = async (search) =>
  (await api.searchGenes(search)).map(({ gene, id }) => ({ value: gene, hint: id }));

/**
 * Suggests the gene sets of a resource.
 * @param {string} resourceName
 * @param {string} search
 */
export async function suggestGeneSets(resourceName, search) {
  return (await api.searchGeneSets(resourceName, search)).map(({ name, n_genes, n_found }) => ({
    value: name,
    hint: `${n_found} of ${formatQuantity(n_genes, "gene")}`,
  }));
}
