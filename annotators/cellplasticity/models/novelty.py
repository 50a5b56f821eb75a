"""Novelty of single cells: their residuals from `TypeProfiles`, against those of held-out reference cells."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cellplasticity.models.cell_groups import MIN_GROUP_CELLS
from cellplasticity.numerics.groups import split_rows_by_group

REASONS = (
    "lacks its type's markers",
    "has genes of no known type",
    "lacks markers and has other genes",
    "fits no mix",
    "in a novel group",
    "blend of unclear types",
)
LACKS_MARKERS, HAS_OTHER_GENES, HAS_BOTH_RESIDUALS, NO_MIXTURE_FITS, IN_NOVEL_GROUP, UNRESOLVED_BLEND = range(
    len(REASONS)
)
# A spread is read from the upper tail, where dropout puts cells: this quantile is that many standard deviations.
_TAIL_QUANTILE, _TAIL_DEVIATIONS = 0.9, 1.28
# For the two residuals. With smaller spreads, a slight difference in very uniform cells would count as a new type.
_MIN_SPREADS = np.array([0.04, 0.4])
# A type's limit includes this fraction of its held-out cells, and is at least this many standard deviations.
_KNOWN_FRACTION, _MIN_LIMIT = 0.99, 4.0
_MIN_CONFIDENCE = 0.7
# A smaller shared residual is sampling noise, and leaves each cell's fit independent of the other cells.
_MIN_SHARED_Z_SCORE = 0.5


@dataclass(frozen=True)
class NoveltyDetector:
    """The distribution of `TypeProfiles.compute_residuals` in known cells, by predicted type.

    `centres` is each type's median of all three columns. `trends` (slopes on the third, log detected genes) and
    `spreads` are of the first two: the lack of markers and the excess of other genes.
    """

    centres: np.ndarray
    trends: np.ndarray
    spreads: np.ndarray
    # For each type, the distance beyond which a cell is unknown.
    limits: np.ndarray

    @classmethod
    def fit(cls, residuals: np.ndarray, predicted: np.ndarray, n_types: int) -> Self:
        """Fit to held-out cells. A type with few cells takes the values of all cells."""
        members = [
            rows if len(rows) >= MIN_GROUP_CELLS else np.arange(len(predicted))
            for rows in split_rows_by_group(predicted, n_types)
        ]
        centres = np.array([np.median(residuals[rows], axis=0) for rows in members])
        centred, depths = np.hsplit(residuals - centres[predicted], [2])
        trends = (depths * centred).sum(axis=0) / (np.sum(depths**2) + 1)
        detector = cls(centres, trends, np.ones((n_types, 2)), np.zeros(n_types))
        unscaled = detector.standardise(residuals, predicted)
        min_spreads = np.maximum(_estimate_spreads(unscaled), _MIN_SPREADS)
        detector = replace(
            detector, spreads=np.maximum([_estimate_spreads(unscaled[rows]) for rows in members], min_spreads)
        )
        distances = compute_distances(detector.standardise(residuals, predicted))
        limits = [np.quantile(distances[rows], _KNOWN_FRACTION, method="lower") for rows in members]
        return replace(detector, limits=np.maximum(limits, _MIN_LIMIT))

    def standardise(self, residuals: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return the lack of markers and the excess of other genes as z-scores (cells × 2), adjusted for depth."""
        centred, depths = np.hsplit(residuals - self.centres[predicted], [2])
        return (centred - np.clip(depths, -1, 1) * self.trends) / self.spreads[predicted]

    def score_cells(self, z_scores: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (fit, reason). `fit` is 0.5 at the limit. `reason` indexes `REASONS`, or is -1 if fit >= 0.5."""
        fit, (deficit, excess) = convert_to_fit(compute_distances(z_scores) / self.limits[predicted]), z_scores.T
        conditions = [fit >= 0.5, deficit > 2 * excess, excess > 2 * deficit]
        return fit, np.select(conditions, [-1, LACKS_MARKERS, HAS_OTHER_GENES], HAS_BOTH_RESIDUALS)


def remove_shared_residuals(
    z_scores: np.ndarray, probabilities: np.ndarray, is_novel: np.ndarray | None, min_types: int
) -> np.ndarray:
    """Return `z_scores` relative to the centre and spread that the types share, as after a treatment.

    Both are medians over the predicted types, without the cells `is_novel`. If that is None, novel cells are avoided by
    taking only confidently called types, and the spread of the lower tail. One type alone may be novel, so its lack of
    markers is never discounted. Nothing is removed unless `min_types` types are common.
    """
    predicted, tail_quantile = probabilities.argmax(axis=1), _TAIL_QUANTILE
    if is_novel is None:
        n_confident = np.bincount(predicted, probabilities.max(axis=1) >= _MIN_CONFIDENCE)
        is_novel, tail_quantile = (2 * n_confident <= np.bincount(predicted))[predicted], 1 - _TAIL_QUANTILE
    rows = np.flatnonzero(~is_novel)
    by_type = [z_scores[rows[members]] for members in split_rows_by_group(predicted[rows])]
    quantiles = [np.quantile(z, [tail_quantile, 0.5], axis=0) for z in by_type if len(z) >= MIN_GROUP_CELLS]
    if len(quantiles) < min_types:
        return z_scores
    tails, centres = np.swapaxes(quantiles, 0, 1)
    centre, spread = np.median(centres, axis=0), np.median(np.abs(tails - centres), axis=0) / _TAIL_DEVIATIONS
    if len(quantiles) == 1:
        centre[0], spread[0] = 0, 1
    return (
        (z_scores - np.maximum(centre, 0)) / np.maximum(spread, 1) if centre.max() > _MIN_SHARED_Z_SCORE else z_scores
    )


def compute_distances(z_scores: np.ndarray) -> np.ndarray:
    """Return each cell's distance from its type. Only positive z-scores count, and both count for more than one."""
    deficit, excess = np.maximum(z_scores, 0).T
    return np.sqrt(deficit * deficit + deficit * excess + excess * excess)


def convert_to_fit(relative_distances: np.ndarray) -> np.ndarray:
    """Map distances, as multiples of their limit, to a fit that falls from 1 and is 0.5 at the limit."""
    return np.exp2(-np.square(relative_distances)).astype(np.float32)


def _estimate_spreads(centred: np.ndarray) -> np.ndarray:
    return np.quantile(centred, _TAIL_QUANTILE, axis=0) / _TAIL_DEVIATIONS
