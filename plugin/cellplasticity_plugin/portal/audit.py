"""The audit log: a JSON line for each change, download and opening of a dataset. Bodies and headers are not logged."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from cellxgene_gateway.cache_key import CacheKey
from flask import Response, g, request
from werkzeug.http import parse_options_header

from cellplasticity_server.access import DATASET_QUERY_PARAMETER

FIELDS = ("time", "user", "action", "dataset", "annotations", "route", "target", "status", "source", "address")
MAX_FIELD_LENGTH = 500
# A user's reads of one dataset are logged at most once in this interval.
OPEN_INTERVAL_SECONDS = 3600
# The POST and PUT routes that change nothing that is shared. Any other counts as a change.
_READ_ONLY_ROUTE = re.compile(
    r"api/v0\.2/(data/var|diffexp/obs|summarize/var)|api/plasticity/v1/(phc(/hybrids)?|layers/[^/]+/(warm|columns|show|hide))"
)
_OMITTED_QUERY_PARAMETERS = (DATASET_QUERY_PARAMETER, "token")
# The keys of a JSON response that name what was changed.
_TARGET_KEYS = ("layer", "deleted", "name")

log = logging.getLogger(__name__)


class AuditLog:
    """Opens the file for each record, so that it can be rotated without a signal."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Why the last write failed, or None.
        self.error: str | None = None
        self._open_times: dict[tuple[str, str], float] = {}
        self._append_text("")

    def record_response(self, response: Response) -> Response:
        """Log the request if it is of interest. A view sets `g.dataset_key`, or `g.dataset_names` for several."""
        key: CacheKey | None = g.get("dataset_key")
        is_viewer_request = key is not None and request.endpoint == "do_view"
        route = (request.view_args or {}).get("path", "") if is_viewer_request else request.path
        if key and is_viewer_request:
            route = route.removeprefix(key.descriptor).removeprefix("/")
        if "user" not in g or (action := self._classify_request(response, key, route)) is None:
            return response
        query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] not in _OMITTED_QUERY_PARAMETERS])
        values = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "user": g.user.name,
            "action": action,
            "dataset": key.h5ad_item.descriptor if key else ", ".join(g.get("dataset_names", ())),
            "annotations": key.annotation_item.name if key and key.annotation_item else "",
            "route": f"{request.method} {route or '/'}{query and '?'}{query}"[:MAX_FIELD_LENGTH],
            "target": _find_target(response)[:MAX_FIELD_LENGTH] if action != "open" else "",
            "status": response.status_code,
            "source": key.source_name if key else "",
            "address": request.remote_addr,
        }
        # JSON escapes line breaks and terminal control codes, so a name cannot forge a record.
        self._append_text(json.dumps(values) + "\n")
        return response

    def _classify_request(self, response: Response, key: CacheKey | None, route: str) -> str | None:
        is_success = response.status_code < 400
        is_figure_file = request.args.get("format") in ("pdf", "png")
        if is_success and (response.headers.get("Content-Disposition", "").startswith("attachment") or is_figure_file):
            return "download"
        if key is None:
            return None
        if response.status_code == 403:
            return "refused"
        if request.method in ("POST", "PUT") and not _READ_ONLY_ROUTE.fullmatch(route):
            # A server error, such as a lost connection to the viewer, may have followed the change.
            return "change" if is_success or response.status_code >= 500 else None
        reader = (g.user.name, key.file_path)
        if is_success and time.time() - self._open_times.get(reader, 0) > OPEN_INTERVAL_SECONDS:
            self._open_times[reader] = time.time()
            return "open"
        return None

    def _append_text(self, text: str) -> None:
        """Append `text`, or else write it to the portal's own log. Failing the request would lose a curator's work."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(self.path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(text.encode())
        except OSError as error:
            self.error = f"The audit log {self.path} cannot be written ({error.strerror}). Set --audit-log."
            log.error("%s %s", self.error, text.rstrip())
        else:
            self.error = None

    def iter_records(self, query: str = "") -> Iterator[dict[str, Any]]:
        """Yield the records that contain every word of `query`, oldest first."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError):  # a line that a full disk truncated
                    record = json.loads(line)
                    text = " ".join(map(str, record.values())).casefold()
                    if all(word in text for word in query.casefold().split()):
                        yield record


def _find_target(response: Response) -> str:
    """Return the name of the downloaded file, or of the layer or upload that the response reports."""
    if disposition := response.headers.get("Content-Disposition"):
        return parse_options_header(disposition)[1].get("filename", "")
    body = response.get_json(silent=True)
    return str(next((body[key] for key in _TARGET_KEYS if key in body), "")) if isinstance(body, dict) else ""
