"""Moderated t-tests of log values, in which an outlying sample inflates the variance and not the significance."""

import numpy as np
from scipy import special

from cellplasticity.numerics.count_model.prior import VariancePrior, estimate_robust_prior
from cellplasticity.numerics.count_model.quasi_likelihood import MIN_P_VALUE, CountTestResult, QuasiLikelihoodModel
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.linear_model import orthonormalise_columns

_PRIOR_COUNT = 2
# The prior degrees of freedom are uncertain with few samples, so they are capped at 2 × residual_df², or at this value
# if it is larger.
_MIN_PRIOR_DF_CAP = 6
# Permutations that correlate more strongly with the real labels are discarded, since they would retain real effects.
_N_PERMUTATIONS, _MAX_LABEL_CORRELATION = 100, 0.45
# The null's tail is estimated from its `_TAIL_SIZE` most extreme values, without the first few, which are noisy.
_TAIL_SIZE, _N_SKIPPED_EXTREMES = 2000, 5


class _ModeratedLinearModel:
    """The residuals of samples × columns `values`, and their variances under a prior that follows `abundance`.

    If `robust`, columns with outlying variances get fewer prior degrees of freedom and are shrunk less.
    """

    def __init__(self, values: np.ndarray, design: np.ndarray, abundance: np.ndarray, robust: bool = True) -> None:
        basis = orthonormalise_columns(design)[0]
        residuals, residual_df = values - basis @ (basis.T @ values), len(design) - basis.shape[1]
        squares, is_variable = np.einsum("sg,sg->g", residuals, residuals), np.ptp(values, axis=0) > 0
        variances, prior = squares / residual_df, VariancePrior(*np.zeros((2, len(squares))))
        if is_variable.sum() >= 3 and np.median(variances[is_variable]) > 1e-12:
            prior = estimate_robust_prior(variances, is_variable * float(residual_df), abundance)
        max_prior_df = min(prior.df.max(), max(_MIN_PRIOR_DF_CAP, 2 * residual_df**2))
        prior_df = prior.df if robust else np.full(len(squares), max_prior_df)
        self.values, self.residuals = values, residuals.astype(np.float32, order="C")
        self.posterior_squares, self.posterior_df = squares + prior_df * prior.scale, residual_df + prior_df
        deviations = np.sqrt(np.maximum(self.posterior_squares / self.posterior_df, 1e-24))
        self._deviations = np.where(is_variable, deviations, np.nan)
        self._total_df = np.minimum(self.posterior_df, residual_df * max(is_variable.sum(), 1))

    def test_effect(self, effect: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (coefficient, t, p_value) of a design column, whose part orthogonal to the others has `direction`."""
        samples = np.flatnonzero(direction)
        projections = direction[samples] @ self.values[samples]
        t = projections / self._deviations
        return projections / (direction @ effect), t, 2 * special.stdtr(self._total_df, -np.abs(t))


class LimmaTrendModel:
    """The limma-trend fit (Law et al. 2014) of genes × samples `counts`, which all terms of one design share."""

    def __init__(self, counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> None:
        log_counts = np.log2(counts * (np.exp(np.log(sizes).mean()) / sizes) + _PRIOR_COUNT, order="F").T
        self._fit = _ModeratedLinearModel(log_counts, design, log_counts.mean(axis=0), robust=False)
        sample_indices = np.tile(np.arange(len(design)), (_N_PERMUTATIONS, 1))
        self._permutations = np.random.default_rng(0).permuted(sample_indices, axis=1)

    def test_last_coefficient(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each gene's (log₂ fold change, p-value). `design` spans the same space as the model's.

        Genes expressed in only some patients give heavier tails than the t distribution. Each p-value is therefore
        raised to at least the empirical one from permutations of the sample labels, pooled over genes.
        """
        effect, basis = design[:, -1], orthonormalise_columns(design)[0]
        log_fc, _, p_values = self._fit.test_effect(effect, basis[:, -1])
        p_values = np.maximum(np.nan_to_num(p_values, nan=1), MIN_P_VALUE)
        null_p_values, n_null = self._compute_permutation_tail(effect, basis, log_fc * (basis[:, -1] @ effect))
        if len(null_p_values) > _N_SKIPPED_EXTREMES:
            inflation = np.arange(1, len(null_p_values) + 1) / n_null / null_p_values
            knots = np.log(null_p_values[_N_SKIPPED_EXTREMES:])
            p_values *= np.maximum(np.interp(np.log(p_values), knots, inflation[_N_SKIPPED_EXTREMES:], right=1), 1)
        return log_fc, np.minimum(p_values, 1)

    def _compute_permutation_tail(
        self, effect: np.ndarray, basis: np.ndarray, projections: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """Return the smallest p-values under permutations of `effect`, and the count of all tests.

        `basis` is the design's, and `projections` are those of the values on its last column.
        """
        effects = np.array(list({row.tobytes(): row for row in effect[self._permutations]}.values()))
        lengths = np.linalg.norm(effects - effects @ basis[:, :-1] @ basis[:, :-1].T, axis=1)
        effects = effects[lengths > 1e-6] / lengths[lengths > 1e-6, None]
        is_retained = np.abs(correlations := effects @ basis[:, -1]) < _MAX_LABEL_CORRELATION
        null_squares, df = np.maximum(self._fit.posterior_squares + projections**2, 1e-12), self._fit.posterior_df[0]
        fractions = np.empty((is_retained.sum(), len(projections)), np.float32)
        arrays = effects[is_retained], correlations[is_retained], self._fit.residuals, projections, 1 / null_squares
        _compute_explained_fractions(fractions, *(np.ascontiguousarray(array, np.float32) for array in arrays))
        tail = _select_largest(fractions.ravel(), min(_TAIL_SIZE, fractions.size // 20)).astype(float)
        p_values = 2 * special.stdtr(df, -np.sqrt(df * tail / np.maximum(1 - tail, 1e-12)))
        return np.maximum(p_values, MIN_P_VALUE), fractions.size


class ConservativeCountModel(QuasiLikelihoodModel):
    """The quasi-likelihood test, which reports the larger of its p-value and that of `LimmaTrendModel`.

    Variation between patients has heavier tails than a negative binomial, and few samples estimate it poorly.
    """

    def __init__(self, counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> None:
        super().__init__(counts, design, sizes)
        self._limma = LimmaTrendModel(counts, design, sizes)

    def test_last_coefficient(self, design: np.ndarray) -> CountTestResult:
        result = super().test_last_coefficient(design)
        return result._replace(p_value=np.maximum(result.p_value, self._limma.test_last_coefficient(design)[1]))


def run_moderated_t_test(values: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (coefficient, t, p_value) of the last column of `design` for each column of `values` (Smyth 2004)."""
    fit = _ModeratedLinearModel(values, design, np.zeros(values.shape[1]))
    return fit.test_effect(design[:, -1], orthonormalise_columns(design)[0][:, -1])


def run_limma_trend_test(counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each gene's (log₂ fold change, p-value) for the last coefficient of `design`, by `LimmaTrendModel`."""
    return LimmaTrendModel(counts, design, sizes).test_last_coefficient(design)


def run_conservative_count_test(counts: np.ndarray, design: np.ndarray, sizes: np.ndarray) -> CountTestResult:
    """Test for each gene whether the last coefficient of `design` is zero, by `ConservativeCountModel`."""
    return ConservativeCountModel(counts, design, sizes).test_last_coefficient(design)


def _select_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` largest of `values`, descending. `count` is at most a tenth of their number."""
    if not count:
        return values[:0]
    lower_bound = np.partition(values[: len(values) // 10], -count)[-count]
    return np.sort(values.compress(values >= lower_bound))[::-1][:count]


@compile_kernel()
def _compute_explained_fractions(
    fractions: np.ndarray,
    effects: np.ndarray,
    correlations: np.ndarray,
    residuals: np.ndarray,
    projections: np.ndarray,
    inverse_squares: np.ndarray,
) -> None:
    """Fill the effects × genes `fractions` of the null model's sum of squares that each of `effects` explains.

    The null model's residuals are the full model's `residuals` plus the `projections` on the tested effect, with which
    `effects` have `correlations`. Among many conditions, an effect is zero in most samples.
    """
    for index in range(len(effects)):
        row, correlation = fractions[index], correlations[index]
        for gene in range(len(row)):
            row[gene] = correlation * projections[gene]
        for sample in range(len(residuals)):
            weight = effects[index, sample]
            if weight != 0:
                for gene in range(len(row)):
                    row[gene] += weight * residuals[sample, gene]
        for gene in range(len(row)):
            row[gene] *= row[gene] * inverse_squares[gene]
