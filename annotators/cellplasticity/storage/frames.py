"""Data frames in HDF5, with one dataset per dtype. One dataset per column would dominate a knockout's run time."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd


def write_frame(parent: h5py.Group, name: str, frame: pd.DataFrame, *, compress: bool = False) -> None:
    """Write the numeric and categorical columns of `frame`, without its index, to a new group `name`."""
    group = parent.create_group(name)
    rows_by_dtype: dict[str, list[np.ndarray]] = {}
    column_records = []
    for column, series in frame.items():
        is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
        values = series.array.codes if is_categorical else series.to_numpy()
        rows = rows_by_dtype.setdefault(values.dtype.name, [])
        categories = series.array.categories.tolist() if is_categorical else None
        column_records.append([column, values.dtype.name, len(rows), categories])
        rows.append(values)
    group["columns"] = json.dumps(column_records)
    filters = {"compression": "gzip", "compression_opts": 1, "chunks": (1, len(frame))} if compress else {}
    for dtype_name, rows in rows_by_dtype.items():
        group.create_dataset(dtype_name, data=np.stack(rows), **filters)


def read_frame(group: h5py.Group) -> pd.DataFrame:
    return pd.DataFrame(read_columns(group), copy=False)


def read_columns(group: h5py.Group) -> dict[str, Any]:
    blocks = {dtype_name: block[()] for dtype_name, block in group.items() if dtype_name != "columns"}
    return {name: read_column(blocks, location) for name, location in read_column_locations(group).items()}


class ColumnLocation(NamedTuple):
    """Where a column is stored: row `row` of the dataset `block_name`. With `categories`, the row holds codes."""

    block_name: str
    row: int
    categories: list[Any] | None

    @property
    def dtype(self) -> str:
        return self.block_name if self.categories is None else "category"


def read_column_locations(group: h5py.Group) -> dict[str, ColumnLocation]:
    return {name: ColumnLocation(*location) for name, *location in json.loads(group["columns"][()])}


def read_column(blocks: Mapping[str, Any], location: ColumnLocation) -> np.ndarray | pd.Categorical:
    values = blocks[location.block_name][location.row]
    return values if location.categories is None else pd.Categorical.from_codes(values, location.categories)
