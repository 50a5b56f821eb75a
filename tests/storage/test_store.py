"""Layer storage under unusual values, kills, concurrent writers, full disks and corruption."""

import multiprocessing
import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import toy_annotators
from helpers import simulate_dataset
from scipy import sparse

import cellplasticity as cp
from cellplasticity.contract import Annotator, Result
from cellplasticity.engine.registry import load_annotators
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError, NameInUseError, StorageError
from cellplasticity.export.h5ad import write_annotated_copy
from cellplasticity.export.tables import to_csv
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.parameters import Parameters
from cellplasticity.storage import layer_file

EDGE_CASE_RESULT = Result(
    obs={"NK/T": np.arange(40.0), "NK_T": np.ones(40), "é": ["x", None] * 20, "none": np.full(40, np.nan)},
    obsm={"members": sparse.csr_matrix(np.eye(40, 3))},
    tables={
        "a/b": pd.DataFrame({"NK/T": ["é", None], "p": [1e-300, np.nan], "ok": [True, False], "gap": [None, None]}),
        "empty": pd.DataFrame({"gene": pd.Series(dtype=object), "p": pd.Series(dtype=float)}),
    },
    arrays={"model/names": np.array(["α", "b"]), "one": np.array(3), "none": np.empty((0, 2), np.float32)},
    info={"n": np.int64(3), "missing": float("nan"), "list": np.arange(2)},
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    toy_annotators.install_toy_annotators(monkeypatch)
    monkeypatch.setitem(load_annotators(), "edge", Annotator("edge", "", Parameters, lambda *_: EDGE_CASE_RESULT))
    simulate_dataset(40).write_h5ad(tmp_path / "d.h5ad")
    return tmp_path / "d.h5ad"


def start_child_process(target, *arguments):
    child = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    child.start()
    return child


@pytest.mark.parametrize("in_memory", [False, True])
def test_layer_survives_round_trip(path, in_memory):
    data = ad.read_h5ad(path) if in_memory else path
    original = cp.edge(data)
    if in_memory:
        data.write_h5ad(path)
        data = ad.read_h5ad(path)
    loaded = cp.get_layer(data, "edge")
    assert list(loaded.obs) == ["cp_edge_NK_T_2", "cp_edge_NK_T", "cp_edge_é", "cp_edge_none"]
    pd.testing.assert_frame_equal(loaded.obs, original.obs)
    assert (loaded.array("members") != original.array("members")).nnz == 0
    for name, table in original.tables.items():
        assert to_csv(loaded.tables[name]) == to_csv(table)
        assert list(loaded.tables[name].dtypes) == list(table.dtypes)
    for name, array in original.arrays.items():
        np.testing.assert_array_equal(loaded.arrays[name], array, strict=True)
    assert loaded.info == original.info == {"n": 3, "missing": None, "list": [0, 1]}


def test_long_table_is_stored_compressed(path, monkeypatch):
    rows = np.arange(60_000)
    table = pd.DataFrame({"sample": (rows % 300).astype(str), "n_cells": rows // 300, "phc": np.nan})
    annotator = Annotator("long", "", Parameters, lambda *_: Result(tables={"by_sample": table}))
    monkeypatch.setitem(load_annotators(), "long", annotator)
    cp.long(path)
    pd.testing.assert_frame_equal(cp.get_layer(path, "long").tables["by_sample"], table)
    assert (path.with_suffix(".cellplasticity") / "long.h5").stat().st_size < len(table)


def test_large_arrays_are_stored_compressed(path, monkeypatch):
    values = np.resize([0.1, np.nan, -np.inf, 3e38], (2000, 2000))
    arrays = {"transposed": values.astype(np.float32)[:, :500].T, "mask": values > 0, "text": np.full(100_000, "a" * 8)}
    monkeypatch.setitem(
        load_annotators(), "large", Annotator("large", "", Parameters, lambda *_: Result(arrays=arrays))
    )
    cp.large(path)
    for name, array in cp.get_layer(path, "large").arrays.items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
    assert (path.with_suffix(".cellplasticity") / "large.h5").stat().st_size < 6_000_000


def test_killed_writer_leaves_consistent_layer(path):
    def write_repeatedly(first):
        workspace = Workspace.open(path)
        for level in range(first, first + 10_000):
            workspace.run_request(workspace.plan_request("level", {"level": level}))

    cp.level(path, level=0)
    observed_levels = set()
    for attempt, delay in enumerate(np.random.default_rng(0).uniform(0, 0.05, 25)):
        first_level = 10_000 * attempt + 1
        child = start_child_process(write_repeatedly, first_level)
        while Workspace.open(path).repository.get_entry("level").parameters["level"] < first_level:
            assert child.is_alive()
        time.sleep(delay)
        os.kill(child.pid, signal.SIGKILL)
        child.join()
        layer = cp.get_layer(path, "level")
        level = layer.parameters["level"]
        assert layer.obs["cp_level_value"].eq(level).all() and (layer.arrays["ballast"] == level).all()
        observed_levels.add(level)
    assert len(observed_levels) == 25


def run_concurrent_clients(path, client):
    """Call `client(workspace, process_index, thread_index)` in four threads of each of two processes."""

    def run_threads(process_index):
        workspace = Workspace.open(path)
        list(ThreadPoolExecutor(4).map(partial(client, workspace, process_index), range(4)))

    for child in [start_child_process(run_threads, process_index) for process_index in range(2)]:
        child.join()
        assert child.exitcode == 0


def test_concurrent_writers_lose_no_layer(path):
    def write_layer(workspace, process, thread):
        workspace.run_request(workspace.plan_request("level", {"name": f"p{process}c{thread}", "level": thread}))

    run_concurrent_clients(path, write_layer)
    levels = {entry.name: entry.parameters["level"] for entry in cp.layers(path)}
    assert levels == {f"p{process}c{thread}": thread for process in range(2) for thread in range(4)}


def test_exactly_one_concurrent_writer_gets_contested_name(path):
    def write_layer(workspace, process, thread):
        level = 10 * process + thread
        with suppress(NameInUseError):
            workspace.run_request(workspace.plan_request("level", {"name": "contested", "level": level}))
            (path.parent / f"succeeded-{level}").touch()

    run_concurrent_clients(path, write_layer)
    (entry,) = cp.layers(path)
    assert [file.name for file in path.parent.glob("succeeded-*")] == [f"succeeded-{entry.parameters['level']:.0f}"]


def test_failed_write_preserves_previous_layer(path):
    def write_with_size_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(StorageError, match="Could not write 'level.h5'"):
            cp.level(path, level=2)

    cp.level(path, level=1)
    (child := start_child_process(write_with_size_limit)).join()
    assert child.exitcode == 0
    assert cp.get_layer(path, "level").parameters["level"] == 1
    assert not list(path.with_suffix(".cellplasticity").glob("*.partial"))


def test_damaged_layer_is_recomputed_after_backup(path):
    cp.level(path)
    file = path.with_suffix(".cellplasticity") / "level.h5"
    file.write_bytes(truncated_bytes := file.read_bytes()[:50_000])
    with pytest.warns(cp.PlasticityWarning, match="'level.h5' is damaged"):
        assert cp.level(path).obs["cp_level_value"].eq(1).all()
    assert [backup.read_bytes() for backup in file.parent.glob("*.damaged")] == [truncated_bytes]


def test_layer_in_newer_format_is_not_overwritten(path, monkeypatch):
    workspace = Workspace.open(path)
    with monkeypatch.context() as newer_release:
        newer_release.setattr(layer_file, "FORMAT_VERSION", 99)
        workspace.run_request(workspace.plan_request("level", {"level": 3}))
    with pytest.warns(cp.PlasticityWarning), pytest.raises(InputError, match="format 99.*Upgrade"):
        cp.level(path, level=2)


@pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")
def test_flipped_bit_never_changes_loaded_values(path):
    def read_contents():
        layer = cp.get_layer(path, "edge")
        return layer.to_record(), to_csv(layer.obs), [to_csv(table) for table in layer.tables.values()]

    cp.edge(path)
    file = path.with_suffix(".cellplasticity") / "edge.h5"
    original_bytes, expected, n_refused = file.read_bytes(), read_contents(), 0
    for offset in [0, 20, 33, 100, *np.random.default_rng(0).integers(len(original_bytes), size=60)]:
        file.write_bytes(original_bytes[:offset] + bytes([original_bytes[offset] ^ 1]) + original_bytes[offset + 1 :])
        try:
            assert read_contents() == expected
        except InputError:
            n_refused += 1
    # The other offsets are in the padding after the header.
    assert n_refused > 55


@pytest.mark.parametrize("size_factor", [1.0, 1.05, 1.3, 2.0])
def test_export_to_full_disk_leaves_no_file(path, size_factor):
    def export_with_size_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(size_factor * path.stat().st_size),) * 2)
        with pytest.raises(StorageError, match="Could not write 'copy.h5ad'"):
            write_annotated_copy(Workspace.open(path).data, [layer], path.with_name("copy.h5ad"))

    layer = cp.level(path)
    (child := start_child_process(export_with_size_limit)).join()
    assert child.exitcode == 0 and not list(path.parent.glob("*copy*"))


def test_next_write_removes_partial_file_of_killed_writer(tmp_path):
    def kill_during_write():
        with write_atomically(tmp_path / "copy.h5ad"):
            os.kill(os.getpid(), signal.SIGKILL)

    with write_atomically(tmp_path / "slow.csv"):
        start_child_process(kill_during_write).join()
        assert len(list(tmp_path.glob("[!.]*.partial"))) == 2
        with write_atomically(tmp_path / "next.csv"):
            pass
    assert sorted(file.name for file in tmp_path.iterdir()) == ["next.csv", "slow.csv"]


@pytest.mark.parametrize("directory_name", ["lab_annotations", ".cellplasticity"])
def test_file_outside_store_does_not_inherit_permissions(tmp_path, directory_name):
    (directory := tmp_path / directory_name).mkdir()
    directory.chmod(0o777)
    (directory / "plain.csv").touch()
    with write_atomically(directory / "export.csv"):
        pass
    assert (directory / "export.csv").stat().st_mode == (directory / "plain.csv").stat().st_mode


def test_private_dataset_gets_private_store(path):
    path.chmod(0o600)
    cp.level(path)
    assert path.with_suffix(".cellplasticity").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("in_memory", [False, True])
def test_revision_changes_on_each_modification(path, in_memory):
    workspace = Workspace.from_anndata(ad.read_h5ad(path)) if in_memory else Workspace.open(path)
    revisions = [workspace.store.compute_revision()]
    workspace.run_request(workspace.plan_request("level", {}))
    revisions.append(workspace.store.compute_revision())
    workspace.repository.set_visibility("level", False)
    revisions.append(workspace.store.compute_revision())
    workspace.repository.delete_layer("level")
    assert len({*revisions, workspace.store.compute_revision()}) == 4


def test_csv_escapes_formulas_but_not_numbers():
    table = pd.DataFrame({"=head": pd.Categorical(["=1+1", "-1", " @x", "CD4+ T"]), "n": [-1.5, 0, 1, 2]})
    assert to_csv(table).split("\r\n") == ["'=head,n", "'=1+1,-1.5", "-1,0.0", "' @x,1.0", "CD4+ T,2.0", ""]
