"""Uncertainty of the decision boundary between each pair of types, from held-out probabilities of labelled cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cellplasticity.lazy_modules import special
from cellplasticity.models.levels import encode_parent_types, sum_by_parent
from cellplasticity.numerics.groups import encode_one_hot

# Prior standard deviations of a boundary's shift (in log odds) and of its relative change in slope.
_PRIOR_SHIFT, _PRIOR_STEEPNESS = 1.5, 0.4
# Two types are separable if their mean log odds differ by this many standard deviations and standard errors.
# A pair in which either type has fewer than `_MIN_CELLS` cells is assumed to be separable.
_MIN_SEPARATION, _MIN_STANDARD_ERRORS, _MIN_CELLS = 0.5, 2.5, 5
# Noise is estimated from cells within these log odds. Each pair is shrunk to the mean by this many pseudo-cells.
_NEAR_LOG_ODDS, _PRIOR_CELLS = 2.5, 10
_MAX_LOG_ODDS = 30.0


@dataclass(frozen=True)
class Boundaries:
    """Error model of the pairwise log odds. Matrices are types × types.

    If the model were refitted, the log odds d of the row's type against the column's would be d + shift + slope × d,
    where shift and slope are random with zero mean.
    """

    # 3 × types × types: the variance of shift, the covariance of shift and slope, and the variance of slope.
    errors: np.ndarray
    separable: np.ndarray
    # The sampling variance of d between two measurements of a cell with `typical_n_detected` genes. It scales with
    # the number of detected genes to the power `depth_exponent`. None if the model was not trained on counts.
    noise: np.ndarray | None = None
    typical_n_detected: float = 1.0
    depth_exponent: float = 0.0

    @classmethod
    def fit(cls, probabilities: np.ndarray, labels: np.ndarray) -> Self:
        """Estimate `errors` and `separable` from held-out `probabilities` (cells × types) and type codes `labels`."""
        n_types, log_probabilities = probabilities.shape[1], _compute_safe_log(probabilities)
        label_log_probabilities = log_probabilities[np.arange(len(labels)), labels][:, None]
        log_odds = np.clip(label_log_probabilities - log_probabilities, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        type_indicator = encode_one_hot(labels, n_types).T
        fisher_weights = special.expit(log_odds) * special.expit(-log_odds)
        constant, linear, quadratic = (type_indicator @ (fisher_weights * log_odds**power) for power in range(3))
        constant, linear = constant + constant.T + _PRIOR_SHIFT**-2, linear - linear.T
        quadratic = quadratic + quadratic.T + _PRIOR_STEEPNESS**-2
        errors = np.array([quadratic, -linear, constant]) / (constant * quadratic - linear**2)

        sizes = np.bincount(labels, minlength=n_types)[:, None]
        safe_sizes = np.maximum(sizes, 1)
        # Without compression, a few cells of a third type would inflate the variances and hide the separation.
        compressed_odds = np.arcsinh(log_odds)
        means = type_indicator @ compressed_odds / safe_sizes
        variances = np.maximum(type_indicator @ compressed_odds**2 / safe_sizes - means**2, 0)
        separation = (means + means.T) / np.sqrt((variances + variances.T) / 2 + 1e-12)
        min_separation = np.maximum(_MIN_SEPARATION, _MIN_STANDARD_ERRORS * np.sqrt(1 / safe_sizes + 1 / safe_sizes.T))
        return cls(errors.astype(np.float32), (separation > min_separation) | (np.minimum(sizes, sizes.T) < _MIN_CELLS))

    def with_noise(self, first_half: np.ndarray, second_half: np.ndarray, detected: np.ndarray) -> Self:
        """Return a copy with the sampling noise estimated.

        `first_half` and `second_half` are the probabilities from two disjoint halves of each cell's molecules.
        `detected` is the number of genes detected in the first half.
        """
        cells, n_types = np.arange(len(first_half)), first_half.shape[1]
        a, b = np.argsort(-first_half, axis=1)[:, :2].T
        odds, repeat_odds = (
            _compute_safe_log(half[cells, a]) - _compute_safe_log(half[cells, b]) for half in (first_half, second_half)
        )
        is_near = odds <= max(_NEAR_LOG_ODDS, np.quantile(odds, 0.03))
        squared_differences = (repeat_odds - odds)[is_near].astype(float) ** 2
        log_detected = np.log(np.maximum(detected[is_near], 1))
        relative_depth = log_detected - log_detected.mean()
        slope = relative_depth @ squared_differences / (squared_differences.mean() + 1e-12)
        depth_exponent = float(np.clip(slope / (relative_depth @ relative_depth + 10), -1, 0))
        squared_differences /= np.exp(depth_exponent * relative_depth)
        pair_codes = (a * n_types + b)[is_near]
        sums, counts = (
            np.bincount(pair_codes, weights, n_types**2).reshape(n_types, -1) for weights in (squared_differences, None)
        )
        noise = (sums + sums.T + _PRIOR_CELLS * squared_differences.mean()) / (counts + counts.T + _PRIOR_CELLS)
        return replace(
            self,
            noise=noise.astype(np.float32),
            typical_n_detected=float(np.exp(log_detected.mean())),
            depth_exponent=depth_exponent,
        )

    def compute_model_variance(
        self, a: np.ndarray | int, b: np.ndarray | int, log_odds: np.ndarray | float
    ) -> np.ndarray:
        """Return the variance, due to fitting, of `log_odds` of type `a` against type `b`."""
        shift_variance, covariance, slope_variance = self.errors[:, a, b]
        return shift_variance + 2 * covariance * log_odds + slope_variance * log_odds**2

    def compute_resampling_std(
        self, a: np.ndarray, b: np.ndarray, log_odds: np.ndarray, detected: np.ndarray
    ) -> np.ndarray:
        """Return the standard deviation of each cell's `log_odds` if it were measured again and the model refitted."""
        assert self.noise is not None
        depth_factor = (np.maximum(detected, 1) / self.typical_n_detected) ** self.depth_exponent
        model_variance = self.compute_model_variance(a, b, np.clip(log_odds, -_NEAR_LOG_ODDS, _NEAR_LOG_ODDS))
        return np.sqrt(self.noise[a, b] * depth_factor + model_variance)


def fit_boundaries_by_level(
    probabilities: np.ndarray, labels: np.ndarray, levels: Iterable[Sequence[str]]
) -> list[Boundaries]:
    """Return the boundaries of the finest types, then those of each of `levels`, which list each type's parent."""
    coarse_boundaries = [
        Boundaries.fit(sum_by_parent(probabilities, parents), parents[labels])
        for _, parents in map(encode_parent_types, levels)
    ]
    return [Boundaries.fit(probabilities, labels), *coarse_boundaries]


def _compute_safe_log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.float32(1e-37)))
