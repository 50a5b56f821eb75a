// Creates the control for one parameter from its JSON Schema and its display settings.

import { createSelect, h, setOptions } from "../dom.js";
import { formatValue, stripContentHash } from "../format.js";
import { formatInputValue, isNumericSchema, listEligibleColumns, parseCompositeValue } from "../logic/forms.js";
import { createCellSelector, createRootSelector } from "./cells.js";
import { createPerFactorControl } from "./factors.js";
import { createGenePicker, createListPicker } from "./pickers.js";
import { createResourceSelector } from "./resources.js";
import { createLocalSource, suggestGeneSets } from "./suggestions.js";

/**
 * @typedef {object} FormContext
 * @property {Panel.App} app
 * @property {Api.OptionLists} optionLists
 * @property {Api.Layer | null} editedLayer
 * @property {(name: string) => unknown} peekValue Returns another parameter's current value.
 * @property {() => import("../logic/references.js").Reference | null} getReference Returns the selected reference.
 *
 * @typedef {object} Parameter
 * @property {string} name
 * @property {Api.JsonSchema} schema With references resolved.
 * @property {Api.FieldDisplay} display
 * @property {boolean} isRequired
 *
 * @typedef {{value: unknown, label: string}} Choice
 */

const REPLICATE_PARAMETERS = ["sample_key", "donor_key"];
/** @type {Record<string, string | undefined>} */
const UNSET_COLUMN_LABELS = {
  condition_key: "None",
  trend_key: "None",
  sample_key: "Automatic",
  donor_key: "Automatic",
};

/**
 * @param {unknown} value
 * @returns {Choice}
 */
const toChoice = (value) => ({ value, label: String(value) });

/**
 * Creates a select for any JSON values. Its first option, `defaultLabel`, leaves the parameter unset.
 * @param {() => Choice[]} getChoices
 * @param {string | (() => string)} defaultLabel
 * @returns {Panel.Control}
 */
function createChoiceControl(getChoices, defaultLabel) {
  /**
   * The value from `setValue`, which stays selectable even if `getChoices` omits it.
   * @type {Choice[]}
   */
  let presetChoices = [];

  /** @returns {Panel.SelectOption[]} */
  function buildOptions() {
    const choices = getChoices();
    const extraChoices = presetChoices.filter((preset) => !choices.some(({ value }) => value === preset.value));
    /** @type {Panel.SelectOption[]} */
    const options = [...choices, ...extraChoices].map(({ value, label }) => [JSON.stringify(value), label]);
    return [["", typeof defaultLabel === "string" ? defaultLabel : defaultLabel()], ...options];
  }

  const select = createSelect(buildOptions(), "");
  return {
    element: select,
    getValue: () => (select.value ? JSON.parse(select.value) : undefined),
    setValue(value) {
      presetChoices = value === undefined ? [] : [{ value, label: formatValue(value) }];
      setOptions(select, buildOptions(), JSON.stringify(value) ?? "");
    },
    // Drops a preset that is no longer valid, such as the control level of another condition column.
    refresh() {
      if (getChoices().length) presetChoices = [];
      setOptions(select, buildOptions());
    },
  };
}

/**
 * @param {Api.JsonSchema} schema
 * @param {Panel.Attributes<HTMLInputElement>} attributes
 * @param {(text: string) => unknown} parse
 * @returns {Panel.Control}
 */
function createTextControl(schema, attributes, parse) {
  const input = h("input", { type: "text", ...attributes, placeholder: String(schema.default ?? "Default") });
  return {
    element: input,
    getValue: () => (input.value.trim() ? parse(input.value.trim()) : undefined),
    setValue: (value) => (input.value = formatInputValue(value)),
  };
}

/**
 * Creates a picker for pairs of types or of conditions.
 * @param {() => string[][]} getPairs
 * @param {string} separator Joins a pair's two names in its label.
 * @returns {Panel.Control<(string[] | undefined)[]>}
 */
