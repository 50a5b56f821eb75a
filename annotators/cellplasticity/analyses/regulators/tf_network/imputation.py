"""Balanced kNN imputation, which limits how many neighbourhoods any one cell belongs to."""

import numpy as np

from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.neighbours import build_directed_graph, find_nearest_neighbours

NEIGHBOUR_FRACTION = 0.025
_MIN_NEIGHBOURS = 10


def impute_expression(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Average each cell's `values` with those of k neighbours, chosen from its nearest 8k so that none is used over 4k
    times.
    """
    k = min(max(int(NEIGHBOUR_FRACTION * len(points)), _MIN_NEIGHBOURS), len(points) // 4)
    candidates = find_nearest_neighbours(points, min(8 * k, len(points) - 1)).indices
    # Cells with the highest in-degree choose first, so that sparse regions retain their local neighbours.
    order = np.argsort(-np.bincount(candidates.ravel(), minlength=len(points)), kind="stable")
    return build_directed_graph(select_balanced_neighbours(candidates, order, k, 4 * k)) @ values / np.float32(k + 1)


@compile_kernel()
def select_balanced_neighbours(candidates: np.ndarray, order: np.ndarray, k: int, max_uses: int) -> np.ndarray:
    """Return cells × (k + 1) indices: each cell, then its k nearest `candidates` with fewer than `max_uses` uses.

    Cells choose in `order`. A row with too few candidates is padded with the cell itself.
    """
    neighbours, use_counts = np.empty((len(candidates), k + 1), np.int32), np.zeros(len(candidates), np.int32)
    for cell in order:
        neighbours[cell], n_filled = cell, 1
        for candidate in candidates[cell]:
            if use_counts[candidate] < max_uses and n_filled <= k:
                neighbours[cell, n_filled] = candidate
                use_counts[candidate] += 1
                n_filled += 1
    return neighbours
