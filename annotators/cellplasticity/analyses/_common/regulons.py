"""Lookup of a layer's regulons by name."""

from collections.abc import Iterable
from typing import TypedDict

from cellplasticity.contract.layer import Layer
from cellplasticity.errors import NotFoundError, find_close_matches, format_names


class RegulonNamesInfo(TypedDict):
    """The key of a regulons layer's `info` that other analysis families read."""

    regulons: list[str]


def find_regulons[Info: RegulonNamesInfo](layer: Layer[Info], names: Iterable[str]) -> dict[str, int]:
    """Map each of `names`, in the layer's spelling, to its column in the activity array.

    A bare TF name selects its activating regulon if there is one, else its repressing regulon.
    """
    regulon_names = layer.info["regulons"]
    columns = {name.casefold(): column for column, name in enumerate(regulon_names)}
    selected = {}
    for name in names:
        spellings = [name.casefold() + sign for sign in ("", "(+)", "(-)") if name.casefold() + sign in columns]
        if not spellings:
            if suggestions := find_close_matches(name, regulon_names):
                hint = f"Did you mean {format_names(suggestions)}?"
            else:
                hint = f"It has {format_names(regulon_names, 8)}."
            raise NotFoundError(f"The layer {layer.name!r} has no regulon {name!r}. {hint}")
        selected[regulon_names[columns[spellings[0]]]] = columns[spellings[0]]
    return selected
