// Reads and sets cellxgene's cell selection. A row is a cell's index in the dataset file.

import { requireDefined } from "../errors.js";
import { findCentralRow, toIndexRanges } from "../logic/selection.js";
import { findComponent, store } from "./store.js";

/** Returns the number of selected cells. Without a selection, cellxgene counts all cells as selected. */
export const countSelectedCells = () => store.getState().obsCrossfilter.countSelected();

/** Returns whether fewer than all cells are selected. */
export const hasSelection = () => countSelectedCells() < store.getState().annoMatrix.base().nObs;

/** Returns the rows of the selected cells. */
export const getSelectedRows = () => Array.from(store.getState().obsCrossfilter.allSelectedLabels());

/** Resolves to the selected row that is nearest to the selection's centroid in the current embedding. */
export async function findCentralSelectedRow() {
  const { annoMatrix, layoutChoice } = store.getState();
  const embedding = await annoMatrix.base().fetch("emb", layoutChoice.current);
  const [x, y] = layoutChoice.currentDimNames.map((axis) => embedding.col(axis).asArray());
  return findCentralRow(getSelectedRows(), x, y);
}

/**
 * Calls `listener` whenever the set of selected cells changes.
 * @param {() => void} listener
 */
export function onSelectionChange(listener) {
  let currentFilter = store.getState().obsCrossfilter;
  store.subscribe(() => {
    const previousFilter = currentFilter;
    currentFilter = store.getState().obsCrossfilter;
    if (currentFilter === previousFilter) return;
    const [previousMask, mask] = [previousFilter.allSelectedMask(), currentFilter.allSelectedMask()];
    if (previousMask.length !== mask.length || mask.some((flag, row) => flag !== previousMask[row])) listener();
  });
}

/**
 * Returns a copy of `crossfilter` with `mask` as its lasso selection, so that a click or a new lasso clears it.
 * @param {Cellxgene.ObsCrossfilter} crossfilter
 * @param {Cellxgene.LayoutChoice} layoutChoice
 * @param {ArrayLike<number | boolean>} mask
 */
export function withLassoSelection(crossfilter, layoutChoice, mask) {
  const { annoMatrix } = crossfilter;
  const dimensionName = `emb/${layoutChoice.currentDimNames.join(":")}`;
  let innerFilter = crossfilter.obsCrossfilter;
  if (!innerFilter.hasDimension(dimensionName)) {
    const coordinates = layoutChoice.currentDimNames.map((axis) => annoMatrix._cache.emb.col(axis).asArray());
    innerFilter = innerFilter.addDimension(dimensionName, "spatial", ...coordinates);
  }
  const lasso = { ...innerFilter.dimensions[dimensionName], selection: { ranges: toIndexRanges(mask), index: null } };
  return withDimensions(crossfilter, annoMatrix, { ...innerFilter.dimensions, [dimensionName]: lasso });
}

/**
 * Returns whether the graph shows all of `rows`, which a subset view may not.
 * @param {number[]} rows
 */
export const areRowsInView = (rows) =>
  new Set(store.getState().annoMatrix.rowIndex.labels()).isSupersetOf(new Set(rows));

/**
 * Selects exactly `rows`, or all cells in view for null, as a single undoable action. It first ends a subset view that
 * lacks some of `rows`.
 * @param {number[] | null} rows
 */
export async function selectRows(rows) {
  if (rows && !areRowsInView(rows))
    requireDefined(findComponent("handleSubsetReset"), "cellxgene menu bar").handleSubsetReset();
  await store.getState().annoMatrix.fetch("emb", store.getState().layoutChoice.current);
  store.dispatch({ type: "graph lasso start" });
  const state = store.getState();
  let obsCrossfilter = withDimensions(state.obsCrossfilter, state.annoMatrix, {});
  if (rows) {
    const rowSet = new Set(rows);
    const mask = Array.from(state.annoMatrix.rowIndex.labels(), (row) => rowSet.has(row));
    obsCrossfilter = withLassoSelection(obsCrossfilter, state.layoutChoice, mask);
  }
  const emptyFilters = Object.keys(state.categoricalSelection).map((name) => [name, new Map()]);
  Object.assign(state, { categoricalSelection: Object.fromEntries(emptyFilters), continuousSelection: {} });
  store.dispatch({ type: "graph lasso cancel", obsCrossfilter });
}

/**
 * Returns a new crossfilter of the same class, over `annoMatrix` and with copies of `dimensions`.
 * @param {Cellxgene.ObsCrossfilter} crossfilter
 * @param {Cellxgene.AnnoMatrix} annoMatrix
 * @param {Cellxgene.Dimensions} dimensions
 */
export function withDimensions(crossfilter, annoMatrix, dimensions) {
  const copies = Object.fromEntries(Object.entries(dimensions).map(([name, dimension]) => [name, { ...dimension }]));
  const innerFilter = new crossfilter.obsCrossfilter.constructor(annoMatrix._cache.obs, copies);
  return new crossfilter.constructor(annoMatrix, innerFilter);
}
