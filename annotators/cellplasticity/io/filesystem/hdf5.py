"""Opening HDF5 files on a file system without locks, or on a full disk, which would crash the HDF5 library."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path
from typing import Any, override

import h5py
import numpy as np

from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.io.filesystem.locks import NO_FLOCK_ERRNOS
from cellplasticity.lazy_modules import anndata


class _DeferredErrorFile(io.FileIO):
    """A file that records the first write error in `failure` and reports success to its caller."""

    failure: OSError | None = None

    @override
    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        size = len(remaining)
        try:
            while len(remaining) and not self.failure:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.failure = error
        return size

    @override
    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextmanager
def open_hdf5_for_writing(path: Path, mode: str = "w", **options: Any) -> Iterator[h5py.File]:
    """Open an HDF5 file for writing. A write error is raised as an OSError after the file is closed."""
    with _DeferredErrorFile(os.fspath(path), "w+" if mode == "w" else "r+") as raw:
        try:
            with h5py.File(raw, mode, **options) as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure


def open_hdf5(path: str | Path) -> h5py.File:
    """Open an HDF5 file for reading. HDF5's lock detects a writer, but some file systems cannot lock."""
    try:
        return h5py.File(path, "r")
    except OSError as error:
        if not _is_locking_unsupported(error):
            raise
        return h5py.File(path, "r", locking=False)


def open_for_slicing(group: h5py.Group, name: str) -> h5py.Dataset:
    """Return the dataset `group[name]`, without HDF5's chunk cache unless its chunks must be decompressed.

    The cache would read every chunk whole, and then copy it, which makes reading three times slower.
    """
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    if not group[name].id.get_create_plist().get_nfilters():
        access.set_chunk_cache(0, 0, 0.0)
    return h5py.Dataset(h5py.h5d.open(group.id, name.encode(), access), readonly=True)


def call_hdf5_reader[T](read: Callable[[], T]) -> T:
    """Return `read()`, a library's reader that takes only a path, without HDF5's lock where that is unsupported."""
    try:
        return read()
    except OSError as error:
        if not _is_locking_unsupported(error):
            raise
        from unittest.mock import patch  # a slow import

        with patch.object(h5py.File, "__init__", partialmethod(h5py.File.__init__, locking=False)):
            return read()


def _is_locking_unsupported(error: OSError) -> bool:
    # HDF5 also refuses to lock a file that this process already has open without a lock.
    return error.errno in NO_FLOCK_ERRNOS or "locking flag" in str(error)


def write_element(parent: h5py.Group, name: str, value: Any) -> None:
    """Write as `anndata.io.write_elem` does. Text, numeric arrays and dicts of them do not need its slow import."""
    if isinstance(value, dict):
        encoding, group = ("dict", "0.1.0"), parent.create_group(name)
        for key, child in value.items():
            write_element(group, key, child)
    elif type(value) is str:
        encoding, parent[name] = ("string", "0.2.0"), value
    elif type(value) is np.ndarray and value.ndim and value.dtype.kind in "biuf":
        encoding, parent[name] = ("array", "0.2.0"), value
    else:
        anndata.io.write_elem(parent, name, value)
        return
    parent[name].attrs.update(zip(("encoding-type", "encoding-version"), encoding, strict=True))


def write_anndata(adata: anndata.AnnData, path: Path) -> None:
    with write_atomically(path) as temporary_path, open_hdf5_for_writing(temporary_path) as file:
        anndata.io.write_elem(file, "/", adata)
        # Omit an empty `raw`, as `write_h5ad` does: older anndata versions cannot read the null encoding.
        if adata.raw is None:
            file.pop("raw", None)
