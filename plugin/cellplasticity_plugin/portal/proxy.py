"""Proxy requests to a viewer over pooled connections, adding the user and annotation file, and enforcing ownership."""

import json
from datetime import datetime
from urllib.parse import quote

import urllib3
from cellxgene_gateway.cache_entry import CacheEntry, CacheEntryStatus
from cellxgene_gateway.cache_key import CacheKey
from cellxgene_gateway.cellxgene_exception import CellxgeneException
from cellxgene_gateway.flask_util import querystring
from cellxgene_gateway.process_exception import ProcessException
from flask import Response, g, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.http import remove_hop_by_hop_headers

from cellplasticity_plugin.portal.access import is_html_request
from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_plugin.portal.sources import AnnotationItem
from cellplasticity_plugin.portal.viewer_process import TERMINATE_TIMEOUT_SECONDS, ViewerProcess
from cellplasticity_server.access import build_identity_headers

# An allowlist: cookies, credentials and client-supplied identity or annotation headers are not forwarded.
FORWARDED_REQUEST_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "If-Modified-Since", "If-None-Match", "Range")
DROPPED_RESPONSE_HEADERS = ("date", "server", "set-cookie")
READ_ONLY_PUT_ROUTE = "/api/v0.2/data/var"
EDITABILITY_ROUTES = ("/api/v0.2/config", "/api/v0.2/schema")
# A pooled connection can close just as it is reused. This policy never resends a POST.
RETRY_POLICY = urllib3.Retry(total=1, respect_retry_after_header=False)
# Marks the loading page's refresh requests.
WAITING_QUERY_PARAMETER = "waiting"
STREAM_CHUNK_BYTES = 2**20
PAGE_TIMEOUT_SECONDS = 1
API_TIMEOUT_SECONDS = 120


class ViewerExitedError(CellxgeneException):
    """The viewer exited before handling the request, which is safe to retry on a new viewer."""

    def __init__(self) -> None:
        super().__init__("The viewer stopped. It starts again on the next request.", 503)


