import anndata as ad
import numpy as np
import pytest
from helpers import simulate_dataset
from scipy import sparse

import cellplasticity as cp
from cellplasticity.models.capybara import compute_transition_scores, solve_mixture_weights


@pytest.fixture(scope="module")
def model():
    return cp.fit(simulate_dataset(600, intermediate_fraction=0), classifier="capybara")


def test_exact_mixture_weights_are_recovered():
    profiles = np.random.default_rng(0).gamma(1, size=(50, 4))
    weights = np.array([[0.3, 0.7, 0, 0], [0, 0.2, 0.1, 0.4], [0, 0, 0, 0], [0, 0, 1, 0]])
    np.testing.assert_allclose(
        solve_mixture_weights(sparse.csr_matrix(weights @ profiles.T), profiles), weights, atol=1e-9
    )


@pytest.mark.parametrize("seed", range(12))
def test_weights_satisfy_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    n_genes, n_types = rng.choice([5, 80]), rng.choice([3, 12, 40])
    profiles = (rng.gamma(1, size=(n_genes, 1)) + 0.2 * rng.normal(size=(n_genes, n_types))) * 10.0 ** rng.integers(
        -2, 3
    )
    profiles[:, 0], profiles[:, 1] = 0, profiles[:, -1]
    cells = (
        rng.uniform(-0.2, 2, (20, 1)) * profiles[:, rng.integers(1, n_types, 20)].T * rng.gamma(5, 0.2, (20, n_genes))
    )
    weights = solve_mixture_weights(cells, profiles)
    assert weights.min() >= 0 and weights.sum(axis=1).max() <= 1 + 1e-12 and not weights[:, 0].any()
    # The directional derivative towards every vertex of the feasible set, including the origin, is non-negative.
    gradient = (weights @ profiles.T - cells) @ profiles / np.square(profiles).sum(axis=0).max()
    assert ((gradient * weights).sum(axis=1) - np.minimum(gradient.min(axis=1), 0)).max() < 1e-8


def test_transition_scores_match_worked_example():
    scores = np.array([[0.5, 0.25, 0], [0.25, 0, 0.5], [0.5, 0.5, 0], [0, 0.9, 0], [np.nan] * 3])
    table = compute_transition_scores(scores, scores > 0, ["A", "B", "C"])
    assert table[["n_discrete", "n_hybrid"]].to_numpy().tolist() == [[0, 3], [1, 2], [0, 1]]
    np.testing.assert_allclose(table["transition_score"], [1.5 / np.log2(3), 1.0, 0.5])


@pytest.fixture(scope="module")
def query_layer(model):
    """The calls of 100 pure A cells, 100 mixtures of A and B, 100 cells of a novel type and one empty cell."""
    pure = simulate_dataset(300, intermediate_fraction=0, seed=1)
    a, b = (pure[pure.obs["cell_type"] == name].X.toarray() for name in "AB")
    rng = np.random.default_rng(0)
    mixed = rng.binomial(a.astype(int), 300 / np.maximum(a.sum(1, keepdims=True), 300))
    mixed += rng.binomial(b.astype(int), 300 / np.maximum(b.sum(1, keepdims=True), 300))
    novel = rng.poisson(30 * (np.arange(120) >= 100), (100, 120))
    query = ad.AnnData(np.vstack([a, mixed, novel, np.zeros((1, 120))]).astype(np.float32), var=pure.var)
    return cp.annotate(query, reference=model)


def test_pure_cells_are_discrete(query_layer):
    assert (query_layer.column("identity")[:100] == "A").mean() > 0.85
    assert (query_layer.column("call")[:100] == "discrete").mean() > 0.85


def test_mixtures_are_hybrid(query_layer):
    assert (query_layer.column("identity")[100:200] == "A + B").mean() > 0.7
    assert (query_layer.column("call")[100:200] == "hybrid").mean() > 0.7
    assert (query_layer.column("hybrid")[100:200] == "hybrid").mean() > 0.5


def test_novel_type_is_unknown(query_layer):
    assert (query_layer.column("call")[200:300] == "unknown").all()
    assert (query_layer.column("pred")[200:300] == "unknown").all()


def test_only_empty_cell_has_no_call(query_layer):
    assert query_layer.column("call").isna().tolist() == [False] * 300 + [True]


def test_unmixed_type_has_lowest_transition_score(query_layer):
    assert query_layer.tables["transitions"].nsmallest(1, "transition_score")["type"].item() == "C"


def test_probabilities_are_normalised_scores(model):
    layer = cp.annotate(simulate_dataset(60, seed=2), reference=model)
    scores = layer.array("scores")
    np.testing.assert_allclose(layer.array("probabilities"), scores / scores.sum(axis=1, keepdims=True), atol=1e-5)


def test_saved_model_gives_identical_scores(model, tmp_path):
    query = simulate_dataset(60, seed=2)
    scores = cp.annotate(query, reference=model).array("scores")
    model.save(tmp_path / "capybara.model")
    reloaded = cp.annotate(query[::2].copy(), reference=tmp_path / "capybara.model", name="again")
    np.testing.assert_array_equal(reloaded.array("scores"), scores[::2])


def test_type_with_two_cells_is_supported():
    adata = simulate_dataset(120, intermediate_fraction=0)
    adata.obs["cell_type"] = ["lone", "pair", "pair", *adata.obs["cell_type"][3:]]
    layer = cp.annotate(adata, classifier="capybara")
    assert len(layer.info["types"]) == 4 and np.isfinite(layer.array("probabilities")).all()
    assert layer.info["quality"]["accuracy"] > 0.9


def test_scaled_values_are_rejected():
    adata = simulate_dataset(60)
    values = np.log1p(adata.X.toarray())
    adata.X = (values - values.mean(axis=0)) / values.std(axis=0)
    with pytest.raises(cp.InputError, match=r"Capybara .* needs counts"):
        cp.annotate(adata, classifier="capybara")


def test_abundances_do_not_affect_probabilities():
    reference = simulate_dataset(600, intermediate_fraction=0)
    model = cp.fit(reference[(reference.obs["cell_type"] != "A") | (np.arange(600) < 90)].copy(), classifier="capybara")
    equal, weighted = (
        cp.annotate(simulate_dataset(seed=1), reference=model, abundances=abundances)
        for abundances in ("equal", "reference")
    )
    np.testing.assert_array_equal(equal.array("probabilities"), weighted.array("probabilities"))
