import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import sparse
from scipy.stats import mannwhitneyu

import cellplasticity as cp
from cellplasticity.analyses.expression import pool_sums
from cellplasticity.analyses.expression.de import figures
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plotting.render import render_figure

DESIGN = {"condition_key": "condition", "control": "ctrl"}
CELL_LEVEL_DESIGN = DESIGN | {"sample_key": "none"}
SPIKED_GENES = [f"Gene{index}" for index in range(100, 105)]


def simulate_experiment(donors=4, donor_noise=0.0, sample_noise=0.0, fold=3.0, seed=0):
    """Return paired donors with types A and B. `stim` multiplies `SPIKED_GENES` by `fold` in type A only."""
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([range(donors), ["ctrl", "stim"], ["A", "B"], range(30)])
    obs = index.to_frame(index=False, name=["donor", "condition", "cell_type", "cell"])
    stim = (obs["condition"] == "stim").to_numpy()
    sample = 2 * obs["donor"] + stim
    rates = rng.gamma(3, 1, 300) + 0.5
    rates = rates * rng.lognormal(0, donor_noise, (donors, 300))[obs["donor"]]
    rates *= rng.lognormal(0, sample_noise, (2 * donors, 300))[sample]
    rates[stim & (obs["cell_type"] == "A"), 100:105] *= fold
    obs = obs.assign(sample=sample).drop(columns="cell").astype(str).rename(index=str)
    var = pd.DataFrame(index=[f"Gene{index}" for index in range(300)])
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rates), dtype=np.float32), obs=obs, var=var)


def get_significant_genes(layer):
    table = layer.tables["de"]
    return set(table.loc[table["significant"], ["cell_type", "gene"]].itertuples(index=False, name=None))


def test_wilcoxon_matches_seurat_definition():
    adata = simulate_experiment()
    table = cp.de(adata, **CELL_LEVEL_DESIGN).tables["de"].query("cell_type == 'A'")
    counts = adata[adata.obs["cell_type"] == "A"].to_df().astype(float)
    per_10k = 1e4 * counts.div(counts.sum(axis=1), axis=0)
    stim, ctrl = (per_10k[adata.obs["condition"][counts.index] == side] for side in ("stim", "ctrl"))
    log_fc, genes = np.log2((stim.mean() + 1) / (ctrl.mean() + 1)), table["gene"].astype(str)
    assert set(genes) == set(log_fc.index[log_fc.abs() >= 0.25])
    np.testing.assert_allclose(table["log_fc"], log_fc[genes], rtol=1e-5)
    expected = mannwhitneyu(stim[genes], ctrl[genes]).pvalue
    np.testing.assert_allclose(np.log(table["p_value"]), np.log(expected), rtol=1e-3)
    np.testing.assert_allclose(table["p_adjusted"], np.minimum(300 * table["p_value"], 1))


def test_pairing_detects_effects_masked_by_donor_variance():
    adata = simulate_experiment(donor_noise=1.0, fold=2.0)
    paired = cp.de(adata, **DESIGN, sample_key="sample", donor_key="donor")
    assert get_significant_genes(paired) == {("A", gene) for gene in SPIKED_GENES}
    np.testing.assert_allclose(paired.tables["top_genes"]["log_fc"], 1, atol=0.2)
    assert paired.tables["comparisons"][["unit", "paired", "n_up"]].to_numpy().tolist() == [
        ["sample", True, 5],
        ["sample", True, 0],
    ]
    assert not get_significant_genes(cp.de(adata, **DESIGN, sample_key="sample", name="unpaired"))


def test_sample_noise_gives_wilcoxon_false_positives():
    adata = simulate_experiment(sample_noise=0.4, fold=1.0)
    assert len(get_significant_genes(cp.de(adata, **CELL_LEVEL_DESIGN))) > 20


def test_pseudobulk_is_calibrated_under_sample_noise():
    adata = simulate_experiment(sample_noise=0.4, fold=1.0)
    assert np.mean(cp.de(adata, **DESIGN, sample_key="sample").tables["de"]["p_value"] < 0.05) < 0.08


def test_unpaired_donors_are_unit_of_replication():
    adata = simulate_experiment()
    adata.obs["mouse"], adata.obs["lane"] = adata.obs["sample"], adata.obs["sample"] + adata.obs["cell_type"]
    layer = cp.de(adata, **DESIGN, sample_key="lane", donor_key="mouse")
    assert layer.tables["comparisons"][["n_samples", "paired"]].to_numpy().tolist() == [[8, False]] * 2
    assert get_significant_genes(layer) == {("A", gene) for gene in SPIKED_GENES}


def test_unreplicated_design_falls_back_to_wilcoxon_with_caution():
    layer = cp.de(simulate_experiment(donors=1), **DESIGN, sample_key="sample")
    assert set(layer.tables["de"]["unit"]) == {"cell"}
    assert any("treats cells as replicates" in note for note in layer.notes)


def test_unreplicated_type_is_skipped_in_replicated_design():
    adata = simulate_experiment()
    adata = adata[(adata.obs["cell_type"] == "A") | (adata.obs["donor"] == "0")].copy()
    layer = cp.de(adata, **DESIGN, sample_key="sample")
    assert set(layer.tables["de"]["cell_type"]) == {"A"}
    assert "B: fewer than 2 samples" in layer.notes[0]


