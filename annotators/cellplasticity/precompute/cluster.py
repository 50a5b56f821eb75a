"""Run precompute tasks on a Dask cluster. Each task also distributes its row chunks and screens.

No data is scattered: the scheduler can recompute every input, so the results survive the loss of a worker.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from cellplasticity.errors import InputError
from cellplasticity.precompute.task import PrecomputeResult, PrecomputeTask, build_failure_result, run_task

try:
    from distributed import Client, Future, KilledWorker, as_completed, worker_client
except ImportError as error:
    raise InputError("A scheduler needs Dask. Install it with `pip install 'cellplasticity[dask]'`.") from error

CONNECT_TIMEOUT_SECONDS = 15
# Long enough for a batch queue to start a worker.
WORKER_TIMEOUT_SECONDS = 120
# Keeps every thread busy without holding all chunks of a dataset in memory.
PENDING_TASKS_PER_THREAD = 2


def _broadcast_function(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return `function`. Submitted as a task, this yields a future that Dask sends to each worker once."""
    return function


def apply_to_item(function: Callable[[Any], Any], item: Any) -> Any:
    return function(item)


def map_on_cluster(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Implement `Context.map` for a task that is itself running on a Dask worker."""
    # `worker_client` releases this task's thread while it waits, so a single-thread cluster cannot deadlock.
    with worker_client() as client:
        # The function may contain a model, which is then transferred once per worker.
        function_future = client.submit(_broadcast_function, function, pure=False)
        max_pending = PENDING_TASKS_PER_THREAD * sum(client.nthreads().values())
        pending: deque[Future] = deque()
        for item in items:
            pending.append(client.submit(apply_to_item, function_future, item, pure=False, priority=1))
            if len(pending) > max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def run_on_cluster(tasks: Iterable[PrecomputeTask], address: str) -> Iterator[PrecomputeResult]:
    """Yield results in completion order. The workers must have the same files at the same paths."""
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r} ({error}). Check its address.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The Dask scheduler at {address!r} got no worker in {WORKER_TIMEOUT_SECONDS} s. Start one."
            ) from None
        pending_tasks, completed_futures = iter(tasks), as_completed(loop=client.loop)
        task_by_future: dict[Future, PrecomputeTask] = {}

        def submit_pending_tasks() -> None:
            # Run one dataset per worker: a waiting task releases its thread but not its memory.
            for task in islice(pending_tasks, max(max(len(client.nthreads()), 1) - len(task_by_future), 0)):
                future = client.submit(run_task, task, map_on_cluster, pure=False)
                task_by_future[future] = task
                completed_futures.add(future)

        submit_pending_tasks()
        for future in completed_futures:
            task = task_by_future.pop(future)
            submit_pending_tasks()
            try:
                yield future.result()
            except KilledWorker:
                yield build_failure_result(
                    task, "Every worker that took it was killed, most likely for lack of memory."
                )
