"""Register the API and the panel's static files on a host's Flask application."""

import mimetypes

from flask import Blueprint, Flask, Response, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from cellplasticity_server.access import install_access_checks, install_dataset_check
from cellplasticity_server.errors import build_error_response
from cellplasticity_server.references import install_reader_groups
from cellplasticity_server.routes import genes, jobs, layers, phc, resources, review, status
from cellplasticity_server.service import DatasetService
from cellplasticity_server.settings import API_PREFIX, MAX_BODY_BYTES, MAX_MODEL_BYTES

BLUEPRINTS = (
    status.blueprint,
    phc.blueprint,
    jobs.blueprint,
    layers.blueprint,
    resources.blueprint,
    genes.blueprint,
    review.blueprint,
)
# A relative URL, so that it resolves under any gateway prefix.
PANEL_SCRIPT = f"{API_PREFIX.lstrip('/')}/static/loader.js"
_UPLOAD_ENDPOINT = "cellplasticity.resources.upload_resource"
# A model in base64, and the other fields.
_MAX_UPLOAD_BODY_BYTES = MAX_MODEL_BYTES * 4 // 3 + 2**20


def install_api(app: Flask, service: DatasetService) -> None:
    """Register the API routes, access checks and error handlers of `service` on `app`."""
    # Windows' registry may give other types, which a browser refuses to load under `nosniff`.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    api = Blueprint("cellplasticity", __name__, url_prefix=API_PREFIX, static_folder="static")
    for blueprint in (*BLUEPRINTS, jobs.build_annotator_blueprint()):
        api.register_blueprint(blueprint)
    api.before_request(_limit_body_size)
    api.after_request(_add_security_headers)
    api.register_error_handler(Exception, build_error_response)
    install_access_checks(app, service.settings)
    install_reader_groups(app)
    install_dataset_check(app, service.workspace.data.source.fingerprint)
    app.register_blueprint(api)
    for code in (404, 405):
        app.register_error_handler(code, _handle_unknown_route)
    # Preserve the declaration order of form fields and table columns.
    app.json.sort_keys = False  # type: ignore[attr-defined]
    service.attach(app)


def _limit_body_size() -> None:
    is_upload = request.endpoint == _UPLOAD_ENDPOINT
    request.max_content_length = max_bytes = _MAX_UPLOAD_BODY_BYTES if is_upload else MAX_BODY_BYTES
    if (request.content_length or 0) > max_bytes:
        raise resources.UploadTooLargeError if is_upload else RequestEntityTooLarge


def _add_security_headers(response: Response) -> Response:
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers["X-Content-Type-Options"] = "nosniff"
    # An SVG figure opened directly is a document that contains user-supplied labels.
    response.headers["Content-Security-Policy"] = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return response


def _handle_unknown_route(error: HTTPException) -> ResponseReturnValue | HTTPException:
    if not request.path.startswith(f"{API_PREFIX}/"):
        return error
    error.description = f"There is no route {request.method} {request.path.removeprefix(API_PREFIX)}. See openapi.json."
    return build_error_response(error)
