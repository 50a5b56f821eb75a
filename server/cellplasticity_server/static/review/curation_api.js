// One typed function for each route of Cell Ontology terms and the portals' checklists.

import { getJson, postJson } from "../http.js";

/**
 * Fetches each label's term or suggestion.
 * @type {(query: Api.Query) => Promise<Api.TermList>}
 */
export const fetchTerms = (query) => getJson("review/terms", query);

/**
 * Saves terms or evidence, by label, for the labels that `labelSet` selects.
 * @type {(labelSet: Api.Query, changes: {terms?: object, evidence?: object}) => Promise<unknown>}
 */
export const saveTerms = (labelSet, changes) => postJson("review/terms", { ...labelSet, ...changes });

/**
 * Searches the Cell Ontology.
 * @type {(search: string, tissue?: string) => Promise<Api.Term[]>}
 */
export const searchTerms = (search, tissue) => getJson("review/ontology", { search, tissue });

/**
 * Fetches each label's relation to the types of a layer's reference.
 * @type {(labelSet: Api.Query) => Promise<Api.LabelRelation[]>}
 */
export const fetchLabelRelations = (labelSet) => getJson("review/comparison", labelSet);

/**
 * Fetches the checklist of a portal's schema.
 * @type {(query: Api.Query) => Promise<Api.Checklist>}
 */
export const fetchChecklist = (query) => getJson("review/checklist", query);

/**
 * Fetches the levels of a column, or none if it has too many to translate.
 * @type {(column: string) => Promise<string[]>}
 */
export const fetchColumnLevels = (column) => getJson("review/levels", { column });

/**
 * Saves a schema field, or removes it for null.
 * @type {(name: string, source: Api.FieldSource | null) => Promise<unknown>}
 */
export const saveField = (name, source) => postJson("review/fields", { fields: { [name]: source } });
