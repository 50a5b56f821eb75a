"""Closed-form regression of types on log expression, with exact leave-one-out residuals.

Ridge regression fits the leading principal components. Each type's residual is then matched against the centroid of its
cells' residual expression, which uses every gene.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from cellplasticity.models.deterministic_matmul import GeneWeights
from cellplasticity.models.expression import compute_type_means
from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.pca import PrincipalComponents, compute_gene_moments, compute_pca

N_COMPONENTS = 16
_COMPONENT_GENES = 1500
_TREND_BINS = 25
# Added to each gene's excess variance, so that a gene with only sampling noise still has a non-zero weight.
_MIN_EXCESS_VARIANCE = 0.15


@dataclass(frozen=True)
class ComponentSpace:
    """Principal components of centred log expression that is scaled by `gene_weights`.

    `shrinkage_factors` are the components' ridge shrinkage. They reach zero at the first omitted component, so results
    do not depend on the order of two components with nearly equal variance.
    """

    gene_weights: np.ndarray
    mean: np.ndarray
    # The indices of the genes used for the components, and their loadings as genes × components.
    genes: np.ndarray
    loadings: np.ndarray
    shrinkage_factors: np.ndarray

    def build_projection(self) -> np.ndarray:
        """Return the genes × components matrix that projects centred log expression onto the components."""
        weights = np.zeros((len(self.mean), len(self.shrinkage_factors)), np.float32)
        weights[self.genes] = self.loadings * self.gene_weights[self.genes, None]
        return weights

    def compute_residual_overlaps(
        self, current: sparse.csr_matrix, original: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """Return, for each cell, the dot product of `current` with its original expression's residual from the
        components.

        `original` are the unmodified values of the stored entries of `current`, and `scores` are their components.
        """
        explained = (self._shrunk_projection.compute_weighted_sums(current) * scores).sum(axis=1, dtype=float)
        return self._compute_overlaps(current, original) - explained

    def compute_squared_norms(self, log_values: sparse.csr_matrix) -> np.ndarray:
        """Return the squared norm of each cell's centred and weighted expression."""
        weighted_mean = self.gene_weights**2 * self.mean
        return (
            self._compute_overlaps(log_values, log_values.data) - log_values @ weighted_mean + weighted_mean @ self.mean
        )

    def _compute_overlaps(self, current: sparse.csr_matrix, original: np.ndarray) -> np.ndarray:
        return _compute_centred_overlaps(*get_csr_arrays(current), original, self.gene_weights**2, self.mean)

    @cached_property
    def _shrunk_projection(self) -> GeneWeights:
        return GeneWeights(self.build_projection() * self.shrinkage_factors)


@dataclass(frozen=True)
class Regression:
    """A fitted regression, with the per-cell terms that leave-one-out corrections need."""

    space: ComponentSpace
    # Cells × components, and each component's sum of squares.
    scores: np.ndarray
    sums_of_squares: np.ndarray
    # Components × types regression coefficients, and genes × types residual centroids.
    coefficients: np.ndarray
    centroids: np.ndarray
    # Each cell's leverage and its leave-one-out residuals.
    leverage: np.ndarray
    residuals: np.ndarray

    @classmethod
    def fit(cls, log_values: sparse.csr_matrix, labels: np.ndarray, n_types: int) -> Self:
        n_cells, (mean, variance) = len(labels), compute_gene_moments(log_values)
        gene_weights = compute_gene_weights(mean, variance).astype(np.float32)
        genes, components = compute_weighted_pca(log_values, variance, gene_weights, N_COMPONENTS + 1)
        sums_of_squares, scores = components.variance[:-1] * max(n_cells - 1, 1), components.scores[:, :-1].copy()
        shrinkage_factors = (1 - components.variance[-1:] / components.variance[:-1]).astype(np.float32)
        space = ComponentSpace(
            gene_weights, mean.astype(np.float32), genes, components.loadings[:, :-1].copy(), shrinkage_factors
        )

        type_fractions = np.bincount(labels, minlength=n_types) / n_cells
        type_scales = np.sqrt(np.maximum(type_fractions, 1 / n_cells))
        targets = ((labels[:, None] == np.arange(n_types)) - type_fractions) / type_scales
        coefficients = (scores * shrinkage_factors / sums_of_squares).T @ targets
        residuals = (targets - scores @ coefficients).astype(np.float32)
        leverage = np.minimum(scores**2 @ (shrinkage_factors / sums_of_squares) + 1 / n_cells, 0.99)
        # This is `log_values.T @ residuals`, expanded so that the cost of reading the matrix does not grow with types.
        type_means, type_sizes = compute_type_means(log_values, labels, n_types, np.arange(n_cells))
        target_sums = (type_means.T - mean[:, None]) * (type_sizes / type_scales)
        centroids = (target_sums - (log_values.T @ scores.astype(float)) @ coefficients) * gene_weights[:, None] ** 2
        return cls(
            space,
            scores,
            sums_of_squares,
            coefficients,
            centroids.astype(np.float32),
            leverage,
            residuals / (1 - leverage[:, None]),
        )


def compute_weighted_pca(
    log_values: sparse.csr_matrix, variance: np.ndarray, gene_weights: np.ndarray, n_components: int
) -> tuple[np.ndarray, PrincipalComponents]:
    """Return the ascending indices of the genes with the largest weighted variance, and the PCA of those genes."""
    genes = np.sort(np.argsort(-variance * gene_weights**2, kind="stable")[:_COMPONENT_GENES])
    weighted_values = log_values[:, genes]
    weighted_values.data *= gene_weights[genes][weighted_values.indices]
    return genes, compute_pca(weighted_values, n_components)


def compute_gene_weights(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return unsupervised gene weights: a damped z-score scaling, raised for genes above the mean-variance trend."""
    variable_genes = np.flatnonzero(variance > 0)
    if not len(variable_genes):
        return np.zeros(len(mean))
    excess = np.zeros(len(mean))
    if mean[variable_genes].min() > 0 and len(variable_genes) >= 4 * _TREND_BINS:
        log_moments = np.log([mean[variable_genes], variance[variable_genes]])
        bins = np.array_split(np.argsort(log_moments[0], kind="stable"), _TREND_BINS)
        expected_log_variance = np.interp(
            log_moments[0], *np.transpose([np.median(log_moments[:, members], axis=1) for members in bins])
        )
        excess[variable_genes] = np.maximum(np.expm1(log_moments[1] - expected_log_variance), 0)
    return np.sqrt((excess + _MIN_EXCESS_VARIANCE) / (variance + variance[variable_genes].mean())) * (variance > 0)


@compile_kernel(fastmath=True)
def _compute_centred_overlaps(
    indptr: np.ndarray,
    indices: np.ndarray,
    current: np.ndarray,
    original: np.ndarray,
    weights: np.ndarray,
    mean: np.ndarray,
) -> np.ndarray:
    sums = np.empty(len(indptr) - 1)
    for row in range(len(sums)):
        total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            total += current[entry] * (original[entry] - mean[indices[entry]]) * weights[indices[entry]]
        sums[row] = total
    return sums
