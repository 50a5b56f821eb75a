"""The shared inputs of a knockout: the baseline's model and calls, and the target cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from threading import Lock

import numpy as np

from cellplasticity.analyses.knockouts import KnockoutParameters
from cellplasticity.contract import Note, make_detail
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.cell_selection import find_levels
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.sources import FileSource
from cellplasticity.dataset.terms import LEVEL_SEPARATOR
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.cache import get_cache_path, load_cached_arrays, save_cached_arrays
from cellplasticity.messages import HostText, ParameterRef
from cellplasticity.models.knockouts import CellSummaries, is_additive
from cellplasticity.models.scoring import Scorer
from cellplasticity.parameters import to_list
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.rescoring import get_scorer, require_model


def build_prediction_note(what_changed: str) -> Note:
    return make_detail(
        "prediction", f"{what_changed} This is a model's prediction of how the cells would then be read."
    )


def describe_count_change(targets: str, scale: float) -> str:
    operation = f"multiplied by {scale:g}" if scale else "set to zero"
    return (
        f"Only the counts of {targets} were {operation} and no other gene responds, so no effect here does not mean "
        "none in a living cell."
    )


@dataclass(frozen=True)
class KnockoutExperiment:
    """The baseline's calls, scorer and fold of each cell, for all cells of the dataset."""

    baseline: Layer
    calls: Calls
    scorer: Scorer
    folds: np.ndarray
    # The dataset rows of the cells to perturb. All of them are scored in the baseline.
    rows: np.ndarray
    # The cached summaries of all cells, if there are any.
    summaries: CellSummaries | None

    @classmethod
    def from_baseline(cls, baseline: Layer, data: Dataset, parameters: KnockoutParameters) -> KnockoutExperiment:
        # A knockout that is requested during the warm-up waits for what that is loading, and does not load it again.
        with baseline.memo.setdefault("loading", Lock()):
            annotation, rows = Annotation(baseline), select_target_rows(baseline, data, parameters)
            calls, scorer = annotation.get_calls(data), get_scorer(baseline, data)
            return cls(baseline, calls, scorer, annotation.folds, rows, load_summaries(baseline, scorer))

    @property
    def has_additive_model(self) -> bool:
        """Whether the classifier can update a cell's score from the changed genes alone."""
        return is_additive(self.scorer)


def select_target_rows(baseline: Layer, data: Dataset, parameters: KnockoutParameters) -> np.ndarray:
    """Return the rows of the scored cells that `cells` and `condition` select. An empty selection is an error."""
    require_model(baseline)
    is_selected = data.select_cells(parameters.cells) & (Annotation(baseline).folds >= 0)
    if parameters.condition:
        if not (keys := to_list(baseline.parameters["condition_key"])):
            example = HostText(f", as in condition={parameters.condition[0]}", panel="")
            raise InputError(
                t"The layer {baseline.name!r} has no conditions. Annotate with {ParameterRef('condition_key')}, or "
                t"give {ParameterRef('cells')}{example}."
            )
        conditions, key = Design.from_parameters(data, baseline.parameters).condition, LEVEL_SEPARATOR.join(keys)
        is_selected &= conditions.isin(find_levels(parameters.condition, conditions.categories, key, "condition"))
    if not is_selected.any():
        raise InputError("The selection is empty once unscored cells and other conditions are left out. Widen it.")
    return np.flatnonzero(is_selected)


def load_summaries(baseline: Layer, scorer: Scorer, *, compute_if_missing: bool = False) -> CellSummaries | None:
    """Return the cached summaries of all cells, or None. Only an additive model on a file-backed dataset has them.

    `compute_if_missing` fills the cache, which costs as much as scoring all cells.
    """
    source = scorer.data.source
    if baseline.memo.get("summaries") is None and isinstance(source, FileSource) and is_additive(scorer):
        path = get_cache_path("summaries", baseline.id, baseline.created, *CellSummaries._fields)
        if cached_arrays := load_cached_arrays(path):
            baseline.memo["summaries"] = CellSummaries(**cached_arrays)
            baseline.memo["summaries"].prepare_members(scorer)
        elif compute_if_missing:
            baseline.memo["summaries"] = CellSummaries.from_dataset(scorer, Annotation(baseline).folds)
            save_cached_arrays(path, baseline.memo["summaries"]._asdict())
    return baseline.memo.get("summaries")


def validate_baseline(data: Dataset, parameters: KnockoutParameters, layers: Mapping[str, Layer]) -> None:
    """Check that the baseline has a model, covers the target cells, and read the same matrix as this request."""
    baseline = layers["baseline"]
    select_target_rows(baseline, data, parameters)
    # The counts may have moved, for example from X to a layer. The baseline is current, so their values are the same.
    if (source := data.with_matrix(baseline.parameters["matrix"]).matrix_info.source) != data.matrix_info.source:
        raise InputError(
            f"The layer {baseline.name!r} read {source}, and the knockout would read "
            f"{data.matrix_info.source}. Use one matrix for both."
        )
