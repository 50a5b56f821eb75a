// One typed function for each JSON route that the panel calls. docs/reference/routes.md describes the routes.

import { encodePath, getJson, postJson } from "./http.js";

/**
 * Fetches the dataset's status.
 * @returns {Promise<Api.Status>}
 */
export const fetchStatus = () => getJson("status");

/**
 * Fetches the available analyses, and the option lists of their forms.
 * @returns {Promise<Api.QuestionCatalogue>}
 */
export const fetchQuestions = () => getJson("questions");

/**
 * Posts parameters to a route that starts a job.
 * @type {(path: string, values: object) => Promise<Api.JobAccepted>}
 */
export const submitJob = (path, values) => postJson(path, values);

/**
 * Fetches the active and recent jobs.
 * @returns {Promise<Api.JobList>}
 */
export const fetchJobs = () => getJson("jobs");

/**
 * Fetches one job's state.
 * @type {(jobId: string) => Promise<Api.Job>}
 */
export const fetchJob = (jobId) => getJson(encodePath`jobs/${jobId}`);

/**
 * Cancels a job.
 * @type {(jobId: string) => Promise<Api.Job>}
 */
export const cancelJob = (jobId) => postJson(encodePath`jobs/${jobId}/cancel`);

/**
 * Fetches a summary of every layer.
 * @returns {Promise<Api.LayerSummary[]>}
 */
export const fetchLayers = () => getJson("layers");

/**
 * Fetches a layer's metadata.
 * @type {(layerName: string) => Promise<Api.Layer>}
 */
export const fetchLayer = (layerName) => getJson(encodePath`layers/${layerName}`);

/**
 * Shows, hides or deletes a layer, or preloads its model ("warm").
 * @type {(layerName: string, action: "show" | "hide" | "delete" | "warm") => Promise<unknown>}
 */
export const postLayerAction = (layerName, action) => postJson(encodePath`layers/${layerName}/${action}`);

/**
 * Adds a layer's column to this user's sidebar, and resolves to its full name.
 * @type {(layerName: string, request: Api.ColumnRequest) => Promise<{column: string}>}
 */
export const requestColumn = (layerName, request) => postJson(encodePath`layers/${layerName}/columns`, request);

/**
 * Searches the keys of the columns that a layer derives on request.
 * @type {(layerName: string, kind: string, search: string) => Promise<string[]>}
 */
export const searchColumnKeys = (layerName, kind, search) =>
  getJson(encodePath`layers/${layerName}/columns`, { kind, search });

/**
 * Returns the path of a layer's table.
 * @param {string} layerName
 * @param {string} tableName
 */
export const getTablePath = (layerName, tableName) => encodePath`layers/${layerName}/tables/${tableName}`;

/**
 * Fetches the rows of a layer's table.
 * @template {keyof Api.TableRows} Name
 * @param {string} layerName
 * @param {Name} tableName
 * @param {Api.Query} [query]
 * @returns {Promise<Api.TableRows[Name][]>}
 */
export const fetchTable = (layerName, tableName, query) => getJson(getTablePath(layerName, tableName), query);

/**
 * Fetches one page of any table, with its column descriptions.
 * @type {(layerName: string, tableName: string, query: Api.Query) => Promise<Api.TablePage>}
 */
export const fetchTablePage = (layerName, tableName, query) =>
  getJson(getTablePath(layerName, tableName), { ...query, format: "page" });

/**
 * Fetches the distinct values of a table's `gene` column.
 * @type {(layerName: string, tableName: string, query: Api.Query) => Promise<string[]>}
 */
export const fetchTableGenes = (layerName, tableName, query) =>
  getJson(getTablePath(layerName, tableName), { ...query, format: "genes" });

/**
 * Returns the path of a layer's figure.
 * @param {string} layerName
 * @param {string} figureName
 */
export const getFigurePath = (layerName, figureName) => encodePath`layers/${layerName}/figures/${figureName}`;

/**
 * Fetches a figure's caption and options.
 * @type {(layerName: string, figureName: string) => Promise<Api.FigureDescription>}
 */
export const fetchFigureDescription = (layerName, figureName) =>
  getJson(getFigurePath(layerName, figureName), { format: "json" });

/**
 * Fetches the genes and gene sets that discriminate two types.
 * @type {(layerName: string, pair: Api.TypePair) => Promise<Api.Drivers>}
 */
export const fetchDrivers = (layerName, { type_a, type_b }) =>
  getJson(encodePath`layers/${layerName}/drivers`, { type_a, type_b });

/**
 * Fetches the row indices of one sample's cells.
 * @type {(layerName: string, sample: string) => Promise<{rows: number[]}>}
 */
export const fetchSampleRows = (layerName, sample) => getJson(encodePath`layers/${layerName}/sample_rows`, { sample });

/**
 * Fetches the row indices of one group of a markers layer or, without `group`, of the cells that are in none.
 * @type {(layerName: string, group?: string) => Promise<{rows: number[]}>}
 */
