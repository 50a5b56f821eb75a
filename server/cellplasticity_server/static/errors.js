// Error types, and runtime checks that narrow static types.

/** A failed request or job. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if the API did not respond with one.
   * @param {string} [code] The API's error code, such as "name_in_use".
   * @param {boolean} canOverwrite Whether `overwrite` would resolve a name conflict.
   */
  constructor(message, status, code, canOverwrite = false) {
    super(message);
    this.status = status;
    this.code = code;
    this.canOverwrite = canOverwrite;
  }
}

/**
 * Returns whether the API rejected a request only because it would replace something.
 * @param {unknown} error
 */
export const needsOverwrite = (error) => error instanceof ApiError && error.canOverwrite;

/**
 * Returns the message of a caught value.
 * @param {unknown} error
 */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Returns `value`, or throws a TypeError if it is null or undefined.
 * @template T
 * @param {T | null | undefined} value
 * @param {string} description Names the value in the error message.
 */
export function requireDefined(value, description) {
  if (value === null || value === undefined) throw new TypeError(`Missing ${description}.`);
  return value;
}
