"""Writing of an annotated copy of a dataset. The matrices of an .h5ad file are copied as bytes, without loading."""

import shutil
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import pandas as pd

from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.generated_columns import UNS_KEY
from cellplasticity.dataset.sources import FileSource, LoadedSource
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.io.filesystem.hdf5 import open_hdf5_for_writing
from cellplasticity.lazy_modules import anndata
from cellplasticity.messages import ParameterRef
from cellplasticity.storage.anndata_store import encode_uns_element

_ANNDATA_KEYS = ("X", "var", "obsm", "varm", "obsp", "varp", "layers", "uns")


def validate_destination(data: Dataset, path: Path, overwrite: bool = False) -> None:
    """Reject the source file as `path`. Without `overwrite`, also reject a nonempty file that is no annotated copy."""
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{str(path)!r} cannot be written: it is a directory, or its directory does not exist.")
    if not path.exists():
        return
    location = require_file_source(data).location
    if not location.is_remote and path.samefile(location.address):
        raise InputError(f"{path.name!r} is the dataset itself, which is never written. Choose another file.")
    if not (overwrite or path.stat().st_size == 0 or _is_annotated_copy(data, path)):
        raise InputError(
            t"{path.name!r} exists and is no earlier copy of this dataset. "
            t"Choose another, or set {ParameterRef('overwrite')}."
        )


def write_annotated_copy(
    data: Dataset,
    layers: Sequence[Layer],
    path: str | Path,
    *,
    obs: pd.DataFrame | Mapping[str, Any] | None = None,
    uns: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Copy the dataset to `path`, and add `layers` as the Python API would store them.

    `obs` holds additional columns in row order, and `uns` additional entries.
    """
    path, source = Path(path), require_file_source(data)
    validate_destination(data, path, overwrite)
    elements, outdated_keys = _build_elements(data, layers, obs, uns)
    with write_atomically(path) as temporary:
        _copy_source(source, temporary)
        with (
            open_hdf5_for_writing(temporary, "r+") as file,
            anndata.settings.override(allow_write_nullable_strings=True),
        ):
            for key in outdated_keys:
                file.pop(key, None)
            remove_null_matrices(file)
            for key, element in elements.items():
                _write_nested_element(file, key, element)


def load_annotated_copy(
    data: Dataset, layers: Sequence[Layer], obs: Mapping[str, Any], uns: Mapping[str, Any]
) -> anndata.AnnData:
    """Return in memory what `write_annotated_copy` writes."""
    elements, outdated_keys = _build_elements(data, layers, obs, uns)
    adata = _load_source(require_file_source(data), elements.pop("obs"))
    for key in outdated_keys:
        attribute, name = key.split("/", 1)
        getattr(adata, attribute).pop(name, None)
    for key, element in elements.items():
        attribute, *parents, name = key.split("/")
        mapping = getattr(adata, attribute)
        for parent in parents:
            mapping = mapping.setdefault(parent, {})
        mapping[name] = element
    return adata


def remove_null_matrices(root: Any) -> None:
    """Delete the null elements as which anndata's `write_elem` stores absent matrices. Other readers fail on them."""
    for key in ("raw", "X"):
        if key in root and root[key].attrs.get("encoding-type") == "null":
            del root[key]


def require_file_source(data: Dataset) -> FileSource | LoadedSource:
    if not isinstance(data.source, FileSource | LoadedSource):
        raise InputError("An AnnData already holds its layers. Save it with write_h5ad.")
    return data.source


def _build_elements(
    data: Dataset, layers: Sequence[Layer], obs: pd.DataFrame | Mapping[str, Any] | None, uns: Mapping[str, Any] | None
) -> tuple[dict[str, Any], list[str]]:
    """Return the elements that an annotated copy adds or replaces, by HDF5 path, and the paths that it deletes."""
    source = require_file_source(data)
    if stale := [layer.name for layer in layers if layer.stale == "dataset"]:
        raise InputError(f"The layer {format_names(stale)} was made before the dataset changed. Make it again.")
    extra_columns = {} if obs is None else {str(name): pd.Series(obs[name]).array for name in obs}
    columns = {name: column.array for layer in layers for name, column in layer.obs.items()} | extra_columns
    if conflicting_names := [name for name in columns if name in source.obs and name not in data.generated_columns]:
        raise InputError(
            f"The dataset has its own column {format_names(conflicting_names)}, which is never overwritten."
        )
    names = {layer.name for layer in layers}
    outdated = [name for name, layer_name in data.generated_columns.items() if layer_name in names or name in columns]
    retained_obs = source.obs.drop(columns=outdated, errors="ignore")
    elements = {
        "obs": pd.concat([retained_obs, pd.DataFrame(columns, retained_obs.index)], axis=1),
        **{f"obsm/{key}": array for layer in layers for key, array in layer.obsm.items()},
        **{f"uns/{UNS_KEY}/{layer.name}": encode_uns_element(layer, data) for layer in layers},
        **{f"uns/{key}": value for key, value in (uns or {}).items()},
    }
    return elements, [template.format(name) for name in outdated for template in ("obsm/{}", "uns/{}_colors")]


def _is_annotated_copy(data: Dataset, path: Path) -> bool:
    with suppress(InputError):
        candidate = Dataset.open(path)
        # A copy that was modified since its export counts as the user's own file.
        return (
            bool(candidate.source.list_keys("uns", UNS_KEY))
            and candidate.obs.astype(object).equals(data.obs.astype(object))
            and set(candidate.obsm_keys) == set(data.obsm_keys)
            and set(candidate.source.list_matrix_names()) == set(data.source.list_matrix_names())
        )
    return False


def _copy_source(source: FileSource | LoadedSource, path: Path) -> None:
    if isinstance(source, LoadedSource):
        with warnings.catch_warnings(action="ignore"), open_hdf5_for_writing(path) as file:
            anndata.io.write_elem(file, "/", source.adata)
        return
    # `get_path` raises InputError if the source has changed since the layers were computed.
    shutil.copyfile(source.get_path(), path)


def _load_source(source: FileSource | LoadedSource, obs: pd.DataFrame) -> anndata.AnnData:
    """Return a copy of `source` with another `obs`. `anndata.read_h5ad` would fail on R's missing categories in obs."""
    if isinstance(source, LoadedSource):
        adata = source.adata.copy()
        adata.obs = obs
        return adata
    elements = {key: source.read_element(key) for key in source.list_keys("/") if key in _ANNDATA_KEYS}
    raw = {key: source.read_element("raw", key) for key in source.list_keys("raw")}
    return anndata.AnnData(obs=obs, raw=raw, **elements)


def _write_nested_element(file: h5py.Group, key: str, element: Any) -> None:
    *parents, name = key.split("/")
    for parent in parents:
        if parent not in file:
            anndata.io.write_elem(file, parent, {})
        file = file[parent]
    anndata.io.write_elem(file, name, element)
