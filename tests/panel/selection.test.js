import assert from "node:assert/strict";
import { test } from "node:test";
import {
  findCentralRow,
  findRowsWithLabel,
  toIndexRanges,
} from "../../server/cellplasticity_server/static/logic/selection.js";

test("a mask becomes half-open ranges", () => {
  assert.deepEqual(toIndexRanges(Uint8Array.of(1, 1, 0, 0, 1)), [
    [0, 2],
    [4, 5],
  ]);
  assert.deepEqual(toIndexRanges([false, false]), []);
});

test("the central row ignores unselected cells and cells without coordinates", () => {
  assert.equal(findCentralRow([0, 1, 2, 3], [0, NaN, 2, 10, 4], [0, NaN, 0, 0, 0]), 2);
});

test("labels are compared as strings", () => {
  assert.deepEqual(findRowsWithLabel(Int32Array.of(1, 2, 1), "1"), [0, 2]);
});
