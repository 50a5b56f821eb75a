"""Capybara (Kong et al. 2022), which models each cell as a non-negative mixture of the types' mean profiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import entr, ndtr

from cellplasticity.contract import Progress
from cellplasticity.errors import InputError
from cellplasticity.models.classifier import Arrays, Cells, Prediction, TrainingSet
from cellplasticity.models.expression import normalise_log1p
from cellplasticity.models.stored_keys import CAPYBARA_KEYS, encode_fields
from cellplasticity.numerics.groups import rank_within_groups

UNKNOWN_MARGIN = 0.01
# Replaces the original's test between Monte Carlo estimates of the tails, which measures only their sampling noise.
HYBRID_MARGIN = 0.05
MIN_SCORE = 1e-3
_UPPER_BOUND_DEVIATIONS, _MIN_DEVIATION = 3, 0.02
_REFERENCE_CELLS, _CELLS_PER_TYPE = 3000, (10, 150)
_INNER_FOLDS = 5
_SCORE_GRID = np.linspace(0, 1, 501)


@dataclass(frozen=True)
class CapybaraClassifier:
    """One fold's Capybara reference.

    `profiles` is genes × types, as log1p of counts per `depth` molecules. `tails` is types × `_SCORE_GRID`: the
    fraction of reference cells with a higher score for the type. A cell is unknown if its smallest tail exceeds that
    type's entry of `tail_thresholds`. `score_upper_bounds[a, b]` is the highest score for type b that is typical in
    cells of type a.
    """

    has_native_calls: ClassVar[bool] = True
    supports_leave_one_out: ClassVar[bool] = False
    tokens: ClassVar[Sequence[str]] = ()
    types: np.ndarray
    profiles: np.ndarray
    depth: np.ndarray
    tails: np.ndarray
    tail_thresholds: np.ndarray
    score_upper_bounds: np.ndarray

    @classmethod
    def train(cls, training: TrainingSet, folds: Sequence[np.ndarray], progress: Progress) -> list[Self]:
        if training.scale == "scaled":
            raise InputError(
                "Capybara mixes expression profiles, so it needs counts or log-normalised values, and found scaled "
                "ones. Add the counts as a layer or raw.X, or use another classifier."
            )
        depth = float(training.cells.totals.mean())
        classifiers = []
        for fold, rows in enumerate(folds):
            progress(fold / len(folds), f"Building Capybara's reference, {fold + 1} of {len(folds)}")
            reference_scores = _score_reference_cells(training, rows, depth)
            types, profiles = np.array(training.types, dtype=str), _compute_profiles(training, rows, depth)
            tails, tail_thresholds = _fit_background_tails(*reference_scores)
            upper_bounds = _compute_score_upper_bounds(*reference_scores)
            classifiers.append(cls(types, profiles, np.array([depth]), tails, tail_thresholds, upper_bounds))
        return classifiers

    def predict(self, cells: Cells) -> Prediction:
        scores = solve_mixture_weights(normalise_log1p(cells, self.depth[0]), self.profiles)
        tails = np.column_stack(
            [np.interp(type_scores, _SCORE_GRID, tail) for type_scores, tail in zip(scores.T, self.tails, strict=True)]
        )
        tails[scores < MIN_SCORE] = 1
        best_type, best_tail = tails.argmin(axis=1), tails.min(axis=1)
        unknown = (best_tail > self.tail_thresholds[best_type] + UNKNOWN_MARGIN) | (scores.max(axis=1) < MIN_SCORE)
        # Each of K types is 1/K of the reference, so differences between tails shrink as K grows.
        margin = min(HYBRID_MARGIN, 0.5 / len(self.types))
        is_near_best = tails <= best_tail[:, None] + margin
        is_above_bound = scores > self.score_upper_bounds[best_type]
        accepted = (is_near_best | is_above_bound) & (scores >= MIN_SCORE) & ~unknown[:, None]
        columns = {
            "call": np.array(["unknown", "discrete", "hybrid"])[np.minimum(accepted.sum(axis=1), 2)],
            "identity": self._format_identities(accepted),
            "scores": scores.astype(np.float32),
            "accepted": accepted,
        }
        return Prediction(np.log(np.maximum(scores, 1e-9)), np.minimum(scores.sum(axis=1), 1), unknown, columns)

    def _format_identities(self, accepted: np.ndarray) -> np.ndarray:
        """Return each cell's accepted types joined by " + ", or "unknown" if it has none."""
        patterns, pattern_indices = np.unique(np.packbits(accepted, axis=1), axis=0, return_inverse=True)
        pattern_masks = np.unpackbits(patterns, axis=1, count=len(self.types)).astype(bool)
        identities = np.array([" + ".join(self.types[row]) or "unknown" for row in pattern_masks], str)
        return identities[pattern_indices.ravel()]

    def compute_attention(self, cells: Cells) -> np.ndarray:
        return np.empty((len(cells), 0), np.float32)

    def to_arrays(self) -> Arrays:
        return encode_fields(self, CAPYBARA_KEYS)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{name: np.asarray(arrays[key]) for name, key in CAPYBARA_KEYS.items()})


