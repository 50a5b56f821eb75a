"""Batch correction of an embedding. It uses no condition labels, so it can remove real differences between samples.

`correct_batches` follows Harmony (Korsunsky et al. 2019), but is not Harmony's result: it starts from random centroids,
updates all cells at once and runs a fixed number of rounds. `benchmarks.numerics` compares the two.
"""

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from cellplasticity.numerics.groups import encode_one_hot, split_rows_by_group

_MAX_CLUSTERS, _CELLS_PER_CLUSTER = 100, 30
# Harmony's soft-clustering bandwidth and diversity penalty.
_SIGMA, _THETA = 0.1, 2.0
_CORRECTION_ROUNDS, _CLUSTERING_STEPS = 6, 4
# The ridge penalty on a sample's offset in a cluster, as a fraction of its expected cell count there.
_RIDGE_FRACTION = 0.2
# Cells are assigned to clusters in blocks whose temporary arrays fit in the CPU cache.
_BLOCK_ROWS = 1024
_MAX_PAIRING_CELLS, _MUTUAL_NEIGHBOURS, _SHIFT_ITERATIONS = 500, 10, 4


def correct_batches(points: np.ndarray, samples: np.ndarray, seed: int) -> np.ndarray:
    """Return `points` minus each sample's offsets within soft clusters that are penalised for low sample diversity.

    `samples` holds each point's sample code, from 0.
    """
    sample_rows = split_rows_by_group(samples)
    sample_indicator = encode_one_hot(samples).T.astype(np.float32)
    corrected = points
    n_clusters = int(np.clip(len(points) // _CELLS_PER_CLUSTER, 1, _MAX_CLUSTERS))
    centres = points[np.random.default_rng(seed).choice(len(points), n_clusters, replace=False)]
    sample_fractions = np.bincount(samples)[:, None] / len(points)
    responsibilities = np.empty((len(points), n_clusters), np.result_type(points, np.float32))
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(points), _BLOCK_ROWS)]
    for _ in range(_CORRECTION_ROUNDS):
        directions, log_penalty = _normalise_rows(corrected), np.zeros((len(sample_rows), n_clusters), np.float32)
        for _ in range(_CLUSTERING_STEPS):
            logits = np.matmul(directions, _normalise_rows(centres).T, out=responsibilities)
            for block in blocks:
                block_logits = logits[block] * (2 / _SIGMA) + log_penalty[samples[block]]
                responsibilities[block] = special.softmax(block_logits, axis=1)
            centres, observed = responsibilities.T @ directions, sample_indicator @ responsibilities
            expected = sample_fractions * observed.sum(axis=0)
            # The update is damped by half because all cells are reassigned simultaneously.
            log_penalty += (_THETA * np.log((2 * expected + 1) / (observed + expected + 1)) - log_penalty) / 2
        sums = np.array([responsibilities[rows].T @ points[rows] for rows in sample_rows])
        ridge = _RIDGE_FRACTION * expected + 1e-3
        shrinkage = 1 / (observed + ridge)
        weights = ridge * shrinkage
        intercepts = np.einsum("sk,skd->kd", weights, sums) / ((weights * observed).sum(axis=0) + 1e-9)[:, None]
        offsets, corrected = (sums - observed[:, :, None] * intercepts) * shrinkage[:, :, None], points.copy()
        for rows, offset in zip(sample_rows, offsets, strict=True):
            corrected[rows] -= responsibilities[rows] @ offset.astype(points.dtype)
    return corrected


def shift_by_mutual_neighbours(points: np.ndarray, samples: np.ndarray, seed: int) -> np.ndarray:
    """Translate each sample onto the larger ones by the median difference between mutual nearest neighbours.

    This follows Haghverdi et al. (2018). It precedes `correct_batches` because a soft cluster cannot span batches
    that lie far apart, as those of different platforms can.
    """
    corrected, generator = points.copy(), np.random.default_rng(seed)
    reference_rows, *remaining_samples = sorted(split_rows_by_group(samples), key=len, reverse=True)
    for rows in remaining_samples:
        query_subset, reference_subset = (
            generator.permutation(group_rows)[:_MAX_PAIRING_CELLS] for group_rows in (rows, reference_rows)
        )
        for _ in range(_SHIFT_ITERATIONS):
            distances = cdist(corrected[query_subset], corrected[reference_subset])
            ranks = [distances.argsort(axis).argsort(axis) for axis in (0, 1)]
            query_indices, reference_indices = np.nonzero(np.maximum(*ranks) < _MUTUAL_NEIGHBOURS)
            differences = corrected[reference_subset[reference_indices]] - corrected[query_subset[query_indices]]
            corrected[rows] += np.median(differences, axis=0)
        reference_rows = np.concatenate([reference_rows, rows])
    return corrected


def _normalise_rows(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
