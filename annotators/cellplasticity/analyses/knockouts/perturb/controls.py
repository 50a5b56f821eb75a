"""Empirical tests of a knockout's effects against matched random gene sets."""

from threading import Lock
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.analyses.knockouts.experiment import KnockoutExperiment
from cellplasticity.analyses.knockouts.perturb import PerturbParameters
from cellplasticity.analyses.knockouts.random_sets import compute_empirical_p_values
from cellplasticity.analyses.knockouts.subsample import KnockoutSubsample
from cellplasticity.contract import Note, Progress, make_caution, make_detail
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.models.knockouts import GeneScaling
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL, adjust_benjamini_hochberg, divide_or_nan
from cellplasticity.plasticity.effects import SHIFT, Measures
from cellplasticity.plasticity.verdicts import MIN_HYBRIDS, Verdict, add_verdict_columns

# If random sets move no cell, moving a single cell has a small p-value but no practical meaning.
MIN_MOVED_CELLS = 3


class ControlBudget(NamedTuple):
    max_cells: int
    min_sets: int
    max_sets: int


ADDITIVE_MODEL_BUDGET, GENERAL_MODEL_BUDGET = ControlBudget(10_000, 199, 999), ControlBudget(1_000, 99, 99)


def _get_budget(experiment: KnockoutExperiment) -> ControlBudget:
    return ADDITIVE_MODEL_BUDGET if experiment.has_additive_model else GENERAL_MODEL_BUDGET


def get_control_subsample(experiment: KnockoutExperiment, seed: int) -> KnockoutSubsample:
    """Return the target cells in which the random sets are knocked out. The latest are cached on the baseline."""
    conditions, memo = experiment.calls.conditions.codes[experiment.rows], experiment.baseline.memo
    rows = sample_rows(experiment.rows, _get_budget(experiment).max_cells, conditions, seed)
    with memo.setdefault("subsample_lock", Lock()):
        calls, scorer, subsample = memo.get("subsample", (None,) * 3)
        if calls is not experiment.calls or scorer is not experiment.scorer or not np.array_equal(subsample.rows, rows):
            memo["subsample"] = experiment.calls, experiment.scorer, (subsample := KnockoutSubsample(experiment, rows))
    return subsample


def compare_with_random_sets(
    effects: pd.DataFrame,
    measures: Measures,
    experiment: KnockoutExperiment,
    change: GeneScaling,
    parameters: PerturbParameters,
    progress: Progress,
) -> tuple[pd.DataFrame, Note]:
    """Return `effects` with the null range, p-values and verdicts, and a note on the test.

    P-values are adjusted within each kind of measure.
    """
    budget, subsample = _get_budget(experiment), get_control_subsample(experiment, parameters.seed)
    rows = subsample.rows
    sampler = subsample.create_set_sampler(parameters.seed)
    genes = change.genes
    if not len(sampler.select_active_genes(genes)):
        note = f"The genes are too rare to test in a sample of {len(rows):,} cells. Select cells with them."
        return effects, make_caution("rare_genes", note)
    has_too_few_cells = effects["count_before"] + effects["count_after"] < MIN_HYBRIDS
    tested = effects[~has_too_few_cells].copy()
    # Enough sets for a single true effect to remain significant after adjustment, even if one random set exceeds it.
    default_n_sets = int(np.clip(40 * tested["measure"].value_counts().max() - 1, budget.min_sets, budget.max_sets))
    n_sets = parameters.random_sets or default_n_sets
    baseline_values = divide_or_nan(*measures.compute_sums(subsample.before))
    message = f"Knocking out {n_sets:,} random gene sets"
    # Each gene's factor is applied to the random gene that replaces it.
    change = change.take(sampler.get_draw_order(genes))
    # The target genes are measured as one more set, so that a random set of the same genes ties with them exactly.
    gene_sets = np.vstack([change.genes, sampler.sample_matched_sets(genes, n_sets)])
    values = subsample.measure_gene_sets(measures, change, gene_sets, lambda fraction: progress(fraction, message))
    differences = (values - baseline_values)[:, tested.index]
    observed, null = differences[0], pd.DataFrame(differences[1:])
    tested["p_value"] = compute_empirical_p_values(observed, null.to_numpy(), (tested["measure"] != SHIFT).to_numpy())
    tested["p_adjusted"] = tested.groupby("measure")["p_value"].transform(adjust_benjamini_hochberg)
    tested["random_low"], null_median, tested["random_high"] = null.quantile([0.025, 0.5, 0.975]).to_numpy()
    is_slight = (tested["measure"] != SHIFT) & ((observed - null_median) * tested["n_cells"]).abs().lt(MIN_MOVED_CELLS)
    verdicts = np.select(
        [
            tested["p_value"].isna(),
            tested["p_value"] >= SIGNIFICANCE_LEVEL,
            is_slight,
            tested["p_adjusted"] >= SIGNIFICANCE_LEVEL,
        ],
        [Verdict.NOT_TESTED, Verdict.LIKE_RANDOM, Verdict.SLIGHT, Verdict.UNADJUSTED],
        np.where(observed > null_median, Verdict.ABOVE_RANDOM, Verdict.BELOW_RANDOM),
    )
    sample_clause = (
        f", on {len(rows):,} of the {len(experiment.rows):,} cells" if len(rows) < len(experiment.rows) else ""
    )
    note = f"Effects are set against {n_sets:,} random gene sets of the same size and expression{sample_clause}."
    parts = (
        add_verdict_columns(tested, verdicts),
        add_verdict_columns(effects[has_too_few_cells], [Verdict.TOO_FEW_CELLS] * has_too_few_cells.sum()),
    )
    return pd.concat(parts).sort_index(), make_detail("random_sets", note)
