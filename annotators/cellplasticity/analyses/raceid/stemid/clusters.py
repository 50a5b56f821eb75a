"""RaceID2 clustering: k-medoids, followed by additional clusters around outliers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.analyses.raceid.stemid import StemidParameters, medoids, outliers
from cellplasticity.analyses.raceid.stemid.preprocessing import PreprocessedCounts
from cellplasticity.contract import Progress
from cellplasticity.dataset.representation import sample_rows

# Maximum size of a pairwise distance matrix. Other cells are assigned by their distances to these landmark cells.
MAX_LANDMARKS = 1500
MAX_OUTLIER_SEEDS = 200


class Clustering(NamedTuple):
    """Zero-based cluster codes, before (`initial`) and after (`final`) outlier clusters are added.

    `log_dispersion[i]` is for i + 1 clusters. It is empty if `n_clusters` was given.
    """

    initial: np.ndarray
    final: np.ndarray
    outlier_p: np.ndarray
    log_dispersion: np.ndarray


def sample_landmarks(n_cells: int, seed: int) -> np.ndarray:
    return sample_rows(np.arange(n_cells), MAX_LANDMARKS, seed=seed)


def find_clusters(
    preprocessed: PreprocessedCounts, parameters: StemidParameters, seed: int, progress: Progress
) -> Clustering:
    """Cluster the landmark cells by k-medoids, assign all cells to the medoids, and add outlier clusters."""
    profiles = preprocessed.profiles
    landmarks = sample_landmarks(profiles.n_cells, seed)
    distances = profiles.compute_pairwise_distances(landmarks)
    k, log_dispersion = parameters.n_clusters, np.empty(0)
    if k is None:
        max_clusters = min(medoids.MAX_CLUSTERS, len(landmarks) // 2)
        log_dispersion = medoids.compute_saturation_curve(
            distances, max_clusters, lambda fraction: progress(0.2 + 0.1 * fraction, "Clustering")
        )
        k = max(medoids.choose_cluster_count(log_dispersion), 2)
    initial = pd.factorize(profiles.assign_to_medoids(landmarks[medoids.fit_k_medoids(distances, k)]))[0]

    outlier_p = outliers.compute_outlier_probabilities(
        preprocessed.counts,
        initial,
        preprocessed.curve,
        preprocessed.pseudocount,
        lambda fraction: progress(0.3 + 0.15 * fraction, "Finding outliers"),
    )
    is_outlier = outlier_p < parameters.outlier_threshold
    seed_cells = np.argsort(outlier_p, kind="stable")[: min(is_outlier.sum(), MAX_OUTLIER_SEEDS)]
    seed_cells = seed_cells[np.lexsort((seed_cells, initial[seed_cells]))]
    merge_distance = outliers.compute_merge_distance(profiles, initial, is_outlier, seed)
    groups = outliers.group_outliers(
        profiles.compute_pairwise_distances(seed_cells), merge_distance, all_pairs=parameters.method == "stemid"
    )
    final = outliers.add_outlier_clusters(profiles, initial, [seed_cells[group] for group in groups])
    return Clustering(initial, final, outlier_p, log_dispersion)
