"""The decision that a cell is unknown: as an outlier, as a blend of unclear types, or as part of a novel group."""

import numpy as np

from cellplasticity.models.group_matching import MIN_ANCHORS
from cellplasticity.models.model import Model
from cellplasticity.models.novelty import (
    IN_NOVEL_GROUP,
    NO_MIXTURE_FITS,
    UNRESOLVED_BLEND,
    convert_to_fit,
    remove_shared_residuals,
)
from cellplasticity.models.query import encode_batches
from cellplasticity.models.scores import CellPredictions, GroupNovelty, Scores
from cellplasticity.numerics.groups import split_rows_by_group

# A cell is unknown exactly if its fit is below 0.5.
_UNRESOLVED_BLEND_FIT = 0.49


def flag_unknown_cells(
    model: Model,
    predictions: CellPredictions,
    probabilities: np.ndarray,
    conditions: np.ndarray,
    group_novelty: GroupNovelty | None = None,
) -> Scores:
    """Return the scores with each cell's fit. A residual shared within one of `conditions` (codes) is discounted."""
    # A classifier with native calls provides these. `model.novelty` replaces them for the others.
    fit, is_unknown = predictions.residuals[:, 0].copy(), predictions.residuals[:, 1] == 1
    reasons, novel_groups = np.where(is_unknown, NO_MIXTURE_FITS, -1).astype(np.int8), np.full(len(fit), -1)
    if group_novelty:
        novel_groups = np.append(group_novelty.novel_indices, -1)[predictions.groups]

    if model.novelty:
        # Beside training cells, a few types that depart from them are more likely novel than on another platform.
        min_types = min(MIN_ANCHORS, len(model.types)) if predictions.is_training_cell.any() else 1
        for batch_rows in split_rows_by_group(encode_batches(conditions, predictions.is_training_cell)):
            rows = batch_rows[predictions.folds[batch_rows] >= 0]
            predicted = predictions.logits[rows].argmax(axis=1)
            is_novel = novel_groups[rows] >= 0 if group_novelty else None
            z_scores = model.novelty.standardise(predictions.residuals[rows], predicted)
            z_scores = remove_shared_residuals(z_scores, probabilities[rows], is_novel, min_types)
            fit[rows], reasons[rows] = model.novelty.score_cells(z_scores, predicted)

    is_unresolved = predictions.parents.is_unresolved(probabilities.argmax(axis=1)) & (reasons < 0)
    fit[is_unresolved], reasons[is_unresolved] = _UNRESOLVED_BLEND_FIT, UNRESOLVED_BLEND
    if group_novelty:
        rows = np.flatnonzero(novel_groups >= 0)
        group_fit = convert_to_fit(group_novelty.novelty[predictions.groups[rows]])
        fit[rows], reasons[rows] = np.minimum(fit[rows], group_fit), IN_NOVEL_GROUP
    return Scores(predictions, probabilities, fit, reasons, novel_groups)
