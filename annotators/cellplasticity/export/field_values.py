"""Each cell's value of a schema field, from what a curator supplied or else from the dataset's own columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from pydantic import ValidationError

from cellplasticity.analyses._common.file_terms import TERM_ID_SUFFIX
from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity.curation.metadata import CuratorMetadata, FieldSource
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.export.schema_fields import FIELDS, FieldValue, SchemaField
from cellplasticity.io.readers.text import read_lines

# The level of the cells that have no value in a source column.
BLANK_LEVEL = "(blank)"


@dataclass(frozen=True)
class FieldValues:
    """The parsed value of each of the cells' `levels`, which has one level for a constant."""

    levels: pd.Categorical
    values: dict[str, FieldValue]

    def to_column(self, part: str = "value") -> pd.Categorical:
        return pd.Categorical([getattr(self.values[level], part) for level in self.levels.categories])[
            self.levels.codes
        ]

    @property
    def first(self) -> FieldValue:
        return next(iter(self.values.values()))


def read_source_levels(data: Dataset, column: str) -> pd.Categorical:
    levels = data.get_levels(column)
    return levels.add_categories([BLANK_LEVEL]).fillna(BLANK_LEVEL).remove_unused_categories()


def parse_field_source(data: Dataset, field: SchemaField, source: FieldSource) -> FieldValues:
    """Return the values that `source` gives `field`. Raise InputError if any is invalid."""
    if (source.value is None) == (source.column is None) or (source.column and not field.is_per_cell):
        raise InputError(f"{field.title}: give one value{' or one column' if field.is_per_cell else ''}.")
    if source.column is None:
        return _parse_levels(field, _repeat_level(data, str(source.value)))
    return _parse_levels(field, read_source_levels(data, source.column), source.values)


def read_dataset_field(data: Dataset, field: SchemaField) -> FieldValues | None:
    """Return the dataset's own values of `field`, or None if it has none. Raise InputError for an invalid id."""

    def read_levels(key: str) -> pd.Categorical | None:
        if key in data.column_names:
            return read_source_levels(data, key)
        return _repeat_level(data, text) if isinstance(text := data.get_uns(key), str) else None

    names = read_levels(field.name)
    if field.is_term and (ids := read_levels(field.name + TERM_ID_SUFFIX)) is not None:
        pairs = (
            pd.Series(ids, dtype=str) if names is None else pd.Series(names, dtype=str) + " (" + np.asarray(ids) + ")"
        )
        return _parse_levels(field, pd.Categorical(pairs))
    try:
        # A column that only shares the field's name, such as `tissue`, may hold the authors' own words.
        return None if names is None or BLANK_LEVEL in names.categories else _parse_levels(field, names)
    except InputError:
        return None


def _repeat_level(data: Dataset, text: str) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(data.n_cells, np.int8), pd.Index([text]))


def _parse_levels(field: SchemaField, levels: pd.Categorical, texts: Mapping[str, str] = {}) -> FieldValues:
    if BLANK_LEVEL in levels.categories and BLANK_LEVEL not in texts:
        raise InputError(f"{field.title}: some cells have no value. Give one for {BLANK_LEVEL!r}.")
    if not field.is_per_cell and len(levels.categories) > 1:
        raise InputError(f"{field.title}: the cells have {format_names(levels.categories, 3)}, and one is allowed.")
    return FieldValues(levels, {level: field.parse_value(texts.get(level, level)) for level in levels.categories})


def merge_field_sources(metadata: Mapping[str, CuratorMetadata], rule: MergeRule) -> dict[str, FieldSource]:
    """Return the fields that the curators supplied. One that they supplied differently needs the rule "first"."""
    sources: dict[str, FieldSource] = {}
    for name, source in (item for curator_metadata in metadata.values() for item in curator_metadata.fields.items()):
        if sources.setdefault(name, source) != source and rule != "first":
            raise InputError(f"The curators gave different values of {name!r}. Name one curator, or let the first win.")
    return sources


def validate_field_sources(data: Dataset, sources: Mapping[str, FieldSource | None]) -> None:
    if unknown_names := [name for name in sources if name not in FIELDS]:
        raise InputError(f"There is no field {format_names(unknown_names)}. They are {format_names(FIELDS, 30)}.")
    for name, source in sources.items():
        if source:
            parse_field_source(data, FIELDS[name], source)


def read_fields_file(path: Path) -> dict[str, FieldSource]:
    """Read a YAML mapping from each field to its value, or to a `column` and optionally its `values`."""
    try:
        # BaseLoader keeps every scalar as text, so that a level such as `no` or `01` is not converted.
        content: Any = yaml.load("\n".join(read_lines(path, "file of fields")), yaml.BaseLoader)
        return {
            name: FieldSource.model_validate(entry if isinstance(entry, dict) else {"value": entry})
            for name, entry in content.items()
        }
    except (yaml.YAMLError, ValidationError, AttributeError) as error:
        raise InputError(
            f"{path.name!r} is not a YAML mapping of fields, as in `tissue: blood` or `sex: {{column: gender}}`."
        ) from error
