"""Run jobs in a subprocess, so that a crash or the OOM killer does not terminate the viewer."""

import io
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import IO, Any, override

import psutil

from cellplasticity.contract import Annotator, Progress, ignore_progress
from cellplasticity.contract.layer import Layer
from cellplasticity.engine.portal_datasets import bind_reader
from cellplasticity.engine.registry import get_annotator
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import CancelledError
from cellplasticity_server.errors import JobFailedError
from cellplasticity_server.worker_slots import WorkerSlots

IDLE_TIMEOUT_SECONDS = 15 * 60
# A worker that has been idle this long releases its slot to another viewer of the portal that is waiting.
SLOT_IDLE_SECONDS = 1.0
# A busy worker also does, and finishes without a slot, so that long analyses do not block other datasets. The first
# limit is on both wall and CPU time, because on an overloaded machine more workers would only slow each other down.
SLOT_BUSY_SECONDS, SLOT_MAX_WALL_SECONDS = 60.0, 600.0
WAITING_FOR_SLOT_MESSAGE = "Waiting for jobs on other datasets"
# A call still running this long after cancellation is abandoned, and its process is killed if it has no other call.
CANCEL_GRACE_SECONDS = 1.0
NICE_INCREMENT = 10
_POLL_SECONDS, _SUPERVISION_SECONDS = 0.1, 0.5
# -P keeps the working directory, which may be the data directory, off the import path.
_COMMAND = (sys.executable, "-P", "-m", "cellplasticity_server.worker_main")

# Called with the keyword arguments `progress` and `on_stored`.
WorkerFunction = Callable[..., Any]


def call_without_progress(function: Callable[..., object], *arguments: object, **callbacks: object) -> None:
    """Call `function(*arguments)` and ignore `callbacks`. With `partial`, this makes a WorkerFunction."""
    function(*arguments)


class WorkerPickler(pickle.Pickler):
    """Pickles workspaces, annotators and layers by name, because both processes can load them."""

    @override
    def persistent_id(self, value: object) -> tuple[str, str] | None:
        if isinstance(value, Workspace):
            return "workspace", ""
        if isinstance(value, Annotator | Layer):
            return "annotator" if isinstance(value, Annotator) else "layer", value.name
        return None


class WorkerUnpickler(pickle.Unpickler):
    workspace: Workspace

    @override
    def persistent_load(self, key: tuple[str, str]) -> object:
        if key[0] == "workspace":
            return self.workspace
        return (get_annotator if key[0] == "annotator" else self.workspace.repository.load_layer)(key[1])


class MessageSender:
    """A thread-safe writer of pickled messages to a pipe. Messages are dropped once the pipe is closed."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._lock = stream, threading.Lock()

    def __call__(self, message: object) -> None:
        payload = pickle.dumps(message)
        with self._lock, suppress(OSError, ValueError):
            self._stream.write(payload)
            self._stream.flush()


class _WorkerProcess:
    def __init__(self, workspace: Workspace, has_low_priority: bool) -> None:
        # Pass on the import path, so that the worker finds the same annotators.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self.popen = subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        assert self.popen.stdin
        if has_low_priority:
            process = psutil.Process(self.popen.pid)
            # Windows has priority classes in place of nice values.
            process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", process.nice() + NICE_INCREMENT))
        self.send = MessageSender(self.popen.stdin)
        # Unread (kind, content) messages, by the id of each pending call.
        self.message_queues: dict[int, queue.SimpleQueue[tuple[str, Any]]] = {}
        self.last_used = time.monotonic()
        # The wall and CPU time at the start of the current sequence of calls.
        self.busy_since = self.last_used, 0.0
        self.send(workspace)
        threading.Thread(target=self._read_messages, daemon=True).start()

    def _read_messages(self) -> None:
        assert self.popen.stdout
        with suppress(BrokenPipeError), self.popen, suppress(EOFError, pickle.UnpicklingError):
            while True:
                call_id, *message = pickle.load(self.popen.stdout)
                if (message_queue := self.message_queues.get(call_id)) is not None:
                    message_queue.put(tuple(message))

    def get_idle_seconds(self) -> float:
        return 0 if self.message_queues else time.monotonic() - self.last_used

    def get_cpu_seconds(self) -> float:
        """Return the process's CPU time, or 0 if it has exited."""
        with suppress(psutil.NoSuchProcess):
            return sum(psutil.Process(self.popen.pid).cpu_times()[:2])
        return 0

    def is_long_running(self) -> bool:
        wall_seconds, cpu_seconds = time.monotonic() - self.busy_since[0], self.get_cpu_seconds() - self.busy_since[1]
        return min(wall_seconds, cpu_seconds) > SLOT_BUSY_SECONDS or wall_seconds > SLOT_MAX_WALL_SECONDS

    def poll_message(self, call_id: int) -> tuple[str, Any]:
        """Return the next (kind, content) message of `call_id`, or ("timeout", None) after _POLL_SECONDS."""
        with suppress(queue.Empty):
            return self.message_queues[call_id].get(timeout=_POLL_SECONDS)
        if self.popen.returncode is None or not self.message_queues[call_id].empty():
            return "timeout", None
        if self.popen.returncode == -getattr(signal, "SIGKILL", 9):
            message = "The system killed the job, most likely because it ran out of memory. Use fewer cells."
        else:
            message = f"The job crashed, with exit status {self.popen.returncode}. No stored layer was lost."
        return "error", JobFailedError(message)


