// The Phc tab. It owns the tab's state, loads the baseline layer, and composes the page from the modules in phc/.

import * as viewer from "../cellxgene.js";
import { createAsyncRenderer, createCallout, createLink, h, scrollToTop } from "../dom.js";
import { listConditions } from "../logic/phc.js";
import { createAnnotationSummary } from "../phc/annotation_summary.js";
import { createClusterNamingView } from "../phc/cluster_naming.js";
import { loadPhcData } from "../phc/data.js";
import { createDesignCard, createLabelNotice } from "../phc/design.js";
import { createNovelGroupsCard } from "../phc/novel_groups.js";
import { PhcResults } from "../phc/results.js";
import { createStartPage, loadStartData } from "../phc/start.js";
import { createLayerSelect, createLevelSelect, PhcToolbar } from "../phc/toolbar.js";
import { createFigureLinks } from "../views/figure.js";
import { createCautionList, createDetailList, createStaleNotice } from "../views/notes.js";

const INITIAL_ROW_COUNT = 10;

/** @param {Api.Layer} layer */
const hasNumberedTypes = (layer) => layer.note_records.some(({ code }) => code === "unnamed_types");

/** @implements {Panel.Tab} */
class PhcTab {
  element = h("div");
  #renderAsync = createAsyncRenderer(this.element);
  /** @type {Panel.PhcState} */
  #state = {
    view: "Table",
    condition: null,
    level: undefined,
    isSelectionOnly: false,
    pairFilter: "",
    selectedPair: null,
    isDesignOpen: false,
    showNaming: undefined,
    visibleRowCount: INITIAL_ROW_COUNT,
  };
  #app;
  #toolbar;
  #results;
  #renderedKey = "";
  /** The id of the layer whose finding last coloured the cells. */
  #colouredLayerId = "";
  /** Whether the previously loaded layer had no comparison between conditions. */
  #hadNoComparison = false;
  /** Whether the naming page lists the dataset's clusters, and not the groups behind the current types. */
  #usesClusters = false;
  /** Whether the previous page could show the labels of clusters on the graph. */
  #wasNaming = false;
  #closeNaming = () => this.refresh({ showNaming: false });
  #openClusters = () => {
    this.#usesClusters = true;
    this.refresh({ showNaming: true });
  };

  /** @param {Panel.App} app */
  constructor(app) {
    this.#app = app;
    this.#toolbar = new PhcToolbar(this.#state, (options) => this.#results.render(options));
    this.#results = new PhcResults(app, this.#state, () => this.#toolbar.syncCondition());
  }

  /**
   * Applies `options`, and reloads the page if its inputs have changed.
   * @param {Panel.TabOptions} options
   */
  refresh({ showDesign, showNaming = this.#state.showNaming } = {}) {
    const [app, state] = [this.#app, this.#state];
    const baseline = app.findLayer(app.baselineName);
    state.showNaming = showDesign ? false : showNaming;
    this.#usesClusters &&= state.showNaming === true;
    if (showDesign !== undefined) {
      state.isDesignOpen = showDesign;
      this.element.querySelector("#cp-design")?.toggleAttribute("open", showDesign);
    }
    if (!baseline?.tables.includes(`phc_${state.level}`)) state.level = undefined;

    const layerKey = [baseline?.name, baseline?.created, baseline?.stale, app.baselineNames];
    const renderKey = JSON.stringify([layerKey, state.level, state.showNaming, this.#usesClusters, app.status.problem]);
    if (renderKey === this.#renderedKey) return;
    this.#renderedKey = renderKey;
    if (baseline) {
      scrollToTop(this.element);
      this.#renderAsync(
        () => loadPhcData(app, baseline, state.level),
        (data) => this.#renderPage(data),
      );
    } else {
      this.#wasNaming = true;
      this.#renderAsync(
        () => loadStartData(app),
        (data) => createStartPage(app, data, this.#closeNaming),
      );
    }
  }

  /** @param {Panel.PhcData} data */
  #renderPage(data) {
    const [app, state, { layer }] = [this.#app, this.#state, data];
    const hasComparison = data.comparisonRows.length > 0;
    // A comparison that has just appeared means that the user has just set the conditions.
    if (this.#hadNoComparison && hasComparison) state.view = "Comparison";
    this.#hadNoComparison = !hasComparison;
    if (state.showNaming ?? (hasNumberedTypes(layer) && !app.status.read_only)) return this.#createNamingPage(layer);

    const conditions = listConditions(data.phcRows, layer.annotation.read.control);
    state.condition = conditions.find((condition) => condition === state.condition) ?? conditions[0];
    if (state.view === "Comparison" && !hasComparison) state.view = "Table";
    if (this.#wasNaming) viewer.setCategoryLabelsVisible(false);
    if (this.#colouredLayerId !== layer.id || this.#wasNaming) {
      this.#colouredLayerId = layer.id;
      this.#wasNaming = false;
      state.selectedPair = null;
      app.colourByFinding(layer).catch((error) => app.showError(error));
    }
    this.#results.setData(data);
    this.#toolbar.setData(data, conditions);
    return this.#createResultsPage(data);
  }

  /** @param {Api.AnnotateLayer} baseline */
  #createNamingPage(baseline) {
    const usesClusters = this.#usesClusters;
    const isRenaming = !usesClusters && !hasNumberedTypes(baseline);
    this.#wasNaming = true;
    return [
      h(
        "p.cp-finding",
        {},
        isRenaming ? "Rename or merge the types." : "Name the clusters, so that Phc is between known types.",
      ),
      !usesClusters && createLabelNotice(this.#app, baseline, this.#openClusters),
      h("p", {}, createLink("Show Phc as it is", this.#closeNaming)),
      createClusterNamingView(this.#app, { baseline, usesClusters }, this.#closeNaming),
    ];
  }

  /** @param {Panel.PhcData} data */
  #createResultsPage({ catalogue, layer, novelGroups, labelLayer }) {
    const [app, state] = [this.#app, this.#state];
    const notes = layer.note_records.filter((note) => !note.about);
    const layerSelect = app.baselineNames.length > 1 && createLayerSelect(app, layer.name, () => this.refresh());
    // The layer select goes below the table if the only alternatives are replaced layers.
    const hasAlternative = app.baselineNames.some((name) => name !== layer.name && !app.findLayer(name)?.replaced);
    return [
      app.status.problem && createCallout("warning", app.status.plain_problem),
      createStaleNotice(app, layer),
      createLabelNotice(app, layer, this.#openClusters),
      h("p.cp-finding", {}, layer.finding.sentence),
      novelGroups.length > 0 && createNovelGroupsCard(app, layer, novelGroups, () => this.refresh()),
      createDesignCard(app, catalogue, layer, state, this.#openClusters),
      hasAlternative && layerSelect,
      createCautionList([...notes, ...(labelLayer?.note_records ?? [])]),
      createLevelSelect(layer.annotation.read, state, () => this.refresh()),
      this.#toolbar.element,
      this.#results.element,
      !hasAlternative && layerSelect,
      createDetailList(notes),
      createAnnotationSummary(layer.annotation),
      createFigureLinks(app, layer),
    ];
  }
}

/** @type {Panel.TabDefinition} */
export default { id: "phc", title: "Phc", create: (app) => new PhcTab(app) };
