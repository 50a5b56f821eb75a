// Each sample's plasticity index as a point. A click selects the sample's cells.

import * as api from "../api.js";
import { createButton, createLink, createTable, h, setChildren } from "../dom.js";
import { formatCount, formatPercent, formatQuantity } from "../format.js";
import { computeAxisLimit, toAxisPercent } from "../logic/axes.js";
import { assignLanes, groupSamples } from "../logic/samples.js";
import { createAxisLabels } from "../views/charts.js";
import { createTruncatedList } from "../views/truncated_list.js";
import { selectCountedRows } from "./row_selection.js";

const LANE_HEIGHT_PX = 12;
const CONTROL_HINT = "Only the verdict says whether conditions differ.";
const INDEX_HINT =
  "Each point is a sample: the mean ambiguity of its cells, adjusted for depth and types. Click one to select its cells.";

/** @param {Api.SampleRow} row */
function describeSample(row) {
  if (row.plasticity_index === null) return `${row.sample} has no index`;
  const interval = `${formatPercent(row.ci_low)} to ${formatPercent(row.ci_high)}`;
  return `${row.sample}: ${formatPercent(row.plasticity_index)} (${interval})`;
}

/**
 * Creates a strip of points for each condition, or nothing if there are under two samples.
 * @param {Panel.App} app
 * @param {Panel.PhcData} data
 * @param {Panel.TruncationState} truncation
 */
export function createSampleStrips(app, { layer, sampleRows }, truncation) {
  if (sampleRows.length < 2) return null;
  const axis = { min: 0, max: computeAxisLimit(sampleRows.map((row) => row.plasticity_index)) };
  const caption = h("p.cp-hint", { role: "status" }, INDEX_HINT);
  const { control, trend_key: trendKey } = layer.annotation.read;
  const controlHint = control && h("p.cp-hint", {}, CONTROL_HINT);

  /** @param {Api.SampleRow} row */
  async function selectSample(row) {
    const { rows } = await api.fetchSampleRows(layer.name, row.sample);
    await selectCountedRows(app, rows);
    const counted = row.n_cells < rows.length && `, of which ${formatCount(row.n_cells)} are counted in Phc`;
    setChildren(caption, `${describeSample(row)}. Selected ${formatQuantity(rows.length, "cell")}`, counted, ".");
  }

  /** @param {[string, Api.SampleRow[]]} group */
  function createCells([label, rows]) {
    const placements = assignLanes(rows, axis.max);
    const points = placements.map(({ row, lane }) =>
      createButton("", () => app.runAction(() => selectSample(row)), {
        title: describeSample(row),
        "aria-label": describeSample(row),
        style: { left: toAxisPercent(row.plasticity_index, axis), top: `${lane * LANE_HEIGHT_PX}px` },
      }),
    );
    const height = `${(Math.max(...placements.map(({ lane }) => lane)) + 1) * LANE_HEIGHT_PX}px`;
    return [h("th.cp-name", { scope: "row" }, label), h("div.cp-strip", { style: { height } }, points)];
  }

  /** @param {[string, Api.SampleRow[]][]} groups */
  const renderGroups = (groups) =>
    createTable(
      [trendKey ? `Samples, by ${trendKey}` : "Samples", createAxisLabels("0", formatPercent(axis.max, 0))],
      groups.map(createCells),
    );
  const missingLinks = sampleRows
    .filter((row) => row.plasticity_index === null)
    .map((row) => createLink(row.sample, () => app.runAction(() => selectSample(row))));
  const groups = groupSamples(sampleRows, control);
  return h(
    "div.cp-samples",
    {},
    h("h3", {}, "Plasticity index"),
    createTruncatedList(groups, renderGroups, truncation),
    caption,
    missingLinks.length > 0 && h("div.cp-hint.cp-row.cp-wrap", {}, "Too few counted cells for an index:", missingLinks),
    controlHint,
  );
}
