"""The peers of `benchmarks.fates`, run in a separate environment: PEER INPUT.h5ad ROOT OUTPUT.npz N_REPEATS."""

import sys
import time
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scanpy as sc


def preprocess_counts(adata: Any) -> None:
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata, n_comps=30)


def run_palantir(adata: Any, root: str) -> pd.Series:
    """Let palantir find its terminal cells, and name each fate after its cell's type."""
    import palantir

    preprocess_counts(adata)
    palantir.utils.run_diffusion_maps(adata)
    palantir.utils.determine_multiscale_space(adata)
    result = palantir.core.run_palantir(adata, root, num_waypoints=500, use_early_cell_as_start=True, n_jobs=1)
    return result.branch_probs.idxmax(axis=1).map(adata.obs["cell_type"])


def run_cellrank(adata: Any, root: str) -> pd.Series:
    """Give CellRank the terminal types in `obs["terminal"]`, which spares it the search for macrostates."""
    import cellrank

    preprocess_counts(adata)
    sc.pp.neighbors(adata, n_neighbors=30)
    adata.uns["iroot"] = adata.obs_names.get_loc(root)
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    kernel = cellrank.kernels.PseudotimeKernel(adata, time_key="dpt_pseudotime")
    estimator = cellrank.estimators.GPCCA(kernel.compute_transition_matrix(show_progress_bar=False))
    estimator.set_terminal_states(adata.obs["terminal"].cat.remove_unused_categories())
    estimator.compute_fate_probabilities(solver="direct", use_petsc=False, show_progress_bar=False)
    probabilities = estimator.fate_probabilities
    return pd.Series(np.asarray(probabilities.names)[probabilities.X.argmax(axis=1)])


if __name__ == "__main__":
    name, input_path, root_cell, output_path, n_repeats = sys.argv[1:]
    peer, cells = {"palantir": run_palantir, "cellrank": run_cellrank}[name], anndata.read_h5ad(input_path)
    # The first run pays for imports and compilation.
    peer(cells.copy(), root_cell)
    seconds = []
    for _ in range(int(n_repeats)):
        copy, started = cells.copy(), time.process_time()
        fates = peer(copy, root_cell)
        seconds.append(time.process_time() - started)
    np.savez(output_path, fates=fates.to_numpy(str), cpu_seconds=np.median(seconds))
