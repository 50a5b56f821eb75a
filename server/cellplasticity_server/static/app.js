// The state that all tabs share: the server's status, layers and jobs. It keeps cellxgene's columns in sync with them.

import * as api from "./api.js";
import * as viewer from "./cellxgene.js";
import { confirmAction } from "./dom.js";
import { ApiError, getErrorMessage, needsOverwrite, requireDefined } from "./errors.js";
import { encodePath } from "./http.js";
import { isActiveJob } from "./logic/jobs.js";
import { describeRerun, formatLayerLabel, listBaselineNames } from "./logic/layers.js";
import { waitMilliseconds } from "./timing.js";

const IDLE_POLL_MS = 3000;
const BUSY_POLL_MS = 500;
const INITIAL_JOB_POLL_MS = 30;
const JOB_POLL_BACKOFF = 1.15;
const DISMISSED_JOBS_KEY = "cellplasticity: dismissed jobs";
const MAX_DISMISSED_JOBS = 200;

/** @returns {string[]} */
const loadDismissedJobIds = () => JSON.parse(localStorage.getItem(DISMISSED_JOBS_KEY) ?? "[]");

/** The panel's shared state. It dispatches the events in `Panel.AppEvents`. */
export class App extends EventTarget {
  /** @type {Api.LayerSummary[]} */
  layers = [];
  /**
   * Queued and running jobs.
   * @type {Api.Job[]}
   */
  activeJobs = [];
  /**
   * This user's failed jobs that have not been dismissed.
   * @type {Api.Job[]}
   */
  failedJobs = [];
  /** @type {Api.Status | null} */
  #status = null;
  /** @type {string | null} */
  #selectedBaselineName = null;
  #pendingRefresh = Promise.resolve();
  #isServerReachable = true;
  /** @type {{cacheKey: string, response: Promise<Api.QuestionCatalogue>} | null} */
  #questionCache = null;

  /**
   * Calls `listener` with the `detail` of each event of this type.
   * @template {keyof Panel.AppEvents} Type
   * @param {Type} type
   * @param {(detail: Panel.AppEvents[Type]) => unknown} listener
   */
  on(type, listener) {
    this.addEventListener(type, (event) => listener(/** @type {CustomEvent} */ (event).detail));
  }

