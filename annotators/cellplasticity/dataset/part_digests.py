"""Names and hashes of the dataset parts that a layer can depend on. The hashes are independent of storage format.

A part is "cells" (the ordered cell names), "matrix/...", "obs/NAME", "obsm/KEY", "obsp/KEY", "uns/KEY", or all of
"obs".
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from scipy import sparse

CELLS, MATRIX, OBS = "cells", "matrix", "obs"


def format_matrix_part(matrix: str | None, gene_key: str | None) -> str:
    return f"{MATRIX}/{json.dumps([matrix, gene_key])}"


def hash_rows(values: Any) -> np.ndarray:
    """Return a uint64 hash per row of a column, table or array. Strings and equal categoricals hash identically."""
    if sparse.issparse(values):
        return hash_rows(values @ np.sqrt(np.arange(1.0, values.shape[1] + 1)))
    if np.ndim(values) > 1:
        frame = values if isinstance(values, pd.DataFrame) else pd.DataFrame(np.reshape(values, (len(values), -1)))
        hashes = np.zeros(len(frame), np.uint64)
        for name, column in frame.items():
            hashes = pd.util.hash_array(hashes + np.uint64(xxhash.xxh3_64_intdigest(str(name).encode())))
            hashes ^= hash_rows(column)
        return hashes
    column = pd.Series(values)
    if column.dtype.kind == "f":
        return pd.util.hash_array(column.to_numpy(np.float64, na_value=np.nan))
    codes, unique_values = pd.factorize(column)
    return pd.util.hash_array(np.array([*map(str, unique_values), ""], object), categorize=False)[codes]


def hash_element(element: Any) -> str:
    if isinstance(element, Mapping):
        return hash_element([f"{key} {hash_element(element[key])}" for key in sorted(element, key=str)])
    has_rows = sparse.issparse(element) or isinstance(element, pd.Series | pd.DataFrame)
    return xxhash.xxh3_128_hexdigest(hash_rows(element if has_rows else np.atleast_1d(element)).tobytes())


def hash_names(names: pd.Index) -> str:
    return xxhash.xxh3_128_hexdigest("\n".join(map(str, names.tolist())).encode(errors="replace"))


class MatrixHasher:
    """An incremental hash of CSR row blocks that is independent of the block boundaries."""

    def __init__(self) -> None:
        self._streams = [xxhash.xxh3_128() for _ in range(3)]

    def update(self, block: sparse.csr_matrix) -> None:
        for stream, values in zip(self._streams, (np.diff(block.indptr), block.indices, block.data), strict=True):
            stream.update(np.ascontiguousarray(values, np.float32 if values is block.data else np.int32).data)

    def compute_digest(self, *metadata: str) -> str:
        return hash_names(pd.Index([*metadata, *(stream.hexdigest() for stream in self._streams)]))
