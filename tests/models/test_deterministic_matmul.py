"""The classifiers' sparse product."""

import numpy as np
import pytest
from scipy import sparse

from cellplasticity.models.deterministic_matmul import GeneWeights


@pytest.mark.parametrize("n_columns", [0, 1, 16, 17, 32, 33, 98])
def test_weighted_sums_equal_scipy_for_any_subset_of_rows(n_columns):
    generator = np.random.default_rng(n_columns)
    values = sparse.random(40, 70, density=0.05, format="csr", dtype=np.float32, rng=generator)
    weights = generator.normal(size=(70, n_columns)).astype(np.float32)
    sums = GeneWeights(weights).compute_weighted_sums(values)
    np.testing.assert_allclose(sums, values @ weights, atol=1e-6)
    np.testing.assert_array_equal(GeneWeights(weights).compute_weighted_sums(values[[31, 4]]), sums[[31, 4]])
