"""Readers that load one sample's file, in any supported format, as an AnnData."""

import gzip
import shutil
import tempfile
import warnings
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.contract import Notes
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.orientation import has_genes_in_obs
from cellplasticity.dataset.sources import RAW, Source
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.filesystem.hdf5 import call_hdf5_reader, open_hdf5
from cellplasticity.io.readers.formats import MATRIX_MARKET, TEXT_MATRIX, NoMatrixError
from cellplasticity.io.readers.text import normalize_name
from cellplasticity.numerics.csr import compute_row_totals
from cellplasticity.preprocessing.discovery import HDF5
from cellplasticity.preprocessing.matrix_market import read_matrix_market
from cellplasticity.preprocessing.non_counts import find_cell_attributes
from cellplasticity.preprocessing.text_matrix import read_text_matrix

_COUNT_LAYER_NAMES = ("counts", "rawcounts", "raw", "umi")
_MIN_BACKGROUND_RATIO = 5


def read_sample(source: Path | ad.AnnData, notes: Notes | None = None) -> ad.AnnData:
    """Return cells × features, with the source's matrix that is closest to raw counts in X, as float32 CSR.

    A transposition, and any numbers that were not taken for counts, are reported in `notes`.
    """
    notes = Notes() if notes is None else notes
    name = "The AnnData" if isinstance(source, ad.AnnData) else repr(source.name)
    adata = Dataset.from_anndata(source) if isinstance(source, ad.AnnData) else _read_file(source, notes)
    data = Dataset.from_anndata(adata) if isinstance(adata, ad.AnnData) else adata
    if has_genes_in_obs(data.source.obs, data.source.read_var("X")):
        notes.add_detail("transposed", f"{name} has genes where its format has cells, and was transposed.")
        adata = Dataset.from_anndata(_transpose(data.source))
    adata = adata if isinstance(adata, ad.AnnData) else _to_anndata(adata)
    adata.X = sparse.csr_matrix(adata.X, dtype=np.float32)
    adata.X.eliminate_zeros()
    if (is_attribute := find_cell_attributes(adata)).any():
        attribute_names = format_names(adata.var_names[is_attribute])
        notes.add_detail("cell_attributes", f"{name} has {attribute_names}, which describe cells and are no genes.")
        return _drop_background_rows(_move_to_obs(adata, is_attribute), adata.var_names[is_attribute], notes)
    return adata


def _move_to_obs(adata: ad.AnnData, is_attribute: np.ndarray) -> ad.AnnData:
    attributes, adata = adata[:, is_attribute].to_df(), adata[:, ~is_attribute].copy()
    for name, values in attributes.items():
        if name not in adata.obs:
            adata.obs[name] = pd.to_numeric(values.to_numpy(), downcast="integer")
    # Imaging platforms number cells within each field of view.
    if adata.obs_names.has_duplicates:
        names = (adata.obs_names + "_" + adata.obs[name].astype(str).to_numpy() for name in attributes)
        adata.obs_names = next((index for index in names if index.is_unique), adata.obs_names)
    return adata


def _drop_background_rows(adata: ad.AnnData, attributes: pd.Index, notes: Notes) -> ad.AnnData:
    """Drop the rows with a cell id of 0 if they hold, as in CosMx's tables, the molecules outside all cells."""
    totals = compute_row_totals(adata.X)
    for name in attributes[attributes.map(normalize_name) == "cellid"]:
        is_background = (adata.obs[name] == 0).to_numpy()
        if is_background.any() and np.median(totals[is_background]) > _MIN_BACKGROUND_RATIO * np.median(totals):
            notes.add_detail("background", f"Rows with {name!r} 0 hold the molecules outside cells, and are left out.")
            return adata[~is_background].copy()
    return adata


def _transpose(source: Source) -> ad.AnnData:
    names = [name for name in source.list_matrix_names() if name != RAW]
    matrices = {name.removeprefix("layers/"): _load_matrix(source, name).T.tocsr() for name in names}
    return ad.AnnData(matrices.pop("X", None), source.read_var("X").copy(), source.obs.copy(), layers=matrices)


