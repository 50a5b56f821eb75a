// Compares this curator's labels with other curators'. Merging writes only to this curator's column.

import * as api from "../api.js";
import * as viewer from "../cellxgene.js";
import {
  createAsyncRenderer,
  createButton,
  createDisclosure,
  createNumberCell,
  createNumberHeader,
  createTable,
  h,
} from "../dom.js";
import { downloadFile } from "../downloads.js";
import { formatCount, formatQuantity, formatTimestamp } from "../format.js";
import { deduplicate, sumBy } from "../logic/arrays.js";
import { debounce } from "../timing.js";

const MAX_DISAGREEMENTS = 50;
const MAX_DECISIONS = 15;
const REFRESH_DEBOUNCE_MS = 100;

/**
 * Saves this page's edits, then fetches the comparison of `columnName` and the decision log.
 * @param {string} columnName
 */
async function loadCuratorData(columnName) {
  await viewer.waitForAnnotationsSaved();
  // The revision is fetched first, so that it is never newer than the comparison.
  const { revision } = await api.fetchCuratorsRevision();
  const files = (await api.fetchCuratorFiles()).filter(({ columns }) => columns.includes(columnName));
  const [comparison, decisions] = await Promise.all([
    files.length ? api.fetchCuratorComparison(columnName) : null,
    api.fetchLatestDecisions(MAX_DECISIONS),
  ]);
  return { revision, comparison, decisions, currentCurator: files.find((file) => file.own)?.name };
}

/**
 * @param {Panel.App} app
 * @param {Api.TablePage<Api.Decision>} decisions
 */
function createDecisionLog(app, { rows, total }) {
  if (!total) return null;
  const tableRows = rows.map((decision) => [
    decision.time && formatTimestamp(decision.time),
    decision.user,
    h("td", { title: decision.reason }, `${decision.action} ${decision.label ?? decision.layer}`),
    createNumberCell(formatCount(decision.n_cells)),
  ]);
  const downloadLog = () =>
    app.runAction(() => downloadFile(app, "decisions.csv", "review/decisions", { format: "csv" }));
  return createDisclosure(formatQuantity(total, "decision"), [
    createTable(["When", "Who", "What", createNumberHeader("Cells")], tableRows),
    h("div.cp-row.cp-end", {}, createButton("CSV", downloadLog)),
  ]);
}

/**
 * Creates the Curators view of the Review tab.
 * @param {Panel.App} app
 * @param {import("./curation.js").Curation} curation
 * @returns {Panel.ReviewView}
 */
export function createCuratorsView(app, curation) {
  const element = h("div");
  const renderAsync = createAsyncRenderer(element);

  let shownRevision = "";

  /**
   * Copies other curators' labels, unless they have changed: two curators would otherwise swap theirs.
   * @param {Api.LabelAssignment[]} assignments
   * @param {string} reason
   * @param {unknown} evidence The disagreement or the agreed labels, as this view showed them.
   */
  const mergeLabels = (assignments, reason, evidence) =>
    app.runAction(async () => {
      const { disagreements, agreed } = await api.fetchCuratorComparison(curation.columnName);
      const isCurrent = [agreed, ...disagreements].some((item) => JSON.stringify(item) === JSON.stringify(evidence));
      if (isCurrent) await curation.applyDecision("merge", assignments, reason);
      else app.showMessage("Another curator has changed these labels meanwhile, so yours were left as they are.");
      await refresh();
    });

  /**
   * @param {Api.Disagreement} disagreement
   * @param {string} [currentCurator]
   */
  function createDisagreementItem(disagreement, currentCurator) {
    const { labels, rows } = disagreement;
    const summary = Object.entries(labels)
      .map(([curator, label]) => `${curator}: ${label}`)
      .join(" · ");
    const selectButton = h(
      "button.cp-layer-name",
      { onclick: () => app.runAction(() => viewer.selectRows(rows)) },
      h("strong", {}, formatQuantity(rows.length, "cell")),
      h("small", {}, summary),
    );
    const currentLabel = currentCurator && labels[currentCurator];
    const mergeButtons = deduplicate(Object.values(labels))
      .filter((label) => label !== currentLabel)
      .map((label) => createButton(`Take ${label}`, () => mergeLabels([{ rows, label }], summary, disagreement)));
    return h("li", {}, h("div.cp-row.cp-wrap", {}, selectButton, curation.isEditable && mergeButtons));
  }

  /**
   * @param {Api.CuratorComparison} comparison
   * @param {string} [currentCurator]
   */
  function createComparison({ decided, disagreements, agreed }, currentCurator) {
    const mergeableCount = sumBy(agreed, ({ rows }) => rows.length);
    const disputedCount = sumBy(disagreements, ({ rows }) => rows.length);
    const curatorRows = Object.entries(decided).map(([curator, cellCount]) => [
      curator === currentCurator ? `${curator} (this page)` : curator,
      createNumberCell(formatCount(cellCount)),
    ]);
    const mergeRow = h(
      "div.cp-row",
      {},
      h("span.cp-grow", {}, `Others decided ${formatQuantity(mergeableCount, "cell")} that you have not.`),
      createButton("Take their labels", () => mergeLabels(agreed, "decided by other curators", agreed)),
    );
    const items = disagreements
      .slice(0, MAX_DISAGREEMENTS)
      .map((disagreement) => createDisagreementItem(disagreement, currentCurator));
    return [
      createTable(["Curator", createNumberHeader("Cells decided")], curatorRows),
      curation.isEditable && mergeableCount > 0 && mergeRow,
      h("h3", {}, disputedCount ? `Disagreements: ${formatQuantity(disputedCount, "cell")}` : "No disagreements"),
      h("ul.cp-layers.cp-disputes", {}, items),
      disagreements.length > MAX_DISAGREEMENTS &&
        h(
          "p.cp-hint",
          {},
          `The ${MAX_DISAGREEMENTS} largest of ${formatCount(disagreements.length)} groups are shown.`,
        ),
    ];
  }

  const refresh = () =>
    renderAsync(
      () => loadCuratorData(curation.columnName),
      ({ revision, comparison, decisions, currentCurator }) => {
        shownRevision = revision;
        return [
          comparison
            ? createComparison(comparison, currentCurator)
            : h("p.cp-hint", {}, `No curator has a column named ${curation.columnName} yet.`),
          createDecisionLog(app, decisions),
        ];
      },
    );

  // This event follows each poll of the server, which also reports if that is unreachable.
  app.on("jobs", async () => {
    if (!element.checkVisibility() || element.ariaBusy) return;
    const { revision } = await api.fetchCuratorsRevision().catch(() => ({ revision: shownRevision }));
    if (revision !== shownRevision) refresh();
  });

  // A label change, such as Undo, can reopen a disagreement.
  return { element, refresh, onLabelsChange: debounce(refresh, REFRESH_DEBOUNCE_MS) };
}
