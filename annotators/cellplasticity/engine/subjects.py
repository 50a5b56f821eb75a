"""A layer's subject: the parameters that say what it is about, such as its library, root or cells.

Numbers and booleans only tune a result, so two runs that differ in nothing else have the same subject.
"""

import re

from cellplasticity.contract.layer import LayerEntry
from cellplasticity.contract.names import CONTENT_HASH_PATTERN
from cellplasticity.engine.request import Request

_RECORDED_FILE = re.compile(r"(?P<stem>.+?)(?P<extension>\.\w+(\.gz)?)?" + CONTENT_HASH_PATTERN)
_MAX_LISTED_VALUES = 3
# The number of parameters that a layer's name or title states.
MAX_SUBJECT_LABELS = 2


def is_subject_value(value: object) -> bool:
    return not (value is None or isinstance(value, int | float))


def list_subject_changes(request: Request, entry: LayerEntry) -> list[str]:
    """Return the parameters in which the subject of `request` differs from that of `entry`.

    Unset parameters are listed only if no other has changed. A value that `entry` inferred is no change, and
    neither is a new version of a file.
    """
    values, stored_values = request.recorded_parameters, request.fill_stored_parameters(entry.parameters)
    changed_keys = [
        key
        for key, value in values.items()
        if _normalize_value(value) != _normalize_value(stored_values[key])
        and (value is None or value != entry.provenance["found"].get(key))
    ]
    return [key for key in changed_keys if values[key] is not None] or changed_keys


def _normalize_value(value: object) -> object:
    """Return None for a value that is no part of the subject, and a file's name without its hash."""
    if isinstance(value, str) and (file := _RECORDED_FILE.fullmatch(value)) and file["extension"]:
        return file["stem"] + file["extension"]
    return value if is_subject_value(value) else None


def format_subject_value(key: str, value: object) -> str:
    """Return a short label for the recorded `value` of the parameter `key`, such as "hallmark" or "Gata1+Klf1"."""
    match value:
        case None:
            return "all_cells" if key == "cells" else "default"
        case dict() if key == "cells":
            return format_subject_value("", list(value.values()))
        case _ if key == "cells":
            return "selection"
        case dict():
            return key
        case list():
            labels = [format_subject_value("", item) for item in value[:_MAX_LISTED_VALUES]]
            return "+".join(labels) + ("+more" if len(value) > _MAX_LISTED_VALUES else "")
        case _:
            return file["stem"] if (file := _RECORDED_FILE.fullmatch(str(value))) else str(value)