def _load_matrix(source: Source, name: str) -> sparse.csr_matrix:
    return sparse.vstack(list(source.open_matrix(name).iter_row_blocks(np.arange(len(source.obs)))), format="csr")


def _read_file(path: Path, notes: Notes) -> ad.AnnData | Dataset:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _read_by_format(path, notes)
    except InputError:
        raise
    except Exception as error:  # each library has its own exception types for a corrupt file
        reason = (str(error) or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{path.name!r} cannot be read ({reason:.150}). It may be cut short; copy it again."
        ) from error


def _read_by_format(path: Path, notes: Notes) -> ad.AnnData | Dataset:
    """Return the matrix of a format that has only one, or else the dataset to select it from."""
    if MATRIX_MARKET.search(path.name):
        return read_matrix_market(path)
    if TEXT_MATRIX.search(path.name):
        return read_text_matrix(path, notes)
    if HDF5.search(path.name) and path.suffix.lower() == ".gz":
        with tempfile.TemporaryDirectory() as scratch_directory:
            with (
                gzip.open(path) as compressed_file,
                (decompressed_path := Path(scratch_directory, path.stem)).open("wb") as file,
            ):
                shutil.copyfileobj(compressed_file, file)
            return read_sample(decompressed_path, notes)
    if path.suffix.lower() == ".loom":
        return _read_loom(path)
    if path.is_file() and path.suffix.lower() != ".h5mu" and h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            is_from_10x = "obs" not in file
            if is_from_10x and not any(isinstance(group, h5py.Group) and "indptr" in group for group in file.values()):
                raise NoMatrixError(f"{path.name!r} holds no count matrix, only {format_names(file, 4)}.")
            genomes = [name for name, group in file.items() if isinstance(group, h5py.Group) and "gene_names" in group]
        if is_from_10x:
            return _read_10x_h5(path, genomes)
    elif path.is_file() and not HDF5.search(path.name):
        raise InputError(
            f"{path.name!r} is not a .mtx, .h5, .h5ad, .h5mu, .loom, .csv or .tsv file. Save a workbook as CSV."
        )
    return Dataset.open(path)


def _read_10x_h5(path: Path, genomes: list[str]) -> ad.AnnData:
    from scanpy import read_10x_h5

    if len(genomes) > 1:
        raise InputError(
            f"{path.name!r} holds the genomes {format_names(genomes)}. "
            "Give the directory of one, which Cell Ranger also wrote."
        )
    return call_hdf5_reader(lambda: read_10x_h5(path, gex_only=False))


def _to_anndata(data: Dataset) -> ad.AnnData:
    """Copy the selected matrix as stored, with its var, obs and obsm, into a new AnnData."""
    source, name = data.source, data.matrix_info.source
    obsm = {key: data.get_obsm(key) for key in data.obsm_keys}
    return ad.AnnData(_load_matrix(source, name), data.obs.copy(), source.read_var(name).copy(), obsm=obsm)


def _read_loom(path: Path) -> ad.AnnData:
    import loompy

    with call_hdf5_reader(lambda: loompy.connect(str(path), "r", validate=False)) as loom:
        obs, var = (
            pd.DataFrame({name: array for name, array in attributes.items() if array.ndim == 1})
            for attributes in (loom.ca, loom.ra)
        )
        # Seurat and scanpy store normalised values in the main layer, so prefer a layer of counts.
        layer_name = next((name for name, _ in loom.layers.items() if normalize_name(name) in _COUNT_LAYER_NAMES), "")
        values = loom.layers[layer_name].sparse().T
    for frame, index_names in (
        (obs, ("cellid", "obsnames", "barcode")),
        (var, ("gene", "varnames", "genename", "accession")),
    ):
        names = [column for name in index_names for column in frame if normalize_name(column) == name]
        frame.index = pd.Index((frame.pop(names[0]) if names else frame.index).astype(str), name=None)
    return ad.AnnData(values.tocsr(), obs, var)
