// The entry point, which runs before cellxgene's script. It wraps `fetch`, and imports the panel dynamically because
// cellxgene injects only classic scripts.

(() => {
  const originalFetch = window.fetch;
  const apiRoot = `${location.origin}${location.pathname}api/`;
  /** @type {string | undefined} */
  let datasetId;

  // API requests carry the id of the dataset that this page loaded, so that a server with another one rejects them.
  window.fetch = async (resource, options) => {
    if (resource instanceof Request) return originalFetch(resource, options);
    let url = new URL(resource, location.href).href;
    if (!url.startsWith(apiRoot)) return originalFetch(resource, options);
    if (datasetId) url += `${url.includes("?") ? "&" : "?"}cp_dataset=${datasetId}`;
    // The stock gateway drops form-encoded bodies, which cellxgene uses for long gene sets.
    if (options?.method === "POST" && url.startsWith(`${apiRoot}v0.2/summarize/var`)) {
      const headers = new Headers(options.headers);
      headers.set("Content-Type", "text/plain");
      options = { ...options, headers };
    }
    // After Back or Forward, the HTTP cache would return outdated labels.
    const response = await originalFetch(url, { ...options, cache: "no-store" });
    if (!datasetId && response.ok && url.endsWith("v0.2/schema")) {
      datasetId = (await response.clone().json()).schema.dataset;
    }
    if (response.status === 409) {
      /** @type {Api.ErrorResponse} */
      const { code, error } = await response.clone().json();
      if (code === "other_dataset") dispatchEvent(new CustomEvent("cp-other-dataset", { detail: error }));
    }
    return response;
  };
})();

import("./panel.js");
