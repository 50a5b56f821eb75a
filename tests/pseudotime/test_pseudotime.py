import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file
from scipy import sparse, stats
from scipy.sparse import csgraph
from trajectories import simulate_bifurcation

import cellplasticity as cp
from cellplasticity.analyses.pseudotime import ANNOTATOR, paths
from cellplasticity.analyses.pseudotime.trends import compute_gene_trends
from cellplasticity.contract.hooks import Dependencies
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.engine.workspace import Workspace
from cellplasticity.numerics.smoothing import fit_smoothing_splines
from cellplasticity.plotting.render import render_figure


@pytest.fixture(scope="module")
def fitted():
    adata = simulate_bifurcation(900, offset=0.5)
    sets = {"left": [f"L{n}" for n in range(20)]}
    layer = cp.pseudotime(adata, root="Stem", genes="Probe, H0", gene_sets=sets, condition_key="condition")
    return adata, layer


def get_trend_curve(layer, feature, lineage, condition):
    trends = layer.tables["trends"]
    rows = (trends["feature"] == feature) & (trends["lineage"] == lineage) & (trends["condition"] == condition)
    return trends[rows].set_index("pseudotime")


def test_pseudotime_is_float32_in_unit_interval(fitted):
    adata, _ = fitted
    time = adata.obs["cp_pseudotime"]
    assert (time.min(), time.max(), time.dtype) == (0, 1, np.float32)


def test_pseudotime_recovers_simulated_order(fitted):
    adata, _ = fitted
    assert stats.spearmanr(adata.obs["cp_pseudotime"], adata.obs["time"]).statistic > 0.97


def test_both_fates_are_detected(fitted):
    _, layer = fitted
    assert sorted(layer.info["fates"]) == ["Left", "Right"]


def test_fate_probabilities_sum_to_one(fitted):
    _, layer = fitted
    np.testing.assert_allclose(layer.array("fates").sum(axis=1), 1, atol=1e-5)


def test_only_stem_cells_have_uncertain_fate(fitted):
    adata, _ = fitted
    means = adata.obs.groupby("cell_type", observed=True)[["cp_pseudotime_fate_Left", "cp_pseudotime_entropy"]].mean()
    left, entropy = (means[column] for column in means)
    assert left["Left"] > 0.9 > 0.75 > left["Stem"] > 0.25 > 0.1 > left["Right"]
    assert entropy["Stem"] > 3 * entropy["Left"]


@pytest.mark.parametrize(("gene", "offset"), [("Probe", 0.5), ("H0", 0.0)])
def test_trends_recover_offset_between_conditions(fitted, gene, offset):
    _, layer = fitted
    stim, ctrl = (get_trend_curve(layer, gene, "Left", condition) for condition in ("stim", "ctrl"))
    assert (stim["mean"] - ctrl["mean"]).mean() == pytest.approx(offset, abs=0.06)
    assert ((stim["ci_low"] - ctrl["ci_high"]).dropna() > 0).mean() == pytest.approx(float(offset > 0), abs=0.2)


def test_gene_set_trend_increases_only_in_its_lineage(fitted):
    _, layer = fitted
    left, right = (get_trend_curve(layer, "left", lineage, "ctrl")["mean"] for lineage in ("Left", "Right"))
    assert left.iloc[-1] - left.iloc[0] > 1 > 0 > right.iloc[-1] - right.iloc[0] - 0.2


def test_all_figures_render(fitted):
    adata, layer = fitted
    for name in layer.figures:
        assert b"Pseudotime" in render_figure(Workspace.from_anndata(adata).draw_figure("pseudotime", name))


def test_trend_figure_rejects_unknown_gene(fitted):
    adata, _ = fitted
    with pytest.raises(cp.InputError, match="no gene 'Absent'"):
        Workspace.from_anndata(adata).draw_figure("pseudotime", "trends", features="Absent")


def test_on_demand_trend_equals_stored_trend():
    layer_without_gene, layer_with_gene = (
        cp.pseudotime(simulate_bifurcation(300), root="Stem", genes=genes, condition_key="condition")
        for genes in ("S0", "S1")
    )
    added_trend = compute_gene_trends(layer_without_gene, Dataset.from_anndata(layer_without_gene.dataset), ["S1"])
    assert len(added_trend) > 100
    assert np.allclose(added_trend["mean"], layer_with_gene.tables["trends"]["mean"], atol=1e-4)


