// Reads and sets how the graph colours the cells.

import { mapValuesToRgb } from "../logic/colours.js";
import { findObsColumn, getGraphComponent, isComputedColumn, store } from "./store.js";

/** Returns the name of the column, gene or gene set that the cells are coloured by, or null. */
export const getColourSource = () => store.getState().colors.colorAccessor;

/**
 * Returns cellxgene's colour mode for a column, or null if there is none.
 * @param {Cellxgene.ColumnSchema} [column]
 */
export function getColourMode(column) {
  if (!column) return null;
  const isContinuous = ["float32", "int32"].includes(column.type) && !column.writable;
  return `color by ${isContinuous ? "continuous" : "categorical"} metadata`;
}

/**
 * @param {string} mode
 * @param {string} name
 */
function setColouring(mode, name) {
  const { colorMode, colorAccessor } = store.getState().colors;
  // The action is a toggle: dispatching it for the current colouring would turn that off.
  if (colorMode !== mode || colorAccessor !== name) store.dispatch({ type: mode, colorAccessor: name, gene: name });
}

/**
 * Colours the cells by an obs column. Throws if the column does not exist.
 * @param {string} name
 */
export function colourByColumn(name) {
  const mode = getColourMode(findObsColumn(store.getState().annoMatrix, name));
  if (!mode) throw new Error(`The viewer has no column ${name}.`);
  setColouring(mode, name);
}

/**
 * Shows or hides, on the graph, the labels of the categories that colour the cells.
 * @param {boolean} showLabels
 */
export function setCategoryLabelsVisible(showLabels) {
  if (Boolean(store.getState().centroidLabels.showLabels) !== showLabels)
    store.dispatch({ type: "show centroid labels for category", showLabels });
}

/**
 * Colours the cells by a gene's expression.
 * @param {string} name
 */
export const colourByGene = (name) => setColouring("color by expression", name);

/**
 * Replaces cellxgene's colour scale for numeric computed columns.
 * @param {(name: string, min: number, max: number) => Panel.ColourScale} getScale
 * @param {(colouring: Panel.Colouring | null) => void} onDraw Called on every redraw of the graph, with null unless
 *   the cells are coloured by a computed column.
 */
export function installColourScales(getScale, onDraw) {
  const graph = getGraphComponent();
  const originalUpdateColorTable = graph.updateColorTable.bind(graph);
  /** @type {{values: number[], scale: Panel.ColourScale, rgb: number[][]} | undefined} */
  let cache;
  graph.updateColorTable = (colours, frame) => {
    const column =
      colours?.colorMode?.endsWith("metadata") && findObsColumn(store.getState().annoMatrix, colours.colorAccessor);
    if (!frame || !column || !isComputedColumn(column)) {
      onDraw(null);
      return originalUpdateColorTable(colours, frame);
    }
    const { name, categories = [] } = column;
    if (column.type === "categorical") {
      onDraw({ name, palette: categories.map((label) => [label, colours?.userColors?.[name]?.scale(label)]) });
      return originalUpdateColorTable(colours, frame);
    }
    const values = frame.col(name).asArray();
    // The graph redraws on every selection change, and compares `rgb` by identity.
    if (cache?.values !== values) {
      const { min, max } = frame.col(name).summarize();
      const scale = getScale(name, min ?? 0, max ?? 0);
      cache = { values, scale, rgb: mapValuesToRgb(values, scale) };
    }
    onDraw({ name, scale: cache.scale });
    return { rgb: cache.rgb };
  };
}
