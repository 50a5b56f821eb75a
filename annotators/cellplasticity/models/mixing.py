"""The share of a cell's RNA that comes from a second type.

Multinomial scores are linear in the counts, so a cell's position between two types' typical scores is its share. The
scores are weighted to suppress the directions in which pure cells vary, and the remaining scatter gives the evidence.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from cellplasticity.models.deterministic_matmul import multiply_rowwise
from cellplasticity.numerics.groups import rank_within_groups, split_rows_by_group

# The prior probability that a cell is mixed, with a share that is uniform over `_SHARE_RANGE`.
MIXED_PRIOR, _SHARE_RANGE = 0.1, (0.05, 0.95)
# A cell is called mixed above this posterior probability and this share.
_MIN_MIXED_PROBABILITY, _MIN_MIXED_SHARE = 0.8, 0.1
# Pure cells scatter as Student's t.
DEGREES_OF_FREEDOM = 6
_MIN_SPREAD, _PRIOR_CELLS, _N_NEIGHBOURS, _RIDGE = 0.02, 10, 3, 0.02
# A spread is read from the tail towards the other type. Beyond `_MAX_SKEW` times the opposite tail, it holds mixtures.
_TAIL_QUANTILE, _TAIL_DEVIATIONS, _MAX_SKEW = 0.9, 1.28, 1.4
# Below these odds for a mixture, the reported share shrinks towards zero.
_UNSHRUNK_ODDS = 3.0
# Training cells above this share are excluded from the pure cells, for up to this many iterations.
_MAX_PURE_SHARE, _MAX_ITERATIONS = 0.25, 3


class Mixture(NamedTuple):
    """Each cell's two types, the smaller of its two shares, and the log likelihood ratio of mixed against pure."""

    first: np.ndarray
    second: np.ndarray
    estimate: np.ndarray
    evidence: np.ndarray

    @classmethod
    def make_missing(cls, n_cells: int) -> Self:
        return cls(*np.full((2, n_cells), -1, np.int16), *np.full((2, n_cells), np.nan, np.float32))

    def with_first_type(self, top_types: np.ndarray) -> Self:
        """Return the mixture with `top_types` first, which can differ from `first` under another prior."""
        return self._replace(first=top_types, second=np.where(self.second == top_types, self.first, self.second))

    @property
    def probability(self) -> np.ndarray:
        """The posterior probability that each cell is mixed."""
        return special.expit(self.evidence + np.float32(special.logit(MIXED_PRIOR)))

    @property
    def share(self) -> np.ndarray:
        """`estimate`, shrunk towards zero where the evidence is weak."""
        return self.estimate * np.minimum(np.exp(np.minimum(self.evidence, 9)) / _UNSHRUNK_ODDS, 1) ** 2

    @property
    def is_mixed(self) -> np.ndarray:
        return (self.probability > _MIN_MIXED_PROBABILITY) & (self.estimate >= _MIN_MIXED_SHARE)


