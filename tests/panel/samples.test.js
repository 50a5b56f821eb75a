import assert from "node:assert/strict";
import { test } from "node:test";
import { assignLanes, groupSamples } from "../../server/cellplasticity_server/static/logic/samples.js";
import { describeComparedPhc, withTrendUnit } from "../../server/cellplasticity_server/static/logic/significance.js";
import { asComplete, buildPhcRow } from "./fixtures.js";

/**
 * @param {string} condition
 * @param {number | null} index
 * @returns {Api.SampleRow}
 */
const buildSampleRow = (condition, index) => asComplete({ condition, plasticity_index: index });

test("samples are grouped with the control first, without those that have no index", () => {
  const rows = [buildSampleRow("KO", 0.2), buildSampleRow("WT", 0.1), buildSampleRow("WT", null)];
  assert.deepEqual(groupSamples(rows, "WT"), [
    ["WT", [rows[1]]],
    ["KO", [rows[0]]],
  ]);
});

test("points that would overlap get different lanes", () => {
  const rows = [0.5, 0.1, 0.11, 0.12].map((index) => buildSampleRow("WT", index));
  assert.deepEqual(
    assignLanes(rows, 1).map(({ lane }) => lane),
    [0, 1, 2, 0],
  );
});

test("a comparison leads with the Phc table's figures", () => {
  const phcRows = [
    buildPhcRow("A-B", { condition: "KO", phc: 0.2, n_hybrid: 20, n_cells: 100 }),
    buildPhcRow("A-B", { condition: "WT", phc: 0.1, n_hybrid: 10, n_cells: 100 }),
  ];
  const sides = { condition: "KO", control: "WT", phc_condition: 0.18, phc_control: 0.12, difference: 0.06 };
  const [quoted, tested] = describeComparedPhc(asComplete({ type_a: "A", type_b: "B", ...sides }), phcRows);
  assert.equal(quoted, "Phc to quote: 10.0% in WT (10 of 100 cells) and 20.0% in KO (20 of 100 cells).");
  assert.match(tested, /^To compare.*: 12.0% and 18.0%, a change of \+6.0 points./);
});

test("a trend is quoted per unit, with its significant digits", () => {
  /** @type {Api.ComparisonRow[]} */
  const rows = ["age", "genotype"].map((term) => asComplete({ term, difference: 0.000312 }));
  const [trend, contrast] = withTrendUnit(rows, "age").map((row) => describeComparedPhc(row, [])[0]);
  assert.match(trend, /a change of \+0.0312 points per unit of age\./);
  assert.match(contrast, /a change of 0.0 points\./);
});
