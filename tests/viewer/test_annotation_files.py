"""Annotation and gene-set files under changed cells, concurrent writers, malformed files and a full disk."""

import errno
import getpass
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial

import pandas as pd
import pytest
from helpers import simulate_dataset
from viewer_client import ViewerClient, add_probabilities, fetch_gene_sets, save_gene_sets, save_labels, write_dataset

from cellplasticity.curation.annotation_directory import read_curator_labels
from cellplasticity.engine.workspace import Workspace
from cellplasticity.io.filesystem.backups import create_backup
from cellplasticity.io.readers.annotation_csv import align_labels_to_cells, read_annotation_file
from cellplasticity_server.access import build_identity_headers
from cellplasticity_server.settings import API_PREFIX


@pytest.fixture
def open_viewer(tmp_path):
    path = write_dataset(add_probabilities(simulate_dataset(6)), tmp_path)
    return lambda *options: ViewerClient(
        path, "--probabilities", "given", "--annotations-file", tmp_path / "mine.csv", *options
    )


def test_save_with_outdated_revision_is_rejected(open_viewer, tmp_path):
    viewer = open_viewer()
    initial_revision = viewer.schema["annotationsRevision"]
    first = save_labels(viewer, "aaabbb", revision=initial_revision).json["revision"]
    assert save_labels(viewer, "cccccc", revision=initial_revision).status_code == 409
    assert open_viewer().schema["annotationsRevision"] == first


def test_save_backs_up_previous_labels(open_viewer, tmp_path):
    viewer = open_viewer()
    save_labels(viewer, "abcdef", revision=save_labels(viewer, "aaabbb").json["revision"])
    (backup,) = (tmp_path / "mine-backups").iterdir()
    assert pd.read_csv(backup, comment="#")["mine"].tolist() == list("aaabbb")


def test_external_edit_invalidates_revision(open_viewer, tmp_path):
    viewer = open_viewer()
    revision = save_labels(viewer, "abcdef").json["revision"]
    edited_labels = pd.read_csv(tmp_path / "mine.csv", comment="#").replace("a", "edited")[::-1]
    edited_labels.to_csv(tmp_path / "mine.csv", index=False)
    assert save_labels(viewer, "cccccc", revision=revision).status_code == 409
    assert viewer.get_column("mine").tolist() == open_viewer().get_column("mine").tolist() == ["edited", *"bcdef"]


def test_read_only_viewer_shows_labels_only_behind_portal(open_viewer, monkeypatch, tmp_path):
    save_labels(open_viewer(), "aaabbb")
    assert "mine" not in open_viewer("--read-only").columns
    (tmp_path / "cells_annotations").mkdir()
    (tmp_path / "mine.csv").move_into(tmp_path / "cells_annotations")
    monkeypatch.setenv("CELLPLASTICITY_SECRET", "secret")
    monkeypatch.setattr(ViewerClient, "headers", build_identity_headers("secret", "curator-a", False, (), "mine"))
    assert "mine" in open_viewer("--read-only").columns


def test_save_from_page_with_other_cells_is_rejected(open_viewer, tmp_path):
    old_revision = save_labels(open_viewer(), "abcdef").json["revision"]
    cells = add_probabilities(simulate_dataset(6))
    write_dataset(cells[[5, 4, 3, 0]].copy(), tmp_path)
    response = save_labels(open_viewer(), "abcd", revision=old_revision)
    assert response.status_code == 409 and "This dataset has changed" in response.json["message"]


def test_removed_cells_retain_their_labels(open_viewer, tmp_path):
    save_labels(open_viewer(), "abcdef")
    cells = add_probabilities(simulate_dataset(6))
    write_dataset(cells[[5, 4, 3, 0]].copy(), tmp_path)
    viewer = open_viewer()
    assert viewer.get_column("mine").tolist() == list("feda")
    assert save_labels(viewer, "FEDA", revision=viewer.schema["annotationsRevision"]).status_code == 200
    saved_labels = read_annotation_file(tmp_path / "mine.csv")["mine"]
    assert list(align_labels_to_cells(saved_labels, cells.obs_names[[0, 3]], "It")) == ["A", "D"]
    write_dataset(cells, tmp_path)
    assert open_viewer().get_column("mine").tolist() == list("AbcDEF")


def test_only_one_concurrent_save_succeeds(open_viewer):
    viewers, revision = (open_viewer(), open_viewer()), save_labels(open_viewer(), "aaaaaa").json["revision"]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(15):
            responses = list(pool.map(partial(save_labels, revision=revision), viewers, ["bbbbbb", "cccccc"]))
            assert sorted(response.status_code for response in responses) == [200, 409]
            revision = next(response.json["revision"] for response in responses if response.status_code == 200)