@pytest.fixture(scope="module")
def explicit_run():
    """Run with an explicit root cell, terminal types, lineage and samples."""
    adata = simulate_bifurcation(300)
    root = adata.obs["time"].idxmin()
    layer = cp.pseudotime(
        adata, root=root, terminals="right, Left", lineages="Stem, Left", condition_key="condition", sample_key="sample"
    )
    return adata, layer


def test_explicit_root_cell_has_pseudotime_near_zero(explicit_run):
    adata, _ = explicit_run
    assert adata.obs.loc[adata.obs["time"].idxmin(), "cp_pseudotime"] < 0.01


def test_explicit_terminal_types_resolve_to_late_cells(explicit_run):
    adata, layer = explicit_run
    assert layer.info["fates"] == ["Right", "Left"]
    assert (adata.obs.loc[layer.tables["fates"]["cell"], "time"] > 0.85).all()


def test_trends_use_explicit_lineages(explicit_run):
    _, layer = explicit_run
    assert set(layer.tables["trends"]["lineage"]) == {"Stem → Left"}


def test_trends_use_samples_as_replicates(explicit_run):
    _, layer = explicit_run
    assert set(layer.tables["trends"]["unit"]) == {"samples"}


@pytest.fixture(scope="module")
def layer_with_dependencies():
    adata = simulate_bifurcation(400)
    cp.annotate(adata)
    cp.regulons(adata, regulons={"TfL": [f"L{n}" for n in range(20)]})
    return cp.pseudotime(adata, root="Stem", regulons="tfl")


def test_regulon_trend_increases_in_its_lineage(layer_with_dependencies):
    activity = get_trend_curve(layer_with_dependencies, "TfL(+)", "Left", "all cells")
    assert activity["mean"].iloc[-1] > activity["mean"].iloc[0] + 0.05


def test_hybrid_share_band_is_in_unit_interval(layer_with_dependencies):
    share = get_trend_curve(layer_with_dependencies, "hybrid share", "Left", "all cells")
    assert share[["ci_low", "ci_high"]].stack().between(0, 1).all()


def test_hybrid_share_is_near_zero_at_terminal(layer_with_dependencies):
    share = get_trend_curve(layer_with_dependencies, "hybrid share", "Left", "all cells")
    assert share["mean"].iloc[-1] < 0.02


@pytest.fixture
def adata_with_empty_cell():
    adata = simulate_bifurcation(200)
    adata.X = sparse.csr_matrix(adata.X.multiply(np.arange(200)[:, None] != 7), dtype=np.float32)
    return adata


def test_empty_cell_has_missing_pseudotime(adata_with_empty_cell):
    time = cp.pseudotime(adata_with_empty_cell, root="Stem").column("")
    assert list(np.flatnonzero(time.isna())) == [7]


def test_result_is_independent_of_gene_order(adata_with_empty_cell):
    datasets = adata_with_empty_cell, adata_with_empty_cell[:, ::-1].copy()
    time, reordered_time = (cp.pseudotime(dataset, root="Stem").column("") for dataset in datasets)
    np.testing.assert_allclose(time, reordered_time, atol=1e-3)


def test_empty_root_cell_is_rejected(adata_with_empty_cell):
    with pytest.raises(cp.InputError, match="'cell7' is empty"):
        cp.pseudotime(adata_with_empty_cell, root="cell7")


@pytest.fixture(scope="module")
def disconnected_layer():
    adata = simulate_bifurcation(200)
    adata.obsm["X_apart"] = adata.obsm["X_umap"] + 50 * (adata.obs[["cell_type"]].to_numpy() == "Left")
    return cp.pseudotime(adata, root="Stem", use_rep="X_apart")


def test_disconnected_graph_gives_finite_results(disconnected_layer):
    assert disconnected_layer.column("").between(0, 1).all()
    assert np.isfinite(disconnected_layer.array("fates")).all()


def test_disconnected_graph_is_reported(disconnected_layer):
    assert any("2 groups" in note for note in disconnected_layer.notes)


