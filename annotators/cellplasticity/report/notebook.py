"""A layer's display in a notebook: its finding, cautions, main figure and main table."""

from cellplasticity.api import open_layer_workspace
from cellplasticity.contract.layer import Layer
from cellplasticity.errors import InputError
from cellplasticity.presentation.descriptions import describe_finding, describe_methods, get_guide
from cellplasticity.presentation.tables import get_main_table_name, sort_by_relevance
from cellplasticity.report.sections import ReportFigure, build_figure, list_warnings
from cellplasticity.report.tables import ReportTable, build_report_table
from cellplasticity.report.templating import render_template

_MAX_ROWS = 10


def render_layer(layer: Layer) -> str:
    """Return the HTML fragment that `Layer._repr_html_` displays."""
    finding, table_name = describe_finding(layer), get_main_table_name(layer)
    return render_template(
        "layer.html",
        layer=layer,
        title=get_guide(layer.annotator).title,
        warnings=list_warnings(layer),
        finding=finding.sentence,
        cautions=[note for note in layer.notes if note.level == "caution"],
        figure=finding.figure and _build_main_figure(layer, finding.figure),
        table=table_name and _build_main_table(layer, table_name),
        methods=describe_methods(layer),
    )


def _build_main_table(layer: Layer, table_name: str) -> ReportTable:
    # `build_report_table` sorts only a table that it truncates.
    table, _ = sort_by_relevance(layer.table(table_name))
    return build_report_table(layer, table_name, table, _MAX_ROWS)


def _build_main_figure(layer: Layer, figure_name: str) -> ReportFigure:
    try:
        return build_figure(open_layer_workspace(layer), layer, figure_name)
    except InputError as error:
        return ReportFigure(layer.figures[figure_name], f"Not drawn. {error}")
