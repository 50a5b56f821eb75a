import assert from "node:assert/strict";
import { test } from "node:test";
import * as significance from "../../server/cellplasticity_server/static/logic/significance.js";
import { asComplete } from "./fixtures.js";

test("results are ordered by verdict, then by p-value, then by effect size", () => {
  /** @type {Api.TestResult[]} */
  const rows = [
    { verdict: "untested", verdict_code: "not_tested", p_adjusted: null, difference: 0.9 },
    { verdict: "small effect", verdict_code: "no_change_shown", p_adjusted: 1, difference: 0.1 },
    { verdict: "large effect", verdict_code: "no_change_shown", p_adjusted: 1, difference: -0.2 },
    { verdict: "low p", verdict_code: "no_change_shown", p_adjusted: 0.001, difference: 0 },
    { verdict: "significant", verdict_code: "less_plastic", p_adjusted: 0.04, difference: 0 },
  ];
  const order = rows.toSorted(significance.compareByEvidence).map((row) => row.verdict);
  assert.deepEqual(order, ["significant", "low p", "large effect", "small effect", "untested"]);
});

test("the test method names the unit of replication", () => {
  const { describeTestMethod } = significance;
  assert.equal(describeTestMethod([asComplete({ unit: "cell" })]), "Tested over cells only, with no replicates.");
  assert.equal(
    describeTestMethod([asComplete({ unit: "sample", depth_matched: true })]),
    "Tested over samples, at matched depth.",
  );
});

test("a perturbation is named by its scale factor", () => {
  const names = [0, 2, null].map((scale) => significance.describePerturbation({ targets: "FTL", scale }));
  assert.deepEqual(names, ["Knockout of FTL", "FTL × 2", "With FTL"]);
});

test("top genes default to the largest group, in the direction of its first gene", () => {
  const contrast = { condition: "stim", control: "ctrl" };
  const { defaultGroup, defaultDirection } = significance.groupGeneTests([
    { ...contrast, cell_type: "T", gene: "A", log_fc: 3 },
    { ...contrast, cell_type: "B", gene: "B", log_fc: -1 },
    { ...contrast, cell_type: "B", gene: "C", log_fc: 2 },
  ]);
  assert.deepEqual([defaultGroup, defaultDirection], ["B, stim vs ctrl", "Down"]);
});
