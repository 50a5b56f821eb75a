// Job progress, notices and messages, which appear below every tab.

import * as api from "../api.js";
import {
  createButton,
  createCallout,
  createCloseButton,
  createProgressRow,
  findTopDialog,
  h,
  setChildren,
} from "../dom.js";
import { describeJobActivity } from "../logic/jobs.js";

/**
 * Creates the list of running jobs and of this user's queued ones, with their progress.
 * @param {Panel.App} app
 */
export function createJobList(app) {
  const list = h("div.cp-jobs");
  /** @type {Map<string, ReturnType<typeof createProgressRow>>} */
  const rowsByJobId = new Map();
  // Rows are updated in place: a button that is replaced between mousedown and mouseup receives no click.
  app.on("jobs", () => {
    for (const [jobId, { element }] of rowsByJobId) {
      if (app.activeJobs.some(({ job }) => job === jobId)) continue;
      rowsByJobId.delete(jobId);
      element.remove();
    }
    for (const job of app.activeJobs) {
      if (job.state === "queued" && job.owner !== app.status.user.name) continue;
      let row = rowsByJobId.get(job.job);
      if (!row) {
        row = createProgressRow(job.layer, () => app.runAction(() => api.cancelJob(job.job)));
        rowsByJobId.set(job.job, row);
        list.append(row.element);
      }
      setChildren(row.nameLabel, job.layer);
      setChildren(row.activity, describeJobActivity(job));
      row.progressBar.value = job.progress;
      row.cancelButton.hidden = !app.status.user.admin && job.owner !== app.status.user.name;
    }
  });
  return list;
}

/**
 * @param {"note" | "warning" | "error"} kind
 * @param {string} text
 * @param {() => unknown} onDismiss
 */
const createNotice = (kind, text, onDismiss) =>
  createCallout(kind, h("span", {}, text), createCloseButton("Dismiss", onDismiss));

/**
 * Creates the list of server warnings and failed jobs, which stay until dismissed.
 * @param {Panel.App} app
 */
export function createNoticeList(app) {
  const list = h("div.cp-messages.cp-notices");
  /** @type {Set<string>} */
  const dismissedWarnings = new Set();
  let renderedKey = "";

  function renderNotices() {
    const warnings = app.status.warnings.filter((text) => !dismissedWarnings.has(text));
    const renderKey = JSON.stringify([warnings, app.failedJobs.map(({ job }) => job)]);
    if (renderKey === renderedKey) return;
    renderedKey = renderKey;
    setChildren(
      list,
      warnings.map((text) =>
        createNotice("warning", text, () => {
          dismissedWarnings.add(text);
          renderNotices();
        }),
      ),
      app.failedJobs.map(({ job, layer, plain }) =>
        createNotice("error", `${layer} failed. ${plain}`, () => app.dismissFailedJob(job)),
      ),
    );
  }

  app.on("jobs", renderNotices);
  app.on("layers", renderNotices);
  renderNotices();
  return list;
}

/**
 * Creates the live region that displays the latest `app.showMessage`. An open dialog repeats an error, since it covers the panel.
 * @param {Panel.App} app
 */
export function createMessageArea(app) {
  const area = h("div.cp-messages", { role: "status" });
  const dialogArea = h("div.cp-messages");

  /** @param {Panel.AppEvents["message"]} message */
  function createMessage({ text, kind }) {
    if (kind !== "reload") return createNotice(kind, text, () => app.showMessage(""));
    const reloadButton = createButton("Reload", () => location.reload());
    return createCallout("warning", h("span", {}, text), reloadButton);
  }

  app.on("message", (message) => {
    for (const element of [area, dialogArea]) setChildren(element, message.text && createMessage(message));
    if (message.kind === "error") findTopDialog()?.append(dialogArea);
  });
  return area;
}
