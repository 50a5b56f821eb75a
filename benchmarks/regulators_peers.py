"""The third-party programs of `benchmarks.regulators`, run in separate environments: PEER INPUT.npz OUTPUT.npz."""

import sys
import time
from typing import Any

import numpy as np
import pandas as pd


def run_palantir(inputs: Any) -> dict[str, Any]:
    import anndata
    import palantir
    import scanpy as sc

    def fit(counts: np.ndarray, root: int) -> np.ndarray:
        adata = anndata.AnnData(counts.copy())
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
        sc.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars))
        sc.pp.pca(adata, n_comps=30)
        palantir.utils.run_diffusion_maps(adata)
        palantir.utils.determine_multiscale_space(adata)
        palantir.core.run_palantir(adata, str(root), num_waypoints=500, use_early_cell_as_start=True)
        return adata.obs["palantir_pseudotime"].to_numpy()

    counts = inputs["counts"]
    fit(counts[:200], 0)
    started = time.perf_counter()
    return {"pseudotime": fit(counts, int(inputs["root"])), "seconds": time.perf_counter() - started}


def run_arboreto(inputs: Any) -> dict[str, Any]:
    """Time GRNBoost2's regression for each target, without its Dask graph."""
    from arboreto.core import SGBM_KWARGS, infer_partial_network

    factors, targets = inputs["factors"], inputs["targets"]
    names = [f"tf{number}" for number in range(factors.shape[1])]

    def fit(seed: int) -> np.ndarray:
        tables = (infer_partial_network("GBM", SGBM_KWARGS, factors, names, "gene", y, seed=seed) for y in targets.T)
        return np.array([table.set_index("TF")["importance"].reindex(names, fill_value=0) for table in tables]).T

    started = time.perf_counter()
    return {"weights": fit(0), "seconds": time.perf_counter() - started, "reseeded": fit(1)}


def run_celloracle(inputs: Any) -> dict[str, Any]:
    import anndata
    import celloracle

    counts = inputs["counts"]
    adata = anndata.AnnData(counts, pd.DataFrame({"cluster": pd.Categorical(inputs["clusters"])}))
    adata.var_names, adata.obsm["X_umap"] = inputs["genes"], inputs["xy"]
    adata.uns["cluster_colors"] = ["#000000"] * adata.obs["cluster"].nunique()
    started = time.perf_counter()
    oracle = celloracle.Oracle()
    oracle.import_anndata_as_raw_count(adata, "cluster", "X_umap")
    oracle.import_TF_data(TFdict=pd.Series(inputs["tf"]).groupby(inputs["target"]).agg(list).to_dict())
    oracle.perform_PCA()
    k = int(0.025 * len(counts))
    oracle.knn_imputation(n_pca_dims=30, k=k, balanced=True, b_sight=8 * k, b_maxl=4 * k, n_jobs=2)
    links = oracle.get_links("cluster", alpha=10, verbose_level=0, n_jobs=1)
    links.filter_links(p=0.001, weight="coef_abs", threshold_number=10_000)
    oracle.get_cluster_specific_TFdict_from_Links(links)
    oracle.fit_GRN_for_simulation(alpha=10, use_cluster_specific_TFdict=True)
    fitted = time.perf_counter()
    oracle.simulate_shift({str(inputs["gene"]): 0.0}, n_propagation=3)
    oracle.estimate_transition_prob(n_neighbors=200, knn_random=True, sampled_fraction=1, n_jobs=2)
    oracle.calculate_embedding_shift(sigma_corr=0.05)
    return {"shifts": oracle.delta_embedding, "fit": fitted - started, "knockout": time.perf_counter() - fitted}


if __name__ == "__main__":
    peer = {"palantir": run_palantir, "arboreto": run_arboreto, "celloracle": run_celloracle}[sys.argv[1]]
    np.savez(sys.argv[3], **peer(np.load(sys.argv[2])))