function createPairPicker(getPairs, separator) {
  /** @type {Map<string, string[]>} */
  const pairsByLabel = new Map();

  /**
   * Returns the pair's label.
   * @param {string[]} pair
   */
  function registerPair(pair = []) {
    const label = pair.join(separator);
    pairsByLabel.set(label, pair);
    return label;
  }

  const picker = createListPicker(createLocalSource(() => getPairs().map(registerPair)));
  return {
    ...picker,
    getValue: async () => (await picker.getValue())?.map((label) => pairsByLabel.get(label)),
    setValue: (pairs) => picker.setValue(pairs.map(registerPair)),
  };
}

/**
 * @param {FormContext} context
 * @param {string} source See `Api.FieldDisplay.among`.
 */
function listOptions({ app, optionLists, peekValue, getReference }, source) {
  const [listName, argument] = source.split(":");
  const referenceColumns = getReference()?.label_columns;
  if (listName === "columns" && referenceColumns) return referenceColumns.map(({ name }) => name);
  if (listName === "layers") {
    return app.layers.filter(({ annotator, stale }) => annotator === argument && !stale).map(({ name }) => name);
  }
  if (listName === "levels") return app.status.columns.find(({ name }) => name === peekValue(argument))?.levels ?? [];
  return optionLists[listName] ?? [];
}

/**
 * @param {FormContext} context
 * @param {Parameter} parameter
 */
function createColumnControl({ app, editedLayer, peekValue, getReference }, { name, isRequired }) {
  const noneChoices = REPLICATE_PARAMETERS.includes(name) ? [{ value: "none", label: "None" }] : [];
  const detectedColumn = editedLayer?.provenance.found?.[name];
  const unsetLabel = isRequired ? "Choose…" : (UNSET_COLUMN_LABELS[name] ?? "Default");
  const isReferenceColumn = () => name === "label_key" && Boolean(peekValue("reference"));

  function listChoices() {
    // While the reference is loading there are no choices, so that `refresh` keeps the preset.
    if (isReferenceColumn()) return (getReference()?.label_columns ?? []).map((column) => toChoice(column.name));
    const staleNames = app.layers.flatMap((layer) => (layer.stale ? layer.listed : []));
    const choices = listEligibleColumns(app.status.columns, name).map((column) =>
      staleNames.includes(column) ? { value: column, label: `${column} (out of date)` } : toChoice(column),
    );
    return [...choices, ...noneChoices];
  }

  function formatUnsetLabel() {
    const referenceColumn = getReference()?.label_key;
    if (isReferenceColumn()) return referenceColumn ? `${referenceColumn} (found)` : "Choose…";
    return detectedColumn ? `${detectedColumn} (found)` : unsetLabel;
  }

  return createChoiceControl(listChoices, formatUnsetLabel);
}

/**
 * @param {FormContext} context
 * @param {Parameter} parameter
 */
function createFactorColumnsControl(context, parameter) {
  const first = createColumnControl(context, parameter);
  const listOthers = () =>
    listEligibleColumns(context.app.status.columns, parameter.name).filter((name) => name !== first.getValue());
  const second = createChoiceControl(() => listOthers().map(toChoice), "No second factor");
  return createPerFactorControl(first, second, "Second factor", () => first.getValue() !== undefined);
}

/** @param {FormContext} context */
function createFactorLevelsControl({ app, peekValue }) {
  const getKeys = () => [peekValue("condition_key")].flat();
  const [first, second] = [0, 1].map((index) => {
    const getLevels = () => app.status.columns.find(({ name }) => name === getKeys()[index])?.levels ?? [];
    return createChoiceControl(() => getLevels().map(toChoice), "Default");
  });
  return createPerFactorControl(first, second, "Control of the second factor", () => getKeys().length > 1);
}

/**
 * @param {Api.FieldDisplay} display
 * @param {unknown} value
 */
