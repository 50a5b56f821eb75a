"""Test each neighbour's counts against a negative binomial fitted to the neighbourhood."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.analyses.raceid.variance_curve import MIN_EXCESS_VARIANCE, VarianceCurve
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.threads import map_parallel

_CELLS_PER_TASK = 256
_RESCALE_THRESHOLD = 1e200
_LOG_RESCALE_THRESHOLD = math.log(_RESCALE_THRESHOLD)


class LinkTests(NamedTuple):
    """The tests of each cell's links, and the neighbourhood model behind them.

    `smallest_tails` is cells × neighbours × n_smallest: the smallest tail probabilities among `n_tested` genes, in
    ascending order. `weights` is cells × neighbours. `curves` is cells × 3 variance curve coefficients.
    """

    smallest_tails: np.ndarray
    n_tested: np.ndarray
    weights: np.ndarray
    curves: np.ndarray
    alpha: np.ndarray

    def compute_probabilities(self) -> np.ndarray:
        """Return the geometric mean of each link's smallest tail probabilities, after Bonferroni correction."""
        corrected = np.minimum(self.smallest_tails * self.n_tested[:, None, None], 1) + 1e-16
        return np.exp(np.log(corrected).mean(axis=2))


def assess_links(
    counts: sparse.csr_matrix,
    neighbours: np.ndarray,
    *,
    alpha: float | None = 1.0,
    pseudocount: int = 1,
    n_smallest: int = 3,
    curve: VarianceCurve | None = None,
    progress: Callable[[float], None] | None = None,
) -> LinkTests:
    """Test the link from every cell to each of its `neighbours`, gene by gene.

    `alpha` is the cell's weight relative to its neighbours' total weight of 1. If None, it is inferred for each cell.
    If `curve` is None, a variance curve is fitted to each neighbourhood.
    """
    n_cells, k = neighbours.shape
    members = np.column_stack([np.arange(n_cells), neighbours])
    tests = LinkTests(
        smallest_tails=np.ones((n_cells, k, n_smallest)),
        n_tested=np.zeros(n_cells),
        weights=np.full((n_cells, k), 1 / k),
        curves=np.tile(np.full(3, np.nan) if curve is None else curve.coefficients, (n_cells, 1)),
        alpha=np.full(n_cells, np.nan if alpha is None else float(alpha)),
    )
    csr_arrays = (counts.indptr, counts.indices, counts.data, counts.shape[1])

    def assess_block(start: int) -> None:
        rows = slice(start, start + _CELLS_PER_TASK)
        _assess_neighbourhoods(*csr_arrays, members[rows], pseudocount, *(array[rows] for array in tests))

    map_parallel(assess_block, range(0, n_cells, _CELLS_PER_TASK), progress)
    return tests


@compile_kernel()
def _assess_neighbourhoods(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    n_genes: int,
    members: np.ndarray,
    pseudocount: int,
    smallest_tails: np.ndarray,
    n_tested: np.ndarray,
    weights: np.ndarray,
    curves: np.ndarray,
    alpha: np.ndarray,
) -> None:
    """Write the fields of `LinkTests` into the last five arguments. Column 0 of `members` is the central cell.

    NaN in `curves` or `alpha` marks a value to be fitted.
    """
    size = members.shape[1]
    local_counts = np.zeros((size, n_genes))
    for cell in range(len(members)):
        local_counts[:] = 0
        depth, max_counts = np.zeros(size), np.zeros(n_genes)
        for row in range(size):
            for entry in range(indptr[members[cell, row]], indptr[members[cell, row] + 1]):
                column, count = np.uint32(indices[entry]), data[entry]
                local_counts[row, column] = count
                depth[row] += count
                max_counts[column] = max(max_counts[column], count)
        if np.isnan(curves[cell, 0]):
            _fit_local_curve(local_counts, curves[cell])
        _fit_weights(np.dot(local_counts, local_counts.T), depth, weights[cell])
        weight_sum, mean = weights[cell].sum(), np.dot(weights[cell], local_counts[1:])
        if np.isnan(alpha[cell]):
            alpha[cell] = _infer_alpha(local_counts[0], mean, weight_sum, curves[cell])
        for gene in range(n_genes):
            mean[gene] = (alpha[cell] * local_counts[0, gene] + mean[gene]) / (alpha[cell] + weight_sum) + pseudocount
            n_tested[cell] += mean[gene] > 0
        starts, tails = _tabulate_tails(mean, max_counts, pseudocount, curves[cell])
        for row in range(1, size):
            _update_smallest_tails(local_counts[row], pseudocount, starts, tails, smallest_tails[cell, row - 1])


