"""The peers of `benchmarks.numerics` that the project does not depend on, run in their own environment.

Usage: numerics_peers.py PEER INPUTS.npz OUTPUT.npy. Prints the CPU seconds of the call.
"""

import random
import sys
import time
from collections.abc import Callable
from typing import Any

import faiss
import harmonypy
import igraph
import numpy as np


def run_faiss_hnsw(points: np.ndarray, k: np.ndarray) -> np.ndarray:
    faiss.omp_set_num_threads(1)
    index = faiss.IndexHNSWFlat(points.shape[1], 32)
    index.add(points)
    return index.search(points, int(k) + 1)[1][:, 1:]


def build_igraph(neighbours: np.ndarray) -> igraph.Graph:
    """Return the undirected kNN multigraph, in which mutual neighbours are joined twice."""
    random.seed(0)
    sources = np.repeat(np.arange(len(neighbours)), neighbours.shape[1])
    return igraph.Graph(len(neighbours), np.column_stack([sources, neighbours.ravel()]))


def run_igraph_louvain(neighbours: np.ndarray) -> list[int]:
    return build_igraph(neighbours).community_multilevel().membership


def run_igraph_leiden(neighbours: np.ndarray) -> list[int]:
    return build_igraph(neighbours).community_leiden("modularity", n_iterations=2).membership


def run_harmonypy(points: np.ndarray, batches: np.ndarray, seed: np.ndarray) -> np.ndarray:
    result = harmonypy.run_harmony(points, {"batch": batches}, "batch", random_state=int(seed), ncores=1, verbose=False)
    return np.asarray(result.Z_corr)


PEERS: dict[str, Callable[..., Any]] = {
    "faiss_hnsw": run_faiss_hnsw,
    "igraph_louvain": run_igraph_louvain,
    "igraph_leiden": run_igraph_leiden,
    "harmonypy": run_harmonypy,
}

if __name__ == "__main__":
    peer, inputs_path, output_path = sys.argv[1:]
    inputs = dict(np.load(inputs_path))
    started = time.process_time()
    output = PEERS[peer](**inputs)
    print(time.process_time() - started)
    np.save(output_path, output)
