"""Conversion of per-neighbourhood values to per-cell columns."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cellplasticity.analyses.milode import MilodeInfo
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import format_pair_name
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError
from cellplasticity.numerics.stats import divide_or_nan


def average_over_neighbourhoods(members: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
    """Return each cell's mean of the finite `values` of its neighbourhoods, or NaN if there is none."""
    is_finite = np.isfinite(values)
    return divide_or_nan(members @ np.where(is_finite, values, 0.0), members @ is_finite.astype(np.float64))


def format_contrast_suffix(contrasts: Sequence[Sequence[str]], contrast_index: int) -> str:
    """Return the suffix of a contrast's column names, which is empty for the first contrast."""
    return f"_{format_pair_name(*contrasts[contrast_index])}" if contrast_index else ""


def get_gene_changes(
    layer: Layer[MilodeInfo], data: Dataset, gene: str, contrast_index: int
) -> tuple[str, np.ndarray, np.ndarray]:
    """Return the dataset's spelling of `gene`, and its log fold change and FDR in each neighbourhood."""
    name = data.genes[data.require_genes([gene])[0]]
    table, (condition, control) = layer.table("de"), layer.info["contrasts"][contrast_index]
    rows = table[table.gene == name]
    rows = rows[(rows.condition == condition) & (rows.control == control)]
    if rows.empty:
        raise InputError(f"{name} was tested in no neighbourhood. The table 'genes' lists those that were.")
    log_fc, fdr = np.full((2, layer.info["n_nhoods"]), np.nan)
    log_fc[rows.nhood], fdr[rows.nhood] = rows.log_fc, rows.fdr_nhoods
    return name, log_fc, fdr


def derive_column(layer: Layer[MilodeInfo], data: Dataset, kind: str, key: str) -> np.ndarray:
    """Return a per-cell column: a gene's or module's log fold change, or the membership of one neighbourhood."""
    members, contrasts = layer.array("nhoods"), layer.info["contrasts"]
    if kind == "nhood":
        return np.where(members[:, int(key)].toarray().ravel(), "inside", "outside")
    suffixes = [format_contrast_suffix(contrasts, contrast_index) for contrast_index in range(len(contrasts))]
    if kind.startswith("module"):
        patterns = layer.arrays[f"modules/{suffixes.index(kind.removeprefix('module'))}"]
        return average_over_neighbourhoods(members, patterns[:, int(key) - 1])
    _, log_fc, _ = get_gene_changes(layer, data, key, suffixes.index(kind.removeprefix("log_fc")))
    return average_over_neighbourhoods(members, log_fc)
