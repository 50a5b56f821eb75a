"""Verdicts mirror when the control is swapped, and name what is no plasticity."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cellplasticity as cp
from cellplasticity.presentation.descriptions import describe_finding

TYPES = ("A", "B", "C")


def simulate_mice(n_cells=3000, seed=0):
    """Return obs and expected counts of three types with 15 markers each, in three wild types and three mutants."""
    rng = np.random.default_rng(seed)
    types, mice = rng.integers(len(TYPES), size=n_cells), rng.integers(6, size=n_cells)
    obs = pd.DataFrame({"cell_type": np.take(TYPES, types), "mouse": mice, "genotype": np.where(mice < 3, "WT", "KO")})
    levels = np.eye(len(TYPES))[types] * rng.beta(5, 1, (n_cells, 1)) + rng.beta(1, 7, (n_cells, len(TYPES)))
    return obs.rename(index=str), np.hstack([0.2 + np.repeat(levels, 15, axis=1), np.full((n_cells, 100), 0.6)])


def annotate_mice(obs, rates, control="WT"):
    return annotate_counts(obs, np.random.default_rng(1).poisson(rates), control)


def annotate_counts(obs, counts, control="WT"):
    adata = ad.AnnData(counts.astype("float32"), obs.copy())
    adata.var_names = [f"Gene{index}" for index in range(adata.n_vars)]
    return adata, cp.annotate(adata, condition_key="genotype", control=control, sample_key="mouse")


def get_mutant_rows(obs, cell_type):
    return np.flatnonzero((obs["genotype"] == "KO") & (obs["cell_type"] == cell_type))


def get_pairs(layer, verdict):
    rows = layer.tables["comparison"].query(f"verdict == {verdict!r}")
    return set(rows["type_a"].astype(str) + rows["type_b"].astype(str))


@pytest.fixture(scope="module")
def primed():
    """The dataset and layer for each control, where the mutant's A cells express eight of B's markers."""
    obs, rates = simulate_mice(4500)
    rows = get_mutant_rows(obs, "A")
    rates[rows, 15:23] += np.random.default_rng(2).uniform(0.5, 2.5, (len(rows), 1))
    return {control: annotate_mice(obs, rates, control) for control in ("WT", "KO")}


def test_only_the_primed_side_is_more_plastic(primed):
    (_, forward), (_, backward) = primed.values()
    assert get_pairs(forward, "more plastic") == get_pairs(backward, "less plastic") == {"AB"}
    assert not get_pairs(backward, "more plastic") and not get_pairs(forward, "less plastic")


@pytest.mark.parametrize("name", ["comparison", "overall"])
def test_swapping_the_control_mirrors_every_number(primed, name):
    forward, backward = (layer.tables[name] for _, layer in primed.values())
    columns = ["p_value", "p_adjusted", "unlike_p_adjusted"]
    np.testing.assert_allclose(forward[columns], backward[columns], rtol=1e-6)
    np.testing.assert_allclose(forward[["difference", "ci_low"]], -backward[["difference", "ci_high"]], atol=1e-9)


def test_plasticity_index_does_not_depend_on_the_control(primed):
    forward, backward = (layer.tables["samples"].set_index("condition") for _, layer in primed.values())
    np.testing.assert_allclose(forward["plasticity_index"], backward["plasticity_index"], rtol=1e-6)
    assert forward.loc["KO", "plasticity_index"].min() > forward.loc["WT", "plasticity_index"].max()


def test_shared_programme_leaves_the_comparison_as_it_was():
    obs, rates = simulate_mice(1500)
    counts = np.random.default_rng(1).poisson(rates)
    induced = np.random.default_rng(2).poisson(np.where(obs[["genotype"]] == "KO", 4, 0.1), (len(obs), 15))
    plain, shifted = (annotate_counts(obs, values)[1].tables for values in (counts, np.hstack([counts, induced])))
    assert len(shifted["shared_programme"]) == 15
    columns = ["n_condition", "n_control", "ambiguity_difference", "mixed_condition", "mixed_control"]
    pd.testing.assert_frame_equal(shifted["overall"][columns], plain["overall"][columns])


def test_knockout_of_the_programme_exceeds_random_sets(primed):
    layer = cp.perturb(primed["WT"][0].copy(), genes=[f"Gene{index}" for index in range(15, 21)], condition="KO")
    effects = layer.tables["effects"].set_index(["measure", "type_a", "type_b"])
    assert effects.loc[("proportion", "A", ""), "verdict"] == "above random sets"


def test_pair_that_only_one_model_confuses_is_merely_unlike(primed):
    """The mutant's model learns the acquired genes as markers of A, so it is unsure of the wild type's A cells."""
    assert [get_pairs(layer, "each unlike the other") for _, layer in primed.values()] == [{"AC"}] * 2


def test_type_that_the_control_lacks_is_reported_and_in_no_pair():
    obs, rates = simulate_mice()
    rows = get_mutant_rows(obs, "A")[:300]
    rates[rows] = (rates[rows] + rates[get_mutant_rows(obs, "B")[:300]]) / 2
    obs.iloc[rows, obs.columns.get_loc("cell_type")] = "induced"
    adata, layer = annotate_mice(obs, rates)
    assert set(layer.tables["comparison"]["verdict"]) <= {"no change shown", "not tested"}
    assert set(adata.obs["cp_in_phc"].iloc[rows]) == {"type not in control"}
    assert "induced (300 cells) is absent from WT" in describe_finding(layer).sentence
    assert layer.tables["proportions"].query("type == 'induced'")["n_cells"].tolist() == [300, 0]


def test_rise_in_mixed_cells_without_hybrids_is_plasticity():
    rng = np.random.default_rng(0)
    obs, rates = simulate_mice(1500)
    rates[:, :45] = 0.05 + 8 * np.repeat(np.eye(3)[obs["cell_type"].map(TYPES.index)], 15, axis=1)
    rows = rng.permutation(get_mutant_rows(obs, "A"))[:60]
    rates[rows, :30] += np.repeat([-1.6, 1.6], 15)
    (row,) = annotate_mice(obs, rates)[1].tables["comparison"].query("verdict != 'not tested'").itertuples()
    assert (row.type_a, row.type_b, row.verdict, row.measure) == ("A", "B", "more plastic", "mixed")
    assert row.n_hybrid_condition == 0


def test_pair_of_mostly_unknown_cells_gets_no_verdict():
    obs, rates = simulate_mice()
    rows = np.random.default_rng(0).permutation(np.append(get_mutant_rows(obs, "A"), get_mutant_rows(obs, "B")))[:750]
    rates = np.hstack([rates, np.full((len(obs), 20), 0.02)])
    rates[rows, -20:] = 6
    (row,) = annotate_mice(obs, rates)[1].tables["comparison"].query("type_a == 'A' and type_b == 'B'").itertuples()
    assert (row.verdict, row.caution) == ("not tested", "Most of one side's cells here fit no known type.")


def test_conditions_with_few_cells_or_no_labels_do_not_stop_the_others():
    obs, rates = simulate_mice(900)
    obs.loc[obs["genotype"] == "KO", "cell_type"] = None
    rows = obs[obs["genotype"] == "WT"].groupby("cell_type").head(3).sort_values("cell_type").index
    obs.loc[rows[[0, 1, 3, 4]], "genotype"], obs.loc[rows[6:], "genotype"] = "two types", "one type"
    overall = annotate_mice(obs, rates)[1].tables["overall"].set_index("condition")
    assert overall["verdict"].to_dict() == {
        "KO": "no change shown",
        "two types": "no change shown",
        "one type": "not tested",
    }
