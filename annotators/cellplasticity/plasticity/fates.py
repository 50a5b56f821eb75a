"""Fate bias, hybrid flags and their counts, computed from type probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from cellplasticity.numerics.groups import count_combinations
from cellplasticity.plasticity import kernels

# Probabilities are float32, in which 0.4 / (0.4 + 0.6) can round to slightly below 0.4.
_TOLERANCE = 2e-7
Bounds = tuple[float, float]
# The cached scan lists cells up to these absolute log odds. A wider range of bias triggers a new scan.
MAX_LOG_ODDS = 6.0
_MIN_ODDS = 0.99 * np.exp(-MAX_LOG_ODDS)
# The reasons for excluding a cell from Phc, by code. `LOW_COUNTS` and later codes are kept when cells are rescored.
EXCLUSIONS = ("counted", "unknown", "doublet", "low counts", "poor quality", "type not in control", "spillover")
COUNTED, IS_UNKNOWN, IS_DOUBLET, LOW_COUNTS, POOR_QUALITY, NOT_IN_CONTROL, IS_SPILLOVER = range(len(EXCLUSIONS))


@dataclass(frozen=True)
class HybridThresholds:
    """A cell is on a transition if pA + pB > `transition`, and is a hybrid if its bias is also within `bounds`."""

    bounds: Bounds = (0.4, 0.6)
    transition: float = 0.5
    # As in Wen et al.'s script: rescale the bias to each condition's range, and exclude the upper bound.
    authors_scaling: bool = False

    def is_hybrid(self, bias: np.ndarray, bounds: Bounds | None = None) -> np.ndarray:
        low, high = bounds or self.bounds
        return (bias >= low - _TOLERANCE) & (bias <= high + (-_TOLERANCE if self.authors_scaling else _TOLERANCE))


class Transition(NamedTuple):
    """The counted cells on one transition, their bias towards its first type, and the excluded cells on it."""

    rows: np.ndarray
    bias: np.ndarray
    excluded_rows: np.ndarray


class TransitionEntries(NamedTuple):
    """A sparse list of (cell, pair) entries for the cells on transitions, including cells excluded from Phc."""

    # Per cell: the type whose probability alone exceeds the threshold, or -1. Such a cell is on all of that type's
    # transitions, and has entries only where its bias is within the requested bounds.
    dominant_types: np.ndarray
    rows: np.ndarray
    # The pair's index in the requested pairs, and the bias towards its first type.
    pair_indices: np.ndarray
    bias: np.ndarray
    # Whether the entry is not already implied by `dominant_types`.
    is_additional: np.ndarray


class TransitionCounts(NamedTuple):
    """Cell counts as pairs × groups. `n_hybrid` is ranges × pairs × groups."""

    n_cells: np.ndarray
    n_unknown: np.ndarray
    n_doublet: np.ndarray
    n_mixed: np.ndarray
    n_hybrid: np.ndarray


class FateProbabilities:
    """Queries on cells × types `probabilities`, which are NaN for an unscored cell.

    `excluded` indexes `EXCLUSIONS`. `conditions` are codes, with -1 for none. `mixed` is the `encode_pair` code of each
    mixed cell, and -1 for other cells.
    """

    def __init__(
        self,
        probabilities: np.ndarray,
        excluded: np.ndarray,
        thresholds: HybridThresholds,
        conditions: np.ndarray | None = None,
        mixed: np.ndarray | None = None,
    ) -> None:
        self.probabilities = np.ascontiguousarray(probabilities)
        self.excluded, self.thresholds, self._mixed = excluded, thresholds, mixed
        self._conditions = np.zeros(len(excluded), np.int8) if conditions is None else conditions

    @cached_property
    def by_type(self) -> np.ndarray:
        return np.ascontiguousarray(self.probabilities.T)

    @cached_property
    def _candidate_rows(self) -> list[np.ndarray]:
        """Per type, the rows above half the threshold. A cell on a transition is in at least one side's list."""
        return [
            np.flatnonzero(type_probabilities > self.thresholds.transition / 2) for type_probabilities in self.by_type
        ]

    def find_transition(self, a: int, b: int) -> Transition:
        only_b = self._candidate_rows[b][self.by_type[a, self._candidate_rows[b]] <= self.thresholds.transition / 2]
        rows = np.concatenate([self._candidate_rows[a], only_b])
        p_a, p_b = self.by_type[a][rows].astype(np.float64), self.by_type[b][rows]
        is_on, is_excluded = p_a + p_b > self.thresholds.transition + _TOLERANCE, self.excluded[rows] != COUNTED
        is_counted = is_on & ~is_excluded
        p_a, p_b = p_a[is_counted], p_b[is_counted]
        bias = (
            _rescale_bias_by_condition(p_a, p_b, self._conditions[rows[is_counted]])
            if self.thresholds.authors_scaling
            else p_a / (p_a + p_b)
        )
        return Transition(rows[is_counted], bias, rows[is_on & is_excluded])

    def find_entries(self, pairs: Sequence[tuple[int, int]], bounds: Bounds) -> TransitionEntries:
        """Return entries for `pairs` that include every cell whose bias is within `bounds`."""
        if self.thresholds.authors_scaling:
            return self.find_all_entries(pairs)
        min_bias = max(min(bounds[0], 1 - bounds[1]) - 2 * _TOLERANCE, 0.0)
        min_odds = min_bias / (1 - min_bias)
        dominant_types, (rows, a, b), p_a, p_b = (
            self._default_scan if min_odds >= _MIN_ODDS else self._scan_entries(min_odds)
        )
        selected = np.flatnonzero((is_additional := dominant_types[rows] != a) | (p_b >= min_odds * p_a))
        firsts, seconds = unpack_pairs(pairs)
        pair_index_lookup = np.full((self.probabilities.shape[1],) * 2, -1, np.int32)
        pair_index_lookup[firsts, seconds] = np.arange(len(pairs))
        forward_indices = pair_index_lookup[a[selected], b[selected]]
        reverse_indices = pair_index_lookup[b[selected], a[selected]]
        selected = np.concatenate([selected[forward_indices >= 0], selected[reverse_indices >= 0]])
        pair_indices = np.append(forward_indices, reverse_indices)
        p_a, p_b, n_forward = p_a[selected].astype(np.float64), p_b[selected], np.count_nonzero(forward_indices >= 0)
        bias = np.append(p_a[:n_forward], p_b[n_forward:]) / (p_a + p_b)
        return TransitionEntries(
            dominant_types, rows[selected], pair_indices[pair_indices >= 0], bias, is_additional[selected]
        )

    @cached_property
    def _default_scan(self) -> tuple[np.ndarray, ...]:
        return self._scan_entries(_MIN_ODDS)

    def _scan_entries(self, min_odds: float) -> tuple[np.ndarray, ...]:
        dominant_types, entries = kernels.find_transition_entries(
            self.probabilities, *self.top_two_types, self.thresholds.transition + _TOLERANCE, min_odds
        )
        rows, a, b = entries
        return dominant_types, entries, self.probabilities[rows, a], self.probabilities[rows, b]

    def find_all_entries(self, pairs: Sequence[tuple[int, int]]) -> TransitionEntries:
        """Return an entry for every cell on each transition of `pairs`. An excluded cell's bias is NaN."""
        transitions = [self.find_transition(*pair) for pair in pairs]
        rows, biases, sizes = [np.zeros(0, int)], [np.zeros(0)], []
        for counted_rows, bias, excluded_rows in transitions:
            rows += [counted_rows, excluded_rows]
            biases += [bias, np.full(len(excluded_rows), np.nan)]
            sizes.append(len(counted_rows) + len(excluded_rows))
        return TransitionEntries(
            dominant_types=np.full(len(self.excluded), -1),
            rows=np.concatenate(rows),
            pair_indices=np.repeat(np.arange(len(pairs)), sizes),
            bias=np.concatenate(biases),
            is_additional=np.ones(sum(sizes), bool),
        )

    def count_transitions(
        self, pairs: Sequence[tuple[int, int]], groups: np.ndarray, n_groups: int, ranges: Sequence[Bounds]
    ) -> TransitionCounts:
        """Count cells by pair and group, and hybrids for each of `ranges`. Cells in group -1 are skipped."""
        lows, highs = zip(*ranges, strict=True)
        entries, (firsts, seconds) = self.find_entries(pairs, (min(lows), max(highs))), unpack_pairs(pairs)
        n_types, reasons = self.probabilities.shape[1], self.excluded[entries.rows]

        def count_by_pair(pair_indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return count_combinations((pair_indices, groups[rows]), (len(pairs), n_groups))

        def count_entries(mask: np.ndarray) -> np.ndarray:
            return count_by_pair(entries.pair_indices[mask], entries.rows[mask])

        dominant_counts = count_combinations(
            (self.excluded, entries.dominant_types, groups), (len(EXCLUSIONS), n_types, n_groups)
        )
        n_cells, n_unknown, n_doublet = (
            dominant_counts[reason, firsts]
            + dominant_counts[reason, seconds]
            + count_entries(entries.is_additional & (reasons == reason))
            for reason in (COUNTED, IS_UNKNOWN, IS_DOUBLET)
        )
        hybrids = [
            count_entries(self.thresholds.is_hybrid(entries.bias, bounds) & (reasons == COUNTED)) for bounds in ranges
        ]
        return TransitionCounts(
            n_cells, n_unknown, n_doublet, count_by_pair(*self._find_mixed_entries(firsts, seconds)), np.array(hybrids)
        )

    def _find_mixed_entries(self, firsts: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (pair index or -1, rows) of the counted mixed cells that are on their own pair's transition."""
        if self._mixed is None:
            return np.zeros(0, int), np.zeros(0, int)
        n_types, rows = self.probabilities.shape[1], np.flatnonzero((self._mixed >= 0) & (self.excluded == COUNTED))
        p_a, p_b = (self.probabilities[rows, side].astype(np.float64) for side in np.divmod(self._mixed[rows], n_types))
        rows, pair_index_lookup = rows[p_a + p_b > self.thresholds.transition + _TOLERANCE], np.full(n_types**2, -1)
        pair_index_lookup[encode_pair(firsts, seconds, n_types)] = np.arange(len(firsts))
        return pair_index_lookup[self._mixed[rows]], rows

    @cached_property
    def is_scored(self) -> np.ndarray:
        return self.top_two_types[0] >= 0

    @cached_property
    def top_two_types(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's most probable and second most probable type, or -1 for an unscored cell."""
        return kernels.find_top_two_types(self.probabilities)

    @cached_property
    def is_hybrid(self) -> np.ndarray:
        """Whether each cell is a hybrid of its two most probable types, with the bias towards the lower type index."""
        is_hybrid = np.zeros(len(self.excluded), bool)
        if not self.thresholds.authors_scaling:
            min_bias = min(self.thresholds.bounds[0], 1 - self.thresholds.bounds[1]) - 2 * _TOLERANCE
            _, (rows, _, _), p_higher, p_lower = (
                self._default_scan if min_bias >= _MIN_ODDS else self._scan_entries(0.0)
            )
            rows = rows[p_lower >= min_bias * p_higher]
            sides = np.sort([side[rows] for side in self.top_two_types], axis=0)
            p_a, p_b = self.probabilities[rows, sides].astype(np.float64)
            is_hybrid[rows] = self.thresholds.is_hybrid(p_a / (p_a + p_b)) & (self.excluded[rows] == COUNTED)
            return is_hybrid
        low, high = np.minimum(*self.top_two_types), np.maximum(*self.top_two_types)
        for a, b in np.unique(np.column_stack([low, high])[self.is_scored], axis=0):
            rows, bias, _ = self.find_transition(a, b)
            is_hybrid[rows[self.thresholds.is_hybrid(bias) & (low[rows] == a) & (high[rows] == b)]] = True
        return is_hybrid

    @cached_property
    def ambiguity(self) -> np.ndarray:
        """Each cell's `compute_ambiguity` between its two most probable types. It is 0 for an unscored cell."""
        cells = np.arange(len(self.excluded))
        first, second = (self.probabilities[cells, side].astype(np.float64) for side in self.top_two_types)
        return compute_ambiguity(first / (first + second))

    @cached_property
    def hybrid_pair_codes(self) -> np.ndarray:
        """The `encode_pair` code of each hybrid, in row order."""
        rows = np.flatnonzero(self.is_hybrid)
        first, second = (side[rows] for side in self.top_two_types)
        return encode_pair(first, second, self.probabilities.shape[1])


def unpack_pairs(pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    """Return `pairs` as a 2 × pairs array of first and second type indices."""
    return np.fromiter(chain.from_iterable(pairs), np.intp, 2 * len(pairs)).reshape(-1, 2).T


def encode_pair(a: np.ndarray | int, b: np.ndarray | int, n_types: int) -> np.ndarray:
    """Return one integer code for the unordered pair (`a`, `b`). `divmod(code, n_types)` decodes it."""
    return np.minimum(a, b).astype(np.int32) * n_types + np.maximum(a, b)


def encode_mixed_pairs(probabilities: np.ndarray, second: np.ndarray, is_mixed: np.ndarray) -> np.ndarray:
    """Return the `encode_pair` code of each mixed cell's most probable type and `second`, and -1 for other cells."""
    return np.where(is_mixed, encode_pair(probabilities.argmax(axis=1), second, probabilities.shape[1]), -1)


def compute_ambiguity(bias: np.ndarray) -> np.ndarray:
    """Return a continuous hybrid score: 1 at a bias of 0.5, about 0.26 at 0.2, and 0 at 0, 1 or NaN."""
    return np.nan_to_num(4 * bias * (1 - bias)) ** 3


def _rescale_bias_by_condition(p_a: np.ndarray, p_b: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    """Return (pA − pB − min d) / (max d − min d) within each condition, where d = (pA − pB) / (pA + pB)."""
    relative, bias = (p_a - p_b) / (p_a + p_b), np.full(len(p_a), np.nan)
    for condition in np.unique(conditions):
        in_condition = conditions == condition
        if (span := np.ptp(relative[in_condition])) > 0:
            bias[in_condition] = (p_a[in_condition] - p_b[in_condition] - relative[in_condition].min()) / span
    return bias
