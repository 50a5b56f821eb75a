"""Negative-binomial regression of many genes on one design: log μ = Xβ + log L, with variance μ + φμ².

A one-way layout needs one scalar fit per group. Any other design is fitted by Newton's method. The kernels take
samples × genes arrays, so genes × samples arguments in Fortran order need no copy.
"""

import math
from typing import NamedTuple

import numpy as np

from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.linear_model import count_disjoint_columns

_kernel = compile_kernel(error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})

MAX_STEPS = 60
FITTED_ZERO_THRESHOLD = 1e-4
# This many genes are iterated together, in vector instructions.
_GENES_PER_BLOCK = 128

# A design matrix as CSR (row starts, columns, values), its width, and its count of leading disjoint columns.
type _SparseDesign = tuple[np.ndarray, np.ndarray, np.ndarray, int, int]


class GlmFit(NamedTuple):
    """Fitted values with one row per gene. `log_information` is ln det XᵀWX, up to a constant per gene."""

    coefficients: np.ndarray
    means: np.ndarray
    residual_df: np.ndarray
    log_information: np.ndarray


def fit_glm(
    counts: np.ndarray, design: np.ndarray, sizes: np.ndarray, dispersions: np.ndarray, start: GlmFit | None = None
) -> GlmFit:
    """Fit each row of the genes × samples `counts` at its entry of `dispersions`.

    `design` must have full column rank, and `start` is an optional warm start. Zero counts that the model can fit
    exactly get a mean of exactly zero and add no residual degrees of freedom. The true coefficients of such a gene are
    infinite, so its returned coefficients are meaningless.
    """
    by_sample, (rows, groups) = np.ascontiguousarray(counts.T), _find_unique_rows(design)
    if len(rows) > design.shape[1]:
        return _fit_general(by_sample, design, sizes, dispersions, start)
    means, residual_df, log_information = outputs = np.zeros(by_sample.shape), *np.zeros((2, len(counts)))
    log_rates, initial_means = np.zeros((len(rows), len(counts))), means[:0] if start is None else start.means.T
    layout = np.append(0, np.bincount(groups).cumsum()), np.argsort(groups, kind="stable")
    _fit_groups(by_sample, layout, sizes, dispersions, initial_means, log_rates, *outputs)
    return GlmFit((np.linalg.inv(rows) @ log_rates).T, means.T, residual_df, log_information)


def _fit_general(
    counts: np.ndarray, design: np.ndarray, sizes: np.ndarray, dispersions: np.ndarray, start: GlmFit | None
) -> GlmFit:
    """Fit the samples × genes `counts` by Newton's method. Each gene stops when it has converged."""
    if start is None:
        coefficients = np.linalg.pinv(design) @ np.log((counts + 0.3) / sizes[:, None])
        means = sizes[:, None] * np.exp(design @ coefficients)
        # Exclude the samples of a factor level at which the gene has no counts: their means would need about twenty
        # Newton steps to approach zero.
        levels = (design[:, (design >= 0).all(axis=0)] > 0).astype(np.float64)
        means[levels @ (levels.T @ counts == 0) > 0] = 0
    else:
        coefficients, means = start.coefficients.T.copy(), start.means.T.copy()
    samples, columns = np.nonzero(design)
    starts = np.searchsorted(samples, np.arange(len(design) + 1))
    sparse_design = starts, columns.copy(), design[samples, columns], design.shape[1], count_disjoint_columns(design)
    genes = np.arange(len(dispersions), dtype=np.uint32)
    for _ in range(MAX_STEPS):
        genes = genes[_take_newton_step(counts, sparse_design, dispersions, genes, coefficients, means) >= 1e-3]
        if not len(genes):
            break
    residual_df, log_information = np.zeros((2, len(dispersions)))
    _summarise_fit(counts, sparse_design, dispersions, means, residual_df, log_information)
    return GlmFit(coefficients.T, means.T, residual_df, log_information)


