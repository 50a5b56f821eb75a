// Displays a layer's figures: the main one inline, and any of them in a dialog with options, zoom and downloads.

import * as api from "../api.js";
import { createListPicker } from "../controls/pickers.js";
import { createLocalSource, suggestGenes } from "../controls/suggestions.js";
import {
  createAsyncRenderer,
  createButton,
  createField,
  createLink,
  createSection,
  createSelect,
  h,
  openDialog,
} from "../dom.js";
import { downloadFile } from "../downloads.js";
import { getBlob } from "../http.js";
import { loadFigureOptions, saveFigureOptions, toFigureQuery } from "../logic/figure_options.js";

/**
 * @typedef {Pick<Panel.Control<string | string[]>, "element" | "getValue">} OptionControl
 * @typedef {import("../logic/figure_options.js").OptionValues} OptionValues
 */

const ZOOM_STEP = 1.5;
const MAX_ZOOM = 8;
const DOWNLOAD_FORMATS = ["svg", "png", "pdf"];

/**
 * Inside an <img>, an SVG can neither run scripts nor restyle the page.
 * @param {Blob} blob
 * @param {string} alt
 */
function createImage(blob, alt) {
  const src = URL.createObjectURL(blob);
  return h("img.cp-figure", { src, alt, onload: () => URL.revokeObjectURL(src) });
}

/**
 * Returns the key under which a figure's options are saved. They lapse with the layer, whose values they name.
 * @param {Api.Layer} layer
 * @param {string} figureName
 * @param {Record<string, string>} defaultOptions
 */
const buildFigureKey = (layer, figureName, defaultOptions) => JSON.stringify([layer.id, figureName, defaultOptions]);

/**
 * @param {Api.FigureOption} option
 * @param {string | string[]} initialValue
 * @returns {OptionControl}
 */
function createOptionControl(option, initialValue = []) {
  const { choices, several: isMultiple, of_genes: isGeneOption, default: defaultValue } = option;
  if (isGeneOption || (isMultiple && choices)) {
    const picker = isGeneOption
      ? createListPicker(suggestGenes, "Search")
      : createListPicker(
          createLocalSource(() => choices ?? []),
          "Default",
        );
    picker.setValue([initialValue].flat());
    return picker;
  }
  const element = choices
    ? createSelect([["", defaultValue ?? "Default"], ...choices], String(initialValue))
    : h("input", { type: "text", placeholder: defaultValue ?? "Default", value: String(initialValue) });
  return { element, getValue: () => element.value.trim() };
}

/** @param {HTMLElement} viewport */
function createZoomButtons(viewport) {
  let zoom = 1;

  /**
   * Zooms about the centre of the viewport.
   * @param {number} factor
   */
  function zoomBy(factor) {
    zoom = Math.max(1, Math.min(zoom * factor, MAX_ZOOM));
    const centre = [viewport.scrollLeft + viewport.clientWidth / 2, viewport.scrollTop + viewport.clientHeight / 2];
    const previousWidth = viewport.scrollWidth;
    viewport.style.setProperty("--cp-zoom", String(zoom));
    const [x, y] = centre.map((coordinate) => (coordinate * viewport.scrollWidth) / previousWidth);
    viewport.scrollTo(x - viewport.clientWidth / 2, y - viewport.clientHeight / 2);
  }

  return [
    createButton("−", () => zoomBy(1 / ZOOM_STEP), { allowsRepeat: true, "aria-label": "Zoom out" }),
    createButton("+", () => zoomBy(ZOOM_STEP), { allowsRepeat: true, "aria-label": "Zoom in" }),
  ];
}

/**
 * Opens a figure in a dialog, with the options that the user last chose for it.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 * @param {string} figureName
 * @param {Record<string, string>} [defaultOptions] The values of the options that the user leaves empty.
 */
