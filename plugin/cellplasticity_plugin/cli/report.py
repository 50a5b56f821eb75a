"""`cellplasticity report`."""

from pathlib import Path

import click

from cellplasticity_plugin.cli.terminal import TerminalProgress, print_message


@click.command("report")
@click.argument("dataset")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The file to write. By default DATA.report.html, beside DATA.h5ad.",
)
@click.option("--layer", "layers", multiple=True, metavar="NAME", help="Report only this layer. May be repeated.")
def command(dataset: str, output: Path | None, layers: tuple[str, ...]) -> None:
    """Write the figures, tables, notes and parameters of DATASET's layers to one self-contained HTML file."""
    from cellplasticity.io.filesystem.locations import Location
    from cellplasticity.report import write_report

    location = Location.from_address(dataset)
    default_output = Path(location.name if location.is_remote else dataset).with_suffix(".report.html")
    with TerminalProgress() as progress:
        path = write_report(dataset, output or default_output, layers=layers, progress=progress)
    print_message(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")
