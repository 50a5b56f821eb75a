// Formats numbers and names for display. A missing number is formatted as a dash, never as zero.

/** @typedef {number | null | undefined} OptionalNumber */

const MISSING_VALUE = "–";
const MAX_LIST_ITEMS = 12;
export const BYTES_PER_MEGABYTE = 2 ** 20;

/**
 * @param {unknown} value
 * @returns {value is number}
 */
export const isFiniteNumber = (value) => Number.isFinite(value);

/** @param {string} digits */
const replaceMinusSign = (digits) => digits.replace(/^-/, "−");

/**
 * Formats 1234 as "1,234".
 * @param {OptionalNumber} value
 */
export const formatCount = (value) => (isFiniteNumber(value) ? value.toLocaleString("en") : MISSING_VALUE);

/**
 * Formats a count with its noun: "1 cell", "2 cells".
 * @param {OptionalNumber} count
 * @param {string} noun
 */
export const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Formats 0.123 as "12.3%". A positive fraction that rounds to zero is "<0.1%".
 * @param {OptionalNumber} fraction
 */
export function formatPercent(fraction, decimals = 1) {
  if (!isFiniteNumber(fraction)) return MISSING_VALUE;
  const resolution = 10 ** -decimals;
  return fraction > 0 && 100 * fraction < resolution / 2
    ? `<${resolution.toFixed(decimals)}%`
    : `${replaceMinusSign((100 * fraction).toFixed(decimals))}%`;
}

/**
 * Formats a difference of fractions as signed percentage points: 0.123 is "+12.3".
 * @param {OptionalNumber} difference
 */
export function formatPercentagePoints(difference) {
  if (!isFiniteNumber(difference)) return MISSING_VALUE;
  const magnitude = Math.abs(100 * difference).toFixed(1);
  return `${Number(magnitude) === 0 ? "" : difference > 0 ? "+" : "−"}${magnitude}`;
}

/**
 * Formats a number with three significant digits, or as an integer from 1,000.
 * @param {OptionalNumber} value
 */
export function formatNumber(value) {
  if (!isFiniteNumber(value)) return MISSING_VALUE;
  if (Number.isInteger(value) || Math.abs(value) >= 1000) return replaceMinusSign(formatCount(Math.round(value) || 0));
  return replaceMinusSign(Math.abs(value) < 0.001 ? value.toExponential(1) : value.toPrecision(3));
}

/**
 * Formats a p-value with two significant digits, or with one below 0.001.
 * @param {number} value
 */
export const formatPValue = (value) => (value < 0.001 ? value.toExponential(0) : value.toPrecision(2));

/**
 * Formats the progress of a transfer as "1.5 of 20.0 MB", or as "1.5 MB" if `totalBytes` is null.
 * @param {number} receivedBytes
 * @param {number | null} totalBytes
 */
export function describeTransfer(receivedBytes, totalBytes) {
  const byteCounts = totalBytes === null ? [receivedBytes] : [receivedBytes, totalBytes];
  return `${byteCounts.map((count) => (count / BYTES_PER_MEGABYTE).toFixed(1)).join(" of ")} MB`;
}

/**
 * Formats any JSON value on one line.
 * @param {unknown} value
 * @returns {string}
 */
export function formatValue(value) {
  if (value === null || value === undefined) return MISSING_VALUE;
  if (typeof value === "number") return formatNumber(value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) {
    const items = value
      .slice(0, MAX_LIST_ITEMS)
      .map((item) => (Array.isArray(item) ? item.map(formatValue).join(" : ") : formatValue(item)));
    const omittedCount = value.length - items.length;
    return items.join(", ") + (omittedCount > 0 ? ` and ${formatCount(omittedCount)} more` : "");
  }
  if (typeof value === "object") {
    return Object.entries(value)
      .map(([key, item]) => `${key}: ${formatValue(item)}`)
      .join("; ");
  }
  return String(value);
}

/**
 * Formats the identifier "label_key" as "Label key".
 * @param {string} identifier
 */
export function formatTitle(identifier) {
  const text = identifier.replaceAll("_", " ").replace(/\btf(?=s?\b)/, "TF");
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * Formats a pair of types as "A – B".
 * @param {Api.TypePair} pair
 */
export const formatPair = (pair) => `${pair.type_a} – ${pair.type_b}`;

/**
 * Formats a contrast as "stim against ctrl".
 * @param {Api.Contrast} contrast
 */
export const formatContrast = ({ condition, control }) => `${condition} against ${control}`;

/**
 * Formats an ISO 8601 timestamp in the user's locale.
 * @param {string} timestamp
 */
export const formatTimestamp = (timestamp) =>
  new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/**
 * Formats the conditions of a design as "genotype × treatment, with WT + vehicle as control".
 * @param {Api.Design} design
 */
export const formatConditions = ({ condition_key, control }) =>
  `${[condition_key].flat().join(" × ")}, with ${control} as control`;

/**
 * Formats the columns of an experimental design.
 * @param {Api.Design} design
 */
export function formatDesign({ condition_key, control, sample_key, donor_key, covariates, trend_key }) {
  const parts = [
    condition_key && `conditions in ${formatConditions({ condition_key, control })}`,
    trend_key ? `a trend over ${trend_key}` : !condition_key && "no conditions",
    covariates?.length && `adjusted for ${covariates.join(", ")}`,
    sample_key && `samples in ${sample_key}`,
    donor_key && `donors in ${donor_key}`,
  ];
  return parts.filter(Boolean).join("; ");
}

/**
 * Returns the name in a stored file reference, which has the form "<name> (<hash>)".
 * @param {string} fileReference
 */
export const stripContentHash = (fileReference) => fileReference.replace(/ \(\w{16}\)$/, "");
