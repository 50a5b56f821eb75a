"""The model of each term over replicates, and the neighbourhoods in which it can be tested."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np
import pandas as pd

from cellplasticity.dataset.design import Design
from cellplasticity.dataset.term_model import TermModel, build_term_model, validate_design
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import AnalysisRef, ParameterRef
from cellplasticity.numerics.linear_model import UntestableError

MAX_SAMPLES = 1000


def build_models(design: Design, cell_mask: np.ndarray) -> list[TermModel]:
    """Return each term's model of the cells in `cell_mask`. Raises `InputError` if one is untestable."""
    if validate_design(design, "milode").sample is None:
        raise InputError(
            t"{AnalysisRef('milode')} needs biological replicates, since cells of one sample are not independent. "
            t"Set {ParameterRef('sample_key')} to the column that holds them. "
            t"The columns are {format_names(design.data.column_names, 30)}."
        )
    models = []
    for term in design.terms:
        if (model := build_term_model(design, term, cell_mask, joint=True)) is None:
            raise InputError(
                t"{term.subject} has no replicates: each has one sample, so the variation between samples cannot be "
                t"estimated. Check {ParameterRef('sample_key')}, or add samples."
            )
        if len(model) > MAX_SAMPLES:
            raise InputError(
                t"There are {len(model):,} samples, over the limit of {MAX_SAMPLES:,}. "
                t"Check {ParameterRef('sample_key')}."
            )
        model.build_matrix()  # Raises if the term is confounded.
        models.append(model)
    return models


def group_by_replicates(models: Iterable[TermModel]) -> list[list[TermModel]]:
    """Group the models that pool the same cells into the same replicates, and so share their sums."""
    return _group_models(models, lambda model: model.cell_codes.tobytes())


def group_by_fit(models: Iterable[TermModel]) -> list[list[TermModel]]:
    """Group models of the same replicates whose design matrices span the same space, and so share one fit."""
    return _group_models(models, lambda model: (model.paired and model.unit_key, model.term.kind == "trend"))


def _group_models(models: Iterable[TermModel], get_key: Callable[[TermModel], Hashable]) -> list[list[TermModel]]:
    groups = defaultdict(list)
    for model in models:
        groups[get_key(model)].append(model)
    return list(groups.values())


def encode_samples(design: Design, cell_mask: np.ndarray) -> np.ndarray:
    """Return each cell's index among the combinations of unit, condition and trend value, or −1 if it is excluded."""
    is_included = cell_mask & design.is_complete
    units, _ = design.find_replicates(list(design.condition.categories), is_included) or (design.sample, False)
    cells = pd.DataFrame(
        {"unit": units, "condition": design.condition, "trend": 0 if design.trend is None else design.trend}
    )
    codes = np.full(len(cells), -1)
    codes[is_included] = cells[is_included].groupby(list(cells), observed=True).ngroup()
    return codes


def find_skip_reasons(model: TermModel, present: np.ndarray, min_replicates: int) -> np.ndarray:
    """Return, for each row of the neighbourhoods × replicates mask `present`, why the term is untestable, or ""."""

    def find_reason(pattern: np.ndarray) -> str:
        try:
            model.build_matrix(pattern)
        except UntestableError as error:
            return error.reason
        return next((f"one sample of {name}" for name in model.find_unreplicated(pattern, min_replicates)), "")

    patterns, inverse = np.unique(present, axis=0, return_inverse=True)
    return np.array([find_reason(pattern) for pattern in patterns], dtype=object)[inverse.ravel()]
