"""The portal-wide limit on worker processes, with a fake worker that starts in milliseconds."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from browser_support import wait_until

from cellplasticity.errors import CancelledError
from cellplasticity_server import worker as worker_module
from cellplasticity_server.worker import WAITING_FOR_SLOT_MESSAGE, Worker
from cellplasticity_server.worker_slots import WorkerSlots

# In place of a workspace, it receives a path. Its calls last while that path exists.
FAKE_WORKER_SCRIPT = """
import os, pickle, sys, time
busy_path = pickle.load(sys.stdin.buffer)
while sys.stdin.buffer.peek():
    call_id, _ = pickle.load(sys.stdin.buffer)
    while os.path.exists(busy_path):
        time.sleep(0.01)
    os.write(1, pickle.dumps((call_id, "done", None)))
"""


@pytest.fixture
def create_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(worker_module, "_COMMAND", (sys.executable, "-I", "-S", "-c", FAKE_WORKER_SCRIPT))
    for name in ("SLOT_IDLE_SECONDS", "_SUPERVISION_SECONDS", "_POLL_SECONDS"):
        monkeypatch.setattr(worker_module, name, 0.01)
    workers = []

    def create_worker(name, has_low_priority=False):
        workers.append(Worker(str(tmp_path / name), WorkerSlots(tmp_path / "slots", 1), has_low_priority))
        return workers[-1]

    yield create_worker
    for worker in filter(is_running, workers):
        worker._process.popen.kill()


def is_running(worker):
    return worker._process is not None and worker._process.popen.poll() is None


@pytest.mark.parametrize("has_low_priority", [False, True])
def test_worker_priority(create_worker, has_low_priority):
    (worker := create_worker("first", has_low_priority)).call(print)
    assert (os.getpriority(os.PRIO_PROCESS, worker._process.popen.pid) > os.nice(0)) == has_low_priority


def test_idle_worker_stops_only_for_waiting_viewer(create_worker):
    first, second = create_worker("first"), create_worker("second")
    first.call(print)
    wait_until(lambda: first._process.get_idle_seconds() > 0.1)
    assert is_running(first)
    second.call(print)
    wait_until(lambda: not is_running(first))
    first.call(print)


@pytest.mark.parametrize("limit", ["SLOT_BUSY_SECONDS", "SLOT_MAX_WALL_SECONDS"])
def test_call_waits_for_busy_worker_until_its_job_is_long(create_worker, tmp_path, monkeypatch, limit):
    busy, waiting, messages = create_worker("busy"), create_worker("waiting"), []
    (tmp_path / "busy").touch()

    def cancel_after_ten_polls(fraction, message):
        messages.append(message)
        if len(messages) == 10:
            raise CancelledError

    with ThreadPoolExecutor(1) as pool:
        long_call = pool.submit(busy.call, print)
        try:
            wait_until(lambda: is_running(busy))
            with pytest.raises(CancelledError):
                waiting.call(print, cancel_after_ten_polls)
            assert (set(messages), is_running(waiting)) == ({WAITING_FOR_SLOT_MESSAGE}, False)
            monkeypatch.setattr(worker_module, limit, 0)
            waiting.call(print)
            assert not long_call.done()
        finally:
            (tmp_path / "busy").unlink()
    long_call.result()
    wait_until(lambda: not is_running(busy))


def test_failed_start_releases_slot(create_worker, monkeypatch, tmp_path):
    monkeypatch.setattr(worker_module, "_COMMAND", (str(tmp_path / "absent"),))
    with pytest.raises(FileNotFoundError):
        create_worker("first").call(print)
    assert WorkerSlots(tmp_path / "slots", 1).try_acquire()


def test_crashed_worker_releases_slot(create_worker):
    (worker := create_worker("first")).call(print)
    worker._process.popen.kill()
    wait_until(lambda: not worker._slots.is_held)


def test_only_one_viewer_answers_a_request(tmp_path):
    *holders, waiter = (WorkerSlots(tmp_path, 2) for _ in range(3))
    assert [slots.try_acquire() for slots in (*holders, waiter)] == [True, True, False]
    for slots in holders:
        slots.release_if_requested()
    assert [slots.is_held for slots in holders] == [False, True]
    assert waiter.try_acquire()