def test_result_is_independent_of_batch_size(monkeypatch):
    expected = cp.de(simulate_experiment(), **DESIGN).tables["de"]
    monkeypatch.setattr(pool_sums, "_VALUES_PER_BATCH", 100)
    pd.testing.assert_frame_equal(cp.de(simulate_experiment(), **DESIGN).tables["de"], expected)


def test_hybrid_specific_gene_is_outside_parent_range():
    adata = simulate_dataset(400, types=("A", "B"), intermediate_fraction=0)
    probability_a = np.where(adata.obs["cell_type"] == "A", 0.95, 0.05)
    probability_a[:60] = 0.5
    counts = adata.X.toarray()
    counts[:60, 50] += 15
    adata.X, adata.obsm["scores"] = counts, pd.DataFrame({"A": probability_a, "B": 1 - probability_a}, adata.obs_names)
    cp.annotate(adata, probabilities="scores")
    layer = cp.de(adata, hybrids=True)
    assert layer.tables["comparisons"]["n_cells"].tolist() == [60, 60]
    assert layer.tables["hybrid_genes"].query("pattern != 'between'")["gene"].tolist() == ["Gene50"]


@pytest.mark.parametrize(
    ("annotate_options", "de_options", "unit"),
    [
        (CELL_LEVEL_DESIGN, {}, "cell"),
        (DESIGN, {"donor_key": "donor"}, "sample"),
        ({}, {"condition_key": "condition", "sample_key": "none"}, "cell"),
        ({}, {"sample_key": "sample", "donor_key": "donor"}, "sample"),
    ],
)
def test_condition_effect_is_not_attributed_to_hybrids(annotate_options, de_options, unit):
    adata = simulate_experiment(fold=1)
    stim = (adata.obs["condition"] == "stim").to_numpy()
    hybrid = np.arange(adata.n_obs) % 30 < np.where(stim, 18, 2)
    probability_a = np.where(hybrid, 0.5, np.where(adata.obs["cell_type"] == "A", 0.95, 0.05))
    counts = adata.X.toarray()
    counts[hybrid, 50] += 15
    counts[stim, 60] += 30
    adata.X, adata.obsm["scores"] = counts, pd.DataFrame({"A": probability_a, "B": 1 - probability_a}, adata.obs_names)
    cp.annotate(adata, probabilities="scores", **annotate_options)
    tables = cp.de(adata, hybrids=True, **de_options).tables
    assert set(tables["comparisons"]["unit"]) == {unit}
    assert tables["hybrid_genes"]["gene"].tolist() == ["Gene50"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "needs condition_key"),
        (DESIGN | {"control": "wild"}, "'ctrl', 'stim'"),
        (DESIGN | {"method": "pseudobulk"}, "needs sample_key"),
        (DESIGN | {"min_cells": 5000}, "fewer than 5000 cells"),
        (DESIGN | {"hybrids": True}, "do not apply"),
        (DESIGN | {"baseline": "annotate"}, "Set hybrids too"),
    ],
)
def test_invalid_parameters_raise_input_error(parameters, message):
    with pytest.raises(cp.InputError, match=message):
        cp.de(simulate_experiment(donors=1), **parameters)


@pytest.mark.parametrize("design", [DESIGN, CELL_LEVEL_DESIGN], ids=["pseudobulk", "wilcoxon"])
def test_log_values_are_accepted(design):
    adata = simulate_experiment()
    counts = adata.X.toarray()
    adata.X = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    assert get_significant_genes(cp.de(adata, **design)) == {("A", gene) for gene in SPIKED_GENES}


@pytest.fixture(scope="module")
def kang18():
    adata = ad.read_h5ad(require_shared_file("data/kang18_ifnb.h5ad"))
    return adata, cp.de(adata, **DESIGN, sample_key="sample", donor_key="donor")


def test_isg15_is_significant_in_every_type_of_kang18(kang18):
    adata, layer = kang18
    assert {(name, "ISG15") for name in adata.obs["cell_type"].unique()} <= get_significant_genes(layer)


@pytest.mark.parametrize("draw", [figures.manhattan, figures.volcano])
def test_figure_labels_top_genes(kang18, draw):
    adata, layer = kang18
    assert b"IFIT1" in render_figure(draw(layer, Dataset.from_anndata(adata)), "svg")


@pytest.mark.parametrize(
    ("units", "caption"),
    [(["cell", "cell"], b"Cells were the replicates"), (["cell", "sample"], b"Some comparisons have cells")],
)
def test_caption_states_unit_of_replication(units, caption):
    adata = simulate_experiment()
    layer = cp.de(adata, **DESIGN)
    layer.table("comparisons")["unit"] = units
    assert caption in render_figure(figures.manhattan(layer, Dataset.from_anndata(adata)), "svg")


@pytest.mark.parametrize("expected", ["only one donor of 'ctrl', 'stim'", "7 cells lack a sample"])
def test_design_defect_is_noted(expected):
    adata = simulate_experiment()
    adata.obs["mouse"] = adata.obs["condition"]
    adata.obs.loc[adata.obs_names[:7], "sample"] = np.nan
    assert expected in " ".join(cp.de(adata, **DESIGN, sample_key="sample", donor_key="mouse").notes)


def test_paired_design_excludes_unpaired_donors():
    adata = simulate_experiment()
    adata.obs["mouse"] = adata.obs["donor"].where(adata.obs["donor"] < "2", adata.obs["sample"])
    layer = cp.de(adata, **DESIGN, donor_key="mouse")
    assert layer.tables["comparisons"][["n_samples", "paired"]].to_numpy().tolist() == [[4, True]] * 2
