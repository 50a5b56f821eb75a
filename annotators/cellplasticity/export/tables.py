"""CSV output that is safe from formula injection in spreadsheets."""

import re
from pathlib import Path
from typing import Any, overload

import pandas as pd

from cellplasticity.io.filesystem.atomic import write_atomically

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# The default level, 9, takes three times as long to save 4% more.
_GZIP_OPTIONS: Any = {"method": "gzip", "compresslevel": 6}


@overload
def to_csv(table: pd.DataFrame) -> str: ...
@overload
def to_csv(table: pd.DataFrame, path: str | Path) -> None: ...
def to_csv(table: pd.DataFrame, path: str | Path | None = None) -> str | None:
    """Write `table` without its index to `path`, or return the text. Formula-like strings get a leading quote."""
    columns = {index: _escape_column(values) for index, (_, values) in enumerate(table.items())}
    headings = [_escape_formula(name) for name in table.columns]
    escaped_table = pd.DataFrame(columns, copy=False).set_axis(headings, axis=1)
    if path is None:
        return escaped_table.to_csv(index=False, lineterminator="\r\n")
    with write_atomically(path) as temporary:
        compression = _GZIP_OPTIONS if Path(path).suffix.lower() == ".gz" else None
        escaped_table.to_csv(temporary, index=False, lineterminator="\r\n", compression=compression)
    return None


def _escape_column(values: pd.Series) -> Any:
    return values.array if values.dtype.kind in "biuf" else values.map(_escape_formula, na_action="ignore").array


def _escape_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
