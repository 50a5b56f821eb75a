"""Format-2 files that commit 8c28618 wrote from `simulate_dataset(120, 40)`. Never regenerate them."""

import shutil
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from viewer_client import JSON_HEADERS, ViewerClient

import cellplasticity as cp
from cellplasticity.curation.decisions import list_decisions

pytestmark = pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")
FIXTURE_DIRECTORY = Path(__file__).parent / "format2"
# The annotator and arguments that computed each layer.
REQUESTS = {
    "annotate": (
        "annotate",
        {"label_key": ["family", "cell_type"], "condition_key": "condition", "control": "ctrl", "sample_key": "sample"},
    ),
    "ko": ("perturb", {"genes": ["Gene0", "Gene1"], "name": "ko", "random_sets": 0, "cells": "cell_type=A"}),
    "sets": ("scores", {"gene_sets": FIXTURE_DIRECTORY / "sets.gmt", "name": "sets"}),
    "markers": ("markers", {"label_key": "family"}),
}
# The layers whose annotators have the same `version` as then.
UNCHANGED_LAYERS = ("ko", "sets", "markers")


@pytest.fixture
def path(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "layers", tmp_path / "cells.cellplasticity")
    return Path(shutil.copy(FIXTURE_DIRECTORY / "cells.h5ad", tmp_path))


def assert_layer_is_complete(layer):
    assert list(layer.obs) == list(layer.columns.values()) and len(layer.obs) == 120
    assert all(layer.array(name).shape[0] == 120 for name in layer.obsm_keys)
    assert all(len(layer.table(name).columns) for name in layer.table_names)
    assert all(isinstance(array, np.ndarray) for array in layer.arrays.values())
    assert all(cp.pl.figure(layer, name).axes for name in layer.figures)


def test_entries_retain_their_state(path):
    assert [(entry.name, entry.stale, entry.shown) for entry in cp.layers(path)] == [
        ("annotate", None, True),
        ("ko", None, True),
        ("sets", None, False),
        ("markers~1", None, False),
        ("markers", None, True),
    ]


@pytest.mark.parametrize("name", [*REQUESTS, "markers~1"])
def test_layer_loads_completely(path, name):
    assert_layer_is_complete(cp.get_layer(path, name))


def test_delta_layer_loads_after_base_is_deleted(path):
    repository = cp.Workspace.open(path).repository
    assert repository.load_layer("ko").patch is not None
    expected = cp.get_layer(path, "ko").obs
    repository.delete_layer("annotate")
    pd.testing.assert_frame_equal(cp.get_layer(path, "ko").obs, expected)


def test_annotation_of_an_earlier_version_is_recomputed_and_retained(path):
    earlier = cp.get_layer(path)
    expected = earlier.table("phc")
    assert cp.annotate(path, **REQUESTS["annotate"][1]).id != earlier.id
    pd.testing.assert_frame_equal(cp.get_layer(path, "annotate~1").table("phc"), expected)


@pytest.mark.parametrize("name", UNCHANGED_LAYERS)
def test_repeated_request_reuses_layer(path, name):
    annotator, values = REQUESTS[name]
    expected = cp.get_layer(path, name)
    actual = getattr(cp, annotator)(path, **values)
    assert (actual.id, actual.created) == (expected.id, expected.created)


@pytest.mark.parametrize("name", UNCHANGED_LAYERS)
def test_recomputed_layer_has_same_id(path, name):
    annotator, values = REQUESTS[name]
    expected_id = cp.get_layer(path, name).id
    cp.Workspace.open(path).repository.delete_layer(name)
    assert getattr(cp, annotator)(path, **values).id == expected_id


def test_stored_model_reproduces_knockout(path):
    actual = cp.perturb(path, **REQUESTS["ko"][1] | {"name": "again"}).array("probabilities")
    np.testing.assert_allclose(actual, cp.get_layer(path, "ko").array("probabilities"), atol=1e-5)


def test_rerun_uses_saved_inputs(path):
    expected = cp.get_layer(path, "sets").obs
    ad.read_h5ad(path)[::-1].copy().write_h5ad(path)
    pd.testing.assert_frame_equal(cp.rerun(path, "sets").obs, expected[::-1], atol=1e-6)


@pytest.mark.parametrize("classifier", ["default", "capybara", "tosica"])
def test_saved_model_reproduces_query_scores(classifier):
    query = ad.read_h5ad(FIXTURE_DIRECTORY / "query.h5ad")
    actual = cp.annotate(query, reference=FIXTURE_DIRECTORY / f"{classifier}.model").array("probabilities")
    np.testing.assert_allclose(actual, np.load(FIXTURE_DIRECTORY / "query_probabilities.npz")[classifier], atol=1e-5)


@pytest.mark.parametrize("name", ["annotate", "ko"])
def test_annotated_file_layer_loads_completely(name):
    layer = cp.get_layer(ad.read_h5ad(FIXTURE_DIRECTORY / "annotated.h5ad"), name)
    assert layer.stale is None
    assert_layer_is_complete(layer)


def test_annotated_file_reproduces_knockout():
    adata = ad.read_h5ad(FIXTURE_DIRECTORY / "annotated.h5ad")
    actual = cp.perturb(adata, genes=["Gene0", "Gene1"], name="again", random_sets=0).array("probabilities")
    np.testing.assert_allclose(actual, adata.obsm["cp_ko_probabilities"], atol=1e-5)


def test_viewer_loads_curator_files(path, tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "annotations", tmp_path / "cells_annotations")
    labels_path, gene_sets_path = directory / "curator-a.csv", directory / "curator-a_gene_sets.csv"
    viewer = ViewerClient(path, "--annotations-file", labels_path, "--gene-sets-file", gene_sets_path)
    assert list(viewer.get_column("mine")) == ["T #2, late", "B", "Mφ"] + ["unassigned"] * 117
    (gene_set,) = viewer.client.get("/api/v0.2/genesets", headers=JSON_HEADERS).json["genesets"]
    assert [gene["gene_symbol"] for gene in gene_set["genes"]] == ["Gene0", "Gene1"]
    assert viewer.status["warnings"] == []


def test_decisions_load(path):
    (decision,) = list_decisions(cp.Workspace.open(path), with_cells=True).to_dict("records")
    assert (decision["user"], decision["label"], decision["cell"]) == ("curator-a", "B", "cell0_1")
