"""A layer: one annotator's result for one dataset, with its parameters and provenance."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic_core import from_json, to_json

from cellplasticity.contract.lazy import LazyMapping
from cellplasticity.contract.names import REPLACED_SEPARATOR, format_column_name, make_hdf5_names
from cellplasticity.contract.notes import Note, make_detail
from cellplasticity.contract.patch import Patch
from cellplasticity.contract.provenance import Provenance
from cellplasticity.contract.result import Result
from cellplasticity.errors import InputError, NotFoundError, format_names
from cellplasticity.messages import AnalysisRef

# Why a layer is out of date: its input data changed, or one of its dependencies was replaced or deleted.
Staleness = Literal["dataset", "refit"]
STALENESS_MESSAGES = {
    "dataset": "The part of the dataset that it read has changed since it was made.",
    "refit": "A layer that it builds on has been replaced or deleted.",
}


@dataclass(kw_only=True)
class LayerEntry:
    """A layer's metadata, which can be listed without loading its values."""

    name: str
    annotator: str
    # A hash of the input data, the parameters and the ids of the dependencies.
    id: str
    # An ISO 8601 time in UTC.
    created: str
    owner: str | None = None
    # A file is recorded by name and content hash, never by path.
    parameters: dict[str, Any] = field(default_factory=dict)
    # The ids of the layers that this one was computed from, by name.
    dependencies: dict[str, str] = field(default_factory=dict)
    provenance: Provenance
    # False for a preliminary result whose job has not finished.
    complete: bool = True
    # The full names in `obs` and in `obsm`, by short name.
    columns: dict[str, str] = field(default_factory=dict)
    obsm_keys: dict[str, str] = field(default_factory=dict)
    # The full names of the columns that a viewer lists initially.
    listed: list[str] = field(default_factory=list)
    table_names: list[str] = field(default_factory=list)
    figures: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    # These two are not stored: they depend on the current dataset and user.
    stale: Staleness | None = None
    shown: bool = True

    def require_annotator(self, annotator: str) -> Self:
        """Return this entry, or raise InputError if `annotator` did not produce it."""
        if self.annotator != annotator:
            actual, expected = AnalysisRef(self.annotator), AnalysisRef(annotator)
            raise InputError(t"The layer {self.name!r} is from {actual}, and one from {expected} is needed.")
        return self

    def to_record(self) -> dict[str, Any]:
        """Return the entry's fields under the keys of the stored and JSON format."""
        return {"builds_on" if name == "dependencies" else name: value for name, value in self.get_fields().items()}

    def get_fields(self) -> dict[str, Any]:
        """Return the `LayerEntry` fields by attribute name, as arguments for a constructor."""
        return {entry_field.name: getattr(self, entry_field.name) for entry_field in fields(LayerEntry)}

    @property
    def original_name(self) -> str:
        """The name without the suffix, such as "~1", that a replaced layer receives."""
        return self.name.partition(REPLACED_SEPARATOR)[0]

    @property
    def is_replaced(self) -> bool:
        return REPLACED_SEPARATOR in self.name

    @property
    def is_auxiliary(self) -> bool:
        """Whether the layer was computed only as a dependency of another, under a generated name."""
        return self.provenance["origin"] == "need" and self.name != self.annotator


@dataclass(kw_only=True, repr=False)
class Layer[Info: Mapping[str, object] = Any](LayerEntry):
    """A `LayerEntry` with its values: per-cell columns and arrays, tables and annotator state."""

    cells: pd.Index
    # The columns and their dtype names, by full name. A large layer reads a column from disk on each access.
    values: Mapping[str, Any]
    dtypes: Mapping[str, str]
    obsm: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]
    arrays: Mapping[str, np.ndarray]
    info: Info
    on_request: dict[str, list[str]]
    # As in `Result`. A store may use these two to avoid writing duplicate values.
    patch: Patch[Layer] | None = None
    array_columns: Mapping[str, list[str]] = field(default_factory=dict)
    # The AnnData or path that was passed to the Python function. `cp.pl` opens it to draw figures.
    dataset: Any = None
    # A cache of objects derived from the layer, such as its model. It is never stored.
    memo: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def obs(self) -> pd.DataFrame:
        """All columns as a data frame. To read only a few, `column` is faster."""
        return pd.DataFrame(dict(self.values), self.cells, copy=False)

    def column(self, short_name: str) -> pd.Series:
        """Return a column by its short name, which omits the layer's prefix."""
        return self.series(self._get_item(self.columns, short_name, "column"))

    def series(self, name: str) -> pd.Series:
        """Return a column by its full name."""
        return pd.Series(self._get_item(self.values, name, "column"), self.cells, name=name, copy=False)

    def to_detached(self, dataset: Any) -> Layer:
        """Return a copy whose columns are in memory, so that they stay readable if the layer's file is replaced."""
        return replace(self, values=dict(self.values), patch=None, dataset=dataset, memo={})

    def array(self, short_name: str) -> Any:
        """Return a per-cell array, dense or sparse, by its short name."""
        return self.obsm[self._get_item(self.obsm_keys, short_name, "array")]

    def table(self, name: str) -> pd.DataFrame:
        """Return a table by name, or raise NotFoundError."""
        return self._get_item(self.tables, name, "table")

    def _get_item(self, items: Mapping[str, Any], key: str, item_kind: str) -> Any:
        if key not in items:
            raise NotFoundError(f"The layer {self.name!r} has no {item_kind} {key!r}. It has {format_names(items)}.")
        return items[key]

    def _repr_html_(self) -> str:
        """Return the finding, main figure and main table, which Jupyter displays."""
        # Resolved by name, because the contract must not import the report.
        return resolve_name("cellplasticity.report.notebook:render_layer")(self)

    def __repr__(self) -> str:
        parts = {"obs": list(self.values), "obsm": list(self.obsm), "tables": list(self.tables)}
        lines = [f"    {part}: {format_names(names, 10)}" for part, names in parts.items() if names]
        return "\n".join([f"Layer {self.name!r} from {self.annotator}", *lines, *(f"    {n}" for n in self.notes)])


