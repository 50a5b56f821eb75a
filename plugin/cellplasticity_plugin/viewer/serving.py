"""Sockets, the session key and the web server."""

import logging
import secrets
import socket
import time
from collections.abc import Callable
from pathlib import Path
from threading import Event, Thread

import waitress
from flask import Flask, Response, request
from platformdirs import user_data_path

from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.io.filesystem.locks import acquire_file_lock
from cellplasticity_plugin.signals import exit_on_sigterm
from cellplasticity_plugin.viewer.session import print_status
from cellplasticity_server.import_order import import_parents_first

# All users of a dataset share these. A browser opens six connections, and figures and exports hold one for seconds.
_THREAD_COUNT = 32
_MAX_PORT_ATTEMPTS = 100
_IDLE_SECONDS, _IDLE_TIMEOUT_SECONDS = 0.5, 5


def _bind_socket(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024)


def can_listen(host: str, port: int) -> bool:
    try:
        _bind_socket(host, port).close()
    except OSError:
        return False
    return True


def open_listener(host: str, port: int, *, try_higher_ports: bool) -> socket.socket:
    """Return a listening socket. If `port` is in use and `try_higher_ports` is set, use the next free port."""
    if try_higher_ports:
        candidates = range(port, port + _MAX_PORT_ATTEMPTS)
        port = next((candidate for candidate in candidates if can_listen(host, candidate)), port)
    try:
        return _bind_socket(host, port)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port.") from error


def load_session_key() -> str:
    """Return the user's secret session key, creating it on first use.

    The key must persist across restarts, because annotation file names are derived from the session.
    """
    path = user_data_path("cellplasticity") / "session-key"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with acquire_file_lock(Path(f"{path}.lock")):
            if not path.exists():
                with write_atomically(path) as temporary_path:
                    temporary_path.chmod(0o600)
                    temporary_path.write_text(secrets.token_hex(32))
        return path.read_text()
    except OSError, InputError:
        print_status("Sessions will not outlast this viewer. Set CXG_SECRET_KEY to keep them.")
        return secrets.token_hex(32)


def serve_app(app: Flask, listener: socket.socket, announce: Callable[[], None], *, log_requests: bool) -> None:
    """Serve `app` on `listener` until Ctrl-C or SIGTERM."""
    import_parents_first()
    if log_requests:
        app.after_request(_log_request)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = waitress.create_server(app, sockets=[listener], threads=_THREAD_COUNT, connection_limit=500, ident=None)
    exit_on_sigterm(0)
    announce()
    server.run()


def run_when_idle(app: Flask, task: Callable[[], None]) -> None:
    """Run `task` in a thread, at the first pause in the requests to `app` or after `_IDLE_TIMEOUT_SECONDS`.

    A task that holds the GIL would otherwise delay the page's first requests.
    """
    request_finished, deadline = Event(), time.monotonic() + _IDLE_TIMEOUT_SECONDS
    app.teardown_request(lambda _: request_finished.set())

    def wait_and_run() -> None:
        while request_finished.wait(_IDLE_SECONDS) and time.monotonic() < deadline:
            request_finished.clear()
        task()

    Thread(target=wait_and_run, daemon=True).start()


def _log_request(response: Response) -> Response:
    escaped_path = request.full_path.rstrip("?").encode("unicode_escape").decode()
    print(request.method, escaped_path, response.status_code, flush=True)
    return response
