"""Readers for Zarr stores and MuData files."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cellplasticity.dataset.shape_checks import validate_shapes
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.filesystem.hdf5 import open_hdf5
from cellplasticity.io.readers.h5ad import read_dataframe
from cellplasticity.io.readers.text import normalize_name
from cellplasticity.lazy_modules import anndata

_RNA_NAMES = ("rna", "gex", "geneexpression", "scrna", "scrnaseq", "mrna", "transcriptome")


def read_container(path: Path, file_name: str) -> anndata.AnnData:
    """Load a Zarr store or an .h5mu file into memory. From MuData, load only the RNA modality."""
    with ExitStack() as stack:
        if file_name.lower().endswith(".h5mu"):
            root = stack.enter_context(open_hdf5(path))
        else:
            import zarr

            root = zarr.open_group(path, mode="r")
        if "mod" in root:
            return _read_rna_modality(root, file_name)
        validate_shapes(root, file_name)
        return anndata.io.read_elem(root)


def _read_rna_modality(root: Any, file_name: str) -> anndata.AnnData:
    """Read the RNA modality of a MuData group, and add the global obs columns and embeddings that it lacks."""
    modalities = list(root["mod"])
    rna_modalities = [modality for modality in modalities if normalize_name(modality) in _RNA_NAMES] or modalities
    if len(rna_modalities) != 1:
        raise InputError(
            f"{file_name!r} has the modalities {format_names(modalities)}. Name the one with the genes 'rna'."
        )
    validate_shapes(root, file_name)
    validate_shapes(group := root["mod"][rna_modalities[0]], file_name)
    elements = {key: anndata.io.read_elem(group[key]) for key in ("X", "layers", "obsm", "obsp", "uns") if key in group}
    adata = anndata.AnnData(obs=read_dataframe(group["obs"]), var=read_dataframe(group["var"]), **elements)
    if "raw/X" in group:
        adata.raw = anndata.AnnData(anndata.io.read_elem(group["raw/X"]), var=read_dataframe(group["raw/var"]))
    shared_obs = read_dataframe(root["obs"])
    if not shared_obs.index.equals(adata.obs_names) and not shared_obs.index.is_unique:
        return adata
    rows = slice(None) if shared_obs.index.equals(adata.obs_names) else shared_obs.index.get_indexer(adata.obs_names)
    for column in shared_obs:
        if column.removeprefix(f"{rna_modalities[0]}:") not in adata.obs:
            adata.obs[column] = shared_obs[column].array[rows]
    for key in (key for key in root.get("obsm", ()) if key.startswith("X_") and key not in adata.obsm):
        adata.obsm[key] = anndata.io.read_elem(root["obsm"][key])[rows]
    return adata
