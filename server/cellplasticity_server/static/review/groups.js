// The list of cell groups to review, with each group's evidence and its accept, keep and relabel actions.

import * as api from "../api.js";
import * as viewer from "../cellxgene.js";
import {
  createAsyncRenderer,
  createButton,
  createLink,
  createNumberHeader,
  createTable,
  h,
  setChildren,
} from "../dom.js";
import { downloadFile } from "../downloads.js";
import { formatCount, formatQuantity } from "../format.js";
import { formatAccentColour } from "../logic/colours.js";
import {
  describeGroupProgress,
  describeReviewProgress,
  formatGroupEvidence,
  formatGroupTitle,
  GROUP_KINDS,
  selectRowsToDecide,
} from "../logic/review.js";
import { saveTerms } from "./curation_api.js";
import { createRelabelForm } from "./relabel_form.js";

/** @typedef {import("../logic/review.js").CuratedLabels} CuratedLabels */

const INITIAL_GROUP_COUNT = 20;
const GROUP_COUNT_INCREMENT = 100;
const MAX_MARKER_OPACITY = 0.35;

/** @param {Api.GroupMarkers} markers */
function createMarkerTable({ sides, genes }) {
  const isFirstSideTheGroup = genes.every((gene) => gene.first === gene.group);
  const rows = genes.map((gene) => {
    const values = isFirstSideTheGroup ? [gene.group, gene.second] : [gene.first, gene.group, gene.second];
    const [min, max] = [Math.min(...values), Math.max(...values)];
    const cells = values.map((value) => {
      const background = formatAccentColour((MAX_MARKER_OPACITY * (value - min)) / (max - min || 1));
      return h("td.cp-number", { style: { background } }, value.toFixed(1));
    });
    return [h("th", { scope: "row" }, gene.gene), ...cells];
  });
  const headers = isFirstSideTheGroup ? sides : [sides[0], "these cells", sides[1]];
  return createTable(["Mean log expression", ...headers.map(createNumberHeader)], rows);
}

/**
 * @param {Api.ReviewGroup} group
 * @param {CuratedLabels} labels
 */
function createStatusBadge(group, labels) {
  const progress = describeGroupProgress(group, labels);
  if (progress) return h("span.cp-badge.cp-decided", {}, progress);
  const { badge, tooltip, isWarning } = GROUP_KINDS[group.kind];
  return h(isWarning ? "span.cp-badge.cp-warning" : "span.cp-badge", { title: tooltip }, badge);
}

/**
 * @param {Api.ReviewGroup} group
 * @param {string[]} types
 * @param {(action: Api.DecisionAction, label: string, term?: Api.Term) => unknown} onDecision
 */
function createDecisionControls(group, types, onDecision) {
  const currentLabel = group.label ?? "unknown";
  const buttonRow = h(
    "div.cp-row.cp-wrap",
    {},
    group.suggested !== currentLabel &&
      createButton(`Accept ${group.suggested}`, () => onDecision("accept", group.suggested), { "data-key": "accept" }),
    createButton(`Keep ${currentLabel}`, () => onDecision("keep", currentLabel), { "data-key": "keep" }),
  );
  return [buttonRow, createRelabelForm(types, (label, term) => onDecision("relabel", label, term))];
}

/**
 * Creates the Groups view of the Review tab.
 * @param {Panel.App} app
 * @param {import("./curation.js").Curation} curation
 * @returns {Panel.ReviewView}
 */
