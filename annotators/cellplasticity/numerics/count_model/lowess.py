"""Cleveland's robust local regression (LOWESS), compiled because it runs once per neighbourhood."""

import numpy as np

from cellplasticity.numerics.jit import compile_kernel


def fit_lowess(x: np.ndarray, y: np.ndarray, span: float, n_reweightings: int = 3) -> np.ndarray:
    """Return the trend of `y` at each `x`, interpolated between local lines fitted 1% of the range apart."""
    order = np.argsort(x)
    x, y = x[order], y[order]
    anchors = _select_anchors(x, 0.01 * (x[-1] - x[0]))
    window = min(max(int(span * len(x) + 1e-7), 2), len(x))
    robustness = np.ones(len(x))
    for _ in range(n_reweightings + 1):
        trend = np.interp(x, x[anchors], _fit_local_lines(x, y, robustness, anchors, window))
        residuals = np.abs(y - trend)
        cutoff = 6 * np.median(residuals)
        if cutoff <= 1e-7 * residuals.mean():
            break
        robustness = np.maximum(1 - (residuals / cutoff) ** 2, 0) ** 2
    result = np.empty(len(x))
    result[order] = trend
    return result


@compile_kernel()
def _select_anchors(x: np.ndarray, spacing: float) -> np.ndarray:
    """Return the indices into the sorted `x` at which lines are fitted, about `spacing` apart."""
    anchors = [0]
    while x[anchors[-1]] < x[-1]:
        anchor_x = x[anchors[-1]]
        anchors.append(
            max(np.searchsorted(x, anchor_x + spacing, side="right") - 1, np.searchsorted(x, anchor_x, side="right"))
        )
    return np.array(anchors)


@compile_kernel(fastmath=True, error_model="numpy")
def _fit_local_lines(
    x: np.ndarray, y: np.ndarray, robustness: np.ndarray, anchors: np.ndarray, window: int
) -> np.ndarray:
    """Return the value at each anchor of a tricube-weighted line through its `window` nearest points."""
    fitted = np.empty(len(anchors))
    left = 0
    for index, anchor in enumerate(anchors):
        anchor_x = x[anchor]
        while left + window < len(x) and anchor_x - x[left] > x[left + window] - anchor_x:
            left += 1
        inverse_radius = 1 / max(anchor_x - x[left], x[left + window - 1] - anchor_x, 1e-12)
        right = max(left + window, np.searchsorted(x, anchor_x, side="right"))
        window_x, window_y, window_robustness = x[left:right], y[left:right], robustness[left:right]
        total = sum_x = sum_y = sum_xx = sum_xy = 0.0
        for i in range(len(window_x)):
            offset = window_x[i] - anchor_x
            weight = window_robustness[i] * max(1 - (abs(offset) * inverse_radius) ** 3, 0.0) ** 3
            total += weight
            sum_x += weight * offset
            sum_y += weight * window_y[i]
            sum_xx += weight * offset * offset
            sum_xy += weight * offset * window_y[i]
        if total < 1e-12:
            fitted[index] = y[anchor]
            continue
        mean_x, mean_y = sum_x / total, sum_y / total
        variance = sum_xx / total - mean_x**2
        has_slope = variance > (1e-3 * (x[-1] - x[0])) ** 2
        fitted[index] = mean_y - (mean_x * (sum_xy / total - mean_x * mean_y) / variance if has_slope else 0.0)
    return fitted
