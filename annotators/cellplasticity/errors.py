"""The errors and warnings that are shown to users, and helpers for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches

from cellplasticity.messages import Message, Text


class InputError(ValueError):
    """Invalid input. The message states what was found, what was expected and what to do."""

    def __init__(self, message: Text) -> None:
        self.message = Message(message)
        super().__init__(self.message)


class NotFoundError(InputError):
    """A layer, table, figure or annotator that does not exist."""


class NameInUseError(InputError):
    """A layer or resource name is in use."""


class OverwriteRequiredError(NameInUseError):
    """The name is in use, and `overwrite` would replace what has it."""


class ForbiddenError(InputError):
    """The user may not change a layer that another user owns."""


class StorageError(InputError):
    """A file could not be written: the disk is full, or the directory is missing or read-only."""


class CancelledError(Exception):
    """Raised by a progress callback to cancel the computation that calls it."""


class PlasticityWarning(UserWarning):
    """A condition that affects the interpretation of a result. From an analysis, `args[0]` is a `Note`."""


def format_names(names: Iterable[object], max_names: int = 12) -> str:
    """Return up to `max_names` quoted names and a count of the rest, or "none"."""
    quoted_names = [repr(str(name)) for name in names]
    overflow_text = f" and {len(quoted_names) - max_names:,} more" if len(quoted_names) > max_names else ""
    return ", ".join(quoted_names[:max_names]) + overflow_text if quoted_names else "none"


def find_close_matches(name: str, candidates: Iterable[str], max_matches: int = 3) -> list[str]:
    """Return the `candidates` that are most similar to `name`, ignoring case, best first."""
    by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    return [by_casefold[match] for match in get_close_matches(name.casefold(), by_casefold, n=max_matches)]
