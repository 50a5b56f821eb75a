"""Progress, messages and tables on the terminal."""

import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from cellplasticity.messages import Message, Text

if TYPE_CHECKING:
    import pandas as pd

    from cellplasticity.contract import Note

_BAR_WIDTH = 20


class TerminalProgress:
    """A progress callback that draws a bar on a terminal, and otherwise prints a line every 3 seconds."""

    def __init__(self, err: bool = True) -> None:
        self._err, self._is_terminal = err, (sys.stderr if err else sys.stdout).isatty()
        self._interval = 0.1 if self._is_terminal else 3.0
        # Delay the first update on stderr, so that an early error is the only line there.
        self._next_update_time = time.monotonic() + (self._interval if err else 0)

    def __call__(self, fraction: float, message: str) -> None:
        if self._is_terminal and fraction >= 1:
            self.clear()
        elif time.monotonic() >= self._next_update_time:
            self._next_update_time = time.monotonic() + self._interval
            bar = ("█" * round(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")
            line = f"\r\x1b[K{bar} {fraction:4.0%} {sanitize_text(message)[:52]}\r"
            click.echo(
                line if self._is_terminal else f"[cellplasticity] {fraction:4.0%} {sanitize_text(message)}",
                nl=not self._is_terminal,
                err=self._err,
            )

    def clear(self) -> None:
        if self._is_terminal:
            click.echo("\r\x1b[K", nl=False, err=self._err)

    def __enter__(self) -> TerminalProgress:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()


def sanitize_text(text: str) -> str:
    """Replace unprintable characters with spaces. User-supplied names may contain terminal control codes."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_message(message: Text) -> str:
    """Return `message` with its parameter references spelled as command-line options."""
    # Imported here so that --help does not import pandas.
    from cellplasticity.presentation.rendering import render_for_command_line

    return render_for_command_line(Message(message))


def print_message(message: Text) -> None:
    """Print `message` to stdout as one line, in the command line's spelling."""
    click.echo(sanitize_text(format_message(message)))


def print_notes(notes: Iterable[Note]) -> None:
    for note in notes:
        prefix = "Caution" if note.level == "caution" else "Note"
        print_message(t"{prefix}: {note}")


def print_table(table: pd.DataFrame, max_rows: int | None = None) -> None:
    preview = table.head(max_rows) if max_rows else table
    text = (
        preview.to_string(index=False, float_format="{:.3g}".format, na_rep="–", max_colwidth=48)
        if len(preview)
        else "(none)"
    )
    click.echo("\n".join(map(sanitize_text, text.splitlines())))
    if len(preview) < len(table):
        click.echo(f"… and {len(table) - len(preview):,} more rows")
