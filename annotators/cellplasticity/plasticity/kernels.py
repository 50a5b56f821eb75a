"""Compiled single-pass kernels over cells × types probabilities, which are NaN for an unscored cell."""

import numpy as np

from cellplasticity.numerics.jit import compile_kernel

_MIN_PROBABILITY = 1e-10


@compile_kernel()
def find_top_two_types(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's two most probable types, or -1 for an unscored cell. Ties go to the lower index."""
    firsts, seconds = np.full(len(probabilities), -1, np.int32), np.full(len(probabilities), -1, np.int32)
    for cell in range(len(firsts)):
        if np.isnan(probabilities[cell, 0]):
            continue
        first = second = 0
        highest, next_highest = probabilities[cell, 0], np.float32(-1)
        for candidate in range(1, probabilities.shape[1]):
            probability = probabilities[cell, candidate]
            if probability > highest:
                second, next_highest = first, highest
                first, highest = candidate, probability
            elif probability > next_highest:
                second, next_highest = candidate, probability
        firsts[cell], seconds[cell] = first, second
    return firsts, seconds


def find_transition_entries(
    probabilities: np.ndarray, firsts: np.ndarray, seconds: np.ndarray, threshold: float, min_odds: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (dominant_types, entries), a compact list of which cells are on which transitions.

    A cell's dominant type is the one whose probability alone exceeds `threshold`, or -1. The cell is on all of that
    type's transitions, and has entries for them only where the other type's odds reach `min_odds`. Every other
    transition that a cell is on has an entry. `entries` is 3 × n: the cell, the more probable type and the other type.
    """
    capacity, n_entries = 0, 4 * len(firsts) + 1
    while n_entries > capacity:
        dominant_types, entries, n_entries = _scan_transition_entries(
            probabilities, firsts, seconds, threshold, min_odds, capacity := n_entries
        )
    return dominant_types, entries[:, :n_entries]


@compile_kernel()
def _scan_transition_entries(
    probabilities: np.ndarray, firsts: np.ndarray, seconds: np.ndarray, threshold: float, min_odds: float, capacity: int
) -> tuple[np.ndarray, np.ndarray, int]:
    dominant_types, entries, n_entries = np.full(len(firsts), -1, np.int32), np.empty((3, capacity), np.int32), 0
    for cell in range(len(firsts)):
        first = firsts[cell]
        if first < 0:
            continue
        highest, next_highest = np.float64(probabilities[cell, first]), np.float64(probabilities[cell, seconds[cell]])
        if highest > threshold:
            dominant_types[cell] = first
            if next_highest < min_odds * highest and 2 * next_highest <= threshold:
                continue
        row = probabilities[cell]
        for a in range(len(row)):
            p_a = np.float64(row[a])
            if 2 * p_a <= threshold:
                continue
            for b in range(len(row)):
                if row[b] > p_a or (row[b] == p_a and b <= a):
                    continue
                is_dominant = a == dominant_types[cell]
                if (is_dominant and row[b] >= min_odds * p_a) or (not is_dominant and p_a + row[b] > threshold):
                    if n_entries < capacity:
                        entries[0, n_entries], entries[1, n_entries], entries[2, n_entries] = cell, a, b
                    n_entries += 1
    return dominant_types, entries, n_entries


@compile_kernel(fastmath={"reassoc"})
def compute_total_variation(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the total variation distance between each row of `before` and of `after`."""
    distances = np.empty(len(before), np.float32)
    for cell in range(len(before)):
        total = np.float32(0)
        for column in range(before.shape[1]):
            total += abs(after[cell, column] - before[cell, column])
        distances[cell] = 1 if total > 2 else total / 2
    return distances


@compile_kernel()
def compute_normalised_entropy(probabilities: np.ndarray) -> np.ndarray:
    """Return each row's Shannon entropy divided by its maximum: 0 for certainty, 1 for equal probabilities."""
    entropies, max_entropy = np.empty(len(probabilities), np.float32), np.log(max(probabilities.shape[1], 2))
    for cell in range(len(entropies)):
        total = 0.0
        for probability in probabilities[cell]:
            # Skip the logarithm of negligible values, which are the majority. The negation lets NaN propagate.
            if not probability <= _MIN_PROBABILITY:
                total -= probability * np.log(probability)
        entropies[cell] = 1 if total > max_entropy else total / max_entropy
    return entropies
