import assert from "node:assert/strict";
import { test } from "node:test";
import * as options from "../../server/cellplasticity_server/static/logic/figure_options.js";

const items = new Map();
const storage = { getItem: items.get.bind(items), setItem: items.set.bind(items) };
Object.defineProperty(globalThis, "localStorage", { value: storage });

test("options are kept for the 100 most recently saved figures", () => {
  for (let index = 0; index < 100; index += 1) options.saveFigureOptions(`figure ${index}`, { type: String(index) });
  options.saveFigureOptions("figure 0", { genes: ["A", "B"] });
  options.saveFigureOptions("figure 100", {});
  assert.deepEqual(options.toFigureQuery(options.loadFigureOptions("figure 0")), { genes: "A, B" });
  assert.deepEqual(options.loadFigureOptions("figure 1"), {});
  assert.deepEqual(options.loadFigureOptions("figure 2"), { type: "2" });
});
