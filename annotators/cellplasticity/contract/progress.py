"""Callback types for reporting progress and for distributing work."""

from collections.abc import Callable, Iterable
from typing import Any

Progress = Callable[[float, str], None]
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

# The progress message of a job that is blocked on another run of its layer. A host may start other jobs meanwhile.
WAITING_MESSAGE = "Waiting for another run of this layer"


def ignore_progress(fraction: float, message: str) -> None:
    """The default progress callback, which does nothing."""


def scale_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Return a callback that maps a step's progress from [0, 1] to [`start`, `stop`] of `progress`."""
    return lambda fraction, message: progress(start + (stop - start) * fraction, message)
