from itertools import combinations

import anndata as ad
import numpy as np
import pytest
from helpers import require_shared_file, simulate_dataset
from tissues import simulate_tissue

import cellplasticity as cp
from cellplasticity.analyses.spatial.statistics import compute_closeness, run_clustering_test, run_rank_test
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.tissue import read_tissue
from cellplasticity.engine.workspace import Workspace
from cellplasticity.numerics.neighbours import find_nearest_neighbours
from cellplasticity.plotting.render import render_figure


def get_verdicts(layer):
    return layer.tables["pairs"].set_index("cells")["verdict"].to_dict()


@pytest.fixture(scope="module")
def border():
    adata = simulate_tissue("border")
    return adata, cp.spatial(adata)


def test_planted_border_is_found(border):
    assert get_verdicts(border[1]) == dict.fromkeys(["hybrids", "mixed cells"], "clustered at the border")


def test_intermediates_at_a_border_are_not_spillover(border):
    assert border[1].info["n_mixed"] > 50
    assert border[1].info["n_spillover"] == 0


def test_figure_states_the_verdict(border):
    figure = Workspace.from_anndata(border[0]).draw_figure("spatial", "tissue", pairs="A:B")
    assert b"Hybrids: clustered at the border" in render_figure(figure)


def test_patch_inside_one_type_is_not_a_border():
    assert get_verdicts(cp.spatial(simulate_tissue("patch")))["mixed cells"] == "clustered"


@pytest.fixture(scope="module")
def uneven_sections():
    """Scattered hybrids, all in section 0, which lies beside section 1."""
    adata = simulate_tissue("scattered", 2000)
    adata = adata[~adata.obs["planted"] | (adata.obs["section"] == "0")].copy()
    adata.obsm["spatial"][:, 0] += 1000 * adata.obs["section"].astype(int)
    return adata, cp.spatial(adata)


def test_difference_between_sections_is_not_clustering(uneven_sections):
    adata, layer = uneven_sections
    assert set(get_verdicts(layer).values()) == {"no clear pattern"}
    assert get_verdicts(cp.spatial(adata.copy(), section_key="none"))["mixed cells"] == "clustered"


def test_result_is_independent_of_row_order(uneven_sections):
    adata, layer = uneven_sections
    reversed_adata = ad.AnnData(adata.X, adata.obs[["cell_type", "section"]], adata.var)[::-1].copy()
    reversed_adata.obsm["spatial"] = adata.obsm["spatial"][::-1]
    table = cp.spatial(reversed_adata).tables["pairs"]
    np.testing.assert_allclose(table.select_dtypes("number"), layer.tables["pairs"].select_dtypes("number"))


@pytest.fixture(scope="module")
def spillover():
    adata = simulate_tissue("spillover")
    return adata, cp.annotate(adata)


def test_planted_spillover_is_scored(spillover):
    rates = (spillover[0].obs["cp_spillover_score"] > 0.5).groupby(spillover[0].obs["planted"]).mean()
    assert rates[False] < 0.01 < 0.9 < rates[True]


def test_spillover_is_out_of_the_mixed_share_unless_kept(spillover):
    adata, layer = spillover
    assert layer.tables["phc"]["mixed"].item() < 0.005
    assert (adata.obs["cp_in_phc"] == "spillover").sum() > 100
    unfiltered_share = cp.annotate(adata.copy(), spillover="keep").tables["phc"]["mixed"].item()
    assert unfiltered_share == pytest.approx(adata.obs["planted"].mean(), abs=0.01)


def test_spillover_vanishes_on_shuffled_positions(spillover):
    adata = spillover[0].copy()
    adata.obsm["shuffled"] = np.random.default_rng(0).permutation(adata.obsm["spatial"])
    layer = cp.spatial(adata, basis="shuffled")
    assert layer.info["n_spillover"] == 0
    assert layer.tables["spillover"]["p_value"].item() > 0.05


def test_merfish_has_spillover():
    adata = ad.read_h5ad(require_shared_file("data/moffitt18_merfish.h5ad"))
    layer = cp.spatial(adata)
    assert layer.tables["spillover"]["p_adjusted"].min() < 0.05
    assert 0.02 < layer.info["n_spillover"] / layer.info["n_mixed"] < 0.3


def test_tests_hold_their_level():
    rng = np.random.default_rng(0)
    xy, strata = rng.random((400, 2)), np.arange(400) // 200
    xy[:, 0] += strata
    neighbours, closeness = find_nearest_neighbours(xy, 10).indices, compute_closeness(xy[:, 0], strata)
    subsets = rng.random((400, 400)) < np.where(strata, 0.2, 0.02)
    p_values = np.array(
        [
            [run_clustering_test(neighbours, s, strata).p_value, run_rank_test(closeness, s, strata).p_value]
            for s in subsets
        ]
    )
    np.testing.assert_allclose((p_values < 0.05).mean(axis=0), 0.05, atol=0.025)


def test_clustering_matches_enumeration_on_a_ring():
    neighbours = (np.arange(9)[:, None] + [-1, 1]) % 9
    subsets = [np.isin(np.arange(9), cells) for cells in combinations(range(9), 3)]
    links = np.array([subset[neighbours[subset]].sum() for subset in subsets])
    test = run_clustering_test(neighbours, subsets[0], np.zeros(9, int))
    assert test.effect == pytest.approx(links[0] / links.mean())
    assert test.p_value == pytest.approx((links >= links[0]).mean(), rel=0.35)


def test_neighbours_stay_within_section_and_animal():
    adata = simulate_tissue("scattered", 200)
    adata.obs["Mouse ID"] = np.arange(200) < 3
    adata.obs[["center_x", "center_y"]] = adata.obsm.pop("spatial")
    adata.obs.loc["cell9", "center_x"] = np.nan
    tissue = read_tissue(Dataset.from_anndata(adata), {})
    rows = tissue.sort_rows(np.ones(200, bool))
    indices = tissue.find_neighbours(rows, np.ones(200, bool), 5).indices
    groups = adata.obs.groupby(["section", "Mouse ID"]).ngroup().to_numpy()
    assert 9 not in {*rows, *indices.ravel()}
    assert ((indices < 0) | ((groups[indices] == groups[rows, None]) & (indices != rows[:, None]))).all()
    assert (indices[rows >= 3] >= 0).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "no positions in tissue"),
        ({"basis": "wide"}, "has 5 columns"),
        ({"basis": "X_umap", "section_key": "slab"}, "'slab'"),
    ],
)
def test_invalid_parameters_raise_input_error(parameters, message):
    adata = simulate_dataset(60)
    adata.obsm["wide"] = np.ones((60, 5))
    with pytest.raises(cp.InputError, match=message):
        cp.spatial(adata, **parameters)
