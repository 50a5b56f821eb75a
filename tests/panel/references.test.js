import assert from "node:assert/strict";
import { test } from "node:test";
import { formatReferenceName, summariseReference } from "../../server/cellplasticity_server/static/logic/references.js";

test("formatReferenceName drops the hash and names the origin", () => {
  const names = ["portal:lab/a.h5ad (0123456789abcdef)", "bucket:a.h5ad", "a.model", "Model (0123456789abcdef)"];
  const expected = ["lab/a.h5ad (portal)", "a.h5ad (bucket)", "a.model", "a stored model"];
  assert.deepEqual(names.map(formatReferenceName), expected);
});

test("summariseReference asks for a column if a dataset has no default", () => {
  /** @type {Parameters<typeof summariseReference>[0]} */
  const reference = { state: "current", kind: "dataset", n_cells: 1200, label_key: null, label_columns: [] };
  assert.equal(
    summariseReference(reference, undefined),
    "A dataset with 1,200 cells. Choose its column of cell types.",
  );
});

test("summariseReference says that the stored model replaces a missing file", () => {
  assert.match(summariseReference({ state: "missing", kind: "model" }, undefined), /model stored in this result/);
});
