"""`cellplasticity fit`."""

import warnings
from pathlib import Path
from typing import Any

import click

from cellplasticity.analyses.annotate import TRAINING_PARAMETERS, AnnotateParameters
from cellplasticity.errors import InputError, PlasticityWarning
from cellplasticity_plugin.cli.options import build_parameter_options
from cellplasticity_plugin.cli.terminal import TerminalProgress, print_message, print_notes


@click.command("fit", params=[*build_parameter_options(AnnotateParameters, TRAINING_PARAMETERS)])
@click.argument("dataset")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The model file.")
def command(dataset: str, output: Path, **values: Any) -> None:
    """Train a model on the labelled DATASET, to give to annotate as --reference."""
    from cellplasticity.api import fit
    from cellplasticity.models.serialization import is_model_file

    if not output.parent.is_dir():
        raise InputError(f"The folder of {str(output)!r} does not exist.")
    if output.exists() and output.stat().st_size and not is_model_file(output):
        raise InputError(f"{output.name!r} exists and is not a model. Choose another file.")
    with TerminalProgress() as progress, warnings.catch_warnings(action="ignore", category=PlasticityWarning):
        model = fit(dataset, progress=progress, **values)
    model.save(output)
    quality = (
        f"{name.replace('_', ' ')} {value:.3f}" for name, value in model.quality.items() if isinstance(value, float)
    )
    click.echo(f"{len(model.types):,} types, {len(model.genes):,} genes; {', '.join(quality)}")
    print_notes(model.notes)
    print_message(f"The model is in {output}")
