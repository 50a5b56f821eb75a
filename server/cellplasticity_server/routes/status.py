"""Routes for the dataset's status, the analysis questions, the report and the OpenAPI document."""

from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import Any

import pandas as pd
from flask import Blueprint, Response, current_app
from pydantic import Field, Json

from cellplasticity.contract.colours import DIVERGING_STOPS, MISSING_COLOUR, SEQUENTIAL_STOPS
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import suggest_comparison
from cellplasticity.dataset.labels import to_levels
from cellplasticity.engine.registry import load_annotators
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.messages import AnalysisRef, Message, join_messages
from cellplasticity.presentation.questions import describe_form, list_form_options, list_questions
from cellplasticity.presentation.rendering import render_for_panel
from cellplasticity_server.access import get_annotation_name, get_current_user
from cellplasticity_server.annotation_summary import describe_annotation
from cellplasticity_server.openapi import build_openapi_document
from cellplasticity_server.serialization import RequestModel, parse_request
from cellplasticity_server.service import DatasetService, get_current_service
from cellplasticity_server.settings import MAX_BODY_BYTES, MAX_MODEL_BYTES

MAX_LEVELS = 300
_VERSION = version("cellplasticity")

_suggest_comparison_cached = cache(suggest_comparison)

blueprint = Blueprint("status", __name__)


@blueprint.get("/status")
def get_status() -> dict[str, Any]:
    """Get the annotation's inputs, the model's quality, and the annotators with their parameters."""
    service = get_current_service()
    revision, baseline, settings = service.columns.get_revision(), service.find_baseline(), service.settings
    data = service.workspace.data
    layer = service.get_layer(baseline) if baseline else None
    dataset_columns, label_columns, obsm = _describe_dataset_contents(data)
    problem = _describe_startup_failures(service)
    return {
        "version": _VERSION,
        "revision": revision,
        "dataset": {"name": data.name, "n_cells": data.n_cells},
        "annotated": layer is not None,
        "layer": baseline,
        **(describe_annotation(layer) if layer else {"read": None, "model": None}),
        "notes": redact_paths(layer.notes) if layer else [],
        "problem": redact_paths(problem),
        "plain_problem": problem and render_for_panel(problem, MAIN_LAYER),
        "warnings": redact_paths([*service.workspace.store.list_read_errors(), *service.host.list_warnings()]),
        "label_columns": label_columns,
        "columns": dataset_columns + _list_layer_columns(service),
        "obsm": obsm,
        "annotators": _describe_annotators(),
        "likely_comparison": _suggest_comparison_cached(data),
        "colours": {"sequential": SEQUENTIAL_STOPS, "diverging": DIVERGING_STOPS, "missing": MISSING_COLOUR},
        "links": {"portal": settings.portal_url, "curate": None if get_annotation_name() else settings.curate_url},
        "user": asdict(get_current_user()),
        "read_only": settings.read_only,
        "limits": {
            "body_bytes": MAX_BODY_BYTES,
            "model_bytes": MAX_MODEL_BYTES,
            "jobs": settings.max_jobs,
            "layers": settings.max_layers,
        },
    }


@blueprint.get("/questions")
def get_questions() -> dict[str, Any]:
    """List the questions available for this dataset, and the options for their forms."""
    service = get_current_service()
    layer = service.get_layer(name) if (name := service.find_baseline()) else None
    data = service.workspace.get_dataset(layer) if layer else service.workspace.data
    entries = service.workspace.repository.get_entries().values()
    return {"questions": list_questions(data, layer, entries), "lists": list_form_options(data, layer)}


@blueprint.get("/openapi.json")
def get_openapi_document() -> dict[str, Any]:
    """Get this OpenAPI document."""
    return build_openapi_document(current_app)


class ReportQuery(RequestModel):
    layers: Json[list[str]] | None = Field(None, description="A JSON list of the layers to report. By default, all.")


@blueprint.get("/report")
@parse_request(ReportQuery)
def download_report(query: ReportQuery) -> Response:
    """Download the layers' findings, figures, tables and methods as one HTML file."""
    # Imported here because matplotlib would slow down every startup.
    from cellplasticity.report.page import render_report

    page = render_report(get_current_service().workspace, query.layers)
    # As application/octet-stream, gateways do not rewrite it and browsers do not render it in this origin.
    headers = {"Content-Disposition": "attachment; filename=report.html"}
    return Response(page, mimetype="application/octet-stream", headers=headers)


def _describe_startup_failures(service: DatasetService) -> str | None:
    """Return a message about the layers that failed when the dataset was opened, or None."""
    failures = dict(service.startup_failures)
    if failures.keys() == {MAIN_LAYER} and service.find_baseline() is None:
        return failures[MAIN_LAYER]
    sentences = []
    for name, reason in failures.items():
        subject = AnalysisRef(name) if name in load_annotators() else name
        sentences.append(Message(t"{subject} could not be run on opening: {reason}"))
    return join_messages(" ", sentences) or None


def _describe_column(values: pd.Series) -> dict[str, Any]:
    has_few_levels = values.iloc[:20_000].nunique() <= (MAX_LEVELS if values.dtype.kind != "f" else 20)
    levels = to_levels(values).categories if has_few_levels else None
    return {
        "name": values.name,
        "levels": levels.tolist() if levels is not None and len(levels) <= MAX_LEVELS else None,
    }


@cache
def _describe_dataset_contents(data: Dataset) -> tuple[list[dict[str, Any]], list[str], list[str]]:
    return [_describe_column(values) for _, values in data.obs.items()], data.list_label_candidates(), data.obsm_keys


def _list_layer_columns(service: DatasetService) -> list[dict[str, Any]]:
    """Return the layer columns that suit a column parameter: clusters, pseudotime and the predicted type."""
    entries = [entry for entry in service.workspace.repository.get_entries().values() if entry.stale != "dataset"]
    names = [name for entry in entries if "pred" not in entry.columns for name in entry.listed]
    names += [entry.columns["pred"] for entry in entries if entry.annotator == MAIN_LAYER]
    return [{"name": name, "levels": None} for name in names]


@cache
def _describe_annotators() -> dict[str, Any]:
    return {
        name: {"summary": annotator.summary, "parameters": annotator.parameters.model_json_schema()}
        | describe_form(name)
        for name, annotator in load_annotators().items()
    }
