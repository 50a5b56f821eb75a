"""Routes that submit, poll and cancel jobs."""

from threading import Thread
from typing import Any

import pandas as pd
from flask import Blueprint

from cellplasticity.contract import Annotator, Route
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.engine.portal_datasets import bind_reader
from cellplasticity.engine.registry import load_annotators
from cellplasticity_server.access import get_current_user, require_writable
from cellplasticity_server.jobs import JobAccepted, JobState
from cellplasticity_server.serialization import View, declare_models, parse_request, read_json_object, to_records
from cellplasticity_server.service import get_current_service

MAX_RECENT_JOBS = 50

blueprint = Blueprint("jobs", __name__)


def build_annotator_blueprint() -> Blueprint:
    """Return a blueprint with `POST /<annotator>` and the declared routes of every installed annotator."""
    annotator_blueprint = Blueprint("start", __name__)
    for name, annotator in load_annotators().items():
        submit_view = require_writable(_build_submit_view(annotator))
        annotator_blueprint.add_url_rule(f"/{name}", name, submit_view, methods=["POST"])
        for route in annotator.get_hooks(Route):
            view = _build_query_view(route, name)
            annotator_blueprint.add_url_rule(f"/layers/<name>/{route.name}", f"layer_{route.name}", view)
    return annotator_blueprint


@blueprint.post("/layers/<name>/warm")
def warm_up_layer(name: str) -> dict[str, str]:
    """Preload the layer's model and matrix cache, so that the first knockout is as fast as later ones."""
    service = get_current_service()
    baseline = service.get_layer(name).require_annotator(MAIN_LAYER)
    Thread(target=bind_reader(service.load_validators), daemon=True).start()
    service.warm_up_layer(baseline)
    return {"warm": name}


def _build_query_view(route: Route, annotator: str) -> View:
    def handle_query(query: Any = None, *, name: str) -> dict[str, Any]:
        service = get_current_service()
        layer = service.get_layer(name).require_annotator(annotator)
        result = service.workspace.answer_route(route.name, layer, query)
        return {key: to_records(value) if isinstance(value, pd.DataFrame) else value for key, value in result.items()}

    handle_query.__doc__ = route.summary
    return parse_request(route.query)(handle_query) if route.query else handle_query


def _build_submit_view(annotator: Annotator) -> View:
    @declare_models(request_model=annotator.parameters, response_model=JobAccepted)
    def submit_job() -> tuple[dict[str, Any], int]:
        job = get_current_service().submit_request(annotator.name, read_json_object(), get_current_user())
        return job.to_accepted_response(), 202

    submit_job.__doc__ = annotator.summary
    return submit_job


@blueprint.post("/layers/<name>/rerun")
@require_writable
@declare_models(response_model=JobAccepted)
def rerun_layer(name: str) -> tuple[dict[str, Any], int]:
    """Rerun the layer with its original settings, after any stale dependency. Starts a job."""
    return get_current_service().rerun_layer(name, get_current_user()).to_accepted_response(), 202


@blueprint.post("/layers/<name>/edit")
@require_writable
@declare_models(response_model=JobAccepted)
def edit_layer(name: str) -> tuple[dict[str, Any], int]:
    """Rerun the layer with the body's settings overriding its own; null removes a setting. Starts a job."""
    job = get_current_service().rerun_with_changes(name, read_json_object(), get_current_user())
    return job.to_accepted_response(), 202


@blueprint.get("/jobs")
def list_jobs() -> dict[str, Any]:
    """List active and recent jobs, with a revision that changes whenever the layers change."""
    service = get_current_service()
    datasets = service.workspace.manifest.portal_datasets
    jobs = [job for job in service.jobs.list_jobs() if datasets.can_read_as_much_as(job.groups)]
    job_states = [
        job.describe() for index, job in enumerate(jobs) if job.is_active or index >= len(jobs) - MAX_RECENT_JOBS
    ]
    n_active = sum(job["state"] in ("queued", "running") for job in job_states)
    return {"active": n_active, "jobs": job_states, "revision": service.columns.get_revision()}


@blueprint.get("/jobs/<job>")
@declare_models(response_model=JobState)
def describe_job(job: str) -> dict[str, Any]:
    """Get a job's state and progress."""
    return get_current_service().jobs.get_job(job).describe()


@blueprint.post("/jobs/<job>/cancel")
@require_writable
@declare_models(response_model=JobState)
def cancel_job(job: str) -> dict[str, Any]:
    """Cancel a job. A running job has one second to stop."""
    jobs = get_current_service().jobs
    target_job = jobs.get_job(job)
    get_current_user().require_permission(target_job.owner, "cancel this job")
    jobs.cancel_job(target_job)
    return target_job.describe()
