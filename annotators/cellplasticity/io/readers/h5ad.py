"""Reading of the elements of an .h5ad file, including the variants of obs and var that R converters write.

Importing anndata takes longer than opening a dataset, so the encodings of its file format that nearly every file uses
are decoded here. anndata decodes the others.
"""

from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
import pandas as pd

from cellplasticity.lazy_modules import anndata

_CATEGORIES_KEY = "__categories"


def read_element(element: Any) -> Any:
    """Return what `anndata.io.read_elem` returns for an HDF5 or Zarr `element`, and accept R's missing categories."""
    if decode := _DECODERS.get(_get_encoding(element)) if isinstance(element, h5py.HLObject) else None:
        return decode(element)
    return anndata.experimental.read_dispatched(element, _read_child)


def read_dataframe(group: h5py.Group) -> pd.DataFrame:
    frame = read_element(group)
    # SeuratDisk stores factor levels in `__categories`, but omits the column attribute that refers to them.
    for name, levels in group.get(_CATEGORIES_KEY, {}).items():
        if name in frame and frame[name].dtype.kind == "i" and frame[name].max() < len(levels):
            frame[name] = _build_categorical(frame[name].to_numpy(), levels)
    return frame


def make_index_unique(names: pd.Index) -> pd.Index:
    """Return `names` with anndata's suffixes on duplicates."""
    return names if names.is_unique else anndata.utils.make_index_unique(names)


def _read_child(read: Callable[..., Any], name: str, element: Any, iospec: Any) -> Any:
    return _decode_categorical(element) if iospec.encoding_type == "categorical" else read(element)


def _get_encoding(element: h5py.HLObject) -> tuple[str, str]:
    return _read_text(element, "encoding-type"), _read_text(element, "encoding-version")


def _read_text(element: h5py.HLObject, attribute: str) -> str:
    return _to_text(element.attrs.get(attribute, ""))


def _to_text(value: Any) -> str:
    """Convert an attribute's string, which is bytes if it was written with a fixed length."""
    return value.decode() if isinstance(value, bytes) else str(value)


def _decode_dataframe(group: h5py.Group) -> pd.DataFrame:
    index_key, names = _read_text(group, "_index"), list(map(_to_text, np.ravel(group.attrs["column-order"])))
    frame = pd.DataFrame(
        {name: read_element(group[name]) for name in names}, read_element(group[index_key]), names or None
    )
    frame.index.name = None if index_key == "_index" else index_key
    return frame


def _decode_categorical(group: Any) -> pd.Categorical:
    return _build_categorical(group["codes"][()], group["categories"], bool(group.attrs.get("ordered", False)))


def _build_categorical(codes: np.ndarray, levels: Any, ordered: bool = False) -> pd.Categorical:
    """Build a categorical from stored codes, mapping R's NA (the minimum integer) to pandas' -1."""
    return pd.Categorical.from_codes(
        np.maximum(codes, -1) if codes.dtype.kind == "i" else codes, read_element(levels), ordered
    )


def _decode_nullable_strings(group: h5py.Group) -> pd.api.extensions.ExtensionArray:
    dtype = pd.StringDtype(na_value=np.nan if _read_text(group, "na-value") == "NaN" else pd.NA)
    strings = pd.array(read_element(group["values"]), dtype)
    strings[read_element(group["mask"])] = pd.NA
    return strings


_DECODERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("array", "0.2.0"): lambda dataset: np.asarray(dataset[()]),
    ("string-array", "0.2.0"): lambda dataset: np.asarray(dataset.astype("T")[()], object),
    ("numeric-scalar", "0.2.0"): lambda dataset: np.asarray(dataset[()]).item(),
    ("string", "0.2.0"): lambda dataset: dataset.asstr()[()],
    ("dict", "0.1.0"): lambda group: {key: read_element(child) for key, child in group.items()},
    ("dataframe", "0.2.0"): _decode_dataframe,
    ("categorical", "0.2.0"): _decode_categorical,
    ("nullable-boolean", "0.1.0"): lambda group: pd.arrays.BooleanArray(group["values"][()], group["mask"][()]),
    ("nullable-integer", "0.1.0"): lambda group: pd.arrays.IntegerArray(group["values"][()], group["mask"][()]),
    ("nullable-string-array", "0.1.0"): _decode_nullable_strings,
}