@compile_kernel(inline="always")
def _predict_variance(curve: np.ndarray, mean: float) -> float:
    log_mean = math.log2(mean)
    return math.exp(math.log(2) * (curve[0] + (curve[1] + curve[2] * log_mean) * log_mean))


@compile_kernel()
def _fit_local_curve(local_counts: np.ndarray, curve: np.ndarray) -> None:
    """Compute `fit_curve` by its normal equations, into `curve`. A singular system gives the Poisson curve."""
    size, n_genes = local_counts.shape
    sums, squares = np.zeros(n_genes), np.zeros(n_genes)
    for row in range(size):
        for gene in range(n_genes):
            sums[gene] += local_counts[row, gene]
            squares[gene] += local_counts[row, gene] ** 2
    n = x = x2 = x3 = x4 = y = xy = x2y = 0.0
    for gene in range(n_genes):
        squared_deviations = squares[gene] - sums[gene] ** 2 / size
        if squared_deviations > 1e-12 * squares[gene]:
            log_mean, log_variance = math.log2(sums[gene] / size), math.log2(squared_deviations / (size - 1))
            n, x, x2, x3, x4 = n + 1, x + log_mean, x2 + log_mean**2, x3 + log_mean**3, x4 + log_mean**4
            y, xy, x2y = y + log_variance, xy + log_mean * log_variance, x2y + log_mean**2 * log_variance
    curve[0], curve[1], curve[2] = 0, 1, 0
    if n >= 3:
        linear, mixed, square = x2 - x * x / n, x3 - x * x2 / n, x4 - x2 * x2 / n
        determinant = linear * square - mixed**2
        if determinant > 1e-9 * x2 * x4:
            curve[1] = (square * (xy - x * y / n) - mixed * (x2y - x2 * y / n)) / determinant
            curve[2] = (linear * (x2y - x2 * y / n) - mixed * (xy - x * y / n)) / determinant
            curve[0] = (y - curve[1] * x - curve[2] * x2) / n


@compile_kernel()
def _fit_weights(gram: np.ndarray, depth: np.ndarray, weights: np.ndarray) -> None:
    """Fit `weights` in place, so that the convex combination of the neighbours is nearest to the central cell.

    Each iteration moves weight from the neighbour with the largest gradient to the one with the smallest.
    """
    k = len(weights)
    for i in range(k + 1):
        for j in range(k + 1):
            gram[i, j] /= max(depth[i] * depth[j], 1e-30)
    gradient = np.zeros(k)
    for i in range(k):
        for j in range(k):
            gradient[i] += weights[j] * (gram[i + 1, j + 1] - gram[i + 1, 0])
    for _ in range(1000 * k):
        receiver, donor, min_gradient, max_gradient = 0, 0, np.inf, -np.inf
        for i in range(k):
            if gradient[i] < min_gradient:
                receiver, min_gradient = i, gradient[i]
            if gradient[i] > max_gradient and weights[i] > 0:
                donor, max_gradient = i, gradient[i]
        curvature = gram[receiver + 1, receiver + 1] + gram[donor + 1, donor + 1] - 2 * gram[receiver + 1, donor + 1]
        if curvature <= 0 or max_gradient - min_gradient < 1e-10 * curvature:
            break
        step = min((max_gradient - min_gradient) / curvature, weights[donor])
        weights[receiver] += step
        weights[donor] -= step
        for i in range(k):
            gradient[i] += step * (gram[receiver + 1, i + 1] - gram[donor + 1, i + 1])
    for i in range(k):
        weights[i] = np.rint(weights[i] * 1e5) / 1e5


