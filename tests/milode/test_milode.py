import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset
from milode.simulation import DESIGN, add_hybrid_probabilities, simulate_continuum

import cellplasticity as cp
from cellplasticity.analyses.milode import expression
from cellplasticity.analyses.milode.correction import compute_weighted_fdr
from cellplasticity.engine.workspace import Workspace
from cellplasticity.numerics.stats import adjust_benjamini_hochberg
from cellplasticity.plotting.render import render_figure

UP_GENES, DOWN_GENES = ([f"Gene{number}" for number in range(start, start + 10)] for start in (0, 10))


@pytest.fixture(scope="module")
def effect_run():
    adata = simulate_continuum(fold=3)
    add_hybrid_probabilities(adata, increase=0.4)
    cp.annotate(adata, probabilities="probabilities", label_key="cell_type")
    return adata, cp.milode(adata, **DESIGN)


@pytest.fixture
def small_adata():
    return simulate_continuum(800, 40, fold=3)


def get_nhood_positions(adata, layer, table):
    return adata.obs.position.to_numpy()[layer.tables["nhoods"].index_row[table.nhood]]


def get_log_fc_column(source):
    return cp.get_column(source, "milode", "log_fc", "Gene0")


def test_effect_between_types_is_detected_locally(effect_run):
    adata, layer = effect_run
    calls = layer.tables["de"].query("fdr_genes < 0.1 and fdr_nhoods < 0.1 and gene in @UP_GENES and log_fc > 0")
    assert calls.gene.nunique() == 10
    assert np.mean(np.abs(get_nhood_positions(adata, layer, calls) - 0.5) < 0.08) > 0.85


def test_effect_between_types_is_missed_by_per_type_de(effect_run):
    adata, _ = effect_run
    per_type = cp.de(adata.copy(), condition_key="condition", sample_key="sample").tables["de"]
    assert per_type.query("p_adjusted < 0.1 and gene in @UP_GENES").gene.nunique() <= 2


def get_effect_masks(adata):
    """Return the masks of the cells well inside, and well outside, the midpoint effect."""
    distance = np.abs(adata.obs.position - 0.5)
    return distance < 0.015, distance.between(0.15, 0.35)


def test_gene_count_columns_localise_effect(effect_run):
    adata, _ = effect_run
    inside, outside = get_effect_masks(adata)
    assert adata.obs.cp_milode_n_de[inside].mean() > 7 > 1 > adata.obs.cp_milode_n_de[outside].mean()
    assert adata.obs.cp_milode_n_specific[inside].mean() > 3 * adata.obs.cp_milode_n_specific[outside].mean()


def test_log_fc_column_localises_effect(effect_run):
    adata, _ = effect_run
    inside, outside = get_effect_masks(adata)
    log_fc = cp.get_column(adata, "milode", "log_fc", "gene3")
    assert log_fc[inside].mean() > 0.8 > 0.4 > abs(log_fc[outside].mean())


def test_nhood_column_marks_members(effect_run):
    adata, layer = effect_run
    assert (cp.get_column(adata, "milode", "nhood", "2") == "inside").sum() == layer.tables["nhoods"].n_cells[2]


def test_modules_match_simulated_gene_sets(effect_run):
    _, layer = effect_run
    gene_modules = layer.tables["genes"].set_index("gene").module
    (up,), (down,) = set(gene_modules[UP_GENES]), set(gene_modules[DOWN_GENES])
    assert 0 < up != down > 0
    assert (gene_modules == up).sum() <= 12


def test_module_column_localises_effect(effect_run):
    adata, layer = effect_run
    module = layer.tables["genes"].set_index("gene").module[DOWN_GENES[0]]
    assert cp.get_column(adata, "milode", "module", str(module))[adata.obs.position < 0.03].mean() < -1


def test_hybrid_share_increase_is_localised(effect_run):
    adata, layer = effect_run
    table = layer.tables["hybrids"]
    distance = np.abs(get_nhood_positions(adata, layer, table) - 0.5)
    assert (table.fdr_nhoods[distance < 0.04] < 0.1).all()
    assert table.difference[distance < 0.04].mean() == pytest.approx(0.4, abs=0.1)
    assert (table.log_odds_ratio[distance < 0.04] > 1).all()
    assert (table.fdr_nhoods[distance > 0.12] < 0.1).mean() < 0.1


def test_null_p_values_are_calibrated():
    adata = simulate_continuum(seed=1)
    add_hybrid_probabilities(adata, increase=0)
    cp.annotate(adata, probabilities="probabilities", label_key="cell_type")
    tables = cp.milode(adata, k=15, **DESIGN).tables
    assert 0.02 < (tables["de"].p_value < 0.05).mean() < 0.08
    assert (tables["hybrids"].p_value < 0.05).mean() < 0.1
    assert (tables["abundance"].p_value < 0.05).mean() < 0.1


