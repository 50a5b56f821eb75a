"""`cellplasticity precompute`: annotate the datasets of a directory in advance."""

import sys
from pathlib import Path

import click

from cellplasticity_plugin.cli.terminal import print_message


@click.command("precompute")
@click.argument("datasets", metavar="DIR")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")
@click.option(
    "--manifest",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="The manifest for every dataset, in place of each folder's.",
)
@click.option(
    "--link-target",
    "link_targets",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another folder that symbolic links in DIR may lead into.",
)
def command(datasets: str, scheduler: str | None, manifest: Path | None, link_targets: tuple[Path, ...]) -> None:
    """Annotate every dataset in a folder, or s3://BUCKET, as its manifest says.

    Layers that are stored and current are kept, so running it again resumes it. A dataset that fails is reported and
    passed over, and the exit status is then 1.
    """
    from cellplasticity.engine.collection import open_collection
    from cellplasticity.errors import InputError
    from cellplasticity.precompute.local import run_locally
    from cellplasticity.precompute.task import build_tasks

    tasks = build_tasks(open_collection(datasets, link_targets), manifest)
    if not tasks:
        raise InputError(f"There is no .h5ad file in {datasets}. Name the folder that holds the datasets.")
    if scheduler:
        from cellplasticity.precompute.cluster import run_on_cluster

        results = run_on_cluster(tasks, scheduler)
    else:
        results = run_locally(tasks)
    n_failed = 0
    for number, result in enumerate(results, 1):
        print_message(f"[{number}/{len(tasks)}] {result}")
        n_failed += bool(result.failures)
    click.echo(f"{len(tasks) - n_failed} of {len(tasks)} datasets are ready.")
    sys.exit(1 if n_failed else 0)
