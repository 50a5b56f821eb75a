"""Regulon activity: column lookup, specificity for cell types, and differences between conditions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.regulons import find_regulons
from cellplasticity.analyses._common.replicates import (
    COMPARISON_KEYS,
    Comparison,
    adjust_p_values_by_unit,
    build_condition_comparisons,
    build_design_cautions,
)
from cellplasticity.analyses.regulators.regulons import RegulonsInfo
from cellplasticity.contract import Note, Notes
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.errors import format_names
from cellplasticity.lazy_modules import special
from cellplasticity.numerics.linear_model import UntestableError

MIN_CELLS = 10
MIN_CELLS_PER_SAMPLE = 3
MIN_DIFFERENCE = 0.5
FDR = 0.05
_COLUMNS = ["regulon", *COMPARISON_KEYS, "difference", "t", "p_value", "unit"]


def derive_column(layer: Layer[RegulonsInfo], data: object, kind: str, key: str) -> np.ndarray:
    (column,) = find_regulons(layer, [key]).values()
    return layer.array("activity")[:, column]


def compute_specificity(activity: np.ndarray, type_codes: np.ndarray, n_types: int) -> np.ndarray:
    """Return types × regulons scores: 1 − the Jensen–Shannon distance between a regulon's activity and a type's
    indicator.

    Logarithms are natural, as in pySCENIC, so the scores range from 1 − √ln 2 = 0.17 to 1.
    """
    totals = activity.sum(axis=0, dtype=np.float64)
    scores = np.full((n_types, activity.shape[1]), np.nan)
    for code in np.unique(type_codes):
        p = activity[type_codes == code] / np.where(totals > 0, totals, np.nan)
        q = 1 / len(p)
        # Outside the type the indicator is zero, and each cell adds p ln 2.
        in_type_divergence = (special.rel_entr(p, (p + q) / 2) + special.rel_entr(q, (p + q) / 2)).sum(axis=0)
        scores[code] = 1 - np.sqrt(np.maximum(in_type_divergence + (1 - p.sum(axis=0)) * np.log(2), 0) / 2)
    return scores


def compare_conditions(
    activity: np.ndarray, gene_sets: Mapping[str, np.ndarray], design: Design
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the `differences` table and its notes: moderated t-tests of z-scored activity within each type.

    `gene_sets` has the gene indices of each column of `activity`, by regulon. The units of replication are those that
    `de` uses, or cells for a contrast without replicates.
    """
    from cellplasticity.numerics.count_model import run_moderated_t_test

    is_scored = np.isfinite(activity).all(axis=1)
    std = activity[is_scored].std(axis=0)
    tests, skipped = [], []
    for comparison in build_condition_comparisons(design, is_scored):
        build_inputs = _aggregate_by_sample if comparison.is_over_samples else _select_cell_values
        try:
            if not (reason := comparison.describe_cell_shortage(MIN_CELLS)):
                values, design_matrix = build_inputs(activity, comparison)
        except UntestableError as error:
            reason = error.reason
        if reason:
            skipped.append(f"{comparison.cell_type}: {reason}")
            continue
        statistics = run_moderated_t_test(values / np.where(std > 0, std, 1), design_matrix)
        test = dict(zip(("difference", "t", "p_value"), statistics, strict=True))
        if comparison.term.kind == "interaction":
            shifts, p_values = _test_target_expression(design.data, comparison, list(gene_sets.values()))
            test["p_value"] = np.maximum(test["p_value"], np.where(shifts * test["difference"] > 0, p_values, 1))
        unit = "samples" if comparison.is_over_samples else "cells"
        tests.append(pd.DataFrame({"regulon": list(gene_sets), **comparison.keys, **test, "unit": unit}))
    table = pd.concat(tests, ignore_index=True)[_COLUMNS] if tests else pd.DataFrame(columns=_COLUMNS)
    table["p_adjusted"] = adjust_p_values_by_unit(table)
    table["significant"] = (table["p_adjusted"] < FDR) & (table["difference"].abs() > MIN_DIFFERENCE)
    # For a trend, the threshold applies to the change over the column's range, and the table holds the slope.
    table["difference"] /= table["term"].map({term.name: term.span for term in design.terms})
    notes = Notes()
    if skipped:
        notes.add_detail("not_compared", f"Not compared: {format_names(dict.fromkeys(skipped), 4)}.")
    if (table["unit"] == "cells").any():
        notes.add_caution(
            "no_replicates", "Where a contrast has no replicates, cells stand in for them, so p-values are too small."
        )
    return table if design.has_terms else table.drop(columns="term"), notes + build_design_cautions(design, is_scored)


def _test_target_expression(
    data: Dataset, comparison: Comparison, sets: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the term's log fold change of each set of genes, and its p-value.

    AUCell is a nonlinear function of expression, so two main effects alone can give an interaction in activity.
    """
    from cellplasticity.dataset.pseudobulk import compute_pool_sums
    from cellplasticity.numerics.count_model.set_shifts import compute_set_shifts, remove_nuisance_effects
    from cellplasticity.numerics.set_scores import build_membership_matrix

    is_informative, design_matrix = comparison.build_design_matrix(MIN_CELLS_PER_SAMPLE)
    sums = compute_pool_sums(data, build_membership_matrix(comparison.pools, data.n_cells), lambda: None, True)
    means = (sums[:, :, 1] / comparison.pool_sizes[:, None])[is_informative]
    return compute_set_shifts(remove_nuisance_effects(means, design_matrix), design_matrix, sets)


def _aggregate_by_sample(activity: np.ndarray, comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean activity of each informative sample, and the design matrix."""
    is_informative, design_matrix = comparison.build_design_matrix(MIN_CELLS_PER_SAMPLE)
    means = [activity[comparison.pools[index]].mean(axis=0) for index in np.flatnonzero(is_informative)]
    return np.array(means), design_matrix


def _select_cell_values(activity: np.ndarray, comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Return the activity of each compared cell, and the design matrix."""
    condition_rows, control_rows = (comparison.get_rows(side) for side in comparison.side_masks)
    rows = np.concatenate([condition_rows, control_rows])
    return activity[rows], np.column_stack([np.ones(len(rows)), np.arange(len(rows)) < len(condition_rows)])