const formatChoiceLabel = (display, value) => display.choices[String(value)] ?? formatValue(value);

/**
 * Returns the label of the parameter's default, or undefined if it has none.
 * @param {Parameter} parameter
 */
const formatDefaultLabel = ({ schema, display }) =>
  schema.default === null || schema.default === undefined ? undefined : formatChoiceLabel(display, schema.default);

/**
 * @param {FormContext} context
 * @param {Parameter} parameter
 */
function createResourceControl({ app, editedLayer }, parameter) {
  const { schema, display, isRequired } = parameter;
  const defaultLabel = formatDefaultLabel(parameter);
  const kind = schema["x-resource"] ?? "";
  const optionalLabel = kind === "reference" ? "None: use this dataset's labels" : "None";
  const unsetLabel = isRequired ? "Choose or upload…" : optionalLabel;
  return createResourceSelector(app, kind, {
    emptyLabel: defaultLabel === undefined ? unsetLabel : `${defaultLabel} (library)`,
    // A portal's first dataset is an arbitrary one, so a reference is never preselected.
    selectsFirst: isRequired && !editedLayer && kind !== "reference",
    includesLibraries: display.among !== "uploads",
  });
}

/**
 * @param {FormContext} context
 * @param {Parameter} parameter
 * @param {string} source
 * @returns {Panel.Control}
 */
function createOptionListControl(context, parameter, source) {
  const { schema } = parameter;
  if (source === "sets") {
    const getResourceName = () => stripContentHash(/** @type {string} */ (context.peekValue("gene_sets")));
    return createListPicker((search) => suggestGeneSets(getResourceName(), search));
  }
  if (schema["x-kind"] === "pairs") {
    const getPairs = () => /** @type {string[][]} */ (listOptions(context, source));
    return createPairPicker(getPairs, source === "pairs" ? " – " : " against ");
  }
  const getNames = () => /** @type {string[]} */ (listOptions(context, source));
  if (schema.type === "array") return createListPicker(createLocalSource(getNames));
  return createChoiceControl(() => getNames().map(toChoice), formatDefaultLabel(parameter) ?? "Default");
}

/**
 * @param {Parameter} parameter
 * @param {unknown[]} values
 * @returns {Panel.Control}
 */
function createEnumControl(parameter, values) {
  const { schema, display } = parameter;
  const choices = values
    .filter((value) => value !== schema.default)
    .map((value) => ({ value, label: formatChoiceLabel(display, value) }));
  const control = createChoiceControl(() => choices, formatDefaultLabel(parameter) ?? "Default");
  return { ...control, setValue: (value) => value !== schema.default && control.setValue(value) };
}

/**
 * Creates the control for a parameter.
 * @param {FormContext} context
 * @param {Parameter} parameter
 * @returns {Panel.Control}
 */
export function createParameterControl(context, parameter) {
  const { name, schema, display } = parameter;
  const kind = schema["x-kind"];
  if (kind === "column") return createColumnControl(context, parameter);
  if (kind === "factors") return createFactorColumnsControl(context, parameter);
  if (kind === "levels") return createFactorLevelsControl(context);
  if (kind === "genes") return createGenePicker();
  if (kind === "cells") return createCellSelector(context.app);
  if (kind === "resource") return createResourceControl(context, parameter);
  if (name === "root") return createRootSelector(context.app, context.optionLists.types);
  if (display.among) return createOptionListControl(context, parameter, display.among);
  if (schema.enum) return createEnumControl(parameter, schema.enum);
  if (schema.type === "boolean") return createEnumControl(parameter, [true, false]);
  if (isNumericSchema(schema)) {
    const step = schema.type === "number" ? "any" : 1;
    return createTextControl(schema, { type: "number", min: schema.minimum, max: schema.maximum, step }, Number);
  }
  return createTextControl(schema, {}, schema.type === "string" ? String : (text) => parseCompositeValue(text, schema));
}
