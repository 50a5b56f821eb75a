"""Failure isolation: a crashed job or a damaged file does not affect other jobs and layers."""

import os
import signal
import time
import xml.etree.ElementTree as ET
from functools import partial

import pytest
from browser_support import wait_until
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.errors import InputError
from cellplasticity.messages import ParameterRef
from cellplasticity.plotting.render import render_figure
from cellplasticity_server.access import User
from cellplasticity_server.worker import call_without_progress

pytestmark = pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")


def submit_knockout(api, name):
    return api.post("perturb", {"genes": ["Gene0"], "name": name, "random_sets": 0}).json["job"]


def start_job(api, function, *arguments):
    worker_function = partial(call_without_progress, function, *arguments)

    def run_in_worker(job):
        api.service.worker.call(worker_function, job.report_progress)

    return api.service.start_job("annotate", "test", run_in_worker, User()).id


@pytest.mark.parametrize(
    ("signal_number", "expected"), [(signal.SIGSEGV, "crashed"), (signal.SIGKILL, "out of memory")]
)
def test_worker_death_fails_only_its_job(create_api, signal_number, expected):
    api = create_api(use_worker_process=True)
    assert expected in api.wait_for_job(start_job(api, signal.raise_signal, signal_number))["error"]
    assert api.post("layers/annotate/warm").json == {"warm": "annotate"}


def test_unexpected_worker_error_hides_paths(create_api):
    api = create_api(use_worker_process=True)
    error = api.wait_for_job(start_job(api, os.stat, "/private/folder/file"))["error"]
    assert "FileNotFoundError" in error and "private" not in error


def test_worker_error_preserves_parameter_references(create_api):
    api = create_api(use_worker_process=True)
    error = InputError(t"Cannot read '/private/folder/a.gmt'. Set {ParameterRef('control')}.")
    # The function must be importable in the worker process.
    state = api.wait_for_job(start_job(api, exec, "raise error", {"error": error}))
    assert state["error"] == "Cannot read 'a.gmt'. Set control."
    assert state["plain"] == "Cannot read 'a.gmt'. Set “Control”."


def test_cancelling_uninterruptible_jobs_frees_their_slots(create_api):
    api = create_api(use_worker_process=True)
    uninterruptible_jobs = [start_job(api, time.sleep, 3600) for _ in range(2)]
    queued_job = submit_knockout(api, "ko")
    for job in uninterruptible_jobs:
        api.post(f"jobs/{job}/cancel")
    assert [api.wait_for_job(job)["state"] for job in (*uninterruptible_jobs, queued_job)] == [
        "cancelled",
        "cancelled",
        "done",
    ]
    assert api.get_columns()["cp_ko_shift"].values.max() > 0


def test_job_waiting_for_lock_does_not_occupy_slot(api):
    store = api.service.workspace.store
    with store.lock_computation("a", print), store.lock_computation("b", print):
        blocked_jobs = [submit_knockout(api, name) for name in "ab"]
        assert api.wait_for_job(submit_knockout(api, "c"))["state"] == "done"
    assert [api.wait_for_job(job)["state"] for job in blocked_jobs] == ["done", "done"]


def test_job_waiting_for_lock_can_be_cancelled(api):
    with api.service.workspace.store.lock_computation("a", print):
        job = submit_knockout(api, "a")
        wait_until(lambda: "Waiting" in api.get(f"jobs/{job}").json["message"])
        api.post(f"jobs/{job}/cancel")
        assert api.wait_for_job(job)["state"] == "cancelled"


@pytest.fixture(params=[100, -100])
def damaged_api(api, create_api, request):
    """A restarted API with a bit flipped in the layer "ko", and with empty visibility and decision files."""
    api.run_knockout("Gene0", name="ko")
    api.run_knockout("Gene1", name="intact")
    directory = api.service.workspace.store.directory
    content = bytearray((directory / "ko.h5").read_bytes())
    content[request.param] ^= 1
    (directory / "ko.h5").write_bytes(content)
    (directory / "shown.json").touch()
    (directory / "decisions").mkdir()
    (directory / "decisions" / "empty.jsonl").touch()
    return create_api()


def test_intact_layers_are_served_despite_damaged_files(damaged_api):
    assert {column.layer for column in damaged_api.get_columns().values()} == {"annotate", "intact"}
    assert [layer["name"] for layer in damaged_api.get("layers").json] == ["annotate", "intact"]


def test_damaged_files_are_reported_until_rewritten(damaged_api):
    # Damage is detected when a file is first read.
    damaged_api.get_columns()
    assert [text.split("'")[1] for text in damaged_api.get("status").json["warnings"]] == ["ko.h5", "shown.json"]
    assert [row["label"] for row in damaged_api.get("review/decisions").json] == ["empty.jsonl"]
    assert damaged_api.post("layers/intact/hide").json["shown"] is False
    assert damaged_api.run_knockout("Gene0", name="ko") == "ko"
    assert damaged_api.get("status").json["warnings"] == []


def test_rerun_refreshes_stale_layer(api):
    api.run_knockout("Gene0", name="ko")
    api.run_job("annotate", hybrid_low=0.3)
    assert api.get_columns()["cp_ko_shift"].stale
    assert api.wait_for_job(api.post("layers/ko/rerun").json["job"])["state"] == "done"
    states = {layer["name"]: (layer["stale"], layer["replaced"]) for layer in api.get("layers").json}
    assert states == {
        "annotate~1": (None, True),
        "ko~1": ("refit", True),
        "annotate": (None, False),
        "ko": (None, False),
    }


def test_oversized_phc_table_is_rejected_before_training():
    adata = simulate_dataset(4000, types=[f"type {number}" for number in range(240)])
    adata.obs["dose"] = [f"d{max(number - 3800, 0)}" for number in range(4000)]
    with pytest.raises(InputError, match="rows of Phc"):
        cp.Workspace.from_anndata(adata).plan_request("annotate", {"condition_key": "dose", "control": "d0"})


def test_svg_is_valid_with_control_character_in_label():
    layer = cp.annotate(simulate_dataset(90, types=("A\x01", "B\x1b", "C")))
    assert "A\N{REPLACEMENT CHARACTER}" in "".join(ET.fromstring(render_figure(cp.pl.confusion(layer))).itertext())
