"""Compare each stage of RaceID and StemID with the output of RaceID 0.4.2 and of the 2016 script."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_outputs import read_expected, read_intestine
from scipy import sparse

import cellplasticity as cp
from cellplasticity.analyses.raceid.stemid import StemidParameters, links, medoids, outliers, projection
from cellplasticity.analyses.raceid.stemid.clusters import find_clusters
from cellplasticity.analyses.raceid.stemid.preprocessing import compute_feature_mask, preprocess_stemid
from cellplasticity.analyses.raceid.stemid.profiles import CellProfiles
from cellplasticity.analyses.raceid.stemid.tree import build_link_table, build_tree
from cellplasticity.analyses.raceid.variance_curve import fit_convex_curve
from cellplasticity.contract import ignore_progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.labels import to_cluster_labels
from cellplasticity.numerics.pca import compute_gene_moments

STEMID2_OPTIONS = {"method": "stemid2", "min_counts": 2000}


def load_reference(name):
    return read_expected(f"stemid/{name}")


@pytest.fixture(scope="module")
def counts():
    genes, cells = load_reference("genes").index, load_reference("cells").index
    return sparse.csr_matrix(read_expected("input/intestinal_counts").loc[genes, cells].T)


@pytest.fixture(scope="module")
def stemid2_layer():
    return cp.stemid(read_intestine(), **STEMID2_OPTIONS, n_clusters=7, link_threshold=0.05, min_link_cells=1)


@pytest.fixture(scope="module")
def reference_embedding():
    points = load_reference("embedding")
    clusters = load_reference("cells")["cluster_final"][points.index].to_numpy() - 1
    return points.to_numpy(), clusters, points.index.get_indexer(load_reference("medoids_final")["medoid"][:8])


@pytest.fixture(scope="module")
def normalised_counts(counts):
    totals = load_reference("cells")["total"].to_numpy()
    return sparse.diags(totals.min() / totals) @ counts


@pytest.fixture(scope="module")
def distances(counts, normalised_counts):
    profiles = CellProfiles(counts[:, compute_feature_mask(normalised_counts)])
    return profiles.compute_pairwise_distances(np.arange(counts.shape[0]))


def test_variance_curves_match_reference(counts, normalised_counts):
    mean, variance = compute_gene_moments(normalised_counts)
    curves = [fit_convex_curve(*compute_gene_moments(counts)), fit_convex_curve(mean + 0.1, variance)]
    assert_allclose(np.reshape(curves, (2, 6)), load_reference("fits").iloc[:, :6], rtol=1e-8)


def test_feature_mask_matches_reference(normalised_counts):
    assert_array_equal(compute_feature_mask(normalised_counts), load_reference("genes")["feature"])


def test_distances_match_reference(distances):
    assert_allclose(np.tril(distances), load_reference("distances_lower").fillna(0), atol=1e-10)
    assert_array_equal(distances, distances.T)


def test_saturation_curve_matches_reference(distances):
    assert_allclose(medoids.compute_saturation_curve(distances), load_reference("saturation")["logW"], atol=1e-8)


def test_initial_medoids_match_reference(distances):
    actual = load_reference("cells").index[medoids.fit_k_medoids(distances, 7)]
    assert set(actual) == set(load_reference("medoids_initial")["medoid"])


def test_automatic_clustering_matches_reference():
    actual = cp.stemid(read_intestine(), **STEMID2_OPTIONS).column("initial_cluster").dropna()
    assert_array_equal(actual.astype(int), load_reference("cells")["cluster_auto_k"])


def test_outlier_probabilities_match_reference(counts):
    clusters = load_reference("cells")["cluster_initial"].to_numpy() - 1
    actual = outliers.compute_outlier_probabilities(counts, clusters, fit_convex_curve(*compute_gene_moments(counts)))
    assert_allclose(actual, load_reference("cells")["outlier_p"], rtol=0, atol=1e-11)


def test_filtered_cells_match_reference(stemid2_layer):
    assert list(stemid2_layer.column("cluster").dropna().index) == list(load_reference("cells").index)


@pytest.mark.parametrize(
    ("column", "reference_column"), [("initial_cluster", "cluster_initial"), ("cluster", "cluster_final")]
)
def test_partition_matches_reference(stemid2_layer, column, reference_column):
    assert_array_equal(stemid2_layer.column(column).dropna().astype(int), load_reference("cells")[reference_column])


def test_outlier_calls_match_reference(stemid2_layer):
    assert_array_equal(stemid2_layer.column("outlier_p").dropna() < 1e-3, load_reference("cells")["outlier"])


def test_entropy_matches_reference(stemid2_layer):
    assert_allclose(stemid2_layer.column("entropy").dropna(), load_reference("cells")["entropy"], atol=1e-6)


def test_final_medoids_match_reference(stemid2_layer):
    assert set(stemid2_layer.table("scores")["medoid"]) == set(load_reference("medoids_final")["medoid"][:8])


@pytest.fixture(scope="module")
def embedding(counts):
    rows = load_reference("cells").index.get_indexer(load_reference("embedding").index)
    features = np.flatnonzero(load_reference("genes")["feature"])
    return projection.compute_classical_scaling(CellProfiles(counts[rows][:, features]), np.arange(len(rows)))


def test_embedding_matches_reference_up_to_sign(embedding, reference_embedding):
    reference_points, _, _ = reference_embedding
    assert_allclose(np.abs(embedding), np.abs(reference_points), atol=1e-6)


def test_cosines_match_reference(embedding, reference_embedding):
    _, clusters, centres = reference_embedding
    actual = projection.project_onto_links(embedding, clusters, centres).cosines
    assert_allclose(actual, load_reference("cosines"), atol=1e-6)


def test_neighbour_mode_cell_links_match_reference(stemid2_layer):
    reference = load_reference("knn_cell_links").dropna()
    assert_array_equal(stemid2_layer.column("link").dropna().astype(int), reference["target"])
    assert_allclose(stemid2_layer.column("link_position").dropna(), reference["t"], atol=1e-6)


def test_neighbour_mode_link_table_matches_reference(stemid2_layer):
    actual, reference = stemid2_layer.table("links"), load_reference("knn_links")
    test_columns = ["expected", "p_enriched", "p_depleted"]
    assert_allclose(actual[test_columns], reference[test_columns], rtol=1e-7)
    assert_array_equal(actual["count"], reference["count"])
    assert_array_equal(actual["significant"], reference["significant"])
    assert_allclose(actual["link_score"], reference["link_score"], atol=1e-6)


def test_neighbour_mode_scores_match_reference(stemid2_layer):
    actual = stemid2_layer.table("scores").sort_values("cluster")["score"]
    assert_allclose(actual, load_reference("knn_scores")["score"], atol=1e-6)


@pytest.fixture(scope="module")
def link_projection(reference_embedding):
    return projection.project_onto_links(*reference_embedding)


def test_shuffle_mode_targets_match_reference(link_projection):
    targets = link_projection.find_best_aligned()
    assert_array_equal(targets[targets >= 0] + 1, load_reference("shuffle_cell_links").dropna()["target"])


def test_shuffle_mode_link_counts_match_reference(reference_embedding, link_projection):
    points, clusters, centres = reference_embedding
    reference = load_reference("shuffle_links")
    pairs = reference.index - 1, reference["to"] - 1
    link_counts = links.count_links(clusters, link_projection.find_best_aligned(), 8)
    shuffled_counts = projection.count_shuffled_targets(points, clusters, centres, 200_000, within_cells=True)
    enrichment = links.compute_shuffle_enrichment(link_counts, shuffled_counts, np.bincount(clusters))
    assert_array_equal(link_counts[pairs], reference["count"])
    assert_allclose(enrichment.expected[pairs], reference["expected"], atol=0.8)


def test_shuffle_mode_link_scores_match_reference(reference_embedding, link_projection):
    _, clusters, _ = reference_embedding
    targets = link_projection.find_best_aligned()
    cell_positions = link_projection.get_link_positions(targets)
    for a, b, score in load_reference("shuffle_links").query("link_score > 0")[["to", "link_score"]].itertuples():
        positions = links.collect_link_positions(clusters, targets, cell_positions, *sorted([a - 1, b - 1]))
        assert links.compute_occupancy_score(positions) == score


@pytest.fixture(scope="module")
def preprocessed_2016():
    """Start from the 2016 script's downsampled counts, so that later stages can be compared exactly."""
    sample = sparse.csr_matrix(load_reference("v2016_downsampled_counts").T, dtype=np.float32)
    return preprocess_stemid(Dataset.from_anndata(read_intestine()), [sample], 2990, StemidParameters())


