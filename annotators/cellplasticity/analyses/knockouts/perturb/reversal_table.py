"""The `reversal` table: each of the baseline's comparisons, before and after the knockout."""

from typing import Any

import numpy as np
import pandas as pd

from cellplasticity.analyses.knockouts.experiment import KnockoutExperiment
from cellplasticity.analyses.knockouts.perturb.reversal import (
    Reversal,
    TransitionMasks,
    classify_by_paper_rule,
    classify_reversal,
    estimate_reversal,
)
from cellplasticity.contract import Progress
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.design import Design
from cellplasticity.models.knockouts import GeneScaling
from cellplasticity.plasticity.calls import Calls, Pair
from cellplasticity.plasticity.depth_matching import match_sides, subsample_rows
from cellplasticity.plasticity.effects import PHC
from cellplasticity.plasticity.rescored_calls import replace_probabilities
from cellplasticity.plasticity.verdicts import Verdict, add_verdict_columns

_KEY_COLUMNS = ["type_a", "type_b", "condition"]


def select_affected_comparisons(baseline: Layer, before: Calls, changed_rows: np.ndarray) -> pd.DataFrame:
    """Return the rows of the baseline's `comparison` table for the conditions that contain any of `changed_rows`."""
    if "comparison" not in baseline.tables:
        return pd.DataFrame()
    table, conditions = baseline.table("comparison"), before.conditions.categories
    return table[table["condition"].isin(before.conditions[changed_rows].unique()) & table["control"].isin(conditions)]


def estimate_reversals(
    comparison: pd.DataFrame,
    design: Design,
    experiment: KnockoutExperiment,
    change: GeneScaling,
    pairs: list[Pair],
    progress: Progress,
) -> pd.DataFrame:
    """Estimate the reversal of each contrast and pair, at matched sequencing depths.

    The control's Phc is always that of the baseline, even if control cells were perturbed too.
    """
    calls, records = experiment.calls, []
    is_included = calls.fates.is_scored & (True if design.sample is None else design.sample.codes >= 0)
    contrasts = comparison.groupby(["condition", "control"], observed=True, sort=False)
    for index, (contrast, tests) in enumerate(contrasts):
        progress(index / contrasts.ngroups, "Comparing with the control at equal depths")
        condition_rows, control_rows = (
            subsample_rows(calls, is_included & (calls.conditions == name)) for name in contrast
        )
        if not len(condition_rows) or not len(control_rows):
            continue
        is_condition = np.isin(rows := np.union1d(condition_rows, control_rows), condition_rows)
        before, after, is_matched = _rescore_at_equal_depths(experiment, rows, is_condition, change)
        tests_by_pair, replicates = tests.set_index(_KEY_COLUMNS[:2]).to_dict("index"), design.find_replicates(contrast)
        for pair, names in zip(pairs, calls.get_pair_names(pairs), strict=True):
            states = (
                (before.compute_transition_masks(pair), ~is_condition),
                (before.compute_transition_masks(pair), is_condition),
                (after.compute_transition_masks(pair), is_condition),
            )
            sides = [
                TransitionMasks(is_on_transition[side], is_hybrid[side])
                for (is_on_transition, is_hybrid), side in states
            ]
            if names in tests_by_pair and all(side.is_on_transition.any() for side in sides):
                units = [replicates.units.codes[side] for side in (control_rows, condition_rows)] if replicates else []
                reversal = estimate_reversal(sides[0], sides[1], sides[2], *units)
                records.append((*names, *contrast, *reversal, is_matched, _is_gap_real(tests_by_pair[names], reversal)))
    return pd.DataFrame(records, columns=[*_KEY_COLUMNS, "control", *Reversal._fields, "depth_matched", "gap_is_real"])


def _is_gap_real(test: dict[str, Any], reversal: Reversal) -> bool:
    """Return whether `test`, a row of the baseline's `comparison`, supports the gap in Phc of `reversal`."""
    has_increased = reversal.phc_before > reversal.phc_control
    # Cells can be mixed without being hybrids, so that verdict needs a gap in Phc too.
    has_phc_gap = test.get("measure") != "mixed" or not np.isnan(reversal.ci_low)
    return has_phc_gap and test["verdict"] == (Verdict.MORE_PLASTIC if has_increased else Verdict.LESS_PLASTIC)


def _rescore_at_equal_depths(
    experiment: KnockoutExperiment, rows: np.ndarray, is_condition: np.ndarray, change: GeneScaling
) -> tuple[Calls, Calls, bool]:
    """Return the depth-matched calls before and after `change`, and whether counts were thinned.

    A shared expression programme is not removed, because it may be the knockout's target.
    """
    scorer = experiment.scorer
    matched = match_sides(experiment.calls.take(rows), rows, is_condition, scorer, experiment.folds[rows])
    target_indices = np.flatnonzero(is_condition & np.isin(rows, experiment.rows))
    probabilities = scorer.predict_probabilities(
        change.apply_to_cells(scorer, matched.read_cells(target_indices), rows[target_indices]),
        matched.folds[target_indices],
    )
    return matched.calls, replace_probabilities(matched.calls, target_indices, probabilities), matched.is_thinned


def assign_reversal_verdicts(estimates: pd.DataFrame, effects: pd.DataFrame) -> pd.DataFrame:
    """Add the verdict columns to `estimates`, using the random-set verdicts in `effects`."""
    effect_verdicts = effects[effects["measure"] == PHC].set_index(_KEY_COLUMNS)["verdict"].to_dict()
    paper_verdicts, verdicts, suffixes = [], [], []
    for row in estimates.itertuples():
        reversal = Reversal(*(getattr(row, field) for field in Reversal._fields))
        effect_verdict = effect_verdicts.get((row.type_a, row.type_b, row.condition), Verdict.NOT_TESTED)
        expected_verdict = Verdict.ABOVE_RANDOM if reversal.phc_after > reversal.phc_before else Verdict.BELOW_RANDOM
        exceeds_random = None if effect_verdict == Verdict.NOT_TESTED else effect_verdict == expected_verdict
        paper_verdicts.append(
            classify_by_paper_rule(reversal.phc_control, reversal.phc_before, reversal.phc_after).value
        )
        verdicts.append(classify_reversal(reversal, row.gap_is_real, exceeds_random))
        is_claim = verdicts[-1] not in (Verdict.NOTHING_TO_REVERSE, Verdict.NO_CLEAR_CHANGE)
        suffixes.append(" (not set against random gene sets)" * bool(is_claim and exceeds_random is None))
    table = add_verdict_columns(estimates.drop(columns="gap_is_real").assign(paper_verdict=paper_verdicts), verdicts)
    return table.assign(verdict=table["verdict"] + suffixes)