export function createGroupsView(app, curation) {
  const [element, listContainer, markerContainer] = [h("div"), h("div"), h("div.cp-markers")];
  const renderAsync = createAsyncRenderer(element);
  const renderMarkersAsync = createAsyncRenderer(markerContainer);
  /** @type {Api.Review | null} */
  let review = null;
  /** @type {CuratedLabels} */
  let labels = [];
  /** @type {Api.ReviewGroup | null} */
  let expandedGroup = null;
  let visibleGroupCount = INITIAL_GROUP_COUNT;
  let hasColouredCells = false;
  let renderedKey = "";

  /**
   * Expands a group and selects its cells, or collapses it for null.
   * @param {Api.ReviewGroup | null} group
   */
  function expandGroup(group) {
    if (!review) return;
    const { layer: layerName, label_key: labelKey } = review;
    expandedGroup = group;
    renderList();
    app.runAction(async () => {
      // The colouring is set only once, so that it does not override the user's choice.
      if (!hasColouredCells && labelKey && viewer.hasColumn(labelKey)) viewer.colourByColumn(labelKey);
      hasColouredCells = true;
      await viewer.selectRows(group?.rows ?? null);
    });
    if (group) renderMarkersAsync(() => api.fetchGroupMarkers(layerName, group.group), createMarkerTable);
  }

  /**
   * @param {Api.ReviewGroup} group
   * @param {Api.DecisionAction} action
   * @param {string} label
   * @param {Api.Term} [term] The term to confirm for `label`.
   */
  function decideGroup(group, action, label, term) {
    const reason = `${GROUP_KINDS[group.kind].badge}: ${formatGroupTitle(group)} (${formatGroupEvidence(group)})`;
    const rows = selectRowsToDecide(group, labels);
    return app.runAction(async () => {
      await curation.applyDecision(action, [{ rows, label }], reason);
      const labelSet = { column: curation.columnName, layer: app.baselineName };
      if (term) await saveTerms(labelSet, { terms: { [label]: term.id } });
    });
  }

  /** @param {Api.ReviewGroup} group */
  function createGroupItem(group) {
    const isExpanded = group === expandedGroup;
    const toggleGroup = () => expandGroup(isExpanded ? null : group);
    const toggleButton = h(
      "button.cp-layer-name",
      { "aria-expanded": isExpanded, "data-key": `group ${group.group}`, onclick: toggleGroup },
      h("strong", {}, formatGroupTitle(group)),
      h("small", {}, `${formatQuantity(group.n_cells, "cell")} · ${formatGroupEvidence(group)}`),
    );
    const item = h("li", {}, h("div.cp-row", {}, toggleButton, createStatusBadge(group, labels)));
    if (isExpanded) {
      const controls =
        curation.isEditable &&
        createDecisionControls(group, review?.types ?? [], (...decision) => decideGroup(group, ...decision));
      item.append(h("div.cp-details", {}, controls, markerContainer));
    }
    return item;
  }

  function showMoreGroups() {
    visibleGroupCount += GROUP_COUNT_INCREMENT;
    renderList();
  }

  function renderList() {
    if (!review) return;
    const { groups, layer } = review;
    const moreLink =
      groups.length > visibleGroupCount &&
      createLink(`Show more of ${formatCount(groups.length)} groups`, showMoreGroups);
    const downloadList = () =>
      app.runAction(() => downloadFile(app, `${layer}_review.csv`, "review", { layer, format: "csv" }));
    setChildren(
      listContainer,
      h("p.cp-hint", { role: "status" }, describeReviewProgress(review, labels)),
      h("ul.cp-layers.cp-groups", {}, groups.slice(0, visibleGroupCount).map(createGroupItem)),
      h("div.cp-row", {}, h("span.cp-grow", {}, moreLink), groups.length > 0 && createButton("CSV", downloadList)),
    );
  }

  async function reloadLabels() {
    labels = await curation.readLabels();
    renderList();
  }

  function refresh() {
    const { baselineName } = app;
    const renderKey = JSON.stringify([baselineName, app.findLayer(baselineName)?.id, curation.columnName]);
    if (renderKey === renderedKey) return review && reloadLabels();
    renderedKey = renderKey;
    [review, expandedGroup] = [null, null];
    if (!baselineName) {
      const hint = "There is nothing to review until the cells are annotated. See the Phc tab.";
      return setChildren(element, h("p.cp-hint", {}, hint));
    }
    return renderAsync(
      () => Promise.all([api.fetchReview(baselineName), curation.readLabels()]),
      (results) => {
        [review, labels] = results;
        renderList();
        return listContainer;
      },
    );
  }

  return { element, refresh, onLabelsChange: reloadLabels };
}