def solve_mixture_weights(expression: sparse.csr_matrix | np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """For each row y of `expression`, return the f ≥ 0 with Σf ≤ 1 that minimises ‖y − profiles · f‖².

    This is the projection of y onto the convex hull of the profiles and the origin. With y translated to the origin, it
    is one non-negative least-squares problem up to scale (Lawson and Hanson 1974), solved in the span of the profiles.
    """
    is_present = profiles.any(axis=0)
    basis, vertices = np.linalg.qr(profiles[:, is_present].astype(np.float64))
    scale = np.abs(vertices).max()
    vertices = np.pad(vertices / scale, ((0, 0), (0, 1)))
    system = np.ones((len(vertices) + 1, vertices.shape[1]))
    target = np.eye(len(system))[-1]
    solutions = np.empty((expression.shape[0], vertices.shape[1]))
    for cell, point in enumerate(expression @ basis / scale):
        np.subtract(vertices, point[:, None], out=system[:-1])
        solutions[cell] = nnls(system, target, maxiter=30 * vertices.shape[1])[0]
    weights = np.zeros((len(solutions), len(is_present)))
    weights[:, is_present] = solutions[:, :-1] / solutions.sum(axis=1, keepdims=True)
    return weights


def compute_transition_scores(scores: np.ndarray, accepted: np.ndarray, types: Sequence[str]) -> pd.DataFrame:
    """Return each type's transition score: −Σ f log f over its scores f in its m hybrids, to base max(2, m)."""
    accepted = np.asarray(accepted) == 1
    in_hybrid = accepted & (accepted.sum(axis=1, keepdims=True) > 1)
    n_hybrids = in_hybrid.sum(axis=0)
    entropy = entr(np.where(in_hybrid, scores, 0)).sum(axis=0, dtype=float) / np.log(np.maximum(n_hybrids, 2))
    n_discrete = accepted.sum(axis=0) - n_hybrids
    return pd.DataFrame({"type": types, "n_discrete": n_discrete, "n_hybrid": n_hybrids, "transition_score": entropy})


def _compute_profiles(training: TrainingSet, rows: np.ndarray, depth: float) -> np.ndarray:
    """Return the log-normalised pseudobulk of each type in `rows`, as genes × types. An absent type is all zero."""
    shape = (len(training.types), len(training.cells))
    pooling = sparse.csr_matrix((np.ones(len(rows), np.float32), (training.labels[rows], rows)), shape)
    sizes = pooling @ training.cells.totals
    pooled = (pooling @ training.cells.values).toarray().T / np.where(sizes > 0, sizes, 1)
    return np.log1p(pooled * depth).astype(np.float32)


def _score_reference_cells(training: TrainingSet, rows: np.ndarray, depth: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (scores, labels) of a sample of each type, scored against profiles that exclude the scored cell.

    A cell scores much higher against a small type's profile that includes it, which would make new cells unknown.
    """
    rows = np.random.default_rng(training.seed).permutation(rows)
    rank = rank_within_groups(training.labels[rows])
    is_singleton = np.bincount(training.labels[rows])[training.labels[rows]] == 1
    cells_per_type = np.clip(_REFERENCE_CELLS // len(training.types), *_CELLS_PER_TYPE)
    scores, labels = [], []
    for fold in range(_INNER_FOLDS):
        is_scored = (rank % _INNER_FOLDS == fold) & (rank < cells_per_type)
        profiles = _compute_profiles(training, rows[~is_scored | is_singleton], depth)
        scores.append(solve_mixture_weights(normalise_log1p(training.cells.take(rows[is_scored]), depth), profiles))
        labels.append(training.labels[rows[is_scored]])
    return np.concatenate(scores), np.concatenate(labels)


def _fit_background_tails(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (tails, tail_thresholds). Tails come from a kernel density estimate that weights all types equally."""
    weights = 1 / np.bincount(labels)[labels]
    weights /= weights.sum()
    n_types = scores.shape[1]
    tails, thresholds = np.ones((n_types, len(_SCORE_GRID))), np.zeros(n_types)
    for code in np.unique(labels):
        type_scores = scores[:, code]
        deviation = np.sqrt(weights @ (type_scores - weights @ type_scores) ** 2)
        bandwidth = max(0.9 * deviation * len(type_scores) ** -0.2, _SCORE_GRID[1])
        masses = np.bincount(np.rint(type_scores / _SCORE_GRID[1]).astype(int), weights, len(_SCORE_GRID))
        tails[code] = ndtr((_SCORE_GRID[masses > 0] - _SCORE_GRID[:, None]) / bandwidth) @ masses[masses > 0]
        member_tails = np.interp(type_scores[labels == code], _SCORE_GRID, tails[code])
        lower, upper = np.quantile(member_tails, [0.25, 0.75])
        upper_whisker = member_tails[member_tails <= upper + 1.5 * (upper - lower)].max()
        # A score above those of all other types is never unknown. Otherwise every even mixture of two types would be.
        thresholds[code] = max(upper_whisker, weights[labels == code].sum())
    return tails, thresholds


def _compute_score_upper_bounds(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return types × types upper bounds of the scores in each type.

    Tails are rank-based, so they miss an uneven mixture of two distant types that the raw scores show.
    """
    by_type = pd.DataFrame(scores).groupby(labels)
    upper_bounds = by_type.mean() + _UPPER_BOUND_DEVIATIONS * (by_type.std() + _MIN_DEVIATION)
    return upper_bounds.reindex(range(scores.shape[1])).fillna(1).to_numpy()
