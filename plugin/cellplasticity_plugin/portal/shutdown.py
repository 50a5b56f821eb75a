"""Graceful shutdown: after SIGTERM, the portal starts nothing new, and exits when its jobs and requests have ended."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable

from cellxgene_gateway.cellxgene_exception import CellxgeneException
from flask import request

from cellplasticity_plugin.signals import exit_on_sigterm

_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


def drain_on_sigterm(stopping: threading.Event, is_busy: Callable[[], bool], timeout_seconds: float) -> None:
    """On SIGTERM, set `stopping`, and exit once `is_busy` is false, after `timeout_seconds` or on a second SIGTERM."""

    def exit_when_idle() -> None:
        log.info("Stopping. Waiting up to %g s for jobs and requests.", timeout_seconds)
        deadline = time.monotonic() + timeout_seconds
        try:
            while time.monotonic() < deadline and is_busy():
                time.sleep(_POLL_SECONDS)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    def start_draining(*_: object) -> None:
        exit_on_sigterm(0)
        stopping.set()
        threading.Thread(target=exit_when_idle, daemon=True).start()

    signal.signal(signal.SIGTERM, start_draining)


def reject_new_work(stopping: threading.Event) -> None:
    """While the portal stops, reject a POST, which may start a job, and a page load, which may start a viewer.

    Open pages can still poll their jobs and save labels, which they do with PUT. A decision is part of such a save.
    """
    if stopping.is_set() and request.endpoint == "do_view":
        is_decision = request.path.endswith("/review/decisions")
        if (request.method == "POST" and not is_decision) or request.path.endswith("/"):
            raise CellxgeneException("The portal is stopping. Try again in a few minutes.", 503)
