// The checklist of a portal's schema, with a form for each field that the dataset lacks.

import { createResourceSelector } from "../controls/resources.js";
import { createAsyncRenderer, createButton, createSelect, generateId, h, setChildren } from "../dom.js";
import { formatQuantity } from "../format.js";
import { fetchChecklist, fetchColumnLevels, saveField } from "./curation_api.js";

/** @type {Panel.SelectOption[]} */
const PORTALS = [
  ["", "Choose a portal…"],
  ["cellxgene", "CELLxGENE"],
  ["cap", "Cell Annotation Platform"],
];
const TERMS_VIEW_ITEMS = ["terms", "evidence"];

/**
 * Creates the form of one field: a value for all cells, or a column and a value for each of its levels.
 * @param {string} title
 * @param {Api.SchemaField} field
 * @param {string[]} columns
 * @param {(source: Api.FieldSource | null) => unknown} onSave
 */
function createFieldForm(title, { choices, example, is_per_cell: isPerCell, source }, columns, onSave) {
  const [datalistId, inputsContainer] = [generateId(), h("div")];
  const renderAsync = createAsyncRenderer(inputsContainer);
  /** @type {Panel.SelectOption[]} */
  const columnOptions = columns.map((column) => [column, `By ${column}`]);
  const columnSelect = createSelect([["", "The same for all cells"], ...columnOptions], source?.column, {
    "aria-label": `Source of ${title}`,
    onchange: showInputs,
  });
  /** @type {Map<string, HTMLInputElement>} */
  let inputs = new Map();

  /** @param {string[]} levels The level "" stands for all cells. */
  function createInputs(levels) {
    const values = { "": source?.value, ...(columnSelect.value === source?.column && source.values) };
    const savedValues = new Map(Object.entries(values));
    inputs = new Map(
      levels.map((level) => [
        level,
        h("input.cp-grow", { list: datalistId, value: savedValues.get(level) ?? level, "aria-label": level || title }),
      ]),
    );
    return [...inputs].map(([level, input]) => h("label.cp-row", {}, level && h("span.cp-name", {}, level), input));
  }

  function showInputs() {
    return renderAsync(async () => (columnSelect.value ? fetchColumnLevels(columnSelect.value) : [""]), createInputs);
  }

  /** @param {Event} event */
  function submitForm(event) {
    event.preventDefault();
    const values = Object.fromEntries([...inputs].map(([level, input]) => [level, input.value.trim()]));
    if (columnSelect.value) onSave({ column: columnSelect.value, values });
    else onSave(values[""] ? { value: values[""] } : null);
  }

  showInputs();
  const options = choices.map((value) => h("option", { value }));
  const accepted = [choices.length > 0 && "one from the list", example].filter(Boolean).join(", or ");
  return h(
    "form.cp-details",
    { onsubmit: submitForm },
    isPerCell && h("div.cp-row", {}, columnSelect),
    inputsContainer,
    h("datalist", { id: datalistId }, options),
    h("div.cp-row", {}, h("span.cp-grow.cp-hint", {}, `Give ${accepted}.`), h("button.cp-button", {}, "Save")),
  );
}

/**
 * Creates the checklist of the Finish view.
 * @param {Panel.App} app
 * @param {import("./curation.js").Curation} curation
 * @param {() => Api.Query} getMergeOptions
 * @param {(portalOptions: Api.Query) => unknown} onDownload
 */
export function createChecklist(app, curation, getMergeOptions, onDownload) {
  const listContainer = h("div");
  const renderAsync = createAsyncRenderer(listContainer);
  const portalSelect = createSelect(PORTALS, "", { "aria-label": "Portal", onchange: refresh });
  const geneTableSelector = createResourceSelector(app, "table", { emptyLabel: "No table of ids" });
  geneTableSelector.element.addEventListener("change", refresh);
  /** @type {string | null} */
  let expandedName = null;

  const getPortalOptions = () => ({ portal: portalSelect.value, gene_ids: geneTableSelector.getValue() });

  /**
   * @param {Api.ChecklistItem} item
   * @param {string[]} columns
   */
  function createEditor({ name, title, field }, columns) {
    if (name === "genes") {
      geneTableSelector.refresh();
      return h("div.cp-details", {}, geneTableSelector.element);
    }
    if (!field) return h("p.cp-details.cp-hint", {}, "Give these in the Terms view, under each label.");
    return createFieldForm(title, field, columns, (source) =>
      app.runAction(async () => {
        await saveField(name, source);
        expandedName = null;
        await refresh();
      }),
    );
  }

  /** @param {Api.Checklist} checklist */
  function createList({ items, columns }) {
    const list = h("ul.cp-layers.cp-checklist");

    /** @param {Api.ChecklistItem} item */
    function createItem(item) {
      const { name, title, status, detail, field } = item;
      const hasEditor = curation.isEditable && Boolean(field || name === "genes" || TERMS_VIEW_ITEMS.includes(name));
      function toggleItem() {
        expandedName = name === expandedName ? null : name;
        setChildren(list, items.map(createItem));
      }
      const toggleButton = h(
        "button.cp-layer-name",
        { disabled: !hasEditor, "aria-expanded": name === expandedName, "data-key": name, onclick: toggleItem },
        h("strong", {}, title),
        h("small", {}, detail),
      );
      const badge =
        status === "ok" ? h("span.cp-badge.cp-decided", {}, "✓") : h("span.cp-badge.cp-warning", {}, status);
      return h(
        "li",
        {},
        h("div.cp-row", {}, toggleButton, badge),
        name === expandedName && createEditor(item, columns),
      );
    }

    const openCount = items.filter(({ status }) => status !== "ok").length;
    const summary = openCount ? `${formatQuantity(openCount, "item")} to supply.` : "Ready for the portal's validator.";
    const downloadButton =
      !app.status.read_only &&
      createButton("Download for the portal", () => onDownload(getPortalOptions()), {
        disabled: items.some(({ status }) => status === "invalid"),
      });
    return [
      h("div.cp-row", {}, h("span.cp-grow.cp-hint", { role: "status" }, summary), downloadButton),
      setChildren(list, items.map(createItem)),
    ];
  }

  function refresh() {
    return renderAsync(
      async () => (portalSelect.value ? fetchChecklist({ ...getMergeOptions(), ...getPortalOptions() }) : null),
      (checklist) => checklist && createList(checklist),
    );
  }

  const header = h("div.cp-row", {}, h("span.cp-grow", {}, "Checklist for submission"), portalSelect);
  return { element: h("div", {}, header, listContainer), refresh };
}
