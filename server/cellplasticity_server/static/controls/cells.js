// Controls that select cells.

import * as viewer from "../cellxgene.js";
import { createButton, createSelect, dispatchChange, generateId, h, setChildren, setOptions } from "../dom.js";
import { formatCount } from "../format.js";
import { deduplicate } from "../logic/arrays.js";
import { findRowsWithLabel } from "../logic/selection.js";

const MAX_LEVELS = 300;

/**
 * Creates a control that selects all cells, the viewer's selection, or the cells with one level of a column.
 * With `followsSelection`, it switches from "All" to "Selected" when the user selects cells.
 * @param {Panel.App} app
 * @returns {Panel.Control<Api.CellSelection>}
 */
export function createCellSelector(app, { followsSelection = false } = {}) {
  const radioGroupName = generateId();
  const [allRadio, selectedRadio, groupRadio, previousRadio] = ["all", "selected", "group", "as before"].map((value) =>
    h("input", { type: "radio", name: radioGroupName, value, checked: value === "all", onchange: refresh }),
  );
  const selectedText = h("span");
  const selectedLabel = h("label.cp-choice", {}, selectedRadio, selectedText);
  const previousLabel = h("label.cp-choice", { hidden: true }, previousRadio, "As before");
  // The options are also refreshed on focus, in case the user has added a column.
  const columnSelect = createSelect([], null, { "aria-label": "Column", onchange: refresh, onfocus: refresh });
  const levelSelect = createSelect([], null, { "aria-label": "Value" });
  const groupRow = h("div.cp-row", {}, columnSelect, levelSelect);
  let hadSelection = false;
  /** @type {Api.CellSelection | undefined} */
  let previousValue;

  // The status has the levels of the dataset's columns. Editable and computed columns are read from cellxgene.
  const listDatasetColumns = () => app.status.columns.filter(({ levels }) => levels && levels.length > 1);
  const findDatasetLevels = () => listDatasetColumns().find(({ name }) => name === columnSelect.value)?.levels;

  /** @param {string} columnName */
  async function readViewerLevels(columnName) {
    const labels = Array.from(await viewer.readColumn(columnName), String);
    return deduplicate(labels).sort().slice(0, MAX_LEVELS);
  }

  async function refresh() {
    const datasetColumnNames = listDatasetColumns().map(({ name }) => name);
    setOptions(columnSelect, deduplicate([...datasetColumnNames, ...viewer.listCategoricalColumns()]));
    groupRadio.disabled = !columnSelect.value;
    groupRow.hidden = !groupRadio.checked;
    if (!groupRadio.checked) return;
    const columnName = columnSelect.value;
    const levels = findDatasetLevels() ?? (await readViewerLevels(columnName));
    if (columnName === columnSelect.value) setOptions(levelSelect, levels);
  }

  function syncWithSelection() {
    const hasSelection = viewer.hasSelection();
    setChildren(selectedText, hasSelection ? `Selected (${formatCount(viewer.countSelectedCells())})` : "Selected");
    selectedRadio.disabled = !hasSelection;
    selectedLabel.title = hasSelection ? "" : "Lasso some cells, or tick labels in the left sidebar.";
    if (hasSelection && !hadSelection && followsSelection && allRadio.checked) selectedRadio.checked = true;
    if (!hasSelection && selectedRadio.checked) allRadio.checked = true;
    hadSelection = hasSelection;
  }

  async function getValue() {
    if (selectedRadio.checked) return viewer.getSelectedRows();
    if (!groupRadio.checked) return previousRadio.checked ? previousValue : undefined;
    if (findDatasetLevels()) return { [columnSelect.value]: [levelSelect.value] };
    return findRowsWithLabel(await viewer.readColumn(columnSelect.value), levelSelect.value);
  }

  /** @param {Api.CellSelection} cells */
  function setValue(cells) {
    previousValue = cells;
    previousLabel.hidden = false;
    previousRadio.checked = true;
  }

  const radioGroup = h(
    "div.cp-row",
    { role: "radiogroup", "aria-label": "Cells" },
    h("label.cp-choice", {}, allRadio, "All"),
    selectedLabel,
    h("label.cp-choice", {}, groupRadio, "A group"),
    previousLabel,
  );
  viewer.onSelectionChange(syncWithSelection);
  syncWithSelection();
  refresh();
  return { element: h("div", {}, radioGroup, groupRow), getValue, setValue, refresh };
}

/**
 * Creates a control that selects a trajectory's root: one of `types`, or the central cell of the selection.
 * @param {Panel.App} app
 * @param {string[]} types
 * @returns {Panel.Control<string>}
 */
export function createRootSelector(app, types) {
  /** @type {Panel.SelectOption[]} */
  const options = [["", "None"], ...types];
  const select = createSelect(options, "");

  /** @param {string} root */
  function setValue(root) {
    const label = root.startsWith("row:") ? "The middle of the selection" : root;
    setOptions(select, types.includes(root) ? options : [...options, [root, label]], root);
  }

  async function setFromSelection() {
    if (!viewer.hasSelection() || !viewer.countSelectedCells()) throw new Error("Lasso the earliest cells first.");
    setValue(`row:${await viewer.findCentralSelectedRow()}`);
    dispatchChange(select);
  }

  const selectionButton = createButton("From the selection", () => app.runAction(setFromSelection));
  return { element: h("div.cp-row", {}, select, selectionButton), getValue: () => select.value || undefined, setValue };
}
