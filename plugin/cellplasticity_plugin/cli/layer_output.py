"""What a command prints about the layer that it made: a summary for people, or JSON for programs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cellplasticity_plugin.cli.terminal import print_message, print_notes, print_table

if TYPE_CHECKING:
    from cellplasticity.contract.layer import Layer
    from cellplasticity.engine.workspace import Workspace

_PREVIEW_ROWS, _PREVIEW_COLUMNS = 10, 9
_REQUIRED_PREVIEW_COLUMNS = ("separable", "mixed", "p_adjusted", "verdict")


def print_layer_summary(layer: Layer) -> None:
    """Print the layer's finding, the first rows of its main table, and its notes."""
    # Imported here so that --help does not import pandas.
    from cellplasticity.presentation.descriptions import describe_finding
    from cellplasticity.presentation.tables import get_main_table_name, sort_by_relevance

    print_message(describe_finding(layer).sentence)
    if name := get_main_table_name(layer):
        table, _ = sort_by_relevance(layer.table(name))
        click.echo(f"\n{name}:")
        columns = [
            column
            for index, column in enumerate(table)
            if index < _PREVIEW_COLUMNS or column in _REQUIRED_PREVIEW_COLUMNS
        ]
        print_table(table[columns], _PREVIEW_ROWS)
        click.echo(f"\nTables: {', '.join(layer.table_names)}")
        click.echo(f"Read one with: cellplasticity layers DATASET {layer.name} --table TABLE")
    print_notes(layer.notes)


def print_layer_json(
    workspace: Workspace, layer: Layer, annotation: Layer | None = None, output: Path | None = None
) -> None:
    """Print `layer` as one JSON object. `annotation` is the layer that it triggered, and `output` an annotated copy."""
    from cellplasticity.contract.layer import to_json_value

    record = _to_record(layer) | {
        "annotation": annotation and _to_record(annotation),
        "directory": str(workspace.store.directory),
        "output": output and str(output),
    }
    click.echo(json.dumps(to_json_value(record), indent=2))


def _to_record(layer: Layer) -> dict[str, Any]:
    """Return the record that `layers` prints, with the layer's results. A table that is too large has no `rows`."""
    from cellplasticity.presentation.descriptions import describe_finding, describe_methods
    from cellplasticity.presentation.tables import MAX_EMBEDDED_VALUES

    def to_table_record(name: str) -> dict[str, Any]:
        table = layer.table(name)
        is_embedded = table.size <= MAX_EMBEDDED_VALUES
        rows = table.astype(object).where(table.notna(), None).to_dict("records") if is_embedded else None
        return {"n_rows": len(table), "columns": list(table), "rows": rows}

    return layer.to_record() | {
        "finding": describe_finding(layer).sentence,
        "methods": describe_methods(layer),
        "note_records": [note.to_record() for note in layer.notes],
        "info": layer.info,
        "tables": {name: to_table_record(name) for name in layer.table_names},
    }
