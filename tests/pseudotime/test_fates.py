import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, swap_labels
from scipy import sparse
from trajectories import simulate_tree

import cellplasticity as cp
from cellplasticity.analyses.pseudotime.graph import compute_absorption_probabilities

LINE, FORK = [list("ABCD")], [list("SL"), list("SR")]
TREE = [list("SMX"), list("SMY"), list("SPZ")]


def get_cautions(layer):
    return {note.code: note for note in layer.notes if note.level == "caution"}


def get_mean_fates(layer, groups):
    return pd.DataFrame(layer.array("fates"), columns=layer.info["fates"]).groupby(np.asarray(groups)).mean()


@pytest.fixture(scope="module")
def tree():
    adata = simulate_tree(TREE)
    return adata, cp.pseudotime(adata.copy(), root="S")


def test_types_get_their_roles(tree):
    table = tree[1].tables["types"].set_index("cell_type")
    assert table["role"].to_dict() == {"S": "root", "M": "transit", "P": "transit"} | dict.fromkeys("XYZ", "terminal")
    assert table.loc[["M", "P"], "leads_to"].tolist() == ["X, Y", "Z"]


def test_progenitors_reach_only_their_own_descendants(tree):
    means = get_mean_fates(tree[1], tree[0].obs["cell_type"])
    assert means.loc["M", ["X", "Y"]].between(0.3, 0.7).all()
    assert means.loc["M", "Z"] < 0.05 < 0.95 < means.loc["P", "Z"]


def test_leading_genes_are_the_programme_of_the_branch(tree):
    genes = tree[1].tables["fate_genes"].query("fate == 'Z' and rank <= 10")["gene"]
    assert genes.str.fullmatch(r"[PZ]_\d+").tolist() == [True] * 10


def test_fates_are_independent_of_row_order(tree):
    adata, layer = tree
    reversed_layer = cp.pseudotime(adata[::-1].copy(), root="S")
    np.testing.assert_allclose(reversed_layer.array("fates")[::-1], layer.array("fates"), atol=1e-3)


def test_omitted_branch_becomes_fate_other(tree):
    layer = cp.pseudotime(tree[0].copy(), root="S", fates=["X", "Y"])
    assert layer.info["fates"] == ["X", "Y", "other"]
    np.testing.assert_allclose(layer.array("fates"), tree[1].array("fates"), atol=1e-5)
    assert "ends in Z" in get_cautions(layer)["omitted_fates"]


def test_named_transit_type_stands_for_its_descendants(tree):
    layer = cp.pseudotime(tree[0].copy(), root="S", fates="M, Z")
    assert layer.info["fates"] == ["M", "Z"]
    assert "'X', 'Y'" in get_cautions(layer)["merged_fates"]
    assert get_mean_fates(layer, tree[0].obs["cell_type"]).loc[["X", "Y"], "M"].min() > 0.99


def test_unlabelled_branch_is_a_fate():
    adata = simulate_tree(TREE)
    is_hidden = adata.obs["cell_type"].isin(["P", "Z"])
    adata.obs.loc[is_hidden, "cell_type"] = "unknown"
    layer = cp.pseudotime(adata, root="S")
    assert layer.info["fates"] == ["X", "Y", "end"]
    assert get_mean_fates(layer, is_hidden).loc[True, "end"] > 0.9


@pytest.mark.parametrize(("seed", "is_transient"), [(0, False), (1, True), (2, True)])
def test_single_lineage_has_one_fate(seed, is_transient):
    adata = simulate_tree(LINE, 400, is_transient=is_transient, depth=0.3, seed=seed)
    adata.obs["cell_type"] = adata.obs["cell_type"].astype("category")
    swap_labels(adata, 0.05)
    assert cp.pseudotime(adata, root="A").info["fates"] == ["D"]


def test_nearly_mature_precursor_is_reported():
    adata = simulate_tree(LINE, 400)
    # A shorter last stage leaves its cells little more mature than those of C.
    layer = cp.pseudotime(adata[adata.obs["progress"] < 0.87].copy(), root="A")
    assert layer.info["fates"] == ["D"]
    assert "'C'" in get_cautions(layer)["borderline_types"]


def test_uncommitted_cells_do_not_favour_common_type():
    adata = simulate_tree(FORK, 800, shares=[0.9, 0.1])
    cp.pseudotime(adata, root="S")
    assert adata.obs.query("progress < 0.2")["cp_pseudotime_fate_L"].mean() == pytest.approx(0.5, abs=0.1)


def test_small_type_is_reported_as_untested(tree):
    adata = tree[0].copy()
    adata.obs.loc[adata.obs.query("cell_type == 'X'").index[:4], "cell_type"] = "Rare"
    assert "'Rare'" in get_cautions(cp.pseudotime(adata, root="S"))["unresolved_types"]


def simulate_time_course(sign=1):
    adata = simulate_tree(LINE, 400)
    noisy_progress = sign * adata.obs["progress"] + np.random.default_rng(1).normal(0, 0.15, adata.n_obs)
    adata.obs["Time point"] = pd.qcut(noisy_progress, 3, labels=["day 2", "day 4", "day 10"])
    return adata


def test_time_points_are_used_by_default():
    layer = cp.pseudotime(simulate_time_course(), root="A")
    assert (layer.info["direction"], layer.info["time_key"], layer.info["fates"]) == ("time", "Time point", ["D"])
    assert not layer.tables["directions"]["disagrees"].any()


