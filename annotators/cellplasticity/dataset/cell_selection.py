"""Conversion of a cell selection (row indices, cell names, a mask or column values) to a mask."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef


def find_level(requested: str, levels: pd.Index, column: str, noun: str = "value") -> str:
    """Return the element of `levels` that equals `requested`, ignoring case if there is no exact match.

    `column` and `noun` appear in the error message.
    """
    matches = (
        [requested] if requested in levels else [level for level in levels if level.casefold() == requested.casefold()]
    )
    if len(matches) != 1:
        raise InputError(f"The {noun} {requested!r} is not in {column!r}, which holds {format_names(levels, 30)}.")
    return matches[0]


def find_levels(requested: Sequence[str], levels: pd.Index, column: str, noun: str = "value") -> list[str]:
    """Apply `find_level` to each of `requested`.

    A level that contains commas, such as "CD4-positive, alpha-beta T cell", was split by list parsing and is rejoined.
    """
    if not all(name in levels for name in requested) and (joined_name := ", ".join(requested)) in levels:
        return [joined_name]
    return [find_level(name, levels, column, noun) for name in requested]


def select_cells(cells: Any, cell_names: pd.Index, get_levels: Callable[[str], pd.Categorical]) -> np.ndarray:
    """Return the mask for `cells`: None (all), a mapping of columns to levels, a mask, row indices or cell names."""
    mask = np.ones(len(cell_names), bool)
    if isinstance(cells, Mapping):
        for column, requested_levels in cells.items():
            levels = get_levels(column)
            mask &= levels.isin(find_levels(requested_levels, levels.categories, column))
    elif cells is not None:
        mask = _build_mask_from_list(np.asarray(cells), cell_names)
    if not mask.any():
        raise InputError(
            t"The selection is empty. Select at least one cell, or leave {ParameterRef('cells')} out to use them all."
        )
    return mask


def _build_mask_from_list(cells: np.ndarray, cell_names: pd.Index) -> np.ndarray:
    mask = np.zeros(len(cell_names), bool)
    if not len(cells):
        return mask
    if cells.dtype == bool:
        if len(cells) != len(cell_names):
            raise InputError(f"The mask of cells has {len(cells):,} values, and the dataset {len(cell_names):,} cells.")
        return cells
    # The command line and manifests pass row indices as strings. If any cell name is numeric, strings are names.
    if cells.dtype.kind == "U" and np.char.isdecimal(cells).all() and not cell_names.astype(str).str.isdecimal().any():
        cells = np.array([int(cell) for cell in cells])
    if cells.dtype.kind in "iu" or isinstance(cells[0], int):
        if len(out_of_range := cells[(cells < 0) | (cells >= len(cell_names))]):
            raise InputError(
                f"There is no row {format_names(out_of_range, 5)}. Rows run from 0 to {len(cell_names) - 1:,}."
            )
        mask[cells.astype(np.int64)] = True
        return mask
    if len(unknown_names := cells[~pd.Index(cells).isin(cell_names)]):
        raise InputError(
            f"There is no cell named {format_names(unknown_names, 5)}. "
            f"Cells are named like {format_names(cell_names[:2])}."
        )
    mask = cell_names.isin(cells)
    if len(duplicated_names := cell_names[mask & cell_names.duplicated()]):
        raise InputError(
            f"Several cells are named {format_names(duplicated_names.unique(), 5)}. Select them by row number."
        )
    return mask
