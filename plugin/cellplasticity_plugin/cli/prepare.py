"""`cellplasticity prepare`."""

import shlex
import warnings
from pathlib import Path
from typing import Any

import click

from cellplasticity.errors import PlasticityWarning
from cellplasticity_plugin.cli.terminal import TerminalProgress, print_message


@click.command("prepare")
@click.argument("sources", nargs=-1, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The .h5ad file.")
@click.option("--samples", type=click.Path(path_type=Path), help="A sample sheet: sample, condition, donor and so on.")
@click.option("--control", help="The sheet's control condition, unless its name tells.")
@click.option("--batch-key", metavar="COLUMN", help="The batches to align, or none. By default batch, or else sample.")
@click.option("--resolution", default=1.0, show_default=True, help="Higher values give more clusters.")
@click.option("--seed", default=0, show_default=True, help="Seeds the clusters and the UMAP.")
@click.option("--overwrite", is_flag=True, help="Replace the output.")
def command(output: Path, **options: Any) -> None:
    """Make one dataset of SOURCES: 10x folders or .h5 files, GEO's files or archives, loom, Zarr, MuData or .h5ad.

    It keeps the raw counts, marks poor cells, and adds clusters and a batch-corrected UMAP.
    """
    from cellplasticity.preprocessing.prepare import prepare

    with TerminalProgress() as progress, warnings.catch_warnings(action="ignore", category=PlasticityWarning):
        adata = prepare(output=output, progress=progress, **options)
    for note in adata.uns["prepared"]["notes"]:
        print_message(note)
    quoted_path = shlex.quote(str(output))
    print_message(
        f"The dataset is in {quoted_path}, and the checks are in {output.stem}_qc.png. To name its cells, run one of:"
    )
    print_message(f"  cellplasticity launch {quoted_path}")
    print_message(f"  cellplasticity label {quoted_path} --model Immune_All_Low")
