import json
import pickle
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import stats
from sklearn.linear_model import SGDClassifier
from toy_celltypist import log_normalise_counts, train_toy_model

import cellplasticity as cp
from cellplasticity.io.filesystem import transfers
from cellplasticity.io.readers.celltypist import read_celltypist

MARKERS = {"A": ["Gene1", "Gene2"], "B": ["Gene11", "Gene12"], "C": ["Gene21", "Gene22"]}


@pytest.fixture
def unlabelled():
    adata = simulate_dataset(intermediate_fraction=0)
    return adata, adata.obs.pop("cell_type").to_numpy()


@pytest.mark.parametrize("types", ["AB", "ABC"])
@pytest.mark.parametrize("protocol", [3, 5])
def test_model_predictions_match_sklearn(types, protocol, tmp_path):
    (path := tmp_path / "toy.pkl").write_bytes(pickle.dumps(model := train_toy_model(tuple(types)), protocol))
    adata = simulate_dataset(types=tuple(types), intermediate_fraction=0.6)
    expected = model["Model"].predict(np.minimum(model["Scaler_"].transform(log_normalise_counts(adata)), 10))
    assert list(cp.label(adata, model=path, vote=False, annotate=False).column("")) == list(expected)


@pytest.mark.parametrize("loss_module", [b"sklearn._loss._loss", b"_loss"])
def test_model_trained_by_sgd_is_read(loss_module, tmp_path):
    model, adata = train_toy_model(), simulate_dataset()
    scaled_values = model["Scaler_"].transform(log_normalise_counts(adata))
    classifier = SGDClassifier("log_loss", random_state=0).fit(scaled_values, adata.obs["cell_type"].astype(object))
    classifier.features = model["Model"].features
    # Protocol 3 names each module in a line of text.
    content, n_losses = re.subn(
        rb"c(sklearn._loss.)?_loss\n", b"c" + loss_module + b"\n", pickle.dumps(model | {"Model": classifier}, 3)
    )
    (path := tmp_path / "sgd.pkl").write_bytes(content)
    assert n_losses > 0
    np.testing.assert_array_equal(read_celltypist(path).weights, classifier.coef_)


def test_predictions_match_celltypist():
    adata = ad.read_h5ad(require_shared_file("data/zheng17_sorted_pbmc.h5ad"))
    expected = pd.read_csv(require_shared_file("expected/celltypist/zheng17_sorted_pbmc.csv.gz"), index_col=0)
    cp.label(adata, model=require_shared_file("expected/celltypist/Immune_All_Low.pkl"), vote=False, annotate=False)
    assert np.mean(adata.obs["cp_label"].to_numpy() == expected.iloc[:, 0].to_numpy()) >= 0.999


