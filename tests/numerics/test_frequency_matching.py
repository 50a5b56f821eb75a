import numpy as np
import pytest

from cellplasticity.analyses.expression.frequency_matching import match_strata


def count_matched_cells(n_first, n_second, seed=0):
    """Return each group's per-stratum counts after matching groups with the given per-stratum sizes."""
    sizes, rng = np.r_[n_first, n_second], np.random.default_rng(seed)
    first, stratum = np.divmod(rng.permutation(np.repeat(np.arange(len(sizes)), sizes)), len(n_first))
    is_selected = match_strata(first == 0, stratum, rng)
    return [np.bincount(stratum[is_selected & (first == side)], minlength=len(n_first)).tolist() for side in (0, 1)]


@pytest.mark.parametrize(
    ("n_first", "n_second", "expected"),
    [
        ([9, 25], [150, 100], [[9, 25], [36, 100]]),
        # The small stratum is dropped, since matching it would discard most cells of the others.
        ([20, 20, 1], [200, 200, 1], [[20, 20, 0], [200, 200, 0]]),
        ([7, 0, 3], [100, 50, 0], [[7, 0, 0], [100, 0, 0]]),
        ([5, 0], [0, 5], [[0, 0], [0, 0]]),
        ([0], [0], [[0], [0]]),
    ],
)
def test_matched_counts_equal_known_values(n_first, n_second, expected):
    assert count_matched_cells(n_first, n_second) == expected


@pytest.mark.parametrize("seed", range(20))
def test_matched_groups_have_equal_stratum_fractions(seed):
    rng = np.random.default_rng(seed)
    first, second = map(np.array, count_matched_cells(rng.integers(1, 30, 6), rng.integers(1, 200, 6), seed))
    assert first.sum() > 0
    assert (first * second.sum() == second * first.sum()).all()
