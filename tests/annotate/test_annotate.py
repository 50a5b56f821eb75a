import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import sparse
from sklearn.metrics import roc_auc_score

import cellplasticity as cp


@pytest.fixture(scope="module")
def annotated():
    cp.annotate(adata := simulate_dataset(depth=200))
    return adata


def get_generated_columns(adata):
    return adata.obs.filter(regex="^cp_")


def test_columns_have_expected_dtypes(annotated):
    scores = ["confidence", "entropy", "fit", "prob_A", "bias_A_vs_B"]
    assert all(annotated.obs[f"cp_{name}"].dtype == np.float32 for name in scores)
    assert all(annotated.obs[f"cp_{name}"].dtype == "category" for name in ("pred", "runner_up", "hybrid_A_vs_B"))


def test_probabilities_sum_to_one(annotated):
    assert np.allclose(annotated.obs.filter(like="cp_prob_").sum(axis=1), 1, atol=1e-5)


def test_predictions_match_labels(annotated):
    assert (annotated.obs["cp_pred"].astype(str) == annotated.obs["cell_type"]).mean() > 0.85


def test_layer_has_standard_tables(annotated):
    assert {"phc", "phc_ranges", "confusion", "ecdf", "driver_genes"} <= cp.get_layer(annotated).tables.keys()


def move_counts_to_layer(adata):
    adata.layers["counts"], adata.X = adata.X.tocsc(), np.log1p(adata.X)
    return adata


def add_antibodies(adata):
    antibodies = ad.AnnData(
        sparse.csr_matrix(np.full((len(adata), 1), 9_000.0)), adata.obs[[]], pd.DataFrame(index=["CD3"])
    )
    combined = ad.concat({"Gene Expression": adata, "Antibody Capture": antibodies}, axis=1, label="feature_types")
    combined.obs = adata.obs
    return combined


@pytest.mark.parametrize("transform", [move_counts_to_layer, add_antibodies, lambda adata: adata[:, ::-1].copy()])
def test_result_is_independent_of_matrix_layout(annotated, transform):
    cp.annotate(adata := transform(simulate_dataset(depth=200)))
    pd.testing.assert_frame_equal(get_generated_columns(adata), get_generated_columns(annotated))


@pytest.mark.parametrize("keep_uns", [True, False])
def test_rerun_replaces_only_generated_columns(annotated, keep_uns):
    adata = annotated.copy()
    adata.obs["cp_mine"] = 1
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories({"C": "D"})
    if not keep_uns:
        adata.uns.clear()
    cp.annotate(adata)
    assert "cp_prob_D" in adata.obs and "cp_prob_C" not in adata.obs and "cp_pred_2" not in adata.obs
    assert adata.obs["cp_mine"].eq(1).all()


@pytest.mark.parametrize("keep_uns", [True, False])
def test_generated_columns_are_not_used_as_labels(annotated, keep_uns):
    adata = annotated.copy()
    if not keep_uns:
        adata.uns.clear()
    del adata.obs["cell_type"]
    with pytest.raises(cp.InputError, match="No column of cell type labels"):
        cp.annotate(adata)


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_irregular_dataset_is_annotated(tmp_path):
    adata = simulate_dataset(types=("NK/T", "CD4+ T", "Érythro"))
    labels = adata.obs["cell_type"].astype(object)
    labels.iloc[:20], labels.iloc[20:40], labels.iloc[40] = None, "unknown", "lone"
    adata.obs["cell_type"], adata.obs_names = labels, [f"cell{row % 100}" for row in range(300)]
    adata.X = adata.X.toarray()
    adata.X[50], adata.X[51, 3] = 0, np.nan
    layer = cp.annotate(adata)
    assert layer.info["types"] == ["CD4+ T", "NK/T", "Érythro"]
    assert list(np.flatnonzero(adata.obs["cp_pred"].isna())) == [50, 51] and layer.info["n_unscored"] == 2
    adata.write_h5ad(tmp_path / "d.h5ad")
    assert {"cp_prob_NK_T", "cp_prob_CD4+ T"} <= set(ad.read_h5ad(tmp_path / "d.h5ad").obs)


def test_reference_forms_give_identical_layers(tmp_path):
    atlas, query = simulate_dataset(seed=1), simulate_dataset(seed=2)
    truth = query.obs.pop("cell_type")
    atlas.write_h5ad(tmp_path / "atlas.h5ad")
    cp.fit(atlas).save(tmp_path / "atlas.model")
    assert not list(get_generated_columns(atlas))
    references = (
        cp.load_model(tmp_path / "atlas.model"),
        str(tmp_path / "atlas.model"),
        atlas,
        tmp_path / "atlas.h5ad",
    )
    layers = [cp.annotate(query, reference=reference) for reference in references]
    for layer in layers:
        pd.testing.assert_frame_equal(layer.obs, layers[0].obs)
        assert str(tmp_path) not in repr(layer.to_record())
    assert (query.obs["cp_pred"].astype(str) == truth).mean() > 0.85


def test_reference_of_another_species_is_rejected():
    mouse, human = (require_shared_file(f"data/{name}.h5ad") for name in ("paul15", "kang18_ifnb"))
    with pytest.raises(cp.InputError, match="mouse"):
        cp.annotate(ad.read_h5ad(human), reference=mouse)


def test_doublets_are_distinguished_from_singlet_hybrids():
    adata = simulate_dataset(1500, intermediate_fraction=0.3, depth=200)
    counts, labels = adata.X.toarray(), adata.obs["cell_type"].to_numpy()
    doublets = np.flatnonzero(labels == "A")[:120]
    counts[doublets] += counts[np.flatnonzero(labels == "B")[:120]]
    adata.X = counts
    cp.annotate(adata)
    is_doublet = np.isin(np.arange(1500), doublets)
    assert roc_auc_score(is_doublet, adata.obs["cp_doublet_score"]) > 0.98
    flagged_fraction = (adata.obs["cp_doublet"] == "doublet").groupby(is_doublet).mean()
    assert flagged_fraction[False] < 0.01 and flagged_fraction[True] > 0.5


def test_attention_column_is_derived_on_request(annotated):
    attention = cp.get_column(annotated, "annotate", "attention", cp.get_layer(annotated).on_request["attention"][0])
    assert attention.between(0, 1).all() and attention.std() > 0


def test_derived_bias_matches_stored_column(annotated):
    pd.testing.assert_series_equal(
        cp.get_column(annotated, "annotate", "bias", "a_vs_b"), annotated.obs["cp_bias_A_vs_B"]
    )


def test_embedding_clusters_cells_by_type(monkeypatch):
    monkeypatch.setattr("cellplasticity.dataset.embedding.MAX_TSNE_CELLS", 120)
    adata = simulate_dataset(intermediate_fraction=0)
    points = cp.embedding(adata).array("")
    centres = pd.DataFrame(points).groupby(adata.obs["cell_type"].cat.codes.to_numpy()).mean().to_numpy()
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    assert (nearest == adata.obs["cell_type"].cat.codes).mean() > 0.97
