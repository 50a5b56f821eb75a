"""Routes that retrain on curated labels or named groups."""

from dataclasses import replace
from typing import Annotated

from flask import Blueprint
from flask.typing import ResponseReturnValue
from pydantic import Field

from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.curation.changes import compare_layers
from cellplasticity.curation.cluster_names import find_cluster_names
from cellplasticity.curation.decisions import find_latest_decision
from cellplasticity.curation.refit import Refit, find_reviewed_label_key, find_reviewed_layer
from cellplasticity.errors import InputError
from cellplasticity_server.access import get_current_user, require_writable
from cellplasticity_server.jobs import Job
from cellplasticity_server.routes.review.context import (
    BaseLabelsQuery,
    LayerQuery,
    MergeQuery,
    collect_requested_labels,
    find_base_label_key,
    get_review,
)
from cellplasticity_server.serialization import (
    RequestModel,
    parse_request,
    to_records,
)
from cellplasticity_server.service import get_current_service

blueprint = Blueprint("refit", __name__)


class RefitRequest(MergeQuery):
    name: str = Field("refit", description="The new layer's name.")
    overwrite: bool = False


class GroupNamesRequest(LayerQuery):
    layer_id: str = Field(description="The id of that layer, because a rerun may number its groups differently.")
    names: dict[str, Annotated[str, Field(max_length=200)]] = Field(
        description="The name of each novel group that becomes a type. Groups of one name are merged."
    )
    name: str = Field("refit", description="The new layer's name.")


class ClusterNamesQuery(RequestModel):
    layer: str = Field("label", description="A label layer.")
    markers: str = Field("markers", description="The markers layer that has the clusters.")


class ChangesQuery(LayerQuery):
    baseline: str = Field(MAIN_LAYER, description="The annotate layer to compare it with.")


@blueprint.get("/base")
@parse_request(BaseLabelsQuery)
def describe_base_labels(query: BaseLabelsQuery) -> ResponseReturnValue:
    """Get the column whose labels undecided cells keep, and the layer and column that were last reviewed."""
    workspace = get_current_service().workspace
    reviewed_layer = find_reviewed_layer(workspace, query.column)
    has_decisions = find_latest_decision(workspace, query.column) is not None
    return {
        "label_key": find_base_label_key(query),
        "reviewed_label_key": find_reviewed_label_key(workspace, query.column) if has_decisions else None,
        "reviewed_layer": reviewed_layer.name if reviewed_layer and has_decisions else None,
    }


@blueprint.post("/refit")
@require_writable
@parse_request(RefitRequest)
def submit_refit(body: RefitRequest) -> ResponseReturnValue:
    """Retrain on curated labels and store the result as a new layer. Starts a job."""
    service, user, curator_labels = get_current_service(), get_current_user(), collect_requested_labels(body)
    reviewed_layer = None if body.layer else find_reviewed_layer(service.workspace, body.column)
    baseline_name = reviewed_layer.name if reviewed_layer else body.layer or service.find_baseline()
    baseline = service.get_layer(baseline_name).require_annotator(MAIN_LAYER) if baseline_name else None
    plan = Refit(
        service.workspace,
        curator_labels,
        body.column,
        body.resolve,
        baseline,
        body.name,
        body.overwrite,
        user.name,
        user.admin,
    )
    return _start_refit(plan)


@blueprint.get("/cluster_names")
@parse_request(ClusterNamesQuery)
def list_cluster_names(query: ClusterNamesQuery) -> ResponseReturnValue:
    """Get the name that nearly all cells of each cluster have. It does not depend on the clusters' numbers."""
    service = get_current_service()
    labels_layer = service.get_layer(query.layer).require_annotator("label")
    return find_cluster_names(
        service.workspace, labels_layer, service.get_layer(query.markers).require_annotator("markers")
    )


@blueprint.post("/novel_groups")
@require_writable
@parse_request(GroupNamesRequest)
def submit_group_names(body: GroupNamesRequest) -> ResponseReturnValue:
    """Name novel groups, retrain with them as types, and store the result as a new layer. Starts a job."""
    service, user = get_current_service(), get_current_user()
    baseline = service.get_layer(body.layer).require_annotator(MAIN_LAYER)
    if baseline.id != body.layer_id:
        raise InputError(f"The layer {body.layer!r} was computed again, so its groups may differ. Reload the page.")
    plan = Refit.from_group_names(service.workspace, baseline, body.names)
    return _start_refit(replace(plan, name=body.name, user=user.name, admin=user.admin))


def _start_refit(plan: Refit) -> ResponseReturnValue:
    service, user = get_current_service(), get_current_user()
    plan.validate()

    def run_refit(job: Job) -> None:
        service.worker.call(plan.run, job.report_progress)

    job = service.start_job("annotate", plan.name, run_refit, user, dependency_layers=[plan.labels_layer_name])
    return job.to_accepted_response(), 202


@blueprint.get("/changes")
@parse_request(ChangesQuery)
def list_changes(query: ChangesQuery) -> ResponseReturnValue:
    """Compare two annotate layers: counts, calls and Phc."""
    comparison = compare_layers(get_review(query.baseline).layer, get_review(query.layer).layer)
    return {name: to_records(table) for name, table in vars(comparison).items()}
