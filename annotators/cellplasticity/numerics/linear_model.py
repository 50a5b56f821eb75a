"""Design matrices whose last coefficient is the tested one, and its weighted least-squares test."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cellplasticity.errors import InputError, format_names
from cellplasticity.lazy_modules import special

_RANK_TOLERANCE = 1e-7
_MAX_ITERATIONS = 50


class UntestableError(InputError):
    """The samples cannot estimate the term. `reason` is a short form of the message, for result tables."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class CoefficientTest(NamedTuple):
    """One coefficient, with its 95% interval and the two-sided p-value of a t-test with `df` degrees of freedom."""

    estimate: float
    standard_error: float
    ci_low: float
    ci_high: float
    p_value: float
    df: float


def build_design_matrix(
    effect: np.ndarray, baseline: np.ndarray, covariates: Mapping[str, np.ndarray], subject: str
) -> np.ndarray:
    """Return a full-rank samples × coefficients matrix whose last column is `effect`.

    `baseline` and each of `covariates` are samples × columns, and `baseline` spans the intercept. Raise
    `UntestableError`, with `subject` as the name of the effect, if it is confounded or leaves no residual degrees of
    freedom.
    """
    # The block with most columns comes first and replaces the intercept, which keeps the normal equations sparse.
    blocks = sorted([baseline, *covariates.values()], key=lambda block: -block.shape[1])
    # Columns that are linear combinations of earlier ones, such as sex after donor, are dropped.
    columns = np.hstack(blocks)
    basis, independent_indices = orthonormalise_columns(columns)
    nuisance = columns[:, independent_indices]
    confounders = []
    if _is_in_span(basis, effect):
        bases = {name: orthonormalise_columns(np.hstack([baseline, block]))[0] for name, block in covariates.items()}
        confounders = [name for name in covariates if _is_in_span(bases[name], effect)]
        # Covariates that span every sample confound any effect, and are reported below as a lack of replicates.
        if not confounders and nuisance.shape[1] < len(effect):
            confounders = list(covariates)
    if confounders:
        raise UntestableError(
            f"{subject} is confounded with {format_names(confounders)}, so the samples cannot separate their effects. "
            "Leave that out of the design, and read the result as the effect of both.",
            f"confounded with {', '.join(confounders)}",
        )
    if len(effect) <= nuisance.shape[1] + 1:
        raise UntestableError(
            f"{subject} has no replicates: {len(effect)} samples are all spent on {nuisance.shape[1] + 1} "
            "coefficients, so the variation between samples cannot be estimated. Add samples"
            + (f", or leave out {format_names(covariates)}." if covariates else "."),
            "no replicates",
        )
    return np.column_stack([nuisance, effect])


def count_disjoint_columns(matrix: np.ndarray) -> int:
    """Return the number of leading columns of which no two are non-zero in one row, like the levels of a factor."""
    is_nonzero = matrix != 0
    is_nonzero[np.arange(len(matrix)), is_nonzero.argmax(axis=1)] = False
    return int(np.append(is_nonzero.any(axis=0), True).argmax())


def orthonormalise_columns(matrix: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return the Gram–Schmidt basis of the columns that are independent of earlier ones, and their indices."""
    n_disjoint = count_disjoint_columns(matrix)
    lengths = np.linalg.norm(matrix[:, :n_disjoint], axis=0)
    indices = np.flatnonzero(lengths > _RANK_TOLERANCE).tolist()
    basis = matrix[:, indices] / lengths[indices]
    for index in range(n_disjoint, matrix.shape[1]):
        residual = _remove_projection(basis, matrix[:, index])
        if (length := np.linalg.norm(residual)) > _RANK_TOLERANCE:
            basis = np.column_stack([basis, residual / length])
            indices.append(index)
    return basis, indices


def select_last_block(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples that shared coefficients link to the last column of `design`, and their design matrix.

    The likelihood factorises over such blocks, so no other sample bears on the last coefficient. In a one-way layout,
    the block holds only the conditions that are compared.
    """
    is_nonzero = design != 0
    samples = np.flatnonzero(is_nonzero[:, -1])
    while True:
        columns = is_nonzero[samples].any(axis=0)
        linked_samples = np.flatnonzero(is_nonzero[:, columns].any(axis=1))
        if len(linked_samples) == len(samples):
            return samples, design[np.ix_(samples, columns)]
        samples = linked_samples


def run_weighted_test(values: np.ndarray, design: np.ndarray, variances: np.ndarray | None = None) -> CoefficientTest:
    """Test the last coefficient of `design` on `values`, which has one entry per sample.

    `variances` are the positive sampling variances of `values`. Each sample is weighted by the inverse of its sampling
    variance plus the variance between samples (Paule and Mandel 1982), so the standard error is never below that of
    sampling alone. The degrees of freedom count Kish's effective number of samples, since a few heavy samples can agree
    by chance. Without `variances`, this is ordinary least squares.
    """
    weights = np.ones(len(values)) if variances is None else _estimate_weights(values, design, variances)
    df = max(weights.sum() ** 2 / (weights @ weights) - design.shape[1], 1)
    estimate, variance, residuals = _fit_weighted(values, design, weights)
    standard_error = np.sqrt(variance * (residuals @ residuals / df if variances is None else 1))
    half_width = special.stdtrit(df, 0.975) * standard_error
    is_constant = not np.ptp(values)
    p_value = 1.0 if is_constant else 2 * special.stdtr(df, -abs(estimate) / max(standard_error, 1e-150))
    return CoefficientTest(estimate, standard_error, estimate - half_width, estimate + half_width, p_value, df)


def _estimate_weights(values: np.ndarray, design: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return 1 / (variances + τ²), for the τ² ≥ 0 at which the weighted squared residuals sum to their df."""
    df, weights = len(design) - design.shape[1], 1 / variances
    for _ in range(_MAX_ITERATIONS):
        squares = _fit_weighted(values, design, weights)[2] ** 2
        if (chi_squared := weights @ squares) <= df * (1 + 1e-9):
            break
        # A Newton step on 1 / chi_squared, which is concave and nearly linear in τ², so it does not overshoot.
        weights = 1 / (1 / weights + (chi_squared / df - 1) * chi_squared / (weights**2 @ squares))
    return weights


def _fit_weighted(values: np.ndarray, design: np.ndarray, weights: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Return (last coefficient, its variance if `weights` are inverse variances, unweighted residuals)."""
    roots = np.sqrt(weights)
    q, r = np.linalg.qr(design * roots[:, None])
    projection = q.T @ (values * roots)
    return projection[-1] / r[-1, -1], r[-1, -1] ** -2, values - q @ projection / roots


def _remove_projection(basis: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Return the part of `column` orthogonal to the orthonormal `basis`. A second pass removes rounding error."""
    for _ in range(2):
        column = column - basis @ (basis.T @ column)
    return column


def _is_in_span(basis: np.ndarray, column: np.ndarray) -> bool:
    return bool(np.linalg.norm(_remove_projection(basis, column)) < _RANK_TOLERANCE)