def test_time_points_overrule_late_root():
    layer = cp.pseudotime(simulate_time_course(sign=-1), root="A")
    assert layer.info["fates"] == ["A"]
    assert {"root_is_late", "direction_conflict"} <= get_cautions(layer).keys()
    assert np.corrcoef(layer.column("stage"), layer.column(""))[0, 1] < -0.8


@pytest.mark.parametrize("sign", [0, -0.15])
def test_time_points_that_barely_order_the_types_are_not_used(sign):
    layer = cp.pseudotime(simulate_time_course(sign), root="A")
    assert layer.info["direction"] == "pseudotime"
    assert any(note.code == "unused_direction" for note in layer.notes)


@pytest.fixture(scope="module")
def adata_with_reversed_velocity():
    adata = simulate_tree(LINE, 400)
    adata.layers["velocity"] = -adata.layers.pop("true_velocity")
    adata.layers["velocity"][:, ::3] = adata.layers["velocity"][7] = np.nan
    adata.var["velocity_genes"] = np.arange(adata.n_vars) % 3 != 1
    adata.layers["velocity"][:, 1::3] *= -10
    return adata


def test_velocity_is_compared_but_not_used_by_default(adata_with_reversed_velocity):
    layer = cp.pseudotime(adata_with_reversed_velocity.copy(), root="A")
    assert (layer.info["direction"], layer.info["fates"]) == ("pseudotime", ["D"])
    assert "RNA velocity" in get_cautions(layer)["direction_conflict"]


def test_requested_velocity_sets_the_direction(adata_with_reversed_velocity, tmp_path):
    adata_with_reversed_velocity.write_h5ad(tmp_path / "data.h5ad")
    layer = cp.pseudotime(tmp_path / "data.h5ad", root="A", direction="velocity")
    assert layer.info["fates"] == ["A"]
    assert "blood" in get_cautions(layer)["velocity"]


@pytest.mark.parametrize("storage", ["sparse layer", "obsm"])
def test_correct_velocity_agrees_with_pseudotime(storage):
    adata = simulate_tree(TREE)
    velocities = adata.layers.pop("true_velocity")
    if storage == "obsm":
        adata.obsm.update(X_markers=adata.X[:, :72].toarray(), velocity_markers=velocities[:, :72])
    else:
        adata.layers["velocity"] = sparse.csr_matrix(velocities)
    layer = cp.pseudotime(adata, root="S", direction="velocity")
    assert layer.info["fates"] == ["X", "Y", "Z"]
    assert layer.tables["directions"]["agreement"].min() > 0


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"direction": "velocity"}, "No RNA velocity was found"),
        ({"direction": "time"}, "No column of time points"),
        ({"velocity_key": "speed"}, "'speed' is neither a layer"),
        ({"time_key": "path"}, "two time points are needed"),
        ({"fates": "Q"}, "'Q' is not in the data"),
        ({"fates": "S"}, "must all be different"),
    ],
)
def test_invalid_parameters_raise_input_error(tree, parameters, message):
    with pytest.raises(cp.InputError, match=message):
        cp.pseudotime(tree[0].copy(), root="S", **parameters)


def test_absorption_matches_gamblers_ruin():
    transitions, is_end = sparse.csr_matrix((np.eye(5, k=1) + np.eye(5, k=-1)) / 2), np.eye(5, dtype=bool)[:, [4, 0]]
    probabilities = compute_absorption_probabilities(transitions, is_end, is_end.any(axis=1))
    np.testing.assert_allclose(probabilities[:, 0], [0, 0.25, 0.5, 0.75, 1], atol=1e-3)


def test_paul15_neutrophils_have_their_own_fate():
    adata = ad.read_h5ad(require_shared_file("data/paul15.h5ad"))
    means = get_mean_fates(cp.pseudotime(adata, root="MEP"), adata.obs["cell_type"])
    assert all(means.loc[name, name] > 0.7 for name in ("Ery", "Mk", "Mo", "Neu"))
    assert "GMP" not in means.columns


def test_equally_mature_type_that_diverges_is_a_fate():
    adata = ad.read_h5ad(require_shared_file("data/paul15.h5ad"))
    means = get_mean_fates(cp.pseudotime(adata, root="GMP"), adata.obs["cell_type"])
    assert all(means.loc[name, name] > 0.7 for name in ("Mo", "Neu"))


def test_larry_fates_predict_the_sisters():
    adata = ad.read_h5ad(require_shared_file("data/larry_60_clones.h5ad"))
    obs, mature_types = adata.obs.astype(str), ["Baso", "Erythroid", "Mast", "Meg", "Monocyte", "Neutrophil"]
    adata.obs = adata.obs[["cell_type", "day"]]
    layer = cp.pseudotime(adata, root="Undifferentiated")
    sisters = obs[(obs["day"] == "6") & obs["cell_type"].isin(mature_types)]
    outcomes = pd.crosstab(sisters["clone"], sisters["cell_type"]).idxmax(axis=1)
    expected = obs.query("cell_type == 'Undifferentiated' and day != '6'")["clone"].map(outcomes).dropna()
    assert (layer.info["fates"], len(expected)) == (mature_types, 418)
    assert (layer.column("likeliest_fate")[expected.index].astype(str) == expected).mean() >= 0.7
