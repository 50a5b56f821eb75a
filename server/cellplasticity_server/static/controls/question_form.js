// Generates a question's form from its annotator's parameter schema.

import { createCallout, createDisclosure, createField, createLink, dispatchChange, h } from "../dom.js";
import { formatDesign } from "../format.js";
import { encodePath } from "../http.js";
import {
  buildEditRequest,
  findMissingParameter,
  isFieldVisible,
  planFormFields,
  resolveSchema,
} from "../logic/forms.js";
import { LABEL_PARAMETERS, TRAINING_PARAMETERS } from "../logic/references.js";
import { createActionForm } from "./action_form.js";
import { createParameterControl } from "./fields.js";
import { ReferenceSummary } from "./reference.js";

/** @param {Panel.App} app */
function createDesignHint(app) {
  const changeLink = createLink("Change", () => app.openTab("phc", { showDesign: true }));
  return app.status.read && h("p.cp-hint", {}, `Design: ${formatDesign(app.status.read)}. `, changeLink);
}

/**
 * Creates the form that runs a question's analysis. Hidden and empty fields are not sent, so server defaults apply.
 * @param {Panel.App} app
 * @param {Api.Question} question
 * @param {object} options
 * @param {Api.OptionLists} options.optionLists
 * @param {Api.Layer | null} [options.editedLayer] The form starts from this layer's parameters and sends only changes.
 * @param {string} options.submitLabel
 * @param {string} [options.defaultName] Sent as `name` if the user types none.
 * @param {(layerName: string) => unknown} options.onDone
 */
