"""The subcommands of `cellplasticity review` for Cell Ontology terms and the portals' checklists."""

from pathlib import Path
from typing import get_args

import click

from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity.export.schema_fields import Schema
from cellplasticity_plugin.cli import curation_options as options
from cellplasticity_plugin.cli.terminal import print_message, print_table, sanitize_text

output_option = click.option("-o", "--output", type=click.Path(path_type=Path), help="Also write the table as CSV.")


@click.command("confirm")
@click.argument("dataset")
@click.argument("assignments", nargs=-1, required=True, metavar="LABEL=TERM...")
@click.option("--curator", help="A name in DATASET_annotations/. By default, this account's.")
@options.column_option
@options.label_key_option
@options.ontology_option
def confirm_terms(
    dataset: str,
    assignments: tuple[str, ...],
    curator: str | None,
    column: str,
    label_key: str | None,
    ontology: Path | None,
) -> None:
    """Confirm each LABEL's Cell Ontology TERM, given by id or name. An empty TERM withdraws it."""
    from cellplasticity.curation.annotation_directory import AnnotationDirectory
    from cellplasticity.engine.workspace import Workspace

    if malformed := [assignment for assignment in assignments if "=" not in assignment]:
        raise click.UsageError(f"{malformed[0]!r} is not LABEL=TERM, as in 'B cells=CL:0000236'.")
    workspace, directory = Workspace.open(dataset), AnnotationDirectory(dataset)
    curator = curator or directory.acquire_login_file()
    curators = (curator,) if curator in directory.list_names() else ()
    labels = options.read_curated_labels(workspace, dataset, column, curators, "original", label_key)
    terms = {label.strip(): term for label, _, term in (assignment.rpartition("=") for assignment in assignments)}
    labels.to_terms(workspace, ontology).save_records(curator, terms)
    print_message(f"Saved in {directory.get_metadata_path(curator)}.")


@click.command("terms")
@click.argument("dataset")
@options.column_option
@options.curators_option
@options.resolve_option
@options.label_key_option
@options.ontology_option
@output_option
def print_terms(
    dataset: str,
    column: str,
    curators: tuple[str, ...],
    resolve: MergeRule,
    label_key: str | None,
    ontology: Path | None,
    output: Path | None,
) -> None:
    """List each label's term, and whether a curator confirmed it or the file has it."""
    from cellplasticity.engine.workspace import Workspace

    workspace = Workspace.open(dataset)
    labels = options.read_curated_labels(workspace, dataset, column, curators, resolve, label_key)
    terms = labels.to_terms(workspace, ontology)
    print_table(table := terms.to_table())
    for problem in terms.problems.values():
        print_message(problem)
    if output:
        options.write_csv(table, output, dataset)


@click.command("levels")
@click.argument("dataset")
@click.option("--label-key", metavar="COLUMN", help="The labels to group. By default, the cell types.")
@options.curators_option
@options.resolve_option
@options.ontology_option
def derive_levels(
    dataset: str, label_key: str | None, curators: tuple[str, ...], resolve: MergeRule, ontology: Path | None
) -> None:
    """Group the labels by their confirmed terms, as columns of the layer `ontology` for annotate's --broad-keys."""
    from cellplasticity.curation.terms import LabelTerms
    from cellplasticity.engine.workspace import Workspace

    workspace = Workspace.open(dataset)
    terms = LabelTerms.from_column(workspace, label_key, curators=curators, rule=resolve, ontology_path=ontology)
    term_ids = {label: term.id for label, term in terms.require_valid_terms().items()}
    values = {"label_key": terms.label_key, "terms": term_ids, "source": terms.ontology_path}
    layer = workspace.run_request(workspace.plan_request("ontology", values))
    if "levels" not in layer.tables:
        raise click.UsageError("No confirmed terms share a broader type that others lack, so there are no levels.")
    print_table(layer.table("levels").rename(columns=layer.columns))


@click.command("compare")
@click.argument("dataset")
@click.option("--reference", help="The other study's file, for its terms, unless the manifest names it.")
@click.option("--layer", default=MAIN_LAYER, show_default=True, help="The annotate layer that has that reference.")
@click.option("--label-key", metavar="COLUMN", help="This study's labels. By default, those of that layer.")
@options.ontology_option
@output_option
def print_comparison(
    dataset: str, reference: str | None, layer: str, label_key: str | None, ontology: Path | None, output: Path | None
) -> None:
    """List each label as the same as, broader or narrower than the reference's types, or new."""
    from cellplasticity.api import compare_labels

    print_table(table := compare_labels(dataset, reference, layer=layer, label_key=label_key, source=ontology))
    if output:
        options.write_csv(table, output, dataset)


@click.command("checklist")
@click.argument("dataset")
@click.option("--schema", type=click.Choice(get_args(Schema)), required=True, help="The portal to submit to.")
@options.column_option
@options.curators_option
@options.resolve_option
@options.label_key_option
@options.fields_option
@options.gene_ids_option
@options.cap_terms_option
@options.ontology_option
def print_checklist(
    dataset: str,
    schema: Schema,
    column: str,
    curators: tuple[str, ...],
    resolve: MergeRule,
    label_key: str | None,
    fields: Path | None,
    gene_ids: Path | None,
    cap_terms: Path | None,
    ontology: Path | None,
) -> None:
    """List what CELLxGENE or CAP requires, and what is missing or invalid. The exit status is 1 if anything is."""
    from cellplasticity.engine.workspace import Workspace
    from cellplasticity.export.annotated_dataset import SchemaOptions
    from cellplasticity.export.field_values import read_fields_file

    workspace, sources = Workspace.open(dataset), read_fields_file(fields) if fields else {}
    schema_options = SchemaOptions(schema, cap_terms=cap_terms, fields=sources, gene_ids=gene_ids)
    labels = options.read_curated_labels(workspace, dataset, column, curators, resolve, label_key)
    checklist = schema_options.build_submission(
        schema_options.apply_table(labels.to_terms(workspace, ontology))
    ).checklist
    for item in checklist:
        click.echo(sanitize_text(f"{item.status:8} {item.name:28} {item.detail}".rstrip()))
    if any(item.status != "ok" for item in checklist):
        raise click.exceptions.Exit(1)


COMMANDS = (confirm_terms, print_terms, derive_levels, print_comparison, print_checklist)
