import assert from "node:assert/strict";
import { test } from "node:test";
import {
  chooseColourScale,
  mapValuesToRgb,
  truncatePalette,
} from "../../server/cellplasticity_server/static/logic/colours.js";

const COLOURS = {
  diverging: ["#0000ff", "#ffffff", "#ff0000"],
  sequential: ["#000000", "#ffffff"],
  missing: "#333333",
};
const BIAS_SCALE = chooseColourScale({ name: "cp_bias_NK_T_vs_B", min: 0.3, max: 0.6 }, COLOURS, ["B", "NK/T"]);

test("the bias scale spans 0 to 1 regardless of the values", () => {
  assert.deepEqual([BIAS_SCALE.low, BIAS_SCALE.high], [0, 1]);
});

test("the bias legend has the original type names, with the first type at the high end", () => {
  assert.deepEqual(BIAS_SCALE.labels, ["B", "hybrid", "NK/T"]);
});

test("a signed column gets a diverging scale centred on zero", () => {
  const { low, high, stops } = chooseColourScale({ name: "cp_shift", min: -1, max: 3 }, COLOURS, []);
  assert.deepEqual([low, high, stops], [-3, 3, COLOURS.diverging]);
});

test("a non-negative column gets a sequential scale over its range", () => {
  const { low, high, stops } = chooseColourScale({ name: "cp_entropy", min: 0, max: 3 }, COLOURS, []);
  assert.deepEqual([low, high, stops], [0, 3, COLOURS.sequential]);
});

test("colours are interpolated linearly between stops", () => {
  assert.deepEqual(mapValuesToRgb([0.25, 0.5, 0.75], BIAS_SCALE), [
    [0.5, 0.5, 1],
    [1, 1, 1],
    [1, 0.5, 0.5],
  ]);
});

test("values outside the scale get its end colours", () => {
  assert.deepEqual(mapValuesToRgb([-5, 5], BIAS_SCALE), [
    [0, 0, 1],
    [1, 0, 0],
  ]);
});

test("NaN gets the missing colour", () => {
  assert.deepEqual(mapValuesToRgb([NaN], BIAS_SCALE), [[0.2, 0.2, 0.2]]);
});

test("a constant column gets the low colour", () => {
  assert.deepEqual(mapValuesToRgb([2], { ...BIAS_SCALE, low: 2, high: 2 }), [[0, 0, 1]]);
});

test("the legend has 160 characters, or at least twelve labels", () => {
  const labelCounts = [5, 50].map((length) => truncatePalette(Array(30).fill(["x".repeat(length), "red"])).length);
  assert.deepEqual(labelCounts, [20, 12]);
});
