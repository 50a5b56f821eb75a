// A control that selects, uploads, replaces and deletes resource files.

import * as api from "../api.js";
import { confirmAction, createButton, createSelect, dispatchChange, h, setChildren, setOptions } from "../dom.js";
import { getErrorMessage, needsOverwrite, requireDefined } from "../errors.js";
import { BYTES_PER_MEGABYTE, stripContentHash } from "../format.js";
import { isCurrentLayer } from "../logic/layers.js";
import { formatReferenceName } from "../logic/references.js";

const NO_REFERENCE_HINT =
  "Upload a model made by “cellplasticity fit”, or list labelled datasets in this dataset's manifest.";

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
function readAsBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(reader.error);
    reader.onload = () => resolve(String(reader.result).replace(/^.*?base64,/, ""));
    reader.readAsDataURL(file);
  });
}

/**
 * @param {Api.Resource} resource
 * @returns {Panel.SelectOption}
 */
function toResourceOption({ name, origin }) {
  if (origin === "library") return [name, `${name.replaceAll("_", " ")} (library)`];
  return [name, origin === "portal" ? formatReferenceName(name) : name];
}

/**
 * Creates the control. Its options are loaded by `refresh`.
 * @param {Panel.App} app
 * @param {string} kind The resource kind, such as "gene_sets". For "signature", `de` layers are offered too.
 * @param {object} options
 * @param {string} options.emptyLabel The label of the option that selects no resource.
 * @param {boolean} [options.selectsFirst] Whether the first available resource is preselected.
 * @param {boolean} [options.includesLibraries] Whether downloadable libraries are offered.
 */
export function createResourceSelector(app, kind, { emptyLabel, selectsFirst = false, includesLibraries = true }) {
  /** @type {Panel.SelectOption[]} */
  let leadingOptions = [["", emptyLabel]];
  /** @type {Api.Resource[]} */
  let resources = [];
  let shouldPreselect = selectsFirst;
  const select = createSelect(leadingOptions, null, { onchange: handleSelection });
  const fileInput = h("input", { type: "file", hidden: true, onchange: () => runWithErrorDisplay(uploadFile) });
  const deleteButton = createButton("Delete", () => runWithErrorDisplay(deleteFile), {
    variant: "quiet",
    hidden: true,
  });
  const errorMessage = h("p.cp-field-error", { role: "alert" });
  const uploadStatus = h("p.cp-hint", { role: "status" });
  const noReferenceHint = h("p.cp-hint", { hidden: true }, NO_REFERENCE_HINT);

  function handleSelection() {
    shouldPreselect &&= !select.value;
    const isUpload = resources.some(({ name, origin }) => name === select.value && origin === "upload");
    deleteButton.hidden = !isUpload || app.status.read_only || !app.status.user.admin;
  }

  /** @param {() => Promise<unknown>} action */
  async function runWithErrorDisplay(action) {
    setChildren(errorMessage);
    await action().catch((error) => setChildren(errorMessage, getErrorMessage(error)));
    uploadStatus.remove();
  }

  /** @param {string} [nameToSelect] */
  async function loadOptions(nameToSelect) {
    resources = (await api.fetchResources(kind)).filter(({ origin }) => includesLibraries || origin !== "library");
    const signatureLayers = app.layers.filter(
      (layer) => kind === "signature" && layer.annotator === "de" && isCurrentLayer(layer),
    );
    /** @type {Panel.SelectOption[]} */
    const layerOptions = signatureLayers.map(({ name }) => [name, `${name} (result)`]);
    const previousName = select.value;
    setOptions(
      select,
      [...leadingOptions, ...layerOptions, ...resources.map(toResourceOption)],
      nameToSelect ?? (shouldPreselect ? [...signatureLayers, ...resources].at(0)?.name : undefined),
    );
    handleSelection();
    noReferenceHint.hidden = kind !== "reference" || select.length > 1 || app.status.read_only;
    if (select.value !== previousName || nameToSelect) dispatchChange(select);
  }

  async function uploadFile() {
    const file = requireDefined(fileInput.files?.[0], "file");
    fileInput.value = "";
    const { limits } = /** @type {Api.Status & {limits: Record<string, number>}} */ (app.status);
    const maxBytes = kind === "reference" ? limits.model_bytes : limits.body_bytes;
    if (file.size > maxBytes) {
      const limit = `${maxBytes / BYTES_PER_MEGABYTE} MB`;
      throw new Error(`${file.name} is over the limit of ${limit}. Name a larger file in the dataset's manifest.`);
    }
    errorMessage.before(setChildren(uploadStatus, `Uploading ${file.name}…`));
    const upload = { name: file.name, kind, base64: await readAsBase64(file) };
    try {
      await api.uploadResource(upload);
    } catch (error) {
      if (!needsOverwrite(error) || !app.status.user.admin) throw error;
      if (!(await confirmAction("Replace the file?", `There is already a file named ${file.name}.`, "Replace"))) return;
      await api.uploadResource({ ...upload, overwrite: true });
    }
    await loadOptions(file.name);
  }

  async function deleteFile() {
    const question = `${select.value} will be deleted for everyone. Results that were made with it stay.`;
    if (!(await confirmAction("Delete the file?", question, "Delete"))) return;
    await api.deleteResource(select.value, kind);
    await loadOptions();
  }

  /** @param {string} fileReference A resource name and hash, as a layer's parameters store it. */
  function setValue(fileReference) {
    shouldPreselect = false;
    const label = kind === "reference" ? formatReferenceName(fileReference) : stripContentHash(fileReference);
    leadingOptions = [leadingOptions[0], [fileReference, `${label} (as before)`]];
    setOptions(select, leadingOptions, fileReference);
  }

  const uploadLabel = kind === "reference" ? "Upload a model…" : "Upload…";
  const uploadButton = !app.status.read_only && createButton(uploadLabel, () => fileInput.click());
  const inputRow = h("div.cp-row", {}, select, uploadButton, deleteButton, fileInput);
  return {
    element: h("div", {}, inputRow, noReferenceHint, errorMessage),
    getValue: () => select.value || undefined,
    setValue,
    refresh: () => runWithErrorDisplay(loadOptions),
  };
}
