// Reads, edits and saves the curator's editable columns.

import { readError } from "../http.js";
import { waitMilliseconds } from "../timing.js";
import { readColumn } from "./columns.js";
import { findComponent, findObsColumn, getObsColumns, store } from "./store.js";

/** cellxgene's label for cells without a label. */
export const UNASSIGNED_LABEL = "unassigned";
const SAVE_POLL_MS = 20;

/** The error message of the latest save request, or "" if it succeeded. */
let lastSaveError = "";

const findAutosaveComponent = () => findComponent("needToSaveGenesets");

/** Returns whether cellxgene was started with editable annotations. */
export const areAnnotationsEnabled = () => Boolean(store.getState().config.parameters?.annotations);

/** Returns the names of the curator's columns. */
export function listEditableColumns() {
  return getObsColumns(store.getState().annoMatrix)
    .filter(({ writable }) => writable)
    .map(({ name }) => name);
}

/**
 * Calls `listener` when editable columns may have changed: on an edit, a save, Undo or Redo.
 * @param {() => void} listener
 */
export function onAnnotationsChange(listener) {
  const getMatrices = () => [store.getState().annoMatrix.base(), store.getState().autosave.lastSavedAnnoMatrix];
  let currentMatrices = getMatrices();
  store.subscribe(() => {
    const previousMatrices = currentMatrices;
    currentMatrices = getMatrices();
    if (currentMatrices.some((matrix, index) => matrix !== previousMatrices[index])) listener();
  });
}

/**
 * Resolves to the last saved values of an editable column, or to [] if it was never saved.
 * @param {string} name
 */
export async function readSavedColumn(name) {
  const savedMatrix = store.getState().autosave.lastSavedAnnoMatrix;
  return findObsColumn(savedMatrix, name) ? (await savedMatrix.fetch("obs", name)).col(name).asArray() : [];
}

/**
 * Adds an editable column.
 * @param {string} name
 * @param {string} [sourceColumn] The column to copy. By default, every cell is unassigned.
 */
export async function createEditableColumn(name, sourceColumn) {
  const values = sourceColumn
    ? Array.from(await readColumn(sourceColumn), (value) => String(value ?? UNASSIGNED_LABEL))
    : UNASSIGNED_LABEL;
  const schema = { name, type: "categorical", categories: [UNASSIGNED_LABEL], writable: true };
  const obsCrossfilter = store.getState().obsCrossfilter.addObsColumn(schema, Array, values);
  const { annoMatrix } = obsCrossfilter;
  store.dispatch({ type: "annotation: create category", data: name, annoMatrix, obsCrossfilter });
}

/**
 * Writes labels to an editable column, as a single undoable action.
 * @param {string} columnName
 * @param {Api.LabelAssignment[]} assignments
 */
export async function assignLabels(columnName, assignments) {
  let { obsCrossfilter } = store.getState();
  for (const { rows, label } of assignments) {
    // A subset view evicts the column from its cache on each write, and throws if it is not cached.
    await obsCrossfilter.annoMatrix.fetch("obs", columnName);
    obsCrossfilter = await obsCrossfilter.setObsColumnValues(columnName, rows, label);
  }
  const { annoMatrix } = obsCrossfilter;
  const type = "annotation: label current cell selection";
  store.dispatch({ type, metadataField: columnName, label: assignments[0].label, annoMatrix, obsCrossfilter });
}

function hasUnsavedLabels() {
  const { annoMatrix, autosave } = store.getState();
  return areAnnotationsEnabled() && annoMatrix.base() !== autosave.lastSavedAnnoMatrix;
}

/**
 * Saves every edit immediately, with the file revision that this page last read. The server rejects a save from an
 * outdated revision, which would overwrite newer labels.
 * @param {(reason: string) => void} onRejected
 */
export function installSaveGuard(onRejected) {
  let revision = store.getState().annoMatrix.schema.annotationsRevision;
  const originalFetch = window.fetch;
  window.fetch = async (resource, options) => {
    const saveRoute = options?.method === "PUT" && String(resource).match(/v0\.2\/(annotations\/obs|genesets)/)?.[1];
    if (!saveRoute) return originalFetch(resource, options);
    const url = new URL(String(resource), location.href);
    if (saveRoute !== "genesets") url.searchParams.set("revision", revision);
    const response = await originalFetch(url, options);
    lastSaveError = response.ok ? "" : (await readError(response.clone())).message;
    if (lastSaveError) onRejected(lastSaveError);
    /** @type {{revision?: string}} */
    const body = await response
      .clone()
      .json()
      .catch(() => ({}));
    revision = body.revision ?? revision;
    return response;
  };
  onAnnotationsChange(() => setTimeout(() => hasUnsavedLabels() && findAutosaveComponent()?.tick()));
  addEventListener("beforeunload", (event) => {
    if (!store.getState().autosave.error && findAutosaveComponent()?.needToSave()) event.preventDefault();
  });
}

/** Resolves once the server has stored all label edits. Rejects if a save fails. */
export async function waitForAnnotationsSaved() {
  let attemptCount = 0;
  while (hasUnsavedLabels()) {
    const { error, obsAnnotationSaveInProgress } = store.getState().autosave;
    if (!obsAnnotationSaveInProgress) {
      // `error` stays set until a save succeeds, so it counts only after a new attempt.
      if (error && attemptCount) throw new Error(`Your last change was not saved. ${lastSaveError || error}`);
      attemptCount += 1;
      findAutosaveComponent()?.tick();
    }
    await waitMilliseconds(SAVE_POLL_MS);
  }
}
