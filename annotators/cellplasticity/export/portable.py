"""Writing of an AnnData in the encodings that other programs' older readers know: as .h5ad, or as Zarr format 2."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np
from scipy import sparse

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError
from cellplasticity.export.h5ad import remove_null_matrices, require_file_source
from cellplasticity.io.filesystem.atomic import PARTIAL_SUFFIX, make_storage_error, write_atomically
from cellplasticity.io.filesystem.hdf5 import open_hdf5_for_writing
from cellplasticity.lazy_modules import anndata
from cellplasticity.messages import ParameterRef

ZARR_SUFFIX, ZIPPED_ZARR_SUFFIX = ".zarr", ".zarr.zip"
# Vitessce fetches whole chunks to show one gene.
_GENES_PER_CHUNK = 10


def validate_zarr_destination(data: Dataset, path: Path, overwrite: bool) -> None:
    """Reject a `path` that exists, unless `overwrite` is set and it is a Zarr store that does not hold the dataset."""
    if not path.parent.is_dir():
        raise InputError(f"{str(path)!r} cannot be written: its directory does not exist.")
    if not path.exists():
        return
    dataset_path = Path(require_file_source(data).location.address).resolve()
    if dataset_path.is_relative_to(path.resolve()):
        raise InputError(f"{path.name!r} is the dataset itself, which is never written. Choose another file.")
    if not any((path / name).is_file() for name in (".zgroup", "zarr.json")):
        raise InputError(f"{path.name!r} exists and is no Zarr store. Choose another name.")
    if not overwrite:
        raise InputError(t"{path.name!r} exists. Choose another name, or set {ParameterRef('overwrite')}.")


def write_portable_file(adata: anndata.AnnData, path: Path) -> None:
    """Write `adata`, which this modifies, as .h5ad, .zarr or .zarr.zip according to the suffix of `path`."""
    adata.strings_to_categoricals()
    for frame in (adata.obs, adata.var):
        # Only a categorical can hold a missing string without the nullable encoding.
        for name in [name for name, column in frame.items() if column.dtype == "string" and column.hasnans]:
            frame[name] = frame[name].astype("category")
    with anndata.settings.override(allow_write_nullable_strings=False):
        if path.suffix.lower() == ".h5ad":
            with write_atomically(path) as temporary_path, open_hdf5_for_writing(temporary_path) as file:
                _write_without_nulls(file, adata)
            return
        entries = _encode_zarr_store(adata)
    if path.name.lower().endswith(ZIPPED_ZARR_SUFFIX):
        # The chunks are already compressed, and Vitessce reads them from the archive by range requests.
        with write_atomically(path) as temporary_path, ZipFile(temporary_path, "w") as archive:
            for key, content in entries:
                archive.writestr(key, content)
        return
    with _create_staging_directory(path) as directory:
        for key, content in entries:
            (entry_path := directory / "store" / key).parent.mkdir(parents=True, exist_ok=True)
            entry_path.write_bytes(content)
        if path.exists():
            path.rename(directory / "replaced")
        (directory / "store").rename(path)


@contextmanager
def _create_staging_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory beside `path`. An OSError in the block becomes a StorageError that names `path`."""
    try:
        with TemporaryDirectory(PARTIAL_SUFFIX, f"{path.name[:100]}.", path.parent) as directory:
            yield Path(directory)
    except OSError as error:
        raise make_storage_error(path, error) from error


def _write_without_nulls(root: Any, adata: anndata.AnnData) -> None:
    """Write `adata` to the HDF5 or Zarr group `root`, without None values, which anndata 0.11 cannot read."""
    adata.uns = _drop_none_values(adata.uns)
    anndata.io.write_elem(root, "/", adata)
    remove_null_matrices(root)


def _drop_none_values(mapping: Mapping[str, Any]) -> dict[str, Any]:
    items = ((key, value) for key, value in mapping.items() if value is not None)
    return {key: _drop_none_values(value) if isinstance(value, Mapping) else value for key, value in items}


def _encode_zarr_store(adata: anndata.AnnData) -> Iterator[tuple[str, bytes]]:
    """Return the (key, content) of each file of a Zarr store, with X stored by gene.

    It has format 2, since Cirrocumulus requires a zarr package that reads no other. The store is built in memory,
    because zarr takes three times as long for each of the layers' many small arrays on disk.
    """
    import zarr

    matrix = adata.X
    adata.X = None
    buffers: dict[str, Any] = {}
    _write_without_nulls(root := zarr.open_group(buffers, mode="w", zarr_format=2), adata)
    if matrix is not None:
        # JavaScript has no arithmetic between 64-bit integers and floats.
        matrix = matrix.astype(np.float32) if matrix.dtype.kind in "iu" else matrix
        if sparse.issparse(matrix):
            anndata.io.write_elem(root, "X", sparse.csc_matrix(matrix))
        else:
            anndata.io.write_elem(root, "X", matrix, dataset_kwargs={"chunks": (len(matrix), _GENES_PER_CHUNK)})
    zarr.consolidate_metadata(buffers)
    return ((key, buffer.to_bytes()) for key, buffer in buffers.items())
