"""A knockout waits neither for long analyses nor for the random sets of another knockout."""

import threading
from types import SimpleNamespace

import pytest

from cellplasticity_server import service, worker_main
from cellplasticity_server.access import User
from cellplasticity_server.jobs import MAX_RUNNING_JOBS
from cellplasticity_server.worker_main import CallPriorities


@pytest.fixture
def reserves_worker(monkeypatch):
    monkeypatch.setattr(service, "MIN_CELLS_FOR_RESERVED_WORKER", 0)


def test_knockout_runs_in_reserved_worker_while_all_other_slots_are_busy(create_api, reserves_worker):
    api, release = create_api(), threading.Event()
    api.service.reserved_worker, api.service.worker = api.service.worker, SimpleNamespace()
    for index in range(MAX_RUNNING_JOBS):
        api.service.start_job("de", f"long{index}", lambda job: release.wait(), User())
    assert api.run_knockout("Gene0") == "ko_Gene0"
    release.set()


@pytest.mark.parametrize(("settings", "expected"), [({}, True), ({"secret": "s"}, False), ({"read_only": True}, False)])
def test_portal_and_read_only_viewers_reserve_no_worker(create_api, reserves_worker, settings, expected):
    assert (create_api(**settings).service.reserved_worker is not None) == expected


def test_earlier_call_pauses_until_new_call_loses_priority(monkeypatch):
    monkeypatch.setattr(threading, "Timer", lambda *arguments: SimpleNamespace(start=lambda: None))
    (priorities := CallPriorities()).grant_priority(1)
    (earlier_call := threading.Thread(target=priorities.wait_for_turn, args=[0], daemon=True)).start()
    priorities.wait_for_turn(1)
    earlier_call.join(0.05)
    assert earlier_call.is_alive()
    priorities.revoke_priority(1)
    earlier_call.join(30)
    assert not earlier_call.is_alive()


def test_priority_expires(monkeypatch):
    monkeypatch.setattr(worker_main, "PRIORITY_SECONDS", 0.01)
    (priorities := CallPriorities()).grant_priority(1)
    (earlier_call := threading.Thread(target=priorities.wait_for_turn, args=[0], daemon=True)).start()
    earlier_call.join(30)
    assert not earlier_call.is_alive()
