"""The stratified test of a term on a rate, against known answers and simulated nulls."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols
from statsmodels.stats.contingency_tables import StratifiedTable

from cellplasticity.plasticity.rate_difference import RateModel, compare_rates


def estimate_from_counts(model, trials, events):
    """Expand rates × replicates × strata counts to cells."""
    rates, replicates, strata = np.unravel_index(np.repeat(np.arange(trials.size), trials.ravel()), trials.shape)
    is_event = np.concatenate([np.arange(n) < count for n, count in zip(trials.ravel(), events.ravel(), strict=True)])
    return model.estimate_rates(rates, len(trials), replicates, strata, is_event[:, None] * 1.0)


def test_cell_level_test_matches_cochran_mantel_haenszel():
    trials, events = np.array([[120, 40], [80, 200]]), np.array([[20, 3], [6, 9]])
    tables = [np.column_stack([events[:, stratum], (trials - events)[:, stratum]]) for stratum in range(2)]
    expected = StratifiedTable(tables).test_null_odds(correction=True).pvalue
    estimates = estimate_from_counts(RateModel(np.array([[1.0], [0.0]])), trials[None], events[None])
    assert compare_rates(estimates).p_value.item() == pytest.approx(expected)


def test_estimate_matches_least_squares_with_covariates_and_blocks():
    rng = np.random.default_rng(0)
    samples = pd.DataFrame({"donor": np.arange(12) // 3, "covariate": rng.random(12), "dose": rng.random(12)})
    cells = samples.sample(600, replace=True, random_state=0).assign(stratum=rng.integers(3, size=600))
    cells["value"] = rng.random(600) + cells["dose"] * cells["stratum"] + cells["covariate"]
    model = RateModel(samples[["covariate", "dose"]].to_numpy(), samples["donor"].to_numpy())
    observations = cells.index.to_numpy(), cells["stratum"].to_numpy(), cells[["value"]].to_numpy()
    estimates = model.estimate_rates(np.zeros(600, int), 1, *observations)
    expected = ols("value ~ 0 + C(stratum):C(donor) + C(stratum):covariate + dose", cells).fit().params["dose"]
    assert (estimates.difference.item(), estimates.df.item()) == (pytest.approx(expected), 12 - 4 - 2)


def test_rates_estimated_together_equal_rates_estimated_alone():
    rng = np.random.default_rng(0)
    model = RateModel(np.column_stack([rng.random(8), np.arange(8) % 2]), np.arange(8) // 4)
    trials = rng.integers(30, size=(5, 8, 3)) * (rng.random((5, 8, 3)) < 0.7)
    # One rate has no cells, and one has cells on one side only.
    trials[1], trials[3, ::2] = 0, 0
    events = rng.binomial(trials, 0.3)
    together = estimate_from_counts(model, trials, events)
    alone = [estimate_from_counts(model, *counts) for counts in zip(trials[:, None], events[:, None], strict=True)]
    np.testing.assert_allclose(together, np.concatenate(alone, axis=1))
    assert np.isnan(together.difference[:, 0]).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("n_replicates", "noise"), [(2, 0.0), (2, 0.4), (3, 0.4), (6, 0.8)])
def test_false_positive_rate_is_near_nominal_with_noisy_samples(paired, n_replicates, noise):
    rng, p_values = np.random.default_rng(0), []
    blocks = np.tile(np.arange(n_replicates), 2) if paired else None
    model = RateModel(np.repeat([[1.0], [0.0]], n_replicates, axis=0), blocks)
    for _ in range(120):
        # The worst case for pooled dispersions: a sample has the same noise in every pair.
        rates = np.minimum(0.06 * rng.lognormal(0, noise, (2 * n_replicates, 1)), 1)
        trials = rng.integers(200, 900, (6, 2 * n_replicates, 1))
        p_values.append(compare_rates(estimate_from_counts(model, trials, rng.binomial(trials, rates))).p_value)
    assert np.mean(np.array(p_values) < 0.05) < 0.075
