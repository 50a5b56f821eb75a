// The legend of computed columns, which overlays the graph.

import * as viewer from "../cellxgene.js";
import { h, setChildren } from "../dom.js";
import { chooseColourScale, truncatePalette } from "../logic/colours.js";
import { formatColumnTitle } from "../logic/layers.js";

/** @param {Panel.ColourScale} scale */
function createGradient({ stops, labels }) {
  const labelElements = labels.map((label) => h("span", {}, label));
  return [
    h("div.cp-legend-ramp", { style: { background: `linear-gradient(to right, ${stops})` } }),
    h("div.cp-legend-ends", {}, labelElements),
  ];
}

/** @param {Panel.Palette} palette */
function createSwatches(palette) {
  const swatches = truncatePalette(palette).map(([label, background]) =>
    h("span.cp-key", {}, h("i", { style: { background } }), label),
  );
  const omittedCount = palette.length - swatches.length;
  return h("div.cp-legend-labels", {}, swatches, omittedCount > 0 && `and ${omittedCount} more`);
}

/**
 * Creates the legend, and installs the colour scales that it displays.
 * @param {Panel.App} app
 */
export function createLegend(app) {
  const legend = h("div.cp-legend", { hidden: true, "aria-label": "Key to the colours" });
  /** @type {Panel.Colouring | null} */
  let currentColouring = null;

  /** @param {Panel.Colouring | null} colouring */
  function renderLegend(colouring) {
    currentColouring = colouring;
    legend.hidden = !colouring;
    legend.toggleAttribute("data-scale", colouring !== null && "scale" in colouring);
    if (!colouring) return;
    const staleMark = viewer.isStaleColumn(colouring.name) && h("strong", {}, "Out of date. ");
    const title = formatColumnTitle(colouring.name, app.layers);
    if ("scale" in colouring) {
      setChildren(legend, staleMark, h("small", {}, colouring.scale.title ?? title), createGradient(colouring.scale));
    } else {
      setChildren(legend, staleMark, h("small", {}, title), createSwatches(colouring.palette));
    }
  }

  viewer.installColourScales(
    (name, min, max) => chooseColourScale({ name, min, max }, app.status.colours, app.status.read?.types ?? []),
    renderLegend,
  );
  // A column becomes stale without a redraw of the graph.
  app.on("layers", () => renderLegend(currentColouring));
  return legend;
}