@dataclass(frozen=True)
class Mixing:
    """In a cell of type a, the share of type b is `weights[a, b]` · its scores for that pair - `centres[a, b]`."""

    # Types × types: each type's mean marker scores.
    markers: np.ndarray
    # For each type, the other types with the highest likelihoods in its cells.
    neighbours: np.ndarray
    weights: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray
    # Each type's median log number of detected genes, and the slope of the log spread on it.
    depths: np.ndarray
    trend: float

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray, detected: np.ndarray, default: Mixing | None = None) -> Self:
        """Fit to held-out `scores`: a log likelihood for each type, and then a marker score for each type.

        Labelled cells can be mixtures themselves, so only `find_pure_cells` are used. A type that is absent from
        `labels` takes its values from `default`.
        """
        is_pure = np.ones(len(labels), bool)
        for _ in range(_MAX_ITERATIONS):
            mixing = cls._fit_pure_cells(scores[is_pure], labels[is_pure], detected[is_pure], default)
            was_pure, is_pure = is_pure, mixing.find_pure_cells(scores, labels, detected)
            if (was_pure == is_pure).all():
                return mixing
        return cls._fit_pure_cells(scores[is_pure], labels[is_pure], detected[is_pure], default)

    @classmethod
    def _fit_pure_cells(
        cls, scores: np.ndarray, labels: np.ndarray, detected: np.ndarray, default: Mixing | None
    ) -> Self:
        n_types, order = scores.shape[1] // 2, np.argsort(labels, kind="stable")
        residuals, log_detected = scores[order].astype(float), np.log(np.maximum(detected[order], 1))
        sizes, all_types = np.bincount(labels, minlength=n_types), np.arange(n_types)
        members, is_absent = [slice(*bounds) for bounds in pairwise([0, *sizes.cumsum()])], sizes == 0
        means = np.array([residuals[rows].sum(axis=0) for rows in members]) / np.maximum(sizes, 1)[:, None]
        for rows, mean in zip(members, means, strict=True):
            residuals[rows] -= mean
        if default:
            neighbours, means[is_absent, n_types:] = default.neighbours, default.markers[is_absent]
            weights, centres, spreads, depths = map(
                np.copy, (default.weights, default.centres, default.spreads, default.depths)
            )
        else:
            ranked_types = np.argsort(np.where(np.eye(n_types), np.inf, -means[:, :n_types]), axis=1, kind="stable")
            neighbours, depths = ranked_types[:, : min(_N_NEIGHBOURS, n_types - 1)], np.zeros(n_types)
            weights = np.zeros((n_types, n_types, 2 * neighbours.shape[1] + 4), np.float32)
            centres, spreads = np.zeros((2, n_types, n_types), np.float32)
        pooled_covariance, log_scatter = residuals.T @ residuals / len(labels), np.zeros(len(labels))
        for a in np.flatnonzero(~is_absent):
            rows, size = members[a], sizes[a]
            depths[a] = np.median(log_detected[rows])
            columns = _get_score_columns(neighbours, np.full(n_types, a), all_types)
            covariance = _compute_pair_covariances(residuals[rows], pooled_covariance, columns)
            differences = means[all_types[:, None], columns] - means[a, columns]
            discriminants = np.linalg.solve(covariance, differences[:, :, None])[:, :, 0]
            discriminants /= np.maximum((discriminants * differences).sum(axis=1, keepdims=True), 1e-12)
            discriminants[is_absent] = weights[a, is_absent]
            weights[a] = discriminants
            # Types × cells, less the share of the type's mean cell.
            shares = _sum_pair_scores(residuals[rows], columns, discriminants).T.copy()
            lower, median, upper = _compute_row_quantiles(shares, [1 - _TAIL_QUANTILE, 0.5, _TAIL_QUANTILE])
            centres[a] = median + np.vecdot(means[a, columns], discriminants)
            observed_spreads = np.minimum(upper - median, _MAX_SKEW * (median - lower)) / _TAIL_DEVIATIONS
            expected_variances = np.vecdot(discriminants, np.matvec(covariance, discriminants))
            variance_sums = size * observed_spreads**2 + _PRIOR_CELLS * expected_variances
            spreads[a] = np.sqrt(variance_sums / max(size, _PRIOR_CELLS))
            log_scatter[rows] = np.log(1 / (n_types * (spreads[a] + 1e-9)) @ np.abs(shares - median[:, None]) + 0.05)
        relative_depths = log_detected - depths[labels[order]]
        trend = relative_depths @ (log_scatter - log_scatter.mean()) / (relative_depths @ relative_depths + 1)
        return cls(means[:, n_types:], neighbours, weights, centres, spreads, depths, float(np.clip(trend, -1, 0)))

    def find_pure_cells(self, scores: np.ndarray, labels: np.ndarray, detected: np.ndarray) -> np.ndarray:
        """Return the mask of the cells that are not clearly mixed. It includes at least half of each type."""
        shares = self.estimate_mixture(scores, labels, detected).share
        order, ranks = np.argsort(shares, kind="stable"), np.empty_like(labels)
        ranks[order] = rank_within_groups(labels[order])
        return (shares < _MAX_PURE_SHARE) | (ranks <= np.bincount(labels)[labels] / 2)

    def estimate_mixture(
        self, scores: np.ndarray, first: np.ndarray, detected: np.ndarray, second: np.ndarray | None = None
    ) -> Mixture:
        """Estimate each cell's mixture of the types `first` and `second`.

        Where `second` is None or -1, it is the type whose share is largest relative to its spread.
        """
        n_types, log_detected = len(self.centres), np.log(np.maximum(detected, 1))

        def estimate_share(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return the share of `b` in cells taken to be of `a`, and its spread in pure cells."""
            pair_scores = np.take_along_axis(scores, _get_score_columns(self.neighbours, a, b), axis=1)
            spread = self.spreads[a, b] * np.exp(self.trend * (log_detected - self.depths[a]))
            return (pair_scores * self.weights[a, b]).sum(axis=1) - self.centres[a, b], np.hypot(spread, _MIN_SPREAD)

        default_second = self._find_second_types(scores, first)
        second = default_second if second is None else np.where(second < 0, default_second, second)
        share, first_spread = estimate_share(first, second)
        reverse_share, second_spread = estimate_share(second, first)
        pure_density = compute_student_density(share, first_spread)
        pure_density += compute_student_density(reverse_share, second_spread)
        spread = first_spread + np.clip(share, 0, 1) * (second_spread - first_spread)
        lower, upper = (special.ndtr((bound - share) / spread) for bound in _SHARE_RANGE)
        evidence = np.log(((upper - lower) / np.ptp(_SHARE_RANGE) + 1e-30) / (pure_density + 1e-30))
        # Each type's marker score beyond the other's background. A batch effect shrinks both, but not their ratio.
        first_level, second_level = (
            np.maximum(scores[np.arange(len(a)), n_types + a] - self.markers[b, a], 0)
            / np.maximum(self.markers[a, a] - self.markers[b, a], 1e-6)
            for a, b in ((first, second), (second, first))
        )
        ratio = second_level / np.maximum(first_level + second_level, 1e-6)
        return Mixture(first, second, np.minimum(ratio, 1 - ratio).astype(np.float32), evidence.astype(np.float32))

    def _find_second_types(self, scores: np.ndarray, first: np.ndarray) -> np.ndarray:
        all_types, second = np.arange(len(self.centres)), np.empty_like(first)
        for a, rows in enumerate(split_rows_by_group(first)):
            if len(rows):
                columns = _get_score_columns(self.neighbours, np.full_like(all_types, a), all_types)
                shares = _sum_pair_scores(scores[rows], columns, self.weights[a]) - self.centres[a]
                z_scores = np.minimum(shares, 1) / np.hypot(self.spreads[a], _MIN_SPREAD)
                second[rows] = np.where(all_types == a, -np.inf, z_scores).argmax(axis=1)
        return second


def _get_score_columns(neighbours: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return, for each pair, the columns of both kinds of score for `a`, `b` and the neighbours of `a`."""
    types = np.column_stack([a, b, neighbours[a]])
    return np.hstack([types, types + len(neighbours)])


def _list_varying_positions(columns: np.ndarray) -> list[int]:
    """Return the two positions in a row of `_get_score_columns` that belong to `b`. The others depend on `a` alone."""
    return [1, 1 + columns.shape[1] // 2]


def _sum_pair_scores(scores: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `(scores[:, columns] * weights).sum(axis=2)`, for the `columns` of one type's pairs with every type."""
    scores, weights = scores.astype(np.float32, copy=False), weights.T.astype(np.float32, order="C")
    fixed = np.delete(np.arange(len(weights)), varying := _list_varying_positions(columns))
    sums = multiply_rowwise(scores.take(columns[0, fixed], axis=1), weights[fixed])
    for position, half in zip(varying, np.hsplit(scores, 2), strict=True):
        sums += half * weights[position]
    return sums


def _compute_pair_covariances(residuals: np.ndarray, pooled: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the regularised covariance of one type's `residuals` on the `columns` of each of its pairs."""
    first, second = _list_varying_positions(columns)
    # Only the products that a pair reads are computed: a number that is linear in the types.
    covariance = (residuals[:, columns[0]].T @ residuals)[:, columns].swapaxes(0, 1)
    covariance[:, [first, second]] = covariance[:, :, [first, second]].mT
    halves = list(zip((first, second), np.hsplit(residuals, 2), strict=True))
    for (row, left), (column, right) in combinations_with_replacement(halves, 2):
        covariance[:, row, column] = covariance[:, column, row] = np.einsum("ib,ib->b", left, right)
    covariance += _PRIOR_CELLS * pooled.take(columns[:, :, None] * len(pooled) + columns[:, None])
    covariance /= len(residuals) + _PRIOR_CELLS
    return covariance + np.eye(columns.shape[1]) * (_RIDGE * covariance + 1e-9)


def _compute_row_quantiles(values: np.ndarray, quantiles: list[float]) -> np.ndarray:
    """Return `np.quantile(values, quantiles, axis=1)`. A vectorised sort is several times faster than its selection."""
    fractions, indices = np.modf(np.multiply(quantiles, values.shape[1] - 1))
    lower, upper = np.sort(values).take(indices.astype(int)[:, None] + np.arange(2), axis=1, mode="clip").T
    return lower + fractions[:, None] * (upper - lower)


def compute_student_density(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    height = 1 / (np.sqrt(DEGREES_OF_FREEDOM) * special.beta(0.5, DEGREES_OF_FREEDOM / 2) * scale)
    return height * (1 + (values / scale) ** 2 / DEGREES_OF_FREEDOM) ** (-(DEGREES_OF_FREEDOM + 1) / 2)
