"""Calling an annotator's figure functions."""

from collections.abc import Mapping
from inspect import signature
from textwrap import fill
from typing import TYPE_CHECKING, TypedDict

from cellplasticity.contract.layer import STALENESS_MESSAGES, Layer
from cellplasticity.contract.names import CHANGE_SUMMARY_KEY
from cellplasticity.engine.layer_data import build_layer_dataset
from cellplasticity.engine.registry import get_figure_function
from cellplasticity.errors import InputError, format_names
from cellplasticity.storage.layer_repository import LayerRepository

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHARACTERS_PER_INCH = 19


class _SimulationInfo(TypedDict, total=False):
    what_changed: str


def draw_layer_figure(
    repository: LayerRepository, layer: Layer, figure_name: str, options: Mapping[str, str]
) -> Figure:
    """Draw a figure of `layer`, labelled with the simulated change and the staleness, if any."""
    figure_function = get_figure_function(layer, figure_name)
    parameters = signature(figure_function).parameters
    option_names = list(parameters)[2:]
    accepts_any_option = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if not accepts_any_option and (unknown_options := [option for option in options if option not in option_names]):
        raise InputError(
            f"The figure {figure_name!r} has no option {format_names(unknown_options)}. "
            f"It has {format_names(option_names)}."
        )
    figure = figure_function(layer, build_layer_dataset(repository, layer), **options)
    _add_labels(figure, layer)
    return figure


def _add_labels(figure: Figure, layer: Layer[_SimulationInfo]) -> None:
    if summary := layer.info.get(CHANGE_SUMMARY_KEY):
        width = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
        figure.text(0, -0.01, fill(summary, width), size=7, color="dimgray", va="top", parse_math=False)
    if layer.stale:
        label = f"Out of date. {STALENESS_MESSAGES[layer.stale]}"
        figure.text(0, 1.02, label, color="firebrick", weight="bold", va="bottom", gid="stale")
