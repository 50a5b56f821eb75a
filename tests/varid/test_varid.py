import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import cellplasticity as cp
from cellplasticity.engine.workspace import Workspace
from cellplasticity.plotting.render import render_figure

EARLY_GENES = [f"Gene{number}" for number in range(20)]
LATE_GENES = [f"Gene{number}" for number in range(20, 40)]


def simulate_negative_binomial(rng, mean, variance):
    counts = rng.negative_binomial(mean**2 / (variance - mean), mean / variance)
    return ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32))


def simulate_noise_gradient():
    """Simulate 600 cells on a linear trajectory. Genes 0 to 19 are noisy at its start, and 20 to 39 at its end."""
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 600)[:, None]
    mean = np.tile(rng.lognormal(1.5, 0.7, 300), (600, 1))
    mean[:, 100:] *= np.exp(2.5 * (time - 0.5) * rng.choice([-1, 1], 200))
    variance = mean + 0.05 * mean**2
    variance[:, :20] *= 1 + 4 * (time < 0.3)
    variance[:, 20:40] *= 1 + 4 * (time > 0.7)
    adata = simulate_negative_binomial(rng, mean, variance)
    adata.var_names = [f"Gene{number}" for number in range(300)]
    adata.obs["time"], adata.obsm["X_umap"] = time.ravel(), np.hstack([time, rng.random((600, 1))])
    return adata


@pytest.fixture(scope="module")
def published_simulation():
    """Three populations of 500 cells. In the first, genes 0 to 49 have twice the variance."""
    rng = np.random.default_rng(0)
    means = np.tile(rng.lognormal(0, 1, 1000), (3, 1))
    for population in means:
        population[rng.choice(1000, 100, replace=False)] *= 4
    variances = 1.4 * means + 0.1 * means**2
    variances[0, :50] *= 2
    adata = simulate_negative_binomial(rng, np.repeat(means, 500, axis=0), np.repeat(variances, 500, axis=0))
    return cp.varid(adata, published_test=True)


def test_clusters_recover_simulated_populations(published_simulation):
    assert adjusted_rand_score(published_simulation.column("cluster"), np.repeat([0, 1, 2], 500)) > 0.99


def test_noisy_genes_are_detected_at_published_rates(published_simulation):
    table = published_simulation.table("variable_genes")
    table = table[table["group"] == published_simulation.column("cluster").iloc[0]]
    is_noisy = table["gene"].astype(int) < 50
    for calls in (table["variable"], (table["log2_fold_change"] > np.log2(1.25)) & (table["p_adjusted"] < 0.001)):
        assert calls[is_noisy].sum() >= 0.52 * 50
        assert calls[~is_noisy].mean() <= 0.05


@pytest.fixture
def two_populations():
    """Two populations of 300 cells that differ only in genes 0 to 19."""
    rng = np.random.default_rng(0)
    mean = np.tile(rng.lognormal(1.5, 0.5, 400), (600, 1))
    mean[:300, :20] *= 4
    return simulate_negative_binomial(rng, mean, 1.5 * mean)


def test_default_test_uses_only_overlap_adjusted_p_values(two_populations):
    table = cp.varid(two_populations).table("variable_genes")
    assert "p_value" not in table
    assert (table.loc[table["variable"], "p_overlap_adjusted"] < 0.05).all()


def test_overlap_adjustment_controls_false_positives(two_populations):
    table = cp.varid(two_populations, published_test=True).table("variable_genes")
    unchanged = table[table["gene"].astype(int) >= 20]
    assert (unchanged["p_adjusted"] < 0.05).mean() > 0.2
    assert (unchanged["p_overlap_adjusted"] < 0.05).mean() < 0.01


@pytest.fixture(scope="module")
def filtered_run():
    """The first four cells are empty, empty, shallow and non-finite."""
    adata = simulate_dataset()
    adata.X[:2] *= 0
    adata.X[2] /= 20
    adata.X.data[adata.X.indptr[3]] = np.nan
    return adata, cp.varid(adata)


