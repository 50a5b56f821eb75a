// Keeps the computed columns in cellxgene's sidebar in sync with the server, without a page reload.

import { parseHexColour } from "../logic/colours.js";
import { getColourMode } from "./colouring.js";
import { syncEmbeddings } from "./embeddings.js";
import { withDimensions, withLassoSelection } from "./selection.js";
import { findObsColumn, getObsColumns, isComputedColumn, store } from "./store.js";

/** @typedef {Map<Cellxgene.AnnoMatrix, Cellxgene.AnnoMatrix>} RewriteCache Rewritten matrices by original. */

const CELLXGENE_API_ROOT = `${location.origin}${location.pathname}api/v0.2/`;
const STALE_MARKER_STYLE = "content: 'out of date'; display: block; color: #a82a2a; font-size: 11px; font-weight: 600";

/**
 * The computed columns in the server's schema.
 * @type {Cellxgene.ColumnSchema[]}
 */
let serverColumns = [];
/** @type {Record<string, Cellxgene.UserColours>} */
let serverColours = {};
let hasSynced = false;
let pendingSync = Promise.resolve();
/** @type {Cellxgene.AnnoMatrix | undefined} */
let lastCheckedMatrix;
const staleMarkerSheet = document.head.appendChild(document.createElement("style"));

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
async function fetchCellxgeneJson(path) {
  const options = { headers: { Accept: "application/json" } };
  const response = await fetch(CELLXGENE_API_ROOT + path, { cache: "no-store", ...options });
  if (!response.ok) throw new Error(`The viewer answered ${response.status} for its ${path}.`);
  return response.json();
}

/** Updates the sidebar's computed columns from the server. The selection and the undo history are preserved. */
export function syncColumns() {
  pendingSync = pendingSync
    .catch(() => {})
    .then(async () => {
      /** @type {[{schema: Cellxgene.Schema}, Record<string, Record<string, string>>]} */
      const [{ schema }, palettes] = await Promise.all([fetchCellxgeneJson("schema"), fetchCellxgeneJson("colors")]);
      if (!hasSynced) store.subscribe(repairAfterRace);
      hasSynced = true;
      serverColumns = schema.annotations.obs.columns.filter(isComputedColumn);
      serverColours = Object.fromEntries(
        Object.entries(palettes).map(([name, palette]) => [name, toUserColours(palette)]),
      );
      if (isOutOfSync(store.getState().annoMatrix)) applyServerColumns();
      markStaleColumns(serverColumns.filter(({ stale }) => stale).map(({ name }) => name));
      await syncEmbeddings(schema.layout.obs);
    });
  return pendingSync;
}

/**
 * Returns whether a column comes from a stale layer.
 * @param {string} name
 */
export const isStaleColumn = (name) => serverColumns.some((column) => column.name === name && column.stale);

/** @param {string[]} names */
function markStaleColumns(names) {
  const selectors = names.flatMap((name) =>
    ["category", "histogram"].map((kind) => `[data-testid="${CSS.escape(`${kind}-${name}`)}"]::before`),
  );
  staleMarkerSheet.textContent = selectors.length ? `${selectors.join(", ")} { ${STALE_MARKER_STYLE} }` : "";
}

/** @param {Cellxgene.ColumnSchema[]} columns */
const computeSignature = (columns) =>
  JSON.stringify(columns.filter(isComputedColumn).map(({ name, layer }) => [name, layer]));

/** @param {Cellxgene.AnnoMatrix} matrix */
const isOutOfSync = (matrix) =>
  computeSignature(getObsColumns(matrix)) !== computeSignature(listExpectedColumns(matrix));

/**
 * Returns the computed columns that `matrix` should have. An unsaved editable column of the same name takes precedence.
 * @param {Cellxgene.AnnoMatrix} matrix
 */
const listExpectedColumns = (matrix) => serverColumns.filter(({ name }) => !findObsColumn(matrix, name)?.writable);

/**
 * Reapplies the server's columns after an asynchronous cellxgene action, begun before a sync, restored the old ones.
 */
function repairAfterRace() {
  const { annoMatrix, obsCrossfilter } = store.getState();
  if (obsCrossfilter.annoMatrix === lastCheckedMatrix) return;
  lastCheckedMatrix = obsCrossfilter.annoMatrix;
  if (isOutOfSync(annoMatrix) || isOutOfSync(obsCrossfilter.annoMatrix)) queueMicrotask(applyServerColumns);
}

/**
 * @param {Record<string, string>} palette Hex colours by label.
 * @returns {Cellxgene.UserColours}
 */
function toUserColours(palette) {
  const colors = Object.fromEntries(Object.entries(palette).map(([label, hex]) => [label, parseHexColour(hex)]));
  return { colors, scale: (label) => palette[label] };
}

/**
 * Mutates the Redux state, because no cellxgene action replaces read-only columns. The undo and redo snapshots are
 * rewritten too, since they would otherwise restore the old columns.
 */