def test_depth_difference_does_not_bias_hybrid_share():
    adata = simulate_dataset(1500, intermediate_fraction=0)
    keep_probability = np.repeat(np.where(adata.obs.condition == "stim", 0.02, 1), np.diff(adata.X.indptr))
    adata.X.data = np.random.default_rng(0).binomial(adata.X.data.astype(int), keep_probability).astype(np.float32)
    layer = cp.milode(adata, **DESIGN | {"use_rep": "X_umap"}, hybrids=True, expression=False)
    hybrid_fractions = (adata.obs.cp_hybrid == "hybrid").groupby(adata.obs.condition, observed=True).mean()
    uncorrected_difference = hybrid_fractions["stim"] - hybrid_fractions["ctrl"]
    assert uncorrected_difference > 0.06 > 2 * abs(layer.tables["hybrids"].difference.mean())


def test_every_figure_names_contrast(effect_run):
    adata, layer = effect_run
    workspace = Workspace.from_anndata(adata)
    for name in layer.figures:
        assert b"drug against ctrl" in render_figure(workspace.draw_figure("milode", name))


def test_beeswarm_draws_requested_gene(effect_run):
    workspace = Workspace.from_anndata(effect_run[0])
    assert b"Gene3" in render_figure(workspace.draw_figure("milode", "beeswarm", gene="Gene3"))


def test_figure_rejects_unknown_contrast(effect_run):
    with pytest.raises(cp.InputError, match="no contrast"):
        Workspace.from_anndata(effect_run[0]).draw_figure("milode", "genes", contrast="a:b")


def test_min_auc_selects_perturbed_neighbourhoods():
    adata = simulate_continuum(2000, 60, fold=4, sample_noise=0.02)
    layer = cp.milode(adata, min_auc=0.7, k=15, **DESIGN)
    table = layer.tables["expression"]
    position = get_nhood_positions(adata, layer, table)
    assert table.tested[np.abs(position - 0.5) < 0.02].all()
    assert (table.reason[position > 0.65] == "AUC below min_auc").mean() > 0.8
    assert set(layer.tables["de"].nhood) == set(table.nhood[table.tested])


def test_batched_file_run_matches_in_memory_run(small_adata, tmp_path, monkeypatch):
    small_adata.write_h5ad(tmp_path / "data.h5ad")
    expected = cp.milode(small_adata, **DESIGN).tables["de"]
    monkeypatch.setattr(expression, "VALUES_PER_BATCH", 1000)
    cp.milode(tmp_path / "data.h5ad", **DESIGN)
    pd.testing.assert_frame_equal(cp.get_layer(tmp_path / "data.h5ad", "milode").tables["de"], expected)
    np.testing.assert_allclose(get_log_fc_column(tmp_path / "data.h5ad"), get_log_fc_column(small_adata))


def test_derived_column_survives_h5ad_round_trip(small_adata, tmp_path):
    cp.milode(small_adata, **DESIGN)
    small_adata.write_h5ad(tmp_path / "annotated.h5ad")
    np.testing.assert_allclose(
        get_log_fc_column(ad.read_h5ad(tmp_path / "annotated.h5ad")), get_log_fc_column(small_adata)
    )


@pytest.fixture(scope="module")
def multi_contrast():
    adata = simulate_continuum(800, 40, fold=3)
    adata.obs["condition"] = adata.obs["sample"].map({"s1": "a", "s3": "a", "s5": "b", "s7": "b"}).fillna("ctrl")
    return adata, cp.milode(adata, contrasts="a:ctrl, ctrl:a, b:a", **DESIGN)


def test_later_contrasts_get_suffixed_columns(multi_contrast):
    adata, _ = multi_contrast
    assert {"cp_milode_n_de", "cp_milode_n_de_b_vs_a", "cp_milode_abundance_ctrl_vs_a"} <= set(adata.obs)


def test_reversed_contrast_negates_log_fc(multi_contrast):
    adata, layer = multi_contrast
    de = layer.tables["de"]
    forward, backward = de[de.condition == "a"], de[de.condition == "ctrl"]
    np.testing.assert_allclose(forward.log_fc, -backward.log_fc, atol=1e-4)
    reverse = cp.get_column(adata, "milode", "log_fc_ctrl_vs_a", "Gene0")
    np.testing.assert_allclose(get_log_fc_column(adata), -reverse, atol=1e-4)


