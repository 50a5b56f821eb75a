"""Routes that compare curators' labels."""

from contextlib import suppress
from typing import Any

from flask import Blueprint
from flask.typing import ResponseReturnValue

from cellplasticity.curation.decisions import DECISIONS_DIRECTORY
from cellplasticity.curation.merging import find_agreed_cells, find_disagreements
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.storage.hashing import hash_values
from cellplasticity_server.routes.review.context import (
    CuratedColumnQuery,
    collect_requested_labels,
    get_annotation_directory,
    get_current_curator,
    list_curator_names,
    read_curator_file,
)
from cellplasticity_server.serialization import (
    parse_request,
)
from cellplasticity_server.service import get_current_service

blueprint = Blueprint("curators", __name__)


@blueprint.get("/curators")
def list_curators() -> ResponseReturnValue:
    """List the dataset's annotation files, with their owners and columns."""
    directory, current_curator = get_annotation_directory(), get_current_curator()

    def describe_curator(name: str) -> dict[str, Any]:
        summary = {"name": name, "owner": directory.get_owner(name), "own": name == current_curator}
        try:
            return summary | {"columns": list(read_curator_file(name).columns), "problem": None}
        except InputError as error:
            return summary | {"columns": [], "problem": redact_paths(error.message)}

    return list(map(describe_curator, list_curator_names()))


@blueprint.get("/revision")
def get_curators_revision() -> ResponseReturnValue:
    """Get a token that changes whenever a curator saves labels or records a decision."""
    store_directories = get_current_service().workspace.store.directories
    directories = [
        *get_annotation_directory().directories,
        *(root / DECISIONS_DIRECTORY for root in store_directories),
    ]
    states = []
    for directory in directories:
        for path in [directory, *sorted(directory.glob("*.csv"))]:
            with suppress(OSError):
                states.append(path.stat().st_mtime_ns)
    return {"revision": hash_values(states)}


@blueprint.get("/disagreements")
@parse_request(CuratedColumnQuery)
def list_disagreements(query: CuratedColumnQuery) -> ResponseReturnValue:
    """List cells that curators label differently, and cells that others agree on and this curator has not labelled."""
    curator_labels = collect_requested_labels(query)
    disputes: list[dict[str, Any]] = [
        {"labels": dispute.labels, "rows": dispute.rows.tolist()} for dispute in find_disagreements(curator_labels)
    ]
    return {
        "decided": {name: int(labels.notna().sum()) for name, labels in curator_labels.items()},
        "disagreements": disputes,
        "agreed": [
            {"label": label, "rows": rows.tolist()}
            for label, rows in find_agreed_cells(curator_labels, get_current_curator()).items()
        ],
    }
