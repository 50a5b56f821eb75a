"""Combination of per-comparison results into one table, with a summary of the skipped comparisons."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.replicates import Comparison
from cellplasticity.contract import Notes
from cellplasticity.dataset.design import NO_COLUMN
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef


class ComparisonResult(NamedTuple):
    """The test `table` of one comparison, or None with a `skip_reason`."""

    comparison: Comparison
    # The unit of replication: "sample" or "cell".
    unit: str = ""
    table: pd.DataFrame | None = None
    skip_reason: str = ""


def combine_results(
    comparisons: Sequence[Comparison], results: Sequence[ComparisonResult], min_cells: int, min_sample_cells: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame, Notes]:
    """Return the concatenated results, a summary with one row per comparison, and notes.

    A comparison missing from `results` is reported as having too few cells. Raises `InputError` if none was tested.
    """
    results_by_comparison = {result.comparison: result for result in results}
    all_results = [
        results_by_comparison.get(comparison)
        or ComparisonResult(comparison, skip_reason=comparison.describe_cell_shortage(min_cells))
        for comparison in comparisons
    ]
    skipped = [f"{result.comparison.cell_type}: {result.skip_reason}" for result in all_results if result.table is None]
    tested = [result for result in all_results if result.table is not None]
    if not tested:
        reasons = format_names(dict.fromkeys(skipped), 4) if skipped else "no cell has both a type and a condition"
        advice = t"Lower {ParameterRef('min_cells')}, or use coarser cell types."
        if any(comparison.model and comparison.is_plain for comparison in comparisons):
            advice += t" To treat cells as replicates, give {ParameterRef('sample_key', NO_COLUMN)}."
        raise InputError(t"Nothing could be compared ({reasons}). {advice}")
    tables = [result.table for result in tested if result.table is not None]
    keys = pd.DataFrame([result.comparison.keys | {"unit": result.unit} for result in tested]).astype("category")
    row_keys = keys.take(np.repeat(np.arange(len(tables)), list(map(len, tables)))).reset_index(drop=True)
    table = pd.concat([pd.concat(tables, ignore_index=True), row_keys], axis=1)
    # A comparison may have no rows.
    table = table.assign(**{name: table[name].cat.remove_unused_categories() for name in keys})
    summary = pd.DataFrame([_summarise_result(result, min_sample_cells or min_cells) for result in all_results])
    notes = Notes()
    if skipped:
        notes.add_detail(
            "not_compared",
            f"{len(skipped)} of {len(all_results)} comparisons were not made: {format_names(skipped, 4)}.",
        )
    return table, summary, notes


def _summarise_result(result: ComparisonResult, min_sample_cells: int) -> dict[str, object]:
    comparison = result.comparison
    n_cells, n_control_cells = (comparison.pool_sizes[side].sum() for side in comparison.side_masks)
    is_pseudobulk = result.unit == "sample"
    is_informative = comparison.find_informative_pools(min_sample_cells)
    n_condition, n_control = ((is_informative & side).sum() for side in comparison.side_masks)
    return comparison.keys | {
        "n_cells": n_cells,
        "n_control_cells": n_control_cells,
        "unit": result.unit,
        "n_samples": is_informative.sum() * is_pseudobulk,
        "n_condition_samples": n_condition,
        "n_control_samples": n_control,
        "paired": is_pseudobulk and comparison.model is not None and comparison.model.paired,
        "n_tested": 0 if result.table is None else len(result.table),
        "not_tested": result.skip_reason,
    }
