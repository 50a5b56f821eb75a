"""Thread-parallel maps for functions that release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from threading import Lock

import scipy.linalg  # noqa: F401  # threadpoolctl limits only loaded libraries, and SciPy has its own BLAS
from threadpoolctl import threadpool_limits

from cellplasticity.lazy_modules import numba

_blas_limit_lock = Lock()
_blas_limit = ExitStack()
_blas_limit_refcount = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so it is reference-counted over concurrent callers."""
    global _blas_limit_refcount
    with _blas_limit_lock:
        if not _blas_limit_refcount:
            _blas_limit.enter_context(threadpool_limits(1, user_api="blas"))
        _blas_limit_refcount += 1
    try:
        yield
    finally:
        with _blas_limit_lock:
            _blas_limit_refcount -= 1
            if not _blas_limit_refcount:
                _blas_limit.close()


def map_parallel[Item, Outcome](
    function: Callable[[Item], Outcome], items: Iterable[Item], progress: Callable[[float], None] | None = None
) -> list[Outcome]:
    """Return `function(item)` for all `items`, in order, using `NUMBA_NUM_THREADS` threads.

    `progress` is called in the caller's thread with the completed fraction. If it raises, pending items are cancelled.
    """
    items = list(items)
    results = []
    with closing(imap_parallel(function, items, prefetch=len(items))) as result_stream:
        for result in result_stream if len(items) > 1 else map(function, items):
            results.append(result)
            if progress:
                progress(len(results) / len(items))
    return results


def imap_parallel[Item, Outcome](
    function: Callable[[Item], Outcome], items: Iterable[Item], prefetch: int = 0
) -> Generator[Outcome]:
    """Yield `function(item)` in order, consuming `items` lazily: one per thread, plus `prefetch` more."""
    n_threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    if n_threads == 1:
        yield from map(function, items)
        return
    with limit_blas_threads(), ExitStack() as stack:
        pool = ThreadPoolExecutor(n_threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        pending: deque[Future[Outcome]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > n_threads + prefetch:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