def _find_unique_rows(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of `design` in order of appearance, and each sample's index among them."""
    group_by_row: dict[bytes, int] = {}
    # Adding zero gives −0.0 the bytes of 0.0.
    groups = np.array([group_by_row.setdefault(row.tobytes(), len(group_by_row)) for row in design + 0.0])
    return design[np.unique(groups, return_index=True)[1]], groups


def compute_deviance(
    counts: np.ndarray, means: np.ndarray, dispersions: np.ndarray, full_means: np.ndarray | None = None
) -> np.ndarray:
    """Return each gene's deviance of `means`, less that of `full_means` if given. A dispersion of 0 is Poisson."""
    arrays = counts, means, counts if full_means is None else full_means
    counts, means, full_means = (np.ascontiguousarray(array.T) for array in arrays)
    log_ratios = np.zeros(len(dispersions))
    _add_log_likelihood_ratios(counts, means, full_means, dispersions, log_ratios)
    return np.maximum(2 * log_ratios, 0)


@_kernel
def _add_log_likelihood_ratios(
    counts: np.ndarray, means: np.ndarray, full_means: np.ndarray, dispersions: np.ndarray, log_ratios: np.ndarray
) -> None:
    for sample in range(len(counts)):
        for gene in range(len(dispersions)):
            y, mean, full_mean = counts[sample, gene], means[sample, gene], full_means[sample, gene]
            phi = dispersions[gene]
            if y > 0:
                log_ratios[gene] += y * math.log(full_mean / mean)
            if phi > 0:
                log_ratios[gene] -= (y + 1 / phi) * math.log((1 + phi * full_mean) / (1 + phi * mean))
            else:
                log_ratios[gene] -= full_mean - mean


@_kernel
def _fit_groups(
    counts: np.ndarray,
    layout: tuple[np.ndarray, np.ndarray],
    sizes: np.ndarray,
    dispersions: np.ndarray,
    initial_means: np.ndarray,
    log_rates: np.ndarray,
    means: np.ndarray,
    residual_df: np.ndarray,
    log_information: np.ndarray,
) -> None:
    """Fit one rate per group and gene, into the last four arrays. `layout` lists each group's samples as CSR does."""
    starts, samples = layout
    for start in range(0, len(dispersions), _GENES_PER_BLOCK):
        phi = dispersions[start : start + _GENES_PER_BLOCK]
        n_genes, stop = len(phi), start + len(phi)
        rate, information = np.empty(n_genes), np.empty(n_genes)
        score, curvature, is_active = np.zeros(n_genes), np.zeros(n_genes), np.empty(n_genes)
        for group in range(len(starts) - 1):
            members, total_size = samples[starts[group] : starts[group + 1]], 0.0
            for i in range(n_genes):
                rate[i], information[i], is_active[i] = 0.0, 0.0, 1.0
            for sample in members:
                initial = (initial_means if len(initial_means) else counts)[sample][start:stop]
                total_size += sizes[sample]
                for i in range(n_genes):
                    rate[i] += initial[i]
            for i in range(n_genes):
                rate[i] /= total_size
            for _ in range(MAX_STEPS):
                for sample in members:
                    y, size = counts[sample][start:stop], sizes[sample]
                    for i in range(n_genes):
                        damping = 1 / (1 + phi[i] * size * rate[i])
                        score[i] += (y[i] - size * rate[i]) * damping
                        curvature[i] += size * (1 + phi[i] * y[i]) * damping * damping
                n_active = 0.0
                for i in range(n_genes):
                    step = max(score[i] / curvature[i], -0.8 * rate[i]) * is_active[i]
                    rate[i] += step
                    # Convergence is quadratic, so the remaining error is about 1e-8.
                    is_active[i] = 1.0 if abs(step) > 1e-4 * rate[i] else 0.0
                    n_active += is_active[i]
                    score[i] = curvature[i] = 0.0
                if n_active == 0:
                    break
            for sample in members:
                mean, size = means[sample][start:stop], sizes[sample]
                for i in range(n_genes):
                    mean[i] = size * rate[i]
                    information[i] += mean[i] / (1 + phi[i] * mean[i])
            for i in range(n_genes):
                if rate[i] > 0:
                    log_rates[group, start + i] = math.log(rate[i])
                    log_information[start + i] += math.log(information[i])
                    residual_df[start + i] += len(members) - 1


@_kernel
def _take_newton_step(
    counts: np.ndarray,
    design: _SparseDesign,
    dispersions: np.ndarray,
    genes: np.ndarray,
    coefficients: np.ndarray,
    means: np.ndarray,
) -> np.ndarray:
    """Update the columns `genes` of `coefficients` and `means`, and return each one's largest step in a log mean."""
    starts, columns, values, width, _ = design
    max_changes = np.zeros(len(genes))
    for start in range(0, len(genes), _GENES_PER_BLOCK):
        block, max_change = genes[start : start + _GENES_PER_BLOCK], max_changes[start : start + _GENES_PER_BLOCK]
        n = len(block)
        weights, change, step, score = (
            np.empty((len(counts), n)),
            np.zeros((len(counts), n)),
            np.zeros((width, n)),
            np.empty(n),
        )
        for s in range(len(counts)):
            for i in range(n):
                y, mean, phi = counts[s, block[i]], means[s, block[i]], dispersions[block[i]]
                damping = 1 / (1 + phi * mean)
                weights[s, i], score[i] = mean * (1 + phi * y) * damping * damping, (y - mean) * damping
            for k in range(starts[s], starts[s + 1]):
                column, value = columns[k], values[k]
                for i in range(n):
                    step[column, i] += value * score[i]
        pivots, factors = _factorise_information(design, weights)
        _solve_factorised(pivots, factors, step)
        for s in range(len(counts)):
            for k in range(starts[s], starts[s + 1]):
                column, value = columns[k], values[k]
                for i in range(n):
                    change[s, i] += value * step[column, i]
            for i in range(n):
                max_change[i] = max(max_change[i], abs(change[s, i]) if weights[s, i] > 0 else 0.0)
        # The weights change by at most e^change, so a step that moves no log mean by more than 1 always increases the
        # likelihood.
        step_lengths = np.empty(n)
        for i in range(n):
            step_lengths[i] = 1 / max(max_change[i], 1.0)
            for j in range(width):
                coefficients[j, block[i]] += step_lengths[i] * step[j, i]
        for s in range(len(counts)):
            for i in range(n):
                if weights[s, i] > 0:
                    mean = means[s, block[i]] * math.exp(step_lengths[i] * change[s, i])
                    means[s, block[i]] = 0.0 if mean < 1e-8 and counts[s, block[i]] == 0 else mean
    return max_changes


@_kernel
def _summarise_fit(
    counts: np.ndarray,
    design: _SparseDesign,
    dispersions: np.ndarray,
    means: np.ndarray,
    residual_df: np.ndarray,
    log_information: np.ndarray,
) -> None:
    """Round the `means` of fitted zeros to zero, and fill the last two arrays."""
    for start in range(0, len(dispersions), _GENES_PER_BLOCK):
        phi, df = dispersions[start : start + _GENES_PER_BLOCK], residual_df[start : start + _GENES_PER_BLOCK]
        weights = np.empty((len(counts), len(phi)))
        for s in range(len(counts)):
            y, mean = counts[s, start:], means[s, start:]
            for i in range(len(phi)):
                mean[i] = 0.0 if (y[i] == 0) & (mean[i] < FITTED_ZERO_THRESHOLD) else mean[i]
                weights[s, i] = mean[i] / (1 + phi[i] * mean[i])
                df[i] += mean[i] > 0
        for pivot in _factorise_information(design, weights)[0]:
            for i in range(len(phi)):
                if pivot[i] > 0:
                    df[i] -= 1
                    log_information[start + i] += math.log(pivot[i])


@_kernel
def _factorise_information(design: _SparseDesign, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (D, U) of XᵀWX = UᵀDU for each column of `weights`, with genes on the last axis.

    An aliased column gets a zero in D and a row of zeros in U. The block of the disjoint columns is diagonal, so U is
    stored without those columns, and the cost is linear in the number of donors or conditions that come first.
    """
    starts, columns, values, width, n_disjoint = design
    n = weights.shape[1]
    diagonal, factors = np.zeros((width, n)), np.zeros((width, width - n_disjoint, n))
    for s in range(len(weights)):
        for a in range(starts[s], starts[s + 1]):
            for b in range(a, starts[s + 1]):
                entry = diagonal[columns[a]] if a == b else factors[columns[a], columns[b] - n_disjoint]
                product = values[a] * values[b]
                for i in range(n):
                    entry[i] += product * weights[s, i]
    pivots, inverse = diagonal.copy(), np.empty(n)
    for j in range(width):
        for i in range(n):
            is_aliased = pivots[j, i] <= 1e-11 * diagonal[j, i]
            pivots[j, i], inverse[i] = (0.0, 0.0) if is_aliased else (pivots[j, i], 1 / pivots[j, i])
        for a in range(max(j + 1 - n_disjoint, 0), width - n_disjoint):
            row = a + n_disjoint
            for i in range(n):
                pivots[row, i] -= factors[j, a, i] * factors[j, a, i] * inverse[i]
                factors[j, a, i] *= inverse[i]
            for b in range(a + 1, width - n_disjoint):
                for i in range(n):
                    factors[row, b, i] -= factors[j, a, i] * factors[j, b, i]
    return pivots, factors


@_kernel
def _solve_factorised(pivots: np.ndarray, factors: np.ndarray, vectors: np.ndarray) -> None:
    """Solve for the columns of `vectors` in place, given the result of `_factorise_information`.

    Aliased coefficients get zero.
    """
    width, n = pivots.shape
    n_disjoint = width - factors.shape[1]
    for j in range(width):
        for a in range(max(j + 1 - n_disjoint, 0), width - n_disjoint):
            for i in range(n):
                vectors[a + n_disjoint, i] -= factors[j, a, i] * vectors[j, i]
    for j in range(width - 1, -1, -1):
        for i in range(n):
            vectors[j, i] = vectors[j, i] / pivots[j, i] if pivots[j, i] > 0 else 0.0
        for a in range(max(j + 1 - n_disjoint, 0), width - n_disjoint):
            for i in range(n):
                vectors[j, i] -= factors[j, a, i] * vectors[a + n_disjoint, i]
