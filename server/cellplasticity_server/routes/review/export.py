"""Routes that check a dataset against a portal's schema, take the fields that it lacks, and export it."""

from functools import partial
from pathlib import Path
from typing import Literal

from flask import Blueprint
from flask.typing import ResponseReturnValue
from pydantic import Field

from cellplasticity.curation.metadata import FieldSource, edit_metadata
from cellplasticity.errors import InputError
from cellplasticity.export.annotated_dataset import SchemaOptions, export_dataset
from cellplasticity.export.field_values import read_source_levels, validate_field_sources
from cellplasticity.export.h5ad import require_file_source
from cellplasticity.export.schema_fields import Schema
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.parameters import Names
from cellplasticity_server.access import get_current_user, require_writable
from cellplasticity_server.routes.review.context import (
    MergeQuery,
    get_annotation_directory,
    read_curated_labels,
    require_current_curator,
)
from cellplasticity_server.serialization import RequestModel, build_file_response, parse_request
from cellplasticity_server.service import get_current_service
from cellplasticity_server.worker import call_without_progress

blueprint = Blueprint("export", __name__)

MAX_DOWNLOAD_BYTES = 5 * 10**9
_MAX_LISTED_LEVELS = 200


class SchemaQuery(MergeQuery):
    portal: Schema | None = Field(None, description="The portal whose schema the file must meet.")
    gene_ids: str | None = Field(None, description="A table resource with the columns ensembl_id and symbol.")

    def to_options(self) -> SchemaOptions:
        resources = get_current_service().workspace.resources
        table_path = resources.resolve_resource("table", self.gene_ids, remote=True) if self.gene_ids else None
        return SchemaOptions(self.portal, gene_ids=table_path)


class ChecklistQuery(SchemaQuery):
    portal: Schema = Field(description="The portal whose schema the file must meet.")


class ExportQuery(SchemaQuery):
    format: Literal["csv", "h5ad", "zarr.zip"] = "csv"
    layers: Names | None = Field(None, description="By default, the layers shown in the user's viewer.")


class FieldsRequest(RequestModel):
    fields: dict[str, FieldSource | None] = Field(description="Each field's value or column. null removes it.")


class LevelsQuery(RequestModel):
    column: str = Field(description="An obs column of the dataset.")


@blueprint.get("/checklist")
@parse_request(ChecklistQuery)
def get_checklist(query: ChecklistQuery) -> ResponseReturnValue:
    """List what CELLxGENE or CAP requires, whether each item is ok, missing or invalid, and what a field accepts."""
    workspace = get_current_service().workspace
    submission = query.to_options().build_submission(read_curated_labels(query).to_terms(workspace))
    fields = {
        field.name: {
            "choices": list(field.choices),
            "example": field.example,
            "is_per_cell": field.is_per_cell,
            "source": source.model_dump() if (source := submission.sources.get(field.name)) else None,
        }
        for field in submission.fields
    }
    return {
        "items": [
            item._asdict()
            | {
                "detail": redact_paths(item.detail) if item.status == "invalid" else item.detail,
                "field": fields.get(item.name),
            }
            for item in submission.checklist
        ],
        "columns": list(map(str, workspace.data.column_names)),
    }


@blueprint.get("/levels")
@parse_request(LevelsQuery)
def list_column_levels(query: LevelsQuery) -> ResponseReturnValue:
    """List the levels of a column that a field may translate, or none if there are too many."""
    levels = read_source_levels(get_current_service().workspace.data, query.column).categories
    return list(levels) if len(levels) <= _MAX_LISTED_LEVELS else []


@blueprint.post("/fields")
@require_writable
@parse_request(FieldsRequest)
def save_fields(body: FieldsRequest) -> ResponseReturnValue:
    """Save this curator's values of schema fields that the dataset lacks. An invalid one is refused."""
    curator = require_current_curator()
    validate_field_sources(get_current_service().workspace.data, body.fields)
    with edit_metadata(get_annotation_directory(), curator) as metadata:
        metadata.fields = {name: source for name, source in (metadata.fields | body.fields).items() if source}
    return {"saved": True}


@blueprint.get("/export")
@parse_request(ExportQuery)
def export_curated_dataset(query: ExportQuery) -> ResponseReturnValue:
    """Download the curated labels, their confirmed terms and selected layers, as CSV or as a copy of the dataset."""
    service = get_current_service()
    workspace = service.workspace
    if query.format != "csv":
        _check_copy_is_allowed(require_file_source(workspace.data).location)
    curated, options = read_curated_labels(query), query.to_options()
    name = f"{Path(workspace.data.name).stem}_{query.portal or 'curated'}.{query.format}"
    shown_layers = [
        entry.name
        for entry in workspace.repository.list_layers(get_current_user().name)
        if entry.shown and not entry.stale
    ]
    layers = query.layers or shown_layers

    def write_export(path: Path) -> None:
        # `path` has only the last suffix of `name`.
        export_path = path.with_name(f"export.{query.format}")
        export = partial(export_dataset, workspace, export_path, layers, curated, options)
        service.worker.call(partial(call_without_progress, export))
        export_path.rename(path)

    return build_file_response(write_export, name)


@require_writable
def _check_copy_is_allowed(location: Location) -> None:
    """Reject a copy of the dataset from a read-only viewer, or if it is remote or large.

    A copy exposes more than the viewer shows, and uses disk space on the server.
    """
    if location.is_remote or Path(location.address).stat().st_size > MAX_DOWNLOAD_BYTES:
        raise InputError(
            f"Only local datasets of up to {MAX_DOWNLOAD_BYTES / 1e9:g} GB can be downloaded. Download the CSV, or "
            "run `cellplasticity export` on the server."
        )
