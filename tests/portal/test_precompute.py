"""Precompute with a shared manifest and reference: resuming after kills, skipping broken files, and Dask."""

import os
import shutil
import signal
from typing import override

import pandas as pd
import psutil
import pytest
from browser_support import CLI_PATH, has_exited, run_server, wait_until
from click.testing import CliRunner
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.engine.collection import DirectoryCollection
from cellplasticity.engine.workspace import Workspace
from cellplasticity.precompute.task import build_tasks, run_task
from cellplasticity_plugin.cli import main

N_GENES = 40


@pytest.fixture(scope="module")
def model():
    return cp.fit(simulate_dataset(n_genes=N_GENES, depth=100), n_folds=2)


@pytest.fixture
def collection_directory(tmp_path, model):
    directory = tmp_path / "collection"
    (directory / "sub").mkdir(parents=True)
    model.save(directory / "atlas.model")
    (directory / "cellplasticity.yaml").write_text("annotate:\n  reference: atlas.model\n")
    return directory


def write_query(path, n_cells=100):
    adata = simulate_dataset(n_cells, N_GENES, depth=100, seed=1)
    del adata.obs["cell_type"]
    adata.write_h5ad(path)


def run_precompute(*arguments):
    return CliRunner().invoke(main, ["precompute", *map(str, arguments)], catch_exceptions=False)


def test_killed_run_resumes_past_failed_datasets(collection_directory):
    for name in ("a", "c", "sub/d"):
        write_query(collection_directory / f"{name}.h5ad")
    (collection_directory / "b.h5ad").write_bytes((collection_directory / "a.h5ad").read_bytes()[:2000])
    c, d = (Workspace.open(collection_directory / f"{name}.h5ad").store for name in ("c", "sub/d"))

    # Holding a store's lock blocks the run at that dataset.
    with c.acquire_lock(), d.acquire_lock(), run_server([CLI_PATH, "precompute", collection_directory], "[2/4]") as run:

        def find_worker():
            children = psutil.Process(run.process.pid).children()
            return next((child for child in children if "spawn_main" in " ".join(child.cmdline())), None)

        first = find_worker()
        first.kill()
        wait_until(lambda: "[3/4] c.h5ad: dataset FAILED: The process that read it was killed" in run.output)
        second = wait_until(find_worker)
        run.process.kill()
        wait_until(lambda: has_exited(second), "the orphan to end")
    original_entry = Workspace.open(collection_directory / "a.h5ad").repository.get_entry("annotate")

    result = run_precompute(collection_directory)
    lines = result.output.splitlines()
    assert lines[0] == "[1/4] a.h5ad: already had annotate"
    assert "b.h5ad' is cut short" in lines[1]
    assert all("computed annotate" in line for line in lines[2:4])
    assert (lines[4], result.exit_code) == ("3 of 4 datasets are ready.", 1)
    assert Workspace.open(collection_directory / "a.h5ad").repository.get_entry("annotate") == original_entry
    assert (
        Workspace.open(collection_directory / "sub/d.h5ad").repository.load_layer("annotate").info["source"]
        == "reference"
    )


def test_missing_embedding_is_computed_once(collection_directory):
    adata = simulate_dataset(40, N_GENES, depth=100)
    del adata.obsm["X_umap"]
    adata.write_h5ad(collection_directory / "bare.h5ad")
    (task,) = build_tasks(DirectoryCollection(collection_directory))
    assert [run_task(task).computed for _ in range(2)] == [["annotate", "embedding"], []]


def test_directory_without_datasets_is_rejected(tmp_path):
    result = run_precompute(tmp_path)
    assert (result.exit_code, "no .h5ad file" in result.output) == (2, True)


def test_dask_matches_local_results_despite_killed_worker(collection_directory, tmp_path):
    distributed = pytest.importorskip("distributed")
    write_query(collection_directory / "large.h5ad", 51_000)
    write_query(collection_directory / "small.h5ad", 300)
    sets = (f"set{first}\t\tGene{first}\tGene{first + 1}\n" for first in range(0, 20, 2))
    (collection_directory / "sets.gmt").write_text("".join(sets))
    (collection_directory / "small.cellplasticity.yaml").write_text("screen:\n  gene_sets: sets.gmt\n")
    local_directory = shutil.copytree(collection_directory, tmp_path / "alone")
    assert not any(run_task(task).failures for task in build_tasks(DirectoryCollection(local_directory)))
    log, killed = tmp_path / "functions", tmp_path / "killed"

    class KillOnce(distributed.WorkerPlugin):
        """Logs the distributed functions, and kills the first worker that starts an item."""

        @override
        def setup(self, worker):
            self.worker = worker

        @override
        def transition(self, key, start, finish, **details):
            if finish == "memory" and key.startswith("_broadcast_function"):
                with log.open("a") as file:
                    print(getattr(function := self.worker.data[key], "func", function).__name__, file=file)
            if finish == "executing" and key.startswith("apply_to_item") and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(KillOnce())
        result = run_precompute(collection_directory, "--scheduler", cluster.scheduler_address)
    assert result.exit_code == 0, result.output
    assert killed.exists()
    assert len(set(log.read_text().split())) == 2, "both the rows and the screen should have been distributed"
    for dataset, name in (("large", "annotate"), ("small", "annotate"), ("small", "screen")):
        cluster_layer, local_layer = (
            Workspace.open(root / f"{dataset}.h5ad").repository.load_layer(name)
            for root in (collection_directory, local_directory)
        )
        assert cluster_layer.id == local_layer.id
        pd.testing.assert_frame_equal(cluster_layer.obs, local_layer.obs, atol=1e-5)
        for table in local_layer.tables:
            pd.testing.assert_frame_equal(cluster_layer.tables[table], local_layer.tables[table], atol=1e-5)


def test_scheduler_without_workers_times_out(monkeypatch):
    from distributed import LocalCluster

    from cellplasticity.precompute import cluster

    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 1)
    empty = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None)
    with empty, pytest.raises(cp.InputError, match="got no worker"):
        list(cluster.run_on_cluster([], empty.scheduler_address))
