"""The values of an annotate run that continues an earlier one with other labels."""

from contextlib import suppress
from typing import Any

from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.engine.design_inheritance import find_current_design
from cellplasticity.engine.execution import hash_manifest_defaults
from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.parameter_resolution import ParameterResolver
from cellplasticity.engine.planning import Planner
from cellplasticity.errors import InputError
from cellplasticity.parameters import DesignParameters, Parameters
from cellplasticity.storage.anndata_store import load_embedded_layer
from cellplasticity.storage.layer_repository import LayerRepository

# The parameters of annotate that say where its types come from, which new labels replace.
TYPE_SOURCE_KEYS = ("label_key", "reference", "probabilities", "types")
# The parameters that refer to the earlier types, and are inherited only if they suit the new ones.
_TYPE_DEPENDENT_KEYS = ("broad_keys", "pairs")


def build_annotate_values(repository: LayerRepository, manifest: Manifest, labels_layer: Layer) -> dict[str, Any]:
    """Return annotate's values for training on `labels_layer`, which need not be stored yet.

    Raise InputError if annotate would reject the labels.
    """
    column, values = labels_layer.columns[""], _restore_settings(repository, manifest)
    values |= {key: value for key in ("matrix", "gene_key") if (value := labels_layer.parameters[key])}
    optional_values = {key: values.pop(key) for key in _TYPE_DEPENDENT_KEYS if key in values}
    values["label_key"] = column
    if _depends_on_main_layer(repository, labels_layer):
        # The labels rename that layer's calls, so it cannot be replaced.
        values["name"] = f"{labels_layer.name}_types"
    preview = repository.with_data(repository.data.with_columns({column: labels_layer.values[column]}))
    planner = Planner(preview, manifest)
    planner.plan_request(MAIN_LAYER, values | {"overwrite": True})
    for key, value in optional_values.items():
        with suppress(InputError):
            planner.plan_request(MAIN_LAYER, values | {key: value, "overwrite": True})
            values[key] = value
    return values


def _depends_on_main_layer(repository: LayerRepository, entry: LayerEntry) -> bool:
    bases = repository.list_base_entries(entry)
    return any(base.name == MAIN_LAYER or _depends_on_main_layer(repository, base) for base in bases)


def _restore_settings(repository: LayerRepository, manifest: Manifest) -> dict[str, Any]:
    """Return the default annotate layer's values or, if it is missing or the manifest has changed, the design."""
    entries = repository.get_entries()
    entry = entries.get(MAIN_LAYER) or load_embedded_layer(repository.data, MAIN_LAYER)
    manifest_values = manifest.get_defaults(MAIN_LAYER)
    if entry and (not manifest_values or entry.provenance["manifest"] == hash_manifest_defaults(manifest, MAIN_LAYER)):
        return ParameterResolver(repository, manifest).restore_values(entry, TYPE_SOURCE_KEYS)
    design = find_current_design(entries, None, manifest_values)
    design_keys = DesignParameters.model_fields.keys() - Parameters.model_fields.keys()
    return {key: design[key] for key in design_keys if key in design}
