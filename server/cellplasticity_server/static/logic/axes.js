// Axis arithmetic for the inline charts.

import { isFiniteNumber } from "../format.js";

const MIN_AXIS_LIMIT = 0.01;
const ROUND_MULTIPLIERS = [1, 1.5, 2, 3, 4, 5, 6, 8, 10];

/**
 * Returns a round upper limit, from 0.01 to 1, for an axis of fractions.
 * @param {Api.Statistic[]} values
 */
export function computeAxisLimit(values) {
  const maximum = Math.max(MIN_AXIS_LIMIT, ...values.filter(isFiniteNumber));
  const magnitude = 10 ** Math.floor(Math.log10(maximum));
  const multiplier = ROUND_MULTIPLIERS.find((candidate) => magnitude * candidate >= maximum) ?? 10;
  return Math.min(1, magnitude * multiplier);
}

/**
 * Returns the position of `value` on an axis as a CSS percentage, clamped to the axis. Null is positioned as 0.
 * @param {Api.Statistic} value
 * @param {{min: number, max: number}} axis
 */
export const toAxisPercent = (value, { min, max }) =>
  `${(100 * Math.max(0, Math.min(value ?? 0, max) - min)) / (max - min)}%`;
