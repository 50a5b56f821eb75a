"""A term's effect on a rate, adjusted for strata and covariates, and tested over replicates.

The estimate is the term's least-squares coefficient, with all other coefficients free in each stratum. For two
conditions without covariates, that is the Mantel-Haenszel difference, and the test is Cochran-Mantel-Haenszel's.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.lazy_modules import special
from cellplasticity.numerics.stats import divide_or_nan

# The maximum degrees of freedom that a rate's dispersion borrows from the other rates, for each of its own.
_MAX_BORROWED_DF_RATIO = 1.5
_MIN_INFORMATIVE_EVENTS = 10
_TOLERANCE = 1e-8


class RateEstimates(NamedTuple):
    """The result of `RateModel.estimate_rates`. Each field is rates × measures."""

    difference: np.ndarray
    # The mean of the two sides' standardised rates.
    midpoint: np.ndarray
    # The sampling variance of the difference under the null, and the continuity correction for a binary measure.
    variance: np.ndarray
    continuity: np.ndarray
    n_events: np.ndarray
    # Pearson's statistic between replicates, its degrees of freedom, and the penalty for unequal replicate weights.
    pearson: np.ndarray
    df: np.ndarray
    imbalance: np.ndarray


# The fields of `RateEstimates` for a rate whose observations say nothing about the term.
_NO_ESTIMATE = (np.nan, np.nan, np.nan, np.nan, 0, 0, 0, 0)


class RateTests(NamedTuple):
    """The result of `compare_rates`. Each field is rates × measures. The interval is at 95%."""

    condition: np.ndarray
    control: np.ndarray
    difference: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    p_value: np.ndarray
    variance: np.ndarray
    # The residual degrees of freedom between replicates. Where there are none, the test is over cells.
    df: np.ndarray


class _Groups:
    """A partition of items by their integer `keys`. Groups are in ascending order of key."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys, self.codes = np.unique(keys, return_inverse=True)
        entries = np.ones(len(keys)), self.codes, np.arange(len(keys) + 1)
        self._indicator = sparse.csc_matrix(entries, (len(self.keys), len(keys)))

    def sum_items(self, values: np.ndarray) -> np.ndarray:
        """Return the sums of the items × columns `values` as groups × columns."""
        return self._indicator @ values

    def broadcast_sums(self, values: np.ndarray) -> np.ndarray:
        """Return, for each item, the sum of `values` over its group."""
        return self.sum_items(values).take(self.codes, axis=0)

    def subtract_means(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return values - (self.sum_items(weights * values) / self.sum_items(weights)).take(self.codes, axis=0)

    def orthonormalise_columns(self, columns: np.ndarray) -> np.ndarray:
        """Apply Gram-Schmidt within each group. A column that the earlier ones span becomes zero."""
        basis = columns.copy()
        for index in range(basis.shape[1]):
            vector, later_columns = basis[:, index : index + 1], basis[:, index + 1 :]
            squared_norms = self.broadcast_sums(vector**2)
            vector /= np.sqrt(np.where(squared_norms > _TOLERANCE, squared_norms, np.inf))
            later_columns -= vector * self.broadcast_sums(vector * later_columns)
        return basis


class RateModel:
    """A design `matrix` over replicates, with the term last. Replicates of one block (a donor) share an intercept."""

    def __init__(self, matrix: np.ndarray, blocks: np.ndarray | None = None) -> None:
        self._blocks = np.zeros(len(matrix), np.intp) if blocks is None else blocks
        centred = _Groups(self._blocks).subtract_means(matrix, np.ones((len(matrix), 1)))
        covariates = centred[:, :-1][:, np.abs(centred[:, :-1]).max(axis=0) > _TOLERANCE]
        self._matrix = np.column_stack([covariates, centred[:, -1]])
        # What moving one event between the term's extremes adds to the score. It is 1 for two conditions.
        self._event_size = np.ptp(centred[:, -1] - covariates @ np.linalg.lstsq(covariates, centred[:, -1])[0])

    def estimate_rates(
        self, rate_indices: np.ndarray, n_rates: int, replicates: np.ndarray, strata: np.ndarray, measures: np.ndarray
    ) -> RateEstimates:
        """Estimate the term for each of `n_rates` independent rates, on each column of the observations × `measures`.

        `rate_indices`, `replicates` and `strata` hold a non-negative code for each observation.
        """
        n_replicates, n_strata = len(self._matrix), int(strata.max(initial=0)) + 1
        # A unit is a combination of rate, stratum and replicate that has observations. Arrays are units × columns.
        units = _Groups((rate_indices * n_strata + strata) * n_replicates + replicates)
        trials, events, squares = map(units.sum_items, (np.ones((len(measures), 1)), measures, measures**2))
        strata, replicates = np.divmod(units.keys, n_replicates)
        by_stratum, by_block = _Groups(strata), _Groups(strata * n_replicates + self._blocks[replicates])
        by_rate, by_replicate = _Groups(strata // n_strata), _Groups(strata // n_strata * n_replicates + replicates)

        weights, rates = np.sqrt(trials), events / trials
        design = weights * by_block.subtract_means(self._matrix[replicates], trials)
        basis = by_stratum.orthonormalise_columns(design)
        effect = basis[:, -1:] * by_stratum.broadcast_sums(basis[:, -1:] * design[:, -1:])
        is_informative = by_stratum.broadcast_sums(effect**2) > 0
        information, scores = by_rate.sum_items(effect**2), weights * effect

        block_trials, block_events, block_squares = map(by_block.sum_items, (trials, events, squares))
        event_variance = np.maximum(block_squares - block_events**2 / block_trials, 0) / np.maximum(block_trials - 1, 1)
        event_variance = event_variance.take(by_block.codes, axis=0)
        # The lower bound gives a rate with no events the interval of the rule of three.
        score_variance = np.maximum(by_rate.sum_items(effect**2 * event_variance), self._event_size**2 / 2)

        residuals = weights * by_block.subtract_means(rates, trials)
        for vector in basis.T[:, :, None]:
            residuals -= vector * by_stratum.broadcast_sums(vector * residuals)
        leverage = trials / block_trials[by_block.codes] + (basis**2).sum(axis=1, keepdims=True)
        free_trials = trials * (1 - leverage) * is_informative

        # These arrays have a row for each combination of rate and replicate.
        pearson_terms = by_replicate.sum_items(weights * is_informative * residuals) ** 2
        pearson_terms /= np.maximum(by_replicate.sum_items(free_trials * event_variance), 0.25)
        sizes, is_free = (
            by_replicate.sum_items(trials * is_informative),
            by_replicate.sum_items(free_trials) > _TOLERANCE,
        )
        sum_replicates = _Groups(by_replicate.keys // n_replicates).sum_items
        df = self._count_residual_df(by_replicate.keys[sizes[:, 0] > 0], n_rates)[by_rate.keys, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            mean_size = sum_replicates(sizes) / sum_replicates(sizes > 0)
            estimates = RateEstimates(
                difference=by_rate.sum_items(scores * rates) / information,
                midpoint=by_rate.sum_items(np.abs(scores) * rates) / by_rate.sum_items(np.abs(scores)),
                variance=score_variance / information**2,
                continuity=self._event_size / 2 / information,
                n_events=by_rate.sum_items(np.abs(events)),
                pearson=sum_replicates(pearson_terms) * df / np.maximum(sum_replicates(is_free), 1),
                df=df,
                imbalance=sum_replicates(by_replicate.sum_items(scores) ** 2) / (mean_size * information),
            )
        fields = np.tile(np.array(_NO_ESTIMATE)[:, None, None], (n_rates, measures.shape[1]))
        has_estimate = information[:, 0] > 0
        fields[:, by_rate.keys[has_estimate]] = np.array(np.broadcast_arrays(*estimates))[:, has_estimate]
        return RateEstimates(*fields)

    def _count_residual_df(self, keys: np.ndarray, n_rates: int) -> np.ndarray:
        """Return each rate's replicates less the rank of their design. `keys` encode the (rate, replicate) present."""
        rate_indices, replicates = np.divmod(keys, len(self._matrix))
        by_block, ones = _Groups(keys - replicates + self._blocks[replicates]), np.ones((len(keys), 1))
        basis = _Groups(rate_indices).orthonormalise_columns(by_block.subtract_means(self._matrix[replicates], ones))
        leverage = 1 / by_block.broadcast_sums(ones)[:, 0] + (basis**2).sum(axis=1)
        return np.bincount(rate_indices, 1 - leverage, n_rates).round().astype(int)


def compare_rates(rates: RateEstimates, is_binary: bool | np.ndarray = True) -> RateTests:
    """Test the difference in each measure of each of `rates`. The measures `is_binary` get a continuity correction.

    With replicates, the variance is multiplied by their dispersion, which is at least 1 and is shrunk towards that of
    the other rates. Only the excess over sampling variance is estimated from replicates, so it determines the degrees
    of freedom of the t distribution (Satterthwaite).
    """
    df, pearson = rates.df, rates.pearson
    is_informative = (rates.n_events >= _MIN_INFORMATIVE_EVENTS) & (df > 0)
    others_df = (df * is_informative).sum(axis=0) - df * is_informative
    others_pearson = (pearson * is_informative).sum(axis=0) - pearson * is_informative
    others_dispersion = np.nan_to_num(divide_or_nan(others_pearson, others_df))
    borrowed_df = np.minimum(others_df / 2, _MAX_BORROWED_DF_RATIO * df)
    dispersion = np.fmax(divide_or_nan(pearson + borrowed_df * others_dispersion, df + borrowed_df), 1)
    # An informative rate's dispersion is never shrunk downwards.
    dispersion = np.fmax(dispersion, np.where(is_informative, divide_or_nan(pearson, df), 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        satterthwaite = df * (dispersion / (dispersion - 1)) ** 2
    t_df = np.where(df > 0, np.minimum(satterthwaite, np.maximum(df + borrowed_df, 2 * df)), 1e9)

    variance = rates.variance * (1 + (dispersion - 1) * rates.imbalance)
    difference, continuity = rates.difference, rates.continuity * is_binary
    half_width = special.stdtrit(t_df, 0.975) * np.sqrt(variance) + continuity
    statistic = np.maximum(np.abs(difference) - continuity, 0) / np.sqrt(variance)
    # Adjustment for covariates extrapolates, which must not make a rate negative.
    midpoint = np.maximum(rates.midpoint, np.abs(difference) / 2)
    return RateTests(
        condition=midpoint + difference / 2,
        control=midpoint - difference / 2,
        difference=difference,
        ci_low=difference - half_width,
        ci_high=difference + half_width,
        p_value=2 * special.stdtr(t_df, -statistic),
        variance=variance,
        df=df,
    )