@pytest.fixture(scope="module")
def clustering_2016(preprocessed_2016):
    return find_clusters(preprocessed_2016, StemidParameters(), 0, ignore_progress)


@pytest.fixture(scope="module")
def tree_2016(preprocessed_2016, clustering_2016):
    groups = to_cluster_labels(clustering_2016.final)
    return build_tree(preprocessed_2016, groups, StemidParameters(), 0, ignore_progress)


def test_2016_gene_count_matches_reference(preprocessed_2016):
    assert len(preprocessed_2016.genes) == 880


def test_2016_entropy_matches_reference(preprocessed_2016, tree_2016):
    assert_allclose(preprocessed_2016.entropy, load_reference("v2016_cells")["entropy"], atol=1e-11)
    assert_allclose(tree_2016.entropy, load_reference("v2016_scores")["median_entropy"], atol=1e-9)


def test_2016_clustering_matches_reference(clustering_2016):
    cells = load_reference("v2016_cells")
    assert_array_equal(clustering_2016.initial + 1, cells["cluster_initial"])
    assert_allclose(clustering_2016.outlier_p, cells["outlier_p"], rtol=0, atol=1e-11)
    assert_array_equal(clustering_2016.final + 1, cells["cluster_final"])


def test_2016_cell_links_match_reference(tree_2016):
    assert_array_equal(build_link_table(tree_2016)["count"], load_reference("v2016_links")["count"])
    positions = tree_2016.projection.get_link_positions(tree_2016.targets)
    assert_allclose(positions, load_reference("v2016_cell_links")["t"], atol=1e-6)


def test_2016_link_scores_match_reference(tree_2016):
    actual, reference = build_link_table(tree_2016), load_reference("v2016_links").reset_index()
    # The null distributions differ, so only the strong links are significant in both.
    in_both = actual["linked"] & (reference["link_score"] > 0)
    assert in_both.sum() >= 8
    assert_allclose(actual["link_score"][in_both], reference["link_score"][in_both], atol=1e-6)


def test_2016_top_cluster_matches_reference(tree_2016):
    assert tree_2016.names[tree_2016.scores.argmax()] == "2"
