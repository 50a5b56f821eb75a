"""Pseudotime as the input of another annotator, selected by its parameters `root` and `pseudotime_key`."""

from typing import Any

import numpy as np

from cellplasticity.contract import Context
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError


def validate_pseudotime_key(data: Dataset, key: str | None) -> None:
    if key and data.get_column(key).dtype.kind not in "iuf":
        raise InputError(f"The column {key!r} holds text. Give a column of numbers as pseudotime.")


def read_input_pseudotime(data: Dataset, parameters: Any, context: Context, rows: np.ndarray) -> np.ndarray | None:
    """Return the pseudotime of the cells in `rows`, or None if neither `root` nor `pseudotime_key` is set."""
    if parameters.root is not None:
        column = context.get_layer("pseudotime").column("")
    elif parameters.pseudotime_key:
        column = data.get_column(parameters.pseudotime_key)
    else:
        return None
    return column.to_numpy(np.float64, na_value=np.nan)[rows]
