"""Calibration of logits, and quality metrics of the resulting probabilities."""

import numpy as np

MIN_SHARPNESS, _MAX_SHARPNESS = 0.05, 4.0
_NEWTON_STEPS = 50
_N_CONFIDENCE_BINS = 10
_MIN_PROBABILITY = 1e-12


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of each row of `logits`."""
    probabilities = logits - logits.max(axis=1, keepdims=True)
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def fit_sharpness(logits: np.ndarray, labels: np.ndarray, covariate: np.ndarray) -> np.ndarray:
    """Return the (a, b) that minimise the log loss of held-out `logits` scaled by a + b × `covariate`.

    As in Platt scaling, labels are smoothed by about one error. Without that, the scale would diverge for perfectly
    separable types, and no cell would have an intermediate probability.
    """
    # The only cell of a type is scored by a classifier without that type, so it is given zero weight.
    rows, is_learnable = np.arange(len(labels)), np.bincount(labels)[labels] > 1
    logits = logits - logits.max(axis=1, keepdims=True)
    other_logits = logits.copy()
    other_logits[rows, labels] = -np.inf
    label_smoothing = 1 / (len(labels) + 2)
    targets = (1 - label_smoothing) * logits[rows, labels].astype(float) + label_smoothing * other_logits.max(axis=1)
    design, prior = np.column_stack([is_learnable, covariate * is_learnable]), np.diag([1e-6, 4.0])
    coefficients = np.array([1.0, 0.0])
    for _ in range(_NEWTON_STEPS):
        probabilities = softmax(logits * (coefficients[0] + coefficients[1] * covariate).astype(logits.dtype)[:, None])
        mean = np.einsum("ik,ik->i", probabilities, logits)
        variance = np.maximum(np.einsum("ik,ik,ik->i", probabilities, logits, logits) - mean**2, 0)
        step = np.linalg.solve(design.T * variance @ design + prior, design.T @ (mean - targets) + prior @ coefficients)
        previous, coefficients = coefficients, coefficients - step / max(1, 4 * np.abs(step).max() / coefficients[0])
        coefficients[0] = np.clip(coefficients[0], MIN_SHARPNESS, _MAX_SHARPNESS)
        if np.abs(coefficients - previous).max() < 1e-5:
            break
    return coefficients


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature, by which `logits` are divided, that minimises the smoothed log loss."""
    return float(1 / fit_sharpness(logits, labels, np.zeros(len(labels)))[0])


def compute_quality_metrics(
    probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Return accuracy, macro-F1 over the types in `labels`, log loss, and expected calibration error over ten bins."""
    weights = np.ones(len(labels)) if weights is None else weights
    weights = weights / weights.sum()
    n_types = probabilities.shape[1]
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1).astype(np.float64)
    is_correct = predicted == labels
    actual_weights, predicted_weights = np.bincount(labels, weights, n_types), np.bincount(predicted, weights, n_types)
    true_positives = np.bincount(labels, weights * is_correct, n_types)
    label_probabilities = np.maximum(probabilities[np.arange(len(labels)), labels].astype(np.float64), _MIN_PROBABILITY)
    bins = np.minimum((confidence * _N_CONFIDENCE_BINS).astype(int), _N_CONFIDENCE_BINS - 1)
    is_present = actual_weights > 0
    return {
        "accuracy": float(np.average(is_correct, weights=weights)),
        "macro_f1": float(np.mean(2 * true_positives[is_present] / (actual_weights + predicted_weights)[is_present])),
        "log_loss": float(-np.sum(weights * np.log(label_probabilities))),
        "calibration_error": float(np.abs(np.bincount(bins, weights * (confidence - is_correct))).sum()),
    }
