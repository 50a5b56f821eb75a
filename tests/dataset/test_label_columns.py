import anndata as ad
import numpy as np
import pytest
from helpers import require_shared_file, simulate_dataset

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.label_columns import LabelColumnChecker


@pytest.fixture(scope="module")
def checker():
    adata, rng = simulate_dataset(300), np.random.default_rng(0)
    types, lanes = adata.obs["cell_type"].astype(str), rng.choice(list("pqr"), adata.n_obs)
    adata.obs = adata.obs[[]].assign(
        sorted_as=types,
        lane=lanes,
        label=lanes,
        cell_type=lanes,
        # Many small groups within the types explain as much variance as the types do.
        clone=types + rng.integers(20, size=adata.n_obs).astype(str),
    )
    return LabelColumnChecker(Dataset.from_anndata(adata))


@pytest.mark.parametrize(
    ("key", "expected"),
    [("sorted_as", True), ("cell_type", True), ("lane", False), ("label", False), ("clone", False)],
)
def test_column_is_judged_by_expression_unless_named_as_cell_types(checker, key, expected):
    assert (checker.is_suggested(key), checker.is_unlike_types(key)) == (expected, not expected)


def test_property_of_samples_is_not_suggested_despite_its_expression():
    adata = simulate_dataset(300)
    adata.obs = adata.obs[[]].assign(platform=adata.obs["cell_type"], library=adata.obs["cell_type"])
    checker = LabelColumnChecker(Dataset.from_anndata(adata))
    assert (checker.is_suggested("platform"), checker.is_unlike_types("platform")) == (False, False)


@pytest.mark.parametrize(
    ("dataset", "key", "expected"),
    [("grun16_lgr5_intestine", "batch", False), ("tal1_chimera", "sex", False), ("tal1_chimera", "cell_type", True)],
)
def test_real_column_is_judged_without_its_name(dataset, key, expected):
    adata = ad.read_h5ad(require_shared_file(f"data/{dataset}.h5ad"))
    adata.obs = adata.obs[[key]].rename(columns={key: "x"})
    assert LabelColumnChecker(Dataset.from_anndata(adata)).is_suggested("x") == expected
