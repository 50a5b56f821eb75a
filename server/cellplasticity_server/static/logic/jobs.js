// Interprets job states.

/**
 * Returns whether a job is queued or running.
 * @param {Api.Job} job
 */
export const isActiveJob = ({ state }) => state === "queued" || state === "running";

/**
 * Returns the text beside an active job's progress bar.
 * @param {Api.Job} job
 */
export function describeJobActivity({ cancelling, state, message }) {
  if (cancelling) return "Stopping";
  return state === "queued" ? "Waiting" : message || "Starting";
}
