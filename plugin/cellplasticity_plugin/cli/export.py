"""`cellplasticity export`: write layers and curated labels to a new file."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity.export.schema_fields import Schema
from cellplasticity_plugin.cli import curation_options
from cellplasticity_plugin.cli.terminal import print_message


@click.command("export")
@click.argument("dataset")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="The new file: .h5ad, .zarr, .zarr.zip, .csv or .csv.gz.",
)
@click.option("--layers", "--layer", multiple=True, help="Layers by name, or `none`. By default, every current one.")
@click.option("--curated", metavar="COLUMN", help="Add this column of the curators' annotations, and their terms.")
@curation_options.curators_option
@curation_options.resolve_option
@click.option("--as", "renamed", metavar="NAME", help="The curated column's name in the new file.")
@curation_options.label_key_option
@click.option("--schema", type=click.Choice(get_args(Schema)), help="Lay the file out for submission to this portal.")
@curation_options.fields_option
@curation_options.gene_ids_option
@click.option("--cap", is_flag=True, help="Add the Cell Annotation Platform's fields of each label.")
@curation_options.cap_terms_option
@curation_options.ontology_option
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists. The dataset itself never is.")
def command(
    dataset: str,
    output: Path,
    layers: tuple[str, ...],
    curated: str | None,
    curators: tuple[str, ...],
    resolve: MergeRule,
    renamed: str | None,
    label_key: str | None,
    schema: Schema | None,
    fields: Path | None,
    gene_ids: Path | None,
    cap: bool,
    cap_terms: Path | None,
    ontology: Path | None,
    overwrite: bool,
) -> None:
    """Write DATASET's layers, and curated labels, to a copy of it or to a table with a row for each cell."""
    from cellplasticity.curation.annotation_directory import AnnotationDirectory
    from cellplasticity.engine.manifest import Manifest
    from cellplasticity.engine.workspace import Workspace
    from cellplasticity.export.annotated_dataset import SchemaOptions, export_dataset
    from cellplasticity.export.field_values import read_fields_file

    curated = curated or (curation_options.DEFAULT_COLUMN if schema else None)
    if (curators or renamed or label_key) and not curated:
        raise click.UsageError("--curator, --as and --label-key need --curated, the column to export.")
    if (fields or gene_ids) and not schema:
        raise click.UsageError("--fields and --gene-ids need --schema.")
    directory = AnnotationDirectory(dataset)
    directory.validate_path_is_outside(output)
    labels, has_metadata = None, bool(directory.list_metadata_names())
    # The manifest matters only as a source of the ontology, so a broken one must not block other exports.
    workspace = Workspace.open(dataset, None if has_metadata or schema or cap or cap_terms else Manifest())
    if curated:
        labels = curation_options.read_curated_labels(
            workspace, dataset, curated, curators, resolve, label_key, may_be_undecided=has_metadata or bool(schema)
        )
        labels = replace(labels, name=renamed or curated)
    names = [name.strip() for option_value in layers for name in option_value.split(",") if name.strip()]
    layer_names = [] if names == ["none"] else names or None
    options = SchemaOptions(schema, cap, cap_terms, read_fields_file(fields) if fields else {}, gene_ids, ontology)
    notes = export_dataset(workspace, output, layer_names, labels, options, overwrite=overwrite)
    if has_metadata and not curated:
        notes.append(f"To add the curators' labels and terms, give --curated {curation_options.DEFAULT_COLUMN}.")
    for line in (f"Wrote {output}.", *notes):
        print_message(line)
