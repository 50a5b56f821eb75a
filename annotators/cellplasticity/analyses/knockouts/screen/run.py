"""The screen run: knockouts of every library set and of a pool of random sets, in the same cells."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.gene_sets import MatchedLibrary, load_dataset_gene_sets, match_gene_sets
from cellplasticity.analyses.knockouts.experiment import (
    KnockoutExperiment,
    build_prediction_note,
    describe_count_change,
    validate_baseline,
)
from cellplasticity.analyses.knockouts.random_sets import MatchedSetSampler, compute_empirical_p_values
from cellplasticity.analyses.knockouts.screen import ScreenInfo, ScreenParameters, pooled_null
from cellplasticity.analyses.knockouts.screen.effect_estimator import EffectEstimator
from cellplasticity.contract import Context, Notes, Result, scale_progress
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import AnalysisRef
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL, adjust_benjamini_hochberg
from cellplasticity.plasticity import effects
from cellplasticity.plasticity.calls import Calls, Pair, find_pairs
from cellplasticity.plasticity.verdicts import Verdict, add_verdict_columns

N_RANDOM_SETS = 2000
_SHIFT_RESOLUTION, _LARGE_SHIFT_Z = 1e-5, 8


def validate_request(data: Dataset, parameters: ScreenParameters) -> None:
    data.require_linear("A knockout")
    data.select_cells(parameters.cells)
    if parameters.scale == 1:
        raise InputError("A scale of 1 changes nothing. Use 0 to knock out, or another factor.")
    _load_library(data, parameters)


def validate_dependencies(data: Dataset, parameters: ScreenParameters, layers: Mapping[str, Layer]) -> None:
    validate_baseline(data, parameters, layers)
    experiment = KnockoutExperiment.from_baseline(layers["baseline"], data, parameters)
    _select_pair(experiment.calls.take(experiment.rows), parameters)


def run_screen(data: Dataset, parameters: ScreenParameters, context: Context) -> Result[ScreenInfo]:
    library = _load_library(data, parameters)
    experiment = KnockoutExperiment.from_baseline(context.get_layer("baseline"), data, parameters)
    target_calls = experiment.calls.take(experiment.rows)
    pair = _select_pair(target_calls, parameters)
    estimator = EffectEstimator(experiment, pair, parameters.scale, parameters.seed)
    sampler = estimator.subsample.create_set_sampler(parameters.seed)
    active_genes = {name: sampler.select_active_genes(match.indices) for name, match in library.sets.items()}
    sets = {name: genes for name, genes in active_genes.items() if len(genes)}
    if not sets:
        raise InputError("No set has a gene that these cells express and the model reads, so none can be tested.")
    statistics = _compute_set_statistics(list(sets.values()), estimator, sampler, context).set_axis(list(sets))

    is_on_transition, is_hybrid = target_calls.compute_transition_masks(pair)
    before = is_hybrid.sum() / is_on_transition.sum()
    type_a, type_b = target_calls.get_pair_names([pair])[0]
    statistics.insert(0, "after", np.clip(before + statistics["difference"], 0, 1))
    table = _build_set_table(data, library, active_genes, sampler.expression)
    table = table.assign(type_a=type_a, type_b=type_b, before=before)
    table = _rank_sets(table.join(statistics, "gene_set"))
    what_changed = describe_count_change("each set's own genes", parameters.scale)
    notes = Notes([build_prediction_note(what_changed), *library.notes])
    if len(shifting_sets := table[(table["shift_z"] > _LARGE_SHIFT_Z) & (table["verdict"] == Verdict.LIKE_RANDOM)]):
        set_names = format_names(shifting_sets.sort_values("shift", ascending=False)["gene_set"], 5)
        notes.add_detail(
            "shifts_only",
            f"{set_names} shift cells far more than random sets do, with no clear change in this Phc: cells may cross "
            "the hybrid range, or move between other types.",
        )
    if len(estimator.weights) < len(experiment.rows):
        notes.add_detail(
            "sampled",
            t"Effects are estimated from {len(estimator.weights):,} of the {len(experiment.rows):,} cells, mostly "
            t"those near the transition. {AnalysisRef('perturb')} gives a set's exact figures.",
        )
    return Result(
        tables={"screen": table},
        info={
            "pair": [type_a, type_b],
            "scale": parameters.scale,
            "n_cells": len(experiment.rows),
            "what_changed": what_changed,
        },
        notes=notes,
        figures={"ranking": "Gene sets by predicted effect on Phc", "volcano": "All gene sets"},
    )


def _compute_set_statistics(
    sets: list[np.ndarray], estimator: EffectEstimator, sampler: MatchedSetSampler, context: Context
) -> pd.DataFrame:
    """Return the effects, z-scores and p-values of `sets`.

    A few random sets per library set form the pooled null. Candidate hits are then retested against many more matched
    sets.
    """

    def sample_random_sets(set_indices: Sequence[int], n_draws: int) -> list[np.ndarray]:
        return [
            random_set
            for set_index in set_indices
            for random_set in sampler.sample_matched_sets(sets[set_index], n_draws)
        ]

    def compute_matched_p_values(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
        return compute_empirical_p_values(observed, null.T, np.ones(len(observed), bool))

    n_sets, draws_per_set = len(sets), -(-N_RANDOM_SETS // len(sets))
    all_sets = sets + sample_random_sets(range(n_sets), draws_per_set)
    differences, shifts = estimator.measure_effects(all_sets, context.map, scale_progress(context.progress, 0, 0.8)).T
    observed, null = np.split(differences, [n_sets])
    covariates, null_covariates = np.split(pooled_null.compute_set_covariates(sampler.expression, all_sets), [n_sets])
    expected, z, null_z = pooled_null.standardise_effects(
        observed, covariates, null, null_covariates, estimator.phc_resolution
    )
    pooled_p_values = pooled_null.compute_leave_one_out_p_values(z, null_z.reshape(n_sets, draws_per_set))
    null = null.reshape(n_sets, draws_per_set)
    matched_p_values = compute_matched_p_values(observed, null)

    min_p_values = pooled_null.combine_p_values(pooled_p_values, 0)
    candidates = np.flatnonzero(adjust_benjamini_hochberg(min_p_values) < SIGNIFICANCE_LEVEL)
    if len(candidates) and (n_extra_draws := int(np.clip(1000 // len(candidates), 39, 199)) - draws_per_set) > 0:
        extra_sets = sample_random_sets(candidates.tolist(), n_extra_draws)
        extra_null = estimator.measure_effects(extra_sets, context.map, scale_progress(context.progress, 0.8, 1))[:, 0]
        candidate_null = np.hstack([null[candidates], extra_null.reshape(-1, n_extra_draws)])
        matched_p_values[candidates] = compute_matched_p_values(observed[candidates], candidate_null)
    p_values = pooled_null.combine_p_values(pooled_p_values, matched_p_values)
    # A candidate that is not significant against its matched sets is rejected, whatever its pooled p-value.
    rejected = candidates[matched_p_values[candidates] > SIGNIFICANCE_LEVEL]
    p_values[rejected] = matched_p_values[rejected]
    shift_z = pooled_null.standardise_effects(
        shifts[:n_sets], covariates, shifts[n_sets:], null_covariates, _SHIFT_RESOLUTION
    ).z
    columns = {"difference": observed, "expected": expected, "shift": shifts[:n_sets], "shift_z": shift_z, "z": z}
    return pd.DataFrame(columns | {"p_value": p_values})


def _load_library(data: Dataset, parameters: ScreenParameters) -> MatchedLibrary:
    return match_gene_sets(
        data, load_dataset_gene_sets(data, parameters.gene_sets), parameters.min_genes, parameters.max_genes
    )


def _select_pair(target_calls: Calls, parameters: ScreenParameters) -> Pair:
    """Return the requested pair, or by default the one with most hybrids among the target cells."""
    requested_pairs = find_pairs(parameters.pair or (), target_calls.types)
    pair = (requested_pairs or effects.choose_measures(target_calls, target_calls).pairs or target_calls.pairs)[0]
    if not target_calls.compute_transition_masks(pair)[0].any():
        names = " and ".join(map(repr, target_calls.get_pair_names([pair])[0]))
        raise InputError(f"None of the cells is on the transition between {names}. Choose another pair or other cells.")
    return pair


def _build_set_table(
    data: Dataset, library: MatchedLibrary, active_genes: Mapping[str, np.ndarray], expression: np.ndarray
) -> pd.DataFrame:
    """Return one row per library set. Its `genes` column lists the perturbed genes by descending expression."""
    names = np.array(data.genes)
    records = [
        (name, len(genes), len(library.sets[name].missing), ", ".join(names[genes[np.argsort(-expression[genes])]]))
        for name, genes in active_genes.items()
    ]
    return pd.DataFrame(records, columns=["gene_set", "n_genes", "n_missing", "genes"])


def _rank_sets(table: pd.DataFrame) -> pd.DataFrame:
    table["p_adjusted"] = adjust_benjamini_hochberg(table["p_value"].to_numpy())
    verdicts = np.select(
        [table["p_value"].isna(), table["p_adjusted"] >= SIGNIFICANCE_LEVEL, table["z"] > 0],
        [Verdict.INACTIVE, Verdict.LIKE_RANDOM, Verdict.ABOVE_RANDOM],
        Verdict.BELOW_RANDOM,
    )
    table = add_verdict_columns(table, verdicts)
    table["genes"] = table.pop("genes")
    return table.iloc[np.lexsort((-table["z"].abs(), table["p_value"]))]
