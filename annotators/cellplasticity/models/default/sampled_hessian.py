"""An unbiased, positive semi-definite estimate of the Hessian of the head's loss.

A row adds one term for each pair of types a < b: the curvature p_a × p_b, times the outer product of the gradient of
its log odds of a against b. That gradient involves only the shared weights and those of a and b, and few pairs have
much curvature. So sampling terms is both cheaper and more precise than sampling rows.
"""

import numpy as np

from cellplasticity.numerics.jit import compile_kernel


@compile_kernel()
def estimate_hessian(
    by_type: np.ndarray, features: np.ndarray, probabilities: np.ndarray, min_curvatures: np.ndarray
) -> np.ndarray:
    """Return the estimate, of which only the upper triangle is complete.

    A term below its row's entry of `min_curvatures` is sampled in proportion to its curvature, first by a, then by b.
    """
    (n_shared, n_rows, n_types), n_features = by_type.shape, features.shape[1]
    # For each type a, the sampled rows and their p_a, divided by the probability of being sampled.
    rows, factors = np.empty((n_types, n_rows), np.int32), np.empty((n_types, n_rows), np.float32)
    row_counts, remainders = np.zeros(n_types, np.int32), np.full(n_types, 0.5)
    for row in range(n_rows):
        tail_sum = 0.0
        for a in range(n_types - 1, -1, -1):
            curvature, remainders[a] = _sample_term(
                probabilities[row, a] * tail_sum, min_curvatures[row], remainders[a]
            )
            if curvature:
                rows[a, row_counts[a]], factors[a, row_counts[a]] = row, curvature / tail_sum
                row_counts[a] += 1
            tail_sum += probabilities[row, a]

    size = n_shared + n_types * n_features
    hessian, gradients, remainder = np.zeros((size, size)), np.empty((n_rows, n_shared + n_features)), 0.5
    for a in range(n_types):
        for b in range(a + 1, n_types):
            n_terms = 0
            for index in range(row_counts[a]):
                row = rows[a, index]
                curvature, remainder = _sample_term(
                    factors[a, index] * probabilities[row, b], min_curvatures[row], remainder
                )
                if curvature:
                    scale = np.sqrt(curvature)
                    for source in range(n_shared):
                        gradients[n_terms, source] = scale * (by_type[source, row, a] - by_type[source, row, b])
                    for feature in range(n_features):
                        gradients[n_terms, n_shared + feature] = scale * features[row, feature]
                    n_terms += 1
            if n_terms:
                _add_pair_block(hessian, gradients[:n_terms].T @ gradients[:n_terms], n_shared, a, b)
    return hessian


@compile_kernel(error_model="numpy")
def _sample_term(curvature: float, min_curvature: float, remainder: float) -> tuple[float, float]:
    """Take one step of systematic sampling, and return (the term's new curvature, the next `remainder`).

    A term below `min_curvature` is either dropped or raised to it, so that its expected curvature is unchanged.
    """
    if curvature >= min_curvature:
        return curvature, remainder
    remainder += curvature / min_curvature
    return (min_curvature, remainder - 1) if remainder >= 1 else (0.0, remainder)


@compile_kernel()
def _add_pair_block(hessian: np.ndarray, block: np.ndarray, n_shared: int, a: int, b: int) -> None:
    """Add `block`, which is over the shared weights and then the differences between the weights of `a` and `b`."""
    n_features = len(block) - n_shared
    for i in range(len(block)):
        for j in range(len(block)):
            i_a, j_a = i + a * n_features * (i >= n_shared), j + a * n_features * (j >= n_shared)
            hessian[i_a, j_a] += block[i, j]
            if j >= n_shared:
                hessian[i_a, j + b * n_features] -= block[i, j]
                if i >= n_shared:
                    hessian[i + b * n_features, j + b * n_features] += block[i, j]