export function createQuestionForm(app, question, options) {
  const { optionLists, editedLayer = null, submitLabel, defaultName, onDone } = options;
  const { parameters: schema, fields: displays } = app.status.annotators[question.annotator];
  const { fieldNames, inheritedNames, requiredNames, advancedNames } = planFormFields(question, schema);
  const presetValues = editedLayer ? editedLayer.given : question.suggested;
  /** @type {Map<string, {control: Panel.Control, row: HTMLElement, guessWarning?: HTMLElement}>} */
  const fields = new Map();
  const referenceSummary = schema.properties.reference?.["x-resource"] === "reference" ? new ReferenceSummary() : null;
  const getReference = () => referenceSummary?.reference ?? null;
  let pendingReference = Promise.resolve();

  /**
   * Returns a parameter's current value without side effects. A non-empty picker returns true.
   * @param {string} name
   */
  function peekValue(name) {
    const field = fields.get(name);
    if (!field) {
      const design = inheritedNames.includes(name) ? app.status.read : null;
      return question.fixed[name] ?? design?.[/** @type {keyof Api.Design} */ (name)];
    }
    if (field.row.hidden) return undefined;
    return field.control.isEmpty ? !field.control.isEmpty() || undefined : field.control.getValue();
  }

  /** @param {string} name */
  function addField(name) {
    const [display, isRequired] = [displays[name], requiredNames.includes(name)];
    const parameter = { name, schema: resolveSchema(schema.properties[name], schema), display, isRequired };
    const control = createParameterControl({ app, optionLists, editedLayer, peekValue, getReference }, parameter);
    const row = createField(display.title, control.element, display.hint, isRequired);
    const isGuess = !editedLayer && name in question.guesses;
    const guessWarning = isGuess ? row.appendChild(createCallout("warning", question.guesses[name])) : undefined;
    fields.set(name, { control, row, guessWarning });
  }

  /** Returns the names of the parameters that do not apply to the selected reference. */
  function listInapplicableNames() {
    if (getReference()?.kind === "model") return TRAINING_PARAMETERS;
    return referenceSummary && requiredNames.includes("reference") && !getReference() ? LABEL_PARAMETERS : [];
  }

  /** Loads the selected reference, and updates the fields that depend on it. */
  async function updateReference({ resetsLabels = true } = {}) {
    const name = /** @type {string | undefined} */ (peekValue("reference"));
    if (!(await referenceSummary?.loadReference(name))) return;
    const [labelControl, levelsControl] = LABEL_PARAMETERS.map((parameter) => fields.get(parameter)?.control);
    if (resetsLabels) {
      const isPreset = name === (presetValues.reference ?? undefined);
      // The detected column is sent explicitly, so that a manifest's `label_key` does not apply to another reference.
      labelControl?.setValue((isPreset ? presetValues.label_key : getReference()?.label_key) ?? undefined);
      levelsControl?.setValue((isPreset && presetValues.broad_keys) || []);
    } else {
      labelControl?.refresh?.();
    }
    updateVisibility();
    referenceSummary?.renderSummary(peekValue("label_key"));
  }

  function updateVisibility() {
    /** @param {string} name */
    const getEffectiveValue = (name) => peekValue(name) ?? schema.properties[name]?.default;
    for (const [name, { row, guessWarning }] of fields) {
      row.hidden = !isFieldVisible(displays[name].only_if, getEffectiveValue) || listInapplicableNames().includes(name);
      if (guessWarning) guessWarning.hidden = peekValue(name) !== presetValues[name];
    }
  }

  async function readValues() {
    /** @type {Api.ParameterValues} */
    const values = {};
    for (const [name, { control, row }] of fields) values[name] = row.hidden ? undefined : await control.getValue();
    return values;
  }

  /** @param {Api.ParameterValues} values */
  async function runAnalysis(values) {
    const naming = defaultName && !values.name && { name: defaultName };
    if (editedLayer) {
      const changes = buildEditRequest(await initialValues, values, inheritedNames);
      // Hiding the training parameters of an unchanged reference must not clear them.
      if (!("reference" in changes)) for (const name of listInapplicableNames()) delete changes[name];
      return app.runJob(encodePath`layers/${editedLayer.name}/edit`, { ...changes, ...naming });
    }
    const needsBaseline = "baseline" in schema.properties && !values.baseline && app.baselineName !== app.status.layer;
    const baseline = needsBaseline && { baseline: app.baselineName };
    return app.runJob(question.annotator, { ...values, ...baseline, ...naming, ...question.fixed });
  }

  async function submit() {
    await pendingReference;
    const values = await readValues();
    const missingName = findMissingParameter(question.required, values);
    if (missingName) throw new Error(`“${displays[missingName].title}” is required.`);
    const layerName = await runAnalysis(values);
    if (layerName) await onDone(layerName);
  }

  function refresh() {
    for (const { control } of fields.values()) control.refresh?.();
    updateVisibility();
  }

  /**
   * Reloads the options of the fields that list the levels of the changed column.
   * @param {Event} event
   */
  function handleChange({ target }) {
    for (const [name, { control }] of fields) {
      const columnParameter = displays[name].among?.match(/^levels:(.+)/)?.[1];
      if (columnParameter && fields.get(columnParameter)?.control.element.contains(/** @type {Node} */ (target)))
        control.refresh?.();
    }
    updateVisibility();
    if (!referenceSummary || !(target instanceof HTMLSelectElement)) return;
    if (fields.get("reference")?.row.contains(target)) pendingReference = updateReference();
    else if (fields.get("label_key")?.control.element === target)
      referenceSummary.renderSummary(peekValue("label_key"));
  }

  /**
   * Sets values and dispatches change events, as user input would.
   * @param {Api.ParameterValues} values
   */
  function setValues(values) {
    for (const [name, value] of Object.entries(values)) {
      const control = fields.get(name)?.control;
      if (value === null || !control) continue;
      control.setValue(value);
      dispatchChange(control.element);
    }
  }

  fieldNames.forEach(addField);
  for (const [name, { control }] of fields) {
    if (presetValues[name] !== null && presetValues[name] !== undefined) control.setValue(presetValues[name]);
  }
  /** @param {string[]} names */
  const getRows = (names) => names.map((name) => fields.get(name)?.row);
  const content = [
    h("div.cp-primary-fields", {}, getRows(question.asks)),
    inheritedNames.length > 0 && createDesignHint(app),
    createDisclosure("More settings", getRows(advancedNames)),
  ];
  const { element } = createActionForm(app, submitLabel, content, submit);
  updateVisibility();
  const initialValues = readValues();
  element.addEventListener("change", handleChange);
  refresh();
  if (referenceSummary) fields.get("reference")?.row.append(referenceSummary.element);
  if (referenceSummary && peekValue("reference")) pendingReference = updateReference({ resetsLabels: false });
  return { element, refresh, setValues };
}
