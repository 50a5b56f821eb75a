// A dialog for any table of a layer. The server does the paging, sorting and filtering.

import * as api from "../api.js";
import {
  createAsyncRenderer,
  createButton,
  createDefinitionList,
  createDisclosure,
  createSelect,
  createTable,
  h,
  openDialog,
  setChildren,
} from "../dom.js";
import { downloadFile } from "../downloads.js";
import { formatCount, formatValue } from "../format.js";
import { formatLayerLabel } from "../logic/layers.js";
import { debounce } from "../timing.js";
import { createGeneActionButtons, createGeneCountSelect, openTopGenesDialog } from "./genes.js";

/** @typedef {import("./genes.js").TableFilter & {sort: string, descending: boolean}} TableView */

const PAGE_SIZE = 50;
const MAX_FILTERS = 4;
const SEARCH_DEBOUNCE_MS = 250;

/** @param {Api.TableColumn[]} columns */
function createColumnGlossary(columns) {
  /** @type {[string, string][]} */
  const entries = columns.filter(({ meaning }) => meaning).map(({ title, meaning }) => [title, meaning]);
  return entries.length > 0 && createDisclosure("What the columns mean", createDefinitionList(entries));
}

/**
 * Opens a table in a dialog.
 * @param {Panel.App} app
 * @param {Api.Layer} layer
 * @param {string} tableName
 */
export function openTableDialog(app, layer, tableName) {
  const tableTitle = layer.table_titles[tableName];
  const [pageContainer, glossaryContainer] = [h("div.cp-table-page"), h("div")];
  const [filterContainer, geneActionContainer] = [h("span.cp-row"), h("span.cp-row")];
  const renderAsync = createAsyncRenderer(pageContainer);
  /** @type {TableView} */
  const view = { search: "", sort: "", descending: false, where: {} };
  let offset = 0;
  let hasColumnControls = false;

  const buildQuery = () => ({ ...view, where: JSON.stringify(view.where) });
  const closeDialog = () => dialog.close();

  /** @param {Partial<TableView>} changes */
  function loadPage(changes, pageOffset = 0) {
    Object.assign(view, changes);
    offset = pageOffset;
    const query = { ...buildQuery(), offset, limit: PAGE_SIZE };
    renderAsync(() => api.fetchTablePage(layer.name, tableName, query), renderPage);
  }

  /** @param {Api.TableColumn} column */
  function createSortableHeader({ name, numeric, title, meaning }) {
    const isSorted = view.sort === name;
    const sortOrder = isSorted ? (view.descending ? "descending" : "ascending") : null;
    const sortButton = createButton(title, () => loadPage({ sort: name, descending: isSorted && !view.descending }), {
      variant: "quiet",
      title: meaning,
      allowsRepeat: true,
      "data-key": `sort ${name}`,
    });
    return h(numeric ? "th.cp-number" : "th", { scope: "col", "aria-sort": sortOrder }, sortButton);
  }

  /** @param {Api.TableColumn} column */
  const createFilterSelect = ({ name, levels = [], title }) =>
    createSelect([["", `${title}: any`], ...levels], "", {
      "aria-label": title,
      onchange: ({ target }) => loadPage({ where: { ...view.where, [name]: target.value || undefined } }),
    });

  /** @param {string[]} columnNames */
  function createGeneControls(columnNames) {
    if (!columnNames.includes("gene")) return null;
    if (columnNames.includes("significant")) {
      const openTopGenes = () => openTopGenesDialog(app, layer, tableName, { filter: view, onDone: closeDialog });
      return createButton("Top genes…", () => app.runAction(openTopGenes));
    }
    const countSelect = createGeneCountSelect();
    const getGeneList = async () => ({
      name: [tableTitle, ...Object.values(view.where).filter(Boolean)].join(", "),
      genes: await api.fetchTableGenes(layer.name, tableName, { ...buildQuery(), limit: countSelect.value }),
    });
    return [countSelect, createGeneActionButtons(app, getGeneList, closeDialog)];
  }

  /** @param {Api.TableColumn[]} columns */
  function renderColumnControls(columns) {
    const filterColumns = columns.filter(({ levels }) => levels && levels.length > 1).slice(0, MAX_FILTERS);
    setChildren(filterContainer, filterColumns.map(createFilterSelect));
    setChildren(glossaryContainer, createColumnGlossary(columns));
    setChildren(geneActionContainer, createGeneControls(columns.map(({ name }) => name)));
  }

  /** @param {Api.TablePage} page */
  function renderPage({ columns, rows, total }) {
    if (!hasColumnControls) renderColumnControls(columns);
    hasColumnControls = true;
    const bodyRows = rows.map((row) =>
      columns.map(({ name, numeric }) =>
        h(numeric ? "td.cp-number" : "td", { title: row[name] }, formatValue(row[name])),
      ),
    );
    /**
     * @param {string} label
     * @param {number} pageOffset
     */
    const createPageButton = (label, pageOffset) =>
      createButton(label, () => loadPage({}, pageOffset), {
        disabled: pageOffset < 0 || pageOffset >= total,
        "data-key": label,
        allowsRepeat: true,
      });
    const rangeText = total
      ? `Rows ${formatCount(offset + 1)} to ${formatCount(offset + rows.length)} of ${formatCount(total)}`
      : "No rows match.";
    return [
      h("div.cp-scroll", { tabindex: 0 }, createTable(columns.map(createSortableHeader), bodyRows)),
      h(
        "div.cp-row",
        {},
        h("span.cp-grow", { role: "status" }, rangeText),
        createPageButton("Previous", offset - PAGE_SIZE),
        createPageButton("Next", offset + PAGE_SIZE),
      ),
    ];
  }

  function downloadTable() {
    const query = { ...buildQuery(), format: "csv" };
    return downloadFile(app, `${layer.name}_${tableName}.csv`, api.getTablePath(layer.name, tableName), query);
  }

  const searchInput = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the table",
    autofocus: true,
  });
  searchInput.oninput = debounce(() => loadPage({ search: searchInput.value }), SEARCH_DEBOUNCE_MS);
  const toolbar = h(
    "div.cp-row.cp-wrap",
    {},
    searchInput,
    filterContainer,
    h("span.cp-grow"),
    geneActionContainer,
    createButton("CSV", () => app.runAction(downloadTable), { "aria-label": "Download as CSV" }),
  );
  const content = [toolbar, pageContainer, glossaryContainer];
  const dialog = openDialog(`${formatLayerLabel(layer)}: ${tableTitle}`, content, { isWide: true });
  loadPage({});
}
