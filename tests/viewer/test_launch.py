"""`cellplasticity launch` as a subprocess."""

import hashlib
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from itertools import product
from threading import Event

import click
import pytest
from browser_support import API_PATH, CLI_PATH, VIEWER_READY_MESSAGE, run_viewer, wait_until
from flask import Flask
from preprocessing.test_prepare import simulate_sample, write_triplet
from served_data import copy_annotated_dataset
from server.cli.launch import launch as stock_launch

import cellplasticity as cp
from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.errors import InputError
from cellplasticity_plugin.cli.launch import build_viewer_from_options, command
from cellplasticity_plugin.viewer import serving
from cellplasticity_plugin.viewer.precompile import annotate_simulated_cells

# It runs the command without serving, so that no background import starts.
FIRST_REQUESTS_SCRIPT = f"""
import sys
from cellplasticity_plugin.cli import main

command = main.get_command(None, "launch")
from cellplasticity_plugin.cli.launch import build_viewer_from_options

client = build_viewer_from_options(command.make_context("launch", sys.argv[1:]).params).app.test_client()
for route in ("config", "schema", "colors", "genesets", "layout/obs", "annotations/obs", "data/var?var:name_0=Gene1"):
    assert client.get(f"/api/v0.2/{{route}}", headers={{"Accept": "*/*"}}).status_code == 200, route
for route in ("status", "layers", "phc"):
    assert client.get(f"/{API_PATH}{{route}}").status_code == 200, route
print(*sys.modules)
"""


def hash_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and not path.name.endswith(".lock"))
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}


def test_launch_accepts_cellxgene_options_plus_annotate_options():
    flags = [flag for parameter in command.get_params(click.Context(command)) for flag in parameter.opts]
    assert {flag for parameter in stock_launch.params for flag in parameter.opts} - {"-h"} <= set(flags)
    assert {f"--{name.replace('_', '-')}" for name in AnnotateParameters.model_fields} <= set(flags)
    assert len(set(flags)) == len(flags)


def test_reopening_annotated_dataset_does_no_work(tmp_path):
    path = copy_annotated_dataset(tmp_path)
    before = hash_files(tmp_path)
    with run_viewer(path, env={"PYTHONPROFILEIMPORTTIME": 1}) as server:
        assert {"cp_pred", "cp_hybrid", "cp_prob_NK_T"} <= set(server.list_obs_columns())
        assert (
            server.call_api("status")["annotated"]
            and server.call_api("phc")
            and server.send_request("api/v0.2/colors").ok
        )
        imported = set(re.findall(r"^import time:.*\| +(\w+)$", server.output, re.MULTILINE))
        assert "h5py" in imported and not imported & {"torch", "scanpy", "sklearn", "matplotlib"}
        assert "%" not in server.output
        server.process.terminate()
        assert server.process.wait() == 0
    assert hash_files(tmp_path) == before


def test_first_requests_import_no_slow_module(tmp_path):
    command = [sys.executable, "-c", FIRST_REQUESTS_SCRIPT, copy_annotated_dataset(tmp_path)]
    imported = set(subprocess.check_output(command, text=True).splitlines()[-1].split())
    slow_scipy_modules = {f"scipy.{name}" for name in ("stats", "special", "optimize")}
    # Threads can deadlock if they are the first to import it.
    assert "scipy.linalg" in imported
    assert not imported & {"anndata", "zarr", "dask", "numba", "boto3", "requests", "matplotlib", *slow_scipy_modules}


def test_precompilation_runs_annotate(monkeypatch):
    layers, annotate = [], cp.annotate
    monkeypatch.setitem(vars(cp), "annotate", lambda *args, **kwargs: layers.append(annotate(*args, **kwargs)))
    annotate_simulated_cells()
    assert layers[0].info["types"] == ["type0", "type1", "type2"]


