"""A multinomial model of each type. Scores are linear in the counts, so a mixture's lie between its components'."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cellplasticity.models.classifier import Cells
from cellplasticity.models.deterministic_matmul import GeneWeights
from cellplasticity.models.expression import compute_type_means, normalise_totals
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel

# The prior: pseudo-cells of average expression for each type, and a pseudocount for each gene, which damps rare genes.
_PRIOR_CELLS, _BACKGROUND = 10.0, 0.3
# Markers are often rare genes, so marker weights subtract this much of the pseudocount.
_MARKER_BACKGROUND_OFFSET = np.float32(0.25)


@dataclass(frozen=True)
class Multinomial:
    """`sums` is types × genes, summed over `sizes` cells normalised to `depth` molecules. Both include the prior."""

    sums: np.ndarray
    sizes: np.ndarray
    depth: np.ndarray

    @classmethod
    def fit(cls, cells: Cells, labels: np.ndarray, n_types: int, depth: float) -> Self:
        means, sizes = compute_type_means(normalise_totals(cells, depth), labels, n_types, np.arange(len(cells)))
        sums = means * sizes[:, None] + _PRIOR_CELLS * (sizes @ means) / sizes.sum()
        sizes = sizes + _PRIOR_CELLS
        return cls((sums + _BACKGROUND * sizes[:, None]).astype(np.float32), sizes, np.array([depth]))

    @property
    def means(self) -> np.ndarray:
        return self.sums / self.sizes[:, None].astype(np.float32)

    def compute_type_profiles(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each type's mean expression and number of cells, without the prior."""
        sums, sizes = self.sums - _BACKGROUND * self.sizes[:, None], np.maximum(self.sizes - _PRIOR_CELLS, 1)
        return np.maximum(sums - _PRIOR_CELLS * sums.sum(axis=0) / self.sizes.sum(), 0) / sizes[:, None], sizes

    @cached_property
    def log_ratios(self) -> np.ndarray:
        """Genes × types: the log ratio of each type's mean expression to the mean over all cells."""
        return np.log(self.means.T / (self.sums.sum(axis=0) / np.float32(self.sizes.sum()))[:, None])

    def compute_log_likelihoods(self, cells: Cells, left_out_labels: np.ndarray | None = None) -> np.ndarray:
        """Return cells × types log likelihood ratios.

        Each cell is first removed from the type given by `left_out_labels`, unless its entry is -1.
        """
        return self._compute_scores(cells, left_out_labels, self._likelihood_weights, False)

    def compute_self_likelihoods(self, cells: Cells, labels: np.ndarray) -> np.ndarray:
        """Return what each training cell adds to its own log likelihood for its entry of `labels`, or 0 for -1."""
        return -self._compute_corrections(cells, labels, False) * self._compute_size_factors(cells)

    def compute_marker_scores(self, cells: Cells, left_out_labels: np.ndarray | None = None) -> np.ndarray:
        """Like `compute_log_likelihoods`, for genes far above the median type, which are robust to batch effects."""
        return self._compute_scores(cells, left_out_labels, self._marker_weights, True)

    def compute_mixing_scores(self, cells: Cells) -> np.ndarray:
        """Return the log likelihoods beside the marker scores."""
        return np.hstack([self.compute_log_likelihoods(cells), self.compute_marker_scores(cells)])

    @cached_property
    def _likelihood_weights(self) -> GeneWeights:
        return GeneWeights(self.log_ratios)

    @cached_property
    def _median_expression(self) -> np.ndarray:
        return np.sort(self.means, axis=0)[(len(self.sizes) - 1) // 2]

    @cached_property
    def _marker_weights(self) -> GeneWeights:
        ratios = (self.means - _MARKER_BACKGROUND_OFFSET) / (self._median_expression - _MARKER_BACKGROUND_OFFSET)
        return GeneWeights(np.log(np.maximum(ratios, 1)).T ** 2)

    def project_log_likelihoods(
        self, cells: Cells, left_out_labels: np.ndarray | None, projected_weights: GeneWeights, projection: np.ndarray
    ) -> np.ndarray:
        """Return the log likelihoods @ `projection`. `projected_weights` must be `log_ratios @ projection`."""
        scores = projected_weights.compute_weighted_sums(cells.values)
        if left_out_labels is not None and len(rows := np.flatnonzero(left_out_labels >= 0)):
            corrections = self._compute_corrections(cells, left_out_labels, False)[rows, None].astype(np.float32)
            scores[rows] += corrections * projection[left_out_labels[rows]]
        return scores * self._compute_size_factors(cells)[:, None]

    def _compute_scores(
        self, cells: Cells, left_out_labels: np.ndarray | None, weights: GeneWeights, use_markers: bool
    ) -> np.ndarray:
        scores = weights.compute_weighted_sums(cells.values)
        if left_out_labels is not None and len(rows := np.flatnonzero(left_out_labels >= 0)):
            scores[rows, left_out_labels[rows]] += self._compute_corrections(cells, left_out_labels, use_markers)[rows]
        return scores * self._compute_size_factors(cells)[:, None]

    def _compute_size_factors(self, cells: Cells) -> np.ndarray:
        return (self.depth / cells.totals).astype(np.float32)

    def _compute_corrections(self, cells: Cells, left_out_labels: np.ndarray, use_markers: bool) -> np.ndarray:
        original = cells if cells.original is None else cells.original
        tables = self.sums, self.sizes.astype(np.float32), self._median_expression if use_markers else self.sums[0, :0]
        return _compute_leave_one_out_changes(
            *get_csr_arrays(cells.values),
            original.values.data,
            self._compute_size_factors(original),
            left_out_labels,
            *tables,
        )


@compile_kernel(error_model="numpy")
def _compute_leave_one_out_changes(
    indptr: np.ndarray,
    indices: np.ndarray,
    current: np.ndarray,
    original: np.ndarray,
    factors: np.ndarray,
    left_out_labels: np.ndarray,
    sums: np.ndarray,
    sizes: np.ndarray,
    median_expression: np.ndarray,
) -> np.ndarray:
    """Return the change in each cell's score for its labelled type when the cell is removed from that type.

    The score is the log likelihood if `median_expression` is empty, and otherwise the marker score.
    """
    changes = np.zeros(len(left_out_labels))
    background = np.float32(_BACKGROUND)
    offset = np.float32(_MARKER_BACKGROUND_OFFSET)
    for row in np.flatnonzero(left_out_labels >= 0):
        type_sums, size = sums[left_out_labels[row]], sizes[left_out_labels[row]]
        for entry in range(indptr[row], indptr[row + 1]):
            gene = indices[entry]
            mean = type_sums[gene] / size
            # Clamped, because a cell recognised from a subset of genes can exceed its type's sum once normalised.
            without_cell = max(
                (type_sums[gene] - original[entry] * factors[row] - background) / (size - np.float32(1)), background
            )
            if not len(median_expression):
                changes[row] += current[entry] * np.log(without_cell / mean)
            elif max(mean, without_cell) > median_expression[gene]:
                baseline = median_expression[gene] - offset
                with_cell = np.log(max(mean - offset, baseline) / baseline)
                without_cell = np.log(max(without_cell - offset, baseline) / baseline)
                changes[row] += current[entry] * (without_cell**2 - with_cell**2)
    return changes
