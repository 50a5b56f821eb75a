"""In-memory conversions of data that cellxgene cannot display."""

import numpy as np
import pandas as pd
from pandas.api import types

from cellplasticity.io.readers.h5ad import make_index_unique

INDEX_COLUMN = "name_0"
_MAX_INT32, _MAX_FLOAT32_INTEGER = 2**31 - 1, 2**24


def add_gene_symbols(var: pd.DataFrame, symbol_column: str) -> pd.DataFrame:
    """Return `var` with missing symbols replaced by ids, and with the ids in cellxgene's default index column."""
    symbols = var[symbol_column]
    gene_names = symbols.astype(object).where(symbols.notna() & (symbols.astype(str) != ""), var.index)
    return var.assign(**{symbol_column: gene_names, INDEX_COLUMN: _make_unique(var.index)})


def sanitize_frame(frame: pd.DataFrame, name_column: str | None) -> pd.DataFrame:
    """Return `frame` with unique row names, and with columns cast to dtypes that cellxgene can serialize."""
    sanitized = pd.DataFrame(
        {name: _sanitize_column(column).array for name, column in frame.items()}, _make_unique(frame.index)
    )
    if name_column in sanitized:
        sanitized[name_column] = _make_unique(pd.Index(sanitized[name_column])).to_numpy()
    return sanitized


def is_drawable(points: np.ndarray) -> bool:
    """Return whether `points` has a finite, nonzero extent, which cellxgene needs to scale it."""
    has_coordinates = ~(np.isnan(points[:, 0]) | np.isnan(points[:, 1]))
    return bool(has_coordinates.any()) and 0 < max(np.ptp(points[:, axis][has_coordinates]) for axis in (0, 1)) < np.inf


def can_use_palette(column: pd.Series) -> bool:
    """Return whether `column` has string or integer categories. The page formats floats and booleans differently."""
    return column.dtype == "category" and column.cat.categories.inferred_type in ("string", "integer")


def _make_unique(names: pd.Index) -> pd.Index:
    return make_index_unique(
        names if names.inferred_type == "string" and names.dtype == object else names.astype(str).astype(object)
    )


def _is_exact(integers: pd.Series, is_complete: bool) -> bool:
    """Return whether cellxgene can send `integers` unchanged: as int32, or as float32 beside missing values."""
    limit = _MAX_INT32 if is_complete else _MAX_FLOAT32_INTEGER
    return bool(integers.astype(float).abs().le(limit).all())


def _sanitize_column(column: pd.Series) -> pd.Series:
    is_complete = not column.hasnans
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if categories.dtype.kind in "iu" and not _is_exact(categories.to_series(), is_complete):
            return column.cat.rename_categories(categories.astype(str).astype(object))
        return column
    if types.is_bool_dtype(column) and is_complete:
        return column.astype(bool)
    if types.is_integer_dtype(column) and _is_exact(column.dropna(), is_complete):
        return column.astype(np.int32 if is_complete else np.float32)
    if types.is_float_dtype(column):
        return column.astype(np.float32)
    # Longer integers are identifiers, which 32 bits would merge.
    return pd.Series([None if pd.isna(value) is True else str(value) for value in column.array], column.index)
