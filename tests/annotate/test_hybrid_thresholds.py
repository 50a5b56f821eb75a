"""Bias, hybrids and Phc from external probabilities, checked against known answers."""

from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

import cellplasticity as cp
from cellplasticity.numerics.ranks import StreamingWilcoxonTest, compute_rank_sums
from cellplasticity.numerics.stats import adjust_benjamini_hochberg, compute_wilson_interval


def make_probability_adata(rows, types="ABC", **obs):
    names = [f"c{number}" for number in range(len(rows))]
    frame = pd.DataFrame(rows, names, list(types), dtype=np.float32)
    return ad.AnnData(obs=pd.DataFrame(obs, names), obsm={"p": frame})


def test_calls_match_known_answers():
    rows = [(0.5, 0.5, 0), (0.4, 0.6, 0), (0.39, 0.61, 0), (0.25, 0.25, 0.5), (0.1, 0.1, 0.8), (np.nan,) * 3]
    adata = make_probability_adata(rows)
    phc = cp.annotate(adata, probabilities="p").tables["phc"]
    np.testing.assert_allclose(adata.obs["cp_bias_A_vs_B"], [0.5, 0.4, 0.39, np.nan, np.nan, np.nan], rtol=1e-6)
    assert adata.obs["cp_hybrid"].tolist()[:5] == ["hybrid"] * 2 + ["not hybrid"] * 3
    assert adata.obs["cp_hybrid_pair"].tolist()[:3] == ["A vs B", "A vs B", "not hybrid"]
    assert adata.obs.filter(like="cp_").iloc[5].isna().all()
    assert " ".join(phc) == "type_a type_b condition n_cells n_hybrid n_unknown phc ci_low ci_high separable n_doublet"
    assert phc.iloc[0, :7].tolist() == ["A", "B", "all", 3, 2, 0, 2 / 3]


@pytest.mark.parametrize(("scaling", "expected"), [("ratio", 0), ("authors", 1 / 3)])
def test_bias_scaling_gives_known_phc(scaling, expected):
    adata = make_probability_adata([(0.9, 0.1, 0), (0.1, 0.9, 0), (0.35, 0.2, 0.45)])
    layer = cp.annotate(adata, probabilities="p", pairs=[("A", "B")], bias_scaling=scaling)
    assert layer.tables["phc"]["phc"].tolist() == [expected]


@pytest.fixture(scope="module", params=range(4))
def case(request):
    """Random probabilities of five types, with their `obs`, transition threshold and annotate tables."""
    rng = np.random.default_rng(request.param)
    p = rng.dirichlet(np.full(5, rng.uniform(0.1, 1)), 400).astype(np.float32)
    condition, label = rng.choice(["ctrl", "x"], 400), rng.choice(list("ABCDE"), 400)
    adata = make_probability_adata(p, "ABCDE", condition=condition, sample=rng.choice(3, 400), cell_type=label)
    threshold = rng.uniform(0.3, 0.8)
    layer = cp.annotate(adata, probabilities="p", condition_key="condition", sample_key="sample", transition=threshold)
    return SimpleNamespace(
        p=p, condition=condition, label=label, obs=adata.obs, threshold=threshold, tables=layer.tables
    )


def test_phc_counts_match_per_cell_definition(case):
    for row in case.tables["phc_ranges"].itertuples():
        a, b = (case.p[case.condition == row.condition, "ABCDE".index(name)] for name in (row.type_a, row.type_b))
        bias = (a / (a + b))[a + b > case.threshold]
        assert (row.n_cells, row.n_hybrid) == (len(bias), ((bias >= row.low) & (bias <= row.high)).sum())


def test_phc_interval_contains_wilson_interval(case):
    for row in case.tables["phc_ranges"].itertuples():
        low, high = proportion_confint(row.n_hybrid, row.n_cells, method="wilson")
        assert row.ci_low <= low + 1e-9 and row.ci_high >= high - 1e-9


def test_sample_counts_sum_to_condition_counts(case):
    pooled = case.tables["phc_samples"].groupby(["type_a", "type_b", "condition"])["n_hybrid"].sum()
    assert pooled.tolist() == case.tables["phc"]["n_hybrid"].tolist()


def test_ecdf_matches_per_cell_definition(case):
    for row in case.tables["ecdf"].query("probability == 0.5").itertuples():
        in_group = (case.condition == row.condition) & (case.label == row.label)
        assert row.ecdf == pytest.approx(np.mean(case.p[in_group, "ABCDE".index(row.type)] <= 0.5))


