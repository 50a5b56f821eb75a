"""The precompute task of one dataset. Each layer is stored when it finishes, so a repeated task resumes."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from cellplasticity.contract import Mapper, ignore_progress
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.dataset.cached_matrix import CachedMatrix
from cellplasticity.engine.collection import DatasetCollection
from cellplasticity.engine.manifest_runs import ManifestRunResult
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError

DATASET_FAILURE_KEY = "dataset"
EMBEDDING_LAYER = "embedding"


@dataclass(frozen=True)
class PrecomputeTask:
    name: str
    location: str
    manifest: Path | None = None


@dataclass(frozen=True)
class PrecomputeResult:
    name: str
    computed: list[str] = field(default_factory=list)
    reused: list[str] = field(default_factory=list)
    # Error messages, by layer name or DATASET_FAILURE_KEY.
    failures: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0

    def __str__(self) -> str:
        parts = [f"computed {', '.join(self.computed)} in {self.seconds:.1f} s"] if self.computed else []
        parts += [f"already had {', '.join(self.reused)}"] if self.reused else []
        parts += [f"{key} FAILED: {reason}" for key, reason in self.failures.items()]
        return f"{self.name}: {'; '.join(parts)}"


def build_tasks(collection: DatasetCollection, manifest: Path | None = None) -> list[PrecomputeTask]:
    return [
        PrecomputeTask(dataset_file.name, dataset_file.location, manifest or collection.find_manifest(dataset_file))
        for dataset_file in collection.list_datasets()
    ]


def build_failure_result(task: PrecomputeTask, reason: str) -> PrecomputeResult:
    return PrecomputeResult(task.name, failures={DATASET_FAILURE_KEY: reason})


def _ensure_embedding(workspace: Workspace, manifest_result: ManifestRunResult) -> None:
    entry = workspace.repository.get_entries().get(EMBEDDING_LAYER)
    try:
        if entry is None or entry.stale:
            workspace.run_request(workspace.plan_request(EMBEDDING_LAYER, {}))
    except InputError as error:
        manifest_result.failures[EMBEDDING_LAYER] = str(error)


def _fill_cache(workspace: Workspace) -> None:
    source = workspace.data.source
    for matrix in map(source.open_matrix, source.list_matrix_names()[:1]):
        if isinstance(matrix, CachedMatrix):
            matrix.ensure_copy()
    if (entry := workspace.repository.get_entries().get(MAIN_LAYER)) and not entry.stale:
        workspace.warm_up_worker(workspace.repository.load_layer(MAIN_LAYER))


def run_task(task: PrecomputeTask, mapper: Mapper = map) -> PrecomputeResult:
    start_time = time.monotonic()
    try:
        workspace = Workspace.open(task.location, task.manifest)
        creation_times = {name: entry.created for name, entry in workspace.repository.get_entries().items()}
        manifest_result = workspace.run_manifest(None, ignore_progress, mapper)
        # The viewer needs an embedding, and would otherwise compute it on the first visit.
        if workspace.data.find_embedding() is None:
            _ensure_embedding(workspace, manifest_result)
        _fill_cache(workspace)
    except InputError as error:
        return build_failure_result(task, str(error))
    except Exception as error:  # One failing dataset must not stop the others.
        return build_failure_result(task, f"Failed with {type(error).__name__}: {error}")
    computed = [
        name for name, entry in workspace.repository.get_entries().items() if creation_times.get(name) != entry.created
    ]
    reused = [name for name in manifest_result.layers if name not in computed]
    return PrecomputeResult(task.name, computed, reused, manifest_result.failures, time.monotonic() - start_time)
