"""Routes for stored layers and their tables, figures and columns."""

import inspect
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, Literal, get_args, get_origin

import pandas as pd
from flask import Blueprint, Response, request
from flask.typing import ResponseReturnValue
from pydantic import Field

from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import MAIN_LAYER, format_pair_name, make_hdf5_names
from cellplasticity.engine.design_inheritance import get_explicit_values
from cellplasticity.engine.layer_names import has_automatic_name
from cellplasticity.engine.registry import get_figure_function
from cellplasticity.engine.subjects import MAX_SUBJECT_LABELS, format_subject_value, is_subject_value
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.info import CallsInfo
from cellplasticity.presentation.descriptions import (
    describe_finding,
    format_heading,
    get_column_description,
    get_guide,
    get_option_display,
    get_table_title,
    list_settings,
)
from cellplasticity.presentation.rendering import render_description, render_for_panel
from cellplasticity_server.access import get_current_user, require_writable
from cellplasticity_server.annotation_summary import describe_annotation
from cellplasticity_server.search import SearchQuery, find_best_matches
from cellplasticity_server.serialization import RequestModel, build_csv_response, declare_models, parse_request
from cellplasticity_server.service import get_current_service
from cellplasticity_server.tables import TableQuery, build_table_response

MAX_CHOICES = 500

blueprint = Blueprint("layers", __name__)


def _list_sidebar_layers() -> set[str]:
    """Return the names of the layers with a column in this user's sidebar. Each call scans the store."""
    return {column.layer for column in get_current_service().columns.get_columns(get_current_user().name).values()}


def _describe_subject(entry: LayerEntry) -> str:
    """Return the values of the main fields of the layer's form, such as its gene-set library."""
    keys = dict.fromkeys(key for question in get_guide(entry.annotator).questions for key in question.primary_fields)
    labels = [format_subject_value(key, value) for key in keys if is_subject_value(value := entry.parameters.get(key))]
    return ", ".join(labels[:MAX_SUBJECT_LABELS])


def _summarize_layer(entry: LayerEntry, sidebar_layers: Collection[str]) -> dict[str, Any]:
    service, user = get_current_service(), get_current_user()
    return {
        "name": entry.name,
        "annotator": entry.annotator,
        "id": entry.id,
        "created": entry.created,
        "owner": entry.owner,
        "stale": entry.stale,
        "shown": entry.shown,
        "complete": entry.complete,
        "builds_on": entry.dependencies,
        "listed": entry.listed,
        "title": get_guide(entry.annotator).title,
        "subject": redact_paths(_describe_subject(entry)),
        "in_sidebar": entry.name in sidebar_layers,
        "replaced": entry.is_replaced,
        "parameters": redact_paths(entry.parameters),
        "tables": entry.table_names,
        "figures": entry.figures,
        "deletable": user.can_modify(entry.owner) and not service.settings.read_only,
    }


def _summarize_named_layer(name: str) -> dict[str, Any]:
    repository = get_current_service().workspace.repository
    matching_entries = (entry for entry in repository.list_layers(get_current_user().name) if entry.name == name)
    return _summarize_layer(next(matching_entries, None) or repository.get_entry(name), _list_sidebar_layers())


@blueprint.get("/layers")
def list_layers() -> list[dict[str, Any]]:
    """List the stored layers, oldest first."""
    entries = get_current_service().workspace.repository.list_layers(get_current_user().name)
    sidebar_layers = _list_sidebar_layers()
    return [_summarize_layer(entry, sidebar_layers) for entry in entries]


