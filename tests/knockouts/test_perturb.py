import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset

import cellplasticity as cp
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.engine.workspace import Workspace
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.rescoring import get_model, get_scorer
from cellplasticity.plasticity.verdicts import Verdict
from cellplasticity.plotting.render import render_figure

MARKERS_OF_A = [f"Gene{number}" for number in range(10)]
NO_RANDOM_SETS = {"random_sets": 0}


@pytest.fixture(scope="module")
def annotated():
    adata = simulate_dataset(600, 300, depth=400)
    cp.annotate(adata, condition_key="condition", control="ctrl")
    return adata


@pytest.fixture
def adata(annotated):
    return annotated.copy()


@pytest.fixture(scope="module")
def marker_knockout(annotated):
    adata = annotated.copy()
    return adata, cp.perturb(adata, genes=MARKERS_OF_A, name="ko")


@pytest.fixture(scope="module")
def primed_dataset():
    """An annotated dataset in which half of the treated A cells are even mixtures of A and B, and their rows."""
    adata = simulate_dataset(3000, 300, depth=300, intermediate_fraction=0.05)
    counts, labels = adata.X.toarray(), adata.obs["cell_type"].to_numpy()
    primed_rows = np.flatnonzero((adata.obs["condition"] == "stim").to_numpy() & (labels == "A"))[::2]
    summed = counts[primed_rows] + counts[labels == "B"][: len(primed_rows)]
    counts[primed_rows] = np.random.default_rng(0).binomial(summed.astype(int), 0.5)
    adata.X = counts
    cp.annotate(adata, condition_key="condition", control="ctrl", sample_key="none")
    return adata, primed_rows


def get_shifts(layer):
    return layer.column("shift").to_numpy()


@pytest.mark.parametrize("parameters", [{"genes": []}, {"genes": MARKERS_OF_A, "scale": 1}])
def test_empty_knockout_equals_baseline(adata, parameters):
    baseline, layer = cp.get_layer(adata), cp.perturb(adata, **parameters)
    assert set(baseline.columns) - set(layer.columns) == {
        *("fold", "doublet", "doublet_score", "hybrid_chance", "mixture", "mixture_type", "mixed", "unknown_reason")
    }
    for column_name in set(layer.columns) - {"shift"}:
        pd.testing.assert_series_equal(
            layer.column(column_name), baseline.column(column_name), check_names=False, check_exact=True
        )
    assert not get_shifts(layer).any()
    assert not layer.tables["effects"]["difference"].any()
    expected = baseline.tables["phc"].drop(columns=["n_mixed", "mixed"])
    pd.testing.assert_frame_equal(layer.tables["phc"][expected.columns], expected)


@pytest.mark.parametrize("scale", [0, 0.5, 3])
def test_cells_are_rescored_by_their_fold_at_original_library_size(adata, scale):
    layer, baseline = cp.perturb(adata, genes=MARKERS_OF_A, scale=scale, **NO_RANDOM_SETS), cp.get_layer(adata)
    scorer, factors = get_scorer(baseline, Dataset.from_anndata(adata)), np.where(np.arange(300) < 10, scale, 1)
    changed = scorer.prepare_changed_cells(adata.X, (adata.X.data * factors[adata.X.indices]).astype(np.float32))
    expected = scorer.predict_probabilities(changed, Annotation(baseline).folds)
    np.testing.assert_allclose(layer.array("probabilities"), expected, atol=1e-5)
    distance = np.abs(expected - baseline.array("probabilities")).sum(axis=1) / 2
    np.testing.assert_allclose(get_shifts(layer), distance, atol=1e-5)
    assert (layer.column("prob_A").mean() > baseline.column("prob_A").mean()) == (scale > 1)


@pytest.mark.parametrize("selection", [{"condition": "stim"}, {"cells": {"condition": ["stim"]}}])
def test_only_targeted_cells_that_express_a_gene_change(adata, selection):
    layer = cp.perturb(adata, genes="gene3", **selection, **NO_RANDOM_SETS)
    is_affected = (adata.obs["condition"] == "stim").to_numpy() & (adata.X[:, 3].toarray().ravel() > 0)
    np.testing.assert_array_equal(get_shifts(layer) > 0, is_affected)
    assert layer.info["n_changed"] == layer.tables["genes"]["n_cells"].item() == is_affected.sum()
    assert set(layer.tables["effects"]["condition"]) == set(layer.tables["composition"]["condition"]) == {"stim"}


