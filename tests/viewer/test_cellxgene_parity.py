"""Gene values, gene-set means and differential expression match unmodified cellxgene on an in-memory matrix."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import simulate_dataset
from scipy import sparse
from server.common.compute.diffexp_generic import diffexp_ttest
from server.common.compute.estimate_distribution import estimate_approximate_distribution
from viewer_client import ViewerClient, add_probabilities, write_dataset


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix, np.asarray])
@pytest.mark.parametrize("scale", [np.asarray, np.log1p])
def test_values_match_cellxgene_with_or_without_cache(tmp_path, layout, scale):
    adata = add_probabilities(simulate_dataset(90))
    values = scale(adata.X.toarray())
    values[4, 7] = np.nan
    adata.X = layout(values)
    viewer = ViewerClient(write_dataset(adata, tmp_path), "--probabilities", "given")
    masks = [np.asarray(adata.obs["cell_type"] == name) for name in "AB"]
    distribution = estimate_approximate_distribution(adata.X)
    reference_adaptor = SimpleNamespace(
        get_X_approximate_distribution=lambda: distribution,
        get_X_array=lambda rows, _: adata.X[rows],
    )
    sets = {f"set{n}": {"filter": {"obs": {"index": np.flatnonzero(m).tolist()}}} for n, m in enumerate(masks, 1)}
    expected = diffexp_ttest(reference_adaptor, *masks, 8)
    for _ in range(2):
        np.testing.assert_array_equal(
            viewer.get_frame("data/var", **{"var:name_0": ["Gene7", "Gene3"]}), values[:, [3, 7]]
        )
        mean = viewer.get_frame("summarize/var", **{"var:name_0": ["Gene1", "Gene7", "Gene30"]})
        np.testing.assert_allclose(mean.iloc[:, 0], values[:, [1, 7, 30]].mean(axis=1), rtol=1e-6)
        actual = viewer.client.post("/api/v0.2/diffexp/obs", json={"mode": "topN", "count": 8, **sets}).json
        for side in expected:
            np.testing.assert_allclose(actual[side], expected[side], rtol=1e-3)
        viewer.cellxgene.adaptor.matrix.build_cache()
