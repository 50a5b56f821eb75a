"""The peers of `benchmarks.preprocessing`, run in their virtual environment."""

import time

import numpy as np
import scanpy as sc


def run_celltypist(path: str, model: str, calls_path: str) -> None:
    """Write CellTypist's labels to `calls_path`, and print the median seconds of three runs."""
    import celltypist

    seconds = []
    for _ in range(3):
        adata, started = sc.read_h5ad(path), time.perf_counter()
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
        result = celltypist.annotate(adata, model=model)
        seconds.append(time.perf_counter() - started)
    result.predicted_labels.to_csv(calls_path)
    print(np.median(seconds))


def run_scanpy(path: str, output: str) -> None:
    """Run the steps of scanpy's clustering tutorial, with Harmony."""
    import harmonypy

    adata = sc.read_h5ad(path)
    adata.var["mt"] = adata.var_names.str.startswith("MT-")
    sc.pp.calculate_qc_metrics(adata, qc_vars=["mt"], percent_top=None, inplace=True)
    counts = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata)
    aligned = np.asarray(harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "sample", verbose=False).Z_corr)
    adata.obsm["X_pca_harmony"] = aligned if len(aligned) == adata.n_obs else aligned.T
    sc.pp.neighbors(adata, use_rep="X_pca_harmony")
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
    sc.tl.umap(adata)
    adata.X = counts
    adata.write_h5ad(output)


def main(step: str, *arguments: str) -> None:
    {"label": run_celltypist, "prepare": run_scanpy}[step](*arguments)
