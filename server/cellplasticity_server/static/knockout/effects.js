// Displays the predicted effects of a perturbation.

import * as api from "../api.js";
import {
  createButton,
  createCallout,
  createDisclosure,
  createLink,
  createNumberCell,
  createNumberHeader,
  createSection,
  createSelect,
  createTable,
  h,
  setChildren,
} from "../dom.js";
import {
  formatContrast,
  formatCount,
  formatPair,
  formatPercent,
  formatPercentagePoints,
  formatQuantity,
} from "../format.js";
import { deduplicate } from "../logic/arrays.js";
import { computeAxisLimit } from "../logic/axes.js";
import { buildPairColumnRequest } from "../logic/phc.js";
import { compareByEvidence, describePerturbation } from "../logic/significance.js";
import { createBeforeAfterBars, createBeforeAfterLegend } from "../views/charts.js";
import { createFigureLinks } from "../views/figure.js";
import { createCautionList, createDetailList, createStaleNotice } from "../views/notes.js";
import { createTruncatedList } from "../views/truncated_list.js";
import { createAdjustedPLabel, createVerdictLabel } from "../views/verdict.js";

const INITIAL_ROW_COUNT = 5;
/** Button labels by short column name. */
const COLOUR_COLUMNS = { shift: "Shift", pred: "Predicted type", hybrid: "Hybrid flag" };
const GENE_LISTS = /** @type {const} */ ([
  ["found", "Perturbed"],
  ["unread", "Not read by the model"],
  ["not_expressed", "Not expressed"],
  ["missing", "Not in the dataset"],
]);

/**
 * Fetches a perturb layer with its `effects` and `reversal` tables.
 * @param {string} layerName
 */
export async function loadEffects(layerName) {
  const layer = await api.fetchLayer(layerName);
  const [effectRows, reversalRows] = await Promise.all([
    layer.tables.includes("effects") ? api.fetchTable(layerName, "effects") : [],
    layer.tables.includes("reversal") ? api.fetchTable(layerName, "reversal") : [],
  ]);
  return { layer, effectRows, reversalRows };
}

/**
 * @param {Api.EffectRow[]} rows
 * @param {string} header The header of the first column.
 * @param {(row: Api.EffectRow) => Panel.Content} createRowLabel
 * @param {boolean} isTesting Whether the test against random gene sets is still running.
 */
function createEffectTable(rows, header, createRowLabel, isTesting) {
  /** @param {Api.EffectRow[]} visibleRows */
  function renderRows(visibleRows) {
    const axisLimit = computeAxisLimit(visibleRows.flatMap((row) => [row.before, row.after]));
    return createTable(
      [header, createBeforeAfterLegend(), createNumberHeader("Points"), "Against random sets"],
      visibleRows.map((row) => [
        h("th.cp-name", { scope: "row" }, createRowLabel(row)),
        h("td.cp-wide-chart", {}, createBeforeAfterBars(row.before, row.after, axisLimit)),
        createNumberCell(formatPercentagePoints(row.difference)),
        isTesting ? h("span.cp-faint", {}, "testing…") : [createVerdictLabel(row), createAdjustedPLabel(row)],
      ]),
    );
  }
  const nonzeroRows = rows.filter((row) => row.before || row.after).sort(compareByEvidence);
  return createTruncatedList(nonzeroRows, renderRows, { visibleRowCount: INITIAL_ROW_COUNT });
}

/** @param {Api.ReversalRow[]} rows */
function createReversalTable(rows) {
  /** @param {Api.ReversalRow} row */
  const computeGap = (row) => Math.abs((row.phc_before ?? 0) - (row.phc_control ?? 0));
  /** @param {Api.ReversalRow[]} visibleRows */
  const renderRows = (visibleRows) =>
    createTable(
      ["Pair", ...["Control", "Before", "After"].map(createNumberHeader), "Verdict"],
      visibleRows.map((row) => [
        h("th", { scope: "row" }, formatPair(row), h("small", {}, formatContrast(row))),
        ...[row.phc_control, row.phc_before, row.phc_after].map((phc) => createNumberCell(formatPercent(phc))),
        row.verdict,
      ]),
    );
  const sortedRows = rows.toSorted((a, b) => computeGap(b) - computeGap(a));
  return createTruncatedList(sortedRows, renderRows, { visibleRowCount: INITIAL_ROW_COUNT });
}

