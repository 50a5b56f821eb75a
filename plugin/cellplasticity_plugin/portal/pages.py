"""The portal's pages. They replace the gateway's, which load scripts from CDNs and do not escape names."""

import re
from datetime import datetime
from urllib.parse import urlsplit

from cellxgene_gateway import env, gateway
from cellxgene_gateway.cache_entry import CacheEntryStatus
from cellxgene_gateway.cache_key import CacheKey
from cellxgene_gateway.cellxgene_exception import CellxgeneException
from cellxgene_gateway.extra_scripts import get_extra_scripts
from cellxgene_gateway.process_exception import ProcessException
from flask import Blueprint, Flask, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from cellplasticity.errors import ForbiddenError, InputError
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity_plugin.portal.access import is_html_request
from cellplasticity_plugin.portal.catalogue import Catalogue
from cellplasticity_plugin.portal.proxy import WAITING_QUERY_PARAMETER, ViewerExitedError, ViewerProxy
from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_plugin.portal.sources import CollectionSource
from cellplasticity_plugin.portal.viewer_pool import ViewerPool
from cellplasticity_plugin.portal.viewer_process import ViewerProcess
from cellplasticity_server.access import DATASET_QUERY_PARAMETER

# cellxgene requests its logo from one directory above its own URL.
LOGO_PATTERN = re.compile(r"static/assets/icon-\w+\.png$")
_VIEWER_ROUTE_PATTERN = re.compile(r"(?:(?<=\.h5ad)|(?<=\.csv))/(?:api|static)/.*", re.DOTALL)


