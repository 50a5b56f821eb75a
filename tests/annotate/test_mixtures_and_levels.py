"""Mixed cells, doublets, inseparable pairs, label hierarchies and the `lean` column."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset

import cellplasticity as cp
from cellplasticity.numerics.thinning import thin_counts


def simulate_with_blends(shares, size=1.0):
    """Return 1,500 pure cells, then 100 mixtures of A and B for each B fraction in `shares`, at `size` × the depth."""
    pure = simulate_dataset(1500, intermediate_fraction=0)
    parts = simulate_dataset(600 * len(shares), intermediate_fraction=0, depth=3000, seed=1)
    a, b = (parts.X[(parts.obs["cell_type"] == name).to_numpy()][: 100 * len(shares)] for name in "AB")
    share, keys = np.repeat(shares, 100), np.arange(100 * len(shares))
    scales = [600 * size / np.asarray(counts_of_type.sum(axis=1)).ravel() for counts_of_type in (a, b)]
    counts = thin_counts(a, (1 - share) * scales[0], keys) + thin_counts(b, share * scales[1], keys, seed=1)
    blends = ad.AnnData(counts, pd.DataFrame({"share": share}, keys.astype(str)), pure.var)
    return ad.concat([pure, blends], join="outer")


def test_mixture_fraction_is_recovered():
    cp.annotate(adata := simulate_with_blends([0.15, 0.3, 0.45]), "cell_type")
    cells = adata.obs.groupby(adata.obs["share"].fillna(0))
    assert cells["cp_mixture"].median().tolist() == pytest.approx([0, 0.15, 0.3, 0.45], abs=0.04)
    mixed = cells["cp_mixed"].agg(lambda flags: float(np.mean(flags == "mixed"))).astype(float)
    assert mixed[0] < 0.02 and mixed[0.3] > 0.9 and mixed[0.45] > 0.9
    assert (cells.get_group(0.3)["cp_mixture_type"] == "B").all()
    pairs = cp.get_layer(adata).tables["phc"].set_index(["type_a", "type_b"])
    assert pairs["n_mixed"].idxmax() == ("A", "B") and pairs["n_mixed"].max() >= 190


@pytest.fixture(scope="module")
def with_doublets():
    """Annotated cells, of which the last 100 are even mixtures of twice the usual size."""
    cp.annotate(adata := simulate_with_blends([0.5], size=2), "cell_type")
    return adata


def test_only_double_size_mixtures_are_flagged_doublets(with_doublets):
    assert with_doublets.obs["cp_doublet_score"].notna().all()
    assert (with_doublets.obs["cp_in_phc"][1500:] == "doublet").mean() > 0.9
    assert (with_doublets.obs["cp_doublet"][:1500] == "doublet").mean() < 0.01


def test_single_size_mixtures_are_counted_in_phc():
    cp.annotate(blends := simulate_with_blends([0.5]), "cell_type")
    assert (blends.obs["cp_in_phc"][1500:] == "counted").mean() > 0.97


def test_doublets_are_counted_on_request(with_doublets):
    dropped = cp.get_layer(with_doublets).tables["phc"].iloc[0]
    retained = cp.annotate(with_doublets.copy(), "cell_type", doublets="keep").tables["phc"].iloc[0]
    assert (retained.n_doublet, retained.n_cells) == (0, dropped.n_cells + dropped.n_doublet)
    assert retained.n_hybrid > dropped.n_hybrid


def test_cell_line_mixtures_are_detected():
    wells = ad.read_h5ad(require_shared_file("data/cellbench_cell_mix.h5ad"))
    wells = wells[~wells.obs["poor_quality"]].copy()
    wells.obs["cell_type"] = wells.obs["cell_type"].where(~wells.obs["is_mixture"])
    cp.annotate(wells, "cell_type")
    shares, is_high = np.sort(wells.obs.filter(like="prop_").to_numpy(), axis=1), wells.obs["cp_mixture"] > 0.25
    assert is_high[(shares[:, 0] == 0) & (shares[:, 1] > 0.4)].mean() > 0.8
    assert is_high[~wells.obs["is_mixture"]].mean() <= 0.02


def test_randomly_split_type_is_inseparable():
    adata = simulate_dataset(900, bidirectional=True)
    is_moved = (adata.obs["cell_type"] == "A") & (np.random.default_rng(0).random(900) < 0.5)
    adata.obs["cell_type"] = np.where(is_moved, "A2", adata.obs["cell_type"])
    layer = cp.annotate(adata, condition_key="condition")
    phc = layer.tables["phc"]
    assert set(map(tuple, phc.loc[~phc["separable"], ["type_a", "type_b"]].to_numpy())) == {("A", "A2")}
    assert tuple(layer.info["pairs"][-1]) == ("A", "A2")
    assert "Merge" in next(note for note in layer.notes if note.code == "not_separable")
    assert layer.tables["comparison"].query("type_a == 'A' and type_b == 'A2'")["verdict"].item() == "not tested"


@pytest.fixture(scope="module")
def levels():
    adata = simulate_dataset(800, types=("A", "B", "C", "D"), depth=200, bidirectional=True)
    adata.obs["broad"] = adata.obs["cell_type"].map({"A": "AB", "B": "AB", "C": "CD", "D": "CD"})
    cp.annotate(adata, ["broad", "cell_type"], condition_key="condition")
    return adata


def test_coarse_probabilities_are_sums(levels):
    obs = levels.obs
    np.testing.assert_allclose(obs["cp_broad_prob_AB"], obs["cp_prob_A"] + obs["cp_prob_B"], atol=1e-6)


def test_predictions_are_consistent_across_levels(levels):
    assert all(fine in broad for fine, broad in zip(levels.obs["cp_pred"], levels.obs["cp_broad_pred"], strict=True))


def test_coarse_tables_use_coarse_types(levels):
    obs, layer = levels.obs, cp.get_layer(levels)
    bias = cp.get_column(levels, "annotate", "broad_bias", "AB_vs_CD")
    expected = bias.between(0.4, 0.6).groupby(obs["condition"], observed=True).sum()
    assert layer.tables["phc_broad"]["n_hybrid"].tolist() == expected.tolist() and expected.min() > 0
    assert layer.tables["comparison_broad"][["type_a", "type_b"]].to_numpy().tolist() == [["AB", "CD"]]


@pytest.mark.parametrize("keep_uns", [True, False])
def test_rerun_removes_level_columns(levels, keep_uns):
    adata = levels.copy()
    if not keep_uns:
        adata.uns.clear()
    cp.annotate(adata, "cell_type")
    assert not list(adata.obs.filter(like="cp_broad"))


def test_saved_model_retains_levels(levels, tmp_path):
    cp.fit(levels, ["broad", "cell_type"]).save(tmp_path / "model")
    assert "broad_pred" in cp.annotate(simulate_dataset(seed=1), reference=tmp_path / "model").columns


def test_non_nested_levels_are_rejected(levels):
    with pytest.raises(cp.InputError, match="must lie within one type of 'donor'"):
        cp.annotate(levels.copy(), ["donor", "cell_type"])


def test_progenitor_lean_correlates_with_clone_fate():
    cells = ad.read_h5ad(require_shared_file("data/larry_clone_fates.h5ad"))
    cp.annotate(cells, "cell_type")
    traced = (cells.obs["cell_type"] == "undiff") & cells.obs["neu_vs_mono"].notna()
    keys = "Neutrophil_vs_Monocyte", "Monocyte_vs_Neutrophil"
    lean, reverse_lean = (cp.get_column(cells, "annotate", "lean", key) for key in keys)
    np.testing.assert_allclose(lean + reverse_lean, 1, atol=1e-6)
    assert np.corrcoef(lean[traced], cells.obs["neu_vs_mono"][traced])[0, 1] > 0.35


@pytest.mark.parametrize("by_depth", [True, False])
def test_cells_unlabelled_for_low_counts_are_excluded_from_phc(by_depth):
    adata = ad.concat([simulate_dataset(), simulate_dataset(100, depth=15 if by_depth else 600, seed=1)])
    adata.obs["cell_type"] = adata.obs["cell_type"].where(np.arange(400) < 300)
    cp.annotate(adata)
    assert adata.obs["cp_pred"].notna().all()
    assert (adata.obs["cp_in_phc"] == "low counts").tolist() == [False] * 300 + [by_depth] * 100
