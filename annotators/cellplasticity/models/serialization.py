"""The stored form of a model: numeric arrays, one of which encodes a JSON header. Nothing is pickled."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError, safe_open

from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.models.classifier import Arrays

FORMAT_VERSION = 3
_HEADER_KEY = "cellplasticity_model"
_CHECKSUM_KEY = "checksum"


def flatten_state(state: Mapping[str, Any]) -> Arrays:
    """Return `state` as flat numeric arrays, with a header and a checksum.

    Text arrays go into the header, because HDF5 and safetensors do not round-trip them in the same way.
    """
    arrays: Arrays = {}

    def encode_array(array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind == "U":
            return {"$text": array.tolist()}
        name = f"array_{len(arrays)}"
        arrays[name] = array.ravel()
        return {"$array": [name, array.shape]}

    header = json.dumps({"format_version": FORMAT_VERSION, "model": state}, default=encode_array)
    arrays[_HEADER_KEY] = np.frombuffer(header.encode(), np.uint8).copy()
    return arrays | {_CHECKSUM_KEY: _compute_checksum(arrays)}


def unflatten_state(arrays: Mapping[str, np.ndarray]) -> tuple[int, dict[str, Any]]:
    """Verify the output of `flatten_state`, and return (format version, state)."""

    def decode_array(entry: dict[str, Any]) -> Any:
        if isinstance(entry.get("$array"), list):
            name, shape = entry["$array"]
            referenced[name] = np.asarray(arrays[name])
            return referenced[name].reshape(shape)
        return np.array(entry["$text"], dtype=str) if isinstance(entry.get("$text"), list) else entry

    referenced = {_HEADER_KEY: np.asarray(arrays[_HEADER_KEY])}
    header = json.loads(referenced[_HEADER_KEY].tobytes(), object_hook=decode_array)
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The model is in format {header['format_version']}, and this version of cellplasticity reads up to "
            f"{FORMAT_VERSION}. Upgrade cellplasticity, or fit the model again."
        )
    if not np.array_equal(arrays[_CHECKSUM_KEY], _compute_checksum(referenced)):
        raise ValueError("its checksum does not match")
    return header["format_version"], header["model"]


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Re-raise the errors that malformed model state causes as `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The model is damaged or incomplete ({error}). Copy it afresh, or fit it again.") from error


def write_arrays(path: Path, arrays: Arrays) -> None:
    with write_atomically(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays))


def is_model_file(path: Path) -> bool:
    """Return whether `path` is a safetensors file with a model header."""
    try:
        with safe_open(path, "numpy") as file:
            return _HEADER_KEY in file.keys()  # noqa: SIM118 (the file is no mapping)
    except SafetensorError, OSError:
        return False


def read_arrays(path: Path) -> Arrays:
    if not is_model_file(path):
        raise InputError(
            f"{path.name!r} is not a whole, readable cellplasticity model. Expected a file written by "
            "`cellplasticity fit` or `model.save`, or a folder that TOSICA trained."
        )
    return safetensors.numpy.load_file(path)


def _compute_checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    digest = xxhash.xxh3_128()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return np.frombuffer(digest.digest(), np.uint8).copy()
