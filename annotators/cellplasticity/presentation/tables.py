"""The table that leads a layer, and the order of its rows, for the report, notebooks and the command line."""

import pandas as pd

from cellplasticity.contract.layer import LayerEntry
from cellplasticity.plasticity.phc import sort_by_hybrid_count

# A larger table is neither attached to a report, which must fit in an email, nor printed as JSON.
MAX_EMBEDDED_VALUES = 100_000


def get_main_table_name(layer: LayerEntry) -> str | None:
    """Return the name of the layer's table of tests or effects, or else of its first table, or None without tables."""
    return next((name for name in ("comparison", "effects", *layer.table_names) if name in layer.table_names), None)


def sort_by_relevance(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return `table` sorted by p-value or else by hybrid count, and a phrase that describes the order."""
    if p_value_columns := [column for column in ("p_adjusted", "p_value") if column in table]:
        return table.sort_values(p_value_columns, kind="stable"), "smallest p-values first"
    if {"type_a", "type_b", "n_cells", "n_hybrid"} <= set(table):
        return sort_by_hybrid_count(table), "most hybrids first, with inseparable and mostly unknown pairs last"
    if "n_hybrid" in table:
        return table.sort_values("n_hybrid", ascending=False, kind="stable"), "most hybrids first"
    return table, "in their stored order"
