"""Cell type probabilities, fate bias and hybrid cells. Every annotator is a function here, as `annotate` is."""

from importlib import import_module, metadata, util
from pkgutil import resolve_name
from typing import Any

from cellplasticity.errors import InputError, PlasticityWarning
from cellplasticity.io.filesystem.numba_cache import ensure_numba_cache

ensure_numba_cache()

# Imported on first use, so that the command line starts quickly. `make stubs` declares them for type checkers.
_LAZY_ATTRIBUTES = {
    **{name: f"cellplasticity.api:{name}" for name in ("fit", "get_column", "get_layer", "layers", "rerun")},
    **{name: f"cellplasticity.api:{name}" for name in ("compare_labels", "confirm_terms", "get_terms")},
    "Layer": "cellplasticity.contract.layer:Layer",
    "Model": "cellplasticity.models.model:Model",
    "Workspace": "cellplasticity.engine.workspace:Workspace",
    "load_model": "cellplasticity.models.loading:load_model",
    "prepare": "cellplasticity.preprocessing.prepare:prepare",
    "pl": "cellplasticity.pl",
}

__all__ = ["InputError", "PlasticityWarning"]


def _load_annotators() -> dict[str, Any]:
    return import_module("cellplasticity.engine.registry").load_annotators()


def __getattr__(name: str) -> Any:
    if name in _LAZY_ATTRIBUTES:
        return resolve_name(_LAZY_ATTRIBUTES[name])
    if name == "__version__":
        return metadata.version("cellplasticity")
    # `from cellplasticity import plotting` calls this first, possibly while annotators load, so skip submodules.
    if (
        name.isidentifier()
        and name[0] != "_"
        and not util.find_spec(f"cellplasticity.{name}")
        and name in _load_annotators()
    ):
        return import_module("cellplasticity.api").build_annotator_function(_load_annotators()[name])
    raise AttributeError(f"module 'cellplasticity' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_LAZY_ATTRIBUTES, *_load_annotators()])
