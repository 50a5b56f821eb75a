"""References over HTTP: the manifest's, the portal's datasets and uploaded models."""

import base64
import os
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.engine import resources
from cellplasticity_server import app
from cellplasticity_server.access import build_identity_headers
from cellplasticity_server.settings import MAX_BODY_BYTES, Settings

SECRET = "the portal's secret"
ATLAS = "portal:lab/cells.h5ad"


def write_reference(path, types=("T", "B", "NK")):
    """Write a dataset with the label columns `annotation` and `lineage`, which the query lacks."""
    adata = simulate_dataset(90, types=types, intermediate_fraction=0, seed=1)
    adata.obs = adata.obs[["cell_type"]].rename(columns={"cell_type": "annotation"})
    adata.obs.insert(0, "lineage", np.where(adata.obs["annotation"] == types[0], "first", "other"))
    path.parent.mkdir(exist_ok=True)
    adata.write_h5ad(path)
    return path


@cache
def serialize_model():
    adata = simulate_dataset(90, types=("X", "Y", "Z"), intermediate_fraction=0, seed=1)
    return safetensors.numpy.save(cp.fit(adata, label_key="cell_type", n_folds=2).to_arrays())


def upload_model(api, content, name="atlas.model", **options):
    body = {"name": name, "kind": "reference", "base64": base64.b64encode(content).decode()}
    return api.post("resources", body | options)


def list_references(api):
    return {resource["name"]: resource["origin"] for resource in api.get("resources", kind="reference").json}


def get_inputs(api):
    return api.get("status").json["read"]


def get_reference_state(api):
    return api.get("reference", name=get_inputs(api)["reference_name"]).json["state"]


@pytest.fixture
def atlas_path(dataset):
    """A reference with the same base name as the query."""
    return write_reference(dataset.parent / "lab" / "cells.h5ad")


@pytest.fixture
def create_portal_api(create_api, dataset, atlas_path):
    def create_client(**settings):
        api = create_api(secret=SECRET, portal_directory=str(dataset.parent), **settings)
        return api.with_headers(build_identity_headers(SECRET, "facility", True))

    return create_client


@pytest.fixture
def portal_api(create_portal_api):
    return create_portal_api()


@pytest.fixture
def annotated_api(portal_api):
    portal_api.run_job("annotate", reference=ATLAS, label_key="annotation", n_folds=2, overwrite=True)
    return portal_api


def test_portal_lists_its_other_datasets(portal_api):
    assert list_references(portal_api) == {ATLAS: "portal"}


def test_single_viewer_does_not_expose_neighbouring_files(create_api, dataset, atlas_path):
    api = create_api(portal_directory=str(dataset.parent))
    assert list_references(api) == {}
    for name in (ATLAS, "lab/cells.h5ad", str(atlas_path)):
        assert api.get("reference", name=name).status_code == 400
        assert api.post("annotate", {"reference": name}).status_code == 400


@pytest.mark.parametrize("name", ["../outside.h5ad", "{outside}", "link.h5ad", ".hidden.h5ad"])
def test_portal_reference_is_confined_to_the_collection(portal_api, dataset, tmp_path, name):
    outside_path = write_reference(tmp_path / "outside.h5ad")
    write_reference(dataset.with_name(".hidden.h5ad"))
    dataset.with_name("link.h5ad").symlink_to(outside_path)
    name = f"portal:{name.format(outside=outside_path)}"
    assert portal_api.post("annotate", {"reference": name}).status_code == 400
    assert portal_api.get("reference", name=name).status_code == 400
    assert portal_api.get("reference", name=f"{name} ({'0' * 16})").json["state"] == "missing"


def test_link_targets_extend_the_collection(create_portal_api, dataset, tmp_path):
    dataset.with_name("link.h5ad").symlink_to(write_reference(tmp_path / "linked" / "atlas.h5ad"))
    assert "portal:link.h5ad" in list_references(create_portal_api(portal_link_targets=[str(tmp_path / "linked")]))


def test_portal_settings_round_trip_through_the_environment(monkeypatch):
    settings = Settings(portal_directory="/a b", portal_bucket="s3://cells", portal_link_targets=("/c:d, e", "/f"))
    for name, value in settings.to_environment().items():
        monkeypatch.setenv(name, value)
    assert Settings.from_environment() == settings


def test_dataset_reference_lists_its_own_label_columns(portal_api):
    reference = portal_api.get("reference", name=ATLAS).json
    assert (reference["kind"], reference["n_cells"], reference["label_key"]) == ("dataset", 90, "annotation")
    assert reference["label_columns"] == [
        {"name": "annotation", "types": ["B", "NK", "T"]},
        {"name": "lineage", "types": ["first", "other"]},
    ]


def test_unlabelled_dataset_is_rejected_as_a_reference(portal_api, atlas_path):
    adata = simulate_dataset(30)
    adata.obs = adata.obs[[]]
    adata.write_h5ad(atlas_path)
    assert "has no column of cell types" in portal_api.get("reference", name=ATLAS).json["error"]