def test_pickle_with_unexpected_global_is_rejected_unexecuted(unlabelled, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    (path := tmp_path / "model.pkl").write_bytes(pickle.dumps(train_toy_model() | {"description": FileCreator()}))
    with pytest.raises(cp.InputError, match="Nothing in it was run"):
        cp.label(unlabelled[0], model=path)
    assert not (tmp_path / "executed").exists()


def test_truncated_pickle_is_rejected(unlabelled, tmp_path):
    (path := tmp_path / "model.pkl").write_bytes(pickle.dumps(train_toy_model())[:2000])
    with pytest.raises(cp.InputError, match="damaged"):
        cp.label(unlabelled[0], model=path)


@pytest.fixture
def catalogue_requests(tmp_path, monkeypatch):
    """Serve a local CellTypist catalogue, and yield the list of paths that it has been asked for."""
    requested_paths, released = [], threading.Event()
    entries = [{"filename": f"{name}.pkl", "url": name} for name in ("Toy_Cells", "Refused", "Hangs")]
    files = {"/models.json": json.dumps({"models": entries}).encode(), "/Toy_Cells": pickle.dumps(train_toy_model())}

    class CatalogueHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            if self.path == "/Hangs":
                released.wait(30)
                return
            self.send_response(200 if self.path in files else 403)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), CatalogueHandler) as server:
        monkeypatch.setenv("CELLPLASTICITY_CELLTYPIST_URL", f"http://127.0.0.1:{server.server_port}/models.json")
        monkeypatch.setenv("CELLPLASTICITY_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(transfers, "TIMEOUT_SECONDS", 1)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield requested_paths
        released.set()
        server.shutdown()


def test_catalogue_model_is_downloaded_once(unlabelled, catalogue_requests):
    adata, truth = unlabelled
    for name in ("Toy_Cells", "toy_cells.pkl"):
        assert list(cp.label(adata, model=name, annotate=False).column("")) == list(truth)
    assert catalogue_requests == ["/models.json", "/Toy_Cells"]


@pytest.mark.parametrize(
    ("name", "message"), [("Refused", "HTTP 403"), ("Hangs", "no answer"), ("Toy_Cels", "mean 'Toy_Cells'")]
)
def test_unavailable_catalogue_model_is_reported(unlabelled, catalogue_requests, name, message):
    with pytest.raises(cp.InputError, match=message):
        cp.label(unlabelled[0], model=name)


def test_marker_labels_are_passed_to_annotate(unlabelled):
    adata, truth = unlabelled
    cp.label(adata, markers=MARKERS)
    assert list(adata.obs["cp_label"]) == list(truth) and np.mean(adata.obs["cp_pred"].to_numpy() == truth) > 0.98


def test_ambiguous_cluster_is_labelled_unknown(unlabelled):
    adata, truth = unlabelled
    layer = cp.label(adata, markers={"A": MARKERS["A"], "B": MARKERS["B"], "also B": ["Gene13"]}, annotate=False)
    assert list(layer.column("")) == list(np.where(truth == "A", "A", "unknown"))
    assert set(layer.tables["evidence"]["reason"]) == {"", "two names are close", "no name has enough support"}


def test_clusters_with_the_same_name_are_merged():
    adata = simulate_dataset(types=("1", "2", "3", "4"))
    cp.label(adata, cluster_key="cell_type", names="1=T cell; 2 = t  cell; 3=Mφ; 4=B")
    assert set(adata.obs["cp_pred"].cat.categories) - {"unknown"} == {"T cell", "Mφ", "B"}


def test_calls_of_an_annotation_are_merged_in_a_layer_beside_it():
    adata = simulate_dataset(150)
    calls = cp.annotate(adata).column("pred")
    cp.label(adata, cluster_key="cp_pred", names={"A": "AB", "B": "AB", "C": "C"}, name="merged")
    assert adata.obs["cp_pred"].tolist() == calls.tolist()
    assert set(adata.obs["cp_merged_types_pred"]) - {"unknown"} == {"AB", "C"}


def test_name_for_unknown_cluster_is_rejected():
    adata = simulate_dataset(types=("1", "2", "3", "4"))
    with pytest.raises(cp.InputError, match="'5'"):
        cp.label(adata, cluster_key="cell_type", names={"5": "NK"})


@pytest.fixture(scope="module")
def ranked_markers():
    adata = simulate_dataset(intermediate_fraction=0)
    return adata, cp.markers(adata, n_genes=10).tables["markers"]


def test_markers_are_the_simulated_genes(ranked_markers):
    _, markers = ranked_markers
    assert set(markers["gene"][markers["cell_type"] == "B"]) == {f"Gene{number}" for number in range(10, 20)}


def test_marker_auroc_matches_mann_whitney(ranked_markers):
    adata, markers = ranked_markers
    best, is_b = markers[markers["cell_type"] == "B"].iloc[-1], (adata.obs["cell_type"] == "B").to_numpy()
    values = log_normalise_counts(adata)[:, adata.var_names.get_loc(best["gene"])]
    wins = stats.mannwhitneyu(values[is_b], values[~is_b]).statistic
    assert best["auroc"] == pytest.approx(wins / is_b.sum() / (~is_b).sum(), abs=1e-4)
