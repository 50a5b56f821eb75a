"""Multiple-testing adjustment, confidence intervals and array helpers shared by several analyses."""

import numpy as np

from cellplasticity.lazy_modules import special

SIGNIFICANCE_LEVEL = 0.05


def adjust_benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Return Benjamini–Hochberg adjusted p-values. NaN stays NaN and is not counted as a test."""
    # SciPy's function is slow to import, and its stable sort takes five times as long.
    adjusted = np.array(p_values, dtype=float)
    is_tested = ~np.isnan(adjusted)
    tested = adjusted[is_tested]
    order = np.argsort(tested)[::-1]
    tested[order] = np.minimum.accumulate(tested[order] * (len(order) / np.arange(len(order), 0, -1)))
    adjusted[is_tested] = np.minimum(tested, 1)
    return adjusted


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return `numerator / denominator`, and NaN where `denominator` is not positive."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.asarray(denominator) > 0, np.divide(numerator, denominator), np.nan)


def compute_wilson_interval(
    successes: np.ndarray, trials: np.ndarray, confidence: float = 0.95
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (lower, upper) Wilson score interval of a proportion, and NaN where `trials` is 0."""
    z_squared = special.ndtri(0.5 + confidence / 2) ** 2
    proportion = divide_or_nan(successes, trials)
    centre = (successes + z_squared / 2) / (trials + z_squared)
    half_width = np.sqrt(z_squared * (successes * (1 - proportion) + z_squared / 4)) / (trials + z_squared)
    return np.clip(centre - half_width, 0, proportion), np.clip(centre + half_width, proportion, 1)


def compute_effective_trials(successes: np.ndarray, trials: np.ndarray, confidence: float = 0.95) -> np.ndarray:
    """Return Korn and Graubard's effective sample size for each row of rows × replicates counts, at most its total.

    A Wilson interval with this many trials also covers the variation between replicates.
    """
    total, n_replicates = trials.sum(axis=1), (trials > 0).sum(axis=1)
    pooled = divide_or_nan(successes.sum(axis=1), total)
    squared_deviations = ((successes - pooled[:, None] * trials) ** 2).sum(axis=1)
    variance = divide_or_nan(squared_deviations * n_replicates, (n_replicates - 1) * total.astype(float) ** 2)
    tail = 0.5 + confidence / 2
    t_inflation = (special.stdtrit(np.maximum(n_replicates - 1, 1), tail) / special.ndtri(tail)) ** 2
    return np.fmin(divide_or_nan(pooled * (1 - pooled), variance * t_inflation), total)


def find_top_two_columns(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the column indices of each row's largest and second-largest value."""
    top_columns, masked = probabilities.argmax(axis=1), probabilities.copy()
    masked[np.arange(len(top_columns)), top_columns] = -np.inf
    return top_columns, masked.argmax(axis=1)