@blueprint.get("/layers/<name>")
def describe_layer(name: str) -> dict[str, Any]:
    """Get a layer's metadata, finding and notes, without per-cell values."""
    layer = get_current_service().workspace.repository.load_layer(name)
    return _summarize_named_layer(name) | {
        "columns": layer.columns,
        "on_request": {kind: len(keys) for kind, keys in layer.on_request.items()},
        "on_request_titles": {kind: format_heading(kind) for kind in layer.on_request},
        "notes": redact_paths(layer.notes),
        "note_records": redact_paths(
            [note.to_record() | {"plain": render_for_panel(note, layer.annotator)} for note in layer.notes]
        ),
        "finding": redact_paths(describe_finding(layer)._asdict()),
        "settings": list_settings(layer),
        "given": redact_paths(
            get_explicit_values(layer) | ({} if has_automatic_name(layer) else {"name": layer.original_name})
        ),
        "table_titles": {table: get_table_title(layer, table) for table in layer.table_names},
        "info": redact_paths(layer.info),
        "provenance": redact_paths(layer.provenance),
        "annotation": describe_annotation(layer) if layer.annotator == MAIN_LAYER else None,
    }


@blueprint.post("/layers/<name>/show")
@require_writable
def show_layer(name: str) -> dict[str, Any]:
    """List the layer's columns in this user's viewer."""
    service, user = get_current_service(), get_current_user().name
    service.workspace.repository.set_visibility(name, True, user)
    service.columns.promote_layer(name, user)
    return _summarize_named_layer(name)


@blueprint.post("/layers/<name>/hide")
@require_writable
def hide_layer(name: str) -> dict[str, Any]:
    """Remove the layer's columns from this user's viewer."""
    service, user = get_current_service(), get_current_user().name
    service.workspace.repository.set_visibility(name, False, user)
    service.columns.drop_requested_columns(name, user)
    return _summarize_named_layer(name)


@blueprint.post("/layers/<name>/delete")
@require_writable
def delete_layer(name: str) -> dict[str, str]:
    """Delete the layer for all users. Requires its owner or an administrator."""
    service = get_current_service()
    get_current_user().require_permission(
        service.workspace.repository.get_entry(name).owner, f"delete the layer {name!r}"
    )
    # A job that is still refining the layer would store it again.
    for job in service.jobs.list_active_jobs():
        if job.layer == name and job.published:
            service.jobs.cancel_job(job, wait=True)
    service.workspace.repository.delete_layer(name)
    return {"deleted": name}


@blueprint.get("/layers/<name>/tables/<table>")
@parse_request(TableQuery)
def read_table(query: TableQuery, name: str, table: str) -> ResponseReturnValue:
    """Get a table as records or CSV, optionally filtered, sorted and paginated."""
    layer = get_current_service().workspace.repository.load_layer(name)
    return build_table_response(
        layer.table(table), query, f"{name}_{table}", partial(get_column_description, layer, table)
    )


@blueprint.get("/layers/<name>/export")
def export_layer(name: str) -> Response:
    """Download the layer's columns as CSV, one row per cell."""
    cells = get_current_service().get_layer(name).obs.rename_axis("cell").reset_index()
    return build_csv_response(cells, f"{name}_cells")


class FigureQuery(RequestModel):
    """Any other query parameters are options of the figure."""

    format: Literal["svg", "png", "pdf", "json"] = Field("svg", description="json gives its caption and options.")


@blueprint.get("/layers/<name>/figures/<figure>")
@declare_models(request_model=FigureQuery)
def draw_figure(name: str, figure: str) -> ResponseReturnValue:
    """Render a figure as SVG, PNG or PDF. Other query parameters are its options."""
    # Imported here because matplotlib would slow down every startup.
    from cellplasticity.plotting.render import MEDIA_TYPES, render_figure

    options = request.args.to_dict()
    image_format = options.pop("format", "svg")
    if image_format == "json":
        return _describe_figure(get_current_service().get_layer(name), figure)
    image = render_figure(get_current_service().workspace.draw_figure(name, figure, **options), image_format)
    return Response(image, mimetype=MEDIA_TYPES[image_format])


def _describe_figure(layer: Layer, figure: str) -> dict[str, Any]:
    draw = get_figure_function(layer, figure)
    options = [
        option for option in list(inspect.signature(draw).parameters.values())[2:] if option.default is not option.empty
    ]
    return {
        "title": layer.figures[figure],
        "caption": render_description(" ".join((inspect.getdoc(draw) or "").split()), layer.annotator),
        "options": [_describe_option(layer, option) for option in options],
    }


