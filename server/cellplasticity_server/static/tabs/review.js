// The Review tab, which switches between the Groups, Terms, Curators and Finish views.

import * as viewer from "../cellxgene.js";
import { createButton, createCallout, createSelect, h, setChildren } from "../dom.js";
import { Curation } from "../review/curation.js";
import { createCuratorsView } from "../review/curators.js";
import { createFinishView } from "../review/finish.js";
import { createGroupsView } from "../review/groups.js";
import { createTermsView } from "../review/terms.js";

/** @type {Record<string, (app: Panel.App, curation: Curation) => Panel.ReviewView>} */
const VIEW_FACTORIES = {
  Groups: createGroupsView,
  Terms: createTermsView,
  Curators: createCuratorsView,
  Finish: createFinishView,
};

/**
 * @param {Panel.App} app
 * @returns {Panel.Tab}
 */
function createReviewTab(app) {
  const curation = new Curation(app);
  const [toolbar, viewContainer] = [h("div"), h("div")];
  /** @type {Map<string, Panel.ReviewView>} */
  const views = new Map();
  let activeViewName = "Groups";

  /**
   * Creates a select, unless there is only one option.
   * @param {string} label
   * @param {Panel.SelectOption[]} options
   * @param {string | null} value
   * @param {(value: string) => unknown} onSelect
   */
  function createToolbarSelect(label, options, value, onSelect) {
    if (options.length <= 1) return null;
    return createSelect(options, value, {
      "aria-label": label,
      title: label,
      "data-key": label,
      onchange({ target }) {
        onSelect(target.value);
        showView(activeViewName);
      },
    });
  }

  function renderToolbar() {
    const viewButtons = Object.keys(VIEW_FACTORIES).map((name) =>
      createButton(name, () => showView(name), { "aria-pressed": name === activeViewName, "data-key": name }),
    );
    const layerSelect = createToolbarSelect("Layer to review", app.baselineOptions, app.baselineName, (name) => {
      app.baselineName = name;
    });
    const columnLabel = "Column that takes the decisions";
    const columnSelect = createToolbarSelect(columnLabel, curation.columnNames, curation.columnName, (name) => {
      curation.columnName = name;
    });
    setChildren(
      toolbar,
      h("div.cp-row.cp-toolbar", {}, h("span.cp-segments.cp-grow", {}, viewButtons), layerSelect, columnSelect),
      !curation.isEditable &&
        createCallout("note", "Labels cannot be changed here. In a portal, open the dataset with Curate."),
    );
  }

  /** @param {string} name */
  function showView(name) {
    activeViewName = name;
    renderToolbar();
    const view = views.get(name) ?? VIEW_FACTORIES[name](app, curation);
    views.set(name, view);
    if (viewContainer.firstChild !== view.element) setChildren(viewContainer, view.element);
    view.refresh();
  }

  viewer.onAnnotationsChange(() => {
    renderToolbar();
    views.get(activeViewName)?.onLabelsChange?.();
  });
  const pendingResume = curation.resumeReview().catch((error) => app.showError(error));
  const refresh = () => pendingResume.then(() => showView(activeViewName));
  return { element: h("div.cp-review", {}, toolbar, viewContainer), refresh };
}

/** @type {Panel.TabDefinition} */
export default { id: "review", title: "Review", create: createReviewTab };