def test_marker_knockout_exceeds_random_sets(marker_knockout):
    type_a_effects = marker_knockout[1].tables["effects"].query("measure == 'proportion' and type_a == 'A'")
    assert set(type_a_effects["verdict"]) == {Verdict.BELOW_RANDOM}


def test_tables_match_columns(marker_knockout):
    adata, layer = marker_knockout
    type_a_effects = layer.tables["effects"].query("measure == 'proportion' and type_a == 'A'").set_index("condition")
    for column, calls in {"before": "cp_pred", "after": "cp_ko_pred"}.items():
        expected = (adata.obs[calls] == "A").groupby(adata.obs["condition"], observed=True).mean()
        np.testing.assert_allclose(type_a_effects[column], expected)
        np.testing.assert_allclose(layer.tables["composition"].query("type == 'A'")[column], expected)
    phc = layer.tables["phc"].query("type_a == 'A' and type_b == 'B'")
    assert phc["n_hybrid"].sum() == (adata.obs["cp_ko_hybrid_A_vs_B"] == "hybrid").sum()
    assert phc["n_hybrid_before"].sum() == (adata.obs["cp_hybrid_A_vs_B"] == "hybrid").sum()


def test_figures_are_labelled_as_predictions(marker_knockout):
    adata, layer = marker_knockout
    for name in layer.figures:
        assert b"Model prediction" in render_figure(Workspace.from_anndata(adata).draw_figure("ko", name), "svg")


def test_random_set_test_controls_false_positive_rate(adata):
    generator = np.random.default_rng(0)
    layers = [
        cp.perturb(adata, genes=generator.choice(adata.var_names, size), random_sets=39, seed=seed)
        for seed, size in enumerate([1, 4, 15, 40] * 4)
    ]
    p_values = pd.concat([layer.tables["effects"] for layer in layers])["p_value"].dropna()
    assert len(p_values) > 100
    assert (p_values < 0.05).mean() <= 0.05


def test_perturbed_cells_without_condition_are_excluded_from_tables(adata):
    adata.obs.loc[adata.obs_names[:5], "condition"] = np.nan
    cp.annotate(adata, condition_key="condition", control="ctrl")
    layer = cp.perturb(adata, genes=MARKERS_OF_A, cells=[0, 1])
    assert np.flatnonzero(get_shifts(layer)).tolist() == [0, 1]
    assert layer.tables["effects"].empty


def test_named_sets_are_merged_with_genes(adata):
    sets = {"HALLMARK_FIRST_SET": ["Gene1", "Absent"], "second": ["Gene2"], "third": ["Gene9"]}
    layer = cp.perturb(adata, gene_sets=sets, gene_set=["first set", "third"], genes="Gene3", **NO_RANDOM_SETS)
    assert (layer.name, layer.info["missing"]) == ("ko_first_set_and_2_more", ["Absent"])
    assert sorted(layer.info["found"]) == ["Gene1", "Gene3", "Gene9"]


def test_set_name_may_contain_comma(adata):
    sets = {"second, with a comma": ["Gene2"], "third": ["Gene9"]}
    layer = cp.perturb(adata, gene_sets=sets, gene_set="second, with a comma", scale=2, **NO_RANDOM_SETS)
    assert layer.info["found"] == ["Gene2"]


def test_default_name_gets_suffix_when_in_use(adata):
    names = [cp.perturb(adata, genes="Gene1", cells=rows, **NO_RANDOM_SETS).name for rows in ([0], [1], [0])]
    assert names == ["ko_Gene1", "ko_Gene1_2", "ko_Gene1"]


def test_explicit_name_in_use_requires_overwrite(adata):
    cp.perturb(adata, genes="Gene1", name="mine", **NO_RANDOM_SETS)
    with pytest.raises(cp.InputError, match="already a layer named 'mine'"):
        cp.perturb(adata, genes="Gene2", name="mine", **NO_RANDOM_SETS)
    assert cp.perturb(adata, genes="Gene2", name="mine", overwrite=True, **NO_RANDOM_SETS).info["found"] == ["Gene2"]


def test_gene_outside_model_gets_unread_verdict(annotated):
    query = simulate_dataset(100, 301, seed=1)
    query.var_names = [*annotated.var_names, "Extra"]
    cp.annotate(query, reference=get_model(cp.get_layer(annotated)))
    layer = cp.perturb(query, genes="Extra")
    assert (layer.info["unread"], layer.info["controls"]) == (["Extra"], "none")
    assert set(layer.tables["effects"]["verdict"]) == {"not read by the model"}
    assert layer.tables["effects"]["p_value"].isna().all()


