"""Selection of the types, pairs and conditions that a figure shows, from its text options or by default."""

from collections.abc import Sequence

import pandas as pd

from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import format_pair_name, make_hdf5_names
from cellplasticity.parameters import validate_parameters
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.calls import find_pairs
from cellplasticity.plasticity.phc import filter_headline_candidates
from cellplasticity.plotting.options import MAX_NAMES, resolve_names, validate_item_count

MAX_CONDITIONS = 8


def select_types(layer: Layer, option: str, max_count: int) -> list[str]:
    """Return the types named in `option`, or the `max_count` most frequently predicted, in the model's order."""
    types = Annotation(layer).types
    if option:
        return resolve_names(option, types, "type")
    sizes = layer.table("proportions").groupby("type", observed=True)["n_cells"].sum().reindex(types)
    return list(sizes.index[sizes.rank(method="first", ascending=False) <= max_count])


def select_pairs(layer: Layer, option: str, max_count: int) -> list[tuple[str, str]]:
    """Return the pairs named in `option`, or the `max_count` with most hybrids.

    Pairs with no hybrids are selected by default only if no pair has any.
    """
    types = Annotation(layer).types
    if not option:
        pairs = (
            filter_headline_candidates(layer.table("phc"))
            .groupby(["type_a", "type_b"], sort=False, observed=True)["n_hybrid"]
            .sum()
        )
        return list((pairs[pairs > 0] if pairs.any() else pairs).nlargest(max_count).index)
    # Try the `A_vs_B` form of column names first, because a type name may contain a comma or a colon.
    column_names = make_hdf5_names(types)
    exact_matches = [
        (a, b)
        for a in types
        if option.startswith(column_names[a])
        for b in types
        if option == format_pair_name(column_names[a], column_names[b])
    ]
    requested = (
        exact_matches[:1] or validate_parameters(AnnotateParameters, {"pairs": option}, "The figure").pairs or []
    )
    validate_item_count(len(requested), MAX_NAMES, "pairs")
    return [(types[a], types[b]) for a, b in find_pairs(requested, types)]


def select_conditions(layer: Layer, option: str, max_count: int = MAX_CONDITIONS) -> list[str]:
    """Return the conditions named in `option`, or the first `max_count` with the control first."""
    conditions = sorted(layer.table("conditions")["condition"], key=lambda name: name != Annotation(layer).control)
    return resolve_names(option, conditions, "condition") if option else conditions[:max_count]


def describe_omitted_types(layer: Layer, shown: Sequence[str]) -> str:
    """Return a caption sentence if `shown` omits some types, and otherwise an empty string."""
    n_types = len(Annotation(layer).types)
    return f" Showing {len(shown)} of {n_types} types." if len(shown) < n_types else ""


def describe_omitted_conditions(layer: Layer, shown: Sequence[str]) -> str:
    n_conditions = len(layer.table("conditions"))
    return f" Showing {len(shown)} of {n_conditions} conditions." if len(shown) < n_conditions else ""


def select_rows(table: pd.DataFrame, pairs: Sequence[tuple[str, str]], conditions: Sequence[str]) -> pd.DataFrame:
    """Return the rows of `table` for `pairs`, in either orientation, and `conditions`, in the order given."""
    keys = [
        (*orientation, condition) for pair in pairs for orientation in (pair, pair[::-1]) for condition in conditions
    ]
    return pd.DataFrame(keys, columns=["type_a", "type_b", "condition"]).merge(table)


def format_pair_names(rows: pd.DataFrame) -> list[str]:
    suffixes = {True: "", False: " (not separable)"}
    return [f"{row.type_a} vs {row.type_b}{suffixes[getattr(row, 'separable', True)]}" for row in rows.itertuples()]
