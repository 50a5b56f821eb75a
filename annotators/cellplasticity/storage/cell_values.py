"""The per-cell values in a layer file. No value is stored twice, and large layers are read column by column."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import h5py
import numpy as np
import pandas as pd

from cellplasticity.contract.layer import Layer, LayerEntry, build_per_cell_fields
from cellplasticity.contract.lazy import LazyMapping
from cellplasticity.contract.patch import Patch
from cellplasticity.io.filesystem.hdf5 import write_element
from cellplasticity.io.readers.h5ad import read_element
from cellplasticity.storage.frames import ColumnLocation, read_column, read_column_locations, read_columns, write_frame

# Up to this many values, reading all columns together is faster than reopening the file for each.
MAX_EAGER_VALUES = 4_000_000
FileOpener = Callable[[], AbstractContextManager[h5py.File]]


def write_cell_values(file: h5py.File, layer: Layer) -> None:
    """Write the groups "obs" and "obsm". For a delta layer, the patched columns and arrays go under "patch"."""
    array_column_names = {short_name for short_names in layer.array_columns.values() for short_name in short_names}

    def write_group(group: h5py.Group, obs: Mapping[str, Any], obsm: Mapping[str, Any]) -> None:
        standalone_columns = {
            layer.columns[short_name]: obs[short_name] for short_name in obs if short_name not in array_column_names
        }
        write_frame(group, "obs", pd.DataFrame(standalone_columns, copy=False))
        write_element(group, "obsm", {layer.obsm_keys[short_name]: array for short_name, array in obsm.items()})
        group["array_columns"] = json.dumps(
            {short_name: layer.array_columns.get(short_name, []) for short_name in obsm}
        )

    obs, obsm = dict(layer.columns), dict(layer.obsm_keys)
    if patch := layer.patch:
        file.create_group("patch")["rows"] = patch.rows.astype(np.int32)
        write_group(file["patch"], patch.obs, patch.obsm)
        obs = {short_name: name for short_name, name in obs.items() if short_name not in patch.obs}
        obsm = {short_name: key for short_name, key in obsm.items() if short_name not in patch.obsm}
    full_columns = {short_name: layer.values[name] for short_name, name in obs.items()}
    write_group(file, full_columns, {short_name: layer.obsm[key] for short_name, key in obsm.items()})


def read_cell_values(
    file: h5py.File,
    reopen_file: FileOpener,
    stored_entry: LayerEntry,
    entry: LayerEntry,
    cells: pd.Index,
    load_base: Callable[[LayerEntry], Layer],
) -> dict[str, Any]:
    """Return the per-cell fields of a `Layer`, loaded lazily through `reopen_file`.

    `stored_entry` has the column names in the file and `entry` the current ones, which differ for a replaced layer.
    `load_base` returns the base of a delta layer.
    """
    dtypes: dict[str, str] = {}

    def read_group(group: h5py.Group, n_rows: int) -> tuple[LazyMapping, LazyMapping]:
        array_paths = {
            short_name: group["obsm"][key].name
            for short_name, key in stored_entry.obsm_keys.items()
            if key in group["obsm"]
        }
        obsm = LazyMapping({name: partial(_load_array, reopen_file, path) for name, path in array_paths.items()})
        locations = read_column_locations(frame := group["obs"])
        eager_columns = read_columns(frame) if len(locations) * n_rows <= MAX_EAGER_VALUES else {}
        loaders: dict[str, Callable[[], Any]] = {}
        for short_name, name in stored_entry.columns.items():
            if location := locations.get(name):
                if eager_columns:
                    loaders[short_name] = partial(eager_columns.get, name)
                else:
                    loaders[short_name] = partial(_load_column, reopen_file, frame.name, location)
                dtypes[short_name] = location.dtype
        array_columns = json.loads(group["array_columns"][()]) if "array_columns" in group else {}
        for array, short_names in array_columns.items():
            loaders |= {
                short_name: partial(_get_array_column, obsm, array, column_index)
                for column_index, short_name in enumerate(short_names)
            }
            dtypes.update(dict.fromkeys(short_names, "float32"))
        return LazyMapping(loaders, cache=False), obsm

    patch = None
    if "patch" in file:
        rows = file["patch/rows"][()]
        patch = Patch(load_base(stored_entry), rows, *read_group(file["patch"], len(rows)))
    fields = build_per_cell_fields(entry.columns, entry.obsm_keys, *read_group(file, len(cells)), patch)
    return fields | {"cells": cells, "dtypes": {name: dtypes[short_name] for short_name, name in entry.columns.items()}}


def _load_array(reopen_file: FileOpener, key: str) -> Any:
    with reopen_file() as file:
        return read_element(file[key])


def _load_column(reopen_file: FileOpener, frame: str, location: ColumnLocation) -> Any:
    with reopen_file() as file:
        return read_column(file[frame], location)


def _get_array_column(obsm: Mapping[str, np.ndarray], array: str, column_index: int) -> np.ndarray:
    return obsm[array][:, column_index].astype(np.float32)
