// The adapter for cellxgene 1.3.0. Only these modules access the private state and markup of its client.

export * from "./cellxgene/annotations.js";
export * from "./cellxgene/colouring.js";
export * from "./cellxgene/columns.js";
export * from "./cellxgene/gene_sets.js";
export * from "./cellxgene/selection.js";
export { connectToViewer } from "./cellxgene/store.js";
