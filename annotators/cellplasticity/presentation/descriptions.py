"""Titles, findings, methods text and settings of annotators and layers, for the panel and the report."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Any

from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import (
    FieldDisplay,
    Finding,
    Guide,
    Question,
    format_cell_count,
    format_cell_selection,
    join_names,
)
from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import CONTENT_HASH_PATTERN
from cellplasticity.engine.design_inheritance import get_explicit_values
from cellplasticity.engine.registry import load_annotators
from cellplasticity.errors import NotFoundError
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.parameters import Parameters, find_fields_of_kind

_HEADING_TERMS = {
    "fdr_nhoods": "FDR across neighbourhoods",
    "fdr_genes": "FDR across genes",
    "p_adjusted": "adjusted p",
    "p_value": "p-value",
    "log_fc": "log2 fold change",
    "ci_low": "95% interval from",
    "ci_high": "95% interval to",
    "type_a": "first type",
    "type_b": "second type",
    "group_a": "first group",
    "group_b": "second group",
    "n_de": "no. of changed genes",
    "phc": "Phc",
    "tf": "TF",
    "fdr": "FDR",
    "de": "DE",
    "n": "no. of",
    "nes": "NES",
    "es": "ES",
    "auroc": "AUROC",
    "auc": "AUC",
    "nhood": "neighbourhood",
    "nhoods": "neighbourhoods",
}
_HEADING_TERM_PATTERN = re.compile(f"(?<![^_])({'|'.join(_HEADING_TERMS)})(?![^_])")
# The codes of the notes that belong in a methods paragraph: only the run knows what it sampled or left out.
_METHODS_NOTE_CODES = ("unmeasured_genes", "sampled", "random_sets")
# `describe_resource` records an in-memory object by its type.
_OBJECT_TYPE_PATTERN = r"(?<![\w.])(dict|list|tuple|set|ndarray|Series|DataFrame|AnnData|Model)"
_MAX_SETTING_ITEMS = 50


@cache
def get_guide(name: str) -> Guide:
    """Return the guide of the annotator `name`, or a generic one if it has none or is no longer installed."""
    annotator = load_annotators().get(name)
    if annotator and annotator.guide:
        return resolve_name(annotator.guide)
    summary = annotator.summary if annotator else ""
    field_names = list(annotator.parameters.model_fields) if annotator else []
    specific_fields = [key for key in field_names if key not in shared_text.FIELD_DISPLAYS]
    methods = f"The analysis {name} was run."
    return Guide(
        format_heading(name),
        [Question(summary, primary_fields=specific_fields)],
        lambda layer: Finding(summary),
        lambda layer: methods,
    )


def format_heading(name: str) -> str:
    """Convert a snake_case name to a title, as "log_fc" to "Log2 fold change"."""
    heading = _HEADING_TERM_PATTERN.sub(lambda match: _HEADING_TERMS[match[0]], name).replace("_", " ")
    return heading[:1].upper() + heading[1:]


def get_field_display(annotator: str, parameter: str) -> FieldDisplay:
    """Return the form field of `parameter` from the annotator's guide, from the shared text or from its name."""
    display = (
        get_guide(annotator).fields.get(parameter)
        or shared_text.FIELD_DISPLAYS.get(parameter)
        or format_heading(parameter)
    )
    return FieldDisplay(display) if isinstance(display, str) else display


def get_option_display(annotator: str, option: str) -> FieldDisplay:
    """Return the form field of a figure's `option`. The title of an annotator parameter of that name is not reused."""
    display = get_field_display(annotator, option)
    is_parameter = annotator in load_annotators() and option in load_annotators()[annotator].parameters.model_fields
    return replace(display, title=format_heading(option)) if is_parameter else display


def describe_finding(layer: Layer) -> Finding:
    """Return the layer's finding. It is generic if an incomplete or older layer lacks the required values."""
    guide, first_figure = get_guide(layer.annotator), next(iter(layer.figures), None)
    with suppress(NotFoundError, KeyError):
        sentence, colour, figure = guide.finding(layer)
        return Finding(_clean_recorded_names(sentence), colour, figure if figure in layer.figures else first_figure)
    return Finding(f"{guide.title} was run.", figure=first_figure)


def describe_methods(layer: Layer) -> str:
    """Return the layer's methods paragraph: its guide's text, what the run sampled or left out, and its settings."""
    guide = get_guide(layer.annotator)
    text = f"{guide.title} was run."
    with suppress(NotFoundError, KeyError):
        text = guide.methods(layer)
    sentences = [text, *(note for note in layer.notes if note.code in _METHODS_NOTE_CODES)]
    if settings := [f"{title} = {value}" for title, value in _list_parameter_settings(layer).values()]:
        sentences.append(f"Settings, with defaults for all others: {'; '.join(settings)}.")
    return _clean_recorded_names(" ".join(sentences))


def _clean_recorded_names(text: str) -> str:
    """Remove directories and content hashes from `text`, as from "sets.gmt (0123456789abcdef)"."""
    text = re.sub(_OBJECT_TYPE_PATTERN + CONTENT_HASH_PATTERN, r"a Python \1", text)
    return redact_paths(re.sub(CONTENT_HASH_PATTERN, "", text))


def get_table_title(layer: LayerEntry, table: str) -> str:
    return get_guide(layer.annotator).tables.get(table) or shared_text.TABLE_TITLES.get(table) or format_heading(table)


def get_column_description(layer: LayerEntry, table: str, column: str) -> str:
    """Return a table column's description, or "". A guide's key "table.column" takes precedence over "column"."""
    guide_columns = get_guide(layer.annotator).columns
    return (
        guide_columns.get(f"{table}.{column}")
        or guide_columns.get(column)
        or shared_text.COLUMN_DESCRIPTIONS.get(column, "")
    )


def list_settings(layer: Layer) -> list[tuple[str, str]]:
    """Return the form title and text of the cells that were used, and of each given or inferred parameter."""
    is_filtered = layer.info.get("n_cells", 0) < layer.info.get("n_total_cells", 0)
    cells = {"cells": ("Cells", format_cell_count(layer.info) if is_filtered else "all")}
    return list((cells | _list_parameter_settings(layer)).values())


def _list_parameter_settings(layer: LayerEntry) -> dict[str, tuple[str, str]]:
    """Return the form title and text of each parameter that was given, was inferred or differs from its default."""
    annotator = load_annotators().get(layer.annotator)
    model = annotator.parameters if annotator else Parameters
    defaults = {key: field.get_default(call_default_factory=True) for key, field in model.model_fields.items()}
    # A value that a question fixes was not on its form.
    fixed_keys = {key for question in get_guide(layer.annotator).questions for key in question.fixed_values}
    values = layer.provenance["found"] | {
        key: value for key, value in get_explicit_values(layer).items() if value is not None and key not in fixed_keys
    }
    values |= {key: value for key, value in layer.parameters.items() if value not in (None, defaults.get(key))}
    settings = {}
    for key in filter(values.__contains__, layer.parameters):
        display, value = get_field_display(layer.annotator, key), values[key]
        if key in find_fields_of_kind(model, "cells"):
            text = format_cell_selection(value)
        else:
            text = display.choices.get(str(value)) or _format_setting(value)
        settings[key] = display.title, _clean_recorded_names(text)
    return settings


def _format_setting(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.10g}"
        case dict():
            return _format_setting([f"{key}: {item}" for key, item in value.items() if item != ""])
        case list():
            items = [f"({', '.join(map(str, item))})" if isinstance(item, list) else item for item in value]
            return join_names(items, _MAX_SETTING_ITEMS) or "none"
    return str(value)
