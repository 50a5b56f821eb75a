// The dialog that downloads an HTML report of selected layers.

import { createButton, h, openDialog } from "../dom.js";
import { downloadFile } from "../downloads.js";
import { formatLayerLabel, formatLayerTitle, isCurrentLayer } from "../logic/layers.js";

/**
 * Opens the dialog, with the current layers checked.
 * @param {Panel.App} app
 */
export function openReportDialog(app) {
  // The baseline comes first, here and in the report.
  const layers = app.layers.toSorted(
    (a, b) => Number(b.name === app.baselineName) - Number(a.name === app.baselineName),
  );
  const checkboxes = layers.map((layer) => h("input", { type: "checkbox", checked: isCurrentLayer(layer) }));
  const items = layers.map((layer, index) =>
    h("li", {}, h("label.cp-choice", {}, checkboxes[index], `${formatLayerLabel(layer)} · ${formatLayerTitle(layer)}`)),
  );

  async function downloadReport() {
    const layerNames = layers.filter((_, index) => checkboxes[index].checked).map(({ name }) => name);
    dialog.close();
    if (!layerNames.length) throw new Error("Choose at least one layer for the report.");
    await downloadFile(app, "report.html", "report", { layers: JSON.stringify(layerNames) });
  }

  const downloadButton = createButton("Download", () => app.runAction(downloadReport), { variant: "primary" });
  const dialog = openDialog("What the report holds", [
    h("ul.cp-links.cp-scroll", {}, items),
    h("div.cp-row.cp-end", {}, downloadButton),
  ]);
}
