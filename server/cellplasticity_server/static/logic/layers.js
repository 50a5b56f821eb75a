// Selects, orders and describes layers.

/** As a request's `name`, it lets the server name the layer for its subject, and replace no layer of another. */
export const AUTOMATIC_NAME = "*";
/** The titles of a knockout's columns, by short name. */
const COLUMN_TITLES = new Map([
  ["shift", "How far each cell's probabilities moved"],
  ["pred", "Predicted type"],
  ["hybrid", "Hybrids"],
  ["hybrid_pair", "Hybrids by pair"],
  ["confidence", "Probability of the predicted type"],
  ["fit", "Fit to the known types"],
]);

/**
 * Returns the names of the annotate layers that match the dataset, replaced ones last.
 * @param {Api.LayerSummary[]} layers
 */
export function listBaselineNames(layers) {
  return layers
    .filter(({ annotator, stale }) => annotator === "annotate" && stale !== "dataset")
    .sort((a, b) => Number(a.replaced) - Number(b.replaced))
    .map(({ name }) => name);
}

/**
 * Returns a copy of `layers`, newest first.
 * @param {Api.LayerSummary[]} layers
 */
export const sortNewestFirst = (layers) => layers.toSorted((a, b) => b.created.localeCompare(a.created));

/**
 * Returns whether a layer is neither stale nor replaced by a later run.
 * @param {Api.LayerSummary} layer
 */
export const isCurrentLayer = ({ stale, replaced }) => !stale && !replaced;

/**
 * Returns the names of the layers that depend on a layer.
 * @param {Api.LayerSummary[]} layers
 * @param {string} name
 */
export const listDependentNames = (layers, name) =>
  layers.filter((layer) => name in layer.builds_on).map((layer) => layer.name);

/**
 * Returns a layer's name, with a mark if it is stale or replaced.
 * @param {Api.LayerSummary} layer
 */
export function formatLayerLabel({ name, stale, replaced }) {
  const marks = [replaced && "replaced", stale && "out of date"].filter(Boolean);
  return marks.length ? `${name} (${marks.join(", ")})` : name;
}

/**
 * Returns a layer's analysis and subject, such as "Gene-set enrichment: hallmark".
 * @param {Api.LayerSummary} layer
 */
export const formatLayerTitle = ({ title, subject }) => (subject ? `${title}: ${subject}` : title);

/**
 * Returns the title of a column that a layer lists, such as "Knockout: Gata1. Predicted type". Other columns, and
 * those of the main annotate layer, keep their names.
 * @param {string} name
 * @param {Api.LayerSummary[]} layers
 */
export function formatColumnTitle(name, layers) {
  const layer = layers.find((layer) => layer.listed.includes(name) && name.startsWith(`cp_${layer.name}_`));
  if (!layer) return name;
  const shortName = name.slice(`cp_${layer.name}_`.length);
  return `${formatLayerTitle(layer)}. ${COLUMN_TITLES.get(shortName) ?? shortName}`;
}

/**
 * Returns the message after the layer `name` was recomputed as `newName`.
 * @param {string} name
 * @param {string} newName
 * @param {Api.LayerSummary[]} previousLayers
 * @param {Api.LayerSummary[]} layers
 */
export function describeRerun(name, newName, previousLayers, layers) {
  if (name === newName) return `${name} is up to date.`;
  const displacedId = previousLayers.find((layer) => layer.name === newName)?.id;
  const displaced = layers.find((layer) => layer.id === displacedId && layer.name.startsWith(`${newName}~`));
  const outcome = `${name} was run again as ${newName}.`;
  return displaced ? `${outcome} The layer that had that name is kept as ${displaced.name}.` : outcome;
}