def test_confusion_matches_per_cell_definition(case):
    for row in case.tables["confusion"].itertuples():
        in_group = (case.condition == row.condition) & (case.label == row.label)
        assert row.fraction == pytest.approx(np.mean(case.obs["cp_pred"][in_group] == row.predicted))


def test_sample_table_omits_pairs_without_hybrids_among_many_types():
    rng, types = np.random.default_rng(0), [f"T{number}" for number in range(40)]
    p = rng.dirichlet(np.full(40, 0.02), 600).astype(np.float32)
    adata = make_probability_adata(p, types, sample=rng.choice(list("uvwxyz"), 600))
    tables = cp.annotate(adata, probabilities="p", sample_key="sample").tables
    for row in tables["phc"].itertuples():
        a, b = (p[:, types.index(name)] for name in (row.type_a, row.type_b))
        assert (row.n_cells, row.n_hybrid) == (
            (a + b > 0.5).sum(),
            ((a + b > 0.5) & (abs(a - b) <= 0.2 * (a + b))).sum(),
        )
    by_sample, pooled = (
        tables[name].groupby(["type_a", "type_b"])[["n_cells", "n_hybrid"]].sum() for name in ("phc_samples", "phc")
    )
    assert len(by_sample) < len(pooled) / 2 and by_sample["n_hybrid"].sum() == pooled["n_hybrid"].sum()
    pd.testing.assert_frame_equal(by_sample, pooled.loc[by_sample.index])


def test_requested_pair_orientation_is_preserved():
    adata = make_probability_adata([(0.8, 0.2, 0)], ["NK/T", "CD4-positive, T", "NK_T"])
    cp.annotate(adata, probabilities="p", pairs="CD4-positive, T:NK/T")
    assert adata.obs["cp_bias_CD4-positive, T_vs_NK_T_2"].tolist() == pytest.approx([0.2])
    assert adata.obs["cp_prob_NK_T"].tolist() == [0]


@pytest.fixture
def unnamed():
    """Labelled cells whose probabilities have no column names."""
    adata = make_probability_adata([(0.9, 0.1), (0.2, 0.8)] * 2, "AB", cell_type=["T", "B"] * 2)
    adata.obsm["p"] = adata.obsm["p"].to_numpy()
    return adata


def test_unnamed_columns_are_matched_to_labels(unnamed):
    assert cp.annotate(unnamed, probabilities="p").info["types"] == ["T", "B"]


def test_unnamed_columns_without_labels_are_rejected(unnamed):
    del unnamed.obs["cell_type"]
    with pytest.raises(cp.InputError, match="no names"):
        cp.annotate(unnamed, probabilities="p")


def test_percentages_are_rejected():
    with pytest.raises(cp.InputError, match="outside 0 to 1"):
        cp.annotate(make_probability_adata([(90, 10, 0)]), probabilities="p")


def test_benjamini_hochberg_matches_statsmodels():
    p_values = np.random.default_rng(0).random(50) ** 3
    assert np.allclose(adjust_benjamini_hochberg([*p_values, np.nan])[:-1], multipletests(p_values, method="fdr_bh")[1])


def test_wilson_interval_matches_statsmodels():
    successes = np.array([0, 3, 20])
    assert np.allclose(compute_wilson_interval(successes, 20), proportion_confint(successes, 20, method="wilson"))


@pytest.fixture
def two_samples():
    """Two groups of counts, and scipy's Mann-Whitney test between them."""
    rng = np.random.default_rng(0)
    first, second = rng.poisson(0.8, (30, 12)), rng.poisson(0.5, (45, 12))
    return first, second, stats.mannwhitneyu(first, second, method="asymptotic")


def test_streaming_wilcoxon_matches_scipy(two_samples):
    first, second, expected = two_samples
    test = StreamingWilcoxonTest(np.count_nonzero(np.vstack([first, second]), axis=0))
    for side in (first, second):
        test.add_block(
            sparse.csr_matrix(side), np.arange(len(side)), np.full(len(side), side is first), np.ones(len(side))
        )
    assert np.allclose(test.compute_p_values(), expected.pvalue)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
def test_rank_sums_match_scipy(two_samples, to_matrix):
    first, second, expected = two_samples
    values, members = to_matrix(np.vstack([first, second])), sparse.csr_matrix(np.arange(75)[:, None] < 30)
    assert np.array_equal(compute_rank_sums(values, members).u_statistic[0], expected.statistic)
