"""Routes for the Phc table of all cells or of a selection, and for the columns that its types could come from."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from flask import Blueprint
from flask.typing import ResponseReturnValue
from pydantic import Field

from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.dataset.label_columns import LabelColumnChecker
from cellplasticity.io.readers.text import normalize_name
from cellplasticity.parameters import CellSelection
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.calls import Calls, find_pairs
from cellplasticity.plasticity.phc import build_phc_table, is_mostly_unknown
from cellplasticity_server.serialization import RequestModel, parse_request
from cellplasticity_server.service import get_current_service
from cellplasticity_server.tables import TableQuery, build_table_response

_get_column_checker = cache(LabelColumnChecker)

blueprint = Blueprint("phc", __name__)


class PhcQuery(TableQuery):
    layer: str | None = Field(None, description="A layer with a phc table. By default, the dataset's own annotation.")
    level: str | None = Field(None, description="One of the layer's coarser levels of labels. By default, the finest.")


def _build_phc_response(phc: pd.DataFrame, query: PhcQuery, name: str) -> ResponseReturnValue:
    """Add `mostly_unknown` before `query` filters the rows, because it depends on all of a pair's conditions."""
    return build_table_response(phc.assign(mostly_unknown=is_mostly_unknown(phc)), query, name)


@blueprint.get("/phc")
@parse_request(PhcQuery)
def read_phc(query: PhcQuery) -> ResponseReturnValue:
    """Get the Phc table: one record per pair of types and condition."""
    service = get_current_service()
    name = "phc" if query.level is None else f"phc_{query.level}"
    return _build_phc_response(service.get_layer(query.layer or service.require_baseline()).table(name), query, name)


class SelectionQuery(PhcQuery):
    cells: CellSelection = Field(description="Row numbers, cell names, or columns with the values to keep.")


@blueprint.post("/phc")
@parse_request(SelectionQuery)
def compute_selection_phc(query: SelectionQuery) -> ResponseReturnValue:
    """Compute the Phc table of a cell selection from the stored probabilities. Read-only."""
    return _build_phc_response(build_phc_table(_select_calls(query.layer, query.level, query.cells)[0]), query, "phc")


class HybridsQuery(RequestModel):
    pair: tuple[str, str] = Field(description="The two types.")
    layer: str | None = None
    level: str | None = None
    condition: str | None = Field(None, description="Only the cells of this condition.")
    cells: CellSelection | None = Field(None, description="Only these cells.")


@blueprint.post("/phc/hybrids")
@parse_request(HybridsQuery)
def find_hybrid_rows(query: HybridsQuery) -> dict[str, list[int]]:
    """Get the row numbers of the hybrid cells counted in one record of the Phc table. Read-only."""
    calls, rows = _select_calls(query.layer, query.level, query.cells)
    _, is_hybrid = calls.compute_transition_masks(*find_pairs([query.pair], calls.types))
    return {"rows": rows[is_hybrid & (query.condition is None or calls.conditions == query.condition)].tolist()}


class LabelColumnQuery(RequestModel):
    column: str | None = Field(None, description="Only this column.")


@blueprint.get("/label_columns")
@parse_request(LabelColumnQuery)
def check_label_columns(query: LabelColumnQuery) -> list[dict[str, Any]]:
    """Check the dataset's columns against its expression values, for whether they could hold the cell types."""
    checker = _get_column_checker(data := get_current_service().workspace.data)
    return [
        {"name": key, "suggested": checker.is_suggested(key), "unlike_types": checker.is_unlike_types(key)}
        for key in data.list_label_candidates()
        if query.column in (None, key)
    ]


def _select_calls(layer_name: str | None, level: str | None, cells: Any) -> tuple[Calls, np.ndarray]:
    """Return (calls, row numbers) of the selection `cells`, which may refer to the layer's own columns."""
    service = get_current_service()
    layer = service.get_layer(layer_name or service.require_baseline()).require_annotator(MAIN_LAYER)
    data = service.workspace.get_dataset(layer)
    requested_columns = {normalize_name(column) for column in cells} if isinstance(cells, Mapping) else ()
    layer_columns = {
        column: layer.values[column] for column in layer.values if normalize_name(column) in requested_columns
    }
    rows = np.flatnonzero(data.with_columns(layer_columns).select_cells(cells))
    return Annotation(layer).get_calls(data).take(rows).aggregate_to_level(level), rows
