"""The installed annotators. Built-in and third-party annotators are both found through entry points."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from cellplasticity.contract import Annotator
from cellplasticity.contract.hooks import ColumnRecogniser, Hook, Route, SurvivesSubset
from cellplasticity.errors import NotFoundError, PlasticityWarning, format_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cellplasticity.contract.layer import LayerEntry

ENTRY_POINT_GROUP = "cellplasticity.annotators"


@cache
def load_annotators() -> dict[str, Annotator]:
    """Return all annotators by name. One that fails to load is skipped with a warning."""
    annotators: dict[str, Annotator] = {}
    # Built-in annotators load first, so that another package cannot take their names.
    sorted_entry_points = sorted(
        entry_points(group=ENTRY_POINT_GROUP), key=lambda point: not point.module.startswith("cellplasticity.")
    )
    for entry_point in sorted_entry_points:
        try:
            annotator = entry_point.load()
            if not isinstance(annotator, Annotator):
                raise TypeError(f"{entry_point.value} is not an Annotator")
            route_names = {
                route.name
                for other_annotator in annotators.values()
                if other_annotator is not annotator
                for route in other_annotator.get_hooks(Route)
            }
            if duplicate_routes := route_names & {route.name for route in annotator.get_hooks(Route)}:
                raise ValueError(f"the route {format_names(duplicate_routes)} is taken")
            if annotators.setdefault(annotator.name, annotator) is not annotator:
                raise ValueError(f"the name {annotator.name!r} is taken")
        except Exception as error:  # a broken package must not disable the other annotators
            message = f"The annotator {entry_point.name!r} was not loaded: {error}"
            warnings.warn(message, PlasticityWarning, stacklevel=2)
    return annotators


def list_hooks[HookType: Hook](hook_type: type[HookType]) -> list[HookType]:
    """Return the hooks of `hook_type` of all installed annotators."""
    return [hook for annotator in load_annotators().values() for hook in annotator.get_hooks(hook_type)]


def get_column_recognisers() -> list[Callable[[set[str]], Mapping[str, str]]]:
    return [hook.find_columns for hook in list_hooks(ColumnRecogniser)]


def has_subset_support(name: str) -> bool:
    """Return whether the annotator `name` is installed and declares `SurvivesSubset`."""
    annotator = load_annotators().get(name)
    return annotator is not None and annotator.find_hook(SurvivesSubset) is not None


def get_annotator(name: str) -> Annotator:
    if name not in load_annotators():
        raise NotFoundError(f"There is no annotator {name!r}. There are {format_names(load_annotators(), 40)}.")
    return load_annotators()[name]


def get_figure_function(layer: LayerEntry, figure: str) -> Callable[..., Figure]:
    module = get_annotator(layer.annotator).figures
    if module is None or figure not in layer.figures:
        raise NotFoundError(f"The layer {layer.name!r} has no figure {figure!r}. It has {format_names(layer.figures)}.")
    return getattr(import_module(module), figure)
