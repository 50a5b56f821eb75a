// Filters the dataset table as the user types. Enter submits the form, so the server filters and the URL is shareable.

const searchInput = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const countLabel = /** @type {HTMLElement} */ (document.getElementById("count"));
/**
 * A server-filtered page has only the matching rows, so the first edit loads all rows.
 * @type {Promise<void> | undefined}
 */
let allRowsRequest;

async function loadAllRows() {
  const html = await (await fetch(location.pathname)).text();
  const tableBody = new DOMParser().parseFromString(html, "text/html").querySelector("#datasets tbody");
  if (!tableBody) throw new Error("The response has no dataset table.");
  document.querySelector("#datasets tbody")?.replaceWith(tableBody);
}

searchInput.addEventListener("input", async () => {
  if (searchInput.defaultValue) allRowsRequest ??= loadAllRows().catch(() => searchInput.form?.submit());
  await allRowsRequest;
  const terms = searchInput.value.toLowerCase().split(/\s+/);
  const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("#datasets tr[data-text]")]);
  for (const row of rows) row.hidden = !terms.every((term) => row.dataset.text?.includes(term));
  const visibleCount = rows.filter((row) => !row.hidden).length;
  countLabel.textContent = `${visibleCount.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
});
