"""Files that release 0.1.0 wrote from `simulate_dataset(90, 40)`. Never regenerate them."""

import shutil
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from viewer_client import JSON_HEADERS, ViewerClient

import cellplasticity as cp
from cellplasticity.curation.decisions import list_decisions

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"


@pytest.fixture
def path(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "layers", tmp_path / "cells.cellplasticity")
    return shutil.copy(FIXTURE_DIRECTORY / "cells.h5ad", tmp_path)


def test_layers_load_completely(path):
    assert [(entry.name, entry.stale) for entry in cp.layers(path)] == [("annotate", None), ("ko", None)]
    for entry in cp.layers(path):
        layer = cp.get_layer(path, entry.name)
        assert list(layer.obs) == list(entry.columns.values()) and layer.array("probabilities").shape == (90, 3)
        assert all(len(layer.table(name).columns) for name in entry.table_names)
        assert layer.notes and {note.code for note in layer.notes} == {"note"}
        assert all(cp.pl.figure(layer, name).axes for name in entry.figures)


def test_stored_model_reproduces_knockout(path):
    actual = cp.perturb(path, genes=["Gene0", "Gene1"], name="again", random_sets=0).array("probabilities")
    np.testing.assert_allclose(actual, cp.get_layer(path, "ko").array("probabilities"), atol=1e-5)


def test_saved_model_reproduces_training_cell_scores():
    expected = ad.read_h5ad(FIXTURE_DIRECTORY / "annotated.h5ad")
    actual = cp.annotate(ad.read_h5ad(FIXTURE_DIRECTORY / "cells.h5ad"), reference=FIXTURE_DIRECTORY / "default.model")
    np.testing.assert_allclose(actual.array("probabilities"), expected.obsm["cp_probabilities"], atol=1e-5)


def test_annotated_file_supports_knockout():
    adata = ad.read_h5ad(FIXTURE_DIRECTORY / "annotated.h5ad")
    assert cp.perturb(adata, genes=["Gene0"], random_sets=0).column("shift").max() > 0


def test_saved_capybara_model_predicts_labels():
    adata = ad.read_h5ad(FIXTURE_DIRECTORY / "cells.h5ad")
    layer = cp.annotate(adata, reference=FIXTURE_DIRECTORY / "capybara.model")
    assert (layer.column("pred").astype(str) == adata.obs["cell_type"].astype(str)).mean() > 0.8


def test_viewer_loads_curator_files(path, tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "annotations", tmp_path / "cells_annotations")
    labels_path, gene_sets_path = directory / "curator-a.csv", directory / "curator-a_gene_sets.csv"
    viewer = ViewerClient(path, "--annotations-file", labels_path, "--gene-sets-file", gene_sets_path)
    assert list(viewer.get_column("curated")) == ["T #2, late", "B", "Mφ"] + ["unassigned"] * 87
    (gene_set,) = viewer.client.get("/api/v0.2/genesets", headers=JSON_HEADERS).json["genesets"]
    assert [gene["gene_symbol"] for gene in gene_set["genes"]] == ["Gene0", "Gene1"]
    assert viewer.status["warnings"] == []


def test_decisions_load(path):
    (decision,) = list_decisions(cp.Workspace.open(path), with_cells=True).to_dict("records")
    assert (decision["user"], decision["label"], decision["cell"]) == ("curator-a", "B", "cell0_1")