def test_edit_keeps_the_reference_after_a_restart(annotated_api, create_portal_api):
    recorded_name, api = get_inputs(annotated_api)["reference_name"], create_portal_api()
    api.run_job("layers/annotate/edit", label_key="lineage")
    assert (get_inputs(api)["reference_name"], get_inputs(api)["types"]) == (recorded_name, ["first", "other"])
    assert recorded_name.startswith(f"{ATLAS} (") and get_reference_state(api) == "current"


def test_rerun_uses_the_current_version_of_a_changed_reference(annotated_api, atlas_path):
    write_reference(atlas_path, types=("P", "Q", "R"))
    assert get_reference_state(annotated_api) == "changed"
    annotated_api.run_job("layers/annotate/rerun")
    assert (get_inputs(annotated_api)["types"], get_reference_state(annotated_api)) == (["P", "Q", "R"], "current")


def test_edit_uses_the_stored_model_of_a_missing_reference(annotated_api, atlas_path):
    atlas_path.unlink()
    assert get_reference_state(annotated_api) == "missing"
    annotated_api.run_job("layers/annotate/edit", hybrid_low=0.3)
    assert get_inputs(annotated_api)["types"] == ["B", "NK", "T"]


def test_missing_reference_rejects_another_label_column(annotated_api, atlas_path):
    atlas_path.unlink()
    response = annotated_api.post("layers/annotate/edit", {"label_key": "lineage"})
    assert response.status_code == 400 and "no longer available" in response.json["error"]


def test_edit_finds_a_manifest_reference_under_its_alias(create_api, dataset):
    write_reference(dataset.parent / "v1" / "atlas.h5ad", types=("P", "Q", "R"))
    write_reference(dataset.parent / "v2" / "atlas.h5ad")
    manifest = "resources:\n  reference:\n    old: v1/atlas.h5ad\n    new: v2/atlas.h5ad\n"
    dataset.with_name("cellplasticity.yaml").write_text(manifest)
    api = create_api()
    api.run_job("annotate", reference="new", label_key="lineage", n_folds=2)
    api.run_job("layers/annotate/edit", label_key="annotation")
    assert get_inputs(api)["types"] == ["B", "NK", "T"]


def test_unsetting_the_manifest_reference_is_rejected(create_api, dataset, atlas_path):
    dataset.with_name("cellplasticity.yaml").write_text("annotate:\n  reference: lab/cells.h5ad\n")
    response = create_api().post("layers/annotate/edit", {"reference": None})
    assert response.status_code == 400 and "The manifest sets" in response.json["error"]


@pytest.mark.parametrize("name", ["atlas.model", "atlas.pth", "atlas.h5ad"])
def test_uploaded_model_annotates_whatever_its_suffix(api, name):
    assert upload_model(api, serialize_model(), name).status_code == 201
    assert api.get("reference", name=name).json == {"state": "current", "kind": "model", "types": ["X", "Y", "Z"]}
    api.run_job("annotate", reference=name)
    assert get_inputs(api)["types"] == ["X", "Y", "Z"]


def test_model_may_exceed_the_general_body_limit(api):
    arrays = safetensors.numpy.load(serialize_model()) | {"padding": np.zeros(2 * MAX_BODY_BYTES, np.uint8)}
    assert upload_model(api, safetensors.numpy.save(arrays)).status_code == 201


def test_other_uploads_keep_the_general_limit(api):
    response = api.post("resources", {"name": "sets.gmt", "text": "x" * (MAX_BODY_BYTES + 1)})
    assert response.status_code == 413 and "16 MB" in response.json["error"]


def test_oversized_model_is_rejected(api, monkeypatch):
    monkeypatch.setattr(app, "_MAX_UPLOAD_BODY_BYTES", 1000)
    response = upload_model(api, bytes(1000))
    assert (response.status_code, response.json["code"]) == (413, "too_large") and "180 MB" in response.json["error"]


def test_number_of_uploaded_models_is_limited(api, monkeypatch):
    monkeypatch.setattr(resources, "MAX_UPLOADED_MODELS", 1)
    assert [upload_model(api, serialize_model(), name).status_code for name in ("a", "b", "a")] == [201, 400, 201]


@pytest.mark.parametrize(
    ("build_content", "expected"),
    [
        (Path.read_bytes, "It is a dataset"),
        (lambda _: b"gene,type\n", "is not a cellplasticity model"),
        (lambda _: serialize_model()[:-100], "truncated"),
        (lambda _: serialize_model()[:-100] + bytes(100), "damaged"),
        (lambda _: safetensors.numpy.save({"weights": np.ones(3)}), "another program"),
    ],
    ids=["dataset", "text", "truncated", "corrupt", "foreign"],
)
def test_invalid_model_is_rejected_and_not_stored(api, dataset, build_content, expected):
    response = upload_model(api, build_content(dataset))
    assert response.status_code == 400 and expected in response.json["error"]
    assert list_references(api) == {}


@pytest.mark.parametrize("name", ["model.pkl", "model.pth"])
def test_uploaded_pickle_is_not_loaded(api, tmp_path, name):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    assert "It is a pickle" in upload_model(api, pickle.dumps(DirectoryCreator()), name).json["error"]
    assert not (tmp_path / "unpickled").exists()
