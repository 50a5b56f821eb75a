// The form that starts a perturbation.

import { createActionForm } from "../controls/action_form.js";
import { createCellSelector } from "../controls/cells.js";
import { createField, createSelect, h } from "../dom.js";
import { AUTOMATIC_NAME } from "../logic/layers.js";
import { createGeneInput, createGeneSetInput, createSignatureInput } from "./targets.js";

/** @type {Panel.SelectOption[]} */
const TARGET_KINDS = [
  ["genes", "Genes"],
  ["sets", "A pathway or gene set"],
  ["signature", "A measured response"],
];
/** @type {Panel.SelectOption[]} */
const SCALE_FACTORS = [
  [0, "Knock out"],
  [0.25, "Knock down to 25%"],
  [0.5, "Knock down to 50%"],
  [2, "Over-express 2×"],
  [5, "Over-express 5×"],
  ["other", "Multiply by…"],
];

/**
 * Creates the form.
 * @param {Panel.App} app
 * @param {(layerName: string) => unknown} onDone The form stays busy until this resolves.
 */
export function createKnockoutForm(app, onDone) {
  const geneInput = createGeneInput();
  /** @type {Record<string, import("./targets.js").TargetInput>} */
  const targetInputs = { genes: geneInput, sets: createGeneSetInput(app), signature: createSignatureInput(app) };
  const targetSelect = createSelect(TARGET_KINDS, "genes", { onchange: updateVisibility });
  const cellSelector = createCellSelector(app, { followsSelection: true });
  const scaleSelect = createSelect(SCALE_FACTORS, 0, { onchange: updateVisibility });
  const customScaleInput = h("input", {
    type: "number",
    min: 0,
    step: "any",
    value: 1.5,
    hidden: true,
    "aria-label": "Factor",
  });
  const scaleField = createField("Effect", h("div.cp-row", {}, scaleSelect, customScaleInput));
  const nameInput = h("input", { type: "text", placeholder: "From the genes" });
  const getScale = () => (scaleSelect.value === "other" ? customScaleInput.valueAsNumber : Number(scaleSelect.value));

  function updateVisibility() {
    for (const [kind, { element }] of Object.entries(targetInputs)) element.hidden = kind !== targetSelect.value;
    scaleField.hidden = targetSelect.value === "signature";
    customScaleInput.hidden = scaleField.hidden || scaleSelect.value !== "other";
    customScaleInput.required = !customScaleInput.hidden;
    form.setSubmitLabel(scaleSelect.value === "0" && !scaleField.hidden ? "Knock out" : "Perturb");
  }

  async function submit() {
    const layerName = await app.runJob("perturb", {
      ...(await targetInputs[targetSelect.value].readParameters()),
      scale: scaleField.hidden ? undefined : getScale(),
      cells: await cellSelector.getValue(),
      name: nameInput.value.trim() || AUTOMATIC_NAME,
      baseline: app.baselineName,
    });
    if (layerName) await onDone(layerName);
  }

  function refresh() {
    for (const control of [cellSelector, ...Object.values(targetInputs)]) control.refresh?.();
    updateVisibility();
  }

  /**
   * Fills in `genes` as the target, and focuses the submit button.
   * @param {string[]} genes
   */
  function setTargetGenes(genes) {
    targetSelect.value = "genes";
    updateVisibility();
    geneInput.setGenes(genes);
    form.focusSubmitButton();
  }

  const content = [
    createField("What to change", targetSelect),
    Object.values(targetInputs).map(({ element }) => element),
    createField("Cells", cellSelector.element),
    h("div.cp-columns", {}, scaleField, createField("Layer name", nameInput)),
  ];
  const form = createActionForm(app, "Knock out", content, submit);
  return { element: form.element, refresh, setTargetGenes };
}
