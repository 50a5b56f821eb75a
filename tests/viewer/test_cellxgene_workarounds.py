"""The real cellxgene application on files that unmodified cellxgene cannot display."""

import mimetypes
import zlib

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import sparse
from served_data import copy_annotated_dataset
from server.common.fbs.matrix import encode_matrix_fbs
from viewer_client import ViewerClient, add_probabilities, write_dataset

from cellplasticity.engine.workspace import Workspace
from cellplasticity.export.h5ad import write_annotated_copy
from cellplasticity_server.settings import API_PREFIX

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")


@pytest.fixture
def irregular_viewer(tmp_path):
    """A viewer of an unlabelled file with nullable columns, duplicate names and malformed palettes."""
    adata = simulate_dataset(12)
    adata.obs = pd.DataFrame(
        {
            "whole": pd.array([1, None] * 6, "Int64"),
            "flag": pd.array([True, None, False] * 4, "boolean"),
            "barcode_number": np.arange(12) + 2**40,
            "plate_number": pd.Categorical([2**40, 2**40 + 1] * 6),
            "optional_number": pd.array([20_000_001, None] * 6, "Int64"),
            "optional_long_number": pd.array([2**60 + 1, None] * 6, "Int64"),
            "optional_category": pd.Categorical.from_codes([0, -1] * 6, [20_000_001]),
            "is_doublet": [True, False] * 6,
            "plate": pd.Categorical(["p1", None, "p2"] * 4),
            "batch": pd.Categorical(["b1", "b2"] * 6),
        },
        index=["twin", "twin", *"abcdefghij"],
    )
    adata.var_names = ["Gene0", *adata.var_names[:-1]]
    adata.uns = {
        "is_doublet_colors": ["red", "blue"],
        "batch_colors": ["C0", "?"],
        "plate_colors": ["#11223344", "red"],
    }
    return ViewerClient(write_dataset(adata, tmp_path))


def test_page_loads_with_duplicate_names(irregular_viewer):
    irregular_viewer.assert_page_loads()


def test_unsupported_dtypes_are_converted(irregular_viewer):
    np.testing.assert_array_equal(irregular_viewer.get_column("whole")[:2], [1, np.nan])
    assert irregular_viewer.get_column("flag")[:3].isna().tolist() == [False, True, False]
    assert irregular_viewer.get_column("barcode_number").nunique() == 12


def test_large_integers_keep_every_digit(irregular_viewer):
    names = ("plate_number", "optional_number", "optional_long_number", "optional_category")
    first_values = [irregular_viewer.get_column(name)[0] for name in names]
    assert first_values == [str(2**40), "20000001", str(2**60 + 1), "20000001"]
    assert all(irregular_viewer.get_column(name)[:2].isna().tolist() == [False, True] for name in names[1:])


def test_script_type_ignores_the_system_registry(tmp_path):
    mimetypes.add_type("text/plain", ".js")
    viewer = ViewerClient(write_dataset(add_probabilities(simulate_dataset(12)), tmp_path), "--probabilities", "given")
    assert viewer.client.get(f"{API_PREFIX}/static/loader.js").mimetype == "text/javascript"


def test_malformed_palettes_are_ignored(irregular_viewer):
    colours = irregular_viewer.client.get("/api/v0.2/colors").json
    assert colours.keys() == {"plate"} and colours["plate"]["p1"] == "#112233" and "null" in colours["plate"]


def test_unlabelled_file_offers_label_candidates(irregular_viewer):
    assert "label" in irregular_viewer.status["problem"] and "plate" in irregular_viewer.status["label_columns"]


def test_missing_embedding_is_stored_as_layer(tmp_path):
    adata = add_probabilities(simulate_dataset(60))
    del adata.obsm["X_umap"]
    viewer = ViewerClient(write_dataset(adata, tmp_path), "--probabilities", "given")
    points = viewer.get_frame("layout/obs").to_numpy()
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert (adata.obs["cell_type"].to_numpy()[nearest] == adata.obs["cell_type"].to_numpy()).mean() > 0.8
    assert "embedding" in Workspace.open(tmp_path / "cells.h5ad").repository.get_entries()


def test_embedding_without_x_prefix_is_used(tmp_path):
    adata = add_probabilities(simulate_dataset(30))
    adata.obsm["spatial"] = adata.obsm.pop("X_umap")
    viewer = ViewerClient(write_dataset(adata, tmp_path), "--probabilities", "given")
    assert viewer.schema["layout"]["obs"][0]["name"] == "spatial"


@pytest.mark.parametrize("slot", ["raw", "layer"])
def test_file_without_x_shows_other_matrix(slot, tmp_path):
    adata = add_probabilities(simulate_dataset(30))
    expected = adata.X[:, 3].toarray()
    if slot == "raw":
        adata.raw = adata
    else:
        adata.layers["counts"] = adata.X
    adata.X = None
    adata.uns["version"] = {"corpora_schema_version": "9.0.0", "corpora_encoding_version": "0.1.0"}
    viewer = ViewerClient(write_dataset(adata, tmp_path), "--probabilities", "given", "--backed")
    viewer.assert_page_loads()
    np.testing.assert_array_equal(viewer.get_frame("data/var", **{"var:name_0": "Gene3"}), expected)


