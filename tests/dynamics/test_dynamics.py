import anndata as ad
import numpy as np
import pandas as pd
import pytest
from dynamics import time_courses
from dynamics.directions import compute_fraction_towards_later, compute_fraction_towards_mature
from scipy import sparse, stats

import cellplasticity as cp
from cellplasticity.analyses.dynamics.export import to_pseudodynamics
from cellplasticity.engine.workspace import Workspace
from cellplasticity.plotting.render import render_figure

FAST_PARAMETERS = {"use_rep": "state", "n_steps": 20}


@pytest.fixture(scope="module")
def branching_fit():
    adata = time_courses.simulate_branching(dimensions=3)
    side = 1 / (1 + np.exp(-6 * adata.obsm["state"][:, 1]))
    adata.obsm["probabilities"] = pd.DataFrame({"A": side, "B": 1 - side}, index=adata.obs_names)
    cp.annotate(adata, probabilities="probabilities")
    return adata, cp.dynamics(adata, time_key="day", use_rep="state", leave_out=2, n_steps=400)


@pytest.fixture
def small_adata():
    return time_courses.simulate_gaussian(40, days=(0, 1, 3))


@pytest.fixture(scope="module")
def constant_fit():
    """A fit in other units than the simulation's: hours, and states scaled by 10 and shifted by 100."""
    adata = time_courses.simulate_gaussian()
    adata.obs["hour"] = [f"{24 * day:g} h" for day in adata.obs.day]
    adata.obsm["state"] = 10 * adata.obsm["state"] + 100
    sizes = pd.DataFrame({"day": adata.uns["pop"]["t"], "count": adata.uns["pop"]["mean"]})
    layer = cp.dynamics(adata, time_key="hour", population=sizes, use_rep="state", fields="constant", n_steps=300)
    return adata, layer, sizes


@pytest.fixture(scope="module")
def worm_fit(shared):
    adata = ad.read_h5ad(shared / "data/packer19_worm_timecourse.h5ad")
    age = adata.obs.pop("embryo_time").to_numpy(float)
    return cp.dynamics(adata, time_key="time_point", n_steps=200), age


@pytest.fixture(scope="module")
def shrinking_fit(tmp_path_factory):
    """The same fit in memory and on disk. The first cell has no state."""
    adata = time_courses.simulate_gaussian(40, days=(0, 1, 3), growth=-0.5)
    adata.obsm["state"][0] = np.nan
    adata.write_h5ad(path := tmp_path_factory.mktemp("shrinking") / "data.h5ad")
    cp.dynamics(path, **FAST_PARAMETERS)
    return adata, cp.dynamics(adata, **FAST_PARAMETERS), path


def test_constant_fields_are_recovered_in_user_units(constant_fit):
    adata, layer, sizes = constant_fit
    np.testing.assert_allclose(adata.obs.cp_dynamics_growth, time_courses.GROWTH / 24, rtol=0.01)
    np.testing.assert_allclose(adata.obsm["cp_dynamics_drift"] / (10 * time_courses.DRIFT / 24), 1, rtol=0.1)
    np.testing.assert_allclose(adata.obs.cp_dynamics_diffusion, 100 * time_courses.DIFFUSION / 24, rtol=0.3)
    np.testing.assert_allclose(layer.tables["population"].fitted, sizes["count"], rtol=0.02)


def test_density_between_time_points_matches_exact_solution(constant_fit):
    adata = constant_fit[0]
    exact = stats.multivariate_normal(100 + 25 * time_courses.DRIFT, 100 * (time_courses.INITIAL_STD**2 + 5 * 0.02))
    truth = np.log10(1000 * np.exp(0.5) * exact.pdf(adata.obsm["state"]))
    errors = (cp.get_column(adata, "dynamics", "density", "60") - truth)[truth > truth.max() - 1]
    assert np.abs(errors).mean() < 0.12


def test_left_out_time_is_forecast_better_than_by_adjacent_times(branching_fit):
    _, layer = branching_fit
    day = layer.tables["fit"].set_index("time").loc[2]
    assert day.left_out and day.n_test_cells == 400
    assert day.model < 0.2 * min(day.previous_time, day.next_time)
    assert day.density_overlap > 0.75


def test_left_out_time_has_only_test_cells(branching_fit):
    adata, _ = branching_fit
    assert set(adata.obs.cp_dynamics_split[adata.obs.day == 2]) == {"test"}
    assert list(adata.obs.cp_dynamics_split[adata.obs.day == 1].value_counts()) == [320, 40, 40]


def test_fitted_sizes_match_observed_sizes(branching_fit):
    sizes = branching_fit[1].tables["population"]
    np.testing.assert_allclose(sizes.fitted, sizes.observed, rtol=0.05)


