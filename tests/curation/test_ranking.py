"""Review ranking, on arrays with known results and on real data with swapped labels."""

import anndata as ad
import numpy as np
import pytest
from helpers import require_shared_file, swap_labels

import cellplasticity as cp
from cellplasticity.curation.ranking import NO_INDEX, build_review_groups
from cellplasticity.curation.review import Review
from cellplasticity.dataset.dataset import Dataset

NAN = float("nan")


def test_groups_are_sorted_by_kind_then_doubt():
    cells = [
        # probabilities, label, hybrid, unknown
        ([0.98, 0.01, 0.01], 0, False, False),  # agrees
        ([0.30, 0.70, 0.00], 0, False, False),  # disagrees, but not confidently
        ([0.05, 0.95, 0.00], 0, False, False),
        ([0.01, 0.99, 0.00], 0, False, False),
        ([0.00, 0.00, 1.00], 1, False, False),
        ([0.55, 0.45, 0.00], 0, True, False),
        ([0.00, 0.99, 0.01], 0, False, True),  # unknown, so its probabilities are no evidence of mislabelling
        ([0.02, 0.45, 0.53], 0, True, False),  # a hybrid of two other types
        ([NAN, NAN, NAN], 0, False, False),
        ([0.00, 1.00, 0.00], NO_INDEX, False, False),  # unlabelled
        ([0.00, 1.00, 0.00], 2, False, False),  # a label that the model lacks
        ([0.20, 0.80, 0.00], 0, False, False),
    ]
    probabilities, labels, hybrid, unknown = map(np.array, zip(*cells, strict=True))
    groups = build_review_groups(probabilities, labels, np.array([0, 1, NO_INDEX]), hybrid, unknown)
    assert [(group.kind, group.label, group.best, group.second, group.rows.tolist()) for group in groups] == [
        ("mislabelled", 0, 1, NO_INDEX, [3, 2]),
        ("mislabelled", 1, 2, NO_INDEX, [4]),
        ("mislabelled", 0, 2, 1, [7]),
        ("unknown", 0, 1, NO_INDEX, [6]),
        ("doubtful", 0, 1, NO_INDEX, [11]),
        ("hybrid", 0, 0, 1, [5]),
    ]
    assert [group.doubt for group in groups] == pytest.approx([1.94, 1, 0.98, 1, 0.8, 0.45])


@pytest.mark.parametrize("seed", range(10))
def test_every_flagged_cell_is_in_exactly_one_group(seed):
    rng = np.random.default_rng(seed)
    n_cells, n_types = rng.integers(1, 200), rng.integers(2, 6)
    probabilities = rng.dirichlet(np.full(n_types, 0.3), n_cells)
    before = probabilities.copy()
    labels = rng.integers(-1, n_types, n_cells)
    hybrid, unknown = rng.random((2, n_cells)) < 0.1
    groups = build_review_groups(probabilities, labels, np.arange(n_types), hybrid, unknown)
    contradicts_label = (labels >= 0) & (probabilities.max(axis=1) >= 3 * probabilities[np.arange(n_cells), labels])
    assert (
        sorted(row for group in groups for row in group.rows)
        == np.flatnonzero(contradicts_label | hybrid | unknown).tolist()
    )
    assert all((labels[group.rows] == group.label).all() for group in groups)
    np.testing.assert_array_equal(probabilities, before)


def test_swapped_labels_rank_first_in_paul15():
    adata = ad.read_h5ad(require_shared_file("data/paul15.h5ad"))
    swapped = swap_labels(adata, 0.05)
    review = Review(cp.annotate(adata, label_key="cell_type"), Dataset.from_anndata(adata))
    first = review.list_cells()["row"][: adata.n_obs // 10]
    assert np.isin(swapped, first).mean() >= 0.8
