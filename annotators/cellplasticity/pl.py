"""Every annotator's figures: `cp.pl.phc(adata)`, `cp.pl.bias(layer, save="bias.svg")`, `cp.pl.available(path)`.

Each function takes an AnnData, a layer or the path of an .h5ad file, and returns a matplotlib Figure.
"""

import inspect
import os
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cellplasticity.api import Data, open_layer_workspace, open_workspace_for_reading
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.engine.registry import load_annotators
from cellplasticity.engine.subsets import recount_layer
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError, NotFoundError, format_names
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.plotting.render import render_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["available", "figure"]


def available(source: Data | Layer) -> pd.DataFrame:
    """List the figures that can be drawn: one row for each layer and figure, with its title."""
    entries = [source] if isinstance(source, Layer) else open_workspace_for_reading(source).repository.list_layers()
    current_entries = [entry for entry in entries if entry.stale != "dataset"]
    rows = [(entry.name, name, title) for entry in current_entries for name, title in entry.figures.items()]
    return pd.DataFrame(rows, columns=["layer", "figure", "title"])


def figure(
    source: Data | Layer,
    name: str,
    /,
    *,
    layer: str | None = None,
    save: str | os.PathLike[str] | None = None,
    dpi: int = 200,
    **options: Any,
) -> Figure:
    """Draw the figure `name`. `layer` chooses among layers that have it; `save` is an .svg, .png or .pdf file."""
    text_options = {option: _format_option(value) for option, value in options.items() if value is not None}
    if isinstance(source, Layer) and layer in (None, source.name):
        drawn_figure = open_layer_workspace(source).draw_layer_figure(source, name, **text_options)
    else:
        workspace = open_workspace_for_reading(source.dataset if isinstance(source, Layer) else source)
        stored_layer = workspace.repository.load_current_layer(layer or _find_layer_with_figure(workspace, name))
        drawn_figure = workspace.draw_layer_figure(
            recount_layer(workspace.repository, stored_layer), name, **text_options
        )
    if save is not None:
        path = Path(save).expanduser()
        image = render_figure(drawn_figure, path.suffix.lower().removeprefix("."), dpi=dpi)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(image)
    return drawn_figure


def _find_layer_with_figure(workspace: Workspace, figure_name: str) -> str:
    """Return the name of the only layer that has the figure, or of the main layer if several have it."""
    entries = workspace.repository.get_entries()
    layer_names = [layer for layer, entry in entries.items() if figure_name in entry.figures]
    if not layer_names:
        alternatives = format_names(dict.fromkeys(name for entry in entries.values() for name in entry.figures), 40)
        raise NotFoundError(f"No layer has a figure {figure_name!r}. Run its annotator first, or draw: {alternatives}.")
    if len(layer_names) > 1 and MAIN_LAYER not in layer_names:
        raise InputError(
            f"The layers {format_names(layer_names)} each have a figure {figure_name!r}. Choose one with layer=."
        )
    return MAIN_LAYER if MAIN_LAYER in layer_names else layer_names[0]


def _format_option(value: Any) -> str:
    """Convert an option to text, which is how figure functions receive it from the panel."""
    return ", ".join(map(str, value)) if pd.api.types.is_list_like(value) else str(value)


def _iter_figure_functions() -> Iterator[tuple[str, Callable[..., Any]]]:
    """Yield the name and function of each figure of each annotator."""
    for annotator in load_annotators().values():
        if not annotator.figures:
            continue
        module = import_module(annotator.figures)
        for name, function in inspect.getmembers(module, inspect.isfunction):
            is_exported = function.__module__.startswith(annotator.figures) or name in getattr(module, "__all__", ())
            # A figure module may also have public helpers, which return something other than a Figure.
            if is_exported and name[0] != "_" and "Figure" in str(function.__annotations__.get("return", "Figure")):
                yield name, function


def list_figure_options() -> dict[str, list[str]]:
    """Return the option names of each figure: their union, if several annotators have a figure of that name."""
    options: dict[str, list[str]] = {}
    for name, figure_function in _iter_figure_functions():
        option_names = list(inspect.signature(figure_function).parameters)[2:]
        options[name] = list(dict.fromkeys([*options.get(name, ()), *option_names]))
    return options


@cache
def __getattr__(name: str) -> Callable[..., Figure]:
    candidates = () if name.startswith("_") else _iter_figure_functions()
    figure_function = next((function for figure_name, function in candidates if figure_name == name), None)
    if figure_function is None:
        raise AttributeError(f"No annotator draws a figure {name!r}. cp.pl.available(adata) lists the figures.")

    def draw_figure(source: Data | Layer, /, **options: Any) -> Figure:
        return figure(source, name, **options)

    option_names = [*list_figure_options()[name], "layer", "save", "dpi"]
    draw_figure.__name__ = draw_figure.__qualname__ = name
    draw_figure.__doc__ = f"{inspect.getdoc(figure_function) or ''}\n\nOptions: {', '.join(option_names)}."
    return draw_figure


def __dir__() -> list[str]:
    return sorted({*__all__, *list_figure_options()})
