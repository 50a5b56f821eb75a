"""The options that select curators' labels and a portal's schema, shared by `export` and `review`."""

from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from cellplasticity.curation.merge_rules import MergeRule

if TYPE_CHECKING:
    import pandas as pd

    from cellplasticity.curation.terms import CuratedLabels
    from cellplasticity.engine.workspace import Workspace

DEFAULT_COLUMN = "curated"
input_file_type = click.Path(exists=True, dir_okay=False, path_type=Path)
column_option = click.option("--column", default=DEFAULT_COLUMN, show_default=True, help="The curators' column.")
label_key_option = click.option(
    "--label-key", metavar="COLUMN", help="The labels that undecided cells keep. By default, those reviewed."
)
ontology_option = click.option(
    "--ontology", type=input_file_type, help="An OBO file. By default the dataset's own, or else the download."
)
fields_option = click.option(
    "--fields", type=input_file_type, help="A YAML file of the schema's fields, over those saved in the Review tab."
)
gene_ids_option = click.option(
    "--gene-ids", type=input_file_type, help="A table with the columns ensembl_id and symbol, for a schema."
)
cap_terms_option = click.option(
    "--cap-terms", type=input_file_type, help="A table of CAP fields with a row for each label. It implies --cap."
)
curators_option = click.option(
    "--curator",
    "curators",
    multiple=True,
    help="A name in DATASET_annotations/, or an annotation file. Repeat it for several. By default, all.",
)
resolve_option = click.option(
    "--resolve",
    type=click.Choice(get_args(MergeRule)),
    default="refuse",
    show_default=True,
    help="Where curators disagree: stop, take the majority or the first curator, keep the original, or say unknown.",
)


def read_curated_labels(
    workspace: Workspace,
    dataset: str,
    column: str,
    curators: tuple[str, ...],
    resolve: MergeRule,
    label_key: str | None,
    may_be_undecided: bool = True,
) -> CuratedLabels:
    """Return the labels that the options of these names select."""
    from cellplasticity.curation.annotation_directory import read_curator_labels
    from cellplasticity.curation.merging import merge_curator_labels
    from cellplasticity.curation.refit import find_reviewed_label_key
    from cellplasticity.curation.terms import CuratedLabels

    curator_labels = read_curator_labels(dataset, column, workspace.repository, curators, may_be_undecided)
    label_key = label_key or find_reviewed_label_key(workspace, column)
    return CuratedLabels(column, merge_curator_labels(curator_labels, resolve), label_key, curators, resolve)


def write_csv(table: pd.DataFrame, path: Path, dataset: str) -> None:
    from cellplasticity.curation.annotation_directory import AnnotationDirectory
    from cellplasticity.export.tables import to_csv

    if path.suffix != ".csv":
        raise click.UsageError(f"{path.name!r} does not end in .csv.")
    AnnotationDirectory(dataset).validate_path_is_outside(path)
    to_csv(table, path)
