"""Storage backends of a dataset: an in-memory AnnData, or a file that is opened read-only."""

import os
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import h5py
import pandas as pd

from cellplasticity.dataset.cached_matrix import CachedMatrix
from cellplasticity.dataset.containers import read_container
from cellplasticity.dataset.matrices import Matrix, RowMajorMatrix, open_matrix
from cellplasticity.dataset.shape_checks import validate_shapes
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.cache import get_cache_path
from cellplasticity.io.filesystem.hdf5 import open_hdf5
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.readers.formats import CONTAINER_SUFFIXES, format_prepare_command, reject_raw_formats
from cellplasticity.io.readers.h5ad import read_dataframe, read_element
from cellplasticity.lazy_modules import anndata

RAW = "raw.X"
_DATAFRAME_KEYS = ("obs", "var")


class Source(Protocol):
    @property
    def fingerprint(self) -> str: ...

    @property
    def obs(self) -> pd.DataFrame: ...

    def list_matrix_names(self) -> list[str]:
        """Return the available matrices, among "X", "raw.X" and "layers/<name>"."""

    def open_matrix(self, name: str) -> Matrix: ...

    def read_var(self, matrix_name: str) -> pd.DataFrame: ...

    def list_keys(self, *path: str) -> list[str]:
        """Return the keys of the mapping at `path`, which starts with "obsm", "obsp" or "uns". Empty if absent."""

    def read_element(self, *path: str) -> Any:
        """Return the element at `path`."""


class MemorySource:
    def __init__(self, adata: anndata.AnnData) -> None:
        self.adata = adata
        # Changes to an in-memory object cannot be detected, so every source gets a unique fingerprint.
        self.fingerprint = uuid.uuid4().hex

    @property
    def obs(self) -> pd.DataFrame:
        return self.adata.obs

    def list_matrix_names(self) -> list[str]:
        has_x = "X" in self.adata.file if self.adata.isbacked else self.adata.X is not None
        layers = [f"layers/{name}" for name in self.adata.layers if name is not None]
        return ["X"] * has_x + [RAW] * (self.adata.raw is not None) + layers

    def open_matrix(self, name: str) -> Matrix:
        container = self.adata.raw if name == RAW else self.adata
        stored = container.X if name in ("X", RAW) else self.adata.layers[name.removeprefix("layers/")]
        return open_matrix(lambda: nullcontext(getattr(stored, "group", stored)))

    def read_var(self, matrix_name: str) -> pd.DataFrame:
        return self.adata.raw.var if matrix_name == RAW else self.adata.var

    def list_keys(self, *path: str) -> list[str]:
        try:
            return list(self.read_element(*path).keys())
        except KeyError, AttributeError:
            return []

    def read_element(self, *path: str) -> Any:
        element = getattr(self.adata, path[0])
        for key in path[1:]:
            element = element[key]
        return element


