import numpy as np
import pandas as pd
import pytest

from cellplasticity.analyses.knockouts.perturb.reversal import (
    TransitionMasks,
    classify_by_paper_rule,
    classify_reversal,
    estimate_reversal,
)
from cellplasticity.analyses.knockouts.perturb.reversal_table import assign_reversal_verdicts

# Wen et al. 2025, Phc in per cent: wild type, Tet2, and Tet2 without the IFN, TNF, ADRB and IL1R genes.
PUBLISHED_PHC = {
    "HSC/MEP": (3.22, 7.25, 6.62, 7.38, 6.61, 7.26),
    "GMP/Pro_NE": (8.79, 11.89, 11.28, 10.24, 11.32, 11.61),
    "GMP/MEP": (6.19, 4.47, 5.52, 7.98, 5.56, 5.73),
}


def build_masks(hybrid):
    return TransitionMasks(np.ones(len(hybrid), bool), hybrid)


def estimate_from_counts(n_cells, *n_hybrid):
    return estimate_reversal(*(build_masks(np.arange(n_cells) < count) for count in n_hybrid))


def test_paper_rule_reproduces_published_reversal_count():
    verdicts = [
        classify_by_paper_rule(wild, mutant, after)
        for wild, mutant, *knockouts in PUBLISHED_PHC.values()
        for after in knockouts
    ]
    assert (verdicts.count("partially reversed"), len(verdicts)) == (9, 12)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (298, "no clear change"),
        (200, "partially reversed"),
        (95, "reversed"),
        (10, "reversed past the control"),
        (400, "increased the difference"),
    ],
)
def test_verdict_follows_reversed_fraction(after, expected):
    reversal = estimate_from_counts(2000, 100, 300, after)
    assert reversal.reversed == pytest.approx((300 - after) / 200)
    assert classify_reversal(reversal, is_gap_significant=True, exceeds_random=True) == expected


@pytest.mark.parametrize(
    ("is_gap_significant", "exceeds_random", "expected"),
    [(False, True, "no difference shown to reverse"), (True, False, "no more than random gene sets")],
)
def test_unsupported_reversal_is_not_claimed(is_gap_significant, exceeds_random, expected):
    reversal = estimate_from_counts(2000, 100, 300, 200)
    assert classify_reversal(reversal, is_gap_significant, exceeds_random) == expected


def test_verdict_without_random_sets_is_qualified():
    reversal = estimate_from_counts(2000, 100, 300, 200)
    keys = {"type_a": "A", "type_b": "B", "condition": "stim"}
    effects = pd.DataFrame([keys | {"measure": "phc", "verdict": "not tested"}])
    (row,) = assign_reversal_verdicts(
        pd.DataFrame([keys | reversal._asdict() | {"gap_is_real": True}]), effects
    ).itertuples()
    assert row.verdict == "partially reversed (not set against random gene sets)"
    assert row.verdict_code == "partially_reversed"


def test_interval_is_missing_when_gap_may_be_zero():
    assert np.isnan(estimate_from_counts(2000, 100, 105, 102).ci_low)


@pytest.mark.parametrize("sample_noise", [0, 0.2])
def test_interval_has_nominal_coverage(sample_noise):
    generator, samples, covered = np.random.default_rng(0), np.arange(3000) % 6, []
    for _ in range(300):
        draws, rates = generator.random((2, 3000)), 1 + sample_noise * generator.uniform(-1.7, 1.7, (3, 6))[:, samples]
        states = draws[0] < 0.05 * rates[0], draws[1] < 0.25 * rates[1], draws[1] < 0.15 * rates[2]
        units = (samples, samples) if sample_noise else ()
        reversal = estimate_reversal(*map(build_masks, states), *units)
        covered.append(not (reversal.ci_low > 0.5 or reversal.ci_high < 0.5))
    assert 0.92 <= np.mean(covered) < 1
