"""Routes for the groups of cells to review, and the log of decisions."""

from typing import Literal

import numpy as np
from flask import Blueprint
from flask.typing import ResponseReturnValue
from pydantic import Field, NonNegativeInt

from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.curation.decisions import list_decisions, record_decision
from cellplasticity.curation.refit import find_original_label_key
from cellplasticity.errors import InputError
from cellplasticity_server.access import get_current_user, require_writable
from cellplasticity_server.routes.review.context import LayerQuery, get_review, require_current_curator
from cellplasticity_server.serialization import (
    build_csv_response,
    parse_request,
    to_records,
)
from cellplasticity_server.service import get_current_service
from cellplasticity_server.tables import TableQuery, build_table_response

blueprint = Blueprint("groups", __name__)


class ReviewListQuery(LayerQuery):
    format: Literal["json", "csv"] = Field("json", description="Groups with their rows, or CSV with a line per cell.")


class DecisionRequest(LayerQuery):
    action: Literal["accept", "keep", "relabel", "merge"]
    label: str = Field(min_length=1, max_length=200)
    rows: list[NonNegativeInt] = Field(min_length=1, description="The cells, as row numbers.")
    column: str = Field(min_length=1, max_length=200, description="The editable column that takes the label.")
    reason: str = Field("", max_length=1000, description="The evidence for the decision.")


@blueprint.get("")
@parse_request(ReviewListQuery)
def list_review_groups(query: ReviewListQuery) -> ResponseReturnValue:
    """List groups of cells that conflict with their label, are unknown or are hybrid, most severe first."""
    review = get_review(query.layer)
    if query.format == "csv":
        return build_csv_response(review.list_cells(), f"{query.layer}_review")
    groups = zip(to_records(review.table), review.groups, strict=True)
    return {
        "layer": query.layer,
        "label_key": review.label_key,
        "types": review.types,
        "groups": [record | {"rows": group.rows.tolist()} for record, group in groups],
    }


@blueprint.get("/groups/<int:group>/markers")
@parse_request(LayerQuery)
def get_group_markers(query: LayerQuery, group: int) -> ResponseReturnValue:
    """Get the genes that separate a group's two types, with their mean log expression in each type and the group."""
    sides, genes = get_review(query.layer).compute_markers(group)
    return {"sides": sides, "genes": to_records(genes)}


@blueprint.get("/decisions")
@parse_request(TableQuery)
def read_decisions(query: TableQuery) -> ResponseReturnValue:
    """List all curators' decisions, oldest first, with user, time, action and supporting layer."""
    return build_table_response(list_decisions(get_current_service().workspace), query, "decisions")


@blueprint.post("/decisions")
@require_writable
@parse_request(DecisionRequest)
def create_decision(body: DecisionRequest) -> ResponseReturnValue:
    """Record a decision. The page saves the label itself in the viewer's annotations."""
    service, user, curator = get_current_service(), get_current_user(), require_current_curator()
    if max(body.rows) >= (n_cells := service.workspace.data.n_cells):
        raise InputError(f"There is no row {max(body.rows)}. The dataset has {n_cells:,} cells.")
    details = body.model_dump(include={"label", "column", "reason", "layer"})
    layer = service.get_layer(body.layer).require_annotator(MAIN_LAYER)
    label_key = find_original_label_key(service.workspace, layer, body.column)
    details |= {"file": curator, "layer_id": layer.id, "label_key": label_key}
    record_decision(service.workspace, user.name, body.action, np.unique(body.rows), **details)
    return {"recorded": True}, 201
