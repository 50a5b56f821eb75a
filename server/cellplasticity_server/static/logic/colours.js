// Colour scales of computed columns.

import { formatNumber } from "../format.js";

const GRADIENT_SIZE = 101;
/** About three lines of the legend. */
const MAX_LEGEND_CHARACTERS = 160;
const SWATCH_WIDTH_CHARACTERS = 3;
const MIN_LEGEND_LABELS = 12;

/**
 * Converts "#rrggbb" to three channels from 0 to 1.
 * @param {string} hex
 */
export const parseHexColour = (hex) => [1, 3, 5].map((offset) => parseInt(hex.slice(offset, offset + 2), 16) / 255);

/**
 * Returns the panel's accent colour in CSS notation.
 * @param {number} opacity
 */
export const formatAccentColour = (opacity) => `rgb(16 107 163 / ${opacity})`;

/** @param {string[]} stops Evenly spaced hex colours. */
function interpolateGradient(stops) {
  const stopColours = stops.map(parseHexColour);
  return Array.from({ length: GRADIENT_SIZE }, (_, index) => {
    const position = (index / (GRADIENT_SIZE - 1)) * (stopColours.length - 1);
    const segment = Math.min(Math.floor(position), stopColours.length - 2);
    const [start, end] = [stopColours[segment], stopColours[segment + 1]];
    return start.map((value, channel) => value + (position - segment) * (end[channel] - value));
  });
}

/**
 * Returns the RGB colour of each value. Values outside the scale are clamped.
 * @param {Iterable<number>} values
 * @param {Panel.ColourScale} scale
 */
export function mapValuesToRgb(values, { low, high, stops, missingColour }) {
  const gradient = interpolateGradient(stops);
  const missingRgb = parseHexColour(missingColour);
  return Array.from(values, (value) => {
    if (!Number.isFinite(value)) return missingRgb;
    const fraction = Math.max(0, Math.min(1, (value - low) / (high - low || 1)));
    return gradient[Math.round((GRADIENT_SIZE - 1) * fraction)];
  });
}

/**
 * Chooses a column's scale: diverging from 0 to 1 for bias and lean, diverging around 0 for signed values, and
 * sequential otherwise.
 * @param {{name: string, min: number, max: number}} column
 * @param {Api.Colours} colours
 * @param {string[]} types Type names, which column names spell with "_" for "/".
 * @returns {Panel.ColourScale}
 */
export function chooseColourScale({ name, min, max }, { diverging, sequential, missing: missingColour }, types) {
  const [, kind, highType, lowType] = name.match(/_(bias|lean)_(.+)_vs_(.+)$/) ?? [];
  if (kind) {
    const [lowLabel, highLabel] = [lowType, highType].map(
      (spelling) => types.find((type) => type.replaceAll("/", "_") === spelling) ?? spelling,
    );
    const title = kind === "bias" ? "Bias. Grey cells are not on this transition." : "Lean";
    const labels = [lowLabel, kind === "bias" ? "hybrid" : "", highLabel];
    return { low: 0, high: 1, stops: diverging, missingColour, labels, title };
  }
  if (min < 0) {
    const limit = Math.max(-min, max);
    const labels = [formatNumber(-limit), "0", formatNumber(limit)];
    return { low: -limit, high: limit, stops: diverging, missingColour, labels };
  }
  return { low: min, high: max, stops: sequential, missingColour, labels: [formatNumber(min), "", formatNumber(max)] };
}

/**
 * Returns the leading entries of `palette` that fit in the legend.
 * @param {Panel.Palette} palette
 */
export function truncatePalette(palette) {
  let characterCount = 0;
  return palette.filter(([label], index) => {
    characterCount += String(label).length + SWATCH_WIDTH_CHARACTERS;
    return characterCount <= MAX_LEGEND_CHARACTERS || index < MIN_LEGEND_LABELS;
  });
}
