import numpy as np
import pytest
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.analyses.expression.scores import figures, run
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plotting.render import render_figure

MARKERS = {name: [f"Gene{10 * index + offset}" for offset in range(10)] for index, name in enumerate("ABC")}


@pytest.fixture(scope="module", params=["ucell", "aucell", "module"])
def scored(request):
    adata = simulate_dataset(n_genes=600, depth=3000)
    return adata, cp.scores(adata, gene_sets=MARKERS, method=request.param)


def compute_type_means(adata, layer):
    columns = [f"cp_{layer.parameters['method']}_{name}" for name in MARKERS]
    return adata.obs.groupby("cell_type", observed=True)[columns].mean()


def test_markers_score_highest_in_their_type(scored):
    assert compute_type_means(*scored).idxmax().tolist() == list(MARKERS)


def test_scores_table_holds_type_means(scored):
    adata, layer = scored
    expected = compute_type_means(adata, layer).T.to_numpy().ravel()
    np.testing.assert_allclose(layer.tables["scores"]["mean"], expected, atol=1e-5)


def test_scores_are_independent_of_gene_order(scored):
    _, layer = scored
    reversed_adata = simulate_dataset(n_genes=600, depth=3000)[:, ::-1].copy()
    reversed_layer = cp.scores(reversed_adata, gene_sets=MARKERS, method=layer.parameters["method"])
    np.testing.assert_allclose(reversed_layer.obs, layer.obs, atol=1e-5)


def test_empty_cell_has_no_score():
    adata = simulate_dataset()
    adata.X = adata.X.toarray()
    adata.X[3] = 0
    del adata.obs["cell_type"]
    layer = cp.scores(adata, genes=["Gene1", "Absent"])
    assert np.flatnonzero(layer.column("genes").isna()).tolist() == [3]


def test_missing_genes_are_listed():
    layer = cp.scores(simulate_dataset(), genes=["Gene1", "Absent"])
    assert layer.tables["gene_sets"]["missing"].tolist() == ["Absent"]


def score_as_large_library(monkeypatch):
    """Return (layer, dataset) with the limits lowered so that `MARKERS` counts as a large library."""
    for limit, value in {"MAX_STORED_COLUMNS": 2, "MAX_LISTED_COLUMNS": 2, "_SCORES_PER_BLOCK": 100}.items():
        monkeypatch.setattr(run, limit, value)
    adata = simulate_dataset()
    return cp.scores(adata, gene_sets=MARKERS), Dataset.from_anndata(adata)


def test_large_library_columns_are_derived_on_request(monkeypatch):
    expected = cp.scores(simulate_dataset(), gene_sets=MARKERS).column("B")
    layer, data = score_as_large_library(monkeypatch)
    assert (layer.columns, layer.on_request) == ({}, {"gene_set": list(MARKERS)})
    np.testing.assert_array_equal(run.derive_column(layer, data, "gene_set", "B"), expected)


@pytest.mark.parametrize("draw", [figures.by_type, figures.on_embedding])
def test_large_library_is_plotted_without_stored_columns(monkeypatch, draw):
    assert b"UCell" in render_figure(draw(*score_as_large_library(monkeypatch)), "svg")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "Give gene_sets"),
        ({"genes": ["Gen5"]}, "Did you mean 'Gene5'"),
        ({"gene_set": "mine"}, "To find 'mine'"),
        ({"genes": ["Gene5"], "method": "module", "max_rank": 50}, "does not apply"),
    ],
)
def test_invalid_parameters_raise_input_error(parameters, message):
    with pytest.raises(cp.InputError, match=message):
        cp.scores(simulate_dataset(), **parameters)
