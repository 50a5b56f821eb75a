"""Delta encoding of per-cell values: only the rows that differ from a base layer are stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd


class BaseLayer(Protocol):
    """The part of `Layer` that a patch reads. Importing `Layer` here would be circular."""

    @property
    def values(self) -> Mapping[str, Any]: ...
    @property
    def columns(self) -> Mapping[str, str]: ...
    def array(self, short_name: str, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Patch[Base: BaseLayer]:
    """Values for the cells in `rows`, by short name. All other cells have the value of `base` under that name."""

    base: Base
    rows: np.ndarray
    obs: Mapping[str, Any]
    obsm: Mapping[str, np.ndarray]

    def get_column(self, short_name: str) -> np.ndarray | pd.Categorical:
        base_values, new_values = self.base.values[self.base.columns[short_name]], self.obs[short_name]
        if isinstance(new_values, pd.Categorical):
            return self._apply_to_categorical(base_values, new_values)
        return self._apply_to_array(base_values, new_values)

    def get_array(self, short_name: str) -> np.ndarray:
        return self._apply_to_array(self.base.array(short_name), self.obsm[short_name])

    def _apply_to_array(self, base_values: np.ndarray, new_values: np.ndarray) -> np.ndarray:
        values = np.array(base_values)
        values[self.rows] = new_values
        return values

    def _apply_to_categorical(self, base_values: pd.Categorical, new_values: pd.Categorical) -> pd.Categorical:
        """Patch a categorical. A base category that occurred only in `rows` is dropped, unless the patch has it."""
        categories, base_categories = new_values.categories, base_values.categories
        if not base_categories.isin(categories).all():
            unchanged_codes = self._apply_to_array(base_values.codes, np.array(-1))
            is_used = np.bincount(unchanged_codes.astype(np.intp) + 1, minlength=len(base_categories) + 1)[1:] > 0
            categories = base_categories[is_used | base_categories.isin(categories)].union(categories, sort=False)
        base_values, new_values = (
            column if column.categories.equals(categories) else column.set_categories(categories)
            for column in (base_values, new_values)
        )
        codes = self._apply_to_array(base_values.codes, new_values.codes)
        return pd.Categorical.from_codes(codes, categories, validate=False)
