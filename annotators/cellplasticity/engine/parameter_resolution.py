"""From the values that a user passed, or that a layer recorded, to validated parameters."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from cellplasticity.contract import Annotator, Notes
from cellplasticity.contract.hooks import CellLabels, FallbackInputs
from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.engine.cell_inputs import (
    check_numbered_values,
    load_inputs,
    restore_manual_labels,
    update_cell_table,
)
from cellplasticity.engine.design_inheritance import fill_design, find_inheritable_values, get_explicit_values
from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.registry import get_annotator
from cellplasticity.engine.resources import ResourceCatalog
from cellplasticity.errors import InputError, NotFoundError
from cellplasticity.messages import AnalysisRef, ParameterRef
from cellplasticity.parameters import Parameters, find_resource_fields, validate_parameters
from cellplasticity.storage.layer_repository import LayerRepository


class ParameterResolver:
    """Fills in manifest defaults, resource files and the design. `entries` is a snapshot of the repository."""

    def __init__(self, repository: LayerRepository, manifest: Manifest) -> None:
        self._repository, self._manifest = repository, manifest
        self._resources = ResourceCatalog(manifest, repository.store)
        self.entries = repository.get_entries(include_replaced=True)

    def resolve_parameters(
        self, annotator: Annotator, values: Mapping[str, Any], remote: bool = False
    ) -> tuple[Parameters, Notes]:
        """Return validated parameters and notes on the design. Manifest defaults apply unless `values` has a name."""
        explicit_values = self.resolve_resources(annotator, values, remote)
        if "name" not in explicit_values:
            defaults = self.resolve_resources(annotator, self._manifest.get_defaults(annotator.name))
            explicit_values = defaults | explicit_values
        if (hook := annotator.find_hook(CellLabels)) and (labels := explicit_values.get(hook.parameter)) is not None:
            explicit_values[hook.parameter] = update_cell_table(self._repository, labels, [])
        explicit_values, notes = self.fill_design(annotator, explicit_values)
        return validate_parameters(annotator.parameters, explicit_values, annotator.name), notes

    def resolve_resources(
        self, annotator: Annotator, values: Mapping[str, Any], remote: bool = False
    ) -> dict[str, Any]:
        """Return the `values` that are not None, with resource names resolved to files."""
        explicit_values = {key: value for key, value in values.items() if value is not None}
        for key, kind in find_resource_fields(annotator.parameters).items():
            if key in explicit_values:
                explicit_values[key] = self._resources.resolve_resource(kind, explicit_values[key], remote)
        return explicit_values

    def fill_design(self, annotator: Annotator, explicit_values: Mapping[str, Any]) -> tuple[dict[str, Any], Notes]:
        """Return `explicit_values` with the inherited or inferred design, and notes on its source."""
        manifest_values, data = self._manifest.get_defaults(MAIN_LAYER), self._repository.data
        current_design = find_inheritable_values(self.entries, explicit_values.get("baseline"), manifest_values, data)
        return fill_design(annotator, explicit_values, data, current_design)

    def restore_values(self, entry: LayerEntry, excluded_keys: Collection[str] = ()) -> dict[str, Any]:
        """Return the explicit values of `entry` other than `excluded_keys`, for a rerun.

        A file comes from the current resources, or else from the saved inputs, or else from `FallbackInputs`.
        """
        annotator = get_annotator(entry.annotator)
        entry = replace(
            entry, parameters={key: entry.parameters[key] for key in entry.parameters if key not in excluded_keys}
        )
        check_numbered_values(self._repository, annotator, entry)
        recorded_values, snapshots = get_explicit_values(entry), load_inputs(self._repository, annotator, entry)
        files, labels_hook = {}, annotator.find_hook(CellLabels)
        for key, kind in find_resource_fields(annotator.parameters).items():
            if key in recorded_values:
                resource = self._find_recorded_resource(kind, recorded_values.pop(key))
                # Only the snapshot of a table of cells is known to have current names.
                is_updated = (
                    labels_hook and key == labels_hook.parameter and isinstance(snapshots.get(key), pd.DataFrame)
                )
                files[key] = snapshots.get(key) if resource is None or is_updated else resource
        values = {key: snapshots.get(key, value) for key, value in recorded_values.items()}
        if labels_hook and labels_hook.is_manual(entry.parameters):
            labels = snapshots.get(labels_hook.parameter)
            return restore_manual_labels(self._repository, labels_hook, entry, values, labels)
        if not (missing_keys := [key for key, file in files.items() if file is None]):
            return values | files
        with suppress(NotFoundError):  # the layer was deleted
            # A layer that was read from an annotated copy's uns is not in the repository.
            layer = entry if isinstance(entry, Layer) else self._repository.load_layer(entry.name)
            # A rerun from a stored model does not record the reference, and so would escape its access rule.
            fallback = self._manifest.portal_datasets.has_public_inputs(entry) and annotator.find_hook(FallbackInputs)
            if fallback and (fallback_inputs := fallback.get_inputs(layer)):
                return values | dict(fallback_inputs)
        raise InputError(
            t"The input {ParameterRef(missing_keys[0])} of the layer {entry.name!r} is no longer available. "
            t"Run {AnalysisRef(entry.annotator)} again."
        )

    def _find_recorded_resource(self, kind: str, recorded_name: str) -> Any:
        """Return the resource or library that `recorded_name` ("name" or "name (hash)") refers to, or None."""
        if kind == "reference":
            return self._resources.find_recorded_reference(recorded_name)
        with suppress(InputError):
            name = recorded_name.rpartition(" (")[0] or recorded_name
            resource = self._resources.resolve_resource(kind, name, remote=True)
            return None if isinstance(resource, str) and resource != recorded_name else resource
        return None
