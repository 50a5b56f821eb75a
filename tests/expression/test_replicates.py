"""Variation between replicate samples must not be reported as an effect of the condition."""

import anndata as ad
import numpy as np
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import sparse

import cellplasticity as cp
from cellplasticity.numerics.count_model import ConservativeCountModel, QuasiLikelihoodModel

SETS = {f"set{n}": [f"Gene{gene}" for gene in range(30 + 15 * n, 45 + 15 * n)] for n in range(12)}
DESIGN = {"condition_key": "arm", "sample_key": "mouse"}
CELL_LEVEL_DESIGN = DESIGN | {"sample_key": "none"}


def simulate_mice(seed, fold=1.0, n_mice=8):
    """Return mice that differ in each set's level and in their share of type A. Treatment multiplies set0 by `fold`."""
    adata = simulate_dataset(1600, 400, ("A", "B"), depth=1500, intermediate_fraction=0, seed=seed)
    rng = np.random.default_rng(seed)
    mouse_weights = rng.dirichlet(np.full(n_mice, 3), 2)
    mouse = np.array([rng.choice(n_mice, p=mouse_weights[code]) for code in adata.obs["cell_type"].cat.codes])
    levels = np.ones((n_mice, 400))
    levels[:, 30:210] = np.repeat(rng.lognormal(0, 0.25, (n_mice, 12)), 15, axis=1)
    levels[1::2, 30:45] *= fold
    obs = adata.obs[["cell_type"]].assign(mouse=mouse.astype(str), arm=np.where(mouse % 2, "treated", "control"))
    return ad.AnnData(
        sparse.csr_matrix(rng.poisson(adata.X.toarray() * levels[mouse]), dtype=np.float32), obs, adata.var
    )


def find_significant_sets(adata, **design):
    return cp.gsea(adata, gene_sets=SETS, permutations=2000, **design).tables["gsea"].query("significant")


@pytest.fixture(scope="module")
def null_datasets():
    return [simulate_mice(seed) for seed in range(6)]


def test_replicated_gsea_controls_false_positives(null_datasets):
    assert sum(len(find_significant_sets(adata.copy(), **DESIGN)) > 0 for adata in null_datasets) <= 1


def test_cell_level_gsea_reports_variation_between_mice(null_datasets):
    assert all(len(find_significant_sets(adata.copy(), **CELL_LEVEL_DESIGN)) >= 2 for adata in null_datasets)


def test_replicated_gsea_detects_true_effect():
    significant = find_significant_sets(simulate_mice(0, fold=3), **DESIGN)
    assert significant["gene_set"].tolist() == ["set0", "set0"] and set(significant["unit"]) == {"sample"}


def compute_type_a_proportions(adata, **design):
    adata.obsm["p"] = np.eye(2)[adata.obs["cell_type"].cat.codes]
    table = cp.annotate(adata, probabilities="p", types="A,B", **design).tables["proportions"]
    return table.query("type == 'A'").set_index("condition")


@pytest.fixture(scope="module")
def null_labels():
    return [ad.AnnData(obs=simulate_mice(seed).obs) for seed in range(30)]


@pytest.fixture(scope="module")
def null_proportions(null_labels):
    return [compute_type_a_proportions(adata.copy(), **DESIGN) for adata in null_labels]


def test_replicated_proportion_test_controls_false_positives(null_proportions):
    assert np.mean([table["p_adjusted"].min() < 0.05 for table in null_proportions]) <= 5 / 40


def test_replicated_proportion_intervals_overlap_under_null(null_proportions):
    assert np.mean([table["ci_low"].max() < table["ci_high"].min() for table in null_proportions]) > 0.9


def test_cell_level_proportion_test_reports_variation_between_mice(null_labels):
    tables = [compute_type_a_proportions(adata.copy(), **CELL_LEVEL_DESIGN) for adata in null_labels]
    assert np.mean([table["p_adjusted"].min() < 0.05 for table in tables]) > 0.5


