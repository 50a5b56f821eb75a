"""Executing a request: compute its dependencies, run the annotator and store the layer."""

import getpass
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version

from cellplasticity.contract import Context, Mapper, Progress, Result, scale_progress
from cellplasticity.contract.layer import Layer, LayerEntry, build_layer
from cellplasticity.contract.notes import Note, make_caution
from cellplasticity.contract.progress import WAITING_MESSAGE
from cellplasticity.contract.provenance import Provenance
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.part_digests import CELLS, MATRIX, OBS
from cellplasticity.dataset.unmeasured_genes import exclude_unmeasured_genes, list_group_columns
from cellplasticity.engine.cell_inputs import save_inputs
from cellplasticity.engine.layer_data import add_stored_embeddings
from cellplasticity.engine.layer_names import check_column_conflicts, check_name_available, should_keep_replaced
from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.planning import build_request_dataset, validate_request
from cellplasticity.engine.request import Request
from cellplasticity.parameters import list_named_columns
from cellplasticity.storage.cell_history import IDENTITY_PARTS
from cellplasticity.storage.content_hashes import get_input_hashes
from cellplasticity.storage.hashing import hash_values
from cellplasticity.storage.layer_repository import LayerRepository
from cellplasticity.storage.store import Entries

_RECORDED_PACKAGES = ("cellplasticity", "anndata", "numpy", "scipy", "torch")


def execute_request(
    repository: LayerRepository,
    manifest: Manifest,
    request: Request,
    progress: Progress,
    on_stored: Callable[[Layer], None],
    mapper: Mapper,
    check_layer: Callable[[Layer], None] = lambda layer: None,
) -> Layer:
    """Compute and store the layer of `request`, or return an equivalent stored layer.

    `on_stored` is called with each layer that becomes available: dependencies, preliminary results and the final one.
    `check_layer` receives the request's own layer first, and raises to leave the stored one in place.
    """
    n_steps = 1 + sum(isinstance(base, Request) for base in request.dependencies.values())
    step_progress = (scale_progress(progress, step / n_steps, (step + 1) / n_steps) for step in range(n_steps))
    bases: dict[str, Layer] = {}
    for role, base in request.dependencies.items():
        if isinstance(base, str):
            bases[role] = repository.load_current_layer(base)
        else:
            bases[role] = execute_request(repository, manifest, base, next(step_progress), on_stored, mapper)
    data = build_request_dataset(repository.data, request, bases)
    if n_steps > 1:
        validate_request(request, data, bases)
    run = _LayerRun(repository, manifest, request, bases, data, on_stored, check_layer)
    report_progress = next(step_progress)
    # With this lock, two viewers that open a dataset at the same time compute each layer only once.
    with repository.store.lock_computation(request.name, partial(report_progress, 0, WAITING_MESSAGE)):
        if run.can_reuse_stored_layer():
            check_layer(layer := repository.load_layer(request.name))
            on_stored(layer)
            return layer
        report_progress(0, f"Starting {request.annotator.name}")
        context = Context(request.name, report_progress, bases, run.publish_result, mapper)
        tracked_data = run.exclude_unmeasured_genes(add_stored_embeddings(repository, data).track_reads(run.parts_read))
        result = request.annotator.run(tracked_data, request.parameters, context)
        report_progress(1, "Storing")
        layer = run.save_result(result, complete=True)
    save_inputs(repository, request, layer, data)
    return layer


def hash_manifest_defaults(manifest: Manifest, annotator: str) -> str:
    """Hash the manifest's parameters for the annotator's default layer, to detect later edits of the manifest."""
    return hash_values(manifest.get_defaults(annotator))


