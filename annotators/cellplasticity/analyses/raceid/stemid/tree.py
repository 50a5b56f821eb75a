"""Build StemID's lineage tree: significant links between clusters, and scores that combine links with entropy."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.analyses.raceid.stemid import StemidParameters, links, projection
from cellplasticity.analyses.raceid.stemid.clusters import MAX_LANDMARKS, sample_landmarks
from cellplasticity.analyses.raceid.stemid.preprocessing import PreprocessedCounts
from cellplasticity.analyses.raceid.stemid.profiles import CellProfiles, group_cells_by_cluster
from cellplasticity.contract import Progress
from cellplasticity.errors import InputError
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL

_N_SHUFFLED_CELLS = 20_000
_MIN_CLUSTER_FRACTION = 0.001


class LineageTree(NamedTuple):
    """Links among the groups that reach the minimum size, which are `names`.

    `cells` indexes their members among the filtered cells. `clusters` and `targets` have one entry per member, and
    `medoids` indexes `cells`. `entropy` is each cluster's median. The link matrices are clusters × clusters:
    `significant` is directed, and `linked` is symmetric.
    """

    names: pd.Index
    cells: np.ndarray
    clusters: np.ndarray
    medoids: np.ndarray
    projection: projection.Projection
    targets: np.ndarray
    counts: np.ndarray
    enrichment: links.LinkEnrichment
    significant: np.ndarray
    link_scores: np.ndarray
    linked: np.ndarray
    entropy: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        return self.linked.sum(axis=1) * (self.entropy - self.entropy.min())

    def expand_values(self, values: np.ndarray, n_cells: int) -> np.ndarray:
        """Expand `values` from `cells` to all `n_cells`, with NaN for the members of small groups."""
        expanded = np.full(n_cells, np.nan)
        expanded[self.cells] = values
        return expanded


def build_tree(
    preprocessed: PreprocessedCounts,
    groups: pd.Categorical,
    parameters: StemidParameters,
    seed: int,
    progress: Progress,
) -> LineageTree:
    """Assign each cell to a link from its group's medoid to another, and test the links for enrichment."""
    is_2016 = parameters.method == "stemid"
    min_size = parameters.min_cluster_size or max(3 if is_2016 else 6, int(_MIN_CLUSTER_FRACTION * len(groups)))
    names = groups.categories[groups.value_counts().to_numpy() >= min_size]
    if len(names) < 2:
        raise InputError(
            t"{len(names)} of {len(groups.categories)} clusters have {min_size} cells or more, and links need 2. "
            t"Lower {ParameterRef('min_cluster_size')} or {ParameterRef('min_counts')}, or set "
            t"{ParameterRef('n_clusters')}."
        )
    codes = groups.set_categories(names).codes.astype(np.int64)
    cells = np.flatnonzero(codes >= 0)
    profiles, clusters = CellProfiles(preprocessed.profiles.values[cells]), codes[cells]
    medoids = profiles.find_medoids(clusters)
    landmarks = np.union1d(sample_landmarks(len(cells), seed), medoids)
    points = projection.compute_classical_scaling(
        profiles, landmarks, lambda fraction: progress(0.5 + 0.3 * fraction, "Projecting")
    )
    projected = projection.project_onto_links(points, clusters, medoids)

    progress(0.8, "Testing links")
    targets = projected.find_best_aligned()
    # With many cells, the shuffle test also detects indirect links that skip a cluster.
    link_test = parameters.link_test or ("shuffle" if is_2016 and len(groups) <= MAX_LANDMARKS else "neighbours")
    if link_test == "neighbours":
        nearest_clusters = projection.find_nearest_other_cluster(
            profiles,
            clusters,
            landmarks,
            1 if is_2016 else 3,
            lambda fraction: progress(0.8 + 0.2 * fraction, "Testing links"),
        )
        targets = np.where(targets >= 0, nearest_clusters, -1)
    counts = links.count_links(clusters, targets, len(names))
    if link_test == "neighbours":
        enrichment = links.compute_binomial_enrichment(counts)
    else:
        shuffled_counts = projection.count_shuffled_targets(
            points, clusters, medoids, _N_SHUFFLED_CELLS, within_cells=link_test == "original_shuffle", seed=seed
        )
        enrichment = links.compute_shuffle_enrichment(counts, shuffled_counts, np.bincount(clusters))

    significant = enrichment.p_enriched < (parameters.link_threshold or links.PUBLISHED_THRESHOLD)
    significant &= counts >= parameters.min_link_cells
    if parameters.link_threshold is None:
        significant &= enrichment.p_adjusted < SIGNIFICANCE_LEVEL
    positions = projected.get_link_positions(targets)
    compute_link_score = links.compute_largest_gap_score if is_2016 else links.compute_occupancy_score
    link_scores = np.zeros(counts.shape)
    for a, b in np.argwhere(np.triu(significant | significant.T, 1)):
        link_positions = links.collect_link_positions(clusters, targets, positions, a, b)
        link_scores[a, b] = link_scores[b, a] = compute_link_score(link_positions)
    passes_score = (link_scores > parameters.min_link_score) | (not parameters.min_link_score)
    linked = (significant | significant.T) & passes_score
    entropy = np.array(
        [np.median(preprocessed.entropy[cells[members]]) for members in group_cells_by_cluster(clusters)]
    )
    return LineageTree(
        names,
        cells,
        clusters,
        medoids,
        projected,
        targets,
        counts,
        enrichment,
        significant,
        link_scores,
        linked,
        entropy,
    )


def build_link_table(tree: LineageTree) -> pd.DataFrame:
    """Return one row for each ordered pair of different clusters."""
    pairs = np.nonzero(~np.eye(len(tree.names), dtype=bool))
    return pd.DataFrame(
        {
            "from": tree.names[pairs[0]],
            "to": tree.names[pairs[1]],
            "count": tree.counts[pairs],
            "expected": tree.enrichment.expected[pairs],
            "p_enriched": tree.enrichment.p_enriched[pairs],
            "p_adjusted": tree.enrichment.p_adjusted[pairs],
            "p_depleted": tree.enrichment.p_depleted[pairs],
            "significant": tree.significant[pairs],
            "link_score": tree.link_scores[pairs],
            "linked": tree.linked[pairs],
        }
    )
