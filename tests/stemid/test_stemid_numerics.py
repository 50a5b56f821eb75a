from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import cdist

from cellplasticity.analyses.raceid.stemid import links, projection
from cellplasticity.analyses.raceid.stemid.medoids import fit_k_medoids
from cellplasticity.analyses.raceid.stemid.outliers import group_outliers
from cellplasticity.analyses.raceid.stemid.profiles import CellProfiles
from cellplasticity.analyses.raceid.stemid.transcriptomes import compute_entropy, downsample_counts


@pytest.fixture(scope="module", params=[1, 100])
def downsampling(request):
    """Return (rounded counts of one cell, 4,000 copies before rounding, their samples of 40 molecules)."""
    integer_counts = request.param * np.array([50, 30, 0, 20])
    counts = sparse.csr_matrix(np.tile(integer_counts + np.array([0.2, -0.1, 0, 0]), (4000, 1)))
    return integer_counts, counts, downsample_counts(counts, 40, np.arange(4000), np.arange(4)).toarray()


def test_downsampling_reaches_exact_depth(downsampling):
    _, _, sample = downsampling
    assert (sample.sum(axis=1) == 40).all()


def test_downsampling_is_hypergeometric(downsampling):
    integer_counts, _, sample = downsampling
    expected = stats.hypergeom(integer_counts.sum(), integer_counts, 40)
    assert_allclose([sample.mean(axis=0), sample.var(axis=0)], [expected.mean(), expected.var()], rtol=0.07)


def test_downsampling_is_independent_of_matrix_layout(downsampling):
    _, counts, sample = downsampling
    reordered_chunk = downsample_counts(counts[7:9, ::-1], 40, np.array([7, 8]), np.arange(4)[::-1])
    assert_array_equal(reordered_chunk.toarray(), sample[7:9, ::-1])


def test_entropy_is_normalised_shannon_entropy():
    counts = sparse.csr_matrix([[9.0, 0, 0, 0], [3, 3, 0, 0], [2, 2, 2, 2]])
    assert_allclose(compute_entropy(counts), [0, 0.5, 1], atol=1e-12)
    assert_allclose(compute_entropy(counts, 0.1), stats.entropy(counts.toarray() + 0.1, base=4, axis=1))


@pytest.mark.parametrize("seed", range(4))
def test_medoids_are_locally_optimal(seed):
    points = np.random.default_rng(seed).normal(size=(40, 3)).round()
    distances = cdist(points, points)
    medoids = fit_k_medoids(distances, 5)
    swapped = (np.append(np.delete(medoids, removed), added) for removed, added in product(range(5), range(40)))
    min_swapped_cost = min(distances[candidate].min(axis=0).sum() for candidate in swapped)
    assert min_swapped_cost > distances[medoids].min(axis=0).sum() - 1e-9


@pytest.mark.parametrize(("all_pairs", "expected"), [(True, [[0, 1, 2], [3], [4]]), (False, [[0, 1, 2, 3], [4]])])
def test_outlier_grouping_follows_merge_rule(all_pairs, expected):
    points = np.array([[0.0], [0.1], [0.9], [-0.8], [5]])
    groups = group_outliers(cdist(points, points), 1.0, all_pairs=all_pairs)
    assert [sorted(group) for group in groups] == expected


def count_targets_with_sign_flip(seed, *, within_cells):
    """Return the shuffled target counts of random points, and of the same points with some axes negated."""
    rng = np.random.default_rng(seed)
    points, clusters, medoids = rng.gamma(2, size=(60, 12)), np.arange(60) % 4, np.arange(4)
    return [
        projection.count_shuffled_targets(coordinates, clusters, medoids, 5000, within_cells=within_cells)
        for coordinates in (points, points * rng.choice([-1, 1], 12))
    ]


@pytest.mark.parametrize("seed", range(3))
def test_shuffle_null_is_independent_of_axis_signs(seed):
    assert_array_equal(*count_targets_with_sign_flip(seed, within_cells=False))


@pytest.mark.parametrize("seed", range(3))
def test_original_shuffle_null_depends_on_axis_signs(seed):
    counts, flipped_counts = count_targets_with_sign_flip(seed, within_cells=True)
    assert np.abs(counts - flipped_counts).max() > 200


def test_null_data_give_few_significant_links():
    points = np.random.default_rng(0).uniform(-1, 1, (3000, 10)) * np.geomspace(1, 0.1, 10)
    clusters, medoids = np.arange(3000) % 10, np.arange(10)
    targets = projection.project_onto_links(points, clusters, medoids).find_best_aligned()
    counts = links.count_links(clusters, targets, 10)
    shuffled_counts = projection.count_shuffled_targets(points, clusters, medoids, 20_000)
    enrichment = links.compute_shuffle_enrichment(counts, shuffled_counts, np.bincount(clusters))
    assert (enrichment.p_enriched < 0.01).sum() <= 3


def test_landmark_scaling_approximates_full_scaling():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(1, 1, (3, 80))[np.arange(300) % 3]
    profiles = CellProfiles(sparse.csr_matrix(rng.poisson(rates)))
    full, sampled = (projection.compute_classical_scaling(profiles, np.arange(n)) for n in (300, 100))
    assert np.corrcoef(cdist(full, full).ravel(), cdist(sampled, sampled).ravel())[0, 1] > 0.95