export const fetchGroupRows = (layerName, group) => getJson(encodePath`layers/${layerName}/group_rows`, { group });

/**
 * Checks the dataset's columns, or only `column`, for whether they could hold the cell types.
 * @type {(column?: string) => Promise<Api.LabelColumnCheck[]>}
 */
export const fetchLabelColumns = (column) => getJson("label_columns", { column });

/**
 * Fetches Phc over all cells.
 * @type {(query: Api.Query) => Promise<Api.PhcRow[]>}
 */
export const fetchPhc = (query) => getJson("phc", query);

/**
 * Fetches Phc over the rows in `cells`.
 * @type {(query: Api.Query, cells: number[]) => Promise<Api.PhcRow[]>}
 */
export const fetchSelectionPhc = (query, cells) => postJson("phc", { ...query, cells });

/**
 * Fetches the row indices of a pair's hybrids, optionally restricted to the rows in `cells`.
 * @type {(layerName: string, pair: Api.TypePair, cells?: number[]) => Promise<{rows: number[]}>}
 */
export const fetchHybrids = (layerName, { level, type_a, type_b, condition }, cells) =>
  postJson("phc/hybrids", { layer: layerName, level, pair: [type_a, type_b], condition, cells });

/**
 * Searches the dataset's genes.
 * @type {(search: string) => Promise<Api.Gene[]>}
 */
export const searchGenes = (search) => getJson("genes", { search });

/**
 * Matches names against the dataset's genes.
 * @type {(genes: string[]) => Promise<Api.GeneMatches>}
 */
export const matchGenes = (genes) => postJson("genes", { genes });

/**
 * Fetches the resources of one kind.
 * @type {(kind: string) => Promise<Api.Resource[]>}
 */
export const fetchResources = (kind) => getJson("resources", { kind });

/**
 * Uploads a file.
 * @type {(upload: {name: string, kind: string, base64: string, overwrite?: boolean}) => Promise<unknown>}
 */
export const uploadResource = (upload) => postJson("resources", upload);

/**
 * Deletes an uploaded file.
 * @type {(name: string, kind: string) => Promise<unknown>}
 */
export const deleteResource = (name, kind) => postJson(encodePath`resources/${name}/delete`, { kind });

/**
 * Searches a resource's gene sets.
 * @type {(resourceName: string, search: string) => Promise<Api.GeneSet[]>}
 */
export const searchGeneSets = (resourceName, search) => getJson(encodePath`resources/${resourceName}/sets`, { search });

/**
 * Fetches the groups of cells to review.
 * @type {(layerName: string) => Promise<Api.Review>}
 */
export const fetchReview = (layerName) => getJson("review", { layer: layerName });

/**
 * Fetches a review group's markers.
 * @type {(layerName: string, groupId: number) => Promise<Api.GroupMarkers>}
 */
export const fetchGroupMarkers = (layerName, groupId) =>
  getJson(encodePath`review/groups/${groupId}/markers`, { layer: layerName });

/**
 * Fetches the curators' annotation files.
 * @returns {Promise<Api.CuratorFile[]>}
 */
export const fetchCuratorFiles = () => getJson("review/curators");

/**
 * Fetches a token that changes whenever a curator saves labels or records a decision.
 * @returns {Promise<{revision: string}>}
 */
export const fetchCuratorsRevision = () => getJson("review/revision");

/**
 * Fetches the label column that the undecided cells of an editable column keep.
 * @type {(column: string, layer: string | null) => Promise<Api.BaseLabels>}
 */
export const fetchBaseLabels = (column, layer) => getJson("review/base", { column, layer });

/**
 * Fetches, by cluster of a markers layer, the name that its cells have in a label layer.
 * @type {(layer: string, markers: string) => Promise<Record<string, string>>}
 */
export const fetchClusterNames = (layer, markers) => getJson("review/cluster_names", { layer, markers });

/**
 * Compares the curators' labels in an editable column.
 * @type {(column: string) => Promise<Api.CuratorComparison>}
 */
export const fetchCuratorComparison = (column) => getJson("review/disagreements", { column });

/**
 * Fetches the latest decisions, newest first.
 * @type {(limit: number) => Promise<Api.TablePage<Api.Decision>>}
 */
export const fetchLatestDecisions = (limit) =>
  getJson("review/decisions", { format: "page", sort: "time", descending: true, limit });

/**
 * Fetches the refit entries of the decision log, newest first.
 * @returns {Promise<Api.Decision[]>}
 */
export const fetchRefits = () =>
  getJson("review/decisions", { where: JSON.stringify({ action: "refit" }), sort: "time", descending: true });

/**
 * Appends a decision to the decision log.
 * @param {Api.DecisionRequest} decision
 * @returns {Promise<unknown>}
 */
export const recordDecision = (decision) => postJson("review/decisions", decision);

/**
 * Compares a refitted layer with a baseline.
 * @type {(layer: string, baseline: string | null) => Promise<Api.RefitChanges>}
 */
export const fetchRefitChanges = (layer, baseline) => getJson("review/changes", { layer, baseline });
