"""Benchmark VarID and StemID.

`python -m benchmarks.label_free [simulation] [seeds] [agreement] [paul15] [large]` runs the parts named, or all.
"""

import sys
from collections.abc import Callable

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import cellplasticity as cp
from benchmarks.harness import (
    COMMAND,
    create_scratch_directory,
    get_shared_file,
    measure_call,
    measure_command,
    print_table,
    write_simulated,
)
from cellplasticity.analyses.raceid.variance_curve import fit_baseline
from cellplasticity.numerics.pca import compute_gene_moments

# CPU seconds of RaceID 0.4.2 on paul15, stage by stage, from shared/expected/README.md.
R_VARID_SECONDS = 1.66 + 66.6 + 0.56 + 0.14 + 13.4 + 6.98
R_STEMID_WITHOUT_CLUSTERING_SECONDS = 1.66 + 1.38 + 5.26 + 1.34 + 11.3 + 17.9 + 0.81 + 0.07
R_AUTOMATIC_CLUSTERING_SECONDS, R_FIXED_CLUSTERING_SECONDS = 302, 6.81


def load_dataset(name: str) -> ad.AnnData:
    return ad.read_h5ad(get_shared_file(f"data/{name}.h5ad"))


def measure_simulation() -> None:
    """Simulate three populations of 500 cells with paul15's noise curve. In one, 50 genes have twice the variance."""
    paul = load_dataset("paul15")
    counts = paul.X[:, (paul.X >= 5).getnnz(axis=0) >= 5]
    mean, variance = compute_gene_moments(counts)
    curve = fit_baseline(mean, variance)
    marker_means = np.tile(mean, (3, 1))
    for population, genes in enumerate(np.random.default_rng(0).choice(len(mean), (3, 100), replace=False)):
        marker_means[population, genes] *= 4
    type_means = [
        compute_gene_moments(counts[(paul.obs["cell_type"] == name).to_numpy()])[0] for name in ("Ery", "Mo", "Neu")
    ]
    designs = {"100 markers each": marker_means, "means of three real types": np.maximum(type_means, 0.01)}
    rows = []
    for design, means in designs.items():
        trials = [_run_trial(means, np.maximum(curve.predict_variance(means), 1.01 * means), seed) for seed in range(6)]
        rows += [[design, rule, *np.mean([trial[rule] for trial in trials], axis=0)] for rule in trials[0]]
    print_table(["populations", "rule", "found", "false positives"], rows)


def _run_trial(means: np.ndarray, variances: np.ndarray, seed: int) -> dict[str, tuple[float, float]]:
    """Return (sensitivity, false positive rate) for each rule. A noisy gene that is filtered out counts as missed."""
    rng, population = np.random.default_rng(seed), seed % 3
    noisy_genes = rng.choice(means.shape[1], 50, replace=False)
    variances[population, noisy_genes] *= 2
    mean, variance = np.repeat(means, 500, axis=0), np.repeat(variances, 500, axis=0)
    counts = rng.negative_binomial(mean**2 / (variance - mean), mean / variance)
    adata = ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32))
    layer = cp.varid(adata, published_test=True)
    table = layer.table("variable_genes")
    table = table[table["group"] == layer.column("cluster")[500 * population : 500 * (population + 1)].mode()[0]]
    is_noisy = table["gene"].isin(adata.var_names[noisy_genes])
    rules = {
        "`variable`, with `published_test`": table["variable"],
        "published thresholds alone": (table["log2_fold_change"] > np.log2(1.25)) & (table["p_adjusted"] < 0.001),
        "`variable`, by default": table["variable"] & (table["p_overlap_adjusted"] < 0.05),
    }
    return {rule: (calls[is_noisy].sum() / 50, calls[~is_noisy].mean()) for rule, calls in rules.items()}


def measure_seed_stability() -> None:
    """Print Lgr5 and Clca4 expression, per 10,000 counts, in the top-scoring StemID cluster of ten seeds."""
    adata = load_dataset("grun16_lgr5_intestine")
    markers = (
        adata[:, ["Lgr5", "Clca4"]].X.toarray().astype(float) / np.maximum(np.asarray(adata.X.sum(axis=1)), 1) * 1e4
    )
    rows = []
    for seed in range(10):
        layer = cp.stemid(adata, seed=seed)
        top, second = layer.table("scores").head(2).itertuples()
        in_top_cluster, has_cluster = layer.column("cluster") == top.cluster, layer.column("cluster").notna()
        marker_means = [*markers[in_top_cluster].mean(axis=0), *markers[has_cluster & ~in_top_cluster].mean(axis=0)]
        rows.append([seed, top.n_cells, top.score, second.score, top.top_share, *marker_means])
    print_table(["seed", "cells", "score", "next", "top share", "Lgr5", "Clca4", "Lgr5, rest", "Clca4, rest"], rows)


def measure_phc_agreement() -> None:
    """Print each method's Spearman correlation with Phc over the pairs of paul15's types."""
    adata, rows = load_dataset("paul15"), []
    for annotator, column in (("varid", "transition_probability"), ("stemid", "link_score")):
        layer = getattr(cp, annotator)(adata, label_key="cell_type", with_phc=True)
        table: pd.DataFrame = layer.table("phc_comparison")
        rows.append([annotator, len(table), table["phc"].corr(table[column], method="spearman")])
    print_table(["annotator", "pairs", "correlation with Phc"], rows)


def measure_paul15() -> None:
    """Time both methods without a cell filter, as R was timed. A small warm-up run loads the compiled kernels."""
    adata = load_dataset("paul15")
    runs: list[tuple[str, float, Callable[[ad.AnnData], object]]] = [
        ("varid", R_VARID_SECONDS, lambda data: cp.varid(data, min_counts=0, exclude_technical=False)),
        (
            "stemid",
            R_STEMID_WITHOUT_CLUSTERING_SECONDS + R_AUTOMATIC_CLUSTERING_SECONDS,
            lambda data: cp.stemid(data, min_counts=0),
        ),
        (
            "stemid2, 10 clusters",
            R_STEMID_WITHOUT_CLUSTERING_SECONDS + R_FIXED_CLUSTERING_SECONDS,
            lambda data: cp.stemid(data, min_counts=0, method="stemid2", n_clusters=10, link_test="shuffle"),
        ),
    ]
    rows = []
    for name, r_seconds, run_analysis in runs:
        run_analysis(adata[:200].copy())
        cost = measure_call(lambda run_analysis=run_analysis: run_analysis(adata.copy()))  # type: ignore[misc]
        rows.append([name, cost.seconds, cost.cpu_seconds, r_seconds, r_seconds / cost.cpu_seconds])
    print_table(["paul15", "seconds", "CPU seconds", "R's CPU seconds", "ratio"], rows)


def measure_large_dataset() -> None:
    with create_scratch_directory() as directory:
        path = write_simulated(directory / "large.h5ad", 100_000, non_zeros=1_500)
        costs = {name: measure_command(COMMAND, name, path) for name in ("varid", "stemid")}
    rows = [[name, cost.seconds, cost.cpu_seconds, cost.peak_gb] for name, cost in costs.items()]
    print_table(["100,000 cells × 20,000 genes", "seconds", "CPU seconds", "peak GB"], rows)


if __name__ == "__main__":
    parts = {
        "simulation": measure_simulation,
        "seeds": measure_seed_stability,
        "agreement": measure_phc_agreement,
        "paul15": measure_paul15,
        "large": measure_large_dataset,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
