// Computations on sets of rows.

import { sumBy } from "./arrays.js";

/**
 * Returns the half-open index ranges in which `mask` is truthy.
 * @param {ArrayLike<number | boolean>} mask
 */
export function toIndexRanges(mask) {
  /** @type {[start: number, end: number][]} */
  const ranges = [];
  for (let index = 0; index < mask.length; index += 1) {
    if (!mask[index]) continue;
    const lastRange = ranges.at(-1);
    if (lastRange?.[1] === index) lastRange[1] += 1;
    else ranges.push([index, index + 1]);
  }
  return ranges;
}

/**
 * Returns the row that is nearest to the centroid of `rows`. Rows without coordinates are ignored.
 * @param {number[]} rows
 * @param {ArrayLike<number>} x
 * @param {ArrayLike<number>} y
 */
export function findCentralRow(rows, x, y) {
  const embeddedRows = rows.filter((row) => Number.isFinite(x[row]));
  const [centreX, centreY] = [x, y].map((axis) => sumBy(embeddedRows, (row) => axis[row]) / embeddedRows.length);
  /** @param {number} row */
  const computeDistance = (row) => Math.hypot(x[row] - centreX, y[row] - centreY);
  return embeddedRows.reduce(
    (nearestRow, row) => (computeDistance(row) < computeDistance(nearestRow) ? row : nearestRow),
    embeddedRows[0],
  );
}

/**
 * Returns whether two lists have the same rows, in any order.
 * @param {number[]} a
 * @param {number[]} b
 */
export const haveSameRows = (a, b) => a.length === b.length && new Set(a).isSupersetOf(new Set(b));

/**
 * Returns the rows whose value, as a string, equals `label`.
 * @param {Iterable<unknown>} values
 * @param {string} label
 */
export const findRowsWithLabel = (values, label) =>
  Array.from(values).flatMap((value, row) => (String(value) === label ? [row] : []));
