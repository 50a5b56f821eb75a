"""One viewer process (a cellxgene-gateway cache entry): startup without a shell, monitoring and termination."""

import logging
import re
import secrets
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import override

import urllib3
from cellxgene_gateway.cache_entry import CacheEntry, CacheEntryStatus
from cellxgene_gateway.cache_key import CacheKey
from cellxgene_gateway.util import current_time_stamp

from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity_server.access import build_identity_headers

ADDRESS_PATTERN = re.compile(r"Please go to http://127\.0\.0\.1:(\d+)")
READY_LINE = "[cellxgene] Type CTRL-C at any time to exit."
BAD_INPUT_STATUS = 2
TERMINATE_TIMEOUT_SECONDS = 10
MAX_OUTPUT_LINES = 30
CONNECTION_POOL_SIZE = 64

log = logging.getLogger(__name__)


class ViewerProcess(CacheEntry):
    """The viewer of the dataset `key`, shared by all its readers and curators."""

    def __init__(self, key: CacheKey, on_exit: Callable[[ViewerProcess], None]) -> None:
        now = current_time_stamp()
        super().__init__(None, key, None, now, now, CacheEntryStatus.loading, None, "", "", None)
        self.secret = secrets.token_urlsafe(32)
        self.startup_finished = threading.Event()  # Set on success and on failure.
        self.exited = threading.Event()
        # The keys that this viewer has served, by descriptor: the dataset's, and those of its annotation files.
        self.served_keys: dict[str, CacheKey] = {}
        self._user_names: set[str] = set()
        self._on_exit = on_exit
        self._is_stopping = False

    def start(self, command: Sequence[str], environment: Mapping[str, str], timeout_seconds: float) -> None:
        log.info("Starting a viewer of %s", self.key.descriptor)
        # Merge stdout and stderr into one pipe that is read until EOF, so that a full pipe cannot block the viewer.
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self.pid = self._process.pid
        threading.Thread(target=self._watch_process, daemon=True).start()
        threading.Thread(target=self._enforce_start_timeout, args=(timeout_seconds,), daemon=True).start()

    def _watch_process(self) -> None:
        lines: deque[str] = deque(maxlen=MAX_OUTPUT_LINES)
        with self._process as process:
            assert process.stdin and process.stdout
            # Answer cellxgene's confirmation prompt for GATEWAY_EXTRA_SCRIPTS.
            with suppress(BrokenPipeError), process.stdin as stdin:
                stdin.write("y\n")
            for line in process.stdout:
                if self.startup_finished.is_set():
                    log.info("%s: %s", self.key.descriptor, line.rstrip())
                elif address := ADDRESS_PATTERN.search(line):
                    self.port = int(address[1])
                elif line.strip() == READY_LINE:
                    self.connections = urllib3.HTTPConnectionPool("127.0.0.1", self.port, maxsize=CONNECTION_POOL_SIZE)
                    self.set_loaded(process.pid)
                    self.startup_finished.set()
                else:
                    log.info("%s: %s", self.key.descriptor, line.rstrip())
                    lines.append(redact_paths(line))
                    self.all_output = "".join(lines)
        log.info("The viewer of %s ended with status %s", self.key.descriptor, process.returncode)
        if self.status is CacheEntryStatus.loading and not self._is_stopping:
            if process.returncode == BAD_INPUT_STATUS:
                self.set_error("This dataset cannot be opened.", "", 400)
            else:
                self.set_error(f"The viewer ended with status {process.returncode} before it was ready.", "", 500)
        self._on_exit(self)
        self.exited.set()
        self.startup_finished.set()

    def _enforce_start_timeout(self, timeout_seconds: float) -> None:
        if not self.startup_finished.wait(timeout_seconds):
            message = f"The viewer was not ready after {timeout_seconds:g} s. Run `cellplasticity precompute` first."
            self.set_error(f"{message} Or raise --start-seconds.", "", 504)
            self.terminate()

    @override
    def terminate(self) -> None:
        self._is_stopping = True
        self._process.terminate()
        if not self.exited.wait(TERMINATE_TIMEOUT_SECONDS):
            self._process.kill()
            self.exited.wait(TERMINATE_TIMEOUT_SECONDS)

    def record_request(self, user_name: str) -> None:
        self.timestamp = current_time_stamp()
        self._user_names.add(user_name)

    def is_only_user(self, user_name: str) -> bool:
        """Return whether every request since this viewer started has come from `user_name`."""
        return self._user_names == {user_name}

    def list_served_keys(self) -> list[CacheKey]:
        return list(self.served_keys.values())

    def is_busy(self) -> bool:
        """Return whether the viewer is starting or has active jobs."""
        if self.status is not CacheEntryStatus.loaded:
            return self.status is CacheEntryStatus.loading
        headers = build_identity_headers(self.secret, "portal", True)
        try:
            response = self.connections.request("GET", "/api/plasticity/v1/jobs", headers=headers, timeout=5, retries=0)
        except urllib3.exceptions.HTTPError:
            return not self.exited.is_set()  # A live process that does not respond is assumed to be busy.
        return response.status == 200 and response.json()["active"] > 0