export function openFigureDialog(app, layer, figureName, defaultOptions = {}) {
  const path = api.getFigurePath(layer.name, figureName);
  const title = layer.figures[figureName];
  const figureKey = buildFigureKey(layer, figureName, defaultOptions);
  const savedValues = loadFigureOptions(figureKey);
  /** @type {Map<string, OptionControl>} */
  const controls = new Map();
  const viewport = h("div.cp-figure-viewport", { tabindex: 0 }, "Drawing…");
  const [toolbarContainer, caption] = [h("div"), h("p.cp-hint")];
  const renderAsync = createAsyncRenderer(viewport);

  /** @returns {Promise<OptionValues>} */
  async function readValues() {
    const entries = await Promise.all([...controls].map(async ([name, control]) => [name, await control.getValue()]));
    return Object.fromEntries(entries.filter(([, value]) => value));
  }

  /**
   * @param {OptionValues} values
   * @param {string} format
   */
  const buildQuery = (values, format) => ({ ...defaultOptions, ...toFigureQuery(values), format });

  /** @param {() => OptionValues | Promise<OptionValues>} getValues They are saved only if they can be drawn. */
  const renderFigure = (getValues) =>
    renderAsync(
      async () => {
        const values = await getValues();
        return { values, blob: await getBlob(path, buildQuery(values, "svg")) };
      },
      ({ values, blob }) => {
        saveFigureOptions(figureKey, values);
        return createImage(blob, title);
      },
    );

  /** @param {Api.FigureOption} option */
  function createOptionField(option) {
    const control = createOptionControl(option, savedValues[option.name]);
    controls.set(option.name, control);
    return createField(option.title, control.element);
  }

  /** @param {string} format */
  function createDownloadButton(format) {
    const label = format.toUpperCase();
    const downloadFigure = async () =>
      downloadFile(app, `${layer.name}_${figureName}.${format}`, path, buildQuery(await readValues(), format));
    return createButton(label, () => app.runAction(downloadFigure), { "aria-label": `Download as ${label}` });
  }

  const dialogTitle = layer.stale ? `${title} (out of date)` : title;
  const dialog = openDialog(dialogTitle, [toolbarContainer, viewport, caption], { isWide: true });
  renderFigure(() => savedValues);
  createAsyncRenderer(toolbarContainer)(
    () => api.fetchFigureDescription(layer.name, figureName),
    (description) => {
      caption.append(description.caption);
      return h(
        "div.cp-row.cp-figure-tools",
        { onchange: () => renderFigure(readValues) },
        description.options.map(createOptionField),
        h("span.cp-grow"),
        createZoomButtons(viewport),
        DOWNLOAD_FORMATS.map(createDownloadButton),
      );
    },
  );
  return dialog;
}

/**
 * Creates a preview of the figure in `layer.finding`, if there is one.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 */
export function createMainFigure(app, layer) {
  const figureName = layer.finding.figure;
  return figureName && layer.stale !== "dataset" ? createFigurePreview(app, layer, figureName) : null;
}

/**
 * Creates a small image of a figure, which opens it in a dialog.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 * @param {string} figureName
 * @param {Record<string, string>} [options]
 */
export function createFigurePreview(app, layer, figureName, options = {}) {
  const element = h("div.cp-main-figure", {}, "Drawing…");
  const renderAsync = createAsyncRenderer(element);
  const figureKey = buildFigureKey(layer, figureName, options);
  let renderedKey = "";

  function enlargeFigure() {
    openFigureDialog(app, layer, figureName, options).addEventListener("close", renderPreview);
  }

  function renderPreview() {
    const query = { ...options, ...toFigureQuery(loadFigureOptions(figureKey)), format: "svg" };
    if (JSON.stringify(query) === renderedKey) return;
    renderedKey = JSON.stringify(query);
    renderAsync(
      () => getBlob(api.getFigurePath(layer.name, figureName), query),
      (blob) => {
        const caption = h("small", {}, `${layer.figures[figureName]}. Click to enlarge.`);
        const preview = h("span", {}, createImage(blob, ""), caption);
        return createButton(preview, enlargeFigure, { variant: "quiet", "data-key": "preview" });
      },
    );
  }

  renderPreview();
  return element;
}

/**
 * Creates a section with a link to each of a layer's figures.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 */
export function createFigureLinks(app, layer) {
  const items = Object.entries(layer.figures).map(([figureName, title]) => {
    const link = createLink(title, () => openFigureDialog(app, layer, figureName));
    return h("li", {}, link);
  });
  return items.length > 0 && layer.stale !== "dataset" && createSection("Figures", h("ul.cp-links", {}, items));
}
