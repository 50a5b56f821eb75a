"""The tables, notes and figures that count an annotation's calls. A run and the recount of a subset share them."""

from typing import NamedTuple, TypedDict

import pandas as pd

from cellplasticity.analyses.annotate import AnnotateParameters, summaries
from cellplasticity.analyses.annotate.comparison import compare_conditions
from cellplasticity.analyses.annotate.exclusions import get_counted_types
from cellplasticity.analyses.annotate.notes import build_call_notes
from cellplasticity.analyses.annotate.sample_index import build_samples_table, measure_layer_ambiguity
from cellplasticity.analyses.annotate.sources import SourceOutputs
from cellplasticity.contract import Notes, Progress
from cellplasticity.dataset.design import Design
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.fates import IS_DOUBLET, LOW_COUNTS, NOT_IN_CONTROL, POOR_QUALITY
from cellplasticity.plasticity.info import REFERENCE_EMBEDDING
from cellplasticity.plasticity.phc import build_phc_table, build_phc_tables


class CallCounts(NamedTuple):
    """Parts of a `Result`. Each includes the part of the same name of the source."""

    tables: dict[str, pd.DataFrame]
    notes: list[str]
    figures: dict[str, str]


class CellCounts(TypedDict):
    n_cells: int
    n_unscored: int
    n_unknown: int
    n_doublet: int
    n_hybrid: int
    n_not_in_control: int
    n_low_quality: int


def count_cells(calls: Calls) -> CellCounts:
    return {
        "n_cells": len(calls.probabilities),
        "n_unscored": int((~calls.fates.is_scored).sum()),
        "n_unknown": int(calls.unknown.sum()),
        "n_doublet": int((calls.excluded == IS_DOUBLET).sum()),
        "n_hybrid": int(calls.fates.is_hybrid.sum()),
        "n_not_in_control": int((calls.excluded == NOT_IN_CONTROL).sum()),
        "n_low_quality": int(((calls.excluded == LOW_COUNTS) | (calls.excluded == POOR_QUALITY)).sum()),
    }


def count_calls(
    source: SourceOutputs,
    design: Design,
    parameters: AnnotateParameters,
    labels: pd.Categorical | None,
    progress: Progress,
    tests_design: bool,
) -> CallCounts:
    """Build the Phc and summary tables and, with `tests_design`, the comparison tables."""
    calls, scores = source.calls, source.scores
    tables, notes = build_phc_tables(calls), Notes()
    tables |= {f"phc_{level}": build_phc_table(calls.aggregate_to_level(level)) for level in calls.levels}
    if tests_design:
        comparison_tables, notes = compare_conditions(source, design, parameters, labels, progress)
        tables |= comparison_tables
    elif design.sample is not None:
        tables["samples"] = build_samples_table(source, design, [measure_layer_ambiguity(source, design, labels)])
    row_labels = calls.predicted if labels is None else labels
    tables["proportions"] = summaries.build_proportions_table(
        get_counted_types(calls, labels), design, tables.get("proportions")
    )
    tables["conditions"] = summaries.build_conditions_table(calls, scores.predictions.detected if scores else None)
    tables["confusion"] = summaries.build_confusion_table(calls, row_labels)
    tables["ecdf"] = summaries.build_ecdf_table(calls, row_labels)
    notes += build_call_notes(calls, tables["phc"], parameters, labels)
    tables |= source.tables
    return CallCounts(tables, [*source.notes, *notes], _list_figures(labels is not None, tables, source))


def _list_figures(has_labels: bool, tables: dict[str, pd.DataFrame], source: SourceOutputs) -> dict[str, str]:
    titles = {
        "phc": "Phc by pair of types",
        "comparison": "Change in Phc between conditions" if "comparison" in tables else None,
        "samples": "Plasticity index of each sample" if "samples" in tables else None,
        "types": "Predicted types",
        "reference_map": "Cells on the reference's map" if REFERENCE_EMBEDDING in source.obsm else None,
        "probability": "Type probabilities",
        "bias": "Fate bias",
        "hybrids": "Hybrid cells",
        "ecdf": "Distributions of probabilities",
        "confusion": "Labels against predictions" if has_labels else None,
        "proportions": "Type proportions",
        "attention": "Attention to gene sets" if "attention" in tables else None,
        "transition_scores": "Capybara's calls and transition scores" if "transitions" in tables else None,
    }
    return {name: title for name, title in titles.items() if title}
