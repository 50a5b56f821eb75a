"""Run precompute tasks sequentially in a subprocess, which is restarted if a task kills it."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from cellplasticity.precompute.task import PrecomputeResult, PrecomputeTask, build_failure_result, run_task


def _exit_with_parent() -> None:
    """Exit when the parent process does. An orphan would hold its layer lock and block the next run."""

    def wait_for_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def run_locally(tasks: Iterable[PrecomputeTask]) -> Iterator[PrecomputeResult]:
    pending_tasks = deque(tasks)
    while pending_tasks:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _exit_with_parent) as pool:
            try:
                while pending_tasks:
                    task = pending_tasks.popleft()
                    yield pool.submit(run_task, task).result()
            except BrokenProcessPool:
                yield build_failure_result(task, "The process that read it was killed, most likely for lack of memory.")
