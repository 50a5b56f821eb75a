"""Parsing of numbers with a decimal point or comma, and with optional thousands separators."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from cellplasticity.errors import InputError

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
_AMBIGUOUS_NUMBER_MESSAGE = "could be a decimal or thousands. Write it without grouping, as in 1250 or 1.25."


def read_numbers(text: pd.DataFrame, separator: str, origin: str) -> pd.DataFrame:
    """Convert `text` to floats, using the decimal mark that parses every value. Raise InputError if ambiguous."""
    unique_texts = pd.unique(text.to_numpy().ravel())
    parsed_with_point, parsed_with_comma = (
        {value: _parse_number(value, decimal) for value in unique_texts} for decimal in ".,"
    )
    valid_parses = [parsed for parsed in (parsed_with_point, parsed_with_comma) if None not in parsed.values()]

    def make_error(values: Collection[str], problem: str) -> InputError:
        row, column = np.argwhere(text.isin(values).to_numpy())[0]
        return InputError(
            f"{origin}, line {text.index[row]}: {text.columns[column]} {text.iat[row, column]!r} {problem}"
        )

    if not valid_parses:
        unparsable = [
            value for value in unique_texts if parsed_with_point[value] is None and parsed_with_comma[value] is None
        ]
        if unparsable:
            raise make_error(unparsable, "is not a number. Write digits only, as in 1250.5.")
        comma_values = [value for value in unique_texts if parsed_with_point[value] is None]
        raise make_error(comma_values, "has another decimal mark than the rest. Use points.")
    if len(valid_parses) == 2:
        # "1.250" is a decimal, unless a semicolon separator indicates a decimal-comma locale.
        ambiguous = [value for value in unique_texts if "," in value or (separator == ";" and "." in value)]
        if ambiguous:
            raise make_error(ambiguous, _AMBIGUOUS_NUMBER_MESSAGE)
    return text.apply(lambda column: column.map(valid_parses[0])).astype(float)


def reject_grouped_thousands(lines: Iterable[str], separator: str, origin: str) -> None:
    """Apply the ambiguity check of `read_numbers` to streamed `lines`, stopping at the first unambiguous decimal."""
    marks, example = ".," if separator == ";" else ",", ""
    for line in (line for line in lines if any(mark in line for mark in marks)):
        for number in re.findall(rf"{re.escape(separator)}[ \"]*(-?\d*[{marks}][\d.,]*\d)(?![\w-])", line):
            if not re.fullmatch(rf"[1-9]\d{{0,2}}([{marks}]\d{{3}})+", number):
                return
            example = example or number
    if example:
        raise InputError(f"In {origin}, {example!r} {_AMBIGUOUS_NUMBER_MESSAGE}")


def _parse_number(text: str, decimal: str) -> float | None:
    """Parse `text` with the decimal mark `decimal`. Return NaN for a missing value, and None if it is not a number."""
    if text.casefold() in _MISSING:
        return np.nan
    group_separators, mark = ("," if decimal == "." else ".") + " '’", re.escape(decimal)
    text = text.replace("−", "-")
    integer_pattern = rf"(\d+|[1-9]\d{{0,2}}([{group_separators}]\d{{3}})+)"
    if not re.fullmatch(rf"[+-]?({integer_pattern}({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?", text):
        return None
    number = float(re.sub(f"[{group_separators}]", "", text).replace(decimal, "."))
    return number if np.isfinite(number) else None
