"""The command line. Each command is imported only when it is run."""

import atexit
import gc
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, override

import click

from cellplasticity.engine.registry import load_annotators
from cellplasticity.errors import InputError
from cellplasticity_plugin.cli.annotator import build_annotator_command
from cellplasticity_plugin.cli.terminal import format_message
from cellplasticity_plugin.signals import exit_on_sigterm

# Each key is a submodule that defines `command`. The summaries are listed here so that --help imports none of them.
COMMANDS = {
    "demo": "Open a bundled real dataset, annotated, in the viewer.",
    "prepare": "Make one dataset of 10x, GEO, loom, Zarr or MuData files.",
    "launch": "Open a dataset in cellxgene, annotated.",
    "gateway": "Serve a folder of datasets as a shared portal.",
    "install-viewer": "Install cellxgene now, instead of at the first launch.",
    "tokens": "Make, list and revoke the portal's access tokens.",
    "precompute": "Annotate every dataset in a folder ahead of time.",
    "fit": "Train a reference model on a labelled dataset.",
    "layers": "List, read, show, hide, rerun or delete a dataset's layers.",
    "review": "List cells to review and curators' disagreements, or refit from their labels.",
    "export": "Write layers and curated labels to a new .h5ad or CSV file.",
    "report": "Write every layer's figures and tables to one HTML file.",
    "schema": "Print the JSON Schema of a manifest.",
}
# These commands take their options from cellxgene, so it must be installed before their modules are imported.
_VIEWER_COMMANDS = ("demo", "launch")


class InputErrorExit(click.ClickException):
    """Prints an InputError's message, and exits with status 2."""

    exit_code = 2


class LazyCommandGroup(click.Group):
    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, *load_annotators()]

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _VIEWER_COMMANDS:
            # Imported here to keep the other commands' startup fast.
            from cellplasticity_plugin.stock_packages import ensure_installed

            ensure_installed()
            with _exclude_from_garbage_collection():
                from cellplasticity_plugin.viewer.cellxgene_imports import import_cellxgene

                import_cellxgene()
                import_module(f"{__name__}.{cmd_name}")
        if cmd_name in COMMANDS:
            return import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        annotator = load_annotators().get(cmd_name) or load_annotators().get(cmd_name.replace("-", "_"))
        return build_annotator_command(annotator) if annotator else None

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))
        with formatter.section("Annotators"):
            formatter.write_dl([(name, annotator.summary) for name, annotator in load_annotators().items()])

    @override
    def invoke(self, ctx: click.Context) -> Any:
        exit_on_sigterm(128 + signal.SIGTERM)
        # Otherwise the interpreter spends a third of a second collecting numba's and SciPy's objects at exit.
        atexit.register(gc.freeze)
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            try:
                return super().invoke(ctx)
            except InputError as error:
                raise InputErrorExit(format_message(error.message)) from error


@contextmanager
def _exclude_from_garbage_collection() -> Iterator[None]:
    """Never scan the objects that exist after the block. Scanning those of modules takes a tenth of the import time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(format_message(t"Warning: {message}"), err=True)


@click.group(
    "cellplasticity",
    LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="cellplasticity")
def main() -> None:
    """Cell type probabilities, fate bias and hybrid cells, live in cellxgene."""
