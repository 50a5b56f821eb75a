"""Ranking of cells for review, in groups that one decision can resolve. This module uses only arrays."""

from dataclasses import dataclass

import numpy as np

GROUP_KINDS = ("mislabelled", "unknown", "doubtful", "hybrid")  # in order of decreasing severity
NO_INDEX = -1
# The minimum ratio of the best type's probability to the label's. The model partly learns a frequent labelling error,
# which therefore reaches only `DOUBTFUL_ODDS`.
MISLABELLED_ODDS, DOUBTFUL_ODDS = 10.0, 3.0


@dataclass(frozen=True)
class ReviewGroup:
    kind: str
    label: int  # a code of the label column, or NO_INDEX
    best: int  # the most probable type, as a column of the probabilities
    second: int  # the second type of a hybrid, or NO_INDEX
    rows: np.ndarray  # in order of decreasing doubt
    doubt: float  # the sum over cells of 1 - P(label), or 1 - P(best) without a known label; 1 for an unknown cell


def build_review_groups(
    probabilities: np.ndarray,
    labels: np.ndarray,
    label_to_type: np.ndarray,
    is_hybrid: np.ndarray,
    is_unknown: np.ndarray,
) -> list[ReviewGroup]:
    """Return the groups, sorted by kind and then by decreasing doubt. Unscored (NaN) cells are omitted.

    `labels` holds each cell's label code, or `NO_INDEX`. `label_to_type` maps each code to its column in
    `probabilities`, or to `NO_INDEX` for a label that the model lacks and therefore cannot contradict.
    """
    all_rows = np.arange(len(labels))
    best = probabilities.argmax(axis=1)
    max_probability = probabilities[all_rows, best]
    label_columns = np.append(label_to_type, NO_INDEX)[labels]
    label_probability = np.where(label_columns == NO_INDEX, max_probability, probabilities[all_rows, label_columns])
    # An unknown cell's probabilities only rank types that all fit poorly, so they are no evidence against its label.
    is_mislabelled = (max_probability >= MISLABELLED_ODDS * label_probability) & ~is_unknown
    kind = np.select(
        [is_mislabelled, is_unknown, max_probability >= DOUBTFUL_ODDS * label_probability, is_hybrid],
        range(len(GROUP_KINDS)),
        NO_INDEX,
    )
    rows = np.flatnonzero((kind != NO_INDEX) & np.isfinite(max_probability))
    if not len(rows):
        return []

    runner_up_probabilities = probabilities[rows]
    runner_up_probabilities[np.arange(len(rows)), best[rows]] = -1
    second = np.where(is_hybrid[rows] & ~is_unknown[rows], runner_up_probabilities.argmax(axis=1), NO_INDEX)
    doubt = np.where(is_unknown[rows], 1.0, 1.0 - label_probability[rows])
    keys, group_indices = np.unique(
        np.column_stack([kind[rows], labels[rows], best[rows], second]), axis=0, return_inverse=True
    )
    group_indices = group_indices.ravel()
    totals = np.bincount(group_indices, doubt)
    members = np.split(rows[np.lexsort((-doubt, group_indices))], np.cumsum(np.bincount(group_indices))[:-1])
    groups = [
        ReviewGroup(GROUP_KINDS[kind], label, best, second, cells, total)
        for (kind, label, best, second), cells, total in zip(keys.tolist(), members, totals.tolist(), strict=True)
    ]
    return sorted(groups, key=lambda group: (GROUP_KINDS.index(group.kind), -group.doubt))
