"""Hashes and JSON records of parameters, by which a request is matched to a stored layer."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from cellplasticity.contract.names import CONTENT_HASH_PATTERN
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.parameters import Parameters, find_resource_fields

# A longer list, such as the cells of a lasso selection, is recorded by its hash.
MAX_RECORDED_LENGTH = 2_000
_NAMING_FIELDS = {"name", "overwrite"}
_CONTENT_HASH_SUFFIX = re.compile(CONTENT_HASH_PATTERN + "$")


def hash_values(*parts: Any) -> str:
    """Return a 128-bit hex digest of JSON values and of anything that `hash_content` accepts."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=hash_content).encode())


def serialize_parameters(parameters: Parameters) -> dict[str, Any]:
    """Return the parameters that affect the result, as JSON values. A file is recorded by name and hash."""
    resources = find_resource_fields(type(parameters))
    record = parameters.model_dump(mode="json", exclude=_NAMING_FIELDS | set(resources))
    for key, value in record.items():
        if isinstance(value, list) and len(value) > MAX_RECORDED_LENGTH:
            record[key] = f"{len(value):,} values ({hash_values(value)[:16]})"
    return record | {key: describe_resource(getattr(parameters, key)) for key in resources}


def describe_resource(value: Any) -> str | None:
    """Return a library name unchanged, and "<file or type name> (<hash>)" for a file or an object."""
    if value is None or isinstance(value, str):
        return value
    return f"{value.name if isinstance(value, Path) else type(value).__name__} ({hash_content(value)[:16]})"


def strip_content_hash(recorded_name: str) -> str:
    return _CONTENT_HASH_SUFFIX.sub("", recorded_name)


def hash_content(value: Any) -> str:
    """Hash a file, directory, data frame, array, model, AnnData or container by its content."""
    if isinstance(value, Path):
        files = sorted(path for path in value.rglob("*") if path.is_file()) if value.is_dir() else [value]
        return hash_values([Location(os.fspath(path)).compute_fingerprint() for path in files])
    if isinstance(value, pd.DataFrame):
        return hash_values(list(map(str, value.columns)), pd.util.hash_pandas_object(value).to_numpy())
    if isinstance(value, np.ndarray) and value.dtype != object:
        return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(value).tobytes())
    if hasattr(value, "to_arrays"):
        return hash_values(value.to_arrays())
    if hasattr(value, "obs_names"):
        from cellplasticity.dataset.dataset import Dataset

        data = Dataset.from_anndata(value)
        obs, embedding = data.obs.astype(dict.fromkeys(data.obs.select_dtypes(object), str)), data.find_embedding()
        return hash_values(data.cell_signatures, obs, *(embedding or ()))
    if isinstance(value, Mapping):
        return hash_values({str(key): entry for key, entry in value.items()})
    if isinstance(value, set | frozenset):
        return hash_values(sorted(map(str, value)))
    return hash_values(list(value)) if hasattr(value, "__iter__") else hash_values(repr(value))
