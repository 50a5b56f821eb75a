"""A knockout is stored as a delta of the changed cells, and reads like a full layer."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.analyses.knockouts.experiment import KnockoutExperiment
from cellplasticity.analyses.knockouts.perturb import PerturbParameters
from cellplasticity.plasticity import rescoring
from cellplasticity.storage import cell_values

KNOCKOUT = {"genes": [f"Gene{number}" for number in range(10)], "cells": list(range(0, 600, 4)), "random_sets": 0}


@pytest.fixture
def path(tmp_path):
    adata = simulate_dataset(600, depth=200)
    # Log-normalised, so that counts must be recovered from the perturbed genes alone.
    adata.X = adata.X.multiply(1e4 / adata.X.sum(axis=1)).tocsr().log1p()
    adata.write_h5ad(tmp_path / "cells.h5ad")
    cp.annotate(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def assert_layers_equal(layer, expected):
    assert list(layer.columns) == list(expected.columns)
    for column_name in layer.columns:
        actual_column, expected_column = (source.column(column_name).rename(None) for source in (layer, expected))
        pd.testing.assert_series_equal(actual_column, expected_column, check_exact=True, check_category_order=False)
    np.testing.assert_array_equal(layer.array("probabilities"), expected.array("probabilities"))


@pytest.mark.parametrize("read_threshold", [0, 10**9])
def test_delta_layer_equals_full_layer(path, monkeypatch, read_threshold):
    monkeypatch.setattr(cell_values, "MAX_EAGER_VALUES", read_threshold)
    store = path.with_suffix(".cellplasticity")
    assert_layers_equal(cp.perturb(path, **KNOCKOUT, name="ko"), cp.get_layer(path, "ko"))
    monkeypatch.setattr(rescoring, "_MAX_PATCHED_FRACTION", 0)
    full_layer = cp.perturb(path, **KNOCKOUT, name="whole")
    assert (full_layer.column("pred").astype(str) != cp.get_layer(path).column("pred").astype(str)).any()
    assert (store / "ko.h5").stat().st_size < (store / "whole.h5").stat().st_size
    assert_layers_equal(cp.get_layer(path, "ko"), full_layer)


@pytest.mark.parametrize("read_threshold", [0, 10**9])
def test_delta_layer_outlives_its_base(path, monkeypatch, read_threshold):
    monkeypatch.setattr(cell_values, "MAX_EAGER_VALUES", read_threshold)
    store = path.with_suffix(".cellplasticity")
    cp.perturb(path, **KNOCKOUT, name="ko")
    monkeypatch.setattr(rescoring, "_MAX_PATCHED_FRACTION", 0)
    full_layer = cp.perturb(path, **KNOCKOUT, name="whole")
    cp.annotate(path, hybrid_low=0.1)
    workspace = cp.Workspace.open(path)
    for name in ("annotate", "annotate~1"):
        workspace.repository.delete_layer(name)
        with pytest.warns(cp.PlasticityWarning, match="out of date"):
            assert_layers_equal(cp.get_layer(path, "ko"), full_layer)
    workspace.repository.delete_layer("ko")
    assert not list(store.glob("beneath/*"))


def test_delta_layer_without_base_is_reported_as_damaged(path):
    cp.perturb(path, **KNOCKOUT, name="ko")
    store = path.with_suffix(".cellplasticity")
    next(store.glob("beneath/*")).unlink()
    assert cp.get_layer(path, "ko").column("pred").notna().all()
    (store / "annotate.h5").unlink()
    with pytest.raises(cp.InputError, match="only its changes"):
        cp.get_layer(path, "ko")


def test_cached_summaries_give_identical_result_without_recomputation(path, monkeypatch):
    uncached = cp.perturb(path, **KNOCKOUT, name="plain")
    workspace = cp.Workspace.open(path)
    workspace.warm_up_worker(workspace.repository.load_layer("annotate"))
    monkeypatch.setattr("cellplasticity.models.knockouts.CellSummaries.from_values", None)
    assert_layers_equal(cp.perturb(path, **KNOCKOUT, name="cached"), uncached)


@pytest.mark.parametrize("is_hard_linked", [False, True])
def test_delta_layers_survive_restored_backup(path, tmp_path_factory, is_hard_linked):
    store = path.with_suffix(".cellplasticity")
    backup = shutil.copytree(store, tmp_path_factory.mktemp("backup") / "store")
    cp.annotate(path, hybrid_low=0.1)
    expected = cp.perturb(path, **KNOCKOUT, name="ko")
    if is_hard_linked:  # as earlier releases stored a base, or a killed process leaves it
        (base_path := next(store.glob("beneath/*"))).unlink()
        base_path.hardlink_to(store / "annotate.h5")
        cp.layers(path)
    shutil.copytree(backup, store, dirs_exist_ok=True)
    assert_layers_equal(cp.get_layer(path, "ko"), expected)
    assert_layers_equal(cp.perturb(path, **KNOCKOUT, name="later"), cp.get_layer(path, "later"))


def test_base_is_copied_after_the_knockout_is_available(path):
    workspace, link_counts = cp.Workspace.open(path), []

    def record_link_count(layer):
        link_counts.append(next(workspace.store.directory.glob("beneath/*")).stat().st_nlink)

    record_link_count(workspace.run_request(workspace.plan_request("perturb", KNOCKOUT), on_stored=record_link_count))
    assert link_counts == [2, 1]


def test_damaged_base_copy_is_replaced_by_next_knockout(path):
    expected = cp.perturb(path, **KNOCKOUT, name="ko")
    store = path.with_suffix(".cellplasticity")
    os.truncate(next(store.glob("beneath/*")), 10_000)
    cp.perturb(path, **KNOCKOUT, name="later")
    (store / "annotate.h5").unlink()
    assert_layers_equal(cp.get_layer(path, "ko"), expected)


def test_knockout_during_the_warm_up_loads_nothing_twice(path, monkeypatch):
    scorers, barrier, workspace = [], Barrier(2), cp.Workspace.open(path)
    load_layer, scorer_class = workspace.store.load_layer, rescoring.Scorer

    def load_layer_concurrently(name):
        barrier.wait(timeout=60)
        return load_layer(name)

    def create_scorer(*arguments, **keywords):
        scorers.append(scorer := scorer_class(*arguments, **keywords))
        return scorer

    def load_experiment(_):
        baseline = workspace.repository.load_layer("annotate")
        return KnockoutExperiment.from_baseline(baseline, workspace.data, PerturbParameters())

    monkeypatch.setattr(workspace.store, "load_layer", load_layer_concurrently)
    monkeypatch.setattr(rescoring, "Scorer", create_scorer)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(load_experiment, range(2))
    assert len(scorers) == 1 and first.calls is second.calls