def test_flexible_fields_get_identifiability_caution(branching_fit):
    assert any("cannot identify" in note for note in branching_fit[1].notes)


def test_transport_matches_observed_population(branching_fit):
    adata, layer = branching_fit
    transport = layer.tables["transport"]
    np.testing.assert_allclose(transport.groupby(["time_from", "source"]).fraction.sum(), 1)
    np.testing.assert_allclose(transport.groupby("time_to").cells.sum(), adata.uns["pop"]["mean"][1:], rtol=0.1)
    np.testing.assert_allclose(*(layer.tables["composition"][side] for side in ("predicted", "observed")), atol=0.12)


def test_flux_runs_from_stem_cells_to_terminal_types(branching_fit):
    transport, flux = (branching_fit[1].tables[name] for name in ("transport", "flux"))
    late = transport[transport.time_from == 3].set_index(["source", "target"]).fraction
    assert min(late["A", "A"], late["B", "B"]) > 0.95
    assert set(flux.nlargest(4, "flux").type_a) == {"stem"}
    assert not transport.source_doubtful.any() and flux.query("type_a == 'stem'").n_between.min() > 0


def test_stem_cell_outflow_matches_true_rate(branching_fit):
    adata, layer = branching_fit
    flux = layer.tables["flux"]
    # The outflow is the loss of stem cells plus their growth, at the true rate of 0.3.
    stem = (adata.obs.cell_type == "stem").groupby(adata.obs.day).mean().to_numpy() * adata.uns["pop"]["mean"]
    lost = 0.3 * (stem[1:] + stem[:-1]).sum() / 2 + stem[0] - stem[-1]
    assert flux.flux[flux.type_a == "stem"].sum() == pytest.approx(lost, rel=0.2)


def test_drift_genes_recover_simulated_genes(branching_fit):
    genes = branching_fit[1].tables["drift_genes"]
    assert {f"Gene{number}" for number in range(5)} <= set(genes.gene[(genes.p_adjusted < 0.05) & (genes.log_fc > 0)])
    assert not genes.gene[genes.log_fc > 0.2].str.match(r"Gene\d\d").any()


def test_phc_decreases_with_commitment(branching_fit):
    phc = branching_fit[1].tables["phc"].set_index("time").phc
    assert phc[0] > phc[2] > phc[4]


def test_every_figure_renders(branching_fit):
    workspace = Workspace.from_anndata(branching_fit[0])
    for name in branching_fit[1].figures:
        assert b"day" in render_figure(workspace.draw_figure("dynamics", name), dpi=30)


def test_derived_column_outside_time_range_is_rejected(branching_fit):
    workspace = Workspace.from_anndata(branching_fit[0])
    with pytest.raises(cp.InputError, match="from 0 to 4"):
        workspace.derive_column("dynamics", "density", "9")


def test_export_uses_pseudodynamics_keys(branching_fit, tmp_path):
    to_pseudodynamics(*branching_fit).write_h5ad(tmp_path / "export.h5ad")
    exported = ad.read_h5ad(tmp_path / "export.h5ad")
    assert set(exported.obs.timepoint_tx_days) == set(exported.uns["pop"]["t"]) == {0, 1, 2, 3, 4}
    assert set(exported.obs.split) == {"train", "val", "test"}
    assert exported.obsm["DM_scaled"].shape == exported.obsm["Delta_DM"].shape == (2000, 3)


def test_worm_neurons_drift_towards_later_embryo_time(worm_fit):
    layer, age = worm_fit
    assert compute_fraction_towards_later(layer.array("state"), layer.array("drift"), age) > 0.85


def test_cells_without_time_are_reported(worm_fit):
    assert any("410 cells ('mixed')" in note for note in worm_fit[0].notes)


def test_population_sizes_default_to_captured_cells(worm_fit):
    assert set(worm_fit[0].tables["population"].source) == {"captured"}


def test_types_without_sampled_progenitors_are_flagged(worm_fit):
    layer, _ = worm_fit
    # The dataset lacks the progenitors of AWB and AWC, and has those of ADL, ASG and AWA.
    assert set(layer.tables["transport"].query("source_doubtful").target) - {"AWC_ON"} == {"AWB", "AWC"}
    assert "source_missing" in [note.code for note in layer.notes]


def test_blood_progenitors_drift_towards_mature_cells(shared):
    adata = ad.read_h5ad(shared / "data/larry_weinreb20_subset.h5ad")
    layer = cp.dynamics(adata, n_steps=200)
    mature = (adata.obs.cell_type != "undiff").to_numpy()
    assert compute_fraction_towards_mature(layer.array("state"), layer.array("drift"), mature) > 0.75