@pytest.mark.parametrize("name", ["cellxgene_schema_minimal", "multiome_no_labels"])
def test_unannotatable_file_opens_with_explanation(name, tmp_path):
    (tmp_path / "odd.h5ad").symlink_to(require_shared_file(f"data/odd/{name}.h5ad"))
    viewer = ViewerClient(tmp_path / "odd.h5ad")
    viewer.assert_page_loads()
    assert not viewer.status["annotated"] and viewer.status["problem"]


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.asarray])
def test_differential_expression_does_not_load_matrix(layout, tmp_path):
    adata = add_probabilities(simulate_dataset(60, depth=3000))
    adata.X = layout(adata.X.toarray().astype(np.int16))
    sets = {"set1": {"filter": {"obs": {"index": [[0, 30]]}}}, "set2": {"filter": {"obs": {"index": [[30, 60]]}}}}
    path, responses = write_dataset(adata, tmp_path), []
    for options in (["--backed"], ["--X-approximate-distribution", "count"]):
        viewer = ViewerClient(path, "--probabilities", "given", *options)
        responses.append(viewer.client.post("/api/v0.2/diffexp/obs", json={"mode": "topN", "count": 5, **sets}).json)
        assert not hasattr(viewer.cellxgene.adaptor.data, "X") and viewer.status["annotated"]
    assert responses[0]["positive"] and responses[0] == responses[1]


def test_labels_round_trip_with_special_characters(tmp_path):
    adata = add_probabilities(simulate_dataset(6))
    adata.obs_names = ["run#1", "007", "NA", "d", "e", "f"]
    options = (write_dataset(adata, tmp_path), "--probabilities", "given", "--annotations-file", tmp_path / "mine.csv")
    labels = pd.DataFrame({"mine": ["clone #2", "NA", "b", "b", "c", "unassigned"]})
    body = zlib.compress(encode_matrix_fbs(labels, col_idx=labels.columns))
    assert ViewerClient(*options).client.put("/api/v0.2/annotations/obs", data=body).status_code == 200
    assert ViewerClient(*options).get_column("mine").tolist() == labels["mine"].tolist()
    assert "cp_" not in (tmp_path / "mine.csv").read_text()


def test_cross_origin_label_save_is_rejected(tmp_path):
    options = (write_dataset(add_probabilities(simulate_dataset(6)), tmp_path), "--probabilities", "given")
    labels = pd.DataFrame({"mine": list("aaabbb")})
    body = zlib.compress(encode_matrix_fbs(labels, col_idx=labels.columns))
    foreign = {"Origin": "https://other.example"}
    assert ViewerClient(*options).client.put("/api/v0.2/annotations/obs", data=body, headers=foreign).status_code == 403


def test_random_session_key_persists(tmp_path, monkeypatch):
    options = (write_dataset(add_probabilities(simulate_dataset(6)), tmp_path), "--probabilities", "given")
    first, second = (ViewerClient(*options).cellxgene.app.secret_key for _ in range(2))
    assert first == second and len(first) == 64


def test_session_key_can_be_set_by_environment(tmp_path, monkeypatch):
    options = (write_dataset(add_probabilities(simulate_dataset(6)), tmp_path), "--probabilities", "given")
    monkeypatch.setenv("CXG_SECRET_KEY", "the user's own")
    assert ViewerClient(*options).cellxgene.app.secret_key == "the user's own"


def test_invalid_manifest_computes_nothing(tmp_path):
    path = write_dataset(add_probabilities(simulate_dataset(30)), tmp_path)
    manifest = tmp_path / "cells.cellplasticity.yaml"
    manifest.write_text("annotate:\n  probabilites: given\n")
    assert "probabilities" in (status := ViewerClient(path).status)["problem"] and not status["annotated"]


def test_options_override_manifest(tmp_path):
    path = write_dataset(add_probabilities(simulate_dataset(30)), tmp_path)
    manifest = tmp_path / "cells.cellplasticity.yaml"
    manifest.write_text("annotate:\n  probabilities: given\n  hybrid_low: 0.3\n  hybrid_high: 0.7\n")
    viewer = ViewerClient(path, "--hybrid-low", "0.45")
    parameters = viewer.client.get(f"{API_PREFIX}/layers/annotate").json["parameters"]
    assert (parameters["hybrid_low"], parameters["hybrid_high"]) == (0.45, 0.7)


def test_predictions_use_colours_of_label_column(tmp_path):
    viewer = ViewerClient(copy_annotated_dataset(tmp_path))
    layer = Workspace.open(tmp_path / "cells.h5ad").repository.load_layer("annotate")
    colours = viewer.client.get("/api/v0.2/colors").json
    assert all(colours["cp_pred"][name] == colours["cell_type"][name] for name in layer.info["types"])


def test_viewer_columns_match_layer(tmp_path):
    viewer = ViewerClient(copy_annotated_dataset(tmp_path))
    layer = Workspace.open(tmp_path / "cells.h5ad").repository.load_layer("annotate")
    assert viewer.get_column("cp_pred").tolist() == layer.column("pred").tolist()
    bias = next(name for name in viewer.columns if name.startswith("cp_bias_"))
    np.testing.assert_array_equal(viewer.get_column(bias), layer.obs[bias])


def test_new_layer_replaces_only_exported_columns(tmp_path):
    workspace = Workspace.open(copy_annotated_dataset(tmp_path / "first"))
    write_annotated_copy(workspace.data, [workspace.repository.load_layer("annotate")], tmp_path / "exported.h5ad")
    adata = ad.read_h5ad(tmp_path / "exported.h5ad")
    adata.obs["cp_notes"] = 1.5
    adata.obsm["given"] = pd.DataFrame({"X": 0.9, "Y": 0.1}, adata.obs_names)
    viewer = ViewerClient(write_dataset(adata, tmp_path), "--probabilities", "given")
    assert len(set(viewer.columns)) == len(viewer.columns) and "cp_notes" in viewer.columns
    assert set(viewer.get_column("cp_pred")) == {"X"} and not any("Mono" in name for name in viewer.columns)
