"""Encoding of a layer as elements that anndata can write. Layer files and `uns` both use it."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cellplasticity.contract import Note
from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.lazy import LazyMapping
from cellplasticity.contract.names import make_hdf5_names
from cellplasticity.errors import InputError
from cellplasticity.messages import deserialize_parts

# Format 2 adds patches, and omits columns that are also in an array. Format 3 compresses large arrays. `uns` uses none
# of these, so it stays in format 1.
UNS_FORMAT, FORMAT_VERSION = 1, 3
# The key in a stored record of each `LayerEntry` field, except for the notes.
_RECORD_KEYS = {
    "name": "name",
    "annotator": "annotator",
    "id": "id",
    "created": "created",
    "owner": "owner",
    "parameters": "parameters",
    "dependencies": "builds_on",
    "provenance": "provenance",
    "complete": "complete",
    "columns": "columns",
    "obsm_keys": "obsm_keys",
    "listed": "listed",
    "table_names": "table_names",
    "figures": "figures",
}
_REQUIRED_PROVENANCE_KEYS = {"origin", "given", "found", "manifest", "annotator_version"}
# Reads the element at a path, such as ("tables", "phc").
ElementReader = Callable[..., Any]


def encode_layer(layer: Layer, version: int) -> dict[str, Any]:
    """Encode everything except the per-cell values, in the format `version`.

    Empty tables and arrays are recorded only in "details", because the CELLxGENE schema forbids them in uns.
    """
    record = {key: getattr(layer, field_name) for field_name, key in _RECORD_KEYS.items()}
    # Release 0.1.0 reads only "notes", the plain sentences.
    record["notes"] = layer.notes
    record["note_records"] = [note.to_record() for note in layer.notes]
    record["note_parts"] = [note.serialize_parts() for note in layer.notes]
    details = {
        "info": layer.info,
        "on_request": layer.on_request,
        "tables": {
            name: {str(column): str(dtype) for column, dtype in table.dtypes.items()}
            for name, table in layer.tables.items()
        },
        "empty_tables": [name for name, table in layer.tables.items() if table.empty],
        "arrays": {name: [array.dtype.str, array.shape] for name, array in layer.arrays.items()},
    }
    table_keys, array_keys = make_hdf5_names(layer.tables), make_hdf5_names(layer.arrays)
    groups = {
        "tables": {table_keys[name]: _to_hdf5_frame(table) for name, table in layer.tables.items() if not table.empty},
        "arrays": {array_keys[name]: np.atleast_1d(array) for name, array in layer.arrays.items() if array.size},
    }
    json_elements = {"record": json.dumps({"format": version, **record}), "details": json.dumps(details)}
    return json_elements | {name: group for name, group in groups.items() if group}


def decode_entry(record_json: str) -> LayerEntry:
    """Decode the element "record". Raise InputError for a newer format, and KeyError for a missing key."""
    record = json.loads(record_json)
    if record["format"] > FORMAT_VERSION:
        raise InputError(
            f"The layer {record['name']!r} is in format {record['format']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade cellplasticity."
        )
    notes = [Note.from_record(note) for note in record.get("note_records", record["notes"])]
    for note, parts in zip(notes, record.get("note_parts", ()), strict=False):
        note.parts = deserialize_parts(parts).parts
    if missing_keys := _REQUIRED_PROVENANCE_KEYS - record["provenance"].keys():
        raise KeyError(missing_keys)
    return LayerEntry(notes=notes, **{field_name: record[key] for field_name, key in _RECORD_KEYS.items()})


def decode_layer(entry: LayerEntry, read_element: ElementReader, **per_cell: Any) -> Layer:
    """Return a layer that loads its tables and arrays lazily. Without the fields `per_cell`, it has no cells."""
    details = json.loads(read_element("details"))
    table_keys, array_keys = make_hdf5_names(details["tables"]), make_hdf5_names(details["arrays"])

    def load_table(name: str) -> pd.DataFrame:
        dtypes = details["tables"][name]
        if name in details["empty_tables"]:
            return pd.DataFrame({column: pd.Series(dtype=dtype) for column, dtype in dtypes.items()})
        stored_table = read_element("tables", table_keys[name]).set_axis(list(dtypes), axis=1).reset_index(drop=True)
        return stored_table.astype(
            {column: dtype for column, dtype in dtypes.items() if dtype != str(stored_table[column].dtype)}
        )

    def load_array(name: str) -> np.ndarray:
        dtype, shape = details["arrays"][name]
        if not all(shape):
            return np.empty(shape, dtype)
        return np.asarray(read_element("arrays", array_keys[name]), dtype).reshape(shape)

    return Layer(
        **entry.get_fields(),
        **{"cells": pd.Index([]), "values": {}, "dtypes": {}, "obsm": {}} | per_cell,
        tables=LazyMapping({name: partial(load_table, name) for name in table_keys}),
        arrays=LazyMapping({name: partial(load_array, name) for name in array_keys}),
        info=details["info"],
        on_request=details["on_request"],
    )


def _to_hdf5_frame(table: pd.DataFrame) -> pd.DataFrame:
    """Convert to numeric and categorical columns with valid names: HDF5 allows no "/" and no missing string."""
    names = make_hdf5_names(map(str, table.columns), reserved_names=("", ".", "_index"))
    columns = {}
    for name, (_, values) in zip(names.values(), table.items(), strict=True):
        is_writable = values.dtype == "category" or (isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf")
        columns[name] = values if is_writable else _to_categorical(values)
    return pd.DataFrame(columns, copy=False)


def _to_categorical(values: pd.Series) -> pd.Categorical:
    codes, unique_values = pd.factorize(values.astype(object))
    categories = pd.Index(list(unique_values))
    if categories.dtype.kind not in "biuf":
        text_codes, categories = pd.factorize(categories.map(str).astype(object))
        codes = np.append(text_codes, -1)[codes]
    return pd.Categorical.from_codes(codes, categories)
