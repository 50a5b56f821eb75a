"""Estimation of one pair's Phc after many knockouts, from a stratified sample of the cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellplasticity.analyses.knockouts.experiment import KnockoutExperiment
from cellplasticity.analyses.knockouts.subsample import KnockoutSubsample
from cellplasticity.contract import Mapper, Progress
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.models.knockouts import GeneScaling
from cellplasticity.numerics.threads import map_parallel
from cellplasticity.plasticity.calls import Calls, Pair
from cellplasticity.plasticity.rescored_calls import compute_shift

# A cell with less total probability on the pair rarely reaches the transition, so such cells are sampled sparsely.
_NEAR_PROBABILITY = 0.05


class ScreenBudget(NamedTuple):
    """Sample sizes near the transition and far from it, and the number of sets per task and progress report."""

    max_near_cells: int
    max_far_cells: int
    batch_size: int


ADDITIVE_MODEL_BUDGET, GENERAL_MODEL_BUDGET = ScreenBudget(4000, 1000, 64), ScreenBudget(600, 100, 4)


class EffectEstimator:
    """Measures knockout effects on a weighted sample of cells. It is picklable, so that cluster workers can run it."""

    def __init__(self, experiment: KnockoutExperiment, pair: Pair, scale: float, seed: int) -> None:
        self._pair, self._scale = pair, scale
        self._budget = ADDITIVE_MODEL_BUDGET if experiment.has_additive_model else GENERAL_MODEL_BUDGET
        weights = self._sample_weights(experiment.calls.probabilities[:, pair][experiment.rows].sum(axis=1), seed)
        # The number of target cells that each sampled cell represents.
        self.weights = weights[weights > 0]
        self.subsample = KnockoutSubsample(experiment, experiment.rows[weights > 0])
        self._phc_before = self._compute_phc(self.subsample.before)
        self.phc_resolution = 1 / max(self.subsample.before.compute_transition_masks(pair)[0].sum(), 1)

    def measure_effects(self, sets: Sequence[np.ndarray], mapper: Mapper, progress: Progress) -> np.ndarray:
        """Knock out each of `sets`, and return a sets × 2 array of the change in Phc and the mean shift."""
        batch_size, effects = self._budget.batch_size, []
        batches = (sets[start : start + batch_size] for start in range(0, len(sets), batch_size))
        for batch in mapper(self._measure_batch, batches):
            effects += batch
            progress(
                len(effects) / len(sets), f"Knocking out gene sets and random ones ({len(effects):,} of {len(sets):,})"
            )
        return np.array(effects)

    def _measure_batch(self, sets: Sequence[np.ndarray]) -> list[tuple[float, float]]:
        def measure_effect(genes: np.ndarray) -> tuple[float, float]:
            after = self.subsample.apply_change(GeneScaling.from_factor(genes, self._scale))
            mean_shift = compute_shift(self.subsample.before, after) @ self.weights / self.weights.sum()
            return self._compute_phc(after) - self._phc_before, mean_shift

        return map_parallel(measure_effect, sets)

    def _compute_phc(self, calls: Calls) -> float:
        rows, bias, _ = calls.fates.find_transition(*self._pair)
        return self.weights[rows] @ calls.thresholds.is_hybrid(bias) / max(self.weights[rows].sum(), 1)

    def _sample_weights(self, pair_probabilities: np.ndarray, seed: int) -> np.ndarray:
        """Return each target cell's sampling weight, which is zero if it is not sampled."""
        max_near_cells, max_far_cells, _ = self._budget
        if len(pair_probabilities) <= max_near_cells + max_far_cells:
            return np.ones(len(pair_probabilities))
        weights = np.zeros(len(pair_probabilities))
        for group, max_cells in (
            (np.flatnonzero(pair_probabilities > _NEAR_PROBABILITY), max_near_cells),
            (np.flatnonzero(pair_probabilities <= _NEAR_PROBABILITY), max_far_cells),
        ):
            weights[sample_rows(group, max_cells, seed=seed)] = max(len(group) / max_cells, 1)
        return weights