class PortalPages:
    def __init__(self, settings: PortalSettings, viewers: ViewerPool, catalogue: Catalogue) -> None:
        self.settings = settings
        self.viewers = viewers
        self.catalogue = catalogue
        # (source, dataset descriptor) of manually stopped viewers, which pages that are still open must not restart.
        self._stopped: set[tuple[CollectionSource, str]] = set()

    def install(self, app: Flask) -> None:
        app.register_blueprint(Blueprint("portal", __name__, static_folder="static", url_prefix="/portal"))
        app.template_folder = f"{app.blueprints['portal'].root_path}/templates"
        app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
        app.add_template_global(self._can_see_output, "can_see_output")
        app.context_processor(lambda: {"settings": self.settings, "extra_scripts": get_extra_scripts()})
        app.add_template_filter(lambda seconds: f"{datetime.fromtimestamp(seconds):%d %b %H:%M}", "format_time")
        app.view_functions |= {
            "index": self.render_datasets,
            "filecrawl": self.render_datasets,
            "do_view": self.serve_dataset,
            "do_terminate": self.stop_viewer,
            "do_relaunch": self.stop_viewer,
            "do_GET_status": self.render_viewers,
            "do_GET_status_json": self.list_viewers,
            "ip_address": lambda: env.ip or "",
        }
        app.add_url_rule("/terminate/<path:path>", "do_terminate", methods=["POST"])
        app.add_url_rule("/relaunch/<path:path>", "do_relaunch", methods=["POST"])
        app.add_url_rule("/datasets.json", "datasets_json", self.list_datasets)
        app.register_error_handler(CellxgeneException, lambda error: build_error_page(error.message, error.http_status))
        app.register_error_handler(HTTPException, lambda error: build_error_page(error.description, error.code))
        app.register_error_handler(ForbiddenError, lambda error: build_error_page(str(error), 403))
        app.register_error_handler(InputError, lambda error: build_error_page(redact_paths(str(error)), 400))
        app.register_error_handler(ProcessException, self.handle_start_failure)

    def _can_see_output(self) -> bool:
        """Return whether the user may see a viewer's startup output, which may name a restricted reference."""
        return g.user.admin or not self.settings.access

    def handle_start_failure(self, error: ProcessException) -> ResponseReturnValue:
        output = error.stdout if self._can_see_output() else ""
        if is_html_request():
            return render_template("error.html", message=error.message, output=output, key=error.key), error.http_status
        return {"error": error.message, "code": "portal", "output": output}, error.http_status

    def _get_requested_sources(self) -> list[CollectionSource]:
        name = request.args.get("source")
        return [get_source(name)] if name else gateway.item_sources

    def render_datasets(self, path: str | None = None) -> ResponseReturnValue:
        rows = self.catalogue.list_rows(self._get_requested_sources(), path, request.args.get("q", ""))
        return render_template(
            "datasets.html", rows=rows, directory=path, has_multiple_sources=len(gateway.item_sources) > 1
        )

    def list_datasets(self) -> ResponseReturnValue:
        rows = self.catalogue.list_rows(self._get_requested_sources(), None, request.args.get("q", ""))
        return [row.describe() for row in rows]

    def render_viewers(self) -> ResponseReturnValue:
        return render_template("viewers.html", viewers=self._list_readable_viewers())

    def list_viewers(self) -> ResponseReturnValue:
        """Return the gateway's /cache_status.json, with an entry per open URL that the user may read."""
        entries = [
            {
                "dataset": viewer.key.h5ad_item.descriptor,
                "annotation_file": key.annotation_descriptor,
                "launchtime": viewer.launchtime,
                "last_access": viewer.timestamp,
                "status": viewer.status.name,
            }
            for viewer in self._list_readable_viewers()
            for key in viewer.list_served_keys()
        ]
        return {"launchtime": gateway.app.extensions["cellxgene_gateway"]["launchtime"], "entry_list": entries}

    def _list_readable_viewers(self) -> list[ViewerProcess]:
        return [viewer for viewer in self.viewers.entry_list if viewer.key.source.can_read(viewer.key.h5ad_item)]

    def serve_dataset(self, path: str, source_name: str | None = None, retry: bool = True) -> ResponseReturnValue:
        """Proxy `path` to its viewer, starting one if needed. With `retry`, try once more if the viewer has exited."""
        source = get_source(source_name)
        key = self.viewers.find_key(source, path)
        if key is None and (lookup := source.lookup(path)):
            key = CacheKey.for_lookup(source, lookup)
        if key is None or not source.can_read(key.h5ad_item):
            return self._serve_unknown_path(source, path)
        g.dataset_key = key
        if (stopped_key := (source, key.h5ad_item.descriptor)) in self._stopped:
            if WAITING_QUERY_PARAMETER in request.args:
                return redirect(url_for("index"))
            if DATASET_QUERY_PARAMETER in request.args:
                raise CellxgeneException("This viewer was stopped from the portal. Reload to start it again.", 503)
            self._stopped.discard(stopped_key)
        try:
            return ViewerProxy(self.viewers.ensure_viewer(key), key, self.settings).serve_request(path)
        except ViewerExitedError:
            if not retry:
                raise
            return self.serve_dataset(path, source_name, retry=False)

    def _serve_unknown_path(self, source: CollectionSource, path: str) -> ResponseReturnValue:
        """Answer a `path` in no viewer that the user may read. A restricted dataset must look like a missing one."""
        if logo := LOGO_PATTERN.search(path):
            page = urlsplit(request.referrer or "").path
            if page.startswith((f"{request.script_root}/view/", f"{request.script_root}/source/")):
                return redirect(page + logo[0])
        dataset = self.settings.allows_curation and source.find_annotated_dataset(path.removesuffix("/"))
        if dataset and (user_annotations := source.claim_user_annotations(dataset, g.user.name)):
            return redirect(CacheKey(dataset, source, user_annotations).gateway_basepath())
        name = _VIEWER_ROUTE_PATTERN.sub("", path).removesuffix("/")
        reasons = "moved or renamed, or you may not have access" if self.settings.access else "moved or renamed"
        return build_error_page(f"There is no dataset {name!r}. It may have been {reasons}.", 404)

    def stop_viewer(self, path: str) -> ResponseReturnValue:
        """Handle /terminate and /relaunch. GET only renders a confirmation, because any link preview can send one."""
        source = get_source(request.args.get("source_name"))
        lookup = source.lookup(path)
        if lookup is None:
            raise CellxgeneException(f"There is no dataset {path!r}.", 404)
        g.dataset_key = key = CacheKey.for_lookup(source, lookup)
        restart = request.endpoint == "do_relaunch"
        if request.method != "POST":
            return render_template("confirm.html", key=key, verb="Restart" if restart else "Stop")
        if viewer := self.viewers.check_entry(key):
            if viewer.status is not CacheEntryStatus.error and not g.user.admin:
                if not viewer.is_only_user(g.user.name):
                    raise CellxgeneException("Others may be using this viewer, so only an administrator stops it.", 403)
                if viewer.is_busy():
                    raise CellxgeneException("This viewer is busy. Wait for its jobs, or cancel them.", 409)
            if not restart:
                self._stopped.add((source, key.h5ad_item.descriptor))
            self.viewers.prune(viewer)
        return redirect(key.gateway_basepath() if restart else url_for("do_GET_status"), 303)


def get_source(name: str | None) -> CollectionSource:
    if name is not None and name not in [source.name for source in gateway.item_sources]:
        raise CellxgeneException(f"There is no source {name!r}.", 404)
    return gateway.matching_source(name)


def build_error_page(message: str, status: int) -> ResponseReturnValue:
    if is_html_request():
        return render_template("error.html", message=message), status
    return {"error": message, "code": "portal"}, status
