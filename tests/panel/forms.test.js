import assert from "node:assert/strict";
import { test } from "node:test";
import * as forms from "../../server/cellplasticity_server/static/logic/forms.js";
import { asComplete, buildQuestion } from "./fixtures.js";

const SCHEMA = {
  properties: { name: {}, seed: {}, method: {}, genes: {}, alpha: {}, sample_key: {}, overwrite: {}, internal: {} },
  required: ["alpha"],
};

test("resolveSchema follows a reference inside a nullable union", () => {
  const rootSchema = { $defs: { Count: { type: "integer", minimum: 1, default: 5 } } };
  const property = { anyOf: [{ $ref: "#/$defs/Count" }, { type: "null" }], default: 2 };
  const { type, minimum, default: defaultValue, anyOf } = forms.resolveSchema(property, rootSchema);
  assert.deepEqual([type, minimum, defaultValue, anyOf], ["integer", 1, 2, undefined]);
});

test("resolveSchema preserves a union of two types", () => {
  const property = { anyOf: [{ type: "string" }, { type: "number" }, { type: "null" }] };
  assert.equal(forms.resolveSchema(property, {}), property);
});

/** @type {[description: string, text: string, schema: Api.JsonSchema, expected: unknown][]} */
const PARSING_CASES = [
  ["parses JSON", '{"a": [1]}', {}, { a: [1] }],
  ["splits numbers at any separator", "1, 2;3 4", { items: { type: "number" } }, ["1", "2", "3", "4"]],
  ["splits names only at commas", "T cell , B", { items: { type: "string" } }, ["T cell", "B"]],
  ["does not split a list with a kind", "A, B", { items: { type: "string" }, "x-kind": "names" }, "A, B"],
  ["converts a number in a union", "2.5", { anyOf: [{ type: "number" }, { type: "string" }] }, 2.5],
  ["preserves a keyword in a union", "auto", { anyOf: [{ type: "number" }, { type: "string" }] }, "auto"],
];
for (const [description, text, schema, expected] of PARSING_CASES) {
  test(`parseCompositeValue ${description}`, () => assert.deepEqual(forms.parseCompositeValue(text, schema), expected));
}

test("nested lists are separated by semicolons in a text input", () => {
  assert.deepEqual(
    [
      3,
      [1, 2],
      [
        [1, 2],
        [3, 4],
      ],
    ].map(forms.formatInputValue),
    ["3", "1, 2", "1,2; 3,4"],
  );
});

test("only time, sample and donor parameters accept continuous columns", () => {
  const columns = [
    { name: "age", levels: null },
    { name: "sex", levels: ["f", "m"] },
    { name: "cp_pred", levels: null },
  ];
  assert.deepEqual(forms.listEligibleColumns(columns, "condition_key"), ["sex", "cp_pred"]);
  assert.deepEqual(forms.listEligibleColumns(columns, "time_key"), ["age", "sex", "cp_pred"]);
});

test("a layer's question has matching fixed values and satisfied requirements", () => {
  const questions = [
    buildQuestion({ annotator: "gsea" }),
    buildQuestion({ fixed: { mode: "hybrids" } }),
    buildQuestion({ required: ["genes"] }),
    buildQuestion({ fixed: { mode: "types" }, required: ["genes|gene_sets"] }),
  ];
  const parameters = { mode: "types", genes: null, gene_sets: "sets.gmt" };
  assert.equal(forms.findQuestionForLayer(questions, asComplete({ annotator: "de", parameters })), questions[3]);
});

test("a form omits fixed, hidden and inherited parameters", () => {
  const { fieldNames } = forms.planFormFields(buildQuestion({ fixed: { method: "t" }, hides: ["internal"] }), SCHEMA);
  assert.deepEqual(fieldNames, ["name", "seed", "genes", "alpha"]);
});

test("the annotate form includes the design parameters", () => {
  assert.ok(forms.planFormFields(buildQuestion({ annotator: "annotate" }), SCHEMA).fieldNames.includes("sample_key"));
});

test("the seed and the layer name are the last advanced fields", () => {
  const { advancedNames } = forms.planFormFields(buildQuestion({ asks: ["genes"] }), SCHEMA);
  assert.deepEqual(advancedNames, ["method", "alpha", "internal", "seed", "name"]);
});

test("the first alternative of a requirement is marked as required", () => {
  const { requiredNames } = forms.planFormFields(buildQuestion({ required: ["genes|method"] }), SCHEMA);
  assert.deepEqual(requiredNames, ["genes", "alpha"]);
});

test("the visibility wildcard matches any value that is set", () => {
  const results = [0, "a", null, undefined].map((value) => forms.isFieldVisible({ key: ["*"] }, () => value));
  assert.deepEqual(results, [true, true, false, false]);
});

test("a field is hidden unless all of its conditions hold", () => {
  assert.equal(
    forms.isFieldVisible({ first: ["a"], second: ["a", "b"] }, () => "a"),
    true,
  );
  assert.equal(
    forms.isFieldVisible({ first: ["a"], second: ["a", "b"] }, () => "b"),
    false,
  );
});

test("any alternative satisfies a requirement", () => {
  assert.equal(forms.findMissingParameter(["genes|gene_sets"], { gene_sets: "sets.gmt" }), undefined);
  assert.equal(forms.findMissingParameter(["seed", "genes|gene_sets"], { seed: 0 }), "genes");
});

test("an edit sends changed values, and null for cleared or inherited ones", () => {
  const initialValues = { genes: ["A"], alpha: 0.05, seed: 1 };
  const values = { genes: ["A"], alpha: 0.01, seed: undefined };
  assert.deepEqual(forms.buildEditRequest(initialValues, values, ["control"]), {
    control: null,
    alpha: 0.01,
    seed: null,
  });
});