def test_trend_omits_pseudotime_range_without_cells():
    adata = simulate_bifurcation(500)
    adata.obs["condition"] = np.where(adata.obs["time"].between(0.3, 0.7), "middle", "ends")
    layer = cp.pseudotime(adata, root="Stem", genes="Probe", condition_key="condition")
    grid = get_trend_curve(layer, "Probe", "Left", "ends").index
    middle = adata.obs.query("condition == 'middle'")["cp_pseudotime"].median()
    assert grid.min() < middle < grid.max()
    assert np.abs(grid - middle).min() > 0.05


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "needs a root.*'Stem'"),
        ({"root": "HSC"}, "'HSC' is not in the data"),
        ({"root": "stim"}, "set label_key"),
        ({"root": "row:100"}, "rows are 0 to 99"),
        ({"root": "cell0"}, "2 cells are named.*row:0"),
        ({"root": "Left"}, "both a cell and a type"),
        ({"root": "row:5", "terminals": "cell5"}, "different cells"),
        ({"root": "Stem", "genes": "Prob"}, "Did you mean 'Probe'"),
        ({"root": "Stem", "lineages": "Stem, Middle"}, "'Middle' is not in"),
    ],
)
@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_invalid_parameters_raise_input_error(parameters, message):
    adata = simulate_bifurcation(100)
    adata.obs_names = ["cell0", "cell0", "Left", *adata.obs_names[3:]]
    with pytest.raises(cp.InputError, match=message):
        cp.pseudotime(adata, **parameters)


def test_scaled_matrix_is_rejected():
    adata = simulate_bifurcation(100)
    adata.X = stats.zscore(adata.X.toarray())
    with pytest.raises(cp.InputError, match="scaled"):
        cp.pseudotime(adata, root="Stem")


@pytest.mark.parametrize("seed", range(4))
def test_path_lengths_match_scipy(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(150, 2)).round(1) + 20 * rng.integers(2, size=(150, 1))
    graph, sources = paths.build_connected_graph(points, 4), rng.permutation(150)[:70]
    expected = csgraph.dijkstra(graph, indices=sources)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(paths.compute_path_lengths(graph, sources), expected, rtol=1e-5, atol=1e-9)


def test_band_coverage_with_heteroscedastic_noise():
    rng = np.random.default_rng(0)
    time, grid = rng.random(400), np.linspace(0.05, 0.95, 19)
    values = np.sin(5 * time)[:, None] + rng.normal(size=(400, 200)) * (0.1 + time)[:, None]
    means, errors = fit_smoothing_splines(time, values, grid)
    covered = (np.abs(means - np.sin(5 * grid)[:, None]) < 1.96 * errors).mean(axis=1)
    assert 0.92 < covered.mean() < 0.99
    assert covered[1:].min() > 0.85


def test_bands_include_between_sample_variance():
    rng = np.random.default_rng(0)
    time, samples = rng.random(1200), rng.integers(4, size=1200)
    values = (time + np.array([-1, 0, 0.5, 1])[samples] + rng.normal(0, 0.3, 1200))[:, None]
    by_cell, by_sample = (
        fit_smoothing_splines(time, values, np.array([0.5]), replicates)[1].item() for replicates in (None, samples)
    )
    assert by_cell < 0.1
    assert by_sample == pytest.approx(np.std([-1, 0, 0.5, 1], ddof=1) / 2, rel=0.2)


@pytest.mark.parametrize(("values", "is_optional"), [({}, True), ({"baseline": "annotate"}, False)])
def test_baseline_dependency_is_optional_unless_named(values, is_optional):
    dependencies = ANNOTATOR.find_hook(Dependencies).declare(ANNOTATOR.parameters(**values))
    assert dependencies["baseline"].optional == is_optional


def test_gene_trends_include_cells_without_hybrid_call():
    adata = simulate_bifurcation(300)
    trends_without_hybrids = cp.pseudotime(adata.copy(), root="Stem", genes="Probe").tables["trends"]
    adata.obsm["given"] = pd.get_dummies(adata.obs["cell_type"].astype(str), dtype=float)
    adata.obsm["given"].iloc[::3] = np.nan
    cp.annotate(adata, probabilities="given")
    trends = cp.pseudotime(adata, root="Stem", genes="Probe").tables["trends"]
    np.testing.assert_array_equal(trends.query("kind == 'gene'")["mean"], trends_without_hybrids["mean"])
    assert trends.query("kind == 'share'")["n_cells"].max() < trends_without_hybrids["n_cells"].max()


@pytest.fixture(scope="module", params=[{}, {"condition_key": "condition"}], ids=["inferred", "explicit"])
def leukaemia_run(request):
    adata = ad.read_h5ad(require_shared_file("data/vangalen19_aml.h5ad"))
    return adata, cp.pseudotime(adata, root="HSC", label_key="lineage", **request.param)


def test_root_cell_is_in_control_condition(leukaemia_run):
    adata, layer = leukaemia_run
    assert adata.obs.loc[layer.info["root_cell"], ["condition", "lineage"]].tolist() == ["healthy", "HSC"]


def test_root_type_is_not_a_fate(leukaemia_run):
    _, layer = leukaemia_run
    assert "HSC" not in set(layer.tables["fates"]["cell_type"])
