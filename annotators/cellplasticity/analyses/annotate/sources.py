"""The calls, and the outputs that depend on the source of their probabilities: a model or an external matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.analyses.annotate.exclusions import (
    build_mixture_outputs,
    exclude_cells,
    exclude_spillover,
    find_cells_of_unlearned_types,
    find_low_count_cells,
)
from cellplasticity.analyses.annotate.external_probabilities import load_external_probabilities
from cellplasticity.analyses.annotate.novel_groups import describe_novel_groups
from cellplasticity.analyses.annotate.on_request import compute_cell_attention
from cellplasticity.analyses.annotate.training import build_label_hierarchy, load_or_fit_model
from cellplasticity.contract import Context, Notes, scale_progress
from cellplasticity.dataset.design import ALL_CONDITIONS, Design
from cellplasticity.errors import InputError
from cellplasticity.models.boundaries import fit_boundaries_by_level
from cellplasticity.models.calibration import compute_quality_metrics
from cellplasticity.models.model import Model
from cellplasticity.models.reference_map import ReferenceMap
from cellplasticity.models.scores import Scores
from cellplasticity.models.scoring import MAP_COMPONENTS, Scorer
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.fates import IS_UNKNOWN, LOW_COUNTS, NOT_IN_CONTROL, POOR_QUALITY
from cellplasticity.plasticity.info import REFERENCE_EMBEDDING, SourceInfo
from cellplasticity.plasticity.rescoring import MODEL_PREFIX

_MAX_NOTED_GROUPS, _MAX_NOTED_MARKERS = 4, 3


@dataclass(frozen=True)
class SourceOutputs:
    """The calls from one source, with that source's contribution to the `Result` fields of the same names."""

    calls: Calls
    info: SourceInfo
    notes: Sequence[str]
    obs: dict[str, Any] = field(default_factory=dict)
    obsm: dict[str, np.ndarray] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    on_request: dict[str, list[str]] = field(default_factory=dict)
    # Both are None for external probabilities.
    scorer: Scorer | None = None
    scores: Scores | None = None


def build_external_outputs(
    design: Design, parameters: AnnotateParameters, labels: pd.Categorical | None
) -> SourceOutputs:
    """Make calls from the matrix `parameters.probabilities`. `labels`, if any, give levels, boundaries and quality."""
    data = design.data
    types, probabilities, notes = load_external_probabilities(data, parameters)
    fit, excluded = np.full(data.n_cells, np.nan, np.float32), np.zeros(data.n_cells, int)
    calls = Calls.from_probabilities(types, probabilities, fit, excluded, design)
    quality: dict[str, float] = {}
    if labels is not None:
        hierarchy = build_label_hierarchy(data, labels, parameters.broad_keys)
        levels = {key: [parents.get(name, name) for name in types] for key, parents in hierarchy.items()}
        calls, codes = replace(calls, levels=levels), labels.set_categories(types).codes
        if (is_evaluable := (codes >= 0) & calls.fates.is_scored).any():
            quality = compute_quality_metrics(probabilities[is_evaluable], codes[is_evaluable])
            boundaries = fit_boundaries_by_level(probabilities[is_evaluable], codes[is_evaluable], levels.values())
            calls = replace(calls, boundaries=boundaries)
    return SourceOutputs(calls, {"source": "probabilities", "quality": quality}, notes)


def build_model_outputs(
    design: Design, parameters: AnnotateParameters, labels: pd.Categorical | None, control: str | None, context: Context
) -> SourceOutputs:
    """Load or fit the model, score every cell, and make the calls."""
    data = design.data
    scorer, scores = _score_cells(design, parameters, labels, control, context)
    model, tokens = scorer.model, scorer.model.tokens

    excluded = IS_UNKNOWN * scores.unknown
    calls = Calls.from_probabilities(list(model.types), scores.probabilities, scores.fit, excluded, design)
    calls = replace(calls, levels=model.levels, boundaries=model.boundaries)
    if parameters.reference is None and labels is not None:
        is_trainable = np.asarray(design.condition == (control or ALL_CONDITIONS))
        calls = exclude_cells(calls, find_cells_of_unlearned_types(calls, labels, is_trainable), NOT_IN_CONTROL)
        calls = exclude_cells(calls, find_low_count_cells(data.cell_totals, labels, is_trainable), LOW_COUNTS)
    calls = exclude_cells(calls, data.is_low_quality, POOR_QUALITY)
    mixtures = build_mixture_outputs(calls, scores, has_sizes=model.scale in ("counts", "linear"))
    mixtures, spillover_notes = exclude_spillover(mixtures, design)

    native_columns = scores.predictions.columns
    obs: dict[str, Any] = {name: values for name, values in native_columns.items() if np.ndim(values) == 1}
    obsm = {name: values for name, values in native_columns.items() if np.ndim(values) == 2}
    if tokens and model.classifier == "tosica":
        obsm["attention"] = compute_cell_attention(scorer, data, scores.folds, list(range(len(tokens))))
    tables = build_classifier_tables(model, native_columns) | mixtures.tables
    if parameters.adapt:
        novel_groups, tables["novel_groups"] = describe_novel_groups(data, calls, scores, scorer.group_novelty)
        obs |= {"novel_group": novel_groups} if len(novel_groups.categories) else {}
    if scorer.reference_map:
        context.progress(0.83, "Projecting cells onto the reference's map")
        reference_map = scorer.reference_map.with_coordinates()
        model, components = replace(model, reference_map=reference_map), obsm.pop(MAP_COMPONENTS)
        obsm[REFERENCE_EMBEDDING] = _compute_map_coordinates(reference_map, components, calls, obs.get("novel_group"))
    return SourceOutputs(
        calls=mixtures.calls,
        info=_build_model_info(parameters, scorer),
        notes=[*model.notes, *scorer.notes, *spillover_notes, *build_query_notes(model, tables.get("novel_groups"))],
        obs={"fold": scores.folds} | obs | mixtures.obs,
        obsm=obsm,
        tables=tables,
        arrays={MODEL_PREFIX + name: array for name, array in model.to_arrays().items()},
        on_request={"attention": tokens} if tokens else {},
        scorer=scorer,
        scores=scores,
    )


