// The details of one label in the Terms view: its term, a search for another, and its evidence for CAP.

import { createAsyncRenderer, createButton, createCallout, createDisclosure, createField, h } from "../dom.js";
import { debounce } from "../timing.js";
import { searchTerms } from "./curation_api.js";

export const SEARCH_DEBOUNCE_MS = 200;
const EVIDENCE_TITLES = {
  cell_fullname: "Full name",
  rationale: "Rationale",
  rationale_dois: "DOIs",
  marker_gene_evidence: "Marker genes seen here",
  canonical_marker_genes: "Canonical markers",
  synonyms: "Synonyms",
};

/**
 * Creates a term's name, definition and parents.
 * @param {Api.Term} term
 * @param {Panel.Content} [action]
 * @param {string} [origin] Says where the term comes from.
 */
export function createTermCard({ id, name, definition, parents }, action, origin) {
  return h(
    "div.cp-term",
    {},
    h("div.cp-row", {}, h("span.cp-grow", {}, h("strong", {}, name), " ", h("small.cp-faint", {}, id)), action),
    origin && h("p.cp-hint", {}, h("em", {}, origin)),
    definition && h("p.cp-hint", {}, definition),
    parents.length > 0 && h("p.cp-hint", {}, `A kind of: ${parents.map((parent) => parent.name).join("; ")}`),
  );
}

/**
 * @param {Record<string, string>} evidence
 * @param {(evidence: Record<string, string>) => unknown} onSave
 */
function createEvidenceForm(evidence, onSave) {
  const fields = Object.entries(EVIDENCE_TITLES).map(([name, title]) => ({
    name,
    title,
    input: h("input", { type: "text", maxlength: 2000, value: evidence[name] }),
  }));
  const save = () => onSave(Object.fromEntries(fields.map(({ name, input }) => [name, input.value.trim()])));
  return createDisclosure("Evidence for CAP", [
    fields.map(({ title, input }) => createField(title, input)),
    h("p.cp-hint", {}, "A blank full name or synonyms take the term's."),
    h("div.cp-row.cp-end", {}, createButton("Save evidence", save)),
  ]);
}

/**
 * @param {Api.LabelTerm} entry
 * @param {string} tissue
 * @param {((changes: {terms?: object, evidence?: object}) => unknown) | null} onSave Null if nothing may be changed.
 */
export function createTermEditor(entry, tissue, onSave) {
  const { label, term, earlier } = entry;
  /** @type {(text: string, termId: string | null, ariaLabel?: string) => Panel.Content} */
  const createSaveButton = (text, termId, ariaLabel) =>
    onSave && createButton(text, () => onSave({ terms: { [label]: termId } }), { "aria-label": ariaLabel });
  /** @type {(candidate: Api.Term, origin?: string) => Panel.Content} */
  const createCandidate = (candidate, origin) =>
    candidate.id !== term?.id &&
    createTermCard(candidate, createSaveButton("Confirm", candidate.id, `Confirm ${candidate.name}`), origin);

  const results = h("div.cp-term-results");
  const renderResults = createAsyncRenderer(results);
  const searchInput = h("input.cp-grow", {
    type: "search",
    maxlength: 200,
    placeholder: "Search by words or id",
    "aria-label": "Search the Cell Ontology",
  });
  const showMatches = () =>
    renderResults(
      () => searchTerms(searchInput.value.trim() || label.slice(0, searchInput.maxLength), tissue),
      (matches) => (matches.length ? matches.map((match) => createCandidate(match)) : h("p.cp-hint", {}, "No match.")),
    );
  searchInput.oninput = debounce(showMatches, SEARCH_DEBOUNCE_MS);
  showMatches();

  const withdrawButton = entry.is_confirmed && createSaveButton("Withdraw", null);
  return h(
    "div.cp-details",
    {},
    entry.problem && [createCallout("warning", entry.problem), withdrawButton],
    term && createTermCard(term, withdrawButton, entry.is_confirmed ? "Confirmed" : "From the dataset's file"),
    earlier && createCandidate(earlier.term, `Confirmed for “${earlier.label}”, before the labels changed`),
    Object.entries(entry.others).map(([curator, other]) => createCandidate(other, `Confirmed by ${curator}`)),
    h("div.cp-row", {}, searchInput),
    results,
    onSave && createEvidenceForm(entry.evidence, (evidence) => onSave({ evidence: { [label]: evidence } })),
  );
}
