"""Model fitting: train the classifiers, then calibrate and evaluate them on held-out cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.contract import Notes, Progress, ignore_progress, make_caution, scale_progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef
from cellplasticity.models.boundaries import Boundaries, fit_boundaries_by_level
from cellplasticity.models.calibration import compute_quality_metrics, fit_temperature, softmax
from cellplasticity.models.classifier import Cells, Classifier, TrainingSet, get_classifier_class
from cellplasticity.models.expression import (
    compute_non_negative_logs,
    compute_target_depth,
    compute_type_means,
    normalise_log1p,
    thin_cells,
)
from cellplasticity.models.folds import assign_group_folds, assign_stratified_folds, find_confined_types, iter_folds
from cellplasticity.models.mixing import Mixing
from cellplasticity.models.model import Model
from cellplasticity.models.multinomial import Multinomial
from cellplasticity.models.novelty import NoveltyDetector
from cellplasticity.models.parents import ParentModel, build_parent_features
from cellplasticity.models.profiles import TypeProfiles
from cellplasticity.models.reference import Reference, read_reference
from cellplasticity.models.reference_map import ReferenceMap
from cellplasticity.models.training_cell_index import TrainingCellIndex
from cellplasticity.numerics.groups import rank_within_groups
from cellplasticity.numerics.threads import limit_blas_threads, map_parallel

DEFAULT_FOLDS, MAX_FOLDS = 5, 20
# Limits the number of folds: the matrix entries read over all folds should not exceed this.
_MAX_REFITTED_VALUES = 120_000_000
# A sample is held out as a group only if this fraction of the cells remains for training.
_MIN_TRAINING_FRACTION = 1 / 3
_RARE_TYPE_CELLS = 20
_CELLS_FOR_ATTENTION, _CELLS_FOR_NOISE = 2000, 4000
_CELLS_PER_BATCH = 4000
_UNCALIBRATED_NOTE = make_caution(
    "uncalibrated",
    "These probabilities are shares of mixing weights, and are not calibrated. They give more hybrids than the other "
    "classifiers' do, so compare Phc only within one classifier.",
)


class _FoldPlan(NamedTuple):
    """`training_rows` are the rows that each member trains on. The other fields are as in `Model`."""

    training_rows: list[np.ndarray]
    folds: np.ndarray
    group_folds: np.ndarray
    full_model_index: int | None


class _Batch(NamedTuple):
    """Training cells that the member `fold` scores."""

    fold: int
    rows: np.ndarray


@limit_blas_threads()
def fit_model(
    data: Dataset,
    labels: pd.Categorical,
    *,
    train: np.ndarray | None = None,
    groups: pd.Categorical | None = None,
    classifier: str = "default",
    gene_sets: Mapping[str, Iterable[str]] | None = None,
    genes: np.ndarray | None = None,
    levels: Mapping[str, Mapping[str, str]] | None = None,
    n_folds: int | None = None,
    in_sample: bool = False,
    seed: int = 0,
    device_name: str | None = None,
    progress: Progress = ignore_progress,
) -> Model:
    """Fit a model to the labelled cells in the mask `train`, on the genes at indices `genes` (by default all).

    `groups` gives each cell's donor or sample. If the training cells have several, each is held out as a group.
    `levels` gives each label's parent at each coarser level. `in_sample` scores the training cells with a classifier
    that was trained on them, which reproduces Wen et al. and biases Phc.
    """
    if n_folds is not None and not in_sample and not 2 <= n_folds <= MAX_FOLDS:
        raise InputError(t"{ParameterRef('n_folds')} is {n_folds}, and cross-fitting needs 2 to {MAX_FOLDS} folds.")
    classifier_class = get_classifier_class(classifier)
    reference = read_reference(data, labels, train, genes, gene_sets, scale_progress(progress, 0.0, 0.1))
    training, notes = replace(reference.training, seed=seed, in_sample=in_sample, device_name=device_name), Notes()
    training_groups = None if groups is None else groups[reference.rows]
    plan = _plan_folds(training, training_groups, n_folds, classifier_class.supports_leave_one_out, notes)
    members = classifier_class.train(training, plan.training_rows, scale_progress(progress, 0.1, 0.9))

    progress(0.9, "Calibrating on held-out cells")
    depth, n_types = compute_target_depth(training.cells, training.scale), len(training.types)
    cells, codes = replace(training.cells, training_indices=np.arange(len(training.cells))), training.labels
    notes += _build_training_notes(reference, in_sample, "labelled" if train is None else "control")
    if classifier_class.has_native_calls:
        notes.append(_UNCALIBRATED_NOTE)
    is_leave_one_out = classifier_class.supports_leave_one_out and not in_sample
    model = Model(
        classifier=classifier,
        members=members,
        types=list(training.types),
        genes=list(training.genes),
        scale=training.scale,
        gene_ids=[data.gene_ids[gene] for gene in reference.genes],
        species=data.species,
        depth=depth,
        notes=list(notes),
        type_means=_compute_mean_log_expression(training, depth),
        type_attention=_compute_type_attention(training, members, plan.folds),
        type_sizes=np.bincount(codes) * reference.weights,
        training_index=TrainingCellIndex.from_cells(cells, training.gene_keys),
        folds=plan.folds,
        group_folds=plan.group_folds,
        labels=codes if is_leave_one_out else codes[:0],
        full_model_index=plan.full_model_index,
        levels={level: [parents[name] for name in training.types] for level, parents in (levels or {}).items()},
        reference_map=ReferenceMap.fit(data, reference, members, depth),
    )
    held_out = _split_into_batches(plan.folds)
    predictions = map_parallel(lambda batch: members[batch.fold].predict(cells.take(batch.rows)), held_out)
    logits = _stack_in_row_order([prediction.logits for prediction in predictions], held_out)
    if not classifier_class.has_native_calls:
        temperature = 1.0 if in_sample else fit_temperature(logits, codes)
        model = replace(model, temperature=temperature, logit_offsets=np.log(reference.weights).astype(np.float32))
        model = _add_novelty_detector(model, training, softmax(model.calibrate_logits(logits)), plan)
    if depth:
        if predictions[0].likelihoods is None:
            multinomials = [
                Multinomial.fit(cells.take(rows), codes[rows], n_types, depth) for rows in plan.training_rows
            ]
            model = replace(model, multinomials=multinomials)
        scores = map_parallel(
            lambda item: model.compute_mixing_scores(cells.take(item[0].rows), item[0].fold, item[1]),
            zip(held_out, predictions, strict=True),
        )
        mixing_scores = _stack_in_row_order(scores, held_out)
        model = replace(model, mixings=_fit_mixings(mixing_scores, training, plan))
        if not classifier_class.has_native_calls:
            features = build_parent_features(mixing_scores, model.calibrate_logits(logits))
            model = replace(model, parent_model=ParentModel.fit(features, codes))
    probabilities = softmax(model.calibrate_logits(logits))
    boundaries = fit_boundaries_by_level(probabilities, codes, model.levels.values())
    if training.scale == "counts":
        boundaries[0] = _add_sampling_noise(boundaries[0], model, cells)
    quality = compute_quality_metrics(probabilities, codes, reference.weights[codes])
    held_out_unit = "nothing" if in_sample else "groups" if (plan.folds == plan.group_folds).any() else "cells"
    progress(1.0, "The model is ready")
    return replace(model, boundaries=boundaries, quality={**quality, "n_cells": len(cells), "held_out": held_out_unit})


def _split_into_batches(folds: np.ndarray) -> list[_Batch]:
    """Return batches that cover the cells of `folds`. A large fold is split, so that threads can share it."""
    return [
        _Batch(fold, rows[start : start + _CELLS_PER_BATCH])
        for fold, rows in iter_folds(folds)
        for start in range(0, len(rows), _CELLS_PER_BATCH)
    ]


def _stack_in_row_order(parts: Sequence[np.ndarray], batches: Sequence[_Batch]) -> np.ndarray:
    """Stack `parts`, one for each of `batches`, in ascending row order."""
    return np.vstack(parts)[np.argsort(np.concatenate([batch.rows for batch in batches]))]


def _plan_folds(
    training: TrainingSet,
    groups: pd.Categorical | None,
    n_folds: int | None,
    supports_leave_one_out: bool,
    notes: Notes,
) -> _FoldPlan:
    """Assign the training cells to folds, and append to `notes` where a group cannot be held out as a whole."""
    labels, all_rows = training.labels, np.arange(len(training.cells))
    group_folds = np.full(len(labels), -1, np.int16)
    if training.in_sample:
        return _FoldPlan([all_rows], np.zeros(len(labels), np.int16), group_folds, 0)
    affordable_folds = np.clip(_MAX_REFITTED_VALUES // training.cells.values.nnz, DEFAULT_FOLDS, MAX_FOLDS)
    n_folds = n_folds or (int(affordable_folds) if supports_leave_one_out else DEFAULT_FOLDS)
    if groups is not None and groups.dropna().unique().size > 1:
        group_folds = assign_group_folds(groups, n_folds)
    n_groups, is_held_out_singly = int(group_folds.max()) + 1, group_folds < 0
    if n_groups and len(confined := find_confined_types(group_folds, labels, len(training.types))):
        is_held_out_singly |= np.isin(labels, confined)
        names = format_names(training.types[code] for code in confined)
        reason = "These types lie almost wholly in one sample or donor"
        notes.add_detail("confined_types", f"{reason}, so their cells were held out one by one: {names}.")
    if not supports_leave_one_out:
        folds = np.where(
            is_held_out_singly, assign_stratified_folds(labels, n_groups or n_folds, training.seed), group_folds
        )
        return _FoldPlan([np.flatnonzero(folds != fold) for fold in range(folds.max() + 1)], folds, group_folds, None)
    for fold, rows in iter_folds(group_folds):
        if len(rows) > (1 - _MIN_TRAINING_FRACTION) * len(labels):
            is_held_out_singly |= group_folds == fold
            reason = f"One sample or donor holds {len(rows) / len(labels):.0%} of the training cells"
            notes.add_detail("large_sample", f"{reason}, so its cells were held out one by one.")
    training_rows = [np.flatnonzero(group_folds != fold) for fold in range(n_groups)]
    return _FoldPlan(
        [*training_rows, all_rows], np.where(is_held_out_singly, np.int16(n_groups), group_folds), group_folds, n_groups
    )


def _fit_mixings(scores: np.ndarray, training: TrainingSet, plan: _FoldPlan) -> list[Mixing]:
    """Fit one `Mixing` for each member, without its held-out sample. Otherwise the control would seem less mixed."""
    labels, detected = training.labels, training.cells.detected
    if (plan.group_folds < 0).all():
        return [Mixing.fit(scores, labels, detected)] * len(plan.training_rows)

    def fit_mixing(training_rows: np.ndarray) -> Mixing:
        # A type with no cell outside the held-out sample keeps its held-out cells.
        rows = np.union1d(training_rows, np.flatnonzero(~np.isin(labels, labels[training_rows])))
        return Mixing.fit(scores[rows], labels[rows], detected[rows])

    return map_parallel(fit_mixing, plan.training_rows)


def _add_novelty_detector(model: Model, training: TrainingSet, probabilities: np.ndarray, plan: _FoldPlan) -> Model:
    """Return `model` with type profiles, and a novelty detector fitted to held-out residuals."""
    labels, n_types = training.labels, len(model.types)
    gene_minima = model.gene_minima if model.depth else training.cells.values.min(axis=0).toarray().ravel()
    values = compute_non_negative_logs(training.cells, model.depth, gene_minima)
    # Residuals must be out of sample, so cells that the full model scores get extra folds of their own.
    folds, training_rows = plan.folds, plan.training_rows
    if not training.in_sample and (folds == plan.full_model_index).any():
        extra_folds = len(training_rows) + rank_within_groups(labels) % DEFAULT_FOLDS
        folds = np.where(folds == plan.full_model_index, extra_folds, folds)
        extra_rows = [np.flatnonzero(folds != fold) for fold in range(len(training_rows), folds.max() + 1)]
        training_rows = training_rows + extra_rows
    profiles = map_parallel(lambda rows: TypeProfiles.fit(values, labels, n_types, rows), training_rows)
    held_out = _split_into_batches(folds)
    residuals = map_parallel(
        lambda batch: profiles[batch.fold].compute_residuals(values[batch.rows], probabilities[batch.rows]), held_out
    )
    novelty = NoveltyDetector.fit(_stack_in_row_order(residuals, held_out), probabilities.argmax(axis=1), n_types)
    return replace(model, gene_minima=gene_minima, profiles=profiles[: len(plan.training_rows)], novelty=novelty)


def _add_sampling_noise(boundaries: Boundaries, model: Model, cells: Cells) -> Boundaries:
    """Return `boundaries` with the sampling noise, estimated by scoring two halves of each cell's molecules."""
    rows = np.arange(min(len(cells), _CELLS_FOR_NOISE))
    sample = cells.take(rows)
    first_half = thin_cells(sample, 0.5, model.training_index.contents[rows], model.training_index.gene_keys, salt=1)
    halves = (first_half, sample.with_counts(sample.values.data - first_half.values.data))
    batches = _split_into_batches(model.folds[rows])

    def predict_half(half: Cells) -> np.ndarray:
        logits = [model.predict(half.take(fold_rows), fold).logits for fold, fold_rows in batches]
        return softmax(_stack_in_row_order(logits, batches))

    first_probabilities, second_probabilities = map_parallel(predict_half, halves)
    detected = np.concatenate([half.detected for half in halves])
    return boundaries.with_noise(
        np.vstack([first_probabilities, second_probabilities]),
        np.vstack([second_probabilities, first_probabilities]),
        detected,
    )


