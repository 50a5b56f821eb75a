"""The report's section for one layer. It uses only the annotator contract, so it works for any annotator."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cellplasticity.contract.layer import Layer
from cellplasticity.engine.registry import get_figure_function
from cellplasticity.engine.subsets import recount_layer
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError, PlasticityWarning
from cellplasticity.plotting.render import render_figure
from cellplasticity.plotting.style import MESSAGE_FIGURE_ID
from cellplasticity.presentation.descriptions import describe_finding, describe_methods, get_guide, list_settings
from cellplasticity.presentation.rendering import render_description, render_for_panel
from cellplasticity.report.tables import ReportTable, build_report_table, flatten_values

_DOTS_PER_INCH = 130
_STALE_WARNINGS = {
    "dataset": "Out of date: the dataset has changed since this layer was made. Its tables describe the earlier "
    "data, and its figures are left out.",
    "refit": "Out of date: a layer that this one builds on has since been replaced or deleted. It describes the "
    "earlier one.",
}
_INCOMPLETE_WARNING = "Unfinished: this is an early result of a job that did not end."


@dataclass(frozen=True)
class ReportFigure:
    """A figure as SVG. If drawing failed, `svg` is None and `caption` gives the reason."""

    title: str
    caption: str
    svg: bytes | None = None


@dataclass(frozen=True)
class ReportSection:
    """The values that the template shows for one layer."""

    name: str
    annotator: str
    title: str
    finding: str
    methods: str
    references: Sequence[str]
    created: str
    warnings: list[str]
    cautions: list[str]
    details: list[str]
    settings: list[tuple[str, str]]
    figures: list[ReportFigure]
    tables: list[ReportTable]
    parameters: list[tuple[str, str]]
    info: list[tuple[str, str]]
    provenance: list[tuple[str, str]]


def build_section(workspace: Workspace, name: str, on_figure: Callable[[], None]) -> ReportSection:
    """Build the section of the layer `name`, calling `on_figure` before each figure is drawn."""
    layer = recount_layer(workspace.repository, workspace.repository.load_layer(name))
    guide, finding = get_guide(layer.annotator), describe_finding(layer)
    figures = []
    if layer.stale != "dataset":
        for figure_name in sorted(layer.figures, key=lambda figure_name: figure_name != finding.figure):
            on_figure()
            figures.append(build_figure(workspace, layer, figure_name))
    provenance = {
        "layer id": layer.id,
        "made by": layer.owner,
        "builds on": list(layer.dependencies),
        "input fingerprint": layer.provenance.get("fingerprint"),
        "versions": [f"{package} {version}" for package, version in layer.provenance.get("versions", {}).items()],
    }
    inferred_values = {
        key: f"{value} (found)" for key, value in layer.provenance["found"].items() if layer.parameters.get(key) is None
    }
    return ReportSection(
        name=name,
        annotator=layer.annotator,
        title=guide.title,
        finding=finding.sentence,
        methods=describe_methods(layer),
        references=guide.references(layer) if callable(guide.references) else guide.references,
        created=layer.created[:16].replace("T", " "),
        warnings=list_warnings(layer),
        cautions=[render_for_panel(note, layer.annotator) for note in layer.notes if note.level == "caution"],
        details=[render_for_panel(note, layer.annotator) for note in layer.notes if note.level != "caution"],
        settings=list_settings(layer),
        figures=figures,
        tables=[build_report_table(layer, table_name, table) for table_name, table in layer.tables.items()],
        parameters=list(flatten_values(layer.parameters | inferred_values)),
        info=list(flatten_values(layer.info)),
        provenance=list(flatten_values(provenance)),
    )


def list_warnings(layer: Layer) -> list[str]:
    """Return a sentence for each reason why `layer` is out of date or unfinished."""
    return ([_STALE_WARNINGS[layer.stale]] if layer.stale else []) + [_INCOMPLETE_WARNING] * (not layer.complete)


def build_figure(workspace: Workspace, layer: Layer, figure_name: str) -> ReportFigure:
    """Draw one figure. Its caption is the first paragraph of its function's docstring, unless it has no data."""
    title = layer.figures[figure_name]
    try:
        figure = workspace.draw_layer_figure(layer, figure_name)
        svg = render_figure(figure, "svg", dpi=_DOTS_PER_INCH)
    except InputError as error:
        return ReportFigure(title, f"Not drawn. {render_for_panel(error.message, layer.annotator)}")
    except Exception as error:  # a bug in one annotator must not abort the report
        message = f"The figure {figure_name!r} of the layer {layer.name!r} failed: {error!r}"
        warnings.warn(message, PlasticityWarning, stacklevel=2)
        return ReportFigure(title, f"Not drawn: the annotator failed with a {type(error).__name__}.")
    if figure.get_gid() == MESSAGE_FIGURE_ID:
        return ReportFigure(title, "", svg)
    caption = (inspect.getdoc(get_figure_function(layer, figure_name)) or "").partition("\n\n")[0]
    return ReportFigure(title, render_description(caption, layer.annotator), svg)
