"""The low-dimensional representation for neighbour search: an obsm entry, or principal components."""

import re
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.dataset.dataset import Dataset, log_normalise, make_obsm_ref
from cellplasticity.errors import InputError
from cellplasticity.messages import Message
from cellplasticity.numerics.groups import rank_within_groups
from cellplasticity.numerics.pca import compute_gene_moments, compute_pca, select_variable_genes
from cellplasticity.numerics.threads import limit_blas_threads

N_VARIABLE_GENES = 2000
MAX_DIMENSIONS = 1000
# PCA is fitted on at most this many cells; the rest are projected chunk by chunk.
_MAX_FIT_CELLS = 20_000
_MIN_CELLS = 3
_INTEGRATED_PATTERN = r"corrected|integrated|harmony|scvi|scanvi|scanorama|mnn|liger|combat"
_EXCLUDED_PATTERN = r"umap|tsne|mde|uncorrected|unintegrated"


class Representation(NamedTuple):
    """`points[i]` holds the coordinates of dataset row `rows[i]`. `source` describes their origin, for use in notes."""

    points: np.ndarray
    rows: np.ndarray
    source: str


@limit_blas_threads()
def compute_representation(
    data: Dataset,
    use_rep: str | None = None,
    *,
    purpose: str,
    n_components: int = 30,
    rows: np.ndarray | None = None,
    fit_mask: np.ndarray | None = None,
) -> Representation:
    """Return `obsm[use_rep]`, or a PCA of log-normalised values, for the usable cells among the ascending `rows`.

    Scaled values are not normalised again. `fit_mask` restricts the cells on which PCA is fitted. `purpose` is the
    subject of error messages.
    """
    rows = np.flatnonzero(data.is_usable) if rows is None else rows[data.is_usable[rows]]
    if use_rep is not None:
        points = read_obsm_points(data, use_rep)[rows]
        is_finite = np.isfinite(points).all(axis=1)
        points, rows = points[is_finite], rows[is_finite]
    if len(rows) < _MIN_CELLS:
        raise InputError(t"{purpose} needs at least {_MIN_CELLS} cells with values, and found {len(rows)}.")
    if use_rep is not None:
        if not np.ptp(points, axis=0).any():
            raise InputError(t"All cells have the same position in {make_obsm_ref(use_rep)}. Choose another entry.")
        return Representation(points, rows, Message(make_obsm_ref(use_rep)))

    is_scaled = data.matrix_info.kind == "scaled"

    def normalise_block(block: sparse.csr_matrix) -> sparse.csr_matrix:
        return block if is_scaled else log_normalise(block)

    fit_rows = sample_rows(rows if fit_mask is None else rows[fit_mask[rows]], _MAX_FIT_CELLS)
    fit_values = normalise_block(data.read_values(fit_rows))
    if is_scaled:
        genes = np.sort(np.argsort(-compute_gene_moments(fit_values)[1])[:N_VARIABLE_GENES])
    else:
        genes = select_variable_genes(fit_values, N_VARIABLE_GENES)
    if not len(genes):
        raise InputError(t"{purpose} needs genes that vary between cells, and {data.matrix_info} has none.")
    components = compute_pca(fit_values, n_components, genes=genes)
    points = components.scores
    if len(points) < len(rows):
        offset = components.mean.astype(np.float32) @ components.loadings
        points = np.vstack(
            [normalise_block(block)[:, genes] @ components.loadings - offset for _, block in data.iter_chunks(rows)]
        )
    return Representation(points, rows, f"{points.shape[1]} principal components of {len(genes):,} variable genes")


def find_stored_integration(data: Dataset, purpose: str) -> Representation | None:
    """Return the first obsm entry whose name indicates batch correction, or None."""
    for key in data.obsm_keys:
        name = key.casefold()
        if (
            re.search(_INTEGRATED_PATTERN, name)
            and not re.search(_EXCLUDED_PATTERN, name)
            and 3 < data.get_obsm(key).shape[-1] <= MAX_DIMENSIONS
        ):
            return compute_representation(data, key, purpose=purpose)
    return None


def read_obsm_points(data: Dataset, key: str) -> np.ndarray:
    """Return `obsm[key]` as a dense cells × dimensions float array."""
    stored = data.get_obsm(key)
    entry = make_obsm_ref(key, capitalise=True)
    if len(stored.shape) != 2 or not 0 < stored.shape[1] <= MAX_DIMENSIONS:
        raise InputError(
            t"{entry} has the shape {stored.shape}, and cells × 1 to {MAX_DIMENSIONS:,} dimensions was expected."
        )
    points = stored.toarray() if sparse.issparse(stored) else np.asarray(stored)
    if points.dtype.kind not in "iuf":
        raise InputError(t"{entry} does not hold numbers only. Choose an entry such as X_pca.")
    return points.astype(np.result_type(points.dtype, np.float32), copy=False)


def sample_rows(rows: np.ndarray, max_rows: int, groups: np.ndarray | None = None, seed: int = 0) -> np.ndarray:
    """Return a random subset of at most `max_rows` of `rows`, in their original order.

    If `groups` gives each row's group index, a quarter of `max_rows` is reserved equally among the groups.
    """
    if len(rows) <= max_rows:
        return rows
    order = np.random.default_rng(seed).permutation(len(rows))
    if groups is not None:
        min_per_group = max(max_rows // (4 * len(np.unique(groups))), 1)
        order = order[np.argsort(rank_within_groups(groups[order]) >= min_per_group, kind="stable")]
    return rows[np.sort(order[:max_rows])]


def expand_to_all_cells(data: Dataset, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a float32 array with one row per cell: `values` at `rows`, and NaN elsewhere."""
    expanded = np.full((data.n_cells, *values.shape[1:]), np.nan, np.float32)
    expanded[rows] = values
    return expanded
