"""One viewer behind a portal keeps each curator's labels and gene sets apart."""

import getpass
import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path

import anndata as ad
import pytest
from helpers import simulate_dataset
from viewer_client import ViewerClient, add_probabilities, fetch_gene_sets, save_gene_sets, save_labels, write_dataset

from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity_server.access import build_identity_headers
from cellplasticity_server.settings import API_PREFIX

SECRET = "secret"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(add_probabilities(simulate_dataset(6)), tmp_path_factory.mktemp("shared"))


def start_shared_viewer(dataset):
    """Return a function from an annotation name, or None for a reader, to a client of one viewer of `dataset`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CELLPLASTICITY_SECRET", SECRET)
        patch.setattr(ViewerClient, "headers", build_identity_headers(SECRET, "reader", False))
        shared_viewer = ViewerClient(dataset, "--probabilities", "given")

    def create_client(annotation_name):
        viewer = copy(shared_viewer)
        viewer.client = viewer.cellxgene.app.test_client()
        for name, value in build_identity_headers(SECRET, "user", False, (), annotation_name).items():
            viewer.client.environ_base[f"HTTP_{name.upper().replace('-', '_')}"] = value
        return viewer

    return create_client


@pytest.fixture(scope="module")
def connect(dataset):
    return start_shared_viewer(dataset)


def fetch_schema(viewer):
    return viewer.client.get("/api/v0.2/schema").json["schema"]


def list_editable_columns(viewer):
    return [column["name"] for column in fetch_schema(viewer)["annotations"]["obs"]["columns"] if column["writable"]]


def test_concurrent_autosaves_stay_separate(connect, dataset):
    def save_repeatedly(name):
        viewer = connect(name)
        revision = fetch_schema(viewer)["annotationsRevision"]
        assert list_editable_columns(viewer) == []
        for tid in range(1, 5):
            labels = [f"{name} {tid} {row}" for row in range(6)]
            revision = save_labels(viewer, labels, revision=revision).json["revision"]
            assert save_gene_sets(viewer, f"{name} {tid}", tid).status_code == 200
            assert viewer.get_column("mine").tolist() == labels
            assert fetch_gene_sets(viewer) == (tid, [f"{name} {tid}"])
        curators = viewer.client.get(f"{API_PREFIX}/review/curators").json
        assert [curator["name"] for curator in curators if curator["own"]] == [name]
        return labels

    names = ["curator-a", "curator-b", "Curator 50%", "curator-d"]
    with ThreadPoolExecutor(len(names)) as pool:
        expected_labels = list(pool.map(save_repeatedly, names))
    directory = AnnotationDirectory(dataset)
    assert [directory.read_labels(name)["mine"].tolist() for name in names] == expected_labels
    assert all(f"{name} 4" in directory.get_gene_sets_path(name).read_text() for name in names)
    # Only the portal assigns owners.
    assert {directory.get_owner(name) for name in names} == {None}


def test_reader_has_no_annotations(connect):
    # Outside a portal, this file is the default.
    curator, reader = connect(getpass.getuser()), connect(None)
    assert save_labels(curator, "aaabbb").status_code == save_gene_sets(curator, "mine", 1).status_code == 200
    assert (list_editable_columns(reader), fetch_gene_sets(reader)[1]) == ([], [])
    assert save_labels(reader, "cccccc").status_code == save_gene_sets(reader, "other", 2).status_code == 501
    parameters = reader.client.get("/api/v0.2/config").json["config"]["parameters"]
    assert (parameters["annotations"], parameters["annotations_genesets_readonly"]) == (False, True)
    assert curator.get_column("mine").tolist() == list("aaabbb")


def test_damaged_file_warns_only_its_curator(connect, dataset):
    directory = AnnotationDirectory(dataset)
    directory.ensure_editable("damaged")
    directory.get_labels_path("damaged").write_text("index,mine\ncell0_0,a\ncell0_0,b\n")
    statuses = [connect(name).client.get(f"{API_PREFIX}/status").json for name in ("damaged", "other", None)]
    assert [len(status["warnings"]) for status in statuses] == [1, 0, 0]


def test_annotation_header_is_ignored_without_portal(dataset, connect, monkeypatch, tmp_path):
    save_labels(connect("curator-e"), "aaabbb")
    monkeypatch.setattr(ViewerClient, "headers", build_identity_headers("", "user", False, (), "curator-e"))
    assert "mine" not in ViewerClient(dataset, "--annotations-file", tmp_path / "empty.csv").columns


@pytest.mark.parametrize(("release", "column"), [("format1", "curated"), ("format2", "mine")])
def test_released_files_open_unchanged(tmp_path, release, column):
    source = Path(__file__).parents[1] / "released" / release
    directory = shutil.copytree(source / "annotations", tmp_path / "cells_annotations")
    dataset = write_dataset(add_probabilities(ad.read_h5ad(source / "cells.h5ad")), tmp_path)
    viewer = start_shared_viewer(dataset)("curator-a")
    assert viewer.get_column(column).tolist()[:4] == ["T #2, late", "B", "Mφ", "unassigned"]
    assert len(fetch_gene_sets(viewer)[1]) == 1
    for path in (source / "annotations").glob("*.csv"):
        assert (directory / path.name).read_bytes() == path.read_bytes()