def test_knockout_of_subset_matches_full_dataset(adata, tmp_path):
    expected = get_shifts(cp.perturb(adata.copy(), genes=MARKERS_OF_A, **NO_RANDOM_SETS))
    subset_rows = np.flatnonzero(adata.obs["condition"] == "stim")[::-2]
    np.testing.assert_allclose(
        get_shifts(cp.perturb(adata[subset_rows].copy(), genes=MARKERS_OF_A)), expected[subset_rows], atol=1e-6
    )


def test_knockout_works_after_reload(adata, tmp_path):
    expected = get_shifts(cp.perturb(adata.copy(), genes=MARKERS_OF_A, **NO_RANDOM_SETS))
    cp.perturb(adata, genes="Gene1", name="earlier", random_sets=19)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    reloaded = ad.read_h5ad(tmp_path / "saved.h5ad")
    np.testing.assert_array_equal(get_shifts(cp.perturb(reloaded, genes=MARKERS_OF_A, **NO_RANDOM_SETS)), expected)
    bias = cp.get_column(reloaded, "earlier", "bias", "A_vs_B")
    np.testing.assert_array_equal(bias, adata.obs["cp_earlier_bias_A_vs_B"])


def test_columns_are_stored_before_random_set_test(adata):
    workspace, stored = Workspace.from_anndata(adata), []
    request = workspace.plan_request("perturb", {"genes": MARKERS_OF_A, "random_sets": 19})
    workspace.run_request(request, on_stored=stored.append)
    assert [layer.info["controls"] for layer in stored] == ["pending", "done"]
    pd.testing.assert_frame_equal(stored[0].obs, stored[1].obs)


def test_knockout_of_causal_genes_reverses_plasticity(primed_dataset):
    adata, rows = primed_dataset
    reversal = cp.perturb(adata.copy(), genes=adata.var_names[10:20], scale=0.3, cells=rows).tables["reversal"].iloc[0]
    assert "reversed" in reversal["verdict"]
    assert 0 < reversal["ci_low"] < reversal["reversed"] < reversal["ci_high"]


def test_knockout_of_unrelated_genes_reverses_nothing(primed_dataset):
    adata, rows = primed_dataset
    reversal = cp.perturb(adata.copy(), genes=adata.var_names[100:110], cells=rows).tables["reversal"].iloc[0]
    assert reversal["verdict"] == "no clear change"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "needs genes"),
        ({"genes": "Gen5"}, "Did you mean 'Gene5'"),
        ({"genes": "Gene1, Gen5"}, "Did you mean 'Gene5'"),
        ({"genes": "Gene1", "cells": []}, "selection is empty"),
        ({"genes": "Gene1", "condition": "mutant"}, "'ctrl', 'stim'"),
        ({"genes": "Gene1", "condition": "ctrl", "cells": "condition=stim"}, "selection is empty"),
        ({"genes": "Gene1", "scale": -1}, "scale"),
        ({"gene_set": "mine"}, "give gene_sets"),
        ({"gene_sets": {"a": ["Gene1"], "b": ["Gene2"]}}, "Choose a gene_set among 'a', 'b'"),
        ({"gene_sets": {"a": ["TP53"]}, "gene_set": "a"}, "Check the species"),
    ],
)
def test_invalid_request_is_rejected_during_planning(annotated, parameters, message):
    with pytest.raises(cp.InputError, match=message):
        Workspace.from_anndata(annotated).plan_request("perturb", parameters)


def test_baseline_without_model_is_rejected(adata):
    adata.obsm["scores"] = adata.obsm["cp_probabilities"]
    cp.annotate(adata, probabilities="scores", types=["A", "B", "C"], name="given")
    with pytest.raises(cp.InputError, match="no model"):
        cp.perturb(adata, genes="Gene1", baseline="given")


def test_granule_gene_knockout_reduces_paul15_monocytes():
    adata = ad.read_h5ad(require_shared_file("data/paul15.h5ad"))
    layer = cp.perturb(adata, genes="Mpo Elane Prtn3 Ctsg", label_key="cell_type", random_sets=199)
    verdicts = layer.tables["effects"].query("measure != 'phc'").set_index("type_a")["verdict"]
    assert (verdicts["Mo"], verdicts[""]) == (Verdict.BELOW_RANDOM, Verdict.ABOVE_RANDOM)


@pytest.mark.parametrize(("scale", "is_flagged"), [(1.1, False), (1000, True)])
def test_extrapolated_expression_is_flagged(adata, scale, is_flagged):
    notes = cp.perturb(adata, genes="Gene1", scale=scale, random_sets=0).notes
    assert any(note.code == "extrapolated" for note in notes) == is_flagged
