"""The perturb run. It publishes the new calls as a preliminary layer, then runs the slower tests."""

from dataclasses import replace
from threading import Lock
from typing import cast

import pandas as pd

from cellplasticity.analyses.knockouts.experiment import KnockoutExperiment, build_prediction_note, load_summaries
from cellplasticity.analyses.knockouts.perturb import PerturbParameters, controls, targets
from cellplasticity.analyses.knockouts.perturb.info import PerturbInfo
from cellplasticity.analyses.knockouts.perturb.reversal_table import (
    assign_reversal_verdicts,
    estimate_reversals,
    select_affected_comparisons,
)
from cellplasticity.contract import Context, Notes, Result, scale_progress
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.messages import AnalysisRef
from cellplasticity.models.knockouts import knock_out
from cellplasticity.plasticity import effects
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.depth_matching import DEPTH_UNMATCHED
from cellplasticity.plasticity.info import RescoredInfo
from cellplasticity.plasticity.rescored_calls import Rescoring
from cellplasticity.plasticity.rescoring import build_rescored_result
from cellplasticity.plasticity.verdicts import Verdict, add_verdict_columns

_WARM_UP_CELLS = 50
_FIGURES = {
    "phc": "Phc before and after",
    "composition": "Predicted types before and after",
    "shift": "Where cells shift",
}


def run_perturb(data: Dataset, parameters: PerturbParameters, context: Context) -> Result[PerturbInfo]:
    baseline, progress = context.get_layer("baseline"), scale_progress(context.progress, 0, 0.2)
    experiment = KnockoutExperiment.from_baseline(baseline, data, parameters)
    target_genes = targets.find_targets(data, parameters, context.layers)
    before, rows, change = experiment.calls, experiment.rows, target_genes.change
    values = data.read_values(genes=change.genes)
    changed_rows, probabilities = knock_out(
        experiment.scorer, change, rows, experiment.folds, values, experiment.summaries, progress
    )
    rescoring = Rescoring(before, changed_rows, probabilities)

    gene_table = targets.build_gene_table(target_genes.match, values, experiment)
    genes_by_status = targets.group_genes_by_status(gene_table)
    rescored: Result[RescoredInfo] = build_rescored_result(Annotation(baseline), rescoring)
    targeted = rescoring.select_cells(rows)
    measures = effects.choose_measures(targeted.before, targeted.after)
    raw_effects, composition = (
        effects.build_effects_table(measures, targeted),
        effects.build_composition_table(targeted),
    )
    if not len(changed_rows) and genes_by_status[targets.UNREAD]:
        raw_effects = add_verdict_columns(raw_effects, [Verdict.UNREAD] * len(raw_effects))

    needs_controls = len(changed_rows) > 0 and len(raw_effects) > 0 and parameters.random_sets != 0
    tables = rescored.tables | {"composition": composition, "effects": raw_effects, "genes": gene_table}
    info: PerturbInfo = {
        **rescored.info,
        "targets": target_genes.description,
        "what_changed": target_genes.what_changed,
        "scale": parameters.scale if parameters.signature is None else None,
        "n_cells": len(rows),
        "n_changed": len(changed_rows),
        "controls": "pending" if needs_controls else "none",
        "found": genes_by_status[targets.MATCHED],
        "missing": genes_by_status[targets.MISSING],
        "unread": genes_by_status[targets.UNREAD],
        "not_expressed": genes_by_status[targets.NOT_EXPRESSED],
    }
    notes = Notes([build_prediction_note(target_genes.what_changed), *target_genes.notes])
    notes += targets.build_gene_notes(data, genes_by_status)
    notes += targets.check_extrapolation(data, change, values, rows)
    # `replace` cannot change the type argument.
    result = cast(Result[PerturbInfo], replace(rescored, tables=tables, info=info, notes=notes, figures=dict(_FIGURES)))
    tested_effects, comparison = raw_effects, select_affected_comparisons(baseline, before, changed_rows)
    if needs_controls or len(comparison):
        context.publish(result)
    if needs_controls:
        progress = scale_progress(context.progress, 0.2, 0.9)
        tested_effects, note = controls.compare_with_random_sets(
            raw_effects, measures, experiment, change, parameters, progress
        )
        notes = Notes([*notes, note])
        result = replace(result, info=info | {"controls": "done"}, notes=notes)
    result = replace(result, tables=result.tables | {"effects": tested_effects})
    if not len(comparison):
        return result
    design = Design.from_parameters(data, baseline.parameters)
    progress = scale_progress(context.progress, 0.9, 1)
    reversals = estimate_reversals(comparison, design, experiment, change, measures.pairs, progress)
    return _add_reversals(result, notes, reversals, baseline, data) if len(reversals) else result


def _add_reversals(
    result: Result[PerturbInfo], notes: Notes, reversals: pd.DataFrame, baseline: Layer, data: Dataset
) -> Result[PerturbInfo]:
    notes = Notes(notes if reversals["depth_matched"].all() else [*notes, DEPTH_UNMATCHED])
    if (n_baseline_cells := Annotation(baseline).n_cells) != data.n_cells:
        message = f"Whether there is a difference to reverse was judged on the baseline's {n_baseline_cells:,} cells."
        advice = t"Run {AnalysisRef('annotate')} again to judge it on these."
        notes.add_caution("judged_on_other_cells", t"{message} {advice}")
    tables = result.tables | {"reversal": assign_reversal_verdicts(reversals, result.tables["effects"])}
    figures = result.figures | {"reversal": "Is the change reversed?"}
    return replace(result, tables=tables, notes=notes, figures=figures)


def warm_cache(layer: Layer, data: Dataset) -> None:
    """Fill the caches of an annotate layer, and run a small knockout so that the first real one is fast."""
    with layer.memo.setdefault("warming", Lock()):
        if not layer.memo.get("warm"):
            defaults = PerturbParameters.model_validate({})
            scorer = (experiment := KnockoutExperiment.from_baseline(layer, data, defaults)).scorer
            # The summaries come first, because the viewer is writing the column cache meanwhile.
            experiment = replace(experiment, summaries=load_summaries(layer, scorer, compute_if_missing=True))
            data.prepare_column_cache()
            rows = experiment.rows[:_WARM_UP_CELLS]
            top_gene = data.genes[(data.read_values(rows).getnnz(axis=0) * scorer.is_model_gene).argmax()]
            parameters = PerturbParameters.model_validate({"genes": [top_gene], "cells": rows, "random_sets": 1})
            # Without its tables, the baseline has no comparisons to rescore, which would take seconds.
            run_perturb(data, parameters, Context(layers={"baseline": replace(layer, tables={})}))
            controls.get_control_subsample(experiment, defaults.seed)
            layer.memo["warm"] = True