@pytest.mark.parametrize(("published", "gain"), [(True, 100), (False, 50)])
def test_pairing_by_donor_increases_power(small_adata, published, gain):
    levels = np.random.default_rng(0).choice([1, 3, 9], (4, small_adata.n_vars))[small_adata.obs.donor.cat.codes]
    small_adata.X = small_adata.X.multiply(levels).tocsr()
    unpaired, paired = (
        cp.milode(small_adata, k=12, published_test=published, **DESIGN, **extra)
        .tables["de"]
        .groupby("gene", observed=True)
        .p_value.min()[DOWN_GENES]
        for extra in ({}, {"donor_key": "donor"})
    )
    assert (paired / unpaired).min() < 1 / gain and (paired / unpaired).median() < 1 / 2


@pytest.fixture(scope="module")
def incomplete():
    """Return (adata, layer) without cell types, in which cells 0 to 4 are empty and cells 5 to 9 have no sample."""
    adata = simulate_continuum(800, 40, fold=3)
    adata.X = adata.X.multiply((np.arange(adata.n_obs) >= 5)[:, None]).tocsr()
    adata.obs.loc[adata.obs_names[5:10], "sample"] = np.nan
    del adata.obs["cell_type"]
    return adata, cp.milode(adata, **DESIGN)


def test_only_empty_cells_get_missing_values(incomplete):
    adata, _ = incomplete
    assert adata.obs.cp_milode_abundance[:5].isna().all() and adata.obs.cp_milode_abundance[5:].notna().all()


def test_cells_without_sample_are_noted(incomplete):
    _, layer = incomplete
    assert any("5 cells lack" in note for note in layer.notes)


def test_disjoint_conditions_get_abundance_results_only(small_adata):
    small_adata.obsm["X_latent"][small_adata.obs.condition == "drug", 1] += 100
    layer = cp.milode(small_adata, min_auc=0.5, **DESIGN)
    assert layer.tables["de"].empty and not layer.tables["expression"].tested.any()
    assert (layer.tables["abundance"].log_fc.abs() > 4).all()
    assert render_figure(Workspace.from_anndata(small_adata).draw_figure("milode", "neighbourhoods"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sample_key": "none"}, "needs biological replicates"),
        ({"sample_key": "condition"}, "no replicates"),
        ({"sample_key": "condition", "covariates": "cell_type"}, "no replicates"),
        ({"covariates": "sample"}, "confounded with 'sample'"),
        ({"covariates": "position"}, "vary within a sample"),
        ({"nhoods_key": "X_latent"}, "0 and 1"),
        ({"use_rep": "X_pca"}, "no obsm entry"),
        ({"k": 500}, "Lower k"),
    ],
)
def test_invalid_parameters_raise_input_error(small_adata, changes, message):
    with pytest.raises(cp.InputError, match=message):
        cp.milode(small_adata, **DESIGN | changes)


@pytest.fixture
def log_normalised(small_adata):
    small_adata.X = small_adata.X.multiply(1e4 / small_adata.X.sum(axis=1)).tocsr().log1p()
    return small_adata


def test_expression_test_rejects_log_values(log_normalised):
    with pytest.raises(cp.InputError, match="needs counts"):
        cp.milode(log_normalised, **DESIGN)


def test_abundance_test_accepts_log_values(log_normalised):
    assert cp.milode(log_normalised, expression=False, **DESIGN).tables["abundance"].p_value.notna().all()


def test_equal_weights_give_benjamini_hochberg():
    p_values = np.random.default_rng(0).random(50) ** 3
    p_values[::7] = np.nan
    np.testing.assert_allclose(compute_weighted_fdr(p_values, np.full(50, 0.3)), adjust_benjamini_hochberg(p_values))


def test_single_shared_donor_leaves_design_testable():
    adata = simulate_dataset()
    adata.obs["mouse"] = adata.obs["sample"].astype(str).replace("stimd1", "ctrld1")
    layer = cp.milode(adata, condition_key="condition", donor_key="mouse", k=10, expression=False)
    assert layer.tables["abundance"]["p_value"].notna().all()


def test_gene_in_one_cell_per_sample_is_not_significant(small_adata):
    treated = small_adata.obs[small_adata.obs.condition == "drug"]
    carriers = small_adata.obs_names.isin(
        (treated.position - 0.75).abs().groupby(treated["sample"], observed=True).idxmin()
    )
    counts = small_adata.X.toarray()
    counts[:, 30] = 200 * carriers
    small_adata.X = counts
    published, conservative = (
        cp.milode(small_adata, published_test=published_test, **DESIGN)
        .tables["de"]
        .query("gene == 'Gene30'")
        .fdr_nhoods.min()
        for published_test in (True, False)
    )
    assert published < 0.001 and conservative > 0.1
