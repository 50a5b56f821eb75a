"""Detection of a matrix's scale (counts, normalised, log or scaled) from a sample of its rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from cellplasticity.numerics.csr import replace_data

MatrixKind = Literal["counts", "normalised", "log", "scaled"]
# In order of preference: `choose_matrix` selects the earliest kind.
KIND_DESCRIPTIONS: dict[MatrixKind, str] = {
    "counts": "counts",
    "normalised": "values normalised for depth",
    "log": "log-transformed values",
    "scaled": "scaled or centred values",
}
# log2 of a count per million stays below 20.
_MAX_LOG_VALUE = 25.0
# The scale of a cell with fewer nonzero values cannot be determined.
_MIN_VALUES_PER_CELL, _MIN_CELLS_PER_KIND = 10, 5
_MAX_NATURAL_LOG_VALUE = float(np.log1p(1e6))


@dataclass(frozen=True)
class MatrixInfo:
    # "X", "raw.X" or "layers/<name>".
    source: str
    kind: MatrixKind
    log_base: float | None = None
    # Stored columns that are NaN in every cell, as a constant gene is after scaling. They invalidate no cell.
    blank_columns: tuple[int, ...] = ()
    # Stored columns that are NaN in a group of cells, as after an outer join of dense matrices. They are left out.
    unmeasured_columns: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{KIND_DESCRIPTIONS[self.kind]} in {self.source}"


def detect_scale(source: str, sample: sparse.csr_matrix) -> MatrixInfo | None:
    """Classify the matrix named `source` from its `sample` rows. Return None if all values are zero or missing."""
    sample = _drop_empty_values(sample)
    values = sample.data
    if not len(values):
        return None
    if np.mean(np.minimum.reduceat(values, sample.indptr[:-1]) < 0) > 0.05:
        return MatrixInfo(source, "scaled")
    if np.mean(np.abs(values - np.rint(values)) < 1e-3) > 0.99 and values.max() >= 1:
        return MatrixInfo(source, "counts")
    if _has_equal_totals(sample):
        return MatrixInfo(source, "normalised")
    could_be_log = np.quantile(values, 0.9999) < _MAX_LOG_VALUE
    if could_be_log and (base := _detect_log_base(sample)):
        return MatrixInfo(source, "log", base)
    if _has_unit_variance(sample):
        return MatrixInfo(source, "scaled")
    if _has_peaks_at_integers(values):
        return MatrixInfo(source, "counts")
    if _is_lattice(sample):
        return MatrixInfo(source, "normalised")
    if not could_be_log or _is_heavy_tailed(values):
        return MatrixInfo(source, "counts" if _are_estimated_counts(sample) else "normalised")
    return MatrixInfo(source, "log", 2.0 if values.max() > _MAX_NATURAL_LOG_VALUE else float(np.e))


def describe_mixed_scales(sample: sparse.csr_matrix) -> str:
    """Describe two scales that occur in different cells, as in concatenated studies. Return "" if there is only one."""
    sample = _drop_empty_values(sample)
    sample = sample[np.diff(sample.indptr) >= _MIN_VALUES_PER_CELL]
    is_integer = _compute_row_fractions(sample, np.abs(sample.data - np.rint(sample.data)) < 1e-3) > 0.99
    if is_integer.all():
        return ""
    is_signed = _compute_row_fractions(sample, sample.data < 0) > 0.05
    remaining_rows = sample[~is_integer & ~is_signed]
    bases = {"": None, " (base e)": float(np.e), " (base 2)": 2.0, " (base 10)": 10.0}
    is_on_lattice = np.array([_find_lattice_rows(remaining_rows, base) for base in bases.values()])
    is_on_one_lattice = is_on_lattice & (is_on_lattice.sum(axis=0) == 1)
    kinds = [
        KIND_DESCRIPTIONS["log" if base else "normalised"] + suffix
        for (suffix, base), row_mask in zip(bases.items(), is_on_one_lattice, strict=True)
        if row_mask.sum() >= max(_MIN_CELLS_PER_KIND, 0.02 * remaining_rows.shape[0])
    ]
    if not kinds and remaining_rows.shape[0] >= _MIN_CELLS_PER_KIND and (info := detect_scale("", remaining_rows)):
        kinds = [KIND_DESCRIPTIONS[info.kind]]
    masks_by_kind = {KIND_DESCRIPTIONS["counts"]: is_integer & ~is_signed, KIND_DESCRIPTIONS["scaled"]: is_signed}
    kinds += [kind for kind, row_mask in masks_by_kind.items() if row_mask.sum() >= _MIN_CELLS_PER_KIND]
    unique_kinds = list(dict.fromkeys(kinds))
    return f"{unique_kinds[0]} in some cells and {unique_kinds[1]} in others" if len(unique_kinds) > 1 else ""


def _drop_empty_values(sample: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return a float64 copy without zero or non-finite entries, and without the rows that this leaves empty."""
    sample = sample.astype(np.float64)
    sample.data[~np.isfinite(sample.data)] = 0
    sample.eliminate_zeros()
    return sample[np.diff(sample.indptr) > 0]


def _compute_row_fractions(rows: sparse.csr_matrix, value_mask: np.ndarray) -> np.ndarray:
    """Return the fraction of each row's stored values for which `value_mask` is true."""
    return np.diff(np.append(0, np.cumsum(value_mask))[rows.indptr]) / np.diff(rows.indptr)