def test_idle_task_runs_after_timeout_despite_requests(monkeypatch):
    monkeypatch.setattr(serving, "_IDLE_SECONDS", 60)
    monkeypatch.setattr(serving, "_IDLE_TIMEOUT_SECONDS", 0)
    app, task_finished = Flask(__name__), Event()
    serving.run_when_idle(app, task_finished.set)
    assert not task_finished.wait(0.05)
    # This request ends after the timeout, so the task no longer waits for a pause.
    app.test_client().get("/")
    assert task_finished.wait(30)


def test_unreadable_file_exits_with_one_line_error(tmp_path):
    (tmp_path / "empty.h5ad").touch()
    process = subprocess.run([CLI_PATH, "launch", tmp_path / "empty.h5ad"], capture_output=True, text=True)
    assert process.returncode == 2 and VIEWER_READY_MESSAGE not in process.stdout
    assert len(process.stderr.splitlines()) == 1 and "empty" in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["empty.h5ad"]


def test_10x_directory_is_prepared_and_opened(tmp_path):
    directory = write_triplet(simulate_sample(), tmp_path / "run1")
    before = hash_files(directory)
    with run_viewer(directory) as server:
        assert {"cluster", "qc_verdict"} <= set(server.list_obs_columns())
        assert re.search(r"^\[cellplasticity\] +\d+% Reading", server.output, re.MULTILINE)
        assert "run1_prepared.h5ad" in server.output
    assert hash_files(directory) == before


def test_invalid_viewer_options_are_reported(tmp_path):
    path = str(copy_annotated_dataset(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = str(occupied_socket.getsockname()[1])
        for options, cause in (
            ([path, "--port", port], "in use"),
            ([path, "-obs", "nope"], "nope"),
            ([], "No dataset"),
        ):
            with pytest.raises(InputError, match=cause):
                build_viewer_from_options(command.make_context("launch", options).params)


def test_demo_annotates_without_writing_to_site_packages():
    packaged = distribution("scanpy").locate_file("scanpy/datasets")
    before = {path.name for path in packaged.iterdir()}
    with run_viewer(None, "--n-folds", "2") as server:
        assert re.search(r"^\[cellplasticity\] +\d+% ", server.output, re.MULTILINE)
        status = server.call_api("status")
        assert status["read"]["label_key"] == "bulk_labels" and status["model"]["accuracy"] > 0.7
    assert {path.name for path in packaged.iterdir()} == before


def test_concurrent_clients_of_two_viewers_store_all_layers(tmp_path):
    path = copy_annotated_dataset(tmp_path)
    with run_viewer(path) as first, run_viewer(path) as second, ThreadPoolExecutor(8) as clients:

        def submit_knockouts(number):
            server = (first, second)[number % 2]
            named = {"genes": [f"Gene{number}"], "name": f"client{number}", "random_sets": 9}
            # Every client's second layer would be called ko_Gene0.
            unnamed = {"genes": ["Gene0"], "scale": 0, "cells": list(range(10 + number)), "random_sets": 0}
            return [
                server.wait_for_job(job)
                for job in (server.call_api("perturb", named), server.call_api("perturb", unnamed))
            ]

        futures = [clients.submit(submit_knockouts, number) for number in range(8)]

        def poll_viewers():
            assert "cp_pred" in first.list_obs_columns() and second.send_request(f"{API_PATH}layers").ok
            return all(future.done() for future in futures)

        wait_until(poll_viewers)
        jobs = [future.result() for future in futures]
        assert {job["state"] for pair in jobs for job in pair} == {"done"}
        for number, (named, unnamed) in enumerate(jobs):
            other = (second, first)[number % 2]
            assert other.call_api(f"layers/{named['layer']}")["info"]["found"] == [f"Gene{number}"]
            assert other.call_api(f"layers/{unnamed['layer']}")["info"]["n_cells"] == 10 + number
        layers = {job["layer"] for pair in jobs for job in pair}
        assert len(layers) == 16
        for server, layer in product((first, second), layers):
            server.call_api(f"layers/{layer}/columns", {"column": "shift"})
            assert f"cp_{layer}_shift" in server.list_obs_columns()
