"""A cell's call depends only on its counts and on the training data."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset

import cellplasticity as cp
from cellplasticity.numerics.thinning import thin_counts

FORMAT_1 = Path(__file__).parents[1] / "released" / "format1"


def load_public_dataset(name):
    return ad.read_h5ad(require_shared_file(f"data/{name}.h5ad"))


def get_generated_columns(adata):
    return adata.obs.filter(regex="^cp_").reset_index(drop=True)


def shuffle_and_rename(adata):
    order = np.random.default_rng(0).permutation(len(adata))
    shuffled = adata[order].copy()
    shuffled.obs_names = [f"{name}-1" for name in shuffled.obs_names]
    return shuffled, order


@pytest.mark.parametrize("design", [{}, {"condition_key": "condition", "sample_key": "sample"}])
def test_results_do_not_depend_on_seed_name_or_row_order(design):
    adata = simulate_dataset(600, depth=200, bidirectional=True)
    shuffled, order = shuffle_and_rename(adata)
    layers = cp.annotate(adata, **design), cp.annotate(shuffled, seed=7, **design)
    assert (adata.obs["cp_hybrid"] == "hybrid").sum() > 10
    pd.testing.assert_frame_equal(get_generated_columns(shuffled), get_generated_columns(adata[order]), rtol=1e-5)
    for name in {"phc", "comparison"} & layers[0].tables.keys():
        pd.testing.assert_frame_equal(*(layer.tables[name] for layer in layers))


@pytest.mark.parametrize("classifier", ["default", "capybara", "format 1"])
def test_saved_model_ignores_cell_names(classifier):
    is_released = classifier == "format 1"
    model = FORMAT_1 / "default.model" if is_released else cp.fit(simulate_dataset(), classifier=classifier)
    query = simulate_dataset(seed=1)
    shuffled, order = shuffle_and_rename(query)
    expected, actual = (cp.annotate(adata, reference=model).array("probabilities") for adata in (query, shuffled))
    np.testing.assert_array_equal(actual, expected[order])


def test_hybrids_are_stable_under_90_percent_subsampling():
    cells = load_public_dataset("paul15")
    in_subset = np.random.default_rng(0).random(len(cells)) > 0.1
    cp.annotate(subset := cells[in_subset].copy())
    cp.annotate(cells)
    before, after = (obs["cp_hybrid"] == "hybrid" for obs in (cells.obs[in_subset], subset.obs))
    assert (before & after).sum() / (before | after).sum() >= 0.55
    top_types = cells.obsm["cp_probabilities"][in_subset].argmax(axis=1), subset.obsm["cp_probabilities"].argmax(axis=1)
    assert np.mean(top_types[0] == top_types[1]) >= 0.98


def test_random_labels_of_real_cells_are_not_learned():
    cells = load_public_dataset("kang18_ifnb")[::2].copy()
    cells.obs["random_label"] = np.random.default_rng(0).choice(["one", "other"], len(cells))
    quality = cp.fit(cells, "random_label").quality
    assert quality["accuracy"] < 0.54 and quality["log_loss"] > np.log(2) - 0.005


def test_hybrid_chance_predicts_flag_in_other_half_of_counts():
    model, query = cp.fit(simulate_dataset(900, bidirectional=True)), simulate_dataset(4000, bidirectional=True, seed=1)
    half = thin_counts(query.X, 0.5, np.arange(len(query)), seed=3)
    first, second = (cp.annotate(ad.AnnData(x, var=query.var), reference=model) for x in (half, query.X - half))
    chance, is_hybrid_again = first.column("hybrid_chance"), second.column("hybrid") == "hybrid"
    assert chance.mean() == pytest.approx(is_hybrid_again.mean(), rel=0.25)
    assert is_hybrid_again[chance > 0.1].mean() == pytest.approx(chance[chance > 0.1].mean(), abs=0.05)
    assert is_hybrid_again[chance < 0.01].mean() < 0.01


def test_small_reference_widens_interval():
    query = simulate_dataset(6000, types=("A", "B"), depth=200, intermediate_fraction=0.3, seed=1)
    small, large = (
        cp.annotate(query, reference=simulate_dataset(n, types=("A", "B"), depth=200, intermediate_fraction=0.3))
        .tables["phc"]
        .iloc[0]
        for n in (36, 3000)
    )
    assert small.ci_high - small.ci_low > 2 * (large.ci_high - large.ci_low)
    assert small.ci_low < large.phc < small.ci_high


def test_bias_is_independent_of_reference_abundances():
    cells, random = load_public_dataset("paul15"), np.random.default_rng(1)
    mo, neu, ery = (random.permutation(np.flatnonzero(cells.obs["cell_type"] == name)) for name in ("Mo", "Neu", "Ery"))

    def compute_mean_bias(n_mo, **parameters):
        reference = cells[np.r_[mo[60:][:n_mo], neu[60:80], ery[:200]]].copy()
        query = cells[np.r_[mo[:60], neu[:60]]].copy()
        return cp.annotate(query, reference=reference, pairs="Mo:Neu", **parameters).column("bias_Mo_vs_Neu").mean()

    balanced = compute_mean_bias(20)
    assert compute_mean_bias(400) == pytest.approx(balanced, abs=0.1)
    assert compute_mean_bias(400, abundances="reference") > balanced + 0.1


def test_marker_dropout_does_not_make_cells_unknown():
    cells = load_public_dataset("zheng17_sorted_pbmc")
    cp.annotate(cells, "cell_type")
    is_unknown = cells.obs["cp_pred"] == "unknown"
    without_marker = cells.obs["cell_type"].str.contains("CD8") & (cells[:, "CD8B"].X.toarray().ravel() == 0)
    assert without_marker.sum() > 200 and is_unknown[without_marker].mean() <= 0.03
    assert is_unknown.groupby(cells.obs["cell_type"], observed=True).mean().max() <= 0.03
    assert is_unknown.equals((cells.obs["cp_unknown_reason"] != "known").rename("cp_pred"))