def _compute_mean_log_expression(training: TrainingSet, depth: float) -> np.ndarray:
    values, rows = normalise_log1p(training.cells, depth), np.arange(len(training.cells))
    return compute_type_means(values, training.labels, len(training.types), rows)[0].astype(np.float32)


def _compute_type_attention(training: TrainingSet, members: Sequence[Classifier], folds: np.ndarray) -> np.ndarray:
    """Return the mean attention as types × tokens, over a sample of each type's held-out cells."""
    n_types = len(training.types)
    sums = np.zeros((n_types, len(members[0].tokens)))
    is_sampled = rank_within_groups(training.labels) <= _CELLS_FOR_ATTENTION // n_types
    for fold, member in enumerate(members if sums.size else ()):
        if len(rows := np.flatnonzero(is_sampled & (folds == fold))):
            np.add.at(sums, training.labels[rows], member.compute_attention(training.cells.take(rows)))
    return (sums / np.bincount(training.labels[is_sampled])[:, None]).astype(np.float32)


def _build_training_notes(reference: Reference, in_sample: bool, cell_kind: str) -> Notes:
    training, notes = reference.training, Notes()
    sizes = np.bincount(training.labels)
    if rare_types := [name for name, size in zip(training.types, sizes, strict=True) if size < _RARE_TYPE_CELLS]:
        notes.add_caution(
            "rare_types",
            f"These types have fewer than {_RARE_TYPE_CELLS} {cell_kind} cells, so their calls and their Phc are "
            f"unsure: {format_names(rare_types)}.",
        )
    if reference.weights.max() > 1:
        notes.add_detail(
            "sampled",
            f"The model was trained on {sizes.sum():,} of about {round(sizes @ reference.weights):,} {cell_kind} "
            "cells, taking fewer of the commonest types and correcting for it.",
        )
    if training.scale == "scaled":
        notes.add_caution(
            "scaled",
            "The model was trained on scaled values, without thinning, so its calls depend on sequencing depth. "
            "It suits only cells that were scaled together with these.",
        )
    if in_sample:
        notes.add_caution(
            "in_sample",
            "The model scores the cells that it was trained on, without calibration. That flatters its quality and "
            "lowers their Phc, so other cells will look more plastic.",
        )
    return notes
