// Loads the description of the reference that annotate's form has selected.

import { h, setChildren } from "../dom.js";
import { getErrorMessage } from "../errors.js";
import { getJson } from "../http.js";
import { summariseReference } from "../logic/references.js";

/** @import {Reference} from "../logic/references.js" */

/**
 * Fetches the description of a resource name, or of a layer's record of it.
 * @type {(name: string) => Promise<Reference>}
 */
export const fetchReference = (name) => getJson("reference", { name });

/** Holds the selected reference's description, and shows its summary or error in `element`. */
export class ReferenceSummary {
  element = h("div", { role: "status" });
  /**
   * Null if no reference is selected, or if it cannot be read.
   * @type {Reference | null}
   */
  reference = null;
  #errorMessage = "";
  #latestRequestId = 0;

  /**
   * Loads the reference `name`, or clears the description if it is undefined.
   * @param {string | undefined} name
   * @returns {Promise<boolean>} False if a later call has superseded this one.
   */
  async loadReference(name) {
    const requestId = (this.#latestRequestId += 1);
    setChildren(this.element, name && h("p.cp-hint", {}, "Reading the reference…"));
    const [result] = await Promise.allSettled([name ? fetchReference(name) : null]);
    if (requestId !== this.#latestRequestId) return false;
    this.reference = result.status === "fulfilled" ? result.value : null;
    this.#errorMessage = result.status === "rejected" ? getErrorMessage(result.reason) : "";
    return true;
  }

  /** @param {unknown} labelKey The selected label column, if any. */
  renderSummary(labelKey) {
    setChildren(
      this.element,
      this.reference && h("p.cp-hint", {}, summariseReference(this.reference, labelKey)),
      this.#errorMessage && h("p.cp-field-error", {}, this.#errorMessage),
    );
  }
}
