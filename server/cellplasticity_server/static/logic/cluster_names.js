// Rules for naming clusters.

import { formatPercent } from "../format.js";
import { isCurrentLayer, sortNewestFirst } from "./layers.js";
import { isComputedColumnName } from "./names.js";

const UNKNOWN_LABEL = "unknown";
/** The name of the label layer whose names the user has not accepted yet. */
export const SUGGESTION_LAYER = "suggested";

/**
 * Returns whether a cluster's name is only a number.
 * @param {string} cluster
 */
export const isClusterNumber = (cluster) => /^\d+$/.test(cluster);

/**
 * Returns `column` if it is one of the dataset's columns, and not a computed one.
 * @param {string | null} [column]
 */
export const toDatasetColumn = (column) => (column && !isComputedColumnName(column) ? column : undefined);

/**
 * Returns `label` as the text of a name input, in which "unknown" is empty.
 * @param {string} [label]
 */
export const toInputValue = (label = UNKNOWN_LABEL) => (label === UNKNOWN_LABEL ? "" : label);

/**
 * Returns the name to prefill for a cluster: the one that its cells have, otherwise its own name unless that is a
 * number. "unknown" is returned as "".
 * @param {string} cluster
 * @param {Map<string, string>} currentNames
 */
export const getInitialName = (cluster, currentNames) =>
  toInputValue(currentNames.get(cluster) ?? (isClusterNumber(cluster) ? UNKNOWN_LABEL : cluster));

/**
 * Counts the distinct non-empty names, ignoring case and surrounding whitespace.
 * @param {string[]} names
 */
export const countDistinctNames = (names) =>
  new Set(names.map((name) => name.trim().toLowerCase()).filter(Boolean)).size;

/**
 * Returns the column of the clusters that a label layer has named, or undefined if it has named single cells.
 * @param {Pick<Api.Layer, "info" | "columns">} layer
 * @returns {string | undefined}
 */
export const getClusterColumn = ({ info, columns }) => info.cluster_key ?? columns.cluster;

/** @param {Pick<Api.LayerSummary, "name">} layer */
const isSuggestion = ({ name }) => name.startsWith(SUGGESTION_LAYER);

/**
 * Returns the label layer that has `typeColumn`, or else one that renames its types. Without types, it is the first.
 * @param {Api.Layer[]} labelLayers
 * @param {string} [typeColumn]
 */
export const findNamesLayer = (labelLayers, typeColumn) =>
  labelLayers.find(({ columns }) => columns[""] === typeColumn) ??
  labelLayers.find((layer) => !isSuggestion(layer) && (!typeColumn || getClusterColumn(layer) === typeColumn));

/**
 * Returns the columns that are likely to hold cell types: those of label layers, newest first, then the dataset's.
 * @param {Api.LayerSummary[]} layers
 * @param {Api.LabelColumnCheck[]} columnChecks
 */
export const listTypeColumns = (layers, columnChecks) => [
  ...sortNewestFirst(layers)
    .filter((layer) => layer.annotator === "label" && isCurrentLayer(layer) && !isSuggestion(layer))
    .map(({ listed }) => listed[0]),
  ...columnChecks.filter(({ suggested }) => suggested).map(({ name }) => name),
];

/**
 * Returns the parts of a sentence on a cluster's evidence. Its `guesses` are the best name and the runner-up.
 * @param {Api.EvidenceRow} row
 */
export function describeEvidence(row) {
  // Only a model's rows have a probability, and their support is a share of the cluster's cells.
  /** @param {number} support */
  const formatSupport = (support) => ("probability" in row ? formatPercent(support, 0) : `score ${support.toFixed(2)}`);
  /** @type {[name: string, support: number][]} */
  const candidates = [
    [row.best, row.support],
    [row.runner_up, row.runner_up_support],
  ];
  const guesses = candidates
    .filter(([, support]) => support > 0)
    .map(([name, support]) => ({ name, support: formatSupport(support) }));
  const details = [
    row.reason && `Not suggested: ${row.reason}`,
    row.subtypes && `Counted as ${row.best}: ${row.subtypes}`,
    row.markers && `Going by ${row.markers}`,
  ];
  return {
    heading: guesses.length ? "Best guess: " : "No guess",
    guesses,
    details: `${["", ...details.filter(Boolean)].join(". ")}.`,
  };
}
