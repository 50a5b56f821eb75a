"""Penalised cubic splines of per-cell values along pseudotime, with robust standard errors."""

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from cellplasticity.numerics.groups import encode_one_hot

_N_SEGMENTS = 9
_PENALTIES = np.geomspace(1e-5, 1e3, 25)
# Inflating the effective degrees of freedom by 1.4 reduces overfitting by cross-validation (Kim and Gu 2004).
_GCV_GAMMA = 1.4


def fit_smoothing_splines(
    time: np.ndarray, values: np.ndarray, grid: np.ndarray, samples: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return grid × features (means, standard errors) of the cells × features `values`, constant beyond `time`.

    Each feature's penalty is chosen by generalised cross-validation. The errors are robust to heteroscedasticity and,
    if `samples` gives each cell's sample code, to variation between samples.
    """
    basis, grid_basis = (_build_spline_basis(points, time.min(), time.max()) for points in (time, grid))
    n_cells, n_basis = basis.shape
    gram = (basis.T @ basis).toarray()
    second_differences = np.diff(np.eye(n_basis), 2, axis=0)
    penalties = _PENALTIES[:, None, None] * n_cells / n_basis * (second_differences.T @ second_differences)
    inverses = np.linalg.pinv(gram + penalties, hermitian=True)
    effective_df = np.einsum("pij,ji->p", inverses, gram)
    residual_df = np.maximum(n_cells - _GCV_GAMMA * effective_df, 1e-6)

    means, errors = np.empty((2, len(grid), values.shape[1]))
    for feature in range(values.shape[1]):
        observed = values[:, feature].astype(np.float64)
        mean = observed.mean()
        observed -= mean
        moments = basis.T @ observed
        coefficients = inverses @ moments
        residual_squares = (
            observed @ observed - 2 * coefficients @ moments + ((coefficients @ gram) * coefficients).sum(axis=1)
        )
        best_index = (residual_squares / residual_df**2).argmin()
        residuals = (observed - basis @ coefficients[best_index]) * np.sqrt(
            n_cells / max(n_cells - effective_df[best_index], 1)
        )
        scores = sparse.diags(residuals) @ basis
        grid_weights = grid_basis @ inverses[best_index]
        # The penalty term accounts for the smoothing bias (Nychka 1988).
        score_covariance = (scores.T @ scores).toarray() + penalties[best_index] * (residuals**2).mean()
        variance = ((grid_weights @ score_covariance) * grid_weights).sum(axis=1)
        if samples is not None:
            _, sample = np.unique(samples, return_inverse=True)
            by_sample = encode_one_hot(sample).T.tocsr() @ scores
            between_sample_variance = (
                ((by_sample @ grid_weights.T) ** 2).sum(axis=0) * (sample.max() + 1) / sample.max()
            )
            variance = np.maximum(variance, between_sample_variance)
        means[:, feature] = mean + grid_basis @ coefficients[best_index]
        errors[:, feature] = np.sqrt(variance.clip(min=0))
    return means, errors


def _build_spline_basis(points: np.ndarray, minimum: float, maximum: float) -> sparse.csr_matrix:
    position = (np.clip(points, minimum, maximum).astype(np.float64) - minimum) / (float(maximum - minimum) or 1.0)
    knots = np.arange(-3.0, _N_SEGMENTS + 4)
    return sparse.csr_matrix(BSpline.design_matrix(position.clip(0, 1) * _N_SEGMENTS, knots, 3))
