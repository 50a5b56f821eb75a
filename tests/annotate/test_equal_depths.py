"""Every analysis that compares hybrids between groups does so at matched depths."""

import anndata as ad
import numpy as np
import pytest
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.analyses.pseudotime import PseudotimeParameters
from cellplasticity.analyses.pseudotime.trends import HYBRID_SHARE, collect_features
from cellplasticity.contract import Context
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plasticity.confounding import compute_matched_depths


@pytest.fixture(scope="module")
def uneven():
    """Two arms of one population. The second has a fifth of the depth."""
    arms = {
        "ctrl": simulate_dataset(2500, depth=400, intermediate_fraction=0.1),
        "shallow": simulate_dataset(2500, depth=80, intermediate_fraction=0.1, seed=1),
    }
    adata = ad.concat(arms, label="arm")
    adata.obs = adata.obs[["cell_type", "arm"]].assign(day=adata.obs["arm"].cat.codes)
    layer = cp.annotate(adata, condition_key="arm", hybrid_low=0.1, hybrid_high=0.9)
    deep, shallow = layer.tables["conditions"].eval("n_hybrid / n_cells")
    assert shallow > 1.6 * deep
    return adata


def test_sides_are_matched_to_shallowest():
    totals = np.tile(np.linspace(100, 300, 20), 6) * np.repeat([1, 10, 2, 20, 4, 40], 20)
    types, sides = np.tile(np.repeat([0, 1], 20), 3), np.repeat([0, 1, 2], 40)
    np.testing.assert_allclose(compute_matched_depths(totals, types, sides), np.tile(totals[:40], 3))
    # Remove the deep type from the first side.
    np.testing.assert_allclose(
        compute_matched_depths(*(np.delete(v, range(20, 40)) for v in (totals, types, sides)))[-20:],
        totals[20:40],
        rtol=1e-3,
    )


def test_reversal_uses_matched_depths(uneven):
    rows = cp.perturb(uneven.copy(), genes="Gene100", condition="shallow", random_sets=0).tables["reversal"]
    assert rows["depth_matched"].all()
    assert rows["phc_before"].sum() == pytest.approx(rows["phc_control"].sum(), rel=0.3)


def test_dynamics_uses_matched_depths(uneven):
    layer = cp.dynamics(uneven.copy(), time_key="day", use_rep="X_umap", n_steps=20)
    early, late = layer.tables["phc"].groupby("time")["n_hybrid"].sum()
    assert late == pytest.approx(early, rel=0.3)
    assert "diffusion" not in layer.columns and not layer.tables["fields"].set_index("field")["reported"]["diffusion"]


def test_pseudotime_trends_use_matched_depths(uneven):
    context = Context(layers={"baseline": cp.get_layer(uneven)})
    parameters = PseudotimeParameters(genes="Gene1", condition_key="arm")
    features = collect_features(Dataset.from_anndata(uneven), parameters, context, np.zeros(len(uneven)), {})
    flags = features.values[HYBRID_SHARE, "share"]
    deep, shallow = np.nanmean(flags.reshape(2, -1), axis=1)
    assert shallow == pytest.approx(deep, rel=0.2)


@pytest.fixture
def replicated(uneven):
    """`uneven` with three samples in each arm, and no embedding."""
    adata = uneven.copy()
    adata.obs["mouse"], adata.obsm = np.arange(len(adata)) % 3, {}
    return adata


def test_regulons_use_matched_depths(replicated):
    sets = {f"Gene{n}": [f"Gene{gene}" for gene in range(n, n + 10)] for n in range(0, 120, 10)}
    assert cp.regulons(replicated, regulons=sets, sample_key="mouse").tables["differences"]["p_adjusted"].min() > 0.01


def test_milode_uses_matched_depths(replicated):
    layer = cp.milode(replicated, sample_key="mouse", expression=False, hybrids=False)
    assert "at equal depths" in layer.notes[0] and not (layer.tables["abundance"]["fdr_nhoods"] < 0.1).any()