@compile_kernel(error_model="numpy")
def _infer_alpha(centre: np.ndarray, mixture: np.ndarray, weight_sum: float, curve: np.ndarray) -> float:
    """Return the smallest alpha that puts every gene's mean within one standard deviation of the central count."""
    alpha = 0.0
    for gene in range(len(centre)):
        deviation = math.sqrt(_predict_variance(curve, centre[gene]))
        required_alpha = abs(mixture[gene] - weight_sum * centre[gene]) / deviation - weight_sum
        if required_alpha > alpha:
            alpha = required_alpha
    return alpha if alpha < np.inf else 1.0


@compile_kernel(error_model="numpy")
def _tabulate_tails(
    mean: np.ndarray, max_counts: np.ndarray, pseudocount: int, curve: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (starts, tails), where `tails[starts[gene] + count]` is the tail probability of `count`.

    Counts are tabulated up to `max_counts[gene] + pseudocount`.
    """
    starts = np.zeros(len(mean) + 1, dtype=np.int64)
    for gene in range(len(mean)):
        starts[gene + 1] = starts[gene] + int(np.rint(max_counts[gene] + pseudocount)) + 1
    tails = np.ones(starts[-1])
    previous_mu = size = ratio = log_p_zero = p_zero = 0.0
    for gene in range(len(mean)):
        mu = mean[gene]
        if mu <= 0:
            continue
        if mu != previous_mu:
            size = mu * mu / min(max(_predict_variance(curve, mu) - mu, MIN_EXCESS_VARIANCE), _RESCALE_THRESHOLD)
            previous_mu, ratio, log_p_zero = mu, mu / (size + mu), -size * math.log1p(mu / size)
            p_zero = math.exp(log_p_zero)
        # The probability mass is `mass * scale`, so the recurrence still starts if P(X = 0) underflows.
        mass, scale, log_scale, cdf = 1.0, p_zero, log_p_zero, 0.0
        start, n_counts = starts[gene], starts[gene + 1] - starts[gene]
        for count in range(n_counts):
            cdf += mass * scale
            tails[start + count] = cdf if count <= mu else 1 - cdf
            mass *= ratio * (count + size) / (count + 1)
            if mass > _RESCALE_THRESHOLD:
                mass, log_scale = mass / _RESCALE_THRESHOLD, log_scale + _LOG_RESCALE_THRESHOLD
                scale = math.exp(log_scale)
        if n_counts - 1 > mu and 1 - cdf < 1e-9:
            _refine_far_tail(tails, start, n_counts, mu, size, ratio)
    return starts, tails


@compile_kernel(error_model="numpy")
def _refine_far_tail(tails: np.ndarray, start: int, n_counts: int, mu: float, size: float, ratio: float) -> None:
    """Recompute tails below 1e-9, where 1 − P(X ≤ y) has accumulated rounding error, by summing the mass above y.

    The results are rounded to the precision of that subtraction.
    """
    first_count = n_counts - 1
    while first_count - 1 > mu and tails[start + first_count - 1] < 1e-9:
        first_count -= 1
    log_mass = -math.lgamma(first_count + 2.0) - size * math.log1p(mu / size)
    for count in range(first_count + 1):
        log_mass += math.log(ratio * (count + size))
    masses, mass, count = np.zeros(n_counts - first_count), math.exp(log_mass), first_count + 1
    while mass > 1e-22 and count < n_counts + 100_000:
        masses[min(count, n_counts) - first_count - 1] += mass
        mass *= ratio * (count + size) / (count + 1)
        count += 1
    survival = 0.0
    for offset in range(len(masses) - 1, -1, -1):
        survival += masses[offset]
        tails[start + first_count + offset] = 1 - (1 - survival)


@compile_kernel()
def _update_smallest_tails(
    counts: np.ndarray, pseudocount: int, starts: np.ndarray, tails: np.ndarray, smallest_tails: np.ndarray
) -> None:
    """Merge the tail probabilities of `counts` into the sorted array `smallest_tails`, by insertion."""
    cutoff = smallest_tails[-1]
    for gene in range(len(counts)):
        tail = tails[np.uint64(starts[gene] + np.int64(np.rint(counts[gene] + pseudocount)))]
        if tail < cutoff:
            index = len(smallest_tails) - 1
            while index > 0 and smallest_tails[index - 1] > tail:
                smallest_tails[index] = smallest_tails[index - 1]
                index -= 1
            smallest_tails[index] = tail
            cutoff = smallest_tails[-1]
