"""The layer file: HDF5, with a text header in its user block.

The header is one line: "<checksum of the rest of the line> <HDF5 offset> <HDF5 checksum> <JSON record>".
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import pandas as pd
import xxhash

from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import rename_layer_column
from cellplasticity.errors import InputError, NotFoundError
from cellplasticity.io.filesystem.checksums import hash_stream
from cellplasticity.io.filesystem.hdf5 import open_hdf5_for_writing, write_element
from cellplasticity.storage.arrays import read_array, write_array
from cellplasticity.storage.cell_values import read_cell_values, write_cell_values
from cellplasticity.storage.elements import FORMAT_VERSION, decode_entry, decode_layer, encode_layer
from cellplasticity.storage.frames import read_frame, write_frame

# Files of release 0.1.0 start with the HDF5 signature, and have no header.
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_CHECKSUM_HEADER_BYTES = 128
# A table this long usually has a row for each combination of keys, such as pair and sample, and shrinks twentyfold.
_MIN_COMPRESSED_ROWS = 50_000
_verified_file_states: deque[tuple[int, ...]] = deque(maxlen=256)


class DamagedLayerError(InputError):
    """A layer file is corrupt, or the base of a delta layer is corrupt or missing."""


def write_layer(path: Path, layer: Layer) -> None:
    elements = encode_layer(layer, FORMAT_VERSION)
    record = elements["record"].encode()
    hdf5_offset = max(512, 1 << (len(record) + _CHECKSUM_HEADER_BYTES).bit_length())
    with open_hdf5_for_writing(path, userblock_size=hdf5_offset) as file:
        write_cell_values(file, layer)
        for name, table in elements.pop("tables", {}).items():
            write_frame(file, f"tables/{name}", table, compress=len(table) >= _MIN_COMPRESSED_ROWS)
        for name, array in elements.pop("arrays", {}).items():
            write_array(file.require_group("arrays"), name, array)
        for name, element in elements.items():
            write_element(file, name, element)
    with path.open("r+b") as raw_file:
        line = b"%d %s %s\n" % (hdf5_offset, _compute_checksum(raw_file, hdf5_offset), record)
        raw_file.seek(0)
        raw_file.write(xxhash.xxh3_128_hexdigest(line).encode() + b" " + line)


def read_entry(path: Path) -> LayerEntry:
    """Read the entry from the header. Damage to the HDF5 part is detected only by `read_layer`."""
    with _translate_read_errors(path), path.open("rb") as raw_file:
        if header := _read_header(raw_file):
            return _apply_file_name(decode_entry(header[2].decode()), path)
        with h5py.File(path, "r", locking=False) as file:
            return _apply_file_name(decode_entry(file["record"][()].decode()), path)


def read_verified_entry(path: Path) -> LayerEntry:
    """Like `read_entry`, but raise DamagedLayerError for damage anywhere in the file."""
    with _open_verified(path):
        return read_entry(path)


def read_layer(path: Path, cells: pd.Index | None, load_base: Callable[[LayerEntry], Layer]) -> Layer:
    """Read a layer, with per-cell values unless `cells` is None. `load_base` returns the base of a delta layer."""

    @contextmanager
    def reopen_file() -> Iterator[h5py.File]:
        with _open_verified(path) as file:
            # The file may have been rewritten or completed since. An equal id means an equal result.
            current_record = file["record"][()]
            if current_record != record and decode_entry(current_record.decode()).id != entry.id:
                raise NotFoundError(f"The layer {entry.name!r} was replaced while it was in use. Try again.")
            yield file

    def read_element(*keys: str) -> Any:
        if keys == ("details",):
            return details
        with reopen_file() as file:
            return (read_frame if keys[0] == "tables" else read_array)(file["/".join(keys)])

    with _open_verified(path) as file:
        record, details = file["record"][()], file["details"][()].decode()
        entry = _apply_file_name(stored_entry := decode_entry(record.decode()), path)
        per_cell = {} if cells is None else read_cell_values(file, reopen_file, stored_entry, entry, cells, load_base)
    return decode_layer(entry, read_element, **per_cell)


def _apply_file_name(entry: LayerEntry, path: Path) -> LayerEntry:
    """Rename `entry` and its columns if `path` is a NAME~N copy, whose content still has the original names."""
    renamed_entry = replace(entry, name=path.stem)
    if renamed_entry.name == entry.name or renamed_entry.original_name != entry.name:
        return entry
    rename_column = partial(rename_layer_column, layer=entry.name, new_layer=renamed_entry.name)
    renamed_entry.columns = {short_name: rename_column(name) for short_name, name in entry.columns.items()}
    renamed_entry.obsm_keys = {short_name: rename_column(name) for short_name, name in entry.obsm_keys.items()}
    renamed_entry.listed = list(map(rename_column, entry.listed))
    return renamed_entry


def _compute_checksum(raw_file: BinaryIO, offset: int) -> bytes:
    raw_file.seek(offset)
    return hash_stream(raw_file).encode()


def _read_header(raw_file: BinaryIO) -> list[bytes] | None:
    """Return the HDF5 offset, the HDF5 checksum and the record, or None for a file without a header."""
    if raw_file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
        return None
    raw_file.seek(0)
    checksum, _, line = raw_file.readline().partition(b" ")
    if checksum != xxhash.xxh3_128_hexdigest(line).encode():
        raise ValueError("the first line does not match its checksum")
    return line.split(b" ", 2)


def _verify_checksum(path: Path) -> None:
    """Raise ValueError if the HDF5 part fails its checksum. Each version of an inode is verified only once."""
    with path.open("rb") as raw_file:
        status = os.fstat(raw_file.fileno())
        state = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if state not in _verified_file_states:
            if (header := _read_header(raw_file)) and _compute_checksum(raw_file, int(header[0])) != header[1]:
                raise ValueError("the file does not match its checksum")
            _verified_file_states.append(state)


@contextmanager
def _open_verified(path: Path) -> Iterator[h5py.File]:
    """Open the file after verifying its checksum, because HDF5 may misread a damaged file or crash."""
    with _translate_read_errors(path):
        _verify_checksum(path)
        with h5py.File(path, "r", locking=False) as file:
            yield file


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Convert low-level read errors to NotFoundError, DamagedLayerError or, for a system error, InputError."""
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(f"The layer {path.stem!r} has been deleted.") from None
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"The layer file {path.name!r} cannot be read: {os.strerror(error.errno)}.") from error
        raise DamagedLayerError(f"The layer file {path.name!r} is damaged, and is set aside. Make it again.") from error
