"""`cellplasticity layers`."""

import json
from typing import TYPE_CHECKING

import click

from cellplasticity_plugin.cli.layer_output import print_layer_json
from cellplasticity_plugin.cli.terminal import TerminalProgress, print_message, print_table

if TYPE_CHECKING:
    from cellplasticity.contract.layer import LayerEntry

_STATE_BY_STALE_REASON = {
    "dataset": "stale: the dataset changed",
    "refit": "stale: a dependency changed",
    None: "current",
}


@click.command("layers")
@click.argument("dataset")
@click.argument("name", required=False)
@click.option("--table", metavar="TABLE", help="Print this table of the layer as CSV.")
@click.option("--show/--hide", "shown", default=None, help="List the layer's columns in the viewer, or not.")
@click.option("--delete", is_flag=True, help="Delete the layer.")
@click.option("--rerun", is_flag=True, help="Make the layer again, with the settings that it was given.")
@click.option("--json", "as_json", is_flag=True, help="Print the list of layers, or the result of --rerun, as JSON.")
def command(
    dataset: str, name: str | None, table: str | None, shown: bool | None, delete: bool, rerun: bool, as_json: bool
) -> None:
    """List the layers stored for DATASET, or describe or act on the one called NAME."""
    from cellplasticity.contract.layer import STALENESS_MESSAGES
    from cellplasticity.engine.manifest import Manifest
    from cellplasticity.engine.workspace import Workspace
    from cellplasticity.export.tables import to_csv

    n_actions = (table is not None) + (shown is not None) + delete + rerun
    if n_actions > (name is not None):
        raise click.UsageError("Give a layer's NAME and one of --table, --show, --hide, --rerun and --delete.")
    if as_json and n_actions > rerun:
        raise click.UsageError("--json goes with a list of layers or with --rerun.")
    workspace = Workspace.open(dataset, None if rerun else Manifest())
    if name is None:
        _print_layers(workspace.repository.list_layers(), as_json)
    elif table is not None:
        if (layer := workspace.repository.load_layer(name)).stale:
            click.echo(f"Warning: This layer is out of date. {STALENESS_MESSAGES[layer.stale]} See --rerun.", err=True)
        click.echo(to_csv(layer.table(table)), nl=False)
    elif rerun:
        with TerminalProgress() as progress:
            layer = workspace.run_request(workspace.plan_rerun(name), progress=progress)
        if as_json:
            print_layer_json(workspace, layer)
        else:
            print_message(f"The layer {layer.name!r} is up to date.")
    elif shown is not None:
        workspace.repository.set_visibility(name, shown)
    elif delete:
        workspace.repository.delete_layer(name)
        print_message(f"Deleted {name!r}.")
    else:
        workspace.repository.get_entry(name)  # Raises NotFoundError for an unknown name.
        entry = next(entry for entry in workspace.repository.list_layers() if entry.name == name)
        click.echo(json.dumps(entry.to_record(), indent=2))


def _print_layers(entries: list[LayerEntry], as_json: bool) -> None:
    import pandas as pd

    if as_json:
        click.echo(json.dumps([entry.to_record() for entry in entries], indent=2))
        return
    rows = [
        {
            "layer": entry.name,
            "annotator": entry.annotator,
            "made (UTC)": entry.created[:16].replace("T", " "),
            "by": entry.provenance["user"] or "",
            "state": _format_state(entry),
            "shown": "yes" if entry.shown else "no",
        }
        for entry in entries
    ]
    print_table(pd.DataFrame(rows))


def _format_state(entry: LayerEntry) -> str:
    if not entry.complete:
        return "unfinished"
    return "replaced by a later run" if entry.is_replaced and not entry.stale else _STATE_BY_STALE_REASON[entry.stale]
