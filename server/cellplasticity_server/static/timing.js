// Timer utilities.

/**
 * Resolves after a delay.
 * @param {number} milliseconds
 */
export const waitMilliseconds = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Returns a function that calls `callback` once it has not been called for `milliseconds`.
 * @template {unknown[]} Arguments
 * @param {(...args: Arguments) => unknown} callback
 * @param {number} milliseconds
 * @returns {(...args: Arguments) => void}
 */
export function debounce(callback, milliseconds) {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  return (...args) => {
    clearTimeout(timer);
    timer = setTimeout(() => callback(...args), milliseconds);
  };
}
