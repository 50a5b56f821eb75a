import assert from "node:assert/strict";
import { test } from "node:test";
import * as clusterNames from "../../server/cellplasticity_server/static/logic/cluster_names.js";
import {
  buildDownloadName,
  findUniqueMatch,
  findUnusedName,
  isNameList,
} from "../../server/cellplasticity_server/static/logic/names.js";

const SUGGESTIONS = [{ value: "Hypoxia" }, { value: "Hypoxia up" }];

test("findUnusedName appends the lowest free suffix", () => {
  assert.equal(
    findUnusedName("curated", "_", () => false),
    "curated",
  );
  assert.equal(
    findUnusedName("curated", "_", (name) => ["curated", "curated_2"].includes(name)),
    "curated_3",
  );
});

test("isNameList ignores surrounding whitespace", () => {
  assert.deepEqual([" FTL ", "FTL,AIF1", "FTL\nAIF1"].map(isNameList), [false, true, true]);
});

test("findUniqueMatch prefers an exact match", () => {
  assert.equal(findUniqueMatch("hypoxia", SUGGESTIONS), "Hypoxia");
});

test("findUniqueMatch rejects ambiguous text", () => {
  assert.throws(() => findUniqueMatch("hyp", SUGGESTIONS), /Several things match “hyp”/);
});

test("findUniqueMatch rejects text without suggestions", () => {
  assert.throws(() => findUniqueMatch("hyp", []), /Nothing matches “hyp”/);
});

test("a cluster is prefilled with the name of its cells", () => {
  const names = ["3", "4"].map((cluster) => clusterNames.getInitialName(cluster, new Map([["3", "NK"]])));
  assert.deepEqual(names, ["NK", ""]);
});

test("a named cluster is prefilled with its own name", () => {
  assert.equal(clusterNames.getInitialName("CD4 T", new Map()), "CD4 T");
});

test("names that differ only in case or whitespace count once", () => {
  assert.equal(clusterNames.countDistinctNames(["T", " t", "", " ", "B"]), 2);
});

test("computed columns are not dataset columns", () => {
  assert.deepEqual(["leiden", "cp_cluster", null].map(clusterNames.toDatasetColumn), ["leiden", undefined, undefined]);
});

const EVIDENCE = { cluster: "1", label: "unknown", best: "T", support: 0.47, runner_up: "B", runner_up_support: 0.45 };

test("a model's evidence gives shares of cells, and why no name is suggested", () => {
  const row = { ...EVIDENCE, probability: 0.5, reason: "two names are close", subtypes: "Treg 30%" };
  assert.deepEqual(clusterNames.describeEvidence(row), {
    heading: "Best guess: ",
    guesses: [
      { name: "T", support: "47%" },
      { name: "B", support: "45%" },
    ],
    details: ". Not suggested: two names are close. Counted as T: Treg 30%.",
  });
});

test("marker evidence gives scores, and omits a name without support", () => {
  const { guesses } = clusterNames.describeEvidence({ ...EVIDENCE, runner_up_support: 0, reason: "" });
  assert.deepEqual(guesses, [{ name: "T", support: "score 0.47" }]);
});

test("buildDownloadName replaces only the dataset's extension", () => {
  assert.equal(buildDownloadName("E8.5 cells.h5ad", "curated.csv"), "E8.5 cells_curated.csv");
  assert.equal(buildDownloadName("E8.5", "report.html"), "E8.5_report.html");
});
