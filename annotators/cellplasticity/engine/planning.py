"""Planning: from a user's values to a validated `Request`, with its dependencies resolved."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cellplasticity.contract import Annotator, LayerDependency, make_caution
from cellplasticity.contract.hooks import Dependencies, RequestValidator
from cellplasticity.contract.layer import STALENESS_MESSAGES, Layer, LayerEntry
from cellplasticity.contract.names import AUTOMATIC_NAME, MAIN_LAYER, validate_layer_name
from cellplasticity.contract.provenance import Origin
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.engine.base_lookup import BaseLookup
from cellplasticity.engine.dependencies import COLUMN_ROLE_PREFIX, collect_dependencies, find_matching_layers
from cellplasticity.engine.layer_names import (
    check_column_prefix,
    check_name_available,
    choose_name,
    has_custom_name,
    is_same_request,
)
from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.parameter_resolution import ParameterResolver
from cellplasticity.engine.registry import get_annotator, load_annotators
from cellplasticity.engine.request import Request
from cellplasticity.errors import InputError
from cellplasticity.messages import AnalysisRef
from cellplasticity.parameters import Parameters
from cellplasticity.storage.anndata_store import load_embedded_layer
from cellplasticity.storage.hashing import hash_values
from cellplasticity.storage.layer_repository import LayerRepository

_MATRIX_KEYS = ("matrix", "gene_key")
_MAX_DEPTH = 12


class Planner:
    """Plans one request for `user`, from a snapshot of the repository's entries. It computes and stores nothing."""

    def __init__(
        self, repository: LayerRepository, manifest: Manifest, user: str | None = None, admin: bool = True
    ) -> None:
        self._repository, self._manifest, self._user, self._is_admin = repository, manifest, user, admin
        self.resolver = ParameterResolver(repository, manifest)
        self._entries = self.resolver.entries
        self._restricted_names = repository.list_restricted_names()
        self._lookup = BaseLookup(repository, self.resolver)
        self._is_shared = repository.store.policy.is_shared
        self._n_planned_dependencies = 0
        # Whether a named dependency is recomputed when only its own dependencies have changed.
        self._refreshes_bases = not self._is_shared

    def plan_request(
        self,
        name: str,
        values: Mapping[str, Any],
        remote: bool = False,
        origin: Origin = "user",
        continued: LayerEntry | None = None,
    ) -> Request:
        """Plan a run of the annotator `name`. With `remote`, files can be given only by resource name.

        The run builds on the same layers as `continued`, where they suit its values.
        """
        self._refreshes_bases |= origin != "user"
        request = self._build_request(name, values, remote, origin, continued)
        # The name comes last, so that nobody agrees to replace a layer with a request that is then refused.
        self._validate_request(request)
        check_name_available(request, self._entries)
        return request

    def plan_rerun(self, entry: LayerEntry) -> Request:
        """Plan to recompute `entry` on the current data. A replaced layer regains its original name."""
        self._refreshes_bases = True
        values = self.resolver.restore_values(entry)
        if entry.original_name != entry.annotator:
            values["name"] = entry.original_name
        request = self._build_request(entry.annotator, values, False, entry.provenance["origin"], entry)
        request = replace(request, name=entry.original_name, is_rerun=True)
        check_name_available(request, self._entries)
        self._validate_request(request)
        return replace(request, user=entry.owner) if self._is_admin else request

    def plan_modified_rerun(self, entry: LayerEntry, changes: Mapping[str, Any]) -> Request:
        """Plan a run with the values of `entry` and a remote caller's `changes`, in which None unsets a value."""
        annotator, self._refreshes_bases = get_annotator(entry.annotator), True
        values = self.resolver.restore_values(entry, changes)
        if has_custom_name(entry) and "name" not in changes:
            values["name"] = entry.original_name
        changed_values = self.resolver.resolve_resources(annotator, changes, remote=True)
        return self.plan_request(entry.annotator, values | changed_values, continued=entry)

    def find_embedded_values(self, annotator: str, required_values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the explicit values of the default layer in the file's own uns, as in an annotated copy.

        The result is empty if the store or the manifest has that layer, or if the values conflict with
        `required_values` or are no longer valid.
        """
        if annotator not in self._entries and not self._manifest.get_defaults(annotator):
            with suppress(InputError):
                layer = load_embedded_layer(self._repository.data, annotator)
                if layer and find_matching_layers(annotator, required_values, {annotator: layer}, latest_first=True):
                    values = self.resolver.restore_values(layer)
                    if annotator == MAIN_LAYER and "label_key" in values and "reference" not in values:
                        values["label_key"] = self._repository.data.find_curated_key(values["label_key"])
                    self.plan_request(annotator, values)
                    return values
        return {}

    def _build_request(
        self, name: str, values: Mapping[str, Any], remote: bool, origin: Origin, continued: LayerEntry | None
    ) -> Request:
        """Resolve the parameters, the dependencies and the name of the output layer."""
        annotator = get_annotator(name)
        if has_automatic_name := str(values.get("name")) == AUTOMATIC_NAME:
            values = {**values, "name": None}
        parameters, notes = self.resolver.resolve_parameters(annotator, values, remote)
        request = Request(annotator, parameters, annotator.name, self._user, self._is_admin, origin=origin, notes=notes)
        request = replace(request, has_automatic_name=has_automatic_name)
        if parameters.name is not None:
            validate_layer_name(parameters.name, load_annotators())
            check_column_prefix(parameters.name, self._repository.data.column_names, self._entries)
        request = self._resolve_dependencies(request, continued or self._find_layer_without_base(request))
        request = replace(request, name=parameters.name or choose_name(request, self._entries, self._restricted_names))
        self._repository.check_name_unrestricted(request.name)
        if request.name in self._collect_dependency_names(request):
            raise InputError(f"This builds on the layer {request.name!r}, and cannot replace it. Give it another name.")
        return request

    def _find_layer_without_base(self, request: Request) -> LayerEntry | None:
        """Return the layer that a user's `request` repeats, if one of its bases has been deleted."""
        for entry in self._entries.values() if request.origin == "user" else ():
            has_all_bases = entry.dependencies.keys() <= self._entries.keys()
            if is_same_request(request, entry) and not entry.is_replaced and not has_all_bases:
                return entry
        return None

    def _collect_dependency_names(self, root: str | Request, depth: int = 0) -> set[str]:
        """Return the names of the direct and indirect dependencies of a stored layer or a request."""
        if depth > _MAX_DEPTH or (isinstance(root, str) and root not in self._entries):
            return set()
        names = set()
        for base in self._entries[root].dependencies if isinstance(root, str) else root.dependencies.values():
            names.add(base if isinstance(base, str) else base.name)
            names |= self._collect_dependency_names(base, depth + 1)
        return names

    def _resolve_dependencies(self, request: Request, continued: LayerEntry | None) -> Request:
        """Return `request` with its `dependencies`, and with their `matrix` and `gene_key` if it sets none."""
        parameters = request.parameters
        earlier_bases = {base.name: base for base in self._repository.list_base_entries(continued)} if continued else {}
        entries = self._entries | {name: base for name, base in earlier_bases.items() if name not in self._entries}
        dependencies = collect_dependencies(request.annotator, parameters, self._repository.data, entries)
        bases = {
            role: base
            for role, dependency in dependencies.items()
            if (base := self._resolve_dependency(dependency, parameters, continued)) is not None
        }
        for role, base in bases.items():
            if not role.startswith(COLUMN_ROLE_PREFIX):
                base_values = self._entries[base].parameters if isinstance(base, str) else base.recorded_parameters
                unset_keys = [key for key in _MATRIX_KEYS if base_values[key] and not getattr(parameters, key)]
                parameters = parameters.model_copy(update={key: base_values[key] for key in unset_keys})
        notes = [
            make_caution("replaced_base", f"This builds on {base!r}, which a later run with that name has replaced.")
            for base in dict.fromkeys(base for base in bases.values() if isinstance(base, str))
            if self._entries[base].is_replaced
        ]
        return replace(request, parameters=parameters, dependencies=bases, notes=[*request.notes, *notes])

    def _resolve_dependency(
        self, dependency: LayerDependency, parent_parameters: Parameters, continued: LayerEntry | None
    ) -> str | Request | None:
        """Return the name of a stored layer that satisfies `dependency`, or else a request that computes one.

        The result is None for an optional dependency without a usable layer.
        """
        annotator = get_annotator(dependency.annotator)
        matrix_values = {key: getattr(parent_parameters, key) for key in _MATRIX_KEYS}
        required_values = self.resolver.resolve_resources(annotator, matrix_values | dict(dependency.parameters))
        if continued and (candidate := self._lookup.find_earlier_base(continued, dependency, required_values)):
            dependency = replace(dependency, layer=candidate.name)
        else:
            candidate = self._lookup.find_candidate(dependency, required_values)
        if candidate and self._is_usable(candidate, dependency):
            return candidate.name
        if dependency.optional:
            return None
        self._check_computable(annotator, candidate)
        values = self._find_initial_values(dependency, required_values, candidate)
        if continued and not (candidate or values) and self._lookup.is_base_lost(continued, annotator.name):
            raise InputError(
                t"The layer {continued.name!r} builds on {annotator.name!r}, which is gone with its settings. "
                t"Run {AnalysisRef(annotator.name)} first."
            )
        values |= required_values
        parameters, _ = self.resolver.resolve_parameters(annotator, values)
        request = Request(annotator, parameters, annotator.name, self._user, origin="need")
        request = self._resolve_dependencies(request, candidate)
        request = self._assign_name_and_owner(request, dependency, candidate)
        try:
            self._validate_request(request)
        except InputError as error:
            if candidate is None:
                raise
            message = t"The layer {candidate.name!r} is out of date, and cannot be made again. {error}"
            raise InputError(message) from None
        return request

    def _is_usable(self, candidate: LayerEntry, dependency: LayerDependency) -> bool:
        """Return whether `candidate` is current, or was requested by name and still matches the dataset."""
        if candidate.stale == "refit":
            return bool(dependency.layer) and not self._refreshes_bases
        return not candidate.stale

    def _check_computable(self, annotator: Annotator, stale_entry: LayerEntry | None) -> None:
        """Raise InputError if `stale_entry` is a replaced layer, or if the dependencies appear to be cyclic."""
        if stale_entry and stale_entry.is_replaced:
            reason = STALENESS_MESSAGES[str(stale_entry.stale)]
            raise InputError(f"The layer {stale_entry.name!r} is out of date. {reason} Choose another.")
        self._n_planned_dependencies += 1
        if self._n_planned_dependencies > _MAX_DEPTH:
            raise InputError(
                t"The dependencies of {AnalysisRef(annotator.name)} exceed the maximum depth ({_MAX_DEPTH}), "
                t"which suggests a cycle. Delete one of its base layers."
            )

    def _should_replace(self, dependency: LayerDependency) -> bool:
        """Return whether a stale layer is recomputed in place. In a shared store, only a named one is."""
        return bool(dependency.layer) or not self._is_shared

    def _find_initial_values(
        self, dependency: LayerDependency, required_values: Mapping[str, Any], stale_entry: LayerEntry | None
    ) -> dict[str, Any]:
        """Return the values of the earlier run that the new dependency continues, if there is one."""
        if stale_entry:
            return self.resolver.restore_values(stale_entry, required_values)
        recorded_values = self._lookup.serialize_required_values(dependency, required_values)
        return self.find_embedded_values(dependency.annotator, recorded_values)

    def _assign_name_and_owner(
        self, request: Request, dependency: LayerDependency, stale_entry: LayerEntry | None
    ) -> Request:
        """Make `request` a rerun of `stale_entry`, or rename it so that it leaves a current default layer intact."""
        if stale_entry and self._should_replace(dependency):
            origin = stale_entry.provenance["origin"]
            return replace(request, name=stale_entry.name, user=stale_entry.owner, origin=origin, is_rerun=True)
        default_entry = self._entries.get(dependency.annotator)
        if (default_entry and not default_entry.stale) or dependency.annotator in self._restricted_names:
            return replace(request, name=f"{dependency.annotator}_{hash_values(request.recorded_parameters)[:6]}")
        return request

    def _validate_request(self, request: Request) -> None:
        """Run the validators whose input layers exist. `execute_request` runs the others."""
        stored_bases = {
            role: self._repository.load_layer(base)
            for role, base in request.dependencies.items()
            if isinstance(base, str)
        }
        pending_roles = request.dependencies.keys() - stored_bases.keys()
        if not any(role.startswith(COLUMN_ROLE_PREFIX) for role in pending_roles):
            data = build_request_dataset(self._repository.data, request, stored_bases)
            validate_request(request, data, None if pending_roles else stored_bases)


def build_request_dataset(data: Dataset, request: Request, bases: Mapping[str, Layer]) -> Dataset:
    """Return `data` with the request's matrix, and with the columns that its parameters take from `bases`."""
    bases_by_column = {
        role.removeprefix(COLUMN_ROLE_PREFIX): base
        for role, base in bases.items()
        if role.startswith(COLUMN_ROLE_PREFIX)
    }
    columns = {column: base.values[column] for column, base in bases_by_column.items() if column in base.values}
    return data.with_matrix(request.parameters.matrix, request.parameters.gene_key).with_columns(columns)


def validate_request(request: Request, data: Dataset, bases: Mapping[str, Layer] | None) -> None:
    """Call the annotator's validation hooks. `bases` is None if some dependency has not been computed yet."""
    for validator in request.annotator.get_hooks(RequestValidator):
        validator.validate(data, request.parameters)
    if (hook := request.annotator.find_hook(Dependencies)) and hook.validate and bases is not None:
        hook.validate(data, request.parameters, bases)