class ViewerProxy:
    """Forwards the requests for one URL prefix, `key`, which names a dataset and possibly an annotation file."""

    def __init__(self, viewer: ViewerProcess, key: CacheKey, settings: PortalSettings) -> None:
        self.viewer, self.key, self.settings = viewer, key, settings
        self._annotation_item: AnnotationItem | None = key.annotation_item if settings.annotations else None

    def serve_request(self, path: str) -> ResponseReturnValue:
        viewer, route = self.viewer, path.removeprefix(self.key.descriptor)
        viewer.record_request(g.user.name)
        if not route:
            return redirect(self.key.gateway_basepath() + querystring())
        if not viewer.startup_finished.wait(PAGE_TIMEOUT_SECONDS if route == "/" else API_TIMEOUT_SECONDS):
            return self._build_loading_response(route)
        if viewer.status is CacheEntryStatus.error:
            raise ProcessException(viewer.message, viewer.all_output, viewer.stderr, viewer.http_status, self.key)
        if viewer.exited.is_set():
            raise ViewerExitedError
        if WAITING_QUERY_PARAMETER in request.args:
            return redirect(self.key.gateway_basepath())
        if request.method == "PUT" and route != READ_ONLY_PUT_ROUTE:
            self._claim_file()
        if route in EDITABILITY_ROUTES and self._annotation_item and self._get_lock_reason():
            return self._disable_editing(self._forward_request(route, as_text=True))
        response = self._forward_request(route, as_text=route == "/")
        # Rewrite only the index page. The gateway rewrites every text response, which would alter user text in a CSV.
        if route == "/":
            page = response.get_data(as_text=True)
            response.set_data(CacheEntry.for_key(self.key, viewer.port).rewrite_text_content(page))
        return response

    def _build_loading_response(self, route: str) -> ResponseReturnValue:
        if request.method == "GET" and (route == "/" or is_html_request()):
            start_time = datetime.fromtimestamp(self.viewer.launchtime)
            page = render_template("loading.html", viewer=self.viewer, since=start_time)
            refresh = f"1; url={self.key.gateway_basepath()}?{WAITING_QUERY_PARAMETER}" if route == "/" else "1"
            return page, {"Refresh": refresh}
        return {"error": "The viewer is still starting. Try again.", "code": "starting"}, 503, {"Retry-After": "5"}

    def _forward_request(self, route: str, as_text: bool) -> Response:
        headers = {name: request.headers[name] for name in FORWARDED_REQUEST_HEADERS if name in request.headers}
        annotation_name = self._annotation_item.name if self._annotation_item else None
        headers |= build_identity_headers(self.viewer.secret, g.user.name, g.user.admin, g.user.groups, annotation_name)
        if as_text:
            headers["Accept-Encoding"] = "identity"
        try:
            upstream_response = self.viewer.connections.urlopen(
                request.method,
                quote(route) + querystring(),
                body=request.get_data() or None,
                headers=headers,
                retries=RETRY_POLICY,
                redirect=False,
                decode_content=False,
                preload_content=False,
            )
            # Stream downloads, which can be large. Other responses are faster to read whole.
            is_download = "Content-Disposition" in upstream_response.headers and not as_text
            body = (
                upstream_response.stream(STREAM_CHUNK_BYTES, decode_content=False)
                if is_download
                else upstream_response.read(decode_content=False)
            )
        except urllib3.exceptions.HTTPError as error:
            never_sent = isinstance(getattr(error, "reason", None), urllib3.exceptions.NewConnectionError)
            is_retryable = request.method != "POST" or never_sent
            if self.viewer.exited.wait(TERMINATE_TIMEOUT_SECONDS) and is_retryable:
                raise ViewerExitedError from error
            raise CellxgeneException("The viewer stopped before it answered. Try again.", 502) from error
        response_headers = [
            (name, value)
            for name, value in upstream_response.headers.items()
            if name.lower() not in DROPPED_RESPONSE_HEADERS
        ]
        remove_hop_by_hop_headers(response_headers)
        response = Response(body, upstream_response.status, response_headers)
        if is_download:
            response.call_on_close(upstream_response.close)
        if response.location:
            response.location = self.key.view_url + response.location.removeprefix(self.viewer.cellxgene_basepath())
        # Shared caches must not serve one user's response to another.
        response.cache_control.public = False
        response.cache_control.private = True
        return response

    def _get_lock_reason(self) -> str | None:
        """Return why the current user cannot save labels or gene sets at this URL, or None if they can."""
        if self.settings.read_only:
            return "This portal is read-only."
        if not self.settings.annotations:
            return "Annotations are disabled in this portal."
        if (item := self._annotation_item) is None:
            return "This view has no annotations. Choose Curate on the portal's page to work in your own."
        if self.settings.identifies_users and (owner := item.directory.get_owner(item.name)) not in (None, g.user.name):
            return f"These annotations belong to {owner}. Choose Curate on the portal's page to work in your own."
        return None

    def _claim_file(self) -> None:
        """Assign an unowned annotation file to the current user, and reject any user but its owner with 403.

        Autosave sends whole columns, so a second writer would overwrite the first writer's labels.
        """
        if (item := self._annotation_item) and self.settings.identifies_users and self.settings.allows_curation:
            item.directory.assign_owner(item.name, g.user.name)
        if reason := self._get_lock_reason():
            raise CellxgeneException(reason, 403)

    def _disable_editing(self, response: Response) -> Response:
        """Mark annotations read-only in a config or schema response, so that the page offers no editing."""
        if response.status_code == 200:
            body = json.loads(response.get_data())
            if "config" in body:
                body["config"]["parameters"] |= {"annotations": False, "annotations_genesets_readonly": True}
            else:
                for column in body["schema"]["annotations"]["obs"]["columns"]:
                    column["writable"] = False
            response.set_data(json.dumps(body))
        return response
