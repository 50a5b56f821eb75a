"""A query's coordinates on its reference's map, and the notes on its platform effect and novel groups."""

import anndata as ad
import numpy as np
import pytest
from helpers import simulate_dataset
from scipy import sparse
from scipy.spatial import distance

import cellplasticity as cp
from cellplasticity.api import open_workspace
from cellplasticity.models import reference_map
from cellplasticity.plasticity.rescoring import get_model

pytestmark = pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")
KEY = "cp_reference_embedding"


def simulate_reference():
    return simulate_dataset(240, 200, intermediate_fraction=0)


def simulate_query(types=("A", "B", "C")):
    return simulate_dataset(80 * len(types), 200, types, intermediate_fraction=0, seed=1)


def find_nearest_types(coordinates, map_coordinates, map_types):
    return np.asarray(map_types)[distance.cdist(coordinates, map_coordinates).argmin(axis=1)]


def get_note(layer, code):
    return next((note for note in layer.notes if note.code == code), None)


@pytest.fixture(scope="module")
def model():
    return cp.fit(simulate_reference(), "cell_type")


@pytest.fixture(scope="module")
def novel_query(model):
    """An annotated query whose type D is not in the reference. Its markers are Gene30 to Gene39."""
    query = simulate_query(("A", "B", "C", "D"))
    query.X = query.X.multiply(
        np.where(np.outer(query.obs["cell_type"] == "D", np.arange(200) // 10 == 3), 8, 1)
    ).tocsr()
    cp.annotate(query, reference=model)
    return query


@pytest.mark.parametrize("classifier", ["default", "capybara"])
def test_cells_lie_among_their_type_in_the_reference_embedding(classifier):
    reference, query = simulate_reference(), simulate_query()
    cp.annotate(query, reference=reference, label_key="cell_type", classifier=classifier)
    known = query[query.obs["cp_pred"] != "unknown"]
    nearest_types = find_nearest_types(known.obsm[KEY], reference.obsm["X_umap"], reference.obs["cell_type"])
    assert known.n_obs > 150 and (nearest_types == known.obs["cell_type"]).mean() > 0.98


def test_position_within_a_type_follows_expression():
    reference, query = simulate_reference(), simulate_query()
    for adata in (reference, query):
        adata.obs["merged"] = np.where(adata.obs["cell_type"] == "A", "A", "B or C")
    cp.annotate(query, reference=reference, label_key="merged")
    nearest_types = find_nearest_types(query.obsm[KEY], reference.obsm["X_umap"], reference.obs["cell_type"])
    assert (nearest_types == query.obs["cell_type"]).mean() > 0.95


def test_platform_effect_is_removed_and_noted(model):
    query = simulate_query()
    factors = np.random.default_rng(0).lognormal(0, 0.8, query.n_vars)
    query.X = sparse.csr_matrix(np.round(query.X.toarray() * factors), dtype=np.float32)
    layer, reference = cp.annotate(query, reference=model), simulate_reference()
    nearest_types = find_nearest_types(query.obsm[KEY], reference.obsm["X_umap"], reference.obs["cell_type"])
    assert (nearest_types == query.obs["cell_type"]).mean() > 0.95
    note = get_note(layer, "platform_shift")
    assert note.level == "detail" and f"{layer.info['platform_shift']:.2f}" in note


def test_query_from_the_same_population_has_neither_note(model):
    layer = cp.annotate(simulate_query(), reference=model)
    assert get_note(layer, "platform_shift") is get_note(layer, "novel_groups") is None


def test_caution_describes_the_novel_group(novel_query):
    layer = cp.get_layer(novel_query)
    note, (group,) = get_note(layer, "novel_groups"), layer.table("novel_groups").to_dict("records")
    assert note.level == "caution"
    assert f"novel 1 ({group['n_cells']} cells, nearest to {group['nearest_type']!r}, marked by Gene3" in note


def test_unknown_cells_lie_outside_the_map(novel_query):
    is_unknown = (novel_query.obs["cp_pred"] == "unknown").to_numpy()
    x, right_edge = novel_query.obsm[KEY][:, 0], simulate_reference().obsm["X_umap"][:, 0].max()
    assert is_unknown[novel_query.obs["cell_type"] == "D"].mean() > 0.9
    assert x[~is_unknown].max() <= right_edge < x[is_unknown].min() - 1


def test_empty_cell_has_no_coordinates(model):
    query = simulate_query()
    query.X = sparse.csr_matrix(query.X.multiply(np.arange(query.n_obs)[:, None] > 0))
    cp.annotate(query, reference=model)
    assert np.flatnonzero(np.isnan(query.obsm[KEY]).any(axis=1)).tolist() == [0]


def test_coordinates_do_not_depend_on_row_order_or_cell_names(model, novel_query):
    shuffled = ad.AnnData(novel_query.X[::-1], var=novel_query.var)
    cp.annotate(shuffled, reference=model)
    np.testing.assert_array_equal(shuffled.obsm[KEY][::-1], novel_query.obsm[KEY])


@pytest.mark.parametrize("obsm_key", [None, "spatial"])
def test_saved_model_has_a_computed_map_if_the_reference_has_no_embedding(obsm_key, tmp_path, monkeypatch):
    reference, query = simulate_reference(), simulate_query()
    coordinates = reference.obsm.pop("X_umap")
    reference.obsm = {obsm_key: coordinates} if obsm_key else {}
    cp.fit(reference, "cell_type").save(tmp_path / "reference.model")
    monkeypatch.delattr(reference_map, "compute_tsne")
    stored_map = get_model(cp.annotate(query, reference=tmp_path / "reference.model")).reference_map
    nearest_codes = find_nearest_types(query.obsm[KEY], stored_map.coordinates, stored_map.labels)
    assert stored_map.embedding_key is None and (nearest_codes == query.obs["cell_type"].cat.codes).mean() > 0.95


def test_map_is_bounded_and_keeps_rare_types(monkeypatch):
    monkeypatch.setattr(reference_map, "MAX_MAP_CELLS", 50)
    reference = simulate_reference()
    reference = reference[(reference.obs["cell_type"] != "C") | (reference.obs.groupby("cell_type").cumcount() < 10)]
    assert np.bincount(cp.fit(reference.copy(), "cell_type").reference_map.labels).tolist() == [20, 20, 10]


def test_annotation_from_own_labels_computes_no_map(monkeypatch):
    monkeypatch.delattr(reference_map, "compute_tsne")
    adata = simulate_reference()
    del adata.obsm["X_umap"]
    assert "reference_map" not in cp.annotate(adata, "cell_type").figures and KEY not in adata.obsm


def test_annotation_from_own_labels_does_not_depend_on_the_embedding():
    cp.annotate(adata := simulate_reference(), "cell_type")
    adata.obsm["X_umap"] = -adata.obsm["X_umap"]
    assert cp.get_layer(adata).stale is None


def test_released_model_scores_without_a_map(request):
    path = request.path.parents[1] / "released" / "format2" / "default.model"
    layer = cp.annotate(query := simulate_dataset(120, 40, seed=1), reference=path)
    assert KEY not in query.obsm and "reference_map" not in layer.figures
    assert (query.obs["cp_pred"].astype(str) == query.obs["cell_type"].astype(str)).mean() > 0.8


@pytest.mark.parametrize("n_cells", [4, 12])
def test_tiny_reference_without_an_embedding(n_cells):
    reference, query = simulate_dataset(n_cells, 200, ("A", "B")), simulate_query(("A", "B"))
    del reference.obsm["X_umap"]
    cp.annotate(query, reference=reference, label_key="cell_type")
    assert np.isfinite(query.obsm[KEY]).all()


def test_figure_draws_both_datasets_and_names_the_novel_group(novel_query):
    left, right = cp.pl.reference_map(novel_query).axes
    drawn_points = np.vstack([points.get_offsets() for points in right.collections[1:]])
    assert len(left.collections[0].get_offsets()) == 240 and len(drawn_points) == novel_query.n_obs
    assert "novel 1" in [text.get_text() for text in right.texts]


def test_key_is_recognised_as_generated_without_uns(novel_query):
    adata = ad.AnnData(novel_query.X, novel_query.obs, novel_query.var, obsm={KEY: novel_query.obsm[KEY]})
    assert open_workspace(adata).data.generated_columns[KEY] == "annotate"


def test_new_reference_embedding_gives_a_new_map():
    reference, query = simulate_reference(), simulate_query()
    coordinates = cp.annotate(query, reference=reference, label_key="cell_type").obsm[KEY].copy()
    reference.obsm["X_umap"] = 2 * reference.obsm["X_umap"]
    cp.annotate(query, reference=reference, label_key="cell_type")
    np.testing.assert_allclose(query.obsm[KEY], 2 * coordinates, atol=1e-4)
