"""The server-side state of one dataset: its workspace, jobs and listed columns."""

import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
from flask import Flask, current_app

from cellplasticity.contract.hooks import WarmUp
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import MAIN_LAYER, REPLACED_SEPARATOR
from cellplasticity.engine.layer_names import choose_name, is_same_request
from cellplasticity.engine.portal_datasets import bind_reader
from cellplasticity.engine.registry import load_annotators
from cellplasticity.engine.request import Request
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError, NameInUseError, NotFoundError, OverwriteRequiredError
from cellplasticity.messages import AnalysisRef, Message, ParameterRef
from cellplasticity.storage.hashing import hash_values
from cellplasticity_server.access import User
from cellplasticity_server.columns import ViewerColumnRegistry
from cellplasticity_server.errors import TooManyLayersError
from cellplasticity_server.jobs import Job, JobQueue
from cellplasticity_server.references import attach_portal_datasets, validate_reference_changes
from cellplasticity_server.settings import Settings
from cellplasticity_server.worker import Worker, call_without_progress
from cellplasticity_server.worker_slots import WorkerSlots

_MAX_NAME_ATTEMPTS = 20
# For smaller datasets, one worker is enough, and it can start when the Knockout tab opens.
MIN_CELLS_FOR_RESERVED_WORKER = 5_000


class ViewerHost(Protocol):
    """The interface that the server requires of the viewer that hosts it."""

    def get_curated_labels(self) -> pd.DataFrame:
        """Return the current request's editable annotations, in the dataset's row order."""

    def get_annotations_path(self) -> Path | None:
        """Return the path of the file that stores the editable annotations."""

    def get_gene_names(self) -> pd.Series:
        """Return the gene names that the viewer displays."""

    def list_warnings(self) -> list[str]:
        """Return warnings about the current user's annotation files."""


