"""Compare each stage of VarID with the output of RaceID 0.4.2, and the 2019 pruning with that of RaceID 0.1.6."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_outputs import read_expected, read_intestine
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import cellplasticity as cp
from cellplasticity.analyses.raceid.variance_curve import fit_baseline, fit_convex_curve
from cellplasticity.analyses.raceid.varid.links import assess_links
from cellplasticity.analyses.raceid.varid.residuals import (
    choose_dimension,
    compute_pearson_residuals,
    compute_residual_components,
    estimate_gene_rates,
)
from cellplasticity.analyses.raceid.varid.transitions import compute_group_transitions
from cellplasticity.numerics.neighbours import build_directed_graph, find_nearest_neighbours
from cellplasticity.numerics.pca import compute_gene_moments


def load_reference(name):
    return read_expected(f"varid/{name}")


def load_reference_neighbours(name):
    cell_names = load_reference(name).to_numpy()
    return load_reference("cells").index.get_indexer(cell_names.ravel()).reshape(cell_names.shape)


@pytest.fixture(scope="module")
def counts():
    genes, cells = load_reference("genes").index, load_reference("cells").index
    return sparse.csr_matrix(read_expected("input/intestinal_counts").loc[genes, cells].T)


@pytest.fixture(scope="module")
def annotated():
    """Run with default parameters, using the reference's clusters as the groups."""
    adata = read_intestine()
    adata.obs["original"] = load_reference("clusters")["cluster"]
    return adata, cp.varid(adata, label_key="original", published_test=True)


def test_filtered_cells_match_reference(annotated):
    _, layer = annotated
    assert list(layer.column("cluster").dropna().index) == list(load_reference("cells").index)


def test_filtered_genes_match_reference(annotated):
    _, layer = annotated
    assert set(layer.table("variable_genes")["gene"]) == set(load_reference("genes").index)
    assert layer.info["n_expressed_genes"] == len(load_reference("genes_before_exclusion"))


@pytest.mark.parametrize(("name", "fit"), [("background", fit_convex_curve), ("noise_baseline", fit_baseline)])
def test_variance_curve_matches_reference(counts, name, fit):
    assert_allclose(np.ravel(fit(*compute_gene_moments(counts))), load_reference("fits").loc[name][:6], rtol=1e-9)


@pytest.fixture(scope="module")
def depth():
    return load_reference("cells")["total_kept_genes"].to_numpy()


@pytest.fixture(scope="module")
def components(counts, depth):
    return compute_residual_components(counts, depth)


def test_pearson_residuals_match_reference(counts, depth):
    reference = load_reference("pearson_residuals")
    residuals = compute_pearson_residuals(counts.toarray(), depth, estimate_gene_rates(counts, depth))
    assert_allclose(residuals[:, load_reference("genes").index.get_indexer(reference.index)].T, reference, atol=1e-6)


def test_components_match_reference(components):
    points, singular_values = components
    assert_allclose(singular_values, load_reference("singular_values")["singular_value"], rtol=1e-6)
    assert_allclose(np.abs(points[:, :50]), load_reference("pca").abs(), atol=1e-4)


def test_dimension_matches_reference(components):
    _, singular_values = components
    assert choose_dimension(singular_values) == 50


def test_neighbours_match_reference(components):
    points, _ = components
    assert_array_equal(find_nearest_neighbours(points[:, :50], 25).indices, load_reference_neighbours("knn"))


@pytest.fixture(scope="module")
def link_tests(counts):
    return assess_links(counts, load_reference_neighbours("knn"))


def test_local_curves_match_reference(link_tests):
    assert_allclose(link_tests.curves, load_reference("local_fit"), atol=1e-9)


def test_neighbour_weights_match_reference(link_tests):
    assert_allclose(link_tests.weights, load_reference("qp_weights"), rtol=0, atol=1e-12)


def test_link_probabilities_match_reference(link_tests):
    assert_allclose(link_tests.compute_probabilities(), load_reference("link_prob"), rtol=0, atol=1e-4)
    assert_array_equal(link_tests.compute_probabilities() > 0.01, load_reference("link_prob") > 0.01)


def test_uncorrected_link_probabilities_match_reference(link_tests):
    uncorrected = link_tests._replace(n_tested=np.ones(len(link_tests.n_tested)))
    assert_allclose(uncorrected.compute_probabilities(), load_reference("link_prob_raw"), rtol=0, atol=2e-5)


def test_inferred_alpha_matches_reference(counts):
    actual = assess_links(counts, load_reference_neighbours("knn")[:, :10], alpha=None)
    reference = load_reference("link_prob_k10_auto_alpha")
    assert_allclose(actual.alpha, reference["alpha"], rtol=1e-7)
    assert_allclose(actual.compute_probabilities(), reference.drop(columns="alpha"), rtol=0, atol=2e-5)


@pytest.fixture(scope="module")
def probabilities_2019(counts):
    curve, neighbours = fit_convex_curve(*compute_gene_moments(counts)), load_reference_neighbours("v2019_knn")
    return assess_links(counts, neighbours, alpha=10, pseudocount=0, n_smallest=1, curve=curve).compute_probabilities()


def test_2019_link_probabilities_match_reference(probabilities_2019):
    assert_allclose(probabilities_2019, load_reference("v2019_link_prob"), rtol=0, atol=1e-4)


def test_2019_transitions_match_reference(probabilities_2019):
    weights = probabilities_2019 * (probabilities_2019 > 0.01)
    links = build_directed_graph(load_reference_neighbours("v2019_knn"), weights)
    links.eliminate_zeros()
    directed = compute_group_transitions(links, load_reference("clusters")["cluster"].to_numpy() - 1, 6)
    assert_allclose(np.maximum(directed, directed.T), load_reference("v2019_transition_probs"), atol=1e-6)


def test_clusters_agree_with_reference(annotated):
    assert adjusted_rand_score(annotated[1].column("cluster").dropna(), load_reference("clusters")["cluster"]) > 0.85


def test_transitions_match_reference(annotated):
    actual, reference = annotated[1].table("transitions"), load_reference("transition_probs").to_numpy()
    pairs = actual["group_a"].astype(int) - 1, actual["group_b"].astype(int) - 1
    assert_allclose(actual["probability"], reference[pairs], atol=1e-6)
    assert_allclose(annotated[1].table("groups")["stay_probability"], reference.diagonal(), atol=1e-6)


@pytest.mark.parametrize(("kind", "name"), [("noise", "noise"), ("residual_noise", "noise_residual")])
def test_on_request_variability_matches_reference(annotated, kind, name):
    for gene, reference in load_reference(name)[::8].iterrows():
        assert_allclose(cp.get_column(annotated[0], "varid", kind, gene).dropna(), reference, rtol=1e-5, atol=1e-7)


def test_variable_genes_match_reference(annotated):
    reference = load_reference("diff_noisy_cluster2")
    actual = annotated[1].table("variable_genes").query("group == '2'").set_index("gene").loc[reference.index]
    assert_allclose(actual["log2_fold_change"], reference["log2FC"], atol=1e-5)
    for actual_column, reference_column in (("p_value", "p_raw"), ("p_adjusted", "p_bh")):
        errors = np.abs(np.log10(actual[actual_column] / reference[reference_column]))
        assert errors.max() < 0.2
        assert errors.median() < 1e-4
