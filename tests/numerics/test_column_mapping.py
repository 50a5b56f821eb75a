"""Renumbering of a sparse matrix's columns."""

import numpy as np
import pytest
from scipy import sparse

from cellplasticity.numerics.column_mapping import remap_columns


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("n_columns", [1, 63, 64, 200])
def test_unsorted_and_duplicate_entries_equal_a_dense_sum(n_columns, signed):
    generator = np.random.default_rng(n_columns)
    indptr = np.cumsum([0, 0, *generator.integers(0, 150, 30)])
    data, indices = generator.choice([np.nan, -2, 0, 1, 3], indptr[-1]), generator.integers(0, 90, indptr[-1])
    targets = generator.integers(-2, n_columns, 90)
    remapped = remap_columns(sparse.csr_matrix((data, indices, indptr), (31, 90)), targets, n_columns, signed=signed)
    valid_data = np.where((data > 0) | (signed & (data < 0)), data, 0)
    expected = sparse.csr_matrix((valid_data, indices, indptr), (31, 90)) @ (targets[:, None] == np.arange(n_columns))
    np.testing.assert_array_equal(remapped.toarray(), expected)
    assert remapped.has_canonical_format
