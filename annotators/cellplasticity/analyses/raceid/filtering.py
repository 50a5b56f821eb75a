"""Filter cells and genes by depth, with default thresholds that adapt to shallow data."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses.raceid import RaceIdParameters
from cellplasticity.contract import Notes, make_caution, make_detail
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import Message, ParameterRef

MIN_CELLS = 10
MIN_GENES = 10
MAX_COUNTS_PER_CELL = 50_000_000
_DEEP_MEDIAN_COUNTS, _LOW_DEPTH_QUANTILE = 5000, 0.02
_EMPTY_DROPLET_COUNTS = 100
_EXPRESSION_THRESHOLDS = (5, 4, 3, 2, 1)
_TARGET_GENES_AT_LOW_THRESHOLD = 100
_MIN_CELL_FRACTION = 0.0005


class FilteredCells(NamedTuple):
    """The `rows` that reach `min_counts`, out of the dataset's `n_total` cells."""

    rows: np.ndarray
    min_counts: float
    n_total: int

    def expand_groups(self, groups: pd.Categorical) -> pd.Categorical:
        """Expand `groups` from `rows` to all cells. Excluded cells get a missing value."""
        codes = np.full(self.n_total, -1)
        codes[self.rows] = groups.codes
        return pd.Categorical.from_codes(codes, groups.categories)

    def build_notes(self, data: Dataset, label_key: str | None) -> Notes:
        """Report the number of excluded cells, types that lost most of their cells, and possible empty droplets."""
        notes = Notes()
        if (median := np.median(data.cell_totals[self.rows])) < _EMPTY_DROPLET_COUNTS:
            notes.add_caution(
                "shallow",
                t"The median cell has only {median:.0f} counts. If most are empty droplets, raise "
                t"{ParameterRef('min_counts')}.",
            )
        if len(self.rows) == self.n_total:
            return notes
        message = Message(
            t"{self.n_total - len(self.rows):,} of {self.n_total:,} cells were left out for having under "
            t"{max(self.min_counts, 1):,.0f} counts ({ParameterRef('min_counts')}), or values that are not finite."
        )
        with suppress(InputError):
            labels = data.get_labels(label_key)
            if len(depleted_types := labels.categories[2 * labels[self.rows].value_counts() < labels.value_counts()]):
                warning = t"{message} They include most cells of {format_names(depleted_types, 6)}."
                return Notes([make_caution("types_left_out", warning), *notes])
        return Notes([make_detail("cells_left_out", message), *notes])


class FilteredGenes(NamedTuple):
    positions: np.ndarray
    min_expression: float
    min_cells: int


def filter_cells(data: Dataset, min_counts: float | None, method: str, *, published_min_counts: float) -> FilteredCells:
    """Select the usable cells with at least `min_counts` counts. `method` names the analysis in error messages.

    If `min_counts` is None, deep data use `published_min_counts`. Shallow data use a lower threshold, because the
    published one would remove whole types, often the progenitors.
    """
    data.require_counts(method)
    totals = data.cell_totals[data.is_usable]
    median = float(np.median(totals)) if len(totals) else 0.0
    if min_counts is None and median >= _DEEP_MEDIAN_COUNTS:
        min_counts = published_min_counts
    elif min_counts is None:
        # Low enough to retain a shallow type. The lower bound, median / 8, still excludes empty droplets.
        low_depth = np.quantile(totals, _LOW_DEPTH_QUANTILE) if len(totals) else 0
        min_counts = min(published_min_counts, np.clip(low_depth, median / 8, median / 4) // 1)
    rows = np.flatnonzero(data.is_usable & (data.cell_totals >= min_counts))
    if len(rows) < MIN_CELLS:
        advice = t"Lower {ParameterRef('min_counts')}." if len(totals) >= MIN_CELLS else t"Use a larger dataset."
        raise InputError(
            t"{len(rows)} of {data.n_cells:,} cells have {min_counts:,.0f} counts or more (the median is "
            t"{median:,.0f}), and {method} needs {MIN_CELLS}. {advice}"
        )
    if totals.max() > MAX_COUNTS_PER_CELL:
        raise InputError(
            f"A cell has {totals.max():,.0f} counts, over {method}'s limit of {MAX_COUNTS_PER_CELL:,}. Remove it, or "
            "give the matrix of single cells' counts."
        )
    return FilteredCells(rows, float(min_counts), data.n_cells)


def filter_genes(
    blocks: Iterable[sparse.csr_matrix],
    parameters: RaceIdParameters,
    *,
    published_min_cells: int,
    target_gene_count: int,
) -> FilteredGenes:
    """Select the genes that reach `min_expression` in at least `min_cells` cells of `blocks`.

    By default the threshold starts at 5 and decreases until `target_gene_count` genes pass.
    """
    thresholds = _EXPRESSION_THRESHOLDS if parameters.min_expression is None else (parameters.min_expression,)
    n_cells_above, n_cells = np.zeros((len(thresholds), 1), dtype=np.int64), 0
    for block in blocks:
        n_cells += block.shape[0]
        block_counts = [np.bincount(block.indices[block.data >= low], minlength=block.shape[1]) for low in thresholds]
        n_cells_above = n_cells_above + np.array(block_counts)
    min_cells = parameters.min_cells or max(published_min_cells, int(_MIN_CELL_FRACTION * n_cells))
    for threshold, gene_mask in zip(thresholds, n_cells_above >= min_cells, strict=True):
        # A threshold of 1 admits nearly every gene, so a smaller target is accepted at 2.
        n_required = target_gene_count if threshold > 2 else _TARGET_GENES_AT_LOW_THRESHOLD
        if gene_mask.sum() >= min(n_required, len(gene_mask)):
            break
    return FilteredGenes(np.flatnonzero(gene_mask), float(threshold), min_cells)


def select_usable_genes(data: Dataset, filtered: FilteredGenes, excluded_genes: np.ndarray, method: str) -> np.ndarray:
    """Return the indices in `filtered` minus `excluded_genes`, sorted by name so that gene order has no effect."""
    genes = np.setdiff1d(filtered.positions, excluded_genes)
    if len(genes) < MIN_GENES:
        raise InputError(
            t"{len(genes)} usable genes reach a count of {filtered.min_expression:g} in {filtered.min_cells:,} cells, "
            t"and {method} needs {MIN_GENES}. Lower {ParameterRef('min_expression')} or {ParameterRef('min_cells')}, "
            t"or exclude fewer genes."
        )
    return np.array(sorted(genes, key=data.genes.__getitem__))


def resolve_excluded_genes(data: Dataset, parameters: RaceIdParameters) -> np.ndarray:
    return data.require_genes(parameters.exclude_genes) if parameters.exclude_genes else np.empty(0, dtype=np.int64)