def test_fit_on_disk_equals_fit_in_memory(shrinking_fit):
    _, layer, path = shrinking_fit
    pd.testing.assert_frame_equal(layer.obs, cp.get_layer(path, "dynamics").obs)


def test_cell_without_state_gets_missing_values(shrinking_fit):
    assert np.isnan(shrinking_fit[0].obs.cp_dynamics_growth.iloc[0])


def test_negative_growth_is_recovered(shrinking_fit):
    assert shrinking_fit[0].obs.cp_dynamics_growth.mean() == pytest.approx(-0.5, abs=0.05)


def test_stored_model_keeps_released_array_keys(shrinking_fit):
    tensor_names = ("reach", "entry", "entry_bias", "middle", "middle_bias", "exit", "exit_bias")
    expected = {f"model/{network}_network.{name}" for network in ("field", "density") for name in tensor_names}
    assert {key for key in shrinking_fit[1].arrays if "_network." in key} == expected


def test_stored_model_reproduces_columns(shrinking_fit):
    adata, _, path = shrinking_fit
    last = adata.obs.day == 3
    np.testing.assert_allclose(
        cp.get_column(path, "dynamics", "speed", "3")[last], adata.obs.cp_dynamics_speed[last], 1e-4
    )


def test_outlier_size_is_interpolated(small_adata):
    small_adata.obs["day"] = small_adata.obs.day.map({0: 112, 1: 161, 3: 269})
    sizes = {112: 13949.548, 161: 500, 269: 41722.986}
    layer = cp.dynamics(small_adata, population=sizes, outliers=[161], **FAST_PARAMETERS)
    assert layer.tables["population"].observed[1] == pytest.approx(19636.45, rel=1e-5)
    assert list(layer.tables["population"].source) == ["measured", "imputed", "measured"]


def test_transport_is_empty_without_cell_types(small_adata):
    del small_adata.obs["cell_type"]
    assert cp.dynamics(small_adata, **FAST_PARAMETERS).tables["transport"].empty


def test_string_in_uns_is_not_opened_as_path(small_adata, tmp_path):
    (tmp_path / "sizes.csv").write_text("day,count\n0,1\n1,2\n3,4\n")
    small_adata.uns["pop"] = str(tmp_path / "sizes.csv")
    with pytest.raises(cp.InputError, match="not a table"):
        cp.dynamics(small_adata, **FAST_PARAMETERS)


def test_transitions_key_sets_local_changes(small_adata):
    small_adata.obsp["next"] = sparse.eye(small_adata.n_obs, k=1, format="csr")
    layer = cp.dynamics(small_adata, transitions_key="next", **FAST_PARAMETERS)
    np.testing.assert_allclose(layer.array("change")[:-1], np.diff(small_adata.obsm["state"], axis=0), atol=1e-6)


def test_pseudotime_key_sets_local_changes(small_adata):
    small_adata.obs["backwards"] = -small_adata.obsm["state"][:, 0]
    layer = cp.dynamics(small_adata, pseudotime_key="backwards", **FAST_PARAMETERS)
    assert (layer.array("change")[:, 0] <= 0).all()
    assert any("does not rise" in note for note in layer.notes)


def test_root_sets_pseudotime(small_adata):
    layer = cp.dynamics(small_adata, root="early", **FAST_PARAMETERS)
    np.testing.assert_array_equal(layer.column("pseudotime"), small_adata.obs.cp_pseudotime)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time_key": "once"}, "only one time point: '7 "),
        ({"time_key": "cell_type"}, "times such as"),
        ({"population": {0: 10, 3: 20}}, "no size for '1'"),
        ({"population": {0: 10, 1: 0, 3: 20}}, "not positive: '0 at 1'"),
        ({"outliers": [3]}, "cannot be outliers"),
        ({"leave_out": [2]}, "leave_out names '2'"),
        ({"leave_out": [0]}, "spare the first"),
        ({"root": "early", "pseudotime_key": "day"}, "Choose one"),
        ({"transitions_key": "absent"}, "no obsp entry"),
        ({"use_rep": "flat"}, "same state"),
    ],
)
def test_invalid_input_is_rejected(small_adata, changes, message):
    small_adata.obs["once"], small_adata.obsm["flat"] = 7, np.zeros((small_adata.n_obs, 2))
    with pytest.raises(cp.InputError, match=message):
        cp.dynamics(small_adata, **FAST_PARAMETERS | changes)


def test_pseudotime_dependency_uses_pca_key(small_adata):
    small_adata.obsm["corrected"] = np.log1p(small_adata.to_df().to_numpy())[:, :5]
    cp.dynamics(small_adata, time_key="day", root="early", pca_key="corrected", n_dimensions=2, n_steps=20)
    assert cp.get_layer(small_adata, "pseudotime").parameters["use_rep"] == "corrected"