function applyServerColumns() {
  const state = store.getState();
  /** @type {RewriteCache} */
  const rewriteCache = new Map();
  for (const snapshot of [...state["@@undoable/past"], ...state["@@undoable/future"], state["@@undoable/pending"]]) {
    if (!snapshot) continue;
    const snapshotSlices = /** @type {Record<keyof Cellxgene.ColumnSlices, never>} */ (Object.fromEntries(snapshot));
    const rewrittenSlices = rewriteSlices(snapshotSlices, rewriteCache);
    for (const entry of snapshot) entry[1] = rewrittenSlices[entry[0]] ?? entry[1];
  }
  const selectionMask = state.obsCrossfilter.allSelectedMask();
  /** @type {Cellxgene.ColumnSlices & Partial<Cellxgene.State>} */
  const slices = rewriteSlices(state, rewriteCache);
  if (slices.obsCrossfilter.countSelected() !== state.obsCrossfilter.countSelected()) {
    slices.obsCrossfilter = withLassoSelection(slices.obsCrossfilter, state.layoutChoice, selectionMask);
  }
  // Autosave compares matrices by identity, and a change of computed columns must not trigger a save.
  const savedMatrix = state.autosave.lastSavedAnnoMatrix;
  slices.autosave = { ...state.autosave, lastSavedAnnoMatrix: rewriteCache.get(savedMatrix) ?? savedMatrix };
  if (!findObsColumn(slices.annoMatrix, state.pointDilation.metadataField)) {
    slices.pointDilation = { metadataField: "", categoryField: "" };
  }
  Object.assign(state, slices);
  store.dispatch({ type: "cellplasticity: columns changed" });
}

/**
 * Returns the names of the read-only columns whose layer differs from the server's. These include exported columns
 * in the dataset file that a layer now overrides.
 * @param {Cellxgene.AnnoMatrix} matrix
 */
function listOutdatedColumns(matrix) {
  const layersByColumn = new Map(serverColumns.map(({ name, layer }) => [name, layer]));
  return getObsColumns(matrix)
    .filter((column) => !column.writable && layersByColumn.get(column.name) !== column.layer)
    .map(({ name }) => name);
}

/**
 * @param {Cellxgene.AnnoMatrix} matrix
 * @returns {Cellxgene.Schema}
 */
function rewriteSchema(matrix) {
  const { annotations } = matrix.schema;
  const outdatedNames = new Set(listOutdatedColumns(matrix));
  const retainedColumns = getObsColumns(matrix).filter(
    (column) => !isComputedColumn(column) && !outdatedNames.has(column.name),
  );
  const computedColumns = listExpectedColumns(matrix).map((column) => {
    const existingColumn = findObsColumn(matrix, column.name);
    return existingColumn && existingColumn.layer === column.layer ? existingColumn : structuredClone(column);
  });
  const columns = [...retainedColumns, ...computedColumns];
  const obsByName = Object.fromEntries(columns.map((column) => [column.name, column]));
  return { ...matrix.schema, annotations: { ...annotations, obs: { ...annotations.obs, columns }, obsByName } };
}

/**
 * Returns a copy of `matrix` with the server's computed columns, and without cached values of outdated ones.
 * @param {Cellxgene.AnnoMatrix} matrix
 * @param {RewriteCache} rewriteCache
 */
function rewriteMatrix(matrix, rewriteCache) {
  const cachedCopy = rewriteCache.get(matrix);
  if (cachedCopy) return cachedCopy;
  const copy = matrix._clone();
  if (matrix.isView) copy.viewOf = rewriteMatrix(matrix.viewOf, rewriteCache);
  copy.schema = matrix.isView ? copy.viewOf.schema : rewriteSchema(matrix);
  for (const name of listOutdatedColumns(matrix)) {
    const frame = copy._cache.obs;
    if (!frame.hasCol(name)) continue;
    // Dropping the last column of a frame would also drop its row index.
    copy._cache.obs = frame.dims[1] === 1 ? frame.constructor.empty(copy.rowIndex) : frame.dropCol(name);
  }
  rewriteCache.set(matrix, copy);
  return copy;
}

/**
 * Returns copies of `slices` with the server's computed columns, and without filters on outdated ones.
 * @param {Cellxgene.ColumnSlices} slices
 * @param {RewriteCache} rewriteCache
 * @returns {Cellxgene.ColumnSlices}
 */
function rewriteSlices(slices, rewriteCache) {
  const annoMatrix = rewriteMatrix(slices.annoMatrix, rewriteCache);
  const dimensions = { ...slices.obsCrossfilter.obsCrossfilter.dimensions };
  const categoricalSelection = { ...slices.categoricalSelection };
  const continuousSelection = { ...slices.continuousSelection };
  for (const name of [slices.annoMatrix, slices.obsCrossfilter.annoMatrix].flatMap(listOutdatedColumns)) {
    delete dimensions[`obs/${name}`];
    delete categoricalSelection[name];
    delete continuousSelection[`obsAnno_${name}`];
  }
  for (const { name, type } of serverColumns) {
    if (type === "categorical") categoricalSelection[name] ??= new Map();
  }
  const { colorMode, colorAccessor } = slices.colors;
  const colors = { ...slices.colors, userColors: serverColours };
  if (colorMode?.endsWith("metadata") && colorMode !== getColourMode(findObsColumn(annoMatrix, colorAccessor))) {
    Object.assign(colors, { colorMode: null, colorAccessor: null });
  }
  const obsCrossfilter = withDimensions(slices.obsCrossfilter, annoMatrix, dimensions);
  return { annoMatrix, obsCrossfilter, categoricalSelection, continuousSelection, colors };
}

/**
 * Returns whether the page has an obs column of this name.
 * @param {string} name
 */
export const hasColumn = (name) => name in store.getState().annoMatrix.schema.annotations.obsByName;

/** Returns the names of all categorical and boolean columns: the dataset's, computed and editable. */
export function listCategoricalColumns() {
  return getObsColumns(store.getState().annoMatrix)
    .filter(({ type }) => type === "categorical" || type === "boolean")
    .map(({ name }) => name);
}

/**
 * Resolves to a column's values for all cells, regardless of the current subset.
 * @param {string} name
 */
export async function readColumn(name) {
  return (await store.getState().annoMatrix.base().fetch("obs", name)).col(name).asArray();
}
