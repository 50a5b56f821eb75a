import assert from "node:assert/strict";
import { test } from "node:test";
import { computeAxisLimit, toAxisPercent } from "../../server/cellplasticity_server/static/logic/axes.js";

test("the axis limit is the next round number", () => {
  assert.deepEqual(
    [0.17, 0.2, 0.034, 0.65].map((value) => computeAxisLimit([0.001, value, null])),
    [0.2, 0.2, 0.04, 0.8],
  );
});

test("the axis limit is clamped to the range 0.01 to 1", () => {
  assert.deepEqual([[], [0], [1.3]].map(computeAxisLimit), [0.01, 0.01, 1]);
});

test("positions are clamped to the axis", () => {
  const positions = [-2, 0, 0.5, 2].map((value) => toAxisPercent(value, { min: -1, max: 1 }));
  assert.deepEqual(positions, ["0%", "50%", "75%", "100%"]);
});
