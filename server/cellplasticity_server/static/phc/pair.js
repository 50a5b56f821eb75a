// The details of one pair of types: its counts, its colourings, and the genes that discriminate the two types.

import * as api from "../api.js";
import { createAsyncRenderer, createButton, createCallout, h } from "../dom.js";
import { buildPairColumnRequest, describePairCounts, isInseparable } from "../logic/phc.js";
import { createGeneActionButtons } from "../views/genes.js";
import { createHeadingCard } from "./heading.js";

const MAX_DRIVER_GENES = 8;
const MAX_DRIVER_SETS = 2;
const INSEPARABLE_WARNING =
  "The model cannot tell these two types apart, so their Phc is no sign of plasticity. Merge them into one label.";
const MOSTLY_UNKNOWN_WARNING =
  "Most cells on this transition fit no known type, so its hybrids may belong to a novel population.";

/**
 * @param {Panel.App} app
 * @param {Api.TypePair} pair
 * @param {Api.Drivers} drivers
 */
function createDriverLists(app, pair, drivers) {
  return [pair.type_a, pair.type_b].map((type) => {
    const genes = drivers.genes
      .filter(({ favours }) => favours === type)
      .slice(0, MAX_DRIVER_GENES)
      .map(({ gene }) => gene);
    if (!genes.length) return null;
    const setNames = drivers.gene_sets
      .filter(({ favours }) => favours === type)
      .slice(0, MAX_DRIVER_SETS)
      .map((row) => row.gene_set);
    const getGeneList = () => ({ name: `${type} in ${pair.type_a} vs ${pair.type_b}`, genes });
    return h(
      "div.cp-drivers",
      {},
      h("p", {}, h("strong", {}, `For ${type}: `), h("em", {}, genes.join(", "))),
      setNames.length > 0 && h("p.cp-hint", {}, `Gene sets: ${setNames.join("; ")}`),
      h("div.cp-row", {}, createGeneActionButtons(app, getGeneList)),
    );
  });
}

/**
 * Creates the details of the pair in `row`.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 * @param {Api.PhcRow} row
 * @param {(rows: number[]) => Promise<void>} selectRows
 * @param {number[]} [cells] The cells that `row` was computed over, if not all.
 */
export function createPairDetails(app, layer, row, selectRows, cells) {
  /** @param {"bias" | "lean" | "hybrid"} kind */
  const colourCells = (kind) => app.colourByLayerColumn(layer.name, buildPairColumnRequest(kind, row));
  /**
   * @param {string} label
   * @param {"bias" | "lean" | "hybrid"} kind
   * @param {string} [title]
   */
  const createColourButton = (label, kind, title) =>
    createButton(label, () => app.runAction(() => colourCells(kind)), { title });

  async function selectHybrids() {
    const { rows } = await api.fetchHybrids(layer.name, row, cells);
    await colourCells("hybrid");
    await selectRows(rows);
  }

  const driverContainer = h("div");
  // Drivers exist only for the finest level.
  if (!row.level) {
    createAsyncRenderer(driverContainer)(
      () => api.fetchDrivers(layer.name, row),
      (drivers) => createDriverLists(app, row, drivers),
    );
  }
  return h(
    "div.cp-pair",
    {},
    isInseparable(row) && createCallout("warning", INSEPARABLE_WARNING),
    row.mostly_unknown && createCallout("warning", MOSTLY_UNKNOWN_WARNING),
    !row.level && !cells && row.n_hybrid > 0 && createHeadingCard(app, layer, row),
    h("p", {}, describePairCounts(row)),
    h(
      "div.cp-row.cp-wrap",
      {},
      createColourButton("Bias", "bias"),
      layer.on_request.lean && createColourButton("Lean", "lean", "The same for every cell, on the transition or not"),
      createColourButton("Hybrid flag", "hybrid"),
      createButton("Select hybrids", () => app.runAction(selectHybrids), { disabled: !row.n_hybrid }),
    ),
    driverContainer,
  );
}