/** @param {Api.LayerInfo} info */
function createGeneLists(info) {
  const paragraphs = GENE_LISTS.flatMap(([key, label]) => {
    const genes = info[key] ?? [];
    return genes.length ? [h("p", {}, h("strong", {}, `${label} (${genes.length}): `), genes.join(", "))] : [];
  });
  return paragraphs.length > 0 && createDisclosure("Genes", paragraphs);
}

/** @param {Api.LayerInfo} info */
function createSummary(info) {
  const changedCount = info.n_changed === info.n_cells ? "all" : formatCount(info.n_changed);
  const scope = `in ${formatQuantity(info.n_cells, "cell")}. It touches ${changedCount} of them.`;
  return h("p", {}, h("span.cp-badge", {}, "Model prediction"), ` ${describePerturbation(info)} ${scope}`);
}

/**
 * Creates the view of one perturb layer.
 * @param {Panel.App} app
 * @param {Awaited<ReturnType<typeof loadEffects>>} effects
 */
export function createEffectsView(app, { layer, effectRows, reversalRows }) {
  const { info } = layer;
  const isUntested = info.controls === "pending";
  const isTesting = isUntested && app.activeJobs.some((job) => job.layer === layer.name);
  const conditions = deduplicate(effectRows.map((row) => row.condition));
  const [strongestRow] = effectRows.filter((row) => row.measure === "phc").sort(compareByEvidence);
  const conditionSelect = createSelect(conditions, strongestRow?.condition, {
    "aria-label": "Condition",
    onchange: renderTables,
  });
  const tableContainer = h("div");
  const headingSuffix = Number(info.n_cells) < app.status.dataset.n_cells ? ", among those cells" : "";

  /** @param {Api.ColumnRequest} request */
  const colourCells = (request) => app.runAction(() => app.colourByLayerColumn(layer.name, request));
  /** @param {Api.EffectRow} row */
  const createPairLink = (row) => createLink(formatPair(row), () => colourCells(buildPairColumnRequest("bias", row)));
  /** @param {string} measure */
  const selectRows = (measure) =>
    effectRows.filter((row) => row.measure === measure && row.condition === conditionSelect.value);

  function renderTables() {
    const phcTable = createEffectTable(selectRows("phc"), "Pair", createPairLink, isTesting);
    const typeTable = createEffectTable(selectRows("proportion"), "Type", (row) => row.type_a, isTesting);
    setChildren(
      tableContainer,
      createSection(`Phc${headingSuffix}`, phcTable),
      createSection(`Predicted types${headingSuffix}`, typeTable),
    );
  }

  const colourButtons = Object.entries(COLOUR_COLUMNS).map(([column, label]) =>
    createButton(label, () => colourCells({ column })),
  );
  const notes = layer.note_records.filter(({ code }) => code !== "prediction" || !info.what_changed);
  renderTables();
  return [
    !isTesting && h("p.cp-finding", {}, layer.finding.sentence),
    createSummary(info),
    info.what_changed && h("p.cp-hint.cp-what-changed", {}, info.what_changed),
    createStaleNotice(app, layer),
    createCautionList(notes),
    layer.stale !== "dataset" && h("div.cp-row", {}, "Colour by", colourButtons),
    isUntested && !isTesting && createCallout("warning", "The random gene sets were never tested. Run it again."),
    conditions.length > 1 && h("label.cp-row", {}, "Condition", conditionSelect),
    Boolean(info.n_changed) && tableContainer,
    reversalRows.length > 0 && createSection("Is the change reversed?", createReversalTable(reversalRows)),
    createDetailList(notes),
    createGeneLists(info),
    createFigureLinks(app, layer),
  ];
}