def test_filtered_cells_have_missing_values(filtered_run):
    adata, _ = filtered_run
    assert adata.obs[["cp_varid_cluster", "cp_varid_noise"]].isna().sum(axis=1).tolist() == [2] * 4 + [0] * 296


def test_filtered_cells_are_counted_in_note(filtered_run):
    _, layer = filtered_run
    assert layer.notes[0].startswith("4 of 300 cells")


def test_clusters_stay_aligned_with_rows_after_filtering(filtered_run):
    adata, _ = filtered_run
    assert adjusted_rand_score(adata.obs["cp_varid_cluster"][4:], adata.obs["cell_type"][4:]) > 0.7


def test_result_is_independent_of_gene_order():
    adata = simulate_dataset()
    shuffled = adata[:, np.random.default_rng(0).permutation(adata.n_vars)].copy()
    pd.testing.assert_frame_equal(cp.varid(adata).obs, cp.varid(shuffled).obs)


@pytest.fixture(scope="module")
def adata_with_graph():
    adata = simulate_noise_gradient()
    cp.varid(adata)
    return adata


@pytest.fixture(scope="module")
def selection_layer(adata_with_graph):
    return cp.varid(adata_with_graph.copy(), cells=range(150))


def test_selection_is_separate_dependent_layer(selection_layer):
    assert (selection_layer.name, list(selection_layer.dependencies)) == ("varid_selection", ["varid"])


def test_selection_ranks_its_noisy_genes_first(adata_with_graph, selection_layer):
    assert set(selection_layer.table("variable_genes")["gene"][:18]) <= set(adata_with_graph.var_names[:20])


def test_reused_graph_gives_same_result_as_new_graph(selection_layer):
    expected = cp.varid(simulate_noise_gradient(), cells=range(150)).table("variable_genes")
    pd.testing.assert_frame_equal(selection_layer.table("variable_genes"), expected)


def test_graph_is_rebuilt_when_its_parameters_change(adata_with_graph):
    assert cp.varid(adata_with_graph.copy(), cells=range(150), n_neighbours=8).column("links").max() == 8


@pytest.fixture(scope="module")
def pseudotime_run():
    adata = simulate_noise_gradient()
    sets = {"early": EARLY_GENES, "late": LATE_GENES, "neither": list(adata.var_names[40:60])}
    return adata, cp.varid(adata, pseudotime_key="time", gene_sets=sets, tfs=EARLY_GENES[:5] + LATE_GENES[:5])


def test_modules_are_ordered_by_pseudotime(pseudotime_run):
    _, layer = pseudotime_run
    module_by_gene = layer.table("modules").set_index("gene")["module"]
    assert module_by_gene.reindex(EARLY_GENES).max() < module_by_gene.reindex(LATE_GENES).min()


def test_enrichment_finds_noisy_gene_sets(pseudotime_run):
    _, layer = pseudotime_run
    assert set(layer.table("enrichment").query("p_adjusted < 0.001")["gene_set"]) == {"early", "late"}


def test_network_links_factors_of_same_module(pseudotime_run):
    _, layer = pseudotime_run
    top_links = layer.table("network").head(8)
    assert top_links["tf"].isin(EARLY_GENES).tolist() == top_links["target"].isin(EARLY_GENES).tolist()


def test_all_figures_render(pseudotime_run):
    adata, layer = pseudotime_run
    for figure in layer.figures:
        assert render_figure(Workspace.from_anndata(adata).draw_figure(layer.name, figure), "png", dpi=30)


def test_root_parameter_computes_pseudotime():
    layer = cp.varid(simulate_noise_gradient(), root="0")
    assert "pseudotime" in layer.dependencies
    assert layer.table("modules").set_index("gene")["peak_time"].reindex(EARLY_GENES).median() < 0.35


