"""Names for an annotate layer's novel groups, and training on named cells that the control lacks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.analyses.curate import GROUP_NAMES_COLUMN
from cellplasticity.contract import Progress, make_caution
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.labels import to_labels
from cellplasticity.errors import InputError, format_names
from cellplasticity.plasticity.annotation import Annotation

if TYPE_CHECKING:
    from cellplasticity.models.model import Model

# A name with fewer named cells in the control is also learned from the other conditions that have it.
MIN_CONTROL_CELLS = 20


def label_novel_groups(layer: Layer, names: Mapping[str, str]) -> pd.DataFrame:
    """Return a column with each cell's name, given `names` by group. It is missing outside the named groups.

    Names that differ only in case, from each other or from a known type, get one spelling.
    """
    if "novel_group" not in layer.columns or not len((groups := layer.column("novel_group")).cat.categories):
        raise InputError(f"The layer {layer.name!r} has no novel groups.")
    if missing_groups := [group for group in names if group not in groups.cat.categories]:
        raise InputError(
            f"The layer {layer.name!r} has no group {format_names(missing_groups)}. "
            f"It has {format_names(groups.cat.categories)}."
        )
    names = {group: name.strip() for group, name in names.items() if name.strip()}
    if not names:
        raise InputError("Give a name to at least one group.")
    if placeholders := sorted(set(names.values()) - set(to_labels(pd.Series(list(names.values()))).categories)):
        raise InputError(f"{format_names(placeholders)} means that a cell has no type. Choose another name.")
    spellings = {name.casefold(): name for name in (*sorted(names.values(), reverse=True), *Annotation(layer).types)}
    labels = groups.astype(object).map({group: spellings[name.casefold()] for group, name in names.items()})
    return pd.DataFrame({GROUP_NAMES_COLUMN: pd.Categorical(labels)})


def fit_with_named_cells(
    data: Dataset, parameters: AnnotateParameters, is_named: np.ndarray, calls: pd.Series, progress: Progress
) -> Model | None:
    """Fit a model to the control and to each condition that has cells in `is_named` whose type the control lacks.

    Return None if there is no such condition, in which case annotate's own training learns every name. A condition's
    other cells must be trained on too, or its effect on all types would be learned as a marker of the named type. They
    have their label if the control has that type, or else their entry of `calls`. Those called unknown are left out.
    """
    # Imported here because the models would slow down the viewer's startup.
    from cellplasticity.analyses.annotate.training import fit_with_parameters, get_control_mask, get_training_labels

    if not is_named.any() or (is_control := get_control_mask(data, parameters)) is None:
        return None
    _, labels = get_training_labels(data, parameters.label_key)
    design, is_named = Design.from_parameters(data, parameters), is_named & (labels.codes >= 0)
    control_counts = np.bincount(labels.codes[is_named & is_control], minlength=len(labels.categories))
    conditions = design.condition.codes
    is_added = is_named & ~is_control & (conditions >= 0) & (control_counts < MIN_CONTROL_CELLS)[labels.codes]
    if not is_added.any():
        return None
    is_trained = is_control | np.isin(conditions, conditions[is_added]) & (is_named | (calls != UNKNOWN).to_numpy())
    keeps_label = is_control | is_named | labels.isin(labels[is_control].dropna().unique())
    call_codes = np.where(data.is_low_quality, -1, labels.categories.get_indexer(calls.to_numpy(object)))
    labels = pd.Categorical.from_codes(np.where(keeps_label, labels.codes, call_codes), labels.categories)
    model = fit_with_parameters(data, labels, parameters, progress, train=is_trained, groups=design.individual)
    added_types, added_conditions = (
        format_names(column[is_added].remove_unused_categories().categories) for column in (labels, design.condition)
    )
    caution = make_caution(
        "named_outside_control",
        f"The control has too few cells of {added_types}, so the model also learned from {added_conditions}. "
        "That can hide a change in plasticity, so compare the other types in the earlier layer.",
    )
    return replace(model, notes=[*model.notes, caution])
