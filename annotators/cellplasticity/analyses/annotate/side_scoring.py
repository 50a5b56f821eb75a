"""Scoring of a term's cells by one model for each side, at matched depths.

A model is surest of cells like those it was fitted to. So the control's model alone finds every other condition more
ambiguous, whatever the difference between them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.analyses.annotate.sides import (
    MIN_TYPE_CELLS,
    Side,
    TermCells,
    build_label_strata,
    get_shared_label_codes,
)
from cellplasticity.analyses.annotate.sources import SourceOutputs
from cellplasticity.analyses.annotate.training import fit_with_parameters, get_training_labels
from cellplasticity.contract import ignore_progress
from cellplasticity.dataset.design import Design
from cellplasticity.errors import InputError
from cellplasticity.models.cell_groups import MIN_GROUP_CELLS
from cellplasticity.models.model import Model
from cellplasticity.models.scoring import Scorer
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.depth_matching import find_programme_genes, match_sides
from cellplasticity.plasticity.fates import COUNTED, IS_UNKNOWN, LOW_COUNTS

_PREDICTED_LABELS_KEY = "predicted type"
# The profile of a type with fewer cells is so uncertain that pure cells from another batch look mixed with it.
_MIN_MIXING_CELLS = 20


class ModelScores(NamedTuple):
    """The calls of some cells by one model, and the member of it that scored each cell."""

    calls: Calls
    scorer: Scorer
    folds: np.ndarray


class SideCalls(NamedTuple):
    """The calls of a term's cells by each side's model. The arrays have an entry for each of `TermCells.rows`."""

    # In the order of `TermCells.sides`, or one element if a single source of probabilities serves all sides.
    calls: list[Calls]
    # The result of `build_label_strata`, and the type codes that the models agree on most.
    label_strata: np.ndarray | None
    is_comparable: np.ndarray
    predicted: np.ndarray
    is_thinned: bool = False
    # The log2 fold change of each gene that was left out, by name.
    programme: pd.Series | None = None
    # The sides that have too few types for a model. The layer's own model takes their place.
    unmodelled_sides: tuple[str, ...] = ()
    # What `calls` were before depths were matched. It is empty without a model.
    unmatched: Sequence[ModelScores] = ()

    @property
    def is_counted(self) -> np.ndarray:
        """The mask of the comparable cells that every model counts."""
        masks = ((calls.excluded == COUNTED) & calls.fates.is_scored for calls in self.calls)
        return np.logical_and.reduce([self.is_comparable, *masks])

    @property
    def types(self) -> np.ndarray:
        return self.predicted if self.label_strata is None else self.label_strata


@dataclass(frozen=True)
class SideScorer:
    """Provides each side's model: the one that annotate would use if that side were the control."""

    source: SourceOutputs
    design: Design
    parameters: AnnotateParameters
    labels: pd.Categorical | None
    # Models by side name and excluded genes. Only those of the latest term are kept.
    _models: dict[tuple[str, bytes], Model | None] = field(default_factory=dict)

    def score_term(self, cells: TermCells) -> SideCalls:
        """Score `cells` by each side's model. The genes of a programme that all types share are in none of them."""
        calls = self.source.calls.take(cells.rows)
        if self.source.scorer is None:
            predicted = calls.predicted_codes
            return SideCalls([calls], *build_label_strata(cells, self.labels, predicted), predicted)
        scored = None
        if (types := get_shared_label_codes(cells, self.labels)) is None:
            types = _find_consensus_types(scored := self._score_sides(cells, calls, np.zeros(0, np.intp)))
        programme = self._find_programme(cells, types)
        if scored is None or len(programme):
            scored = self._score_sides(cells, calls, np.sort(programme.index))
        predicted = _find_consensus_types(scored)
        label_strata, is_comparable = build_label_strata(cells, self.labels, predicted)
        types, groups = predicted if label_strata is None else label_strata, cells.depth_groups.codes[cells.rows]
        matched = [match_sides(side.calls, cells.rows, groups, side.scorer, side.folds, types) for side in scored]
        rare_types = {
            name
            for side in scored
            for name, size in zip(side.scorer.model.types, side.scorer.model.type_sizes, strict=False)
            if size < _MIN_MIXING_CELLS
        }
        return SideCalls(
            calls=[_drop_mixtures(side.calls, rare_types) for side in matched],
            label_strata=label_strata,
            is_comparable=is_comparable,
            predicted=predicted,
            is_thinned=matched[0].is_thinned,
            programme=programme.rename(self.design.data.genes.__getitem__),
            unmodelled_sides=tuple(name for (name, _), model in self._models.items() if model is None),
            unmatched=scored,
        )

    def _score_sides(self, cells: TermCells, layer_calls: Calls, excluded_genes: np.ndarray) -> list[ModelScores]:
        """Return the scores of each side's model, or only one if nothing distinguishes the models."""
        assert self.source.scorer
        keys, layer_model = [(side.name, excluded_genes.tobytes()) for side in cells.sides], self.source.scorer.model
        models = [
            self._models[key] if key in self._models else self._get_model(layer_model, side, excluded_genes)
            for key, side in zip(keys, cells.sides, strict=True)
        ]
        self._models.clear()
        self._models.update(zip(keys, models, strict=True))
        is_one_model = not self.parameters.adapt and all(model is layer_model for model in models)
        return [
            self._score_side(model or layer_model, side, cells, layer_calls, excluded_genes)
            for model, side in list(zip(models, cells.sides, strict=True))[: 1 if is_one_model else None]
        ]

    def _get_model(self, layer_model: Model, side: Side, excluded_genes: np.ndarray) -> Model | None:
        """Return `layer_model` if it was trained on another dataset, or on `side` and no gene is excluded.

        Otherwise fit one. A model that has learned a gene would take cells that lack it for mixed.
        """
        assert self.source.scores
        if self.parameters.reference is None:
            is_side_model = bool(self.design.factor_keys) and side.name == self.design.control
        else:
            is_trained = self.source.scores.predictions.is_training_cell
            if is_trained.sum() < MIN_GROUP_CELLS:
                return layer_model
            is_side_model = is_trained[side.mask].sum() >= MIN_GROUP_CELLS
        if is_side_model and not len(excluded_genes):
            return layer_model
        return self._fit_model(layer_model, side, excluded_genes)

    def _fit_model(self, layer_model: Model, side: Side, excluded_genes: np.ndarray) -> Model | None:
        """Fit to the labels of `side` or, if it has none of the layer's types, to the layer's predictions.

        Return None if that gives fewer than two types.
        """
        data, calls, parameters = self.design.data, self.source.calls, self.parameters
        # Gene sets change the calls of TOSICA only.
        changes: dict[str, object] = {} if layer_model.classifier == "tosica" else {"gene_sets": None}
        if self.labels is None or self.labels[side.mask].isin(calls.types).sum() < MIN_TYPE_CELLS:
            data = data.with_columns({_PREDICTED_LABELS_KEY: calls.predicted.set_categories(calls.types)})
            changes |= {"label_key": _PREDICTED_LABELS_KEY, "broad_keys": None}
        if parameters.reference is not None:
            is_trainable = layer_model.classifier in ("tosica", "capybara")
            changes |= {"classifier": layer_model.classifier if is_trainable else "default", "broad_keys": None}
        parameters = parameters.model_copy(update=changes)
        try:
            _, labels = get_training_labels(data, parameters.label_key, side.mask & data.is_usable)
        except InputError:
            return None
        genes = np.delete(np.arange(data.n_genes), excluded_genes) if len(excluded_genes) else None
        model = fit_with_parameters(
            data, labels, parameters, ignore_progress, train=side.mask, groups=self.design.individual, genes=genes
        )
        parents_by_level = {
            level: dict(zip(calls.types, parents, strict=True)) for level, parents in calls.levels.items()
        }
        levels = {
            level: [parents.get(name, name) for name in model.types] for level, parents in parents_by_level.items()
        }
        return replace(model, levels=model.levels or levels)

    def _score_side(
        self, model: Model, side: Side, cells: TermCells, layer_calls: Calls, excluded_genes: np.ndarray
    ) -> ModelScores:
        """Score `cells` by `model`. A reference's model is adapted to `side`, and reads `excluded_genes` as missing."""
        layer_scorer = self.source.scorer
        assert layer_scorer
        data, is_reference = self.design.data, self.parameters.reference is not None and model is layer_scorer.model
        scorer = Scorer(
            model.without_adaptation(),
            data,
            self.design.individual,
            self.parameters.cross_species,
            cells.depth_groups,
            layer_scorer.abundances,
        )
        scorer.exclude_genes(excluded_genes)
        if self.parameters.adapt:
            is_query = (np.bincount(cells.rows, minlength=data.n_cells) > 0) & ~data.is_low_quality
            if self.labels is not None and not is_reference:
                is_query &= ~(side.mask & self.labels.isin(model.types))
            scorer.fit_query(is_query, side.mask, corrects_platform=is_reference)
        scores = scorer.score_all(cells.rows)
        calls = replace(
            layer_calls.with_probabilities(scores.probabilities),
            types=list(model.types),
            fit=scores.fit,
            excluded=np.where(layer_calls.excluded >= LOW_COUNTS, layer_calls.excluded, IS_UNKNOWN * scores.unknown),
            requested_pairs=None,
            levels=model.levels,
            boundaries=model.boundaries,
        )
        return ModelScores(calls, scorer, scores.folds)

    def _find_programme(self, cells: TermCells, types: np.ndarray) -> pd.Series:
        """Return the log2 fold changes, by gene index, of the genes that shift in every type between opposite sides."""
        programmes = []
        for (case, case_side), (control, control_side) in product(enumerate(cells.sides), repeat=2):
            if case_side.sign > control_side.sign:
                indices = np.flatnonzero(np.isin(cells.side_codes, (case, control)) & (types >= 0))
                is_case = cells.side_codes[indices] == case
                programmes.append(find_programme_genes(self.design.data, cells.rows[indices], types[indices], is_case))
        programme = pd.concat(programmes)
        return programme[~programme.index.duplicated()]


def _drop_mixtures(calls: Calls, types: set[str]) -> Calls:
    """Return `calls` in which no cell is mixed with one of `types`."""
    if calls.mixed is None:
        return calls
    is_dropped = np.isin(calls.types, list(types))
    first, second = np.divmod(np.maximum(calls.mixed, 0), len(calls.types))
    return replace(calls, mixed=np.where(is_dropped[first] | is_dropped[second], -1, calls.mixed))


def _find_consensus_types(scored: list[ModelScores]) -> np.ndarray:
    """Return a code for each cell's type with the highest probability summed over the models of `scored`."""
    all_calls = [side.calls for side in scored]
    types = pd.Index(sorted({name for calls in all_calls for name in calls.types}))
    sums = np.zeros((len(all_calls[0].probabilities), len(types)), np.float32)
    for calls in all_calls:
        sums[:, types.get_indexer(calls.types)] += np.nan_to_num(calls.probabilities)
    return sums.argmax(axis=1)
