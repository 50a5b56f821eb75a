// Lists an annotate layer's novel groups, and refits the model with the groups that the user names.

import * as viewer from "../cellxgene.js";
import { createActionForm } from "../controls/action_form.js";
import { createDisclosure, createLink, generateId, h } from "../dom.js";
import { formatQuantity } from "../format.js";
import { findUnusedName } from "../logic/names.js";
import { findRowsWithLabel } from "../logic/selection.js";
import { createTruncatedList } from "../views/truncated_list.js";
import { selectCountedRows } from "./row_selection.js";

const INITIAL_GROUP_COUNT = 4;
const MAX_NAME_LENGTH = 200;
const COLUMN_REQUEST = { column: "novel_group" };

/**
 * Creates the card. A read-only viewer gets the list without the form.
 * @param {Panel.App} app
 * @param {Api.AnnotateLayer} layer
 * @param {Api.NovelGroupRow[]} groups Largest first.
 * @param {() => void} onBaselineChange
 */
export function createNovelGroupsCard(app, layer, groups, onBaselineChange) {
  const { types, condition_key: conditionKey } = layer.annotation.read;
  // The keys have the layer's id, because another run may give the same group number to other cells.
  const draftKey = `cellplasticity: group names for ${layer.id}`;
  const refitKey = `cellplasticity: refit of ${layer.id}`;
  /** @type {Record<string, string>} */
  const names = JSON.parse(sessionStorage.getItem(draftKey) ?? "{}");
  const datalist = h(
    "datalist",
    { id: generateId() },
    types.map((value) => h("option", { value })),
  );
  const colourByGroup = () => app.colourByLayerColumn(layer.name, COLUMN_REQUEST);

  /** @param {string} group */
  async function selectGroup(group) {
    await colourByGroup();
    await selectCountedRows(app, findRowsWithLabel(await viewer.readColumn(layer.columns.novel_group), group));
  }

  /** @param {string} layerName */
  function showLayer(layerName) {
    app.baselineName = layerName;
    onBaselineChange();
  }

  /** @param {string} group */
  function createNameInput(group) {
    const input = h("input", {
      type: "text",
      list: datalist.id,
      maxlength: MAX_NAME_LENGTH,
      value: names[group] ?? "",
      placeholder: "Name",
      "aria-label": `Name of ${group}`,
    });
    input.addEventListener("input", () => {
      names[group] = input.value;
      sessionStorage.setItem(draftKey, JSON.stringify(names));
    });
    return input;
  }

  /** @param {Api.NovelGroupRow} row */
  function createGroupItem({ group, n_cells: cellCount, nearest_type: nearestType, markers, condition }) {
    const selectLink = createLink(group, () => app.runAction(() => selectGroup(group)), { title: "Select its cells" });
    const size = h("span.cp-grow", {}, formatQuantity(cellCount, "cell"), conditionKey && `, most in ${condition}`);
    return h(
      "li",
      {},
      h("div.cp-row", {}, selectLink, size, !app.status.read_only && createNameInput(group)),
      h("p.cp-hint", {}, h("em", {}, markers || "No marker"), `. Nearest type: ${nearestType}`),
    );
  }

  async function submitNames() {
    const name = findUnusedName("refit", "", (name) => app.findLayer(name) ?? app.findLayer(`${name}_labels`));
    const refitName = await app.runJob("review/novel_groups", { layer: layer.name, layer_id: layer.id, names, name });
    if (!refitName) return;
    localStorage.setItem(refitKey, app.findLayer(refitName)?.id ?? "");
    if (viewer.hasSelection()) await viewer.selectRows(null);
    showLayer(refitName);
    app.showMessage(`The layer ${refitName} has the named types. The layer ${layer.name} is kept.`);
  }

  const refit = app.layers.find(({ id }) => id === localStorage.getItem(refitKey));
  const list = createTruncatedList(groups, (rows) => h("ul.cp-layers.cp-clusters", {}, rows.map(createGroupItem)), {
    visibleRowCount: INITIAL_GROUP_COUNT,
  });
  const content = [
    h(
      "p.cp-hint",
      {},
      "Similar cells that match no known type, and are in no Phc. ",
      createLink("Colour by group", () => app.runAction(colourByGroup)),
    ),
    refit &&
      h(
        "p",
        {},
        "You have named some. ",
        createLink(`Show ${refit.name}`, () => showLayer(refit.name)),
      ),
    app.status.read_only ? list : createActionForm(app, "Name and refit", [list, datalist], submitNames).element,
  ];
  return createDisclosure(formatQuantity(groups.length, "novel group"), content, { id: "cp-novel-groups", open: true });
}
