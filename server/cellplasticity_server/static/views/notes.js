// Displays a layer's notes, and whether it is stale.

import { createCallout, createDisclosure, createLink, h } from "../dom.js";
import { formatQuantity } from "../format.js";

const STALE_REASONS = {
  dataset: "What this layer read of the dataset has changed since, so its columns are not shown.",
  refit: "A layer that this one builds on has been replaced or deleted.",
};

/**
 * Creates a notice with a rerun link, if a layer is stale or replaced.
 * @param {Panel.App} app
 * @param {Api.LayerSummary} layer
 */
export function createStaleNotice(app, { name, stale, replaced }) {
  const rerunLink = !app.status.read_only && createLink("Run it again", () => app.rerunLayer(name));
  if (stale) return createCallout("warning", h("strong", {}, "Out of date. "), STALE_REASONS[stale], " ", rerunLink);
  return replaced && createCallout("note", "A later run has taken this layer's name. ", rerunLink);
}

/**
 * @param {Api.Note[]} notes
 * @param {Api.Note["level"]} level
 */
function createNoteList(notes, level) {
  const items = notes.filter((note) => note.level === level).map((note) => h("li", {}, note.plain));
  return items.length > 0 && h("ul.cp-notes", {}, items);
}

/**
 * Creates a warning with the notes of level "caution", if there are any.
 * @param {Api.Note[]} notes
 */
export function createCautionList(notes) {
  const list = createNoteList(notes, "caution");
  return list && createCallout("warning", list);
}

/**
 * Creates a collapsed list of the notes of level "detail", if there are any.
 * @param {Api.Note[]} notes
 */
export function createDetailList(notes) {
  const list = createNoteList(notes, "detail");
  return list && createDisclosure(formatQuantity(list.children.length, "note"), list);
}
