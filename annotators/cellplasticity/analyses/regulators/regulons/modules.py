"""Derivation of regulons from a weighted network: SCENIC's modules (Aibar et al. 2017), pruned by a prior.

Weights, signs and masks are factors × targets matrices.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.stats import hypergeom

from cellplasticity.numerics.stats import adjust_benjamini_hochberg

MIN_CORRELATION = 0.03
FDR = 0.05
_TOP_TARGETS = 50


def compute_correlations(factors: np.ndarray, targets: np.ndarray, *, mask_zeros: bool = False) -> np.ndarray:
    """Return Pearson's r between the columns of `factors` and `targets`, or zero where it is undefined.

    With `mask_zeros`, each pair uses only the cells that express both genes.
    """
    x, y = factors.astype(np.float64), targets.astype(np.float64)
    if mask_zeros:
        has_x, has_y = (x != 0).astype(np.float64), (y != 0).astype(np.float64)
        n, sum_x, sum_y = has_x.T @ has_y, x.T @ has_y, has_x.T @ y
        squares_x, squares_y = x.T**2 @ has_y, has_x.T @ y**2
    else:
        n, sum_x, sum_y = np.array(len(x)), x.sum(axis=0)[:, None], y.sum(axis=0)
        squares_x, squares_y = (x**2).sum(axis=0)[:, None], (y**2).sum(axis=0)
    scatter_x, scatter_y = n * squares_x - sum_x**2, n * squares_y - sum_y**2
    is_defined = (scatter_x > 1e-9 * n * squares_x) & (scatter_y > 1e-9 * n * squares_y)
    cross_products = np.where(is_defined, n * (x.T @ y) - sum_x * sum_y, 0)
    return cross_products / np.sqrt(np.where(is_defined, scatter_x * scatter_y, 1))


def compute_edge_signs(correlation: np.ndarray) -> np.ndarray:
    """Return 1 for activation, −1 for repression, and 0 where |`correlation`| does not exceed `MIN_CORRELATION`."""
    return (np.sign(correlation) * (np.abs(correlation) > MIN_CORRELATION)).astype(np.int8)


def iter_module_masks(weights: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the edge mask of each of SCENIC's six module definitions."""
    has_edge = weights > 0
    for percentile in np.percentile(weights[has_edge], [75, 90]) if has_edge.any() else ():
        yield weights > percentile
    yield has_edge & (_rank_weights(weights, axis=1) < _TOP_TARGETS)
    factor_ranks = _rank_weights(weights, axis=0)
    for n_top in (5, 10, 50):
        yield has_edge & (factor_ranks < n_top)


def prune_modules(weights: np.ndarray, sign: np.ndarray, prior_edges: np.ndarray, min_genes: int) -> np.ndarray:
    """Return the sign of each prior edge that lies in a module enriched in prior targets, and zero elsewhere.

    `prior_edges` must have no self-edges. A module's factor counts towards `min_genes`.
    """
    candidates = [(mask & (sign == direction)) for mask in iter_module_masks(weights) for direction in (1, -1)]
    sizes = np.array([mask.sum(axis=1) for mask in candidates]).reshape(-1, len(weights))
    overlaps = np.array([(mask & prior_edges).sum(axis=1) for mask in candidates]).reshape(sizes.shape)
    is_tested = (sizes + 1 >= min_genes) & prior_edges.any(axis=1)
    n_prior_targets = np.broadcast_to(prior_edges.sum(axis=1), sizes.shape)
    is_enriched = np.zeros(sizes.shape, bool)
    p_values = hypergeom.sf(overlaps[is_tested] - 1, weights.shape[1] - 1, n_prior_targets[is_tested], sizes[is_tested])
    is_enriched[is_tested] = adjust_benjamini_hochberg(p_values) < FDR
    is_supported = np.zeros(weights.shape, bool)
    for mask, factors in zip(candidates, is_enriched, strict=True):
        is_supported[factors] |= mask[factors]
    return sign * (is_supported & prior_edges)


def select_coexpressed_edges(
    weights: np.ndarray, sign: np.ndarray, correlation: np.ndarray, n_cells: int, min_genes: int
) -> np.ndarray:
    """Return the sign of each edge in a co-expression module, and zero elsewhere.

    Without a prior, SCENIC's widest modules would contain most genes. These modules contain a factor's top targets and
    the targets that rank it first, where its weight is at least the target's mean and the correlation is significant.
    """
    z = np.arctanh(np.abs(correlation).clip(max=1 - 1e-12)) * np.sqrt(max(n_cells - 3, 0))
    is_significant = adjust_benjamini_hochberg(2 * special.ndtr(-z).ravel()).reshape(z.shape) < FDR
    is_strong = (_rank_weights(weights, axis=1) < _TOP_TARGETS) | (weights == weights.max(axis=0))
    edge_signs = sign * (is_strong & is_significant & (weights > 0) & (weights >= weights.mean(axis=0)))
    for direction in (1, -1):
        members = edge_signs == direction
        edge_signs[members & (members.sum(axis=1, keepdims=True) + 1 < min_genes)] = 0
    return edge_signs


def _rank_weights(weights: np.ndarray, axis: int) -> np.ndarray:
    """Return zero-based ranks along `axis`, in descending order of weight."""
    return np.argsort(np.argsort(-weights, axis=axis, kind="stable"), axis=axis)
