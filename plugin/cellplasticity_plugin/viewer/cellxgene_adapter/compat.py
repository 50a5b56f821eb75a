"""Patches that let cellxgene 1.3.0, written for numpy 2.0 and pandas 2, run on current versions."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from server.common.constants import Axis
from server.common.fbs import matrix
from server.data_common.data_adaptor import DataAdaptor

_original_index_encoding = matrix.index_encoding


def _get_index_encoding(names: pd.Index | np.ndarray) -> tuple[int, object]:
    """Wrap cellxgene's `index_encoding`, which requires a numpy dtype and fails on pandas string arrays."""
    return _original_index_encoding(names if isinstance(names.dtype, np.dtype) else names.astype(object))


def _build_filter_mask(adaptor: DataAdaptor, axis: Axis, conditions: list[dict[str, Any]], count: int) -> np.ndarray:
    """Return a mask of the rows that meet all `conditions`. cellxgene's version calls removed numpy and pandas APIs."""
    mask = np.ones(count, bool)
    for condition in conditions:
        column = (adaptor.query_var_array if axis == Axis.VAR else adaptor.query_obs_array)(condition["name"])
        if pd.api.types.is_numeric_dtype(column):
            low, high = condition.get("min"), condition.get("max")
            mask &= (low is None or np.asarray(column >= low)) & (high is None or np.asarray(column <= high))
        else:
            mask &= column.isin(condition.get("values", ())).to_numpy()
    return mask


def apply_compatibility_patches() -> None:
    DataAdaptor._annotation_filter_to_mask = _build_filter_mask
    matrix.index_encoding = _get_index_encoding
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"server\.")
    # cellxgene reads the deprecated `anndata.__version__` on import and at each page load.
    warnings.filterwarnings("ignore", "`__version__` is deprecated")
