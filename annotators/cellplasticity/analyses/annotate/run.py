"""The annotate run: probabilities from one of three sources, and then the calls and tables."""

from contextlib import suppress

import numpy as np
import pandas as pd

from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.analyses.annotate.counts import count_calls, count_cells
from cellplasticity.analyses.annotate.sources import SourceOutputs, build_external_outputs, build_model_outputs
from cellplasticity.contract import Context, Result, scale_progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.design_summary import summarise_design
from cellplasticity.errors import InputError
from cellplasticity.models.drivers import build_driver_tables
from cellplasticity.plasticity.annotation import get_boundary_arrays
from cellplasticity.plasticity.calls import Pair
from cellplasticity.plasticity.info import AnnotateInfo
from cellplasticity.plasticity.phc import rank_pairs_by_hybrid_count

# Bias and hybrid columns are stored for this many pairs, or fewer in a large dataset. The rest are derived on request.
MAX_STORED_PAIRS, MAX_STORED_PAIR_VALUES = 66, 5_000_000
MAX_EXPLAINED_PAIRS = 15
# Listed in the viewer's sidebar directly after the hybrid columns, if the source provides them.
_LISTED_SOURCE_COLUMNS = ("hybrid_chance", "mixture", "mixed", "doublet_score", "spillover_score")


def run_annotate(data: Dataset, parameters: AnnotateParameters, context: Context) -> Result[AnnotateInfo]:
    """Obtain type probabilities, call hybrids, and build the Phc, comparison and summary tables."""
    label_key, labels = _find_dataset_labels(data, parameters)
    design = Design.from_parameters(data, parameters)
    control = design.control if design.factor_keys else None
    if parameters.probabilities:
        source = build_external_outputs(design, parameters, labels)
    else:
        source = build_model_outputs(design, parameters, labels, control, context)
    calls = source.calls

    context.progress(0.85, "Counting hybrids")
    count_progress = scale_progress(context.progress, 0.86, 0.98)
    tables, notes, figures = count_calls(source, design, parameters, labels, count_progress, design.is_comparison)
    ranked_pairs = rank_pairs_by_hybrid_count(calls, tables["phc"])
    max_stored = int(np.clip(MAX_STORED_PAIR_VALUES // data.n_cells, 5, MAX_STORED_PAIRS))
    stored_pairs = ranked_pairs if parameters.pairs else ranked_pairs[:max_stored]
    if source.scorer:
        tables |= build_driver_tables(source.scorer.model, calls.get_pair_names(ranked_pairs[:MAX_EXPLAINED_PAIRS]))

    listed = calls.list_sidebar_columns(ranked_pairs)
    listed[3:3] = [name for name in _LISTED_SOURCE_COLUMNS if name in source.obs]
    if len(tables.get("novel_groups", ())):
        listed.insert(1, "novel_group")
    return Result(
        obs=calls.build_columns(stored_pairs) | source.obs,
        obsm={"probabilities": calls.probabilities} | source.obsm,
        array_columns=calls.array_columns,
        tables=tables,
        arrays=source.arrays | get_boundary_arrays(calls),
        info=_build_info(source, design, label_key, control, stored_pairs),
        notes=notes,
        figures=figures,
        listed=listed,
        on_request=calls.list_derivable_columns() | source.on_request,
    )


def _find_dataset_labels(data: Dataset, parameters: AnnotateParameters) -> tuple[str | None, pd.Categorical | None]:
    """Return (label column, labels), or (None, None). A query need not have labels, nor its reference's column."""
    with suppress(InputError):
        key = str(data.get_column(parameters.label_key or data.find_label_key()).name)
        if len((labels := data.get_labels(key)).categories):
            return key, labels
    return None, None


def _build_info(
    source: SourceOutputs, design: Design, label_key: str | None, control: str | None, stored_pairs: list[Pair]
) -> AnnotateInfo:
    calls = source.calls
    return {
        **source.info,
        "types": calls.types,
        "levels": {level: list(parents) for level, parents in calls.levels.items()},
        "label_key": label_key,
        "control": control,
        "pairs": [list(pair) for pair in calls.get_pair_names(stored_pairs)],
        **count_cells(calls),
        "n_training_cells": len(source.scorer.model.folds) if source.scorer else 0,
        "design": summarise_design(design, calls.fates.is_scored),
    }
