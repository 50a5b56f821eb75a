"""The background model of VarID and RaceID: a gene's variance as a function of its mean."""

from typing import NamedTuple

import numpy as np

# Lower bound on variance − mean, which keeps the negative binomial's size parameter finite.
MIN_EXCESS_VARIANCE = 1e-6
_BASELINE_BINS = 100
_BASELINE_QUANTILE = 0.05
_MIN_GENES = 10


class VarianceCurve(NamedTuple):
    """log₂ variance = b₀ + b₁L + b₂L², where L is the log₂ mean."""

    coefficients: np.ndarray
    standard_errors: np.ndarray

    def predict_variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the variance at `mean`. It is NaN or infinite where `mean` is zero."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            log_mean = np.log2(mean)
            return np.exp2(self.coefficients[0] + (self.coefficients[1] + self.coefficients[2] * log_mean) * log_mean)

    def predict_size(self, mean: np.ndarray) -> np.ndarray:
        """Return the size parameter of the negative binomial with this `mean` and the curve's variance."""
        return mean**2 / np.maximum(self.predict_variance(mean) - mean, MIN_EXCESS_VARIANCE)


def fit_curve(mean: np.ndarray, variance: np.ndarray) -> VarianceCurve:
    """Fit the curve by least squares to the genes with positive mean and variance."""
    is_usable = (mean > 0) & (variance > 0)
    design, response = np.vander(np.log2(mean[is_usable]), 3, increasing=True), np.log2(variance[is_usable])
    pseudoinverse = np.linalg.pinv(design)
    coefficients = pseudoinverse @ response
    residual_variance = np.square(response - design @ coefficients).sum() / max(len(response) - 3, 1)
    return VarianceCurve(coefficients, np.sqrt(residual_variance * np.square(pseudoinverse).sum(axis=1)))


def fit_convex_curve(mean: np.ndarray, variance: np.ndarray) -> VarianceCurve:
    """Fit the curve, excluding genes below an increasing mean until the quadratic coefficient is non-negative."""
    curve = fit_curve(mean, variance)
    for log_threshold in np.arange(-7.5, -0.5, 0.5):
        is_above = mean > 2**log_threshold
        if curve.coefficients[2] >= 0 or is_above.sum() < _MIN_GENES:
            break
        curve = fit_curve(mean[is_above], variance[is_above])
    return curve


def fit_baseline(mean: np.ndarray, variance: np.ndarray) -> VarianceCurve:
    """Fit the curve to the least variable 5% of genes in each expression bin, which estimates technical noise."""
    is_usable = (mean > 0) & (variance > 0)
    mean, variance = mean[is_usable], variance[is_usable]
    log_mean, log_variance = np.log2(mean), np.log2(variance)
    # A low quantile is meaningful only with several genes per bin.
    n_bins = np.clip(len(mean) // 5, 1, _BASELINE_BINS)
    bins = np.searchsorted(np.quantile(log_mean, np.linspace(0, 1, n_bins + 1)), log_mean)
    is_low_variance = np.zeros(len(mean), dtype=bool)
    for in_bin in (bins == bin_index for bin_index in np.unique(bins[bins > 0])):
        is_low_variance[in_bin] = log_variance[in_bin] < np.quantile(log_variance[in_bin], _BASELINE_QUANTILE)
    if is_low_variance.sum() < _MIN_GENES:
        return fit_curve(mean, variance)
    return fit_curve(mean[is_low_variance], variance[is_low_variance])