def _score_cells(
    design: Design, parameters: AnnotateParameters, labels: pd.Categorical | None, control: str | None, context: Context
) -> tuple[Scorer, Scores]:
    data = design.data
    model = load_or_fit_model(data, parameters, scale_progress(context.progress, 0, 0.7))
    abundances = parameters.abundances
    if abundances == "auto" and parameters.reference is None:
        abundances = "reference"
    scorer = Scorer(model, data, design.individual, parameters.cross_species, design.condition, abundances)
    if parameters.adapt:
        context.progress(0.7, "Grouping similar cells")
        is_control = None if control is None else np.asarray(design.condition == control)
        is_query = ~data.is_low_quality
        if parameters.reference is None and labels is not None:
            is_query &= ~(labels.isin(model.types) & (True if is_control is None else is_control))
        scorer.fit_query(is_query, is_control, corrects_platform=parameters.reference is not None)
    scorer.reference_map = None if parameters.reference is None else model.reference_map
    scores = scorer.score_all(progress=scale_progress(context.progress, 0.7, 0.83), mapper=context.map)
    if (scores.folds < 0).all():
        raise InputError(
            f"No cell can be scored: every one is empty or has NaN or infinite values in {data.matrix_info.source}."
        )
    return scorer, scores


def _compute_map_coordinates(
    reference_map: ReferenceMap, components: np.ndarray, calls: Calls, novel_groups: pd.Categorical | None
) -> np.ndarray:
    """Return the cells' coordinates on `reference_map`. Unknown cells outside `novel_groups` form one last group."""
    is_scored = calls.fates.is_scored
    groups = np.full(len(components), -1) if novel_groups is None else novel_groups.codes.astype(int)
    groups = np.where(calls.unknown & is_scored, np.where(groups >= 0, groups, groups.max() + 1), -1)
    return reference_map.compute_coordinates(components, np.where(is_scored, calls.predicted_codes, -1), groups)


def build_query_notes(model: Model, novel_groups: pd.DataFrame | None) -> Notes:
    """Return notes on the platform effect that `model` removes, and on the rows of the table `novel_groups`."""
    notes = Notes()
    if model.adaptation:
        notes.add_detail(
            "platform_shift",
            f"A platform effect, {model.adaptation.shift:.2f} times as large as the differences between types, was "
            "removed before the cells were scored.",
        )
    if novel_groups is not None and len(novel_groups):
        descriptions = [
            f"{row['group']} ({row['n_cells']:,} cells, nearest to {row['nearest_type']!r}"
            + (f", marked by {', '.join(row['markers'].split(', ')[:_MAX_NOTED_MARKERS])})" if row["markers"] else ")")
            for row in novel_groups[:_MAX_NOTED_GROUPS].to_dict("records")
        ]
        if n_omitted := len(novel_groups) - len(descriptions):
            descriptions.append(f"and {n_omitted} more")
        notes.add_caution(
            "novel_groups",
            f"These groups of cells match no known type, so they are unknown and in no Phc: {'; '.join(descriptions)}.",
        )
    return notes


def _build_model_info(parameters: AnnotateParameters, scorer: Scorer) -> SourceInfo:
    data = scorer.data
    assert scorer.abundances != "auto", "`score_all` resolves it"
    return {
        "source": "labels" if parameters.reference is None else "reference",
        "classifier": scorer.model.classifier,
        "quality": scorer.model.quality,
        "abundances": scorer.abundances,
        "coverage": scorer.coverage,
        "platform_shift": scorer.model.adaptation.shift if scorer.model.adaptation else None,
        "matrix": data.matrix_info.source,
        "matrix_kind": data.matrix_info.kind,
        "gene_key": data.gene_key,
        "n_genes": data.n_genes,
        "n_other_features": data.n_other_features,
        "species": data.species,
    }


def build_classifier_tables(model: Model, native_columns: dict[str, np.ndarray]) -> dict[str, pd.DataFrame]:
    """Return Capybara's `transitions` and the mean `attention` by type, if the classifier provides them."""
    tables = {}
    if "accepted" in native_columns:
        from cellplasticity.models.capybara import compute_transition_scores

        scores, accepted = native_columns["scores"], native_columns["accepted"]
        tables["transitions"] = compute_transition_scores(scores, accepted, model.types)
    if model.type_attention.size:
        index, columns = pd.Index(model.types, name="type"), pd.Index(model.tokens, name="token")
        by_type = pd.DataFrame(model.type_attention, index, columns)
        tables["attention"] = by_type.stack(future_stack=True).rename("attention").reset_index()
    return tables