def test_full_disk_preserves_saved_files(open_viewer, tmp_path, monkeypatch):
    def raise_disk_full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    viewer = open_viewer("--gene-sets-file", tmp_path / "sets.csv")
    assert save_labels(viewer, "aaabbb").status_code == save_gene_sets(viewer, "kept", 1).status_code == 200
    monkeypatch.setattr("cellplasticity.io.filesystem.atomic.flush_file", raise_disk_full)
    for response in (save_labels(viewer, "cccccc"), save_gene_sets(viewer, "lost", 2)):
        assert response.status_code == 507 and "No space left" in response.json["message"]
    assert viewer.get_column("mine").tolist() == list("aaabbb")
    assert fetch_gene_sets(viewer)[1] == ["kept"]


def test_windows_1252_semicolon_file_is_read(open_viewer, tmp_path):
    rows = "".join(f"{name};caf\xe9\r\n" for name in simulate_dataset(6).obs_names)
    (tmp_path / "mine.csv").write_bytes(f"index;mine\r\n{rows}".encode("windows-1252"))
    assert open_viewer().get_column("mine").tolist() == ["café"] * 6


def test_backup_rotation_retains_one_backup_per_day(tmp_path):
    path, start = tmp_path / "mine.csv", datetime(2025, 3, 1, 9)
    times = [start + timedelta(days=day, seconds=second) for day in (0, 1, 30) for second in range(0, 400, 10)]
    for time in times:
        path.write_text(str(time))
        create_backup(path, time)
    backup_contents = sorted(item.read_text() for item in (tmp_path / "mine-backups").iterdir())
    assert backup_contents == [str(time) for time in (times[0], times[40], times[80], *times[-9:])]


def test_default_files_do_not_depend_on_working_directory(tmp_path, monkeypatch):
    path = write_dataset(add_probabilities(simulate_dataset(6)), tmp_path)
    path.chmod(0o600)
    monkeypatch.chdir(tmp_path)
    first = ViewerClient(path.name, "--probabilities", "given")
    assert not (tmp_path / "cells_annotations").exists()
    assert save_labels(first, "aaabbb").status_code == save_gene_sets(first, "kept", 1).status_code == 200
    monkeypatch.chdir(tmp_path / "cells.cellplasticity")
    assert (second := ViewerClient(path)).get_column("mine").tolist() == list("aaabbb")
    assert fetch_gene_sets(second)[1] == ["kept"]
    assert list(read_curator_labels(path, "mine", Workspace.open(path).repository)[getpass.getuser()]) == list("aaabbb")
    assert (tmp_path / "cells_annotations").stat().st_mode & 0o077 == 0


def test_gene_set_save_with_outdated_tid_is_rejected(open_viewer):
    one, other = open_viewer(), open_viewer()
    (tid, _), (other_tid, _) = fetch_gene_sets(one), fetch_gene_sets(other)
    assert save_gene_sets(one, "first", tid + 1).status_code == 200
    assert save_gene_sets(other, "second", other_tid + 1).status_code == 409
    assert fetch_gene_sets(other)[1] == ["first"]
    assert save_gene_sets(other, "second", fetch_gene_sets(other)[0] + 1).status_code == 200


@pytest.mark.parametrize("row", ["cell0_1,a,one too many", "cell0_0,other"])
def test_unreadable_labels_file_is_preserved_as_damaged(open_viewer, tmp_path, row):
    (tmp_path / "mine.csv").write_text(text := f"index,mine\ncell0_0,a\n{row}\n")
    viewer = open_viewer()
    assert "mine" not in viewer.columns and "'mine.csv'" in viewer.status["warnings"][0]
    assert save_labels(viewer, "aaabbb").status_code == 200
    assert [damaged_copy.read_text() for damaged_copy in tmp_path.glob("mine.csv.*.damaged")] == [text]
    assert viewer.client.get(f"{API_PREFIX}/status").json["warnings"] == []


def test_unreadable_gene_sets_file_is_preserved_as_damaged(open_viewer, tmp_path):
    (tmp_path / "sets.csv").write_text("not,gene,sets\n1,2,3\n")
    viewer = open_viewer("--gene-sets-file", tmp_path / "sets.csv")
    assert "'sets.csv'" in viewer.status["warnings"][0] and fetch_gene_sets(viewer)[1] == []
    assert save_gene_sets(viewer, "new", 1).status_code == 200 and len(list(tmp_path.glob("sets.csv.*.damaged"))) == 1


def test_save_preserves_rows_or_columns_that_are_not_shown(open_viewer, tmp_path):
    (tmp_path / "mine.csv").write_text("index,mine,donor\ncell0_1,a,x\ncell0_1,a,x\ngone,b,y\n")
    viewer = open_viewer()
    assert viewer.columns.count("donor") == 1 and len(viewer.status["warnings"]) == 2
    assert viewer.get_column("mine").tolist() == ["unassigned", "a", *["unassigned"] * 4]
    assert save_labels(viewer, "AAABBB").status_code == 200
    assert viewer.get_column("mine").tolist() == list("AAABBB")
    assert read_annotation_file(tmp_path / "mine.csv").loc[["cell0_1", "gone"]].to_numpy().tolist() == [
        ["A", "x"],
        ["b", "y"],
    ]
