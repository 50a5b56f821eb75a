import assert from "node:assert/strict";
import { test } from "node:test";
import { formatPair } from "../../server/cellplasticity_server/static/format.js";
import * as phc from "../../server/cellplasticity_server/static/logic/phc.js";
import { asComplete, buildPhcRow } from "./fixtures.js";

const UNFILTERED = { condition: "ctrl", pairFilter: "" };

test("visible rows are sorted by hybrids, then by cells, with inseparable pairs last", () => {
  const rows = [
    buildPhcRow("A-B", { n_hybrid: 50, separable: false }),
    buildPhcRow("A-C", { n_cells: 10 }),
    buildPhcRow("A-D", { n_cells: 90 }),
    buildPhcRow("B-C", { n_hybrid: 6, n_cells: 8 }),
  ];
  assert.deepEqual(phc.selectVisibleRows(rows, UNFILTERED).map(formatPair), ["B – C", "A – D", "A – C", "A – B"]);
});

test("a mostly unknown pair is listed last, and is not shaded", () => {
  const rows = [buildPhcRow("A-B", { n_hybrid: 50, mostly_unknown: true }), buildPhcRow("A-C")];
  assert.deepEqual(phc.selectVisibleRows(rows, UNFILTERED).map(formatPair), ["A – C", "A – B"]);
  assert.deepEqual(rows.map(phc.isReliable), [false, true]);
});

test("comparison rows take their pair's mostly unknown flag", () => {
  /** @type {Api.ComparisonRow[]} */
  const rows = ["B", "C"].map((type_b) => asComplete({ type_a: "A", type_b }));
  const flaggedRows = phc.withUnknownFlags(rows, [buildPhcRow("A-B", { mostly_unknown: true }), buildPhcRow("A-C")]);
  assert.deepEqual(flaggedRows.map(phc.hasCaveat), [true, false]);
});

test("visible rows exclude other conditions and empty transitions", () => {
  const rows = [buildPhcRow("A-B", { condition: "stim" }), buildPhcRow("A-C", { n_cells: 0 }), buildPhcRow("B-C")];
  assert.deepEqual(phc.selectVisibleRows(rows, UNFILTERED).map(formatPair), ["B – C"]);
});

test("the pair filter matches either type, ignoring case", () => {
  const rows = ["NK-T", "B-T", "B-NKT"].map((pair) => buildPhcRow(pair));
  assert.deepEqual(phc.filterByPairLabel(rows, "nk").map(formatPair), ["NK – T", "B – NKT"]);
});

test("conditions are in natural order after the control", () => {
  const rows = ["day 10", "day 2", "vehicle", "day 2"].map((condition) => buildPhcRow("A-B", { condition }));
  assert.deepEqual(phc.listConditions(rows, "vehicle"), ["vehicle", "day 2", "day 10"]);
});

test("the largest condition is summed over its pairs", () => {
  const rows = [
    buildPhcRow("A-B", { n_cells: 30 }),
    buildPhcRow("A-B", { n_cells: 20, condition: "stim" }),
    buildPhcRow("A-C", { n_cells: 20, condition: "stim" }),
  ];
  assert.equal(phc.findLargestCondition(rows), "stim");
});

test("a selection without cells has no largest condition", () => {
  assert.equal(phc.findLargestCondition([buildPhcRow("A-B", { n_cells: 0 })]), undefined);
  assert.equal(phc.findLargestCondition([]), undefined);
});

test("the finest level's label never collides with a coarser level", () => {
  const levels = { lineage: {} };
  assert.equal(phc.listLevels(asComplete({ levels, label_key: "type" })).finestLabel, "type");
  assert.equal(phc.listLevels(asComplete({ levels, label_key: "lineage" })).finestLabel, "finest");
});

test("a coarser level prefixes the kind of a pair's column", () => {
  assert.deepEqual(phc.buildPairColumnRequest("bias", buildPhcRow("A-B")), { kind: "bias", pair: ["A", "B"] });
  assert.equal(phc.buildPairColumnRequest("lean", buildPhcRow("A-B", { level: "wide" })).kind, "wide_lean");
});

test("a pair's description omits counts of zero", () => {
  assert.equal(
    phc.describePairCounts(buildPhcRow("A-B", { n_unknown: 0, n_doublet: 3 })),
    "5 of 100 cells are hybrids: 5.0% (2.0% to 11.0%). Left out as doublets: 3. ",
  );
});

test("the heatmap finds a pair in either order", () => {
  const row = buildPhcRow("B-A");
  const { findRow } = phc.buildHeatmapLayout([row]);
  assert.deepEqual([findRow("A", "B"), findRow("B", "A"), findRow("A", "C")], [row, row, undefined]);
});

test("unreliable pairs do not set the heatmap's colour limit", () => {
  const rows = [
    buildPhcRow("A-B", { phc: 0.9, n_cells: 19 }),
    buildPhcRow("A-C", { phc: 0.8, separable: false }),
    buildPhcRow("B-C", { phc: 0.18, n_cells: 20 }),
  ];
  assert.equal(phc.buildHeatmapLayout(rows).phcLimit, 0.2);
});

test("the heatmap is limited to the first 14 types", () => {
  const { types, totalTypeCount } = phc.buildHeatmapLayout(
    [..."bcdefghijklmnop"].map((type) => buildPhcRow(`a-${type}`)),
  );
  assert.deepEqual([types.join(""), totalTypeCount], ["abcdefghijklmn", 16]);
});
