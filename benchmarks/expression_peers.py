"""The peers of `benchmarks.expression`, run in their virtual environment: PEER DATA.h5ad SETS.json OUT.npy REPEATS."""

import json
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

Sets = dict[str, list[str]]
THREADS = 2
PERMUTATIONS = 10_000


def _build_edge_table(sets: Sets) -> pd.DataFrame:
    return pd.DataFrame([(name, gene) for name, genes in sets.items() for gene in genes], columns=["source", "target"])


def _iter_log_normalised_types(adata: ad.AnnData) -> Iterator[ad.AnnData]:
    import scanpy

    for name in adata.obs["cell_type"].unique():
        cells = adata[adata.obs["cell_type"] == name].copy()
        scanpy.pp.normalize_total(cells, target_sum=1e4)
        scanpy.pp.log1p(cells)
        yield cells


def _iter_rankings(adata: ad.AnnData) -> Iterator[pd.Series]:
    for cells in _iter_log_normalised_types(adata):
        treated = (cells.obs["condition"] == "treated").to_numpy()
        means = [np.asarray(cells.X[side].expm1().mean(axis=0)).ravel() for side in (treated, ~treated)]
        yield pd.Series(np.log2((means[0] + 1) / (means[1] + 1)), cells.var_names)


def run_pyucell(adata: ad.AnnData, sets: Sets) -> Any:
    from pyucell import compute_ucell_scores

    compute_ucell_scores(adata, sets, n_jobs=THREADS)
    return adata.obs[[f"{name}_UCell" for name in sets]]


def run_decoupler_aucell(adata: ad.AnnData, sets: Sets) -> Any:
    import decoupler

    decoupler.mt.aucell(adata, _build_edge_table(sets), tmin=1, empty=False)
    return adata.obsm["score_aucell"][list(sets)]


def run_scanpy_wilcoxon(adata: ad.AnnData, sets: Sets) -> None:
    import scanpy

    for cells in _iter_log_normalised_types(adata):
        scanpy.tl.rank_genes_groups(cells, "condition", reference="control", method="wilcoxon")


def run_illico(adata: ad.AnnData, sets: Sets) -> None:
    from illico import asymptotic_wilcoxon

    for cells in _iter_log_normalised_types(adata):
        asymptotic_wilcoxon(cells, is_log1p=True, group_keys="condition", reference="control", n_threads=THREADS)


def run_pydeseq2(adata: ad.AnnData, sets: Sets) -> None:
    import scanpy
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    pools = scanpy.get.aggregate(adata, ["cell_type", "condition", "sample"], "sum")
    for name in pools.obs["cell_type"].unique():
        samples = pools[pools.obs["cell_type"] == name]
        counts = samples.to_df("sum").astype(int)
        counts = counts.loc[:, (counts >= 10).sum() >= len(counts) // 2]
        model = DeseqDataSet(counts=counts, metadata=samples.obs, design="~condition", n_cpus=THREADS, quiet=True)
        model.deseq2()
        DeseqStats(model, ["condition", "treated", "control"], n_cpus=THREADS, quiet=True).summary()


def run_gseapy(adata: ad.AnnData, sets: Sets) -> None:
    from gseapy import prerank

    for ranking in _iter_rankings(adata):
        prerank(ranking, sets, permutation_num=PERMUTATIONS, min_size=5, threads=THREADS)


def run_decoupler_gsea(adata: ad.AnnData, sets: Sets) -> None:
    import decoupler

    decoupler.mt.gsea(pd.DataFrame(list(_iter_rankings(adata))), _build_edge_table(sets), times=PERMUTATIONS)


def run_blitzgsea(adata: ad.AnnData, sets: Sets) -> None:
    from blitzgsea import gsea

    # blitzgsea fits a distribution to its default of 1,000 permutations; the other peers count among 10,000.
    for ranking in _iter_rankings(adata):
        gsea(ranking.reset_index(), sets, processes=THREADS, signature_cache=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, data_path, sets_path, out_path, n_repeats = sys.argv[1:]
    run_peer = globals()[f"run_{peer}"]
    cells, gene_sets = ad.read_h5ad(data_path), json.loads(Path(sets_path).read_text())
    # An untimed warm-up run excludes imports and compilation.
    warmup_cells = cells[cells.obs["cell_type"] == cells.obs["cell_type"].iloc[0]][:200]
    run_peer(warmup_cells.copy(), dict(list(gene_sets.items())[:2]))
    seconds = []
    for _ in range(int(n_repeats)):
        started = time.perf_counter()
        scores = run_peer(cells, gene_sets)
        seconds.append(time.perf_counter() - started)
    print(np.median(seconds))
    if scores is not None:
        np.save(out_path, np.asarray(scores))
