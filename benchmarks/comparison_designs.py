"""Measure annotate's comparison under covariates, two factors, a trend and real donors, and check that it mirrors.

A simulated trial deals paul15's cells to 12 samples that differ in depth and capture rates, and plants effects by
blending the two largest types.
"""

import argparse
import warnings
from functools import cache
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
from tests.sample_design import FACTORIAL, IS_KNOCKOUT, IS_TREATED, SAMPLES

import cellplasticity as cp
from benchmarks import validation
from benchmarks.harness import get_shared_file, print_table

# Each scenario's fraction of blended cells by sample, its design, and the term whose findings count.
SCENARIOS: dict[str, tuple[pd.Series, dict[str, Any], str]] = {
    "Null: a partly confounded covariate": (
        0.4 * (SAMPLES["batch"] == "b"),
        {"condition_key": "genotype", "covariates": ["batch"]},
        "genotype",
    ),
    "Null: two main effects": (0.2 * IS_KNOCKOUT + 0.2 * IS_TREATED, FACTORIAL, "genotype:treatment"),
    "Null: no trend": (0 * SAMPLES["age"], {"trend_key": "age"}, "age"),
    "Planted interaction": (0.4 * (IS_KNOCKOUT & IS_TREATED), FACTORIAL, "genotype:treatment"),
    "Planted trend": (0.4 * SAMPLES["age"] / 24, {"trend_key": "age"}, "age"),
}
DONOR_SCENARIO = "Null: heart donors split at random"
TWO_CONDITION_DATASETS = {
    "kang18_ifnb": {"condition_key": "condition", "sample_key": "sample", "donor_key": "donor"},
    "tal1_chimera": {"condition_key": "condition", "sample_key": "sample"},
    "nugent20_trem2_ko": {"condition_key": "genotype"},
    "pancreas_segerstolpe16": {"condition_key": "condition", "donor_key": "donor"},
    "vangalen19_aml": {"condition_key": "condition", "sample_key": "sample", "label_key": "lineage"},
}
HEART_CELLS = 4000


@cache
def load_dataset(name: str) -> ad.AnnData:
    return ad.read_h5ad(get_shared_file(f"data/{name}.h5ad"))


def simulate_samples(blended_fractions: pd.Series, rng: np.random.Generator) -> ad.AnnData:
    cells = load_dataset("paul15")
    samples = rng.integers(len(SAMPLES), size=len(cells))
    is_blended = rng.random(len(cells)) < blended_fractions.to_numpy()[samples]
    blended = validation.combine_commonest_types(cells, rng, 1)
    counts = np.where(is_blended[:, None], *map(validation.to_integer_counts, (blended, cells)))
    capture = rng.uniform(0.4, 0.7, (len(SAMPLES), 1)) * rng.lognormal(0, 0.25, (len(SAMPLES), cells.n_vars))
    noisy = validation.replace_counts(cells, rng.binomial(counts, np.minimum(capture, 1)[samples]))
    noisy.obs = noisy.obs[["cell_type"]].assign(sample=samples, **SAMPLES.iloc[samples].to_dict("list"))
    return noisy


def count_term_findings(cells: ad.AnnData, term: str, **parameters: Any) -> dict[str, bool]:
    tables = cp.annotate(cells, label_key="cell_type", **parameters).tables
    comparison, overall, proportions = (
        tables[name][tables[name]["term"] == term] if "term" in tables[name] else tables[name]
        for name in ("comparison", "overall", "proportions")
    )
    findings = validation.count_findings(comparison, overall)
    return findings | {"Any change in proportions": (proportions["p_adjusted"] < 0.05).any()}


def run_trial(name: str, rng: np.random.Generator) -> dict[str, bool]:
    if name in SCENARIOS:
        fractions, design, term = SCENARIOS[name]
        return count_term_findings(simulate_samples(fractions, rng), term, sample_key="sample", **design)
    cells = load_dataset("heart_litvinukova20")
    cells = cells[np.sort(rng.permutation(len(cells))[:HEART_CELLS])].copy()
    in_control = cells.obs["donor"].isin(rng.permutation(cells.obs["donor"].unique().tolist())[::2])
    cells.obs["arm"] = np.where(in_control, "control", "treated")
    return count_term_findings(cells, "arm", condition_key="arm", sample_key="sample", donor_key="donor")


def count_mirrored_verdicts(name: str, parameters: dict[str, str]) -> tuple[str, int, int, float]:
    """Return (name, pairs, those whose verdict mirrors when the control is swapped, largest change in a p-value)."""
    cells, opposites = load_dataset(name), {"more_plastic": "less_plastic", "less_plastic": "more_plastic"}
    forward, backward = (
        cp.annotate(cells.copy(), control=control, **parameters).tables["comparison"]
        for control in cells.obs[parameters["condition_key"]].unique()
    )
    both = forward.merge(backward, on=["type_a", "type_b"])
    is_mirrored = both["verdict_code_x"].astype(str).replace(opposites) == both["verdict_code_y"].astype(str)
    return name, len(both), is_mirrored.sum(), (both["p_adjusted_x"] - both["p_adjusted_y"]).abs().max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=40)
    parser.add_argument("--scenario", default="", help="Run only the scenarios whose name contains this.")
    parser.add_argument("--mirror", action="store_true", help="Swap the control of the real data sets instead.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.mirror:
        rows = [count_mirrored_verdicts(*dataset) for dataset in TWO_CONDITION_DATASETS.items()]
        print_table(["Data", "Pairs", "Mirrored", "Largest change in adjusted p"], rows)
        return
    findings = {
        name: [run_trial(name, np.random.default_rng(seed)) for seed in range(arguments.splits)]
        for name in (*SCENARIOS, DONOR_SCENARIO)
        if arguments.scenario in name
    }
    validation.print_findings(f"{arguments.splits} splits", findings)


if __name__ == "__main__":
    main()
