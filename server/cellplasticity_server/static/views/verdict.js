// Labels for the result of a statistical test.

import { h } from "../dom.js";
import { formatPValue } from "../format.js";
import { isSignificant } from "../logic/significance.js";

/**
 * Creates the verdict's label, which is emphasised if it is significant.
 * @param {Api.TestResult} row
 */
export const createVerdictLabel = (row) =>
  h(isSignificant(row) ? "span.cp-verdict.cp-strong" : "span.cp-verdict", {}, row.verdict);

/**
 * Creates the label of the adjusted p-value, if there is one.
 * @param {Api.TestResult} row
 */
export const createAdjustedPLabel = (row) =>
  row.p_adjusted !== null && h("small", {}, `adj. p ${formatPValue(row.p_adjusted)}`);