def _describe_option(layer: Layer, option: inspect.Parameter) -> dict[str, Any]:
    display = get_option_display(layer.annotator, option.name)
    choices = get_args(option.annotation) if get_origin(option.annotation) is Literal else list(display.choices)
    return {
        "name": option.name,
        "title": display.title,
        "default": None if option.default in (None, "") else str(option.default),
        "choices": choices or _list_option_values(layer, option.name) or None,
        "several": option.name.endswith("s") and not choices,
        "of_genes": option.name in ("gene", "genes") or display.options_source == "genes",
    }


def _list_option_values(layer: Layer[Mapping[str, object]], option: str) -> list[str]:
    """Return the values that the figure option `option` accepts for `layer`, such as its types for `types`.

    Gene options return an empty list, because the panel searches for genes.
    """
    kind = option.removesuffix("s")
    values = layer.info.get(f"{kind}s") if kind != "gene" else []
    if not isinstance(values, list):
        values = next((list(table[kind].unique()) for table in layer.tables.values() if kind in table), [])
    return [_format_option_value(value) for value in values[:MAX_CHOICES]]


def _format_option_value(value: object) -> str:
    if isinstance(value, list):
        return ":".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value)


class KeyQuery(SearchQuery):
    kind: str = Field(description="One of the layer's `on_request` kinds.")


@blueprint.get("/layers/<name>/columns")
@parse_request(KeyQuery)
def search_columns(query: KeyQuery, name: str) -> list[str]:
    """Search the keys of the layer's on-request columns."""
    keys = get_current_service().get_layer(name).on_request.get(query.kind, [])
    return [keys[position] for position in find_best_matches(query, keys)]


class ColumnRequest(RequestModel):
    column: str | None = Field(None, description="One of the layer's stored columns.")
    kind: str | None = Field(None, description="With key or pair, a column that the layer makes on request.")
    key: str | None = None
    pair: tuple[str, str] | None = Field(None, description="Two types, for the kinds bias, hybrid and lean.")


@blueprint.post("/layers/<name>/columns")
@parse_request(ColumnRequest)
def add_column(body: ColumnRequest, name: str) -> dict[str, str]:
    """Add a column of the layer to this user's viewer, until the viewer stops."""
    service, user = get_current_service(), get_current_user().name
    layer = service.get_layer(name)
    values = _find_column(layer, body)
    if values.name not in service.columns.get_columns(user):
        service.columns.add_column(values, layer, user)
    return {"column": str(values.name)}


def _build_pair_key(layer: Layer, pair: tuple[str, str], level: str) -> str:
    """Return the column key of `pair`, with type names such as NK/T in their column-safe spelling.

    A knockout layer uses the types of its baseline.
    """
    candidates: list[Layer[CallsInfo]] = [layer]
    if "types" not in layer.info:
        candidates += get_current_service().workspace.repository.load_base_layers(layer)
    annotation = next((Annotation(candidate) for candidate in candidates if "types" in candidate.info), None)
    type_names = annotation.levels.get(level, annotation.types) if annotation else ()
    column_safe_names = make_hdf5_names(dict.fromkeys(type_names))
    return format_pair_name(*(column_safe_names.get(name, name) for name in pair))


def _find_column(layer: Layer, body: ColumnRequest) -> pd.Series:
    if body.column is not None:
        return layer.series(body.column) if body.column in layer.values else layer.column(body.column)
    key = _build_pair_key(layer, body.pair, (body.kind or "").rpartition("_")[0]) if body.pair else body.key
    if body.kind is None or key is None:
        raise InputError("Name a column, or give a kind with its key or pair.")
    if f"{body.kind}_{key}" in layer.columns:
        return layer.column(f"{body.kind}_{key}")
    # A layer with few keys stores every column and has no on-request columns.
    if key in layer.columns and body.kind not in layer.on_request:
        return layer.column(key)
    return get_current_service().workspace.derive_column(layer.name, body.kind, key)