class Worker:
    """Runs jobs in one subprocess, so that they share loaded models. It starts on demand and stops when idle.

    With `slots`, it starts only once it has acquired one. With `has_low_priority`, other processes get the CPU first.
    """

    def __init__(self, workspace: Workspace, slots: WorkerSlots | None = None, has_low_priority: bool = False) -> None:
        self._workspace, self._slots, self._has_low_priority = workspace, slots, has_low_priority
        self._lock, self._call_ids = threading.RLock(), count()
        self._process: _WorkerProcess | None = None

    def call(
        self,
        function: WorkerFunction,
        progress: Progress = ignore_progress,
        on_stored: Callable[[str], None] | None = None,
    ) -> None:
        """Run `function` in the worker process and wait for it to finish.

        `progress` is also called periodically between messages, so that it can raise CancelledError.
        """
        WorkerPickler(payload := io.BytesIO()).dump(bind_reader(function))
        call_id = next(self._call_ids)
        while (process := self._register_call(call_id)) is None:
            progress(0, WAITING_FOR_SLOT_MESSAGE)
            time.sleep(_POLL_SECONDS)
        try:
            process.send((call_id, payload.getvalue()))
            while (message := process.poll_message(call_id))[0] != "done":
                kind, content = message
                if kind == "error":
                    raise content
                if kind == "stored" and on_stored:
                    on_stored(content)
                elif kind != "stored":
                    self._report_progress(process, call_id, progress, content or (0, ""))
        finally:
            process.last_used = time.monotonic()
            del process.message_queues[call_id]

    def _register_call(self, call_id: int) -> _WorkerProcess | None:
        """Return the worker process, started if needed, with a message queue for `call_id`. None if no slot is free."""
        with self._lock:
            if self._process is None or self._process.popen.poll() is not None:
                if self._slots and not self._slots.try_acquire():
                    return None
                try:
                    self._process = _WorkerProcess(self._workspace, self._has_low_priority)
                except OSError:
                    self._release_slot()
                    raise
                threading.Thread(target=self._supervise_process, args=(self._process,), daemon=True).start()
            if self._process.get_idle_seconds() > SLOT_IDLE_SECONDS:
                self._process.busy_since = time.monotonic(), self._process.get_cpu_seconds()
            self._process.message_queues[call_id] = queue.SimpleQueue()
            return self._process

    def _report_progress(
        self, process: _WorkerProcess, call_id: int, progress: Progress, state: tuple[float, str]
    ) -> None:
        try:
            progress(*state)
        except CancelledError:
            process.send((call_id, None))
            deadline = time.monotonic() + CANCEL_GRACE_SECONDS
            while process.poll_message(call_id)[0] not in ("done", "error"):
                if time.monotonic() > deadline:
                    self._kill_process(process, max_pending_calls=1)
                    break
            raise

    def _kill_process(self, process: _WorkerProcess, max_pending_calls: int) -> None:
        with self._lock:
            if len(process.message_queues) <= max_pending_calls:
                process.popen.kill()
                process.popen.wait()

    def _supervise_process(self, process: _WorkerProcess) -> None:
        """Until `process` exits, kill it when it is idle for too long, and pass its slot to a waiting viewer."""
        while process.popen.returncode is None:
            time.sleep(_SUPERVISION_SECONDS)
            with self._lock:
                idle_seconds, max_idle_seconds = process.get_idle_seconds(), float(IDLE_TIMEOUT_SECONDS)
                if self._slots and process is self._process:
                    if idle_seconds > SLOT_IDLE_SECONDS or process.is_long_running():
                        self._slots.release_if_requested()
                    if not self._slots.is_held:
                        max_idle_seconds = SLOT_IDLE_SECONDS
                if idle_seconds > max_idle_seconds:
                    self._kill_process(process, max_pending_calls=0)
        with self._lock:
            if process is self._process:
                self._release_slot()

    def _release_slot(self) -> None:
        if self._slots:
            self._slots.release()
