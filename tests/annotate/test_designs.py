"""annotate's tests under covariates, two factors, a trend and many conditions, and the index of each sample."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset
from sample_design import FACTORIAL, IS_KNOCKOUT, IS_TREATED, SAMPLES

import cellplasticity as cp
from cellplasticity.errors import InputError
from cellplasticity.presentation.descriptions import describe_finding, describe_methods


def annotate_rates(hybrid_rates, a_fractions=0.5, samples=SAMPLES, **design):
    """Annotate given probabilities of two types, in which each sample has its own rate of hybrids and of type A."""
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(len(samples)), 1000)
    is_a, is_hybrid = (
        rng.random(len(codes)) < np.broadcast_to(rates, len(samples))[codes] for rates in (a_fractions, hybrid_rates)
    )
    p_a = 0.5 + np.where(is_a, 1, -1) * np.where(is_hybrid, 0.02, 0.499)
    obs = samples.iloc[codes].assign(sample=codes, cell_type=np.where(is_a, "A", "B")).reset_index(drop=True)
    adata = ad.AnnData(obs=obs.rename(index=str), obsm={"p": np.column_stack([p_a, 1 - p_a])})
    return cp.annotate(adata, probabilities="p", types=["A", "B"], sample_key="sample", **design)


def test_covariate_removes_a_batch_effect():
    rates = np.where(SAMPLES["batch"] == "b", 0.15, 0.03)
    unadjusted, adjusted = (
        annotate_rates(rates, condition_key="genotype", covariates=covariates).tables["comparison"].iloc[0]
        for covariates in (None, ["batch"])
    )
    assert (unadjusted["verdict"], adjusted["verdict"]) == ("more plastic", "no change shown")
    assert adjusted["difference"] == pytest.approx(0, abs=0.015)


def test_confounded_covariate_is_refused_by_name():
    with pytest.raises(InputError, match="confounded with 'litter'"):
        annotate_rates(0.1, samples=SAMPLES.assign(litter=IS_KNOCKOUT), condition_key="genotype", covariates=["litter"])


@pytest.mark.parametrize(
    "rates", [0.02 + 0.1 * IS_KNOCKOUT + 0.1 * IS_TREATED, 0.02 * 4.0**IS_KNOCKOUT * 4.0**IS_TREATED]
)
def test_main_effects_that_add_or_multiply_have_no_interaction(rates):
    verdicts = annotate_rates(rates, **FACTORIAL).tables["comparison"].set_index("term")["verdict"].to_dict()
    assert verdicts == {
        "genotype": "more plastic",
        "treatment": "more plastic",
        "genotype:treatment": "no change shown",
    }


def test_interaction_is_found_in_phc_and_proportions():
    has_both = IS_KNOCKOUT & IS_TREATED
    layer = annotate_rates(0.05 + 0.1 * has_both, 0.4 + 0.2 * has_both, **FACTORIAL)
    for name, expected in (("comparison", [0.1]), ("overall", [0.1]), ("proportions", [0.2, -0.2])):
        significant = layer.tables[name].query("p_adjusted < 0.05")
        assert set(significant["term"]) == {"genotype:treatment"}
        assert significant["difference"].tolist() == pytest.approx(expected, abs=0.035)
    assert "their interaction" in describe_methods(layer)


def test_trend_is_a_slope_per_unit():
    row = annotate_rates(0.02 + 0.005 * SAMPLES["age"], trend_key="age").tables["comparison"].iloc[0]
    assert (row["term"], row["verdict"]) == ("age", "more plastic")
    assert 0.004 < row["ci_low"] < 0.005 < row["ci_high"] < 0.006


def test_many_conditions_are_ranked_against_the_control():
    samples = pd.DataFrame({"target": np.repeat(["control", *"abcdefg"], 3)})
    rates = samples["target"].map({"c": 0.1, "f": 0.2}).fillna(0.05)
    layer = annotate_rates(rates, np.where(samples["target"] == "a", 0.8, 0.5), samples=samples, condition_key="target")
    ranking = layer.tables["overall"]
    assert ranking["rank"].tolist() == list(range(1, 8))
    assert ranking.query("verdict == 'more plastic'")["condition"].tolist() == ["f", "c"]
    assert ranking.loc[2, ["condition", "type_shift"]].tolist() == ["a", pytest.approx(0.3, abs=0.03)]
    assert "the clearest of 2 changes in 7 comparisons" in describe_finding(layer).sentence


def test_index_follows_the_rate_of_hybrids():
    rates = np.linspace(0.03, 0.3, len(SAMPLES))
    table = annotate_rates(rates).tables["samples"]
    assert ((table["ci_low"] < rates) & (rates < table["ci_high"])).sum() >= len(SAMPLES) - 1
    np.testing.assert_allclose(table["plasticity_index"], rates, atol=0.04)


def test_index_is_adjusted_for_depth_and_composition():
    options = {"types": tuple("ABCD"), "intermediate_fraction": 0.3, "bidirectional": True}
    plain, shallow, skewed = (
        simulate_dataset(2000, depth=depth, seed=seed, **options) for seed, depth in enumerate((300, 40, 300))
    )
    # Cells of type D are never intermediate, and the third sample consists mostly of them.
    pure = simulate_dataset(12000, depth=300, seed=3, types=tuple("ABCD"), intermediate_fraction=0)
    pure = pure[pure.obs["cell_type"] == "D"]
    shallow_pure = simulate_dataset(2000, depth=40, seed=4, types=tuple("ABCD"), intermediate_fraction=0)
    parts = {
        "plain": (plain, pure[:500]),
        "shallow": (shallow, shallow_pure[shallow_pure.obs["cell_type"] == "D"]),
        "skewed": (skewed, pure[500:]),
    }
    samples = {name: ad.concat([cells[cells.obs["cell_type"] != "D"], added]) for name, (cells, added) in parts.items()}
    table = cp.annotate(ad.concat(samples, label="library"), sample_key="library").tables["samples"]
    assert table["ambiguity"].max() > 2.5 * table["ambiguity"].min()
    assert table["plasticity_index"].max() < 1.35 * table["plasticity_index"].min()


@pytest.mark.parametrize("design", [FACTORIAL, {"trend_key": "age"}], ids=["factorial", "trend"])
def test_figures_and_knockouts_work_under_the_design(design):
    adata = simulate_dataset(600, depth=150, bidirectional=True)
    codes = np.arange(len(adata)) % len(SAMPLES)
    adata.obs = adata.obs[["cell_type"]].assign(sample=codes, **SAMPLES.iloc[codes].to_dict("list"))
    layer = cp.annotate(adata, sample_key="sample", **design)
    assert not (layer.tables["comparison"]["p_adjusted"] < 0.05).any()
    for name in ("phc", "comparison", "samples", "proportions"):
        assert getattr(cp.pl, name)(adata).axes
    assert cp.perturb(adata, genes="Gene0", random_sets=0).info["n_changed"] > 0
