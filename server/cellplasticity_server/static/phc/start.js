// The page that the Phc tab shows while the dataset has no annotate layer.

import * as api from "../api.js";
import { createActionForm } from "../controls/action_form.js";
import { createCallout, createDisclosure, createField, createSection, createSelect, h } from "../dom.js";
import { listTypeColumns } from "../logic/cluster_names.js";
import { createClusterNamingView } from "./cluster_naming.js";
import { createDesignForm } from "./design.js";

const DOUBTFUL_HINT = "None of these columns looks like cell types. Phc between batches or samples means nothing.";

/** @param {Panel.App} app */
export async function loadStartData(app) {
  // The checks fail on a matrix that cannot be read, which `status.problem` already reports.
  const [catalogue, columnChecks] = await Promise.all([app.loadQuestions(), api.fetchLabelColumns().catch(() => [])]);
  return { catalogue, columnChecks };
}

/**
 * @param {Panel.App} app
 * @param {Panel.SelectOption[]} options
 * @param {string} [hint]
 */
function createColumnForm(app, options, hint) {
  const select = createSelect(options, null, { required: true });
  const field = createField("Column that holds the cell types", select, hint);
  return createActionForm(app, "Annotate", field, () => app.runJob("annotate", { label_key: select.value })).element;
}

/**
 * Creates the forms that take cell types from a column, from cluster names or from a reference.
 * @param {Panel.App} app
 * @param {Awaited<ReturnType<typeof loadStartData>>} data
 * @param {() => void} onNamed Called after the clusters have been named.
 */
export function createStartPage(app, { catalogue, columnChecks }, onNamed) {
  const { plain_problem: problem, label_columns: labelColumns, read_only: isReadOnly } = app.status;
  const typeColumns = listTypeColumns(app.layers, columnChecks);
  const otherColumns = labelColumns.filter((name) => !typeColumns.includes(name));
  const referenceForm = createDesignForm(app, catalogue, null, {
    asks: ["reference", "label_key"],
    required: ["reference"],
  });
  const referenceSection = createDisclosure("Learn the types from a reference", referenceForm.element);
  const createNamingView = () => createClusterNamingView(app, { baseline: null, usesClusters: true }, onNamed);
  const problemCallout = problem && (isReadOnly || labelColumns.length > 0) && createCallout("warning", problem);
  if (!typeColumns.length) {
    const columnForm = createColumnForm(app, [["", "Choose a column"], ...otherColumns], DOUBTFUL_HINT);
    return [
      h("p.cp-finding", {}, "These cells have no named types yet."),
      problemCallout,
      otherColumns.length > 0 && createDisclosure("Take the types from a column", columnForm),
      referenceSection,
      !isReadOnly && createSection("Or name the clusters", createNamingView()),
    ];
  }
  // The naming view starts a job, so it is created only on request.
  const namingSection = createDisclosure("Or name the clusters", null);
  namingSection.addEventListener("toggle", () => namingSection.append(createNamingView()), { once: true });
  /** @type {Panel.SelectOption[]} */
  const otherOptions = otherColumns.map((name) => [name, `${name} (does not look like types)`]);
  return [
    h("p.cp-finding", {}, `Phc has not been computed. The cells have labels in ${typeColumns[0]}.`),
    problemCallout,
    createColumnForm(app, [...typeColumns, ...otherOptions]),
    referenceSection,
    !isReadOnly && namingSection,
  ];
}
