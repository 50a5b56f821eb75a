"""Formatting tables and nested values for the report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cellplasticity.contract.layer import LayerEntry
from cellplasticity.export.tables import to_csv
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.presentation.descriptions import format_heading, get_column_description, get_table_title
from cellplasticity.presentation.tables import MAX_EMBEDDED_VALUES, sort_by_relevance

MAX_ROWS, MAX_COLUMNS = 60, 30
_MAX_LIST_ITEMS = 40
_MAX_CHARACTERS = 600


@dataclass(frozen=True)
class ReportTable:
    """The displayed part of a table. `n_rows` and `n_columns` are those of the full table."""

    name: str
    title: str
    # The heading and description of each displayed column that has a description.
    column_descriptions: list[tuple[str, str]]
    n_rows: int
    n_columns: int
    headings: list[str]
    is_numeric: list[bool]
    rows: list[tuple[str, ...]]
    sort_description: str
    # The full table, or None if it has more than `MAX_EMBEDDED_VALUES` values.
    csv: str | None


def build_report_table(layer: LayerEntry, name: str, table: pd.DataFrame, max_rows: int = MAX_ROWS) -> ReportTable:
    """Truncate `table` to `max_rows` × `MAX_COLUMNS`. A longer table is first sorted by p-value or hybrid count."""
    preview, sort_description = sort_by_relevance(table) if len(table) > max_rows else (table, "")
    preview = preview.iloc[:max_rows, :MAX_COLUMNS]
    return ReportTable(
        name,
        title=get_table_title(layer, name),
        column_descriptions=[
            (format_heading(str(column_name)), description)
            for column_name in preview
            if (description := get_column_description(layer, name, str(column_name)))
        ],
        n_rows=len(table),
        n_columns=len(table.columns),
        headings=[format_heading(str(column_name)) for column_name in preview],
        is_numeric=[dtype.kind in "iuf" for dtype in preview.dtypes],
        rows=[tuple(map(format_value, row)) for row in preview.itertuples(index=False)],
        sort_description=sort_description,
        csv=to_csv(table) if table.size <= MAX_EMBEDDED_VALUES else None,
    )


def flatten_values(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and text of each nested value, except for None and empty lists."""
    for name, value in list(values.items())[: 2 * _MAX_LIST_ITEMS]:
        if isinstance(value, Mapping):
            yield from flatten_values(value, f"{prefix}{name}.")
        elif value is not None and value != []:
            # Users quote these values in methods sections, so floats get 8 significant digits instead of 3.
            yield f"{prefix}{name}", redact_paths(f"{value:.8g}" if isinstance(value, float) else format_value(value))


def format_value(value: Any) -> str:
    """Format a scalar or list for display, truncating long lists and strings."""
    if isinstance(value, list | tuple):
        parts = [
            f"({format_value(item)})" if isinstance(item, list | tuple) else format_value(item)
            for item in value[:_MAX_LIST_ITEMS]
        ]
        return ", ".join(parts) + (f" and {len(value) - len(parts):,} more" if len(value) > len(parts) else "")
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value):
        return "–"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1000 <= abs(float(value)) < 1e9 else f"{value:.3g}"
    text = str(value)
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…"
