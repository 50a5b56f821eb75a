"""Separation of the numbers that are not counts, such as read summaries, gene positions and cell ids, from a matrix."""

import re

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.dataset.genes import find_gene_features
from cellplasticity.dataset.orientation import BARCODE, is_common_gene
from cellplasticity.lazy_modules import anndata

# Headings of several words, as in "N_unmapped" and "cell_ID", and of one, as in "fov" and "Area". Symbols are neither.
_PHRASE = re.compile(r"(?=.*[a-z]{3}|.*_[a-z]+$).*[_ %].*|[a-z]{3,}\.[a-z]+.*|n(?:UMI|Gene|Count|Feature|Read).*")
_WORD_PATTERNS = (re.compile(r"[a-z]+"), re.compile(r"[A-Z][a-z]*"))
# A style of name marks a heading only if at most this fraction of an axis has it.
_MAX_HEADING_FRACTION = 0.05
_MIN_NONZERO_FRACTION, _DENSE_FRACTION = 0.6, 0.99
# A gene that most cells detect follows their depth at least this closely.
_MIN_DEPTH_CORRELATION = 0.3
# Correlations over fewer rows are unreliable.
_MIN_ROWS = 20


def find_cell_attributes(adata: anndata.AnnData) -> np.ndarray:
    """Return the mask of the features that describe cells: they are not named like genes, nor behave like them."""
    is_attribute = np.zeros(adata.n_vars, bool)
    is_phrase, *word_masks = (
        _keep_if_rare(adata.var_names.str.fullmatch(pattern)) for pattern in (_PHRASE, *_WORD_PATTERNS)
    )
    is_heading = (is_phrase | np.any(word_masks, axis=0)) & find_gene_features(adata.var)
    is_heading[is_heading] = [not is_common_gene(name) for name in adata.var_names[is_heading]]
    # Attributes are added before or after the genes. A sorted table has them anywhere, as it has "Gm5506_loc1".
    is_heading &= (
        np.minimum.accumulate(is_heading)
        | np.minimum.accumulate(is_heading[::-1])[::-1]
        | (is_phrase & ~adata.var_names.str.contains(r"\d"))
    )
    if not is_heading.any() or is_heading.all():
        return is_attribute
    depths = pd.Series(adata.X @ (~is_heading).astype(np.float32))
    has_integers = _is_whole(adata.X.data).mean() > _DENSE_FRACTION - is_heading.sum() * adata.n_obs / adata.X.nnz
    columns = adata.X[:, is_heading].tocsc()
    for position, index in enumerate(np.flatnonzero(is_heading)):
        values = pd.Series(columns[:, position].toarray().ravel())
        is_independent = len(values) >= _MIN_ROWS and (
            values.nunique() == 1 or values.rank().corr(depths.rank()) < _MIN_DEPTH_CORRELATION
        )
        is_summary = adata.n_vars >= _MIN_ROWS and (values >= depths / 2).mean() > _MIN_NONZERO_FRACTION
        is_attribute[index] = (has_integers and not _is_whole(values.to_numpy()).all()) or (
            (values != 0).mean() >= _MIN_NONZERO_FRACTION and (is_phrase[index] or is_independent or is_summary)
        )
    return is_attribute


def find_gene_attributes(adata: anndata.AnnData) -> np.ndarray:
    """Return the mask of the rows that describe genes, such as their positions, lengths or totals, and are no cells."""
    values = adata.X
    if adata.n_vars < _MIN_ROWS or adata.n_obs < 3:
        return np.zeros(adata.n_obs, bool)
    # Cell names have a number or a barcode, and no words besides.
    is_cell_name = adata.obs_names.str.contains(rf"\d|{BARCODE.pattern}")
    is_heading = ~is_cell_name & (is_cell_name.mean() > 0.5)
    detected_fractions = np.diff(values.indptr) / adata.n_vars
    is_dense = (detected_fractions >= _DENSE_FRACTION) & (np.median(detected_fractions) < _MIN_NONZERO_FRACTION)
    rows = np.flatnonzero(is_heading | is_dense)
    is_attribute = np.zeros(adata.n_obs, bool)
    if len(rows) in (0, adata.n_obs):
        return is_attribute
    cells = values[~(is_heading | is_dense)]
    gene_totals = pd.Series(np.asarray(cells.sum(axis=0, dtype=float)).ravel())
    gene_ranks, has_integers = gene_totals.rank(), _is_whole(cells.data).all()
    typical_correlation = np.median(_correlate_rows(cells[:: cells.shape[0] // 50 + 1], gene_ranks))
    for row, correlation in zip(rows, _correlate_rows(values[rows], gene_ranks), strict=True):
        row_values = values[row].toarray().ravel()
        # A real cell that detects every gene is deep, and so resembles the mean profile more than most cells do.
        is_independent = not correlation > typical_correlation / (1 if is_dense[row] else 2)
        is_summary = (row_values[gene_totals > 0] > 0).all() and np.median(detected_fractions) < _DENSE_FRACTION
        is_fractional = has_integers and not _is_whole(row_values).all()
        is_attribute[row] = is_independent or (is_heading[row] and (is_summary or is_fractional))
    return is_attribute


def _keep_if_rare(mask: np.ndarray) -> np.ndarray:
    return mask & (mask.sum() <= max(_MAX_HEADING_FRACTION * len(mask), min(len(mask) / 3, 10)))


def _is_whole(values: np.ndarray) -> np.ndarray:
    return (values == np.rint(values)) & (values >= 0)


def _correlate_rows(rows: sparse.csr_matrix, ranks: pd.Series) -> np.ndarray:
    """Return Spearman's correlation of each row with the values that have `ranks`. A constant row gives 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num([pd.Series(row.toarray().ravel()).rank().corr(ranks) for row in rows])