def build_layer(result: Result, entry: LayerEntry, cells: pd.Index, reserved_names: Collection[str]) -> Layer:
    """Combine `result` and `entry`, with full column names and storable dtypes.

    A column whose name is in `reserved_names` (the dataset's own names) gets a numeric suffix, and a note says so.
    """
    obs = {short_name: to_column(values) for short_name, values in result.obs.items()}
    patch = result.patch
    if patch:
        patch = replace(patch, obs={short_name: to_column(values) for short_name, values in patch.obs.items()})
    all_obs = obs | dict(patch.obs if patch else {})
    columns = _assign_full_names(entry.name, all_obs, reserved_names)
    obsm_keys = _assign_full_names(entry.name, [*result.obsm, *(patch.obsm if patch else ())], reserved_names)
    for short_name, values in (*result.obs.items(), *result.obsm.items()):
        if (n_values := values.shape[0] if hasattr(values, "shape") else len(values)) != len(cells):
            raise ValueError(f"{entry.annotator} gave {n_values} values of {short_name!r} for {len(cells)} cells")
    rename_notes = [
        make_detail(
            "column_renamed",
            f"The dataset has its own {preferred_name!r}, which is left alone. The result is in {name!r}.",
        )
        for short_name, name in (columns | obsm_keys).items()
        if (preferred_name := format_column_name(entry.name, short_name)) in reserved_names
    ]
    entry_fields: dict[str, Any] = {
        "columns": columns,
        "obsm_keys": obsm_keys,
        "listed": [columns[short_name] for short_name in (columns if result.listed is None else result.listed)],
        "table_names": list(result.tables),
        "figures": dict(result.figures),
        "notes": [*map(Note.from_record, result.notes), *rename_notes],
    }
    return Layer(
        **entry.get_fields() | entry_fields,
        **build_per_cell_fields(columns, obsm_keys, obs, result.obsm, patch),
        cells=cells,
        dtypes={name: str(all_obs[short_name].dtype) for short_name, name in columns.items()},
        array_columns=result.array_columns,
        tables={name: table.reset_index(drop=True) for name, table in result.tables.items()},
        arrays={name: np.asarray(array) for name, array in result.arrays.items()},
        info=to_json_value(result.info),
        on_request=to_json_value(result.on_request),
    )


def build_per_cell_fields(
    columns: Mapping[str, str],
    obsm_keys: Mapping[str, str],
    obs: Mapping[str, Any],
    obsm: Mapping[str, Any],
    patch: Patch[Layer] | None,
) -> dict[str, Any]:
    """Return the `Layer` fields `values`, `obsm` and `patch`. Short names absent from `obs` or `obsm` use `patch`."""
    values = {
        name: partial(patch.get_column if patch and short_name not in obs else obs.__getitem__, short_name)
        for short_name, name in columns.items()
    }
    arrays = {
        name: partial(patch.get_array if patch and short_name not in obsm else obsm.__getitem__, short_name)
        for short_name, name in obsm_keys.items()
    }
    return {"values": LazyMapping(values, cache=False), "obsm": LazyMapping(arrays), "patch": patch}


def to_column(values: Any) -> np.ndarray | pd.Categorical:
    """Convert to float32, int32 or string categories. Booleans and nullable dtypes crash cellxgene."""
    # Fast paths: a knockout converts about 100 columns in a fraction of a second, and most need no conversion.
    if isinstance(values, np.ndarray) and values.dtype == np.float32:
        return values
    if isinstance(values, pd.Categorical) and values.categories.inferred_type == "string":
        return values
    series = pd.Series(values)
    if series.dtype.kind == "f" or (series.dtype.kind in "iu" and series.hasnans):
        return series.to_numpy(np.float32, na_value=np.nan)
    if series.dtype.kind in "iu":
        return series.to_numpy(np.int32)
    return pd.Categorical(series).rename_categories(str)


def to_json_value(value: Any) -> Any:
    """Return `value` after a JSON round trip: built-in types only, with None for NaN and infinity."""
    return from_json(to_json(value, fallback=lambda array: array.tolist(), inf_nan_mode="null"))


def _assign_full_names(
    layer_name: str, short_names: Collection[str], reserved_names: Collection[str]
) -> dict[str, str]:
    preferred_names = {short_name: format_column_name(layer_name, short_name) for short_name in short_names}
    hdf5_names = make_hdf5_names(preferred_names.values(), reserved_names)
    return {short_name: hdf5_names[name] for short_name, name in preferred_names.items()}
