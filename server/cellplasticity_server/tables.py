"""Filtering, sorting and pagination of tables with up to millions of rows."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from flask import Response
from flask.typing import ResponseReturnValue
from pydantic import Field, Json
from pydantic_core import to_json

from cellplasticity.dataset.labels import to_levels
from cellplasticity.errors import InputError, format_names
from cellplasticity.presentation.descriptions import format_heading
from cellplasticity_server.serialization import RequestModel, build_csv_response, to_records

MAX_JSON_ROWS = 100_000
MAX_LEVELS = 60


class TableQuery(RequestModel):
    format: Literal["json", "csv", "page", "genes"] = Field(
        "json", description="Records; CSV; records with their columns and total; or the distinct values of `gene`."
    )
    search: str = Field("", description="Keep the rows in which a text column contains this, in any letter case.")
    where: Json[dict[str, str]] | None = Field(None, description="A JSON object of columns and the values to keep.")
    sort: str | None = Field(None, description="The column to sort by. Missing values come last.")
    descending: bool = False
    offset: int = Field(0, ge=0, lt=2**63)
    limit: int | None = Field(None, ge=1, lt=2**63, description=f"By default all; in JSON up to {MAX_JSON_ROWS:,}.")


def build_table_response(
    table: pd.DataFrame, query: TableQuery, name: str, describe_column: Callable[[str], str] = lambda column: ""
) -> ResponseReturnValue:
    """Return the rows of `table` selected by `query`, in its format. `name` is the file name of a CSV download."""
    rows = _sort_rows(table, np.flatnonzero(_filter_rows(table, query)), query)
    if query.format == "genes":
        return _get_column(table, "gene").iloc[rows].dropna().unique()[query.offset :][: query.limit].tolist()
    page_rows = rows[query.offset :][: query.limit]
    if query.format == "csv":
        return build_csv_response(table.iloc[page_rows], name)
    if len(page_rows) > MAX_JSON_ROWS:
        raise InputError(
            f"The query selects {len(page_rows):,} rows, and JSON is limited to {MAX_JSON_ROWS:,}. "
            "Use offset and limit, or format=csv."
        )
    page = to_records(table.iloc[page_rows])
    if query.format == "json":
        # pydantic's encoder is several times faster than `json`, which matters with hundreds of types.
        return Response(to_json(page), mimetype="application/json")
    columns = [
        _describe_column(column) | {"title": format_heading(str(key)), "meaning": describe_column(str(key))}
        for key, column in table.items()
    ]
    return {"columns": columns, "rows": page, "total": len(rows)}


def _get_column(table: pd.DataFrame, name: str) -> pd.Series:
    if name not in table:
        raise InputError(f"The table has no column {name!r}. It has {format_names(table, 30)}.")
    return table[name]


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _filter_rows(table: pd.DataFrame, query: TableQuery) -> np.ndarray:
    """Return a boolean mask of the rows that match `query.where` and `query.search`."""
    mask = np.ones(len(table), bool)
    for name, value in (query.where or {}).items():
        mask &= to_levels(_get_column(table, name)) == value
    if search_text := query.search.strip().casefold():
        search_mask = np.zeros(len(table), bool)
        for levels in (pd.Categorical(column) for _, column in table.items() if not _is_numeric(column)):
            level_matches = [search_text in str(level).casefold() for level in levels.categories]
            # The appended entry is selected by code -1, a missing value.
            search_mask |= np.array([*level_matches, False])[levels.codes]
        mask &= search_mask
    return mask


def _sort_rows(table: pd.DataFrame, rows: np.ndarray, query: TableQuery) -> np.ndarray:
    if query.sort is None:
        return rows
    column = _get_column(table, query.sort).iloc[rows]
    keys = pd.Series(column.array if _is_numeric(column) else to_levels(column), rows)
    return keys.sort_values(ascending=not query.descending, kind="stable").index.to_numpy()


def _describe_column(column: pd.Series) -> dict[str, Any]:
    description: dict[str, Any] = {"name": column.name, "numeric": _is_numeric(column)}
    if not _is_numeric(column) and column.nunique() <= min(MAX_LEVELS, len(column) // 2):
        description["levels"] = to_levels(column).categories.tolist()
    return description
