"""Datasets in which the type D, whose markers are Gene30 to Gene39, is novel."""

import anndata as ad
import numpy as np
from helpers import simulate_dataset
from scipy import sparse

import cellplasticity as cp
from cellplasticity.engine.workspace import Workspace

KNOWN_TYPES = ("A", "B", "C")


def simulate_query(novel_types=("D",)):
    """Return 100 cells of each type. The novel types have tenfold stronger markers."""
    types = (*KNOWN_TYPES, *novel_types)
    adata = simulate_dataset(100 * len(types), types=types, depth=1500, intermediate_fraction=0, seed=1)
    counts = adata.X.toarray()
    for name in novel_types:
        start = 10 * types.index(name)
        counts[(adata.obs["cell_type"] == name).to_numpy(), start : start + 10] *= 10
    adata.X = sparse.csr_matrix(counts)
    return adata


def annotate_file(adata, path, **values):
    adata.write_h5ad(path)
    workspace = Workspace.open(path)
    workspace.run_request(workspace.plan_request("annotate", values))
    return workspace


def annotate_unlabelled_query(path, novel_types=("D",), uses_saved_model=False):
    """Write and annotate a query without its labels, and return the workspace and the true types."""
    query, reference = simulate_query(novel_types), simulate_dataset(depth=1500, intermediate_fraction=0)
    true_types = query.obs.pop("cell_type").to_numpy(str)
    query.obs = query.obs[[]]
    reference = cp.fit(reference, "cell_type") if uses_saved_model else reference
    return annotate_file(query, path, reference=reference), true_types


def annotate_treated_dataset(path):
    """Write and annotate a labelled control and unlabelled treated cells, in all of which ten genes are induced."""
    control, treated = simulate_dataset(depth=1500, intermediate_fraction=0), simulate_query()
    treated.X = sparse.csr_matrix(treated.X.toarray() * np.where(np.arange(120) >= 110, 3, 1).astype(np.float32))
    adata = ad.concat({"ctrl": control, "stim": treated}, label="condition")
    true_types = adata.obs["cell_type"].to_numpy(str)
    adata.obs = adata.obs[["condition"]].assign(
        cell_type=np.where(adata.obs["condition"] == "ctrl", true_types, "unknown")
    )
    return annotate_file(adata, path, label_key="cell_type", condition_key="condition", control="ctrl"), true_types
