// Builders for API objects, with defaults for the keys that a test does not set.

/**
 * Types an object with only the keys that a test needs as a complete API object.
 * @template T
 * @param {Partial<NoInfer<T>>} fields
 * @returns {T}
 */
export const asComplete = (fields) => /** @type {T} */ (fields);

/**
 * Builds a row of the Phc table.
 * @param {string} pair Two type names, as in "A-B".
 * @param {Partial<Api.PhcRow>} fields
 * @returns {Api.PhcRow}
 */
export function buildPhcRow(pair, fields = {}) {
  const [type_a, type_b] = pair.split("-");
  const defaults = { condition: "ctrl", n_cells: 100, n_hybrid: 5, phc: 0.05, ci_low: 0.02, ci_high: 0.11 };
  return { type_a, type_b, ...defaults, ...fields };
}

/**
 * Builds a question about differential expression.
 * @param {Partial<Api.Question>} fields
 * @returns {Api.Question}
 */
export const buildQuestion = (fields) =>
  asComplete({ annotator: "de", asks: [], required: [], fixed: {}, hides: [], ...fields });

/**
 * Builds a review group of three T cells that the model predicts as NK cells.
 * @param {Partial<Api.ReviewGroup>} fields
 * @returns {Api.ReviewGroup}
 */
export function buildReviewGroup(fields = {}) {
  const prediction = { best: "NK", second: null, p_best: 0.9, p_second: null, p_label: 0.04 };
  return asComplete({ kind: "mislabelled", label: "T", n_cells: 3, rows: [0, 2, 4], ...prediction, ...fields });
}
