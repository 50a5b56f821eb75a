"""The subcommand generated for each annotator."""

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cellplasticity.contract import Annotator
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity_plugin.cli.layer_output import print_layer_json, print_layer_summary
from cellplasticity_plugin.cli.options import build_parameter_options
from cellplasticity_plugin.cli.terminal import TerminalProgress, print_message

if TYPE_CHECKING:
    from cellplasticity.contract.layer import Layer
    from cellplasticity.engine.workspace import Workspace


def build_annotator_command(annotator: Annotator) -> click.Command:
    def run_annotator(dataset: str, output: Path | None, manifest: Path | None, as_json: bool, **values: Any) -> None:
        # Imported here so that --help does not import anndata.
        from cellplasticity.engine.workspace import Workspace
        from cellplasticity.export.h5ad import validate_destination, write_annotated_copy

        workspace = Workspace.open(dataset, manifest)
        request = workspace.plan_request(annotator.name, values)
        if output:
            validate_destination(workspace.data, output, request.parameters.overwrite)
        # An annotator's own prints must not end up in the JSON.
        with TerminalProgress() as progress, redirect_stdout(sys.stderr) if as_json else nullcontext():
            layer = workspace.run_request(request, progress=progress)
        created_layers = (
            [layer, workspace.repository.load_layer(MAIN_LAYER)] if request.triggers_annotation else [layer]
        )
        if output:
            copied_layers = _collect_with_dependencies(workspace, created_layers[-1])
            write_annotated_copy(workspace.data, copied_layers, output, overwrite=request.parameters.overwrite)
        if as_json:
            print_layer_json(workspace, layer, created_layers[-1] if request.triggers_annotation else None, output)
            return
        print_layer_summary(layer)
        for other_layer in created_layers[1:]:
            click.echo()
            print_layer_summary(other_layer)
        copy_suffix = f" and {output}" if output else ""
        print_message(f"The layer {layer.name!r} is in {workspace.store.directory}{copy_suffix}")

    file_type = click.Path(dir_okay=False, path_type=Path)
    return click.Command(
        annotator.name,
        callback=run_annotator,
        help=f"{annotator.summary}\n\nThe layer is stored beside DATASET, which is never written.",
        params=[
            click.Argument(["dataset"]),
            click.Option(["-o", "--output"], type=file_type, help="Also write an annotated copy to this .h5ad file."),
            *build_parameter_options(annotator.parameters),
            click.Option(["--manifest"], type=file_type, help="A manifest to use in place of the folder's."),
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object."),
        ],
    )


def _collect_with_dependencies(workspace: Workspace, layer: Layer) -> list[Layer]:
    """Return `layer` preceded by its transitive dependencies, which an annotated copy needs for further analysis."""
    dependencies = {
        dependency.name: dependency
        for base in workspace.repository.load_base_layers(layer)
        for dependency in _collect_with_dependencies(workspace, base)
    }
    return [*dependencies.values(), layer]