def test_replicated_proportion_test_detects_depletion():
    adata = simulate_mice(0)
    is_retained = ~adata.obs.eval("cell_type == 'A' and arm == 'treated'") | (np.arange(1600) % 20 == 0)
    assert compute_type_a_proportions(adata[is_retained].copy(), **DESIGN).loc["treated", "p_adjusted"] < 0.05


@pytest.mark.parametrize(("analysis", "options"), [("de", {}), ("gsea", {"gene_sets": SETS, "min_cells": 10})])
def test_side_with_one_sample_is_skipped(analysis, options):
    adata = simulate_mice(0)
    adata = adata[~adata.obs.eval("cell_type == 'A' and arm == 'treated' and mouse != '1'")].copy()
    summary = getattr(cp, analysis)(adata, **options, **DESIGN).tables["comparisons"].set_index("cell_type")
    assert summary.loc["A", ["n_condition_samples", "n_control_samples", "n_tested"]].tolist() == [1, 4, 0]
    assert "fewer than 2 samples of treated" in summary.loc["A", "not_tested"] and summary.loc["B", "n_tested"]


def test_log_values_use_pseudobulk():
    adata = simulate_mice(0, fold=4)
    adata.X = np.log1p(adata.X.toarray() * np.random.default_rng(0).uniform(0.9, 1.1, adata.shape))
    significant = cp.de(adata, **DESIGN).tables["de"].query("significant")
    assert set(significant["unit"]) == {"sample"} and set(significant["gene"]) == set(SETS["set0"])


def test_conservative_test_controls_false_positives_of_bimodal_genes():
    rng, design = np.random.default_rng(0), np.column_stack([np.ones(10), np.arange(10) % 2])
    is_on = (rng.random((6000, 10)) < 0.5) | (np.arange(6000) >= 2000)[:, None]
    counts = rng.poisson(rng.lognormal(4, 1, (6000, 1)) * rng.lognormal(0, 0.2, (6000, 10)) * np.where(is_on, 1, 0.1))
    plain, conservative = (
        model(counts, design, np.full(10, 1e6)).test_last_coefficient(design).p_value
        for model in (QuasiLikelihoodModel, ConservativeCountModel)
    )
    assert (plain < 1e-5).sum() >= 2 and (conservative < 1e-4).sum() <= 1


def test_count_splitting_removes_hybrid_selection_bias():
    """Labels A and B differ only slightly, so counting noise alone decides which cells are called hybrid."""
    rng, labels = np.random.default_rng(0), np.arange(6000) % 2
    rates = np.where(np.arange(60) // 10 == labels[:, None], 1.5, 1) * 3
    adata = ad.AnnData(rng.poisson(rates).astype(np.float32), {"cell_type": np.array(["A", "B"])[labels]})
    cp.annotate(adata)
    table = cp.de(adata, hybrids=True, min_log_fc=0).tables["de"]
    # Only the 20 markers truly differ. Selection bias would also shift the other genes, through the library size.
    is_marker = table["gene"].astype(int) < 20
    assert (table["p_value"][~is_marker] < 0.05).mean() < 0.1
    assert table["log_fc"][is_marker].abs().max() == pytest.approx(np.log2(1.5) / 2, abs=0.12)


@pytest.mark.parametrize("seed", range(3))
def test_random_split_of_real_patients_gives_few_significant_sets(seed):
    cells = ad.read_h5ad(require_shared_file("data/vangalen19_aml.h5ad"))
    cells = cells[cells.obs["condition"] == "AML"].copy()
    control_samples = np.random.default_rng(seed).permutation(cells.obs["sample"].unique().tolist())[::2]
    cells.obs["arm"] = np.where(cells.obs["sample"].isin(control_samples), "control", "other")
    sets = require_shared_file("data/genesets/hallmark_human.gmt")
    layer = cp.gsea(cells, condition_key="arm", label_key="lineage", gene_sets=sets, permutations=1000)
    assert layer.parameters["sample_key"] == "sample" and layer.tables["gsea"]["significant"].sum() <= 2
