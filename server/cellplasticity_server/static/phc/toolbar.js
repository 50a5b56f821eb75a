// The controls of the Phc tab: view, condition, selection, pair filter, level and layer.

import * as viewer from "../cellxgene.js";
import { createButton, createSelect, h, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { listLevels } from "../logic/phc.js";

/** The pair filter is shown above this number of pairs per condition. */
const PAIR_FILTER_THRESHOLD = 60;

/** The row of controls above the results. It writes the user's choices to the tab's state. */
export class PhcToolbar {
  element = h("div.cp-row.cp-wrap.cp-toolbar");
  #selectionLabel = h("span");
  #filterInput = h("input", { type: "search", placeholder: "Type", "aria-label": "Pairs of one type" });
  #conditionSelect = h("select");
  /** @type {Panel.PhcState["view"][]} */
  #views = [];
  /** @type {string[]} */
  #conditions = [];
  #hasPairFilter = false;
  #state;
  #onChange;

  /**
   * @param {Panel.PhcState} state
   * @param {(options?: import("./results.js").RenderOptions) => void} onChange Called after `state` has changed.
   */
  constructor(state, onChange) {
    this.#state = state;
    this.#onChange = onChange;
    this.#filterInput.oninput = () => {
      state.pairFilter = this.#filterInput.value;
      onChange();
    };
    const updateSelectionLabel = () =>
      setChildren(this.#selectionLabel, `Selected cells (${formatCount(viewer.countSelectedCells())})`);
    viewer.onSelectionChange(updateSelectionLabel);
    updateSelectionLabel();
  }

  /**
   * Renders the controls that apply to a layer.
   * @param {Panel.PhcData} data
   * @param {string[]} conditions
   */
  setData({ phcRows, comparisonRows }, conditions) {
    this.#views = comparisonRows.length ? ["Table", "Heatmap", "Comparison"] : ["Table", "Heatmap"];
    this.#conditions = conditions;
    this.#hasPairFilter = phcRows.length / conditions.length > PAIR_FILTER_THRESHOLD;
    this.#render();
  }

  /** Shows `state.condition` after another component has changed it. */
  syncCondition() {
    this.#conditionSelect.value = this.#state.condition ?? "";
  }

  /** @param {Partial<Panel.PhcState>} changes */
  #updateState(changes) {
    Object.assign(this.#state, changes);
    this.#render();
    this.#onChange({ followsSelection: changes.isSelectionOnly });
  }

  #render() {
    const state = this.#state;
    const viewButtons = this.#views.map((view) =>
      createButton(view, () => this.#updateState({ view }), { "aria-pressed": view === state.view, "data-key": view }),
    );
    this.#conditionSelect = createSelect(this.#conditions, state.condition, {
      "aria-label": "Condition",
      "data-key": "condition",
      onchange: ({ target }) => this.#updateState({ condition: target.value }),
    });
    const selectionCheckbox = h("input", {
      type: "checkbox",
      checked: state.isSelectionOnly,
      "data-key": "selected",
      onchange: ({ target }) => this.#updateState({ isSelectionOnly: target.checked }),
    });
    setChildren(
      this.element,
      h("span.cp-segments", {}, viewButtons),
      state.view !== "Comparison" && [
        this.#conditions.length > 1 && this.#conditionSelect,
        h("label.cp-choice", {}, selectionCheckbox, this.#selectionLabel),
      ],
      this.#hasPairFilter && this.#filterInput,
    );
  }
}

/**
 * Creates the select for `state.level`, or returns null if the layer has a single label level.
 * @param {Api.AnnotationInputs} inputs
 * @param {Panel.PhcState} state
 * @param {() => void} onChange
 */
export function createLevelSelect(inputs, state, onChange) {
  const { coarserLevels, finestLabel } = listLevels(inputs);
  if (!coarserLevels.length) return null;
  const select = createSelect([...coarserLevels, finestLabel], state.level ?? finestLabel, {
    "data-key": "level",
    onchange({ target }) {
      state.level = coarserLevels.at(target.selectedIndex);
      state.selectedPair = null;
      onChange();
    },
  });
  return h("label.cp-row", {}, "Level", select);
}

/**
 * Creates the select for `app.baselineName`.
 * @param {Panel.App} app
 * @param {string} layerName
 * @param {() => void} onChange
 */
export function createLayerSelect(app, layerName, onChange) {
  const select = createSelect(app.baselineOptions, layerName, {
    "data-key": "layer",
    onchange({ target }) {
      app.baselineName = target.value;
      onChange();
    },
  });
  return h("label.cp-row", {}, "Layer", select);
}
