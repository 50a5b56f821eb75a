"""Time CellTypist for `benchmarks.annotate`. This runs in CellTypist's environment and prints seconds."""

import signal
import time
from statistics import median

import anndata as ad
import celltypist
import scanpy as sc

N_TRAINING_CELLS = 2_500


def normalise_counts(adata: ad.AnnData) -> ad.AnnData:
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def measure_scoring(path: str, n_cells: int, n_repeats: int) -> float:
    """Return the median time of `celltypist.annotate` on the first `n_cells`, with a model of the last cells."""
    adata, seconds = ad.read_h5ad(path), []
    model = celltypist.train(normalise_counts(adata[-N_TRAINING_CELLS:].copy()), "cell_type")
    for _ in range(n_repeats):
        query, start_time = adata[:n_cells].copy(), time.perf_counter()
        celltypist.annotate(normalise_counts(query), model=model)
        seconds.append(time.perf_counter() - start_time)
    return median(seconds)


def measure_fitting(path: str, sgd: bool, timeout_seconds: int) -> float:
    """Time a fit without centring, which keeps the matrix sparse. After `timeout_seconds`, SIGALRM ends the process."""
    adata = ad.read_h5ad(path)
    signal.alarm(timeout_seconds)
    start_time = time.perf_counter()
    celltypist.train(normalise_counts(adata), "cell_type", with_mean=False, use_SGD=sgd, n_jobs=-1)
    return time.perf_counter() - start_time


def main(task: str, path: str, *options: str) -> None:
    if task == "score":
        print(measure_scoring(path, *map(int, options)))
    else:
        print(measure_fitting(path, sgd=options[0] == "sgd", timeout_seconds=int(options[1])))