def _find_lattice_rows(rows: sparse.csr_matrix, log_base: float | None) -> np.ndarray:
    """Return the mask of rows that pass the test of `_is_lattice` individually, after undoing `log_base` if set."""
    linear = replace_data(rows, undo_log(np.minimum(rows.data, 100), log_base)) if log_base else rows
    multiples = linear.data / np.repeat(compute_row_minima(linear), np.diff(linear.indptr))
    is_informative = (multiples > 1.001) & (multiples < 30)
    informative_fraction = _compute_row_fractions(rows, is_informative)
    integer_fraction = _compute_row_fractions(rows, is_informative & (np.abs(multiples - np.rint(multiples)) < 0.02))
    return (informative_fraction * np.diff(rows.indptr) >= 5) & (integer_fraction > 0.95 * informative_fraction)


def undo_log(values: np.ndarray, base: float) -> np.ndarray:
    """Invert log(1 + x) in the given `base`."""
    with np.errstate(over="ignore"):
        return np.expm1(values if base == np.e else values * values.dtype.type(np.log(base)))


def compute_row_minima(rows: sparse.csr_matrix) -> np.ndarray:
    """Return each row's minimum stored value, or 1 for an empty row."""
    is_nonempty = np.diff(rows.indptr) > 0
    minima = np.ones(rows.shape[0], rows.dtype)
    if is_nonempty.any():
        minima[is_nonempty] = np.minimum.reduceat(rows.data, rows.indptr[:-1][is_nonempty])
    return minima


def _detect_log_base(sample: sparse.csr_matrix) -> float | None:
    """Return the log base whose inverse gives equal row totals or passes `_is_lattice`, or None."""
    for base in (float(np.e), 2.0, 10.0, *_estimate_log_base(sample)):
        linear = replace_data(sample, undo_log(sample.data, base))
        if _has_equal_totals(linear) or _is_lattice(linear):
            return base
    return None


def _estimate_log_base(sample: sparse.csr_matrix) -> list[float]:
    """Estimate by bisection the base that maps a typical cell's two smallest values to one and two molecules.

    Return it in a list, which is empty if there is no plausible base.
    """
    smallest_pairs = [np.unique(sample[row].data)[:2] for row in range(min(sample.shape[0], 50))]
    smallest, second_smallest = np.array([pair for pair in smallest_pairs if len(pair) == 2]).reshape(-1, 2).T
    if not len(smallest):
        return []
    low, high = np.full(len(smallest), 1e-2), np.full(len(smallest), 5.0)
    for _ in range(50):
        middle = (low + high) / 2
        one_molecule = np.expm1(middle * np.minimum(smallest, 100))
        too_high = np.expm1(middle * np.minimum(second_smallest, 100)) > 2 * one_molecule
        low, high = np.where(too_high, low, middle), np.where(too_high, middle, high)
    return [base] if (base := float(np.exp(np.median(low)))) > 1.1 else []


def _has_equal_totals(sample: sparse.csr_matrix) -> bool:
    totals = np.asarray(sample.sum(axis=1)).ravel()
    return len(totals) > 2 and np.mean(np.abs(totals / np.median(totals) - 1) < 1e-3) > 0.9


def _is_lattice(sample: sparse.csr_matrix) -> bool:
    """Return whether each cell's values are integer multiples of its minimum, as depth-normalised counts are."""
    ratios = sample.data / np.repeat(compute_row_minima(sample), np.diff(sample.indptr))
    multiples = ratios[(ratios > 1.001) & (ratios < 30)]
    return len(multiples) > 10 and np.mean(np.abs(multiples - np.rint(multiples)) < 0.02) > 0.7


def _has_peaks_at_integers(values: np.ndarray) -> bool:
    """Return whether values concentrate near both 1 and 2. Corrected or estimated counts do; log values do not."""
    near_one, near_two = (np.cos(2 * np.pi * values[np.rint(values) == integer]) for integer in (1, 2))
    return min(len(near_one), len(near_two)) > 20 and near_one.mean() > 0.5 and near_two.mean() > 0.35


def _are_estimated_counts(sample: sparse.csr_matrix) -> bool:
    """Distinguish fractional counts from TPM, which has neither of their properties.

    A gene with only uniquely mapped reads keeps an integer count, and a corrected molecule stays near 1 at any depth.
    """
    values, row_minima = sample.data, compute_row_minima(sample)
    near_one = np.mean((values > 0.6) & (values < 1.05)) > 0.2 or np.mean((row_minima > 0.4) & (row_minima < 1)) > 0.95
    return bool(near_one or np.mean(values == np.rint(values)) > 0.2)


def _has_unit_variance(sample: sparse.csr_matrix) -> bool:
    """Return whether genes have unit variance. This detects scaling without centring, which has no negative values."""
    detected_genes = sample[:, sample.getnnz(axis=0) >= 20]
    if detected_genes.shape[1] < 10:
        return False
    deviations = np.sqrt(np.maximum(detected_genes.power(2).mean(axis=0).A1 - detected_genes.mean(axis=0).A1 ** 2, 0))
    return np.mean(np.abs(deviations - 1) < 0.15) > 0.75 and abs(np.median(deviations) - 1) < 0.05


def _is_heavy_tailed(values: np.ndarray) -> bool:
    """Return whether the top 0.1% of 2 ** `values` would hold over 80% of the total, so that they cannot be logs."""
    descending = np.sort(np.exp2(values))[::-1]
    return len(descending) > 1000 and descending[: len(descending) // 1000].sum() > 0.8 * descending.sum()
