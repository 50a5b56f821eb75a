// The results area of the Phc tab, which shows the table, the heatmap or the comparison.

import * as viewer from "../cellxgene.js";
import { createAsyncRenderer, createCallout, createLink, h } from "../dom.js";
import { formatPair, formatQuantity } from "../format.js";
import {
  buildPairColumnRequest,
  findLargestCondition,
  hasMixedColumn,
  isSamePair,
  selectVisibleRows,
} from "../logic/phc.js";
import { haveSameRows } from "../logic/selection.js";
import { debounce } from "../timing.js";
import { createTruncatedList } from "../views/truncated_list.js";
import { createComparisonTables, createOverallTable } from "./comparison.js";
import { loadSelectionPhc } from "./data.js";
import { createHeatmap } from "./heatmap.js";
import { createPairDetails } from "./pair.js";
import { selectCountedRows } from "./row_selection.js";
import { createSampleStrips } from "./samples.js";
import { createPhcTable } from "./table.js";

/**
 * @typedef {object} RenderOptions
 * @property {boolean} [followsSelection] Whether to switch to the condition that has most of the selected cells.
 *
 * @typedef {object} PairSelector Lets the table, heatmap and comparison select a pair.
 * @property {(pair: Api.TypePair) => boolean} isSelected
 * @property {(pair: Api.TypePair) => void} select
 * @property {(pair: Api.TypePair) => HTMLElement} createButton
 */

const SELECTION_DEBOUNCE_MS = 200;
const PHC_HINT =
  "Phc is the share of hybrids among the cells on a pair's transition. Choose a pair to colour the cells by its bias.";
const MIXED_HINT = " Mixed is the share that clearly hold RNA of both types.";
const UNMATCHED_DEPTH_HINT = " These are the figures to quote. To test a difference between them, see Comparison.";

/** Renders a layer's Phc for the tab's state, over all cells or over the viewer's selection. */
export class PhcResults {
  element = h("div");
  #renderAsync = createAsyncRenderer(this.element);
  /** @type {Panel.PhcData | null} */
  #data = null;
  /**
   * The rows that Select hybrids last selected, and the user's selection that they replaced (undefined for all cells).
   * @type {{hybridRows: number[], userRows: number[] | undefined} | null}
   */
  #replacedSelection = null;
  #app;
  #state;
  #onRender;

  /**
   * @param {Panel.App} app
   * @param {Panel.PhcState} state
   * @param {() => void} onRender Called on each render, which may have changed `state.condition`.
   */
  constructor(app, state, onRender) {
    this.#app = app;
    this.#state = state;
    this.#onRender = onRender;
    viewer.onSelectionChange(
      debounce(() => state.isSelectionOnly && this.render({ followsSelection: true }), SELECTION_DEBOUNCE_MS),
    );
  }

  /**
   * Replaces the data, and renders it.
   * @param {Panel.PhcData} data
   */
  setData(data) {
    this.#data = data;
    this.render();
  }

  /**
   * Renders the current view. Phc over a selection is fetched from the server.
   * @param {RenderOptions} options
   */
  render({ followsSelection = false } = {}) {
    const [data, state] = [this.#data, this.#state];
    if (!data) return;
    const usesSelection = state.isSelectionOnly && state.view !== "Comparison";
    const { userRows, isReplaced } = this.#getUserSelection();
    const cells = usesSelection ? userRows : undefined;
    this.#renderAsync(
      async () => {
        if (!cells) return data.phcRows;
        const rows = await loadSelectionPhc(data.layer.name, state.level, cells);
        if (followsSelection && !isReplaced) state.condition = findLargestCondition(rows) ?? state.condition;
        return rows;
      },
      (rows) => {
        this.#onRender();
        return [usesSelection && isReplaced && this.#createScopeHint(cells), this.#createView(data, rows, cells)];
      },
    );
  }

  /** Returns the selection that the user made. Phc over the result of Select hybrids would always be 100%. */
  #getUserSelection() {
    const rows = viewer.hasSelection() ? viewer.getSelectedRows() : undefined;
    const replaced = this.#replacedSelection;
    if (rows && replaced && haveSameRows(rows, replaced.hybridRows))
      return { userRows: replaced.userRows, isReplaced: true };
    return { userRows: rows, isReplaced: false };
  }

  /** @param {number[]} hybridRows */
  #selectHybrids(hybridRows) {
    this.#replacedSelection = { hybridRows, userRows: this.#getUserSelection().userRows };
    return selectCountedRows(this.#app, hybridRows);
  }

  /** @param {number[]} [cells] The cells that the figures are for, if not all. */
  #createScopeHint(cells) {
    const scope = cells ? `the ${formatQuantity(cells.length, "cell")} that you had selected` : "all cells";
    const link = createLink("Select those again", () => this.#app.runAction(() => viewer.selectRows(cells ?? null)));
    return h("p.cp-hint", {}, `The hybrids are selected. These figures are still for ${scope}. `, link);
  }

  /**
   * @param {string} layerName
   * @returns {PairSelector}
   */
  #createPairSelector(layerName) {
    /** @type {PairSelector} */
    const selector = {
      isSelected: (pair) => isSamePair(pair, this.#state.selectedPair),
      select: (pair) => {
        this.#state.selectedPair = pair;
        this.render();
        this.#app.runAction(() => this.#app.colourByLayerColumn(layerName, buildPairColumnRequest("bias", pair)));
      },
      createButton: (pair) =>
        createLink(formatPair(pair), () => selector.select(pair), {
          "aria-pressed": selector.isSelected(pair),
          "data-key": `${formatPair(pair)} ${pair.condition}`,
        }),
    };
    return selector;
  }

  /**
   * @param {Panel.PhcData} data
   * @param {Api.PhcRow[]} rows
   * @param {number[]} [cells] The cells that `rows` were computed over, if not all.
   */
  #createView(data, rows, cells) {
    const { layer, phcRows, comparisonRows } = data;
    const state = this.#state;
    const pairSelector = this.#createPairSelector(layer.name);
    if (state.view === "Comparison") {
      return [
        createOverallTable(data.overallRows, state, () => this.render()),
        createSampleStrips(this.#app, data, state),
        createComparisonTables(data, state, pairSelector),
      ];
    }
    const visibleRows = selectVisibleRows(rows, state);
    if (!visibleRows.length) return createCallout("note", "None of these cells lies on such a transition.");
    /** @param {Api.PhcRow} row */
    const createDetails = (row) => createPairDetails(this.#app, layer, row, (rows) => this.#selectHybrids(rows), cells);
    if (state.view === "Heatmap") {
      const selectedRow = visibleRows.find(pairSelector.isSelected);
      return [
        createHeatmap(visibleRows, pairSelector),
        selectedRow && [h("h3", {}, formatPair(selectedRow)), createDetails(selectedRow)],
      ];
    }
    const showsMixed = hasMixedColumn(phcRows);
    const tableOptions = { pairSelector, createDetails, showsMixed };
    return [
      createTruncatedList(visibleRows, (leadingRows) => createPhcTable(leadingRows, tableOptions), state),
      h("p.cp-hint", {}, PHC_HINT, showsMixed && MIXED_HINT, comparisonRows.length > 0 && UNMATCHED_DEPTH_HINT),
      !comparisonRows.length && createSampleStrips(this.#app, data, state),
    ];
  }
}
