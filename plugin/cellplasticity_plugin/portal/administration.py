"""The health routes, and the administrator's page of problems and audit records."""

import threading
import time
from collections import Counter, deque
from importlib.metadata import version

import pandas as pd
from flask import Flask, g, render_template, request
from flask.typing import ResponseReturnValue

from cellplasticity.engine.portal_datasets import PortalDatasets
from cellplasticity.errors import ForbiddenError, InputError
from cellplasticity_plugin.portal.access import AccessControl
from cellplasticity_plugin.portal.audit import FIELDS, AuditLog
from cellplasticity_plugin.portal.viewer_pool import ViewerPool
from cellplasticity_server.serialization import build_csv_response

MAX_DISPLAYED_RECORDS = 200


class Administration:
    def __init__(
        self,
        access: AccessControl,
        datasets: PortalDatasets,
        viewers: ViewerPool,
        audit_log: AuditLog,
        stopping: threading.Event,
    ) -> None:
        self._access, self._datasets, self._viewers = access, datasets, viewers
        self._audit_log, self._stopping = audit_log, stopping
        self._start_time = time.monotonic()

    def install(self, app: Flask) -> None:
        app.after_request(self._audit_log.record_response)
        app.add_template_global(lambda: self._check_health()[1], "list_problems")
        app.add_url_rule("/health", "health", self.get_health)
        app.add_url_rule("/health/details", "health_details", self.describe_health)
        app.add_url_rule("/audit", "audit", self.render_audit_log)
        app.add_url_rule("/audit.csv", "audit_csv", self.download_audit_log)

    def _check_health(self) -> tuple[str, list[str]]:
        """Return (status, messages). The status is "error" if users cannot work, and "warning" for other problems."""
        rules, errors = self._datasets.load_rules(), []
        try:
            if self._access.tokens:
                self._access.tokens.list_users()
            errors += [
                f"The folder {collection.root} is missing."
                for collection in self._datasets.collections.values()
                if not collection.has_path("")
            ]
        except InputError as error:
            errors.append(str(error))
        problems = [*errors, *rules.list_problems(), *filter(None, [self._audit_log.error])]
        status = "error" if errors or rules.error else "warning" if problems else "ok"
        return "stopping" if self._stopping.is_set() else status, problems

    def get_health(self) -> ResponseReturnValue:
        """Answer without sign-in, and therefore with nothing but the status."""
        status, _ = self._check_health()
        return {"status": status}, 200 if status in ("ok", "warning") else 503

    def describe_health(self) -> ResponseReturnValue:
        _require_administrator()
        status, problems = self._check_health()
        return {
            "status": status,
            "problems": problems,
            "version": version("cellplasticity"),
            "uptime_seconds": round(time.monotonic() - self._start_time),
            "viewers": Counter(viewer.status.name for viewer in self._viewers.entry_list),
            "max_viewers": self._viewers.settings.max_viewers,
        }

    def render_audit_log(self) -> ResponseReturnValue:
        _require_administrator()
        records = deque(self._audit_log.iter_records(request.args.get("q", "")), MAX_DISPLAYED_RECORDS)
        return render_template("audit.html", records=reversed(records), max_records=MAX_DISPLAYED_RECORDS)

    def download_audit_log(self) -> ResponseReturnValue:
        _require_administrator()
        records = self._audit_log.iter_records(request.args.get("q", ""))
        return build_csv_response(pd.DataFrame(records, columns=list(FIELDS)), "audit")


def _require_administrator() -> None:
    if not g.user.admin:
        raise ForbiddenError("Only an administrator may see this.")