@pytest.fixture(scope="module")
def unlabelled_run():
    """Annotate unlabelled cells from VarID's clusters, then rerun with Phc. Return (adata, layer, true labels)."""
    adata = simulate_dataset()
    true_labels = adata.obs.pop("cell_type")
    cp.annotate(adata, label_key="cp_varid_cluster")
    return adata, cp.varid(adata, with_phc=True), true_labels


def test_annotate_trains_on_varid_clusters(unlabelled_run):
    adata, _, true_labels = unlabelled_run
    assert adjusted_rand_score(adata.obs["cp_pred"], true_labels) > 0.7


def test_phc_run_leaves_no_stale_layer(unlabelled_run):
    adata, _, _ = unlabelled_run
    assert not any(entry.stale for entry in cp.layers(adata))


def test_phc_comparison_contains_transition_probabilities(unlabelled_run):
    _, layer, _ = unlabelled_run
    table = layer.table("phc_comparison").merge(
        layer.table("transitions"), left_on=["type_a", "type_b"], right_on=["group_a", "group_b"]
    )
    assert len(table) >= 3
    assert table["transition_probability"].equals(table["probability"])


def test_phc_figure_renders(unlabelled_run):
    adata, _, _ = unlabelled_run
    assert render_figure(Workspace.from_anndata(adata).draw_figure("varid_phc", "phc"), "png", dpi=30)


@pytest.mark.parametrize(
    "options", [{"background": "global", "alpha": 10}, {"infer_alpha": True}, {"variability": "residuals"}]
)
def test_method_variants_recover_cell_types(options):
    adata = simulate_dataset(intermediate_fraction=0)
    layer = cp.varid(adata, **options)
    assert adjusted_rand_score(layer.column("cluster"), adata.obs["cell_type"]) > 0.9
    assert np.isfinite(layer.column("noise")).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_counts": 1e6}, "Lower min_counts"),
        ({"min_expression": 1e4}, "Lower min_expression"),
        ({"cells": [0]}, "inside and outside"),
        ({"lineage": "1, 2"}, "without a pseudotime"),
        ({"pseudotime_key": "cell_type"}, "holds text"),
        ({"exclude_genes": "Gen1"}, "Gene1"),
        ({"tfs": ["Sox2", "Pax6"]}, "Check the species"),
    ],
)
def test_invalid_parameters_raise_input_error(options, message):
    with pytest.raises(cp.InputError, match=message):
        cp.varid(simulate_dataset(), **options)


def test_identical_cells_are_rejected():
    with pytest.raises(cp.InputError, match="0 genes differ between cells"):
        cp.varid(ad.AnnData(np.tile(np.arange(40, dtype=np.float32), (30, 1))))


def test_amplified_read_counts_retain_links():
    adata = simulate_dataset(150, 600, depth=2000, intermediate_fraction=0)
    adata.X.data = np.random.default_rng(0).gamma(adata.X.data, 100).round().astype(np.float32)
    assert cp.varid(adata).info["share_pruned"] < 0.2


def test_note_names_type_depleted_by_filter():
    adata = simulate_dataset()
    adata.X = sparse.diags(np.where(adata.obs["cell_type"] == "B", 1, 10).astype(np.float32)) @ adata.X
    assert cp.varid(adata, min_counts=2000).notes[0].endswith("They include most cells of 'B'.")


def test_stored_graph_is_valid_after_gene_reordering():
    adata, options = simulate_dataset(), {"exclude_genes": ["Gene0", "Gene1"]}
    cp.varid(adata, **options)
    reordered_layer, original_layer = (
        cp.varid(dataset, cells=range(100), **options) for dataset in (adata[:, ::-1].copy(), adata)
    )
    assert list(reordered_layer.dependencies) == ["varid"]
    pd.testing.assert_frame_equal(reordered_layer.table("variable_genes"), original_layer.table("variable_genes"))
