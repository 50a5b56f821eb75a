"""A pooled null distribution for a library: standardised effects of random sets, with a fitted tail.

A few random sets per library set cannot give a small p-value. Pooled, they can, after removing the effect that size and
expression predict.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_TAIL_FRACTION = 0.05
# Added to the fitted tail shape (about one standard error), so that extrapolated p-values are conservative.
_SHAPE_MARGIN = 0.1
_MIN_TAIL_SCALE = 0.25


class StandardisedEffects(NamedTuple):
    """Each library set's expected effect under the null and its z-score, and the z-scores of the random sets."""

    expected: np.ndarray
    z: np.ndarray
    null_z: np.ndarray


def compute_set_covariates(expression: np.ndarray, sets: Sequence[np.ndarray]) -> np.ndarray:
    """Return sets × 2 values, log Σx and log Σx² of `expression`, which predict the mean and variance of a set's
    effect.
    """
    return np.log([[expression[genes].sum(), np.square(expression[genes]).sum()] for genes in sets])


def standardise_effects(
    effects: np.ndarray,
    covariates: np.ndarray,
    null_effects: np.ndarray,
    null_covariates: np.ndarray,
    resolution: float,
) -> StandardisedEffects:
    """Standardise `effects` by a regression of the random sets' mean and scale on their covariates.

    `resolution` is the effect of one cell.
    """
    centre, std = null_covariates.mean(axis=0), null_covariates.std(axis=0) + 1e-9

    def build_design(values: np.ndarray) -> np.ndarray:
        clipped = np.clip(values, null_covariates.min(axis=0), null_covariates.max(axis=0))
        total, squares = ((clipped - centre) / std).T
        return np.column_stack([np.ones(len(values)), total, squares, squares**2])

    null_design, set_design = build_design(null_covariates), build_design(covariates)
    residuals = null_effects
    for _ in range(3):
        scale_coefficients = _fit_log_linear_mean(null_design, np.hypot(residuals, resolution))
        null_scale = np.exp(null_design @ scale_coefficients)
        mean_coefficients = np.linalg.lstsq(null_design, null_effects / null_scale)[0]
        residuals = null_effects - null_scale * (null_design @ mean_coefficients)
    residual_std = max(float(np.std(residuals / null_scale)), 1.0)
    scale = np.exp(set_design @ scale_coefficients)
    expected = scale * (set_design @ mean_coefficients)
    # Continuity correction: effects are multiples of `resolution`.
    excess = np.sign(effects - expected) * np.maximum(np.abs(effects - expected) - resolution / 2, 0)
    return StandardisedEffects(expected, excess / (scale * residual_std), residuals / (null_scale * residual_std))


def compute_leave_one_out_p_values(z: np.ndarray, null_z: np.ndarray) -> np.ndarray:
    """Return each set's p-value among the random sets matched to all other sets. `null_z` is sets × draws.

    Random sets matched to marker genes contain markers too, and a few of them would inflate the fitted tail so that
    nothing is significant. `combine_p_values` accounts for a set's matched draws separately.
    """
    extremity, null = np.abs(z), np.abs(null_z)
    p_values = compute_tail_p_values(extremity, null.ravel())
    for set_index in np.flatnonzero(p_values < _TAIL_FRACTION) if len(z) > 1 else ():
        other_draws = np.delete(null, set_index, axis=0).ravel()
        p_values[set_index] = compute_tail_p_values(extremity[[set_index]], other_draws)[0]
    return p_values


def combine_p_values(pooled_p_values: np.ndarray, matched_p_values: np.ndarray | float) -> np.ndarray:
    """Return the p-value in the whole pool, in which each set's matched draws have equal weight."""
    n_sets = len(pooled_p_values)
    return ((n_sets - 1) * pooled_p_values + matched_p_values) / n_sets


def compute_tail_p_values(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Return upper-tail p-values: empirical in the body of `null`, and from a generalised Pareto fit in its top 5%."""
    null = np.sort(null)
    n_exceeding = len(null) - np.searchsorted(null, observed - 1e-9)
    n_tail = int(_TAIL_FRACTION * len(null))
    threshold = null[-n_tail - 1]
    excess = null[-n_tail:] - threshold
    # Probability-weighted moments (Hosking and Wallis 1987). The tail is constrained to be at least exponential.
    mean, weighted_moment = excess.mean(), np.mean(excess * np.linspace(1, 0, n_tail))
    shape = max(2 - mean / (mean - 2 * weighted_moment), 0) if mean > 2 * weighted_moment else 0
    scale, shape = max(mean * (1 - shape), _MIN_TAIL_SCALE), shape + _SHAPE_MARGIN
    fitted_p_values = n_tail / len(null) * (1 + shape * np.maximum(observed - threshold, 0) / scale) ** (-1 / shape)
    empirical_p_values = (n_exceeding + 1) / (len(null) + 1)
    return np.where(observed > threshold, np.maximum(fitted_p_values, n_exceeding / len(null)), empirical_p_values)


def _fit_log_linear_mean(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the coefficients of log E[`values`] on `features`, by damped Fisher scoring of a gamma regression."""
    projection = np.linalg.pinv(features)
    coefficients = projection @ np.log(values)
    for _ in range(20):
        coefficients += 0.5 * projection @ (values / np.exp(features @ coefficients) - 1)
    return coefficients
