"""Residuals of a cell from its two most probable types: missing markers, and excess expression of other genes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cellplasticity.models.expression import compute_type_means
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.stats import find_top_two_columns

_QUANTISATION_LEVELS = 255
_UPPER_BOUND_DEVIATIONS = 2.5
# Pseudo-cells of the average type, which regularise the moments of small types.
_PRIOR_CELLS = 1.0
_MARKER_POWER = 3
_PSEUDOCOUNT = 0.05


@dataclass(frozen=True)
class TypeProfiles:
    """One fold's summary of each type's log expression. The types × genes tables are uint8, to keep models small.

    `overlap[a, b]` is type b's normalised expression weighted by type a's `marker_weights`. `expression_upper_bounds` ×
    `step` is a level that the type's cells rarely exceed.
    """

    marker_weights: np.ndarray
    overlap: np.ndarray
    expression_upper_bounds: np.ndarray
    step: float

    @classmethod
    def fit(cls, values: sparse.csr_matrix, labels: np.ndarray, n_types: int, rows: np.ndarray) -> TypeProfiles:
        means, sizes = compute_type_means(values, labels, n_types, rows)
        squares, _ = compute_type_means(values, labels, n_types, rows, squared=True)
        variances = _shrink_moments(np.maximum(squares - means**2, 0), sizes)
        upper_bounds = means + _UPPER_BOUND_DEVIATIONS * np.sqrt(variances)
        step = max(upper_bounds.max(), 1e-6) / _QUANTISATION_LEVELS
        means = _shrink_moments(means, sizes)
        markers = _compute_marker_weights(means)
        overlap = markers @ (means / np.maximum(means.sum(axis=1, keepdims=True), 1e-12)).T
        quantised_bounds = np.ceil(upper_bounds / step - 1e-6).astype(np.uint8)
        return cls(markers, overlap.astype(np.float32), quantised_bounds, float(step))

    def compute_residuals(self, values: sparse.csr_matrix, probabilities: np.ndarray) -> np.ndarray:
        """Return cells × 3: the marker deficit, the excess of other genes, and the log number of detected genes."""
        n_types, n_genes = probabilities.shape[1], values.shape[1]
        # The kernel does no bounds checking.
        table_shapes = {self.marker_weights.shape, self.expression_upper_bounds.shape}
        if table_shapes != {(n_types, n_genes)} or self.overlap.shape != (n_types, n_types):
            raise ValueError(f"Expected profiles of {n_types} types × {n_genes} genes, and got {table_shapes}.")
        tables = (self.marker_weights, self.overlap, self.expression_upper_bounds, np.float32(self.step))
        (indptr, indices, data), (best, second) = get_csr_arrays(values), find_top_two_columns(probabilities)
        return _compute_residuals(indptr, indices, data, best, second, *tables)


def _shrink_moments(moments: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    overall = sizes @ moments / sizes.sum()
    return (moments * sizes[:, None] + _PRIOR_CELLS * overall) / (sizes[:, None] + _PRIOR_CELLS)


def _compute_marker_weights(means: np.ndarray) -> np.ndarray:
    """Return uint8 weights that favour genes expressed in the type and absent from the median other type.

    Such genes are the most robust to batch effects.
    """
    sorted_means = np.sort(means, axis=0)
    middle = (len(means) - 1) // 2
    other_medians = np.where(means > sorted_means[middle], sorted_means[middle], sorted_means[middle + 1])
    ratio = np.log(np.maximum((means + _PSEUDOCOUNT) / (other_medians + _PSEUDOCOUNT), 1))
    weights = ratio**_MARKER_POWER * means / (means + 0.5)
    max_weights = np.maximum(weights.max(axis=1, keepdims=True), 1e-12)
    return np.rint(_QUANTISATION_LEVELS * weights / max_weights).astype(np.uint8)


@compile_kernel(error_model="numpy")
def _compute_residuals(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    best: np.ndarray,
    second: np.ndarray,
    markers: np.ndarray,
    overlap: np.ndarray,
    upper_bounds: np.ndarray,
    step: np.float32,
) -> np.ndarray:
    residuals, candidates = np.zeros((len(best), 3)), np.empty(markers.shape[1] + 1, np.uint32)
    for row in range(len(best)):
        a, b = best[row], second[row]
        genes, values = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        markers_a, markers_b, upper_bounds_a, upper_bounds_b = markers[a], markers[b], upper_bounds[a], upper_bounds[b]
        total, marker_sum_a, marker_sum_b, one_molecule = 1e-12, 0.0, 0.0, np.float32(np.inf)
        # Thinned cells store explicit zeros, so the number of entries can exceed the number of detected genes.
        n_detected = 0
        for entry in range(len(genes)):
            value = values[entry]
            total += value
            marker_sum_a += value * markers_a[genes[entry]]
            marker_sum_b += value * markers_b[genes[entry]]
            one_molecule = min(one_molecule, value if value > 0 else one_molecule)
            n_detected += value > 0
        amount, fraction_b = _solve_mixture(marker_sum_a / total, marker_sum_b / total, overlap, a, b)

        # A hybrid may express the second type's genes in proportion to its fraction of that type's markers.
        discount = np.float32(np.log(min(2 * fraction_b, 1.0)))
        excess, n_candidates = 0.0, 0
        # Most entries are one molecule, which is no overshoot. Collecting the others needs no unpredictable branch.
        for entry in range(len(genes)):
            candidates[n_candidates] = entry
            n_candidates += values[entry] > one_molecule
        for entry in candidates[:n_candidates]:
            upper_bound = max(step * upper_bounds_a[genes[entry]], step * upper_bounds_b[genes[entry]] + discount)
            overshoot = max(values[entry] - max(upper_bound, one_molecule), np.float32(0))
            # The cube favours a few large overshoots, which indicate another type, over many small ones (a batch).
            excess += overshoot**3 / (upper_bound + 0.5) ** 2
        residuals[row, 0], residuals[row, 1] = -np.sqrt(amount), np.log(excess / np.sqrt(total) + 0.03)
        residuals[row, 2] = np.log(max(n_detected, 1))
    return residuals


@compile_kernel(error_model="numpy")
def _solve_mixture(
    marker_level_a: float, marker_level_b: float, overlap: np.ndarray, a: int, b: int
) -> tuple[float, float]:
    """Solve for the amounts of `a` and `b` that give both marker levels. Return their sum and b's fraction.

    The sum is about 1 for a cell of either type or a mixture of them.
    """
    determinant = np.float64(overlap[a, a]) * overlap[b, b] - np.float64(overlap[a, b]) * overlap[b, a]
    if determinant > 0:
        amount_a = (marker_level_a * overlap[b, b] - marker_level_b * overlap[a, b]) / determinant
        amount_b = (marker_level_b * overlap[a, a] - marker_level_a * overlap[b, a]) / determinant
        if amount_a > 0 and amount_b > 0:
            return amount_a + amount_b, amount_b / (amount_a + amount_b)
        if amount_b > 0:
            return marker_level_b / overlap[b, b], 1.0
    return (marker_level_a / overlap[a, a] if overlap[a, a] > 0 else 1.0), 0.0
