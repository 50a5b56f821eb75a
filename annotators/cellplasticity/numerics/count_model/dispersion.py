"""The negative-binomial dispersion as a smooth function of abundance, by Cox–Reid adjusted profile likelihood."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.interpolate import CubicSpline
from scipy.special import gammaln

from cellplasticity.numerics.count_model import glm

GRID = np.arange(-10.0, 11.0)
MIN_TOTAL = 5
# The trend's window spans at least a quarter of the genes, so this many genes, evenly spaced by total count, are a
# sufficient subsample.
MAX_TREND_GENES = 2000
# Linear map from values on `GRID` to cubic spline coefficients, with axes (power, interval, grid point).
_SPLINE = CubicSpline(GRID, np.eye(len(GRID))).c


class Dispersion(NamedTuple):
    common: float
    trended: np.ndarray
    abundance: np.ndarray


def estimate_dispersion(counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> Dispersion:
    """Return the common dispersion, and each gene's trended dispersion and log₂ counts per million."""
    totals = counts.sum(axis=1)
    informative = np.flatnonzero(totals >= min(MIN_TOTAL, totals.max()))
    span = min(0.25 + 0.75 * np.sqrt(50 / len(informative)), 1.0)
    if len(informative) > MAX_TREND_GENES:
        by_total = informative[np.argsort(totals[informative], kind="stable")]
        informative = by_total[np.linspace(0, len(by_total) - 1, MAX_TREND_GENES).round().astype(int)]
    curves = _compute_profile_likelihoods(counts[informative], design, sizes)
    common = float(_find_optimal_dispersion(curves.sum(axis=0, keepdims=True))[0])
    abundance = compute_log_cpm(counts, sizes, common)
    knots, smoothed = _compute_local_means(abundance[informative], curves, span)
    # Maximisation is expensive and the smoothed curves change slowly, so maximise at 32 points per knot interval and
    # interpolate.
    position = np.linspace(0, len(knots) - 1, 32 * (len(knots) - 1) + 1)
    interpolation_weights = np.maximum(1 - np.abs(position[:, None] - np.arange(len(knots))), 0)
    trended = np.interp(
        abundance, interpolation_weights @ knots, _find_optimal_dispersion(interpolation_weights @ smoothed)
    )
    return Dispersion(common, trended, abundance)


def add_prior_count(counts: np.ndarray, sizes: np.ndarray, prior: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `counts` and `sizes` after adding a pseudo-count proportional to each sample's size, with mean `prior`."""
    pseudo_counts = prior * sizes / sizes.mean()
    return counts + pseudo_counts, sizes + 2 * pseudo_counts


def compute_log_cpm(counts: np.ndarray, sizes: np.ndarray, dispersion: float) -> np.ndarray:
    counts, sizes = add_prior_count(counts, sizes, 2.0)
    rates = glm.fit_glm(counts, np.ones((len(sizes), 1)), sizes, np.full(len(counts), dispersion)).coefficients[:, 0]
    return (rates + np.log(1e6)) / np.log(2)


def _compute_profile_likelihoods(counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the genes × `GRID` adjusted profile log-likelihoods, up to a constant per gene.

    The row of a gene with no residual degrees of freedom is constant.
    """
    counts, dispersions = np.asfortranarray(counts), 0.1 * np.exp2(GRID)
    codes, unique_counts = pd.factorize(counts.ravel())
    histograms = sparse.csr_matrix((np.ones(counts.size), codes, np.arange(0, counts.size + 1, len(sizes))))
    curves = histograms @ (gammaln(unique_counts[:, None] + 1 / dispersions) - gammaln(1 / dispersions))
    curves += np.outer(counts.sum(axis=1), np.log(dispersions))
    # Σ y ln μ is linear in the coefficients, with these sufficient statistics.
    sufficient_statistics, fit = (design.T @ counts.T).T, None
    for curve, phi in zip(curves.T, dispersions, strict=True):
        fit = glm.fit_glm(counts, design, sizes, np.full(len(counts), phi), start=fit)
        curve += np.einsum("gc,gc->g", sufficient_statistics, fit.coefficients) - 0.5 * fit.log_information
        curve -= np.einsum("gs,gs->g", counts + 1 / phi, np.log(1 + phi * fit.means))
        curve[fit.residual_df == 0] = 0
    return curves - curves.max(axis=1, keepdims=True)


def _find_optimal_dispersion(curves: np.ndarray) -> np.ndarray:
    """Return the dispersion that maximises the cubic spline through each row of `curves`, near its highest point."""
    peak_index = curves.argmax(axis=1)
    peak_location, peak_value = GRID[peak_index], curves.max(axis=1)
    for interval in (np.maximum(peak_index - 1, 0), np.minimum(peak_index, len(GRID) - 2)):
        cubic, square, linear, constant = np.einsum("pgk,gk->pg", _SPLINE[:, interval], curves)
        with np.errstate(divide="ignore", invalid="ignore"):
            t = linear / (np.sqrt(square**2 - 3 * cubic * linear) - square)
            value = ((cubic * t + square) * t + linear) * t + constant
        is_higher = (t > 0) & (t < 1) & (value > peak_value)
        peak_location = np.where(is_higher, GRID[interval] + t, peak_location)
        peak_value = np.where(is_higher, value, peak_value)
    return 0.1 * np.exp2(peak_location)


def _compute_local_means(x: np.ndarray, curves: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Return knots, and the tricube-weighted means of `curves` over the fraction `span` of genes nearest each.

    The range of `x` is bisected until no interval is wider than 0.8 of the window at either of its ends.
    """
    if span >= 1 or np.ptp(x) == 0:
        return x[:1], curves.mean(axis=0, keepdims=True)
    window_rank = max(int(span * len(x)), 1) - 1
    windows: dict[float, float] = {}
    means: dict[float, np.ndarray] = {}
    intervals = [(float(x.min()), float(x.max()))]
    while intervals:
        left, right = intervals.pop()
        for knot in {left, right} - windows.keys():
            distance = np.abs(x - knot)
            # The lower bounds keep the window non-empty when many genes have the same abundance.
            windows[knot] = max(
                np.partition(distance, window_rank)[window_rank], 1e-3 * np.ptp(x), 1.001 * distance.min()
            )
            weights = np.maximum(1 - (distance / windows[knot]) ** 3, 0) ** 3
            means[knot] = weights @ curves / weights.sum()
        if right - left > 0.8 * min(windows[left], windows[right]):
            intervals += [(left, (left + right) / 2), ((left + right) / 2, right)]
    knots = sorted(means)
    return np.array(knots), np.array([means[knot] for knot in knots])