class FileSource:
    """One version of an .h5ad file. It is reopened for each read, so that instances can be pickled for other processes.

    A remote file is read from a local copy, and its server is contacted again only if that is lost.
    """

    def __init__(self, location: Location) -> None:
        self.location = self._local_file = location
        if location.is_remote:
            path, self.fingerprint = location.remote_file.fetch_copy()
            self._local_file = Location(os.fspath(path))
        self._change_token = self._local_file.get_change_token()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "obs"}

    def get_path(self) -> Path:
        """Return the local file that holds this version. Raise InputError if there is none any more."""
        path = Path(self._local_file.address)
        is_copy_lost = self.location.is_remote and not path.exists()
        if not is_copy_lost and self._local_file.get_change_token() == self._change_token:
            return path
        # chmod and touch also change the token, so compare the content before raising.
        if self.location.is_remote:
            path, fingerprint = self.location.remote_file.fetch_copy(self.fingerprint)
        change_token = (local_file := Location(os.fspath(path))).get_change_token()
        if not self.location.is_remote:
            fingerprint = local_file.compute_fingerprint()
        if fingerprint != vars(self).get("fingerprint"):
            raise InputError(f"{self.location.name!r} has changed since it was opened. Open it again.")
        self._local_file, self._change_token = local_file, change_token
        return path

    @contextmanager
    def open_element(self, key: str = "/") -> Iterator[Any]:
        """Open the HDF5 object at `key`. Raise InputError if the file is unreadable or its content has changed."""
        with translate_read_errors(self.location.name), open_hdf5(self.get_path()) as file:
            yield file[key]

    @cached_property
    def fingerprint(self) -> str:
        return self.location.compute_fingerprint()

    @cached_property
    def obs(self) -> pd.DataFrame:
        return self.read_element("obs")

    def list_matrix_names(self) -> list[str]:
        with self.open_element() as file:
            layers = [f"layers/{name}" for name in file.get("layers", ())]
            return ["X"] * ("X" in file) + [RAW] * ("raw/X" in file) + layers

    def open_matrix(self, name: str) -> CachedMatrix:
        opener = partial(self.open_element, "raw/X" if name == RAW else name)
        stored = open_matrix(opener)
        with opener() as element:
            has_fast_row_access = isinstance(stored, RowMajorMatrix) and not element["data"].compression
        return CachedMatrix(stored, partial(self.get_cache_path, "by gene", name), has_fast_row_access)

    def get_cache_path(self, *key: object) -> Path:
        """Return the cache path for data derived from this version of the file. Raise InputError if it has changed."""
        with self.open_element():
            return get_cache_path(self.fingerprint, *key)

    def read_var(self, matrix_name: str) -> pd.DataFrame:
        return self.read_element("raw/var" if matrix_name == RAW else "var")

    def list_keys(self, *path: str) -> list[str]:
        with self.open_element() as file:
            group = file.get("/".join(path))
            return list(group) if isinstance(group, h5py.Group) else []

    def read_element(self, *path: str) -> Any:
        with self.open_element("/".join(path)) as stored, _filter_old_format_warnings():
            try:
                if path[-1].endswith(_DATAFRAME_KEYS) and len(path) == 1:
                    return read_dataframe(stored)
                return read_element(stored)
            except Exception as error:  # anndata raises many exception types for an unsupported element
                raise _make_read_error(self.location.name, error) from error


class LoadedSource(MemorySource):
    """A file that is loaded into memory: an .h5ad from before anndata 0.7, a Zarr store, or MuData's RNA modality."""

    def __init__(self, file: FileSource, read: Callable[[Path], anndata.AnnData]) -> None:
        self.location, self.fingerprint = file.location, file.fingerprint
        try:
            with _filter_old_format_warnings():
                self.adata = read(file.get_path())
        except InputError:
            raise
        except Exception as error:  # the libraries raise many exception types for a corrupt file
            raise _make_read_error(self.location.name, error) from error


def open_source(location: Location) -> Source:
    reject_raw_formats(location)
    file = FileSource(location)
    if location.name.lower().endswith(CONTAINER_SUFFIXES):
        return LoadedSource(file, partial(read_container, file_name=location.name))
    with file.open_element() as root:
        validate_anndata(root, location)
        validate_shapes(root, location.name)
        # Before version 0.7, anndata wrote obs as one array of records.
        is_legacy = isinstance(root["obs"], h5py.Dataset)
    return LoadedSource(file, _read_legacy) if is_legacy else file


def validate_anndata(root: h5py.Group, location: Location) -> None:
    if "obs" not in root or "var" not in root:
        raise InputError(
            f"{location.name!r} is HDF5 but not AnnData: it has no obs and var. "
            f"If it holds counts, run: {format_prepare_command(location)}"
        )


def _read_legacy(path: Path) -> anndata.AnnData:
    # HDF5 does not try to lock a Python file object.
    with path.open("rb") as file:
        return anndata.read_h5ad(file)


@contextmanager
def translate_read_errors(file_name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _make_read_error(file_name, error) from error


@contextmanager
def _filter_old_format_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        # anndata's OldFormatWarning is one of these.
        warnings.simplefilter("ignore", PendingDeprecationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        yield


def _make_read_error(name: str, error: Exception) -> InputError:
    reasons = {
        "truncated": "is cut short, as after an unfinished copy or download. Copy it again.",
        "signature not found": "is empty or is not an HDF5 file. An .h5ad file is needed.",
        "lock file": "is open for writing in another program. Close it there.",
        "Permission denied": "cannot be read: permission is denied.",
    }
    default_reason = f"cannot be read as .h5ad ({str(error).splitlines()[0]:.150}). It may be damaged; save it again."
    reason = next((text for marker, text in reasons.items() if marker in str(error)), default_reason)
    return InputError(f"{name!r} {reason}")
