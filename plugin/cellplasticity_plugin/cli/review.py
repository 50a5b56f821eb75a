"""`cellplasticity review`: the Review tab's operations on the command line."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity_plugin.cli import curation_options, review_terms
from cellplasticity_plugin.cli.terminal import TerminalProgress, print_table

if TYPE_CHECKING:
    from cellplasticity.engine.workspace import Workspace

MAX_PRINTED_ROWS = 30
dataset_argument = click.argument("dataset")
output_option = click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Also write CSV, with a row for each cell."
)


def _open_workspace(path: str) -> Workspace:
    from cellplasticity.engine.workspace import Workspace

    return Workspace.open(path)


@click.group("review", commands=review_terms.COMMANDS)
def command() -> None:
    """List the cells to review, curators' disagreements and decisions, confirm terms, or refit."""


@command.command("groups")
@dataset_argument
@click.option("--layer", default=MAIN_LAYER, show_default=True, help="The annotate layer to review.")
@output_option
def print_groups(dataset: str, layer: str, output: Path | None) -> None:
    """List the groups of cells that are at odds with their label, unknown or hybrid, worst first."""
    from cellplasticity.curation.review import Review

    workspace = _open_workspace(dataset)
    annotate_layer = workspace.repository.load_current_layer(layer)
    review = Review(annotate_layer, workspace.get_dataset(annotate_layer))
    print_table(review.table, MAX_PRINTED_ROWS)
    if output:
        curation_options.write_csv(review.list_cells(), output, dataset)


@command.command("disagreements")
@dataset_argument
@curation_options.column_option
@curation_options.curators_option
@output_option
def print_disagreements(dataset: str, column: str, curators: tuple[str, ...], output: Path | None) -> None:
    """List the cells that curators label differently."""
    from cellplasticity.curation.annotation_directory import read_curator_labels
    from cellplasticity.curation.merging import build_disagreement_tables

    repository = _open_workspace(dataset).repository
    curator_labels = read_curator_labels(dataset, column, repository, curators)
    by_group, by_cell = build_disagreement_tables(curator_labels, repository.data.cell_names)
    print_table(by_group, MAX_PRINTED_ROWS)
    if output:
        curation_options.write_csv(by_cell, output, dataset)


@command.command("decisions")
@dataset_argument
@output_option
def print_decisions(dataset: str, output: Path | None) -> None:
    """List who decided what, when, and on which layer's evidence."""
    from cellplasticity.curation.decisions import list_decisions

    workspace = _open_workspace(dataset)
    print_table(list_decisions(workspace).drop(columns="layer_id").fillna(""))
    if output:
        curation_options.write_csv(list_decisions(workspace, with_cells=True), output, dataset)


@command.command("refit")
@dataset_argument
@curation_options.column_option
@curation_options.curators_option
@curation_options.resolve_option
@click.option("--baseline", help="The layer whose settings and labels are kept. By default, the one last reviewed.")
@click.option("--name", default="refit", show_default=True, help="The new layer's name.")
@click.option("--overwrite", is_flag=True, help="Replace a layer of that name.")
def run_refit(
    dataset: str,
    column: str,
    curators: tuple[str, ...],
    resolve: MergeRule,
    baseline: str | None,
    name: str,
    overwrite: bool,
) -> None:
    """Train again on curated labels, as a new layer beside the old one, and print what changed."""
    from cellplasticity.curation.annotation_directory import read_curator_labels
    from cellplasticity.curation.changes import compare_layers
    from cellplasticity.curation.refit import Refit, find_reviewed_layer

    workspace = _open_workspace(dataset)
    reviewed_layer = None if baseline else find_reviewed_layer(workspace, column)
    baseline_layer = reviewed_layer or workspace.repository.load_current_layer(baseline or MAIN_LAYER)
    baseline_layer.require_annotator(MAIN_LAYER)
    # Tables load lazily, and the refit may overwrite this layer, so load the table now.
    baseline_layer.table("phc")
    curator_labels = read_curator_labels(dataset, column, workspace.repository, curators)
    plan = Refit(workspace, curator_labels, column, resolve, baseline_layer, name, overwrite)
    plan.validate()
    with TerminalProgress() as progress:
        refit_layer = plan.run(progress)
    for table in vars(compare_layers(baseline_layer, refit_layer)).values():
        print_table(table, MAX_PRINTED_ROWS // 3)
        click.echo()
