// Array utilities.

/**
 * Returns the distinct values, in order of first occurrence.
 * @template T
 * @param {Iterable<T>} values
 */
export const deduplicate = (values) => [...new Set(values)];

/**
 * Returns the sum of `getValue` over `items`.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} getValue
 */
export const sumBy = (items, getValue) => items.reduce((sum, item) => sum + getValue(item), 0);
