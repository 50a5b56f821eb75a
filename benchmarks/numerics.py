"""The project's numerical kernels against established libraries, in CPU seconds on one thread.

Usage: python -m benchmarks.numerics [pca] [neighbours] [louvain] [batches] [matmul]
"""

import os
import sys
import tracemalloc
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import anndata as ad
import networkx as nx
import numba
import numpy as np
import pandas as pd
import scanpy as sc
from pynndescent import NNDescent
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from benchmarks import harness
from benchmarks.harness import Measurement
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.dataset.representation import compute_representation
from cellplasticity.models.deterministic_matmul import GeneWeights
from cellplasticity.numerics.batch_correction import correct_batches, shift_by_mutual_neighbours
from cellplasticity.numerics.communities import cluster_neighbour_graph, compute_modularity
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.neighbours import build_directed_graph, find_nearest_neighbours
from cellplasticity.numerics.pca import compute_pca, select_variable_genes

REQUIREMENTS = ["faiss-cpu==1.16.1", "harmonypy==2.1.0", "igraph==1.0.0"]
SINGLE_THREAD = dict.fromkeys(["NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
N_COMPONENTS = 30
N_NEIGHBOURS = 14


def measure_fastest(function: Callable[[], Any], repeats: int = 3) -> Measurement:
    """Return the fastest of `repeats` calls, which excludes just-in-time compilation."""
    return min((harness.measure_call(function) for _ in range(repeats)), key=lambda run: run.cpu_seconds)


def measure_peer(peer: str, **inputs: Any) -> Measurement:
    """Run one of `numerics_peers.PEERS` on `inputs`, and return its time and its output array."""
    python, script = harness.ensure_peer_python("numerics", REQUIREMENTS), Path(__file__).with_name("numerics_peers.py")
    with harness.create_scratch_directory() as directory:
        np.savez(directory / "inputs.npz", **inputs)
        run = harness.measure_command(python, "-P", script, peer, directory / "inputs.npz", directory / "output.npy")
        return Measurement(run.seconds, float(run.output.split()[-1]), output=np.load(directory / "output.npy"))


def measure_peak_megabytes(function: Callable[[], Any]) -> int:
    tracemalloc.start()
    try:
        function()
        return round(tracemalloc.get_traced_memory()[1] / 1e6)
    finally:
        tracemalloc.stop()


def print_import_time(module: str) -> None:
    """Print the CPU seconds that importing `module` adds to the imports that every analysis needs."""
    imports = "import anndata, numba, scipy.sparse.linalg"
    baseline, total = (
        min(harness.measure_command(sys.executable, "-c", code).cpu_seconds for _ in range(3))
        for code in (imports, f"{imports}, {module}")
    )
    harness.print_table([f"Importing {module}, CPU s"], [[total - baseline]])


@cache
def read_dataset(name: str) -> ad.AnnData:
    return ad.read_h5ad(harness.get_shared_file(f"data/{name}.h5ad"))


@cache
def simulate_dataset(n_cells: int) -> ad.AnnData:
    with harness.create_scratch_directory() as directory:
        return ad.read_h5ad(harness.write_simulated(directory / "cells.h5ad", n_cells))


def compute_points(adata: ad.AnnData) -> np.ndarray:
    return compute_representation(
        Dataset.from_anndata(adata), purpose="The benchmark", n_components=N_COMPONENTS
    ).points


def compute_overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean fraction of neighbours that two cells × k index matrices have in common."""
    return float((first[:, :, None] == second[:, None, :]).any(axis=2).mean())


def compare_pca_on(dataset: str) -> None:
    values = log_normalise(sparse.csr_matrix(read_dataset(dataset).X, dtype=np.float32))
    values = values[:, select_variable_genes(values)]
    methods = {
        "cellplasticity": lambda: compute_pca(values, N_COMPONENTS).scores,
        "scikit-learn, arpack": lambda: PCA(N_COMPONENTS, svd_solver="arpack", random_state=0).fit_transform(values),
        "scikit-learn, covariance_eigh": lambda: PCA(N_COMPONENTS, svd_solver="covariance_eigh").fit_transform(values),
    }
    runs = {name: measure_fastest(method) for name, method in methods.items()}
    scores = runs["cellplasticity"].output
    rows = []
    for name, run in runs.items():
        correlation = min(abs(np.corrcoef(*pair)[0, 1]) for pair in zip(scores.T, run.output.T, strict=True))
        rows.append((name, run.cpu_seconds, measure_peak_megabytes(methods[name]), f"{correlation:.5f}"))
    title = f"PCA of {dataset}, {values.shape[0]:,} cells, {values.nnz / np.prod(values.shape):.0%} non-zero"
    harness.print_table([title, "CPU s", "Peak MB", "Lowest correlation of a component"], rows)


def compare_pca() -> None:
    for dataset in ("heart_litvinukova20", "pancreas_baron16", "paul15", "pancreas_segerstolpe16"):
        compare_pca_on(dataset)
    print_import_time("sklearn.decomposition")


def compare_neighbours() -> None:
    def run_scikit_learn(points: np.ndarray) -> np.ndarray:
        return NearestNeighbors(n_neighbors=N_NEIGHBOURS).fit(points).kneighbors(return_distance=False)

    def run_pynndescent(points: np.ndarray) -> np.ndarray:
        return NNDescent(points, n_neighbors=N_NEIGHBOURS + 1, random_state=0).neighbor_graph[0][:, 1:]

    methods = {
        "cellplasticity": lambda points: find_nearest_neighbours(points, N_NEIGHBOURS).indices,
        "scikit-learn": run_scikit_learn,
        "pynndescent": run_pynndescent,
    }
    for adata in (read_dataset("heart_litvinukova20"), simulate_dataset(100_000)):
        points = compute_points(adata)
        # The first call in a process includes just-in-time compilation.
        warm_ups = {name: harness.measure_call(partial(method, points[:5000])) for name, method in methods.items()}
        runs = {name: harness.measure_call(partial(method, points)) for name, method in methods.items()}
        runs["faiss, HNSW"] = measure_peer("faiss_hnsw", points=points, k=N_NEIGHBOURS)
        exact = runs["cellplasticity"].output
        rows = [
            (
                name,
                run.cpu_seconds,
                compute_overlap(exact, run.output),
                warm_ups[name].cpu_seconds if name in warm_ups else "",
            )
            for name, run in runs.items()
        ]
        harness.print_table([f"Neighbours of {len(points):,} cells", "CPU s", "Recall", "Warm-up, CPU s"], rows)


def compare_louvain() -> None:
    neighbours = find_nearest_neighbours(compute_points(read_dataset("heart_litvinukova20")), N_NEIGHBOURS).indices
    graph = build_directed_graph(neighbours)
    edges = graph + graph.T

    def run_networkx() -> np.ndarray:
        labels = np.empty(len(neighbours), int)
        for label, nodes in enumerate(nx.community.louvain_communities(nx.from_scipy_sparse_array(edges), seed=0)):
            labels[list(nodes)] = label
        return labels

    runs = {
        "cellplasticity": measure_fastest(partial(cluster_neighbour_graph, neighbours)),
        "networkx": harness.measure_call(run_networkx),
        "igraph, Louvain": measure_peer("igraph_louvain", neighbours=neighbours),
        "igraph, Leiden": measure_peer("igraph_leiden", neighbours=neighbours),
    }
    rows = [(name, run.cpu_seconds, f"{compute_modularity(edges, run.output, 1):.4f}") for name, run in runs.items()]
    harness.print_table([f"Communities of {len(neighbours):,} cells", "CPU s", "Modularity"], rows)


def compute_batch_mixing(neighbours: np.ndarray, batches: np.ndarray, types: np.ndarray) -> float:
    """Return the fraction of neighbours from another batch, relative to random neighbours of the cell's type."""
    counts = pd.crosstab(types, batches).to_numpy()
    expected = 1 - counts[types, batches] / counts.sum(axis=1)[types]
    return float((batches[neighbours] != batches[:, None]).mean() / expected.mean())


def compare_batch_correction_on(title: str, adata: ad.AnnData, batch_key: str) -> None:
    points = compute_points(adata)
    batches, types = (pd.factorize(adata.obs[key], use_na_sentinel=False)[0] for key in (batch_key, "cell_type"))

    def run_scanpy() -> np.ndarray:
        cells = ad.AnnData(obs=adata.obs[[batch_key]].astype("category"), obsm={"X_pca": points})
        sc.pp.harmony_integrate(cells, f"obs.{batch_key}", use="obsm.X_pca", out="obsm.corrected", rng=0)
        return cells.obsm["corrected"]

    runs = {
        "uncorrected": Measurement(0.0, 0.0, output=points),
        "cellplasticity": measure_fastest(
            lambda: correct_batches(shift_by_mutual_neighbours(points, batches, 0), batches, 0)
        ),
        "cellplasticity, without the shift": measure_fastest(partial(correct_batches, points, batches, 0)),
        "harmonypy": measure_peer("harmonypy", points=points, batches=batches, seed=0),
        "harmonypy, another seed": measure_peer("harmonypy", points=points, batches=batches, seed=1),
        "scanpy": measure_fastest(run_scanpy, 2),
    }
    neighbours = {name: find_nearest_neighbours(run.output, N_NEIGHBOURS).indices for name, run in runs.items()}
    rows = [
        (
            name,
            run.cpu_seconds,
            compute_batch_mixing(neighbours[name], batches, types),
            float((types[neighbours[name]] == types[:, None]).mean()),
            compute_overlap(neighbours[name], neighbours["harmonypy"]),
        )
        for name, run in runs.items()
    ]
    header = [f"{title}, {adata.n_obs:,} cells", "CPU s", "Batch mixing", "Type purity", "Neighbours as harmonypy's"]
    harness.print_table(header, rows)


def compare_batch_correction() -> None:
    studies = {name: read_dataset(name) for name in ("pancreas_baron16", "pancreas_segerstolpe16")}
    compare_batch_correction_on("Heart, by donor", read_dataset("heart_litvinukova20"), "donor")
    compare_batch_correction_on("Pancreas, by platform", ad.concat(studies, label="study", index_unique="-"), "study")
    compare_batch_correction_on("Blood, by sample", read_dataset("kang18_ifnb"), "sample")
    print_import_time("scanpy")


@numba.njit(nogil=True)
def multiply_with_loop(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the product of `GeneWeights` with a plain numba loop in place of the LLVM intrinsic."""
    sums = np.zeros((len(indptr) - 1, weights.shape[1]), np.float32)
    for row in range(len(sums)):
        accumulator = sums[row]
        for entry in range(indptr[row], indptr[row + 1]):
            gene_weights, value = weights[indices[entry]], data[entry]
            for column in range(len(accumulator)):
                accumulator[column] += value * gene_weights[column]
    return sums


def compare_matmul() -> None:
    values, rows = log_normalise(sparse.csr_matrix(simulate_dataset(30_000).X)), []
    for n_columns in (10, 32, 100, 300):
        weights = np.random.default_rng(0).normal(size=(values.shape[1], n_columns)).astype(np.float32)
        runs = [
            measure_fastest(partial(GeneWeights(weights).compute_weighted_sums, values)),
            measure_fastest(partial(values.dot, weights)),
            measure_fastest(partial(multiply_with_loop, *get_csr_arrays(values), weights)),
        ]
        is_identical = all(np.array_equal(run.output, runs[0].output) for run in runs)
        rows.append((n_columns, *(run.cpu_seconds for run in runs), is_identical))
    harness.print_table([f"{values.shape} times columns", "cellplasticity", "scipy", "numba loop", "Identical"], rows)


PARTS = {
    "pca": compare_pca,
    "neighbours": compare_neighbours,
    "louvain": compare_louvain,
    "batches": compare_batch_correction,
    "matmul": compare_matmul,
}

if __name__ == "__main__":
    if not SINGLE_THREAD.items() <= os.environ.items():
        # The libraries read these variables on import.
        os.execve(sys.executable, sys.orig_argv, os.environ | SINGLE_THREAD)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
