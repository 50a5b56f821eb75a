"""Many gene sets in one subsample: deduplicated knockouts give the values of separate ones."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import simulate_dataset
from scipy import sparse

import cellplasticity as cp
from cellplasticity.analyses.knockouts.experiment import KnockoutExperiment
from cellplasticity.analyses.knockouts.perturb import PerturbParameters
from cellplasticity.analyses.knockouts.perturb.controls import get_control_subsample
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.models import distinct_knockouts
from cellplasticity.models.distinct_knockouts import DistinctKnockouts
from cellplasticity.models.knockouts import GeneScaling
from cellplasticity.plasticity.effects import Measures, compute_safe_shifts
from cellplasticity.plasticity.fates import HybridThresholds
from cellplasticity.plasticity.rescored_calls import Rescoring, compute_shift, replace_probabilities

N_CELLS = 300
MEASURES = Measures([(0, 1), (2, 1), (0, 2)])


@pytest.fixture(scope="module")
def experiment():
    adata = simulate_dataset(N_CELLS, depth=100, intermediate_fraction=0.4)
    adata.obs.loc[adata.obs_names[:10], "condition"] = None
    baseline = cp.annotate(adata, condition_key="condition", control="ctrl", sample_key="none", transition=0.4)
    return KnockoutExperiment.from_baseline(baseline, Dataset.from_anndata(adata), PerturbParameters())


def draw_gene_sets(n_sets, n_genes):
    return np.random.default_rng(0).permuted(np.tile(np.arange(5, 5 + n_genes), (n_sets, 1)), axis=1)[:, :3]


@pytest.mark.parametrize(
    "factors",
    [[[0, 0, 0]], [[0, 3, 0.5]], [[1, 0, 2]], [[1, 1, 1]], [[0, 2, 1], [1, 1, 1], [4, 1, 1]]],
    ids=["knockout", "unequal", "one_unchanged", "all_unchanged", "by_group"],
)
def test_gene_sets_give_values_of_separate_knockouts(experiment, monkeypatch, factors):
    monkeypatch.setattr(distinct_knockouts, "_VALUES_PER_BLOCK", 4000)
    monkeypatch.setattr(distinct_knockouts, "_VALUES_PER_BATCH", 500)
    groups = np.arange(N_CELLS) * 3 // N_CELLS if len(factors) > 1 else None
    change, gene_sets = GeneScaling(np.arange(3), np.float32(factors), groups), draw_gene_sets(20, 8)
    subsample = get_control_subsample(experiment, seed=0)
    expected = [subsample.measure_change(MEASURES, replace(change, genes=genes)) for genes in gene_sets]
    actual = subsample.measure_gene_sets(MEASURES, change, gene_sets, lambda fraction: None)
    # The last two measures are the conditions' mean shifts, whose float32 sums are taken in another order.
    np.testing.assert_array_equal(actual[:, :-2], np.array(expected)[:, :-2])
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=0)


def test_equal_gene_sets_tie_exactly(experiment):
    gene_sets = draw_gene_sets(20, 8)
    gene_sets[-1] = gene_sets[0, ::-1]
    change, subsample = GeneScaling.from_factor(gene_sets[0], 0), get_control_subsample(experiment, seed=0)
    values = subsample.measure_gene_sets(MEASURES, change, gene_sets, lambda fraction: None)
    np.testing.assert_array_equal(values[0], values[-1])


def test_sets_that_scale_one_entry_share_its_knockout():
    values = sparse.csr_matrix([[1, 0, 0], [0, 0, 0], [1, 1, 1]])
    membership = sparse.csr_matrix([[1, 1, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    distinct = DistinctKnockouts.from_entries(values, membership)
    assert distinct.index_table.tolist() == [[0, 0, 0, -1], [-1] * 4, [1, 2, 1, 3]]
    sums = distinct.sum_changes(slice(1, 4), np.float32([[10], [20], [30]]), np.float32([[1], [2], [3], [4]]))
    assert sums.ravel().tolist() == [32, 35, 34]


@pytest.mark.parametrize(
    ("bounds", "transition"), [((0.4, 0.6), 0.5), ((0.1, 0.6), 0.5), ((0.45, 0.8), 0.1), ((0.4, 0.6), 0.9)]
)
def test_terms_are_unchanged_within_the_safe_shift(experiment, bounds, transition):
    generator = np.random.default_rng(0)
    calls = replace(experiment.calls.take(np.arange(20_000) % N_CELLS), thresholds=HybridThresholds(bounds, transition))
    start, end = generator.dirichlet([0.3] * len(calls.types), (2, 20_000)).astype(np.float32)
    before, after = calls.with_probabilities(start), calls.with_probabilities(0.7 * start + 0.3 * end)
    has_changed = (MEASURES.build_cell_terms(after) != MEASURES.build_cell_terms(before)).getnnz(axis=1) > 0
    is_safe = compute_shift(before, after) < compute_safe_shifts(before)
    assert is_safe.any() and has_changed.any() and not has_changed[is_safe].any()


@pytest.mark.parametrize("authors_scaling", [False, True])
def test_rescoring_equals_calls_computed_from_all_cells(experiment, authors_scaling):
    generator, calls = np.random.default_rng(0), experiment.calls
    probabilities = calls.probabilities.copy()
    probabilities[1] = np.nan
    thresholds = replace(calls.thresholds, authors_scaling=authors_scaling)
    before = replace(calls.with_probabilities(probabilities), thresholds=thresholds, levels={"broad": ["X", "Y", "Y"]})
    rows = np.arange(0, N_CELLS, 3)
    rescoring = Rescoring(before, rows, generator.dirichlet([3] * 3, len(rows)).astype(np.float32))
    expected = replace_probabilities(before, rows, rescoring.probabilities)
    np.testing.assert_equal(rescoring.after.predicted_codes, expected.predicted_codes)
    np.testing.assert_equal(rescoring.after.fates.top_two_types, expected.fates.top_two_types)
    np.testing.assert_equal(rescoring.after.fates.is_hybrid, expected.fates.is_hybrid)
    np.testing.assert_equal(rescoring.shifts, compute_shift(before, expected))


def test_cell_terms_sum_to_transition_counts(experiment):
    calls = experiment.calls
    counts = calls.fates.count_transitions(MEASURES.pairs, calls.conditions.codes, 2, [calls.thresholds.bounds])
    totals = MEASURES.build_cell_terms(calls).sum(axis=0).A1
    numerators, n_cells = (sums.reshape(-1, 2) for sums in MEASURES.convert_totals(totals, np.zeros(2), 3))
    assert counts.n_hybrid.any()
    np.testing.assert_array_equal(numerators[:-1], np.vstack([counts.n_hybrid[0], calls.composition[:-1]]))
    np.testing.assert_array_equal(n_cells[:3], counts.n_cells)


def test_subsample_is_reused_only_for_the_same_cells(experiment):
    subsample = get_control_subsample(experiment, seed=0)
    assert get_control_subsample(experiment, seed=0) is subsample
    np.testing.assert_array_equal(get_control_subsample(replace(experiment, rows=np.arange(50)), 0).rows, np.arange(50))
