import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from model_helpers import fit_adata, get_simulated_model, score_adata
from scipy import sparse

import cellplasticity as cp
from cellplasticity.numerics.thinning import thin_counts


@pytest.fixture(scope="module")
def novel_query():
    """A query with a type that the simulated model does not have, and the mask of that type."""
    query = simulate_dataset(types=("A", "B", "C", "new"), intermediate_fraction=0, seed=1)
    return query, (query.obs["cell_type"] == "new").to_numpy()


@pytest.fixture(params=[True, False], ids=["adapted", "each_cell_alone"])
def adapt(request):
    return request.param


@pytest.mark.parametrize("is_novel_only", [False, True], ids=["mixed_query", "novel_only"])
def test_novel_type_is_flagged_unknown(novel_query, is_novel_only, adapt):
    query, is_novel = novel_query
    rows = is_novel if is_novel_only else slice(None)
    assert score_adata(get_simulated_model(), query[rows].copy(), adapt).unknown[is_novel[rows]].mean() > 0.95


def test_known_types_are_not_flagged_next_to_novel_type(novel_query, adapt):
    query, is_novel = novel_query
    assert score_adata(get_simulated_model(), query, adapt).unknown[~is_novel].mean() < 0.03


def test_unknown_means_fit_below_half(novel_query, adapt):
    scores = score_adata(get_simulated_model(), novel_query[0], adapt)
    np.testing.assert_array_equal(scores.unknown, scores.fit < 0.5)


def test_intermediate_cells_are_not_unknown(adapt):
    model = fit_adata(simulate_dataset(intermediate_fraction=0))
    scores = score_adata(model, simulate_dataset(intermediate_fraction=1, seed=1), adapt)
    assert scores.unknown.mean() < 0.03
    assert np.mean(scores.probabilities.max(axis=1) < 0.6) > 0.1


@pytest.fixture(scope="module")
def treated_query():
    """A query in which a few cells of every type express one more programme, and the mask of those cells."""
    query = simulate_dataset(600, seed=1)
    is_treated = np.arange(600) < 90
    values = query.X.toarray()
    values[is_treated, 100:110] *= 15
    query.X = sparse.csr_matrix(values)
    return query, is_treated


def test_programme_of_a_named_condition_is_not_novel(treated_query, adapt):
    query, is_treated = treated_query
    conditions = pd.Categorical(np.where(is_treated, "treated", "control"))
    assert score_adata(get_simulated_model(), query, adapt, conditions=conditions).unknown[is_treated].mean() < 0.15


def test_unnamed_programme_is_unknown_in_single_cells(treated_query):
    assert score_adata(get_simulated_model(), treated_query[0]).unknown[treated_query[1]].mean() > 0.5


def test_unnamed_programme_of_every_type_is_not_a_novel_group(treated_query):
    assert (score_adata(get_simulated_model(), treated_query[0], adapt=True).novel_groups < 0).all()


@pytest.mark.parametrize(
    ("name", "withheld"), [("paul15", "Lymph"), ("kang18_ifnb", "B cells"), ("tal1_chimera", "Endothelium")]
)
def test_withheld_type_is_mostly_unknown(name, withheld):
    adata = ad.read_h5ad(require_shared_file(f"data/{name}.h5ad"))
    is_novel = (adata.obs["cell_type"] == withheld).to_numpy()
    unknown = score_adata(fit_adata(adata[~is_novel].copy()), adata, adapt=True).unknown
    assert unknown[is_novel].mean() > 0.5
    assert unknown[~is_novel].mean() < 0.03


def test_interferon_treated_cells_are_not_unknown():
    adata = ad.read_h5ad(require_shared_file("data/kang18_ifnb.h5ad"))
    control = (adata.obs["condition"] == "ctrl").to_numpy()
    model = fit_adata(adata, train=control)
    assert score_adata(model, adata[~control].copy(), adapt=True).unknown.mean() < 0.06
    assert score_adata(model, adata, adapt=True, conditions=adata.obs["condition"].array).unknown.mean() < 0.06
    assert score_adata(model, adata, adapt=True).unknown.mean() < 0.08


def test_shared_types_from_another_platform_are_not_unknown():
    reference = ad.read_h5ad(require_shared_file("data/kang18_ifnb.h5ad"))
    query = ad.read_h5ad(require_shared_file("data/odd/pbmc68k_reduced_scaled.h5ad")).raw.to_adata()
    in_both = query.obs["bulk_labels"].str.contains("Monocyte|CD19|T Reg|Cytotoxic|Memory|Naive")
    layer = cp.annotate(
        query[in_both].copy(), "cell_type", reference=reference[reference.obs["condition"] == "ctrl"].copy()
    )
    # The label "CD19+ B" includes plasma cells, which are not a type of the reference.
    is_plasma_cell = (query[in_both, ["MZB1", "IGJ", "TNFRSF17"]].X > 0).toarray().all(axis=1)
    is_unknown = np.asarray(layer.column("pred") == "unknown")
    assert is_unknown[is_plasma_cell].mean() > 0.8
    assert is_unknown[~is_plasma_cell].mean() < 0.08


@pytest.mark.parametrize("depth_fraction", [0.5, 0.25])
def test_shallow_cells_are_not_taken_for_blends(depth_fraction):
    cells = ad.read_h5ad(require_shared_file("data/paul15.h5ad"))
    model, query = cp.fit(cells[::2].copy(), "cell_type"), cells[1::2].copy()
    query.X = thin_counts(query.X, depth_fraction, np.arange(len(query)))
    expected, actual = (
        np.asarray(cp.annotate(query.copy(), reference=model, abundances="reference", adapt=adapt).column("pred"))
        for adapt in (False, True)
    )
    assert (actual == expected).mean() > 0.98
