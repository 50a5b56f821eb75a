import assert from "node:assert/strict";
import { test } from "node:test";
import { buildUrl, encodePath, getBlob, getJson } from "../../server/cellplasticity_server/static/http.js";

test("encodePath escapes substitutions but not the literal path", () => {
  assert.equal(encodePath`layers/${"a/b c"}/show`, "layers/a%2Fb%20c/show");
});

test("buildUrl omits empty query values but not zero or false", () => {
  const query = { search: "", level: null, sort: undefined, offset: 0, descending: false };
  assert.equal(buildUrl("phc", query).search, "?offset=0&descending=false");
});

test("an API error has the plain message, the status and the code", async (context) => {
  const body = { error: "name= is in use.", plain: "The name is in use.", code: "name_in_use" };
  context.mock.method(globalThis, "fetch", async () => Response.json(body, { status: 409 }));
  await assert.rejects(getJson("status"), { message: body.plain, status: 409, code: body.code });
});

test("a gateway's HTML page is reported as a stopped viewer", async (context) => {
  const page = new Response("Loading", { headers: { "Content-Type": "text/html" } });
  context.mock.method(globalThis, "fetch", async () => page);
  await assert.rejects(getJson("status"), /The viewer is not running \(status 200\)/);
});

test("a network failure is reported as an unreachable server", async (context) => {
  context.mock.method(globalThis, "fetch", () => Promise.reject(new TypeError("Failed to fetch")));
  await assert.rejects(getJson("status"), /cannot be reached/);
});

test("a rejected token is reported without the Authorization header", async (context) => {
  const body = { error: "Send it as `Authorization: Bearer TOKEN`." };
  context.mock.method(globalThis, "fetch", async () => Response.json(body, { status: 401 }));
  await assert.rejects(getJson("status"), { message: /^You are no longer signed in\. Reload/ });
});

/** @type {[string, Record<string, string>, number | null][]} */
const LENGTH_CASES = [
  ["a known length", { "Content-Length": "5" }, 5],
  ["an unknown length", {}, null],
  ["a compressed length", { "Content-Length": "4", "Content-Encoding": "gzip" }, null],
];
for (const [description, headers, expectedTotal] of LENGTH_CASES) {
  test(`getBlob reports the progress of a response with ${description}`, async (context) => {
    const body = new ReadableStream({
      start(controller) {
        for (const text of ["ab", "cde"]) controller.enqueue(new TextEncoder().encode(text));
        controller.close();
      },
    });
    const response = new Response(body, { headers: { "Content-Type": "text/csv", ...headers } });
    context.mock.method(globalThis, "fetch", async () => response);
    /** @type {unknown[][]} */
    const reports = [];
    const blob = await getBlob("table", {}, { onProgress: (...report) => reports.push(report) });
    assert.deepEqual(reports.flat(), [2, expectedTotal, 5, expectedTotal]);
    assert.deepEqual([blob.type, await blob.text()], ["text/csv", "abcde"]);
  });
}

test("getBlob rejects a body that ends early", async (context) => {
  const body = new ReadableStream({ pull: (controller) => controller.error(new TypeError("network error")) });
  context.mock.method(globalThis, "fetch", async () => new Response(body));
  await assert.rejects(getBlob("table"), /interrupted/);
});