class DatasetService:
    """Submits jobs for one dataset, and holds the state that its routes share."""

    host: ViewerHost

    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        workspace = attach_portal_datasets(workspace, settings)
        self.workspace, self.settings = workspace, settings
        self.jobs = JobQueue(settings.max_jobs)
        directory = settings.portal_slot_directory
        slots = WorkerSlots(Path(directory), settings.portal_max_workers) if directory else None
        # A process that runs only knockouts, so that they share no GIL with a long analysis and get the CPU first. A
        # portal has none, because it limits its memory by the number of processes, and most curators only browse.
        self.reserved_worker: Worker | None = None
        if workspace.data.n_cells >= MIN_CELLS_FOR_RESERVED_WORKER and not (settings.secret or settings.read_only):
            self.reserved_worker = Worker(workspace)
        self.worker = Worker(workspace, slots, has_low_priority=self.reserved_worker is not None)
        self.columns = ViewerColumnRegistry(workspace)
        self._startup_failures: dict[str, str] = {}
        self._submit_lock = threading.RLock()

    @property
    def startup_failures(self) -> dict[str, str]:
        """The errors of layers that failed at startup and are not yet stored, by name.

        They may quote the manifest, so a user who may not read one of its references gets none.
        """
        manifest = self.workspace.manifest
        is_restricted = any(map(manifest.portal_datasets.is_restricted_path, manifest.resources.values()))
        return {} if is_restricted else self._startup_failures

    @startup_failures.setter
    def startup_failures(self, failures: dict[str, str]) -> None:
        self._startup_failures = failures

    def attach(self, app: Flask) -> None:
        app.extensions["cellplasticity"] = self

    def get_layer(self, name: str) -> Layer:
        """Return the layer `name`. Raise InputError if the dataset has changed since it was computed."""
        return self.workspace.repository.load_current_layer(name)

    def find_baseline(self) -> str | None:
        """Return the name of the default annotate layer, or else of the oldest, or None."""
        entries = self.workspace.repository.get_entries().values()
        names = [entry.name for entry in entries if entry.annotator == MAIN_LAYER and entry.stale != "dataset"]
        return next(
            filter(self.workspace.repository.is_loadable, sorted(names, key=lambda name: name != MAIN_LAYER)), None
        )

    def require_baseline(self) -> str:
        if (name := self.find_baseline()) is None:
            reason = self.startup_failures.get(MAIN_LAYER) or Message(t"Run {AnalysisRef(MAIN_LAYER)}.")
            raise NotFoundError(t"The dataset is not annotated. {reason}")
        return name

    def load_validators(self) -> None:
        """Preload what validates a knockout: index the genes, and make a request that the validators reject."""
        for annotator in _list_interactive_annotators():
            with suppress(InputError):
                self.workspace.data.match_genes([])
                self.workspace.plan_request(annotator, {})

    def warm_up_layer(self, baseline: Layer) -> None:
        """Preload what a knockout of `baseline` needs in its worker."""
        worker = self.reserved_worker or self.worker
        worker.call(partial(call_without_progress, self.workspace.warm_up_worker, baseline))

    def start_warm_up(self) -> None:
        """If there is a reserved worker, prepare it in the background for knockouts of the default baseline."""

        def warm_up() -> None:
            with suppress(InputError):
                self.warm_up_layer(self.get_layer(self.require_baseline()))

        if self.reserved_worker:
            threading.Thread(target=warm_up, daemon=True).start()

    def submit_request(self, annotator: str, values: Mapping[str, Any], user: User) -> Job:
        """Validate a request and enqueue it. If an identical job is active, return that job."""
        request = self.workspace.plan_request(annotator, values, user=user.name, admin=user.admin, remote=True)
        return self._enqueue_request(request, user)

    def rerun_layer(self, name: str, user: User) -> Job:
        return self._enqueue_request(self.workspace.plan_rerun(name, user=user.name, admin=user.admin), user)

    def rerun_with_changes(self, name: str, changes: Mapping[str, Any], user: User) -> Job:
        request = self.workspace.plan_modified_rerun(name, changes, user=user.name, admin=user.admin)
        if request.annotator.name == MAIN_LAYER:
            validate_reference_changes(request, changes)
        return self._enqueue_request(request, user)

    def _enqueue_request(self, request: Request, user: User) -> Job:
        annotator = request.annotator.name
        key = hash_values(annotator, request.recorded_parameters, request.parameters.name, user.name)
        with self._submit_lock:
            active_jobs = [job for job in self.jobs.list_active_jobs() if not job.cancelling]
            if duplicate_job := next((job for job in active_jobs if job.deduplication_key == key), None):
                return duplicate_job
            if conflicting_jobs := [job for job in active_jobs if job.layer.casefold() == request.name.casefold()]:
                request = self._resolve_name_conflict(request, conflicting_jobs)
            other_layers = _list_pending_dependencies(request)
            existing_entry = self.workspace.repository.get_entries().get(request.name)
            if existing_entry and not request.parameters.overwrite and not is_same_request(request, existing_entry):
                # A replaced layer is archived, so it counts towards `max_layers`.
                other_layers.add(request.name + REPLACED_SEPARATOR)
            function = partial(self._run_request, request)
            return self.start_job(annotator, request.name, function, user, key, other_layers)

    def start_job(
        self,
        annotator: str,
        layer: str,
        function: Callable[[Job], object],
        user: User,
        deduplication_key: str | None = None,
        dependency_layers: Collection[str] = (),
    ) -> Job:
        """Enqueue `function`, which stores `layer` and `dependency_layers`, subject to the job and layer limits."""
        with self._submit_lock:
            pending_layers = [
                name for job in self.jobs.list_active_jobs() for name in (job.layer, *job.dependency_layers)
            ]
            names = {*self.workspace.repository.get_entries(include_replaced=True), *pending_layers}
            new_layers = {layer, *dependency_layers} - names
            if new_layers and (excess := len(names) + len(new_layers) - self.settings.max_layers) > 0:
                raise TooManyLayersError(
                    f"This dataset has {len(names)} layers, this would add {len(new_layers)}, and the limit is "
                    f"{self.settings.max_layers}. Delete {excess}."
                )
            job = Job(annotator, layer, user.name, bind_reader(function), deduplication_key, dependency_layers)
            job.uses_reserved_worker = self._get_worker(annotator) is not self.worker
            return self.jobs.enqueue_job(job)

    def _get_worker(self, annotator: str) -> Worker:
        return (self.reserved_worker if annotator in _list_interactive_annotators() else None) or self.worker

    def _resolve_name_conflict(self, request: Request, conflicting_jobs: Collection[Job]) -> Request:
        """Handle a request whose layer name is used by an active job: rename it if the name was generated."""
        if request.has_generated_name:
            return self._assign_free_name(request)
        if request.parameters.name is not None and not request.parameters.overwrite:
            can_overwrite = request.admin or all(job.owner == request.user for job in conflicting_jobs)
            raise (OverwriteRequiredError if can_overwrite else NameInUseError)(
                t"A layer named {request.name!r} is being made. "
                t"Choose another name, or set {ParameterRef('overwrite')}."
            )
        return request

    def _assign_free_name(self, request: Request) -> Request:
        repository = self.workspace.repository
        pending_names = {job.layer.casefold() for job in self.jobs.list_active_jobs()}
        name = choose_name(request, repository.get_entries(), repository.list_restricted_names(), pending_names)
        return replace(request, name=name)

    def _run_request(self, request: Request, job: Job) -> None:
        workspace, worker = self.workspace, self._get_worker(job.annotator)

        def on_stored(name: str) -> None:
            self._startup_failures.pop(name, None)
            if name == MAIN_LAYER:
                self.start_warm_up()
            if name == job.layer and not job.published:
                if any(entry.name == name and not entry.shown for entry in workspace.repository.list_layers(job.owner)):
                    workspace.repository.set_visibility(name, True, job.owner)
                self.jobs.mark_published(job)

        for attempts_left in reversed(range(_MAX_NAME_ATTEMPTS)):
            try:
                worker.call(partial(workspace.run_request, request), job.report_progress, on_stored)
                return
            except NameInUseError:
                # Another process took the name. If the name was generated, retry with the next free one.
                if not attempts_left or job.published or not request.has_generated_name:
                    raise
                with self._submit_lock:
                    request = self._assign_free_name(request)
                    job.layer = request.name


def _list_interactive_annotators() -> list[str]:
    """Return the names of the annotators that keep a worker warm, such as perturb."""
    return [name for name, annotator in load_annotators().items() if annotator.find_hook(WarmUp)]


def _list_pending_dependencies(request: Request) -> set[str]:
    """Return the names of the layers that must be computed before `request`."""
    pending_requests = [dependency for dependency in request.dependencies.values() if isinstance(dependency, Request)]
    return {
        name for dependency in pending_requests for name in (dependency.name, *_list_pending_dependencies(dependency))
    }


def get_current_service() -> DatasetService:
    return current_app.extensions["cellplasticity"]
