"""Server error types, and the conversion of exceptions to JSON responses."""

import logging
import re
from typing import Any

from flask import request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from cellplasticity.errors import (
    ForbiddenError,
    InputError,
    NameInUseError,
    NotFoundError,
    OverwriteRequiredError,
    StorageError,
)
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.messages import Message
from cellplasticity.presentation.rendering import render_for_panel
from cellplasticity_server.settings import MAX_BODY_BYTES

log = logging.getLogger("cellplasticity")


class QueueFullError(InputError):
    """The number of a user's active jobs has reached `Settings.max_jobs`."""


class TooManyLayersError(InputError):
    """The request would exceed `Settings.max_layers`."""


class JobFailedError(InputError):
    """An internal failure in the worker process. Its message is safe to show to the user."""


class DatasetMismatchError(InputError):
    """The page was loaded from a different dataset than the one now served."""


_STATUS_BY_ERROR_TYPE: dict[type[InputError], tuple[int, str]] = {
    ForbiddenError: (403, "forbidden"),
    NotFoundError: (404, "not_found"),
    NameInUseError: (409, "name_in_use"),
    TooManyLayersError: (409, "too_many_layers"),
    DatasetMismatchError: (409, "other_dataset"),
    QueueFullError: (429, "queue_full"),
    JobFailedError: (500, "internal"),
    StorageError: (507, "storage"),
    InputError: (400, "bad_input"),
}


def describe_error(error: BaseException) -> Message:
    """Return the user-facing message of `error`, and log an unexpected error.

    The message may contain server paths, so apply `redact_paths` before sending it to a client.
    """
    if isinstance(error, InputError):
        return error.message
    if isinstance(error, MemoryError):
        return Message("The computer ran out of memory. Close other programs, or use fewer cells.")
    log.error("cellplasticity failed", exc_info=error)
    return Message(
        f"cellplasticity failed with an unexpected {type(error).__name__}. The server's log has the details."
    )


def build_error_response(error: Exception) -> tuple[dict[str, Any], int]:
    """Return (JSON body, HTTP status). `error` spells parameters as in Python, and `plain` as in the panel."""
    if isinstance(error, RequestEntityTooLarge):
        limit = f"The request is over the limit of {MAX_BODY_BYTES // 2**20} MB."
        return {"error": f"{limit} Name a larger file in the dataset's manifest.", "code": "too_large"}, 413
    if isinstance(error, HTTPException):
        return {"error": str(error.description), "code": re.sub(r"\W+", "_", error.name.lower())}, error.code or 500
    error_type = next((base for base in type(error).__mro__ if base in _STATUS_BY_ERROR_TYPE), JobFailedError)
    status, code = _STATUS_BY_ERROR_TYPE[error_type]
    message = describe_error(error)
    # The endpoint of `POST /<annotator>` is named after the annotator.
    annotator = (request.endpoint or "").rpartition(".")[2]
    body = {"error": redact_paths(message), "code": code, "plain": render_for_panel(message, annotator)}
    return body | ({"can_overwrite": True} if isinstance(error, OverwriteRequiredError) else {}), status