class _LayerRun:
    """The state of one execution: the layer's identity, the parts of the dataset that it read, and its storage."""

    def __init__(
        self,
        repository: LayerRepository,
        manifest: Manifest,
        request: Request,
        bases: Mapping[str, Layer],
        data: Dataset,
        on_stored: Callable[[Layer], None],
        check_layer: Callable[[Layer], None],
    ) -> None:
        self._repository, self._manifest = repository, manifest
        self._on_stored, self._check_layer = on_stored, check_layer
        self._request, self._bases, self._layer_id = request, bases, ""
        named_columns = list_named_columns(request.parameters)
        # `Dataset.track_reads` adds the parts that the annotator reads.
        self.parts_read = {CELLS} | {
            f"{OBS}/{name}" for name in named_columns if name in data.column_names and name not in data.added_columns
        }
        # Columns that a host added are not in the file, so their values are hashed with the request.
        added_columns = [column for column in repository.data.added_columns if column in named_columns]
        self._has_added_columns = bool(added_columns)
        self._request_hash = hash_values(
            request.annotator.name,
            request.annotator.version,
            request.recorded_parameters,
            {role: base.id for role, base in bases.items()},
            repository.data.obs[added_columns] if added_columns else None,
        )
        self._dataset_names = sorted(map(str, [*repository.data.column_names, *repository.data.obsm_keys]))
        # A complete stored layer of the same request and input.
        self._matching_entry: LayerEntry | None = None
        self._gene_groups: list[str] = []
        self._gene_notes: list[Note] = []

    def can_reuse_stored_layer(self) -> bool:
        """Return whether the stored layer is the request's result. Raise InputError if the name is unavailable."""
        repository, name = self._repository, self._request.name
        entry = repository.get_entries().get(name)
        if entry and entry.provenance.get("request") == self._request_hash and entry.stale != "dataset":
            self._matching_entry = entry if entry.complete and repository.is_loadable(name) else None
        match = self._matching_entry
        check_name_available(self._request, repository.get_entries(), match.id if match else self._request_hash)
        if match is None or not repository.store.policy.reuses_layers:
            return False
        # With a new obs column or embedding, the annotator may infer other values for unset parameters.
        return match.provenance["names"] == hash_values(self._dataset_names)

    def exclude_unmeasured_genes(self, data: Dataset) -> Dataset:
        """Return `data` without the genes that a group of this layer's design, or of a dependency's, lacks."""
        keys = [key for base in self._bases.values() for key in base.provenance.get("gene_groups", ())]
        keys += list_group_columns(data, dict(self._request.parameters))
        data, caution = exclude_unmeasured_genes(data, keys)
        if caution:
            self._gene_groups, self._gene_notes = sorted(set(keys)), [make_caution("unmeasured_genes", caution)]
        return data

    def publish_result(self, result: Result) -> None:
        """Store a preliminary result, unless it would replace a complete layer of the same request."""
        if self._matching_entry is None:
            self.save_result(result)

    def save_result(self, result: Result, complete: bool = False) -> Layer:
        """Store `result` as a layer. The name is checked again under the store's lock."""
        repository, request = self._repository, self._request
        result = replace(result, notes=[*result.notes, *request.notes, *self._gene_notes])
        entry = self._build_entry(result, complete)
        layer = build_layer(result, entry, repository.data.cell_names, set(self._dataset_names))
        self._check_layer(layer)

        def check_replacement(current_entries: Entries) -> bool:
            repository.check_name_unrestricted(layer.name)
            check_name_available(request, repository.get_entries(), layer.id)
            check_column_conflicts(layer, current_entries)
            return should_keep_replaced(current_entries.get(layer.name), request, current_entries, layer.id)

        repository.cell_history.save_version()
        repository.store.save_layer(layer, check_replacement)
        self._on_stored(repository.cache_layer(layer))
        repository.store.unshare_base_layers()
        return layer

    def _build_entry(self, result: Result, complete: bool) -> LayerEntry:
        request = self._request
        # The dependencies' parts are hashed again: in an AnnData, their recorded hashes may predate a subset.
        base_parts = {part for base in self._bases.values() for part in get_input_hashes(base)}
        parts = self.parts_read | base_parts
        # Serial names stay the same when cells are reordered, which only a matrix then shows.
        if self._repository.cell_history.version and not any(part.startswith(MATRIX) for part in parts):
            parts.update(IDENTITY_PARTS)
        input_hashes = self._repository.content_hashes.hash_parts(parts)
        entry = LayerEntry(
            name=request.name,
            annotator=request.annotator.name,
            id=self._layer_id or hash_values(self._request_hash, input_hashes),
            created=datetime.now(UTC).isoformat(timespec="microseconds"),
            owner=request.user,
            parameters=request.recorded_parameters,
            dependencies={base.name: base.id for base in self._bases.values()},
            provenance=self._build_provenance(result, input_hashes),
            complete=complete,
        )
        if stored_entry := self._repository.get_entries().get(request.name):
            is_same_run = self._matching_entry and self._matching_entry.id == entry.id
            if is_same_run or (not self._layer_id and self._is_equivalent(stored_entry, entry, result)):
                entry = replace(entry, id=stored_entry.id, owner=stored_entry.owner)
        # The final result keeps the id of a preliminary one.
        self._layer_id = entry.id
        return entry

    def _is_equivalent(self, stored_entry: LayerEntry, entry: LayerEntry, result: Result) -> bool:
        """Return whether the two differ at most in whether a value was given or inferred.

        The stored layer's id is then retained, so that the layers that depend on it stay current.
        """

        def get_identity(entry: LayerEntry) -> tuple[object, ...]:
            provenance = entry.provenance
            values = {key: provenance["found"].get(key) if v is None else v for key, v in entry.parameters.items()}
            return entry.annotator, provenance["annotator_version"], values, entry.dependencies, get_input_hashes(entry)

        if stored_entry.stale or stored_entry.id == entry.id or get_identity(stored_entry) != get_identity(entry):
            return False
        if self._has_added_columns or not self._repository.is_loadable(entry.name):
            return False
        tables = self._repository.load_layer(entry.name).tables
        return tables.keys() == result.tables.keys() and all(
            table.to_csv(index=False) == tables[name].to_csv(index=False) for name, table in result.tables.items()
        )

    def _build_provenance(self, result: Result[Mapping[str, object]], input_hashes: dict[str, str]) -> Provenance:
        request, data = self._request, self._repository.data
        parameter_names = request.recorded_parameters.keys()
        return Provenance(
            fingerprint=data.source.fingerprint,
            read=input_hashes,
            request=self._request_hash,
            names=hash_values(self._dataset_names),
            dataset=data.name,
            origin=request.origin,
            user=request.user or get_login_name(),
            given=sorted(request.parameters.model_fields_set & parameter_names),
            found={
                key: value for key, value in result.info.items() if isinstance(value, str) and key in parameter_names
            },
            manifest=hash_manifest_defaults(self._manifest, request.annotator.name),
            annotator_version=request.annotator.version,
            gene_groups=self._gene_groups,
            versions=_get_package_versions(),
        )


def get_login_name() -> str | None:
    """Return the current user's login name, or None in a container whose user id has no name."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


@cache
def _get_package_versions() -> dict[str, str]:
    """Return the versions of those `_RECORDED_PACKAGES` that are installed. torch is optional."""
    versions = {}
    for package in _RECORDED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
