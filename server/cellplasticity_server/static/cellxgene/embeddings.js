// Keeps cellxgene's list of embeddings in sync with the server, without a page reload.

import { requireDefined } from "../errors.js";
import { waitMilliseconds } from "../timing.js";
import { withDimensions } from "./selection.js";
import { findComponent, store } from "./store.js";

const SWITCH_TIMEOUT_MS = 60 * 1000;
const SWITCH_POLL_MS = 20;

/**
 * Adds, replaces and removes embeddings. It mutates the layout schema and the list of names, which all matrices and
 * undo snapshots share. A removed embedding stays cached, because an undo can return to it.
 * @param {Cellxgene.LayoutSchema[]} serverLayouts
 */
export async function syncEmbeddings(serverLayouts) {
  const { annoMatrix, layoutChoice } = store.getState();
  const { layout } = annoMatrix.schema;
  if (computeSignature(layout.obs) === computeSignature(serverLayouts)) return;
  const names = serverLayouts.map(({ name }) => name);
  const replacedLayouts = serverLayouts.filter(({ name, layer }) => {
    const pageLayout = layout.obsByName[name];
    return pageLayout && pageLayout.layer !== layer;
  });
  const isCurrentReplaced = replacedLayouts.some(({ name }) => name === layoutChoice.current);
  if (isCurrentReplaced || !names.includes(layoutChoice.current)) await selectEmbedding(names[0]);

  for (const { dims } of replacedLayouts) dropCachedEmbedding(dims);
  layout.obs = serverLayouts;
  for (const serverLayout of serverLayouts) layout.obsByName[serverLayout.name] = serverLayout;
  layoutChoice.available.splice(0, Infinity, ...names.sort());
  store.dispatch({ type: "cellplasticity: columns changed" });
  if (isCurrentReplaced) await selectEmbedding(layoutChoice.current);
}

/** @param {Cellxgene.LayoutSchema[]} layouts */
const computeSignature = (layouts) => JSON.stringify(layouts.map(({ name, layer }) => [name, layer]));

/** @param {string} name */
async function selectEmbedding(name) {
  const chooser = requireDefined(findComponent("handleLayoutChoiceChange"), "cellxgene embedding chooser");
  chooser.handleLayoutChoiceChange({ currentTarget: { value: name } });
  const deadline = Date.now() + SWITCH_TIMEOUT_MS;
  while (store.getState().layoutChoice.current !== name) {
    if (Date.now() > deadline) throw new Error(`cellxgene did not switch to the embedding ${name}.`);
    await waitMilliseconds(SWITCH_POLL_MS);
  }
}

/**
 * Removes an embedding's coordinates from the matrices and crossfilters of the state and its undo snapshots.
 * @param {string[]} dimensionNames
 */
function dropCachedEmbedding(dimensionNames) {
  /** @param {Cellxgene.AnnoMatrix} matrix */
  function dropCoordinates(matrix) {
    const frame = matrix._cache.emb;
    if (frame.hasCol(dimensionNames[0])) {
      // Dropping the last column of a frame would also drop its row index.
      matrix._cache.emb =
        frame.dims[1] === dimensionNames.length
          ? frame.constructor.empty(matrix.rowIndex)
          : dimensionNames.reduce((remaining, name) => remaining.dropCol(name), frame);
    }
    if (matrix.isView) dropCoordinates(matrix.viewOf);
  }
  /** @param {Cellxgene.ObsCrossfilter} crossfilter */
  function dropDimension(crossfilter) {
    const { [`emb/${dimensionNames.join(":")}`]: _dropped, ...dimensions } = crossfilter.obsCrossfilter.dimensions;
    dropCoordinates(crossfilter.annoMatrix);
    return withDimensions(crossfilter, crossfilter.annoMatrix, dimensions);
  }
  const state = store.getState();
  const snapshots = [...state["@@undoable/past"], ...state["@@undoable/future"], state["@@undoable/pending"] ?? []];
  for (const entry of snapshots.flat()) {
    if (entry[0] === "annoMatrix") dropCoordinates(/** @type {Cellxgene.AnnoMatrix} */ (entry[1]));
    if (entry[0] === "obsCrossfilter") entry[1] = dropDimension(/** @type {Cellxgene.ObsCrossfilter} */ (entry[1]));
  }
  dropCoordinates(state.annoMatrix);
  state.obsCrossfilter = dropDimension(state.obsCrossfilter);
}
