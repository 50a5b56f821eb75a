"""The names of layers and of their columns."""

import re
from collections.abc import Collection, Iterable
from typing import Final

from cellplasticity.errors import InputError

MAIN_LAYER = "annotate"
# The `info` key of a simulated experiment's one-sentence summary, which is shown with each of its results.
CHANGE_SUMMARY_KEY: Final = "what_changed"
MAX_NAME_LENGTH = 64
# A replaced layer is retained as NAME~1. Names that users choose cannot contain the separator.
REPLACED_SEPARATOR = "~"
# As the parameter `name`, it gives a layer the default name, unless a layer of another subject has that name.
AUTOMATIC_NAME = "*"
# A layer records a file or an object by its name and a hash of its content, as in "sets.gmt (0123456789abcdef)".
CONTENT_HASH_PATTERN = r" \([0-9a-f]{16}\)"
HYBRID, NOT_HYBRID, UNKNOWN = "hybrid", "not hybrid", "unknown"
MIXED, NOT_MIXED, DOUBLET, SINGLET = "mixed", "not mixed", "doublet", "singlet"

_LAYER_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.+-]{{0,{MAX_NAME_LENGTH - 1}}}")
_FORBIDDEN_IN_HDF5 = re.compile(r"[/\x00]")


def format_column_name(layer: str, short_name: str) -> str:
    """Return `cp_<layer>_<short_name>`. The layer's name is omitted for `MAIN_LAYER`."""
    return "_".join(part for part in ("cp", "" if layer == MAIN_LAYER else layer, short_name) if part)


def rename_layer_column(column: str, layer: str, new_layer: str) -> str:
    """Replace the prefix of `layer` in the full name `column` by that of `new_layer`."""
    return format_column_name(new_layer, "") + column.removeprefix(format_column_name(layer, ""))


def format_pair_name(type_a: str, type_b: str) -> str:
    return f"{type_a}_vs_{type_b}"


def make_hdf5_names(names: Iterable[str], reserved_names: Collection[str] = ()) -> dict[str, str]:
    """Map each name to a unique name that is valid in HDF5 and not in `reserved_names`. Valid names are unchanged."""
    names = list(names)
    used_names = {*names, *reserved_names}
    hdf5_names = {}
    for name in names:
        candidate = stem = _FORBIDDEN_IN_HDF5.sub("_", name)
        if stem != name or name in reserved_names:
            suffix = 1
            while candidate in used_names:
                suffix += 1
                candidate = f"{stem}_{suffix}"
        used_names.add(candidate)
        hdf5_names[name] = candidate
    return hdf5_names


def is_layer_name(name: str) -> bool:
    return _LAYER_NAME.fullmatch(name) is not None


def to_layer_name(text: str) -> str:
    """Convert `text` to a valid layer name, by replacing invalid characters and truncating."""
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", text).lstrip("_.+-")[:MAX_NAME_LENGTH].rstrip("_") or "layer"


def validate_layer_name(name: str, annotator_names: Collection[str]) -> None:
    """Raise InputError if a user may not choose `name` for a layer."""
    if not is_layer_name(name):
        raise InputError(
            f"{name!r:.80} cannot be a layer's name. Start with a letter or digit and use up to {MAX_NAME_LENGTH} "
            f"letters, digits and _ . + - in all, as in {to_layer_name(name)!r}."
        )
    if name.casefold() in annotator_names:
        raise InputError(f"{name!r} is an annotator's name, which is reserved for its default layer. Choose another.")
