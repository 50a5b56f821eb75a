"""Partitioning around medoids (PAM), and RaceID's choice of the number of clusters."""

from collections.abc import Callable

import numpy as np

from cellplasticity.analyses.raceid.elbow import find_plateau_indices
from cellplasticity.analyses.raceid.stemid.profiles import TIE_TOLERANCE, find_stable_argmin
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.threads import map_parallel

MAX_CLUSTERS = 30


def fit_k_medoids(distances: np.ndarray, k: int) -> np.ndarray:
    """Return the `k` medoids of classical PAM: greedy initialisation, then best swaps until none lowers the cost."""
    return _swap_medoids(distances, _initialise_medoids(distances, k))


def compute_saturation_curve(
    distances: np.ndarray, max_clusters: int = MAX_CLUSTERS, progress: Callable[[float], None] | None = None
) -> np.ndarray:
    """Return the log within-cluster dispersion for 1 to `max_clusters` clusters."""
    initial_medoids = _initialise_medoids(distances, max_clusters)

    def compute_dispersion(k: int) -> float:
        clusters = find_stable_argmin(distances[:, _swap_medoids(distances, initial_medoids[:k])])
        within_cluster_sums = (encode_one_hot(clusters).T @ distances)[clusters, np.arange(len(clusters))]
        return (within_cluster_sums / np.bincount(clusters)[clusters]).sum() / 2

    return np.log(np.maximum(map_parallel(compute_dispersion, range(1, max_clusters + 1), progress), TIE_TOLERANCE))


def choose_cluster_count(log_dispersion: np.ndarray) -> int:
    """Return the smallest cluster count at which `log_dispersion` reaches a plateau, or 1 if it never does."""
    plateau = find_plateau_indices(log_dispersion)
    return int(plateau[0]) + 1 if len(plateau) else 1


def _initialise_medoids(distances: np.ndarray, k: int) -> np.ndarray:
    """Run PAM's BUILD phase: add the medoid that lowers the total distance most, `k` times."""
    nearest_distances = np.full(len(distances), np.inf)
    medoids = np.empty(k, dtype=np.int64)
    for index in range(k):
        costs = _compute_candidate_costs(distances, nearest_distances)
        costs[medoids[:index]] = np.inf
        medoids[index] = find_stable_argmin(costs)
        nearest_distances = np.minimum(nearest_distances, distances[medoids[index]])
    return medoids


def _swap_medoids(distances: np.ndarray, initial_medoids: np.ndarray) -> np.ndarray:
    """Run PAM's SWAP phase, evaluating all swaps from each cell's two nearest medoids (Schubert and Rousseeuw 2019).

    After a swap, costs are updated only for the cells whose two nearest medoids changed.
    """
    medoids, (n, k) = initial_medoids.copy(), (len(distances), len(initial_medoids))
    if k == 1:
        return medoids
    gains, losses = np.zeros(n), np.zeros((k, n))
    cells, previous_state = np.arange(n), None
    while True:
        medoid_distances = distances[medoids]
        state = np.vstack([medoid_distances.argmin(axis=0), np.partition(medoid_distances, 1, axis=0)[:2]])
        if previous_state is not None:
            cells = np.flatnonzero((state != previous_state).any(axis=0))
            _accumulate_swap_costs(distances, cells, previous_state, -1.0, gains, losses)
        _accumulate_swap_costs(distances, cells, state, 1.0, gains, losses)
        cost_change = (losses + gains).T
        candidate, removed_index = divmod(int(find_stable_argmin(cost_change.ravel())), k)
        if cost_change[candidate, removed_index] > -10 * TIE_TOLERANCE:
            return medoids
        medoids[removed_index], previous_state = candidate, state


@compile_kernel(fastmath={"nnan", "nsz"})
def _compute_candidate_costs(distances: np.ndarray, nearest_distances: np.ndarray) -> np.ndarray:
    """Return, for each candidate, the total distance to the nearest medoid if that candidate were added."""
    costs = np.zeros(len(nearest_distances))
    for cell in range(len(nearest_distances)):
        row, nearest_distance = distances[cell], nearest_distances[cell]
        for candidate in range(len(row)):
            costs[candidate] += min(row[candidate], nearest_distance)
    return costs


@compile_kernel(fastmath={"nnan", "nsz"})
def _accumulate_swap_costs(
    distances: np.ndarray,
    cells: np.ndarray,
    state: np.ndarray,
    sign: float,
    gains: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Add `sign` times the contribution of `cells` to `gains` and `losses`, in place.

    `gains[candidate]` is the cost change from adding a medoid. `losses[medoid, candidate]` is the further change from
    removing one. The rows of `state` are each cell's nearest medoid, its distance, and the second smallest distance.
    """
    for cell in cells:
        row, loss = distances[cell], losses[int(state[0, cell])]
        nearest_distance, second_distance = state[1, cell], state[2, cell]
        for candidate in range(len(row)):
            gains[candidate] += sign * min(row[candidate] - nearest_distance, 0.0)
            loss[candidate] += sign * max(min(row[candidate], second_distance) - nearest_distance, 0.0)
