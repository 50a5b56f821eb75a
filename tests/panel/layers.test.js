import assert from "node:assert/strict";
import { test } from "node:test";
import { describeJobActivity } from "../../server/cellplasticity_server/static/logic/jobs.js";
import {
  describeRerun,
  formatColumnTitle,
  formatLayerLabel,
  listBaselineNames,
  listDependentNames,
} from "../../server/cellplasticity_server/static/logic/layers.js";
import { asComplete } from "./fixtures.js";

/**
 * @param {string} name
 * @param {Partial<Api.LayerSummary>} fields
 * @returns {Api.LayerSummary}
 */
const buildLayer = (name, fields = {}) =>
  asComplete({ name, annotator: "annotate", stale: null, replaced: false, builds_on: {}, ...fields });

test("baselines are the annotate layers that match the dataset", () => {
  const layers = [
    buildLayer("a", { stale: "dataset" }),
    buildLayer("b", { stale: "refit" }),
    buildLayer("c", { annotator: "de" }),
  ];
  assert.deepEqual(listBaselineNames(layers), ["b"]);
});

test("a column's title names the layer that lists it", () => {
  const layers = [
    buildLayer("annotate", { listed: ["cp_prob_B"] }),
    buildLayer("prob", { title: "Knockout", subject: "A", listed: ["cp_prob_pred"] }),
    buildLayer("prob_2", { title: "Knockout", subject: "C", listed: ["cp_prob_2_prob_B"] }),
  ];
  const titles = ["cp_prob_B", "cp_prob_pred", "cp_prob_2_prob_B"].map((name) => formatColumnTitle(name, layers));
  assert.deepEqual(titles, ["cp_prob_B", "Knockout: A. Predicted type", "Knockout: C. prob_B"]);
});

test("replaced baselines are listed last", () => {
  assert.deepEqual(listBaselineNames([buildLayer("a~1", { replaced: true }), buildLayer("a")]), ["a", "a~1"]);
});

test("dependents are the layers that build on a layer", () => {
  assert.deepEqual(listDependentNames([buildLayer("a"), buildLayer("ko", { builds_on: { a: "id" } })], "a"), ["ko"]);
});

test("a job's activity is its message only while it runs", () => {
  /** @type {Partial<Api.Job>[]} */
  const jobs = [{ state: "queued" }, { message: "" }, {}, { cancelling: true }];
  const texts = jobs.map((fields) =>
    describeJobActivity(asComplete({ state: "running", message: "Fitting", ...fields })),
  );
  assert.deepEqual(texts, ["Waiting", "Starting", "Fitting", "Stopping"]);
});

test("a layer's label says whether it is replaced or stale", () => {
  const layers = [
    buildLayer("a"),
    buildLayer("b", { stale: "refit" }),
    buildLayer("a~1", { replaced: true, stale: "dataset" }),
  ];
  assert.deepEqual(layers.map(formatLayerLabel), ["a", "b (out of date)", "a~1 (replaced, out of date)"]);
});

test("the rerun of a replaced layer names the layer that it displaced, if any", () => {
  const previousLayers = [buildLayer("de~1", { id: "first" }), buildLayer("de", { id: "second" })];
  const layers = [buildLayer("copy", { id: "second" }), buildLayer("de~2", { id: "second" })];
  assert.match(describeRerun("de~1", "de", previousLayers, layers), /again as de\. .* kept as de~2\.$/);
  assert.match(describeRerun("de~1", "de", previousLayers.slice(0, 1), layers), /again as de\.$/);
});
