"""`cellplasticity schema`."""

import json

import click

from cellplasticity.engine.manifest import build_manifest_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a manifest, with every installed annotator."""
    click.echo(json.dumps(build_manifest_schema(), indent=1, ensure_ascii=False))
