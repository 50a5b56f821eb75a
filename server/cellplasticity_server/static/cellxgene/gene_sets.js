// The gene sets in cellxgene's right sidebar.

import { findUnusedName } from "../logic/names.js";
import { store } from "./store.js";

/** Returns the genes of each of cellxgene's gene sets, by set name. */
export function getGeneSets() {
  const entries = [...store.getState().genesets.genesets];
  return new Map(entries.map(([name, { genes }]) => [name, [...genes.keys()]]));
}

/**
 * Adds a gene set to the sidebar.
 * @param {string} title
 * @param {string[]} genes
 * @returns {string} The set's name: `title`, made unique and restricted to the characters that cellxgene accepts.
 */
export function addGeneSet(title, genes) {
  const baseName = title.replace(/[^\x21-\x7e]+/g, " ").trim();
  const genesetName = findUnusedName(baseName, " ", (name) => getGeneSets().has(name));
  store.dispatch({ type: "geneset: create", genesetName, genesetDescription: "" });
  store.dispatch({ type: "geneset: add genes", genesetName, genes: genes.map((geneSymbol) => ({ geneSymbol })) });
  return genesetName;
}