  /**
   * @template {keyof Panel.AppEvents} Type
   * @param {Type} type
   * @param {Panel.AppEvents[Type]} [detail]
   */
  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  /** The latest response of GET status. It is available after the first `refresh`. */
  get status() {
    return requireDefined(this.#status, "server status");
  }

  /** The names of the annotate layers that match the current dataset. */
  get baselineNames() {
    return listBaselineNames(this.layers);
  }

  /**
   * `baselineNames` as options of a select element.
   * @returns {Panel.SelectOption[]}
   */
  get baselineOptions() {
    return this.toLayerOptions(this.baselineNames);
  }

  /**
   * Returns options of a select element, which mark stale and replaced layers.
   * @param {string[]} layerNames
   * @returns {Panel.SelectOption[]}
   */
  toLayerOptions(layerNames) {
    return layerNames.map((name) => [name, formatLayerLabel(requireDefined(this.findLayer(name), `layer "${name}"`))]);
  }

  /** The name of the annotate layer that the tabs display, or null if there is none. */
  get baselineName() {
    const name = this.#selectedBaselineName;
    return name !== null && this.baselineNames.includes(name) ? name : this.status.layer;
  }

  set baselineName(name) {
    this.#selectedBaselineName = name;
  }

  get hasSelectedBaseline() {
    return this.#selectedBaselineName !== null;
  }

  /** The ids of the layers from which the server derives its questions' suggested values. */
  get questionInputs() {
    const inputs = this.layers.filter(
      ({ name, annotator }) => name === this.status.layer || annotator === "pseudotime",
    );
    return inputs.map(({ id }) => id);
  }

  /**
   * Returns the summary of the named layer, if it exists.
   * @param {string | null | undefined} name
   */
  findLayer(name) {
    return this.layers.find((layer) => layer.name === name);
  }

  /**
   * Replaces the message below the tabs. An empty `text` clears it.
   * @param {string} text
   * @param {Panel.MessageKind} kind
   */
  showMessage(text, kind = "note") {
    this.#emit("message", { text, kind });
  }

  /**
   * Shows the message of a caught error.
   * @param {unknown} error
   */
  showError(error) {
    this.showMessage(getErrorMessage(error), "error");
  }

  /**
   * Switches to a tab and passes `options` to its `refresh`.
   * @param {Panel.TabId} tabId
   * @param {Panel.TabOptions} [options]
   */
  openTab(tabId, options) {
    this.#emit("open", { tabId, options });
  }

  /**
   * Clears the message and runs `action`. An error is shown instead of thrown.
   * @param {() => unknown} action
   */
  async runAction(action) {
    this.showMessage("");
    try {
      await action();
    } catch (error) {
      this.showError(error);
    }
  }

  /** Reloads the status and the layers, and syncs cellxgene's columns. Calls are serialised. */
  refresh() {
    this.#pendingRefresh = this.#pendingRefresh
      .catch(() => {})
      .then(async () => {
        // The status is fetched first, so that its revision is never newer than the layers.
        const status = await api.fetchStatus();
        [this.layers] = await Promise.all([api.fetchLayers(), this.#syncColumns()]);
        this.#status = status;
        this.#emit("layers");
      });
    return this.#pendingRefresh;
  }

  async #syncColumns() {
    try {
      await viewer.syncColumns();
    } catch (error) {
      console.error(error);
      this.showMessage("The new columns could not be added to this page. Reload it to see them.", "reload");
    }
  }

  /**
   * Adds a layer's column to the sidebar if necessary, and colours the cells by it.
   * @param {string} layerName
   * @param {Api.ColumnRequest} request
   */
  async colourByLayerColumn(layerName, request) {
    const { column } = await api.requestColumn(layerName, request);
    await this.#syncColumns();
    viewer.colourByColumn(column);
  }

  /**
   * Colours the cells by the column or gene in `layer.finding.colour`.
   * @param {Api.Layer} layer
   * @param {{evenIfHidden?: boolean}} options Without it, no column of a layer that the user has hidden comes back.
   */
  async colourByFinding({ name, finding: { colour }, stale, shown, replaced }, { evenIfHidden = false } = {}) {
    // A replaced layer is hidden by default, not by the user.
    if (!colour || stale === "dataset" || !(shown || replaced || evenIfHidden)) return;
    if (!colour.gene) return this.colourByLayerColumn(name, colour);
    const [gene] = (await api.matchGenes([colour.gene])).found;
    if (gene?.in_viewer) viewer.colourByGene(gene.in_viewer);
  }

  /** Fetches the available analyses. The response is cached until the default annotate layer changes. */
  loadQuestions() {
    const cacheKey = JSON.stringify([this.status.layer, this.questionInputs]);
    if (this.#questionCache?.cacheKey !== cacheKey) {
      this.#questionCache = { cacheKey, response: api.fetchQuestions() };
      this.#questionCache.response.catch(() => (this.#questionCache = null));
    }
    return this.#questionCache.response;
  }

  /**
   * Starts a job by posting `values` to `path`, and waits until its layer is usable.
   * @param {string} path
   * @param {Api.ParameterValues} values
   * @returns {Promise<string | null>} The layer's name, or null if the user cancelled.
   */
  async runJob(path, values) {
    let accepted;
    try {
      accepted = await api.submitJob(path, values);
    } catch (error) {
      if (!needsOverwrite(error)) throw error;
      const question = "A layer of that name exists, and was made with other settings. Replace it?";
      const isConfirmed = await confirmAction("Replace the layer?", question, "Replace");
      return isConfirmed ? this.runJob(path, { ...values, overwrite: true }) : null;
    }
    // This job supersedes earlier failures of the same layer.
    for (const { job, layer } of this.failedJobs) if (layer === accepted.layer) this.dismissFailedJob(job);
    return this.#waitForLayer(accepted.job);
  }

  /** @param {string} jobId */
  async #waitForLayer(jobId) {
    for (let delay = INITIAL_JOB_POLL_MS; ; delay = Math.min(JOB_POLL_BACKOFF * delay, BUSY_POLL_MS)) {
      const job = await api.fetchJob(jobId);
      const otherJobs = [...this.activeJobs, ...this.failedJobs].filter((other) => other.job !== job.job);
      this.#setJobs([...otherJobs, job]);
      if (job.state === "failed") throw new ApiError(String(job.plain), 0, "failed");
      if (job.state === "cancelled") return null;
      if (job.state === "done" || job.published) return this.refresh().then(() => job.layer);
      await waitMilliseconds(delay);
    }
  }

  /**
   * Recomputes a layer with its stored parameters. A replaced layer regains its name, which the tabs then follow.
   * @param {string} name
   */
  rerunLayer(name) {
    return this.runAction(async () => {
      const previousLayers = this.layers;
      const newName = await this.runJob(encodePath`layers/${name}/rerun`, {});
      if (!newName) return;
      if (this.#selectedBaselineName === name) {
        this.#selectedBaselineName = newName;
        this.#emit("layers");
      }
      this.#emit("rerun", { name, newName });
      this.showMessage(describeRerun(name, newName, previousLayers, this.layers));
    });
  }

  /**
   * Removes a job from `failedJobs`, also for later page loads.
   * @param {string} jobId
   */
  dismissFailedJob(jobId) {
    const jobIds = [...loadDismissedJobIds(), jobId].slice(-MAX_DISMISSED_JOBS);
    localStorage.setItem(DISMISSED_JOBS_KEY, JSON.stringify(jobIds));
    this.#setJobs([...this.activeJobs, ...this.failedJobs]);
  }

  /** @param {Api.Job[]} jobs */
  #setJobs(jobs) {
    this.failedJobs = jobs.filter(
      ({ job, owner, state }) =>
        state === "failed" && owner === this.status.user.name && !loadDismissedJobIds().includes(job),
    );
    this.activeJobs = jobs.filter(isActiveJob);
    this.#emit("jobs");
  }

  /**
   * Polls for changes to jobs and layers, including those from other clients, and never resolves.
   * A hidden page does not poll, so that a gateway can stop its idle viewer.
   */
  async watchServer() {
    for (let elapsedMs = IDLE_POLL_MS; ; elapsedMs += BUSY_POLL_MS) {
      if (!document.hidden && (this.activeJobs.length || elapsedMs >= IDLE_POLL_MS)) {
        elapsedMs = 0;
        await this.#pollJobs();
      }
      await waitMilliseconds(BUSY_POLL_MS);
    }
  }

  async #pollJobs() {
    try {
      const { jobs, revision } = await api.fetchJobs();
      this.#setJobs(jobs);
      if (revision !== this.status.revision) await this.refresh();
      if (!this.#isServerReachable) this.showMessage("");
      this.#isServerReachable = true;
    } catch (error) {
      if (this.#isServerReachable) this.showMessage(getErrorMessage(error), "reload");
      this.#isServerReachable = false;
    }
  }
}
