// Saves responses as files that are named after the dataset, with a progress bar.

import { createProgressRow, findTopDialog, setChildren } from "./dom.js";
import { describeTransfer } from "./format.js";
import { getBlob } from "./http.js";
import { buildDownloadName } from "./logic/names.js";

const OBJECT_URL_LIFETIME_MS = 60_000;

/**
 * Saves a response as "<dataset>_<nameSuffix>". The client sets the name because gateways drop Content-Disposition.
 * It resolves without saving if the user cancels.
 * @param {Panel.App} app
 * @param {string} nameSuffix The end of the file name, such as "curated.h5ad".
 * @param {string} path
 * @param {Api.Query} [query]
 */
export async function downloadFile(app, nameSuffix, path, query) {
  const fileName = buildDownloadName(app.status.dataset.name, nameSuffix);
  const controller = new AbortController();
  const row = createProgressRow(fileName, () => controller.abort());
  setChildren(row.activity, "Preparing");

  /** @type {Panel.TransferListener} */
  function showProgress(receivedBytes, totalBytes) {
    setChildren(row.activity, describeTransfer(receivedBytes, totalBytes));
    if (totalBytes) row.progressBar.value = receivedBytes / totalBytes;
  }

  (findTopDialog() ?? document.querySelector(".cp-jobs"))?.append(row.element);
  try {
    const href = URL.createObjectURL(
      await getBlob(path, query, { signal: controller.signal, onProgress: showProgress }),
    );
    Object.assign(document.createElement("a"), { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
  } catch (error) {
    if (!controller.signal.aborted) throw error;
  } finally {
    row.element.remove();
  }
}
