"""The effect of sampling noise and model uncertainty on hybrid flags and on Phc."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cellplasticity.lazy_modules import special
from cellplasticity.numerics.groups import count_combinations
from cellplasticity.plasticity.calls import Calls, Pair
from cellplasticity.plasticity.fates import COUNTED, MAX_LOG_ODDS, Bounds, unpack_pairs

# Log odds are binned and the hybrid range is smoothed, so that the margins do not count sampling noise twice.
_BIN_EDGES, _SMOOTHING_STD = np.linspace(-MAX_LOG_ODDS, MAX_LOG_ODDS, 49), 0.4
_Z_95 = 1.96


def compute_hybrid_chance(calls: Calls, detected: np.ndarray) -> np.ndarray:
    """Return the probability that a second measurement of each cell, with `detected` genes, is flagged as a hybrid."""
    (first, second), cells = calls.fates.top_two_types, np.arange(len(detected))
    p_a, p_b = (np.maximum(calls.probabilities[cells, side], np.float32(1e-30)) for side in (first, second))
    log_odds, (low, high) = np.log(p_a) - np.log(p_b), special.logit(calls.thresholds.bounds)
    deviation = calls.boundaries[0].compute_resampling_std(first, second, log_odds, detected)
    # The bias is towards the type with the lower index.
    log_odds = np.where(first < second, log_odds, -log_odds)
    in_range = special.ndtr((high - log_odds) / deviation) - special.ndtr((low - log_odds) / deviation)
    on_transition = special.ndtr(
        (special.logit(np.minimum(p_a + p_b, 1)) - special.logit(calls.thresholds.transition)) / deviation
    )
    return (in_range * on_transition * (calls.excluded == COUNTED)).astype(np.float32)


def compute_model_margins(
    calls: Calls, pairs: Sequence[Pair], ranges: Sequence[Bounds], n_cells: np.ndarray
) -> np.ndarray:
    """Return the 95% margins of Phc due to boundary uncertainty, as ranges × (down, up) × pairs × conditions.

    `n_cells` is the number of cells on each transition, as pairs × conditions.
    """
    fates, n_types, margins = calls.fates, len(calls.types), np.zeros((len(ranges), 2, *n_cells.shape))
    if not calls.boundaries:
        return margins
    edges, sides = special.expit(_BIN_EDGES), unpack_pairs(pairs)
    entries = fates.find_entries(pairs, (edges[0], edges[-1]))
    top_two_counts = count_combinations(fates.top_two_types, (n_types,) * 2)
    is_inner = (entries.bias > edges[0]) & (entries.bias <= edges[-1]) & (calls.excluded[entries.rows] == COUNTED)
    is_top_two = (top_two_counts + top_two_counts.T)[tuple(sides)] > 0
    pair_indices = np.flatnonzero(is_top_two & (np.bincount(entries.pair_indices[is_inner], minlength=len(pairs)) > 0))
    pair_index_lookup = np.full(len(pairs), -1)
    pair_index_lookup[pair_indices] = np.arange(len(pair_indices))
    inner_entries = np.flatnonzero(is_inner & is_top_two[entries.pair_indices])
    codes = (
        pair_index_lookup[entries.pair_indices[inner_entries]],
        calls.conditions.codes[entries.rows[inner_entries]],
        np.searchsorted(edges, entries.bias[inner_entries]) - 1,
    )
    counts = count_combinations(codes, (len(pair_indices), n_cells.shape[1], len(edges) - 1))
    pair_index, condition, bin_ = nonzero = np.nonzero(counts)
    errors = calls.boundaries[0].errors[:, sides[0, pair_indices], sides[1, pair_indices]].astype(float)
    perturbations = _compute_boundary_perturbations(errors)[pair_index]
    bin_centres = (_BIN_EDGES[1:] + _BIN_EDGES[:-1]) / 2
    perturbed_log_odds = perturbations[..., 0] + np.exp(perturbations[..., 1]) * bin_centres[bin_, None]
    fractions = counts[nonzero] / n_cells[pair_indices[pair_index], condition]
    aggregation = sparse.csr_matrix(
        (fractions, (pair_index * counts.shape[1] + condition, np.arange(len(pair_index)))),
        (counts[..., 0].size, len(pair_index)),
    )
    for range_margins, (low, high) in zip(margins, special.logit(ranges), strict=True):
        phc = aggregation @ (
            special.ndtr((high - perturbed_log_odds) / _SMOOTHING_STD)
            - special.ndtr((low - perturbed_log_odds) / _SMOOTHING_STD)
        )
        changes = (phc[:, 1:] - phc[:, :1]).reshape(*counts.shape[:2], 2, 2)
        for side, sign in enumerate((-1, 1)):
            range_margins[side, pair_indices] = np.linalg.norm(np.maximum(sign * changes, 0).max(axis=2), axis=2)
    return margins


def _compute_boundary_perturbations(errors: np.ndarray) -> np.ndarray:
    """Return pairs × 5 × (shift, log slope): zero, then ±1.96 deviations along each principal axis of `errors`."""
    shift_variance, covariance, slope_variance = errors
    eigenvalues, eigenvectors = np.linalg.eigh(np.array([[shift_variance, covariance], [covariance, slope_variance]]).T)
    perturbations = _Z_95 * np.sqrt(np.maximum(eigenvalues, 0))[:, :, None] * eigenvectors.transpose(0, 2, 1)
    return np.concatenate([np.zeros((len(shift_variance), 1, 2)), perturbations, -perturbations], axis=1)
