"""Resolve the cell types that replace clusters, and compare pairs of types with Phc."""

import numpy as np
import pandas as pd

from cellplasticity.analyses.raceid import RaceIdParameters
from cellplasticity.contract import Context
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef
from cellplasticity.plasticity.annotation import Annotation

MAX_GROUPS = 300


def resolve_cell_types(
    data: Dataset, parameters: RaceIdParameters, context: Context, rows: np.ndarray
) -> pd.Categorical | None:
    """Return the types of the cells in `rows`, or None if the analysis is to cluster them.

    The types come from `label_key`. If only Phc was requested, they are the baseline layer's labels or predictions.
    """
    baseline = context.layers.get("baseline")
    key = parameters.label_key or (Annotation(baseline).label_key if baseline else None)
    if key is not None and (parameters.label_key or key in data.column_names):
        labels = data.get_labels(key)
    elif baseline is not None:
        labels = pd.Categorical(baseline.column("pred")).set_categories(Annotation(baseline).types)
    else:
        return None
    types = labels[rows].remove_unused_categories()
    if not 2 <= len(types.categories) <= MAX_GROUPS:
        raise InputError(
            t"The cells that pass the filter have {len(types.categories):,} types "
            t"({format_names(types.categories, 4)}), and 2 to {MAX_GROUPS} are needed. Choose another "
            t"{ParameterRef('label_key')}, or none to find clusters."
        )
    return types


def find_group_codes(names: list[str], groups: pd.Categorical, parameter_name: str) -> np.ndarray:
    """Return the category codes of `names`. An unknown name raises an InputError that cites `parameter_name`."""
    codes = groups.categories.get_indexer(names)
    if (codes < 0).any():
        unknown_names = [name for name, code in zip(names, codes, strict=True) if code < 0]
        raise InputError(
            t"{ParameterRef(parameter_name)} names {format_names(unknown_names)}, but the groups are "
            t"{format_names(groups.categories, 40)}."
        )
    return codes


def build_phc_comparison(measure: pd.DataFrame, column_name: str, baseline: Layer) -> pd.DataFrame:
    """Return the baseline's Phc table with `column_name` added from `measure`, a symmetric types × types matrix."""
    phc = baseline.table("phc").astype({"type_a": str, "type_b": str})
    phc = phc[phc["type_a"].isin(measure.index) & phc["type_b"].isin(measure.index)]
    values = measure.to_numpy()[measure.index.get_indexer(phc["type_a"]), measure.index.get_indexer(phc["type_b"])]
    return phc[["type_a", "type_b", "condition", "n_cells", "phc", "ci_low", "ci_high"]].assign(**{column_name: values})
