"""A subsample of a knockout's cells, in which many gene sets are knocked out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from cellplasticity.analyses.knockouts.experiment import KnockoutExperiment
from cellplasticity.analyses.knockouts.random_sets import MatchedSetSampler
from cellplasticity.dataset.dataset import log_normalise
from cellplasticity.dataset.expression import compute_per_10k_factors
from cellplasticity.models.distinct_knockouts import DistinctKnockouts, GeneSetScorer, ProbabilityBatches
from cellplasticity.models.knockouts import GeneScaling, KnockoutScorer
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.stats import divide_or_nan
from cellplasticity.numerics.threads import imap_parallel
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.effects import Measures, compute_safe_shifts
from cellplasticity.plasticity.kernels import compute_total_variation
from cellplasticity.plasticity.rescored_calls import compute_shift, replace_probabilities


class KnockoutSubsample:
    """A subset of an experiment's cells, held in memory for repeated knockouts."""

    def __init__(self, experiment: KnockoutExperiment, rows: np.ndarray) -> None:
        self.rows, self.before = rows, experiment.calls.take(rows)
        scorer, values = experiment.scorer, experiment.scorer.data.read_values(rows)
        self._knockouts = KnockoutScorer(scorer, rows, experiment.folds[rows], values, experiment.summaries)
        # The authors' scaling makes a cell's bias depend on the other cells.
        self._is_summable = experiment.has_additive_model and not self.before.thresholds.authors_scaling
        cell_weights = np.full(len(rows), 1 / len(rows))
        self._abundance = values.T @ (cell_weights * compute_per_10k_factors(values))
        self._expression = log_normalise(values).T @ cell_weights * scorer.is_model_gene

    def create_set_sampler(self, seed: int) -> MatchedSetSampler:
        """Return a sampler over the genes that these cells express and the model reads."""
        return MatchedSetSampler(self._expression, self._abundance, np.random.default_rng(seed))

    def apply_change(self, change: GeneScaling) -> Calls:
        return replace_probabilities(self.before, *self._knockouts.apply(change))

    def measure_change(self, measures: Measures, change: GeneScaling) -> np.ndarray:
        """Return the values of `measures` after `change`."""
        after = self.apply_change(change)
        return divide_or_nan(*measures.compute_sums(after, compute_shift(self.before, after)))

    def measure_gene_sets(
        self, measures: Measures, change: GeneScaling, gene_sets: np.ndarray, progress: Callable[[float], None]
    ) -> np.ndarray:
        """Return `measure_change` for each row of `gene_sets` in place of the genes of `change`, as sets × measures."""
        if not self._is_summable:
            values, changes = [], (replace(change, genes=genes) for genes in gene_sets)
            for set_values in imap_parallel(lambda set_change: self.measure_change(measures, set_change), changes):
                values.append(set_values)
                progress(len(values) / len(gene_sets))
            return np.array(values)
        before = self.before
        terms_before, safe_shifts = measures.build_cell_terms(before).tocsr(), compute_safe_shifts(before)
        conditions = encode_one_hot(before.conditions.codes, len(before.conditions.categories))

        def sum_block(
            indices: np.ndarray, knockouts: DistinctKnockouts, batches: ProbabilityBatches
        ) -> tuple[sparse.coo_matrix, np.ndarray, int]:
            """Return each set's changes to the totals and its sums of shifts, and the block's number of cells."""
            cells = indices[knockouts.cell_indices]
            # The last shift is that of the knockout -1.
            shifts, is_recounted = np.zeros(len(cells) + 1), np.zeros(len(cells) + 1, bool)
            recounted_probabilities = [before.probabilities[:0]]
            for batch, probabilities in batches:
                shifts[batch] = compute_total_variation(before.probabilities.take(cells[batch], axis=0), probabilities)
                is_recounted[batch] = shifts[batch] >= safe_shifts[cells[batch]]
                recounted_probabilities.append(probabilities[is_recounted[batch]])
            cells = cells[recounted := np.flatnonzero(is_recounted)]
            after = before.take(cells).with_probabilities(np.concatenate(recounted_probabilities))
            term_changes = measures.build_cell_terms(after).tocsr() - terms_before[cells]
            set_changes = knockouts.build_set_membership(recounted) @ term_changes
            return set_changes.tocoo(), shifts[knockouts.index_table].T @ conditions[indices], len(indices)

        totals, n_done = np.tile(terms_before.sum(axis=0).A1, (len(gene_sets), 1)), 0
        shift_sums = np.zeros((len(gene_sets), conditions.shape[1]))
        for changes, block_shift_sums, n_cells in GeneSetScorer(self._knockouts, change, gene_sets).map_blocks(
            sum_block
        ):
            totals[changes.coords] += changes.data
            shift_sums += block_shift_sums
            progress((n_done := n_done + n_cells) / len(self.rows))
        set_sums = (measures.convert_totals(*sums, len(before.types)) for sums in zip(totals, shift_sums, strict=True))
        return np.array([divide_or_nan(*sums) for sums in set_sums])
