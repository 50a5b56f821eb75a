import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset
from scipy import sparse, stats

from cellplasticity.dataset.cell_identity import CellProfiles, has_serial_names
from cellplasticity.dataset.dataset import Dataset

N_CELLS = 200
ROW_ORDERS = {
    "same": np.arange(N_CELLS),
    "shuffled": np.random.default_rng(0).permutation(N_CELLS),
    "filtered": np.flatnonzero(np.random.default_rng(0).random(N_CELLS) < 0.8),
}


def to_numbered_dataset(adata):
    adata = adata.copy()
    adata.obs_names = pd.RangeIndex(adata.n_obs).astype(str)
    return Dataset.from_anndata(adata)


def log_normalise(adata):
    adata.X = sparse.csr_matrix(sparse.diags(1e4 / np.ravel(adata.X.sum(axis=1))) @ adata.X).log1p()
    return adata


def thin_counts(adata):
    adata.X.data = np.random.default_rng(0).binomial(adata.X.data.astype(int), 0.9).astype(np.float32)
    return adata


def find_rows(change, rows):
    profiles = CellProfiles.from_dataset(to_numbered_dataset(adata := simulate_dataset(N_CELLS)))
    return profiles.find_rows(to_numbered_dataset(change(adata)[rows])).tolist()


@pytest.mark.parametrize("order", ROW_ORDERS)
@pytest.mark.parametrize("change", [lambda adata: adata, log_normalise, lambda adata: adata[:, ::-3]])
def test_cells_are_found_by_their_values(change, order):
    assert find_rows(change, ROW_ORDERS[order]) == pd.Index(ROW_ORDERS[order]).get_indexer(range(N_CELLS)).tolist()


def test_similar_values_confirm_the_names():
    assert find_rows(thin_counts, ROW_ORDERS["same"]) == list(range(N_CELLS))


@pytest.mark.parametrize("order", ["shuffled", "filtered"])
def test_renumbered_cells_with_other_values_are_not_matched(order):
    assert set(find_rows(thin_counts, ROW_ORDERS[order])) == {-1}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["0", "1", "5"], True),
        (["cell_1", "cell_2"], True),
        (["0-a", "1-a", "0-b", "1-b"], True),
        (["AAC-1", "ACG-1", "GGT-1", "AAC-1"], True),
        (["AAC-1", "ACG-1", "GGT-1", "AAC-2"], False),
    ],
)
def test_serial_names_are_recognised(names, expected):
    assert has_serial_names(pd.Index(names)) == expected


@pytest.mark.parametrize("is_scaled", [False, True])
def test_profiles_hold_dense_ranks_of_probe_genes(is_scaled):
    adata = simulate_dataset(60, 200, depth=300)
    if is_scaled:
        adata.X = np.random.default_rng(0).normal(size=adata.shape).astype(np.float32)
    data = Dataset.from_anndata(adata)
    profiles = CellProfiles.from_dataset(data)
    values = data.read_values(genes=data.get_gene_indices(profiles.genes)).toarray()
    np.testing.assert_array_equal(profiles.ranks, stats.rankdata(values, "dense", axis=1) - 1)
