// HTTP transport. URLs are resolved relative to this module, so they work under any URL prefix.

import { ApiError } from "./errors.js";

const API_ROOT = new URL("../", import.meta.url);
const SIGNED_OUT_MESSAGE = "You are no longer signed in. Reload the page to sign in again.";

/**
 * A template tag that percent-encodes each substitution, as in encodePath`layers/${name}/show`.
 * @param {TemplateStringsArray} literals
 * @param {...(string | number)} segments
 */
export const encodePath = (literals, ...segments) => String.raw({ raw: literals }, ...segments.map(encodeURIComponent));

/**
 * Returns the URL of an API path. Query values that are null, undefined or "" are omitted.
 * @param {string} path
 * @param {Api.Query} query
 */
export function buildUrl(path, query = {}) {
  const url = new URL(path, API_ROOT);
  for (const [key, value] of Object.entries(query)) {
    if (value !== undefined && value !== null && value !== "") url.searchParams.set(key, String(value));
  }
  return url;
}

/**
 * @param {Response} response
 * @param {string} mediaType
 */
const hasMediaType = (response, mediaType) => response.headers.get("Content-Type")?.startsWith(mediaType);

/**
 * Returns the `ApiError` of an unsuccessful response, worded for a person at the page.
 * @param {Response} response
 */
export async function readError(response) {
  if (response.status === 401) return new ApiError(SIGNED_OUT_MESSAGE, 401, "unauthorized");
  // A gateway responds with its own HTML page while the viewer is stopped or starting.
  if (!hasMediaType(response, "application/json")) {
    return new ApiError(`The viewer is not running (status ${response.status}). Reload the page.`, 0);
  }
  /** @type {Api.ErrorResponse & {message?: string}} */
  const { error, plain, message, code, can_overwrite: canOverwrite } = await response.json();
  return new ApiError(plain ?? message ?? error, response.status, code, canOverwrite);
}

/**
 * @param {URL} url
 * @param {RequestInit} [options]
 */
async function sendRequest(url, options) {
  const response = await fetch(url, { cache: "no-store", ...options }).catch(() => {
    throw new ApiError("The server cannot be reached. Is it still running?", 0);
  });
  if (!response.ok || hasMediaType(response, "text/html")) throw await readError(response);
  return response;
}

/**
 * Sends a GET request and parses the JSON response. Rejects with an `ApiError`.
 * @template T
 * @param {string} path
 * @param {Api.Query} [query]
 * @returns {Promise<T>}
 */
export const getJson = async (path, query) => (await sendRequest(buildUrl(path, query))).json();

/**
 * Sends a GET request and resolves to the response body.
 * @param {string} path
 * @param {Api.Query} [query]
 * @param {{signal?: AbortSignal, onProgress?: Panel.TransferListener}} options
 */
export async function getBlob(path, query, { signal, onProgress } = {}) {
  const { body, headers } = await sendRequest(buildUrl(path, query), { signal });
  // The length of a compressed response does not count the decoded bytes.
  const totalBytes = headers.has("Content-Encoding") ? null : Number(headers.get("Content-Length")) || null;
  let receivedBytes = 0;
  const byteCounter = new TransformStream({
    transform(chunk, controller) {
      receivedBytes += chunk.byteLength;
      onProgress?.(receivedBytes, totalBytes);
      controller.enqueue(chunk);
    },
  });
  return new Response(body?.pipeThrough(byteCounter), { headers }).blob().catch(() => {
    throw new ApiError("The download was interrupted. Try again.", 0);
  });
}

/**
 * Sends `body` as JSON and parses the JSON response. Rejects with an `ApiError`.
 * @template T
 * @param {string} path
 * @param {object} body
 * @returns {Promise<T>}
 */
export async function postJson(path, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await sendRequest(buildUrl(path), options)).json();
}
