"""Where each pair's hybrids are heading, and whether that differs between conditions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from cellplasticity.analyses._common.replicates import adjust_p_values_by_unit
from cellplasticity.analyses.pseudotime.trajectory import Trajectory
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.term_model import MIN_REPLICATES, TermModel, build_term_model
from cellplasticity.dataset.terms import Term
from cellplasticity.numerics.linear_model import run_weighted_test
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL, divide_or_nan
from cellplasticity.plasticity.calls import Calls, Pair
from cellplasticity.plasticity.fates import COUNTED

MIN_HYBRIDS = 5
# Hybrids head for a type if they are this many times as likely to reach it as the other one.
_MIN_ODDS = 2
# Hybrids head elsewhere if their chances of reaching the two types sum to less.
_MIN_PASSAGE_PROBABILITY = 1 / 3
# A hybrid comes before both types if its stage is below this quantile of each, and it is committed to neither.
_EARLY_QUANTILE, _COMMITTED_PROBABILITY = 0.25, 0.8
# Added to the variance between cells, which is zero if all of them lie in one core.
_MIN_VARIANCE = 1e-4
_HEADING_COLUMNS = (
    "type_a type_b condition n_hybrid towards_a towards_b before_both heading ci_low ci_high unit verdict"
)
_COMPARISON_COLUMNS = "type_a type_b term condition control difference ci_low ci_high p_value unit reason"


class PairHybrids(NamedTuple):
    """One pair's hybrids: their dataset `rows`, chances of reaching each type, and whether they precede both."""

    type_a: str
    type_b: str
    rows: np.ndarray
    towards_a: np.ndarray
    towards_b: np.ndarray
    is_before_both: np.ndarray

    @property
    def heading(self) -> np.ndarray:
        return self.towards_a - self.towards_b

    def select_cells(self, mask: np.ndarray) -> PairHybrids:
        """Return the hybrids that are in `mask`, which covers all cells of the dataset."""
        return PairHybrids(self.type_a, self.type_b, *(values[mask[self.rows]] for values in self[2:]))


def trace_pairs(calls: Calls, trajectory: Trajectory) -> list[PairHybrids]:
    """Follow the hybrids of each pair that has at least `MIN_HYBRIDS`, in descending order of that count."""
    rows, stages, model = trajectory.rows, trajectory.stages, trajectory.model
    pure_codes = np.where(calls.fates.is_hybrid, -1, calls.predicted.codes)[rows]
    pure_types = set(np.unique(pure_codes))
    hybrids = {pair: indices for pair, indices in _iter_hybrids(calls, rows) if set(pair) <= pure_types}
    passage, early_stages = {}, {}
    for code in {code for pair in hybrids for code in pair}:
        early_stages[code] = np.quantile(stages[pure_codes == code], _EARLY_QUANTILE)
        if calls.types[code] in model.type_names:
            passage[code] = model.probabilities[:, model.type_names.index(calls.types[code])]
        else:
            passage[code] = model.compute_passage_probability(trajectory.graph.find_core(pure_codes == code))
    return [
        PairHybrids(
            calls.types[a],
            calls.types[b],
            rows[indices],
            passage[a][indices],
            passage[b][indices],
            (stages[indices] < min(early_stages[a], early_stages[b]))
            & (np.maximum(passage[a], passage[b])[indices] < _COMMITTED_PROBABILITY),
        )
        for (a, b), indices in sorted(hybrids.items(), key=lambda item: -len(item[1]))
    ]


def _iter_hybrids(calls: Calls, rows: np.ndarray) -> Iterator[tuple[Pair, np.ndarray]]:
    """Yield each pair with enough of the hybrids that Phc counts, and their indices in `rows`."""
    entries = calls.fates.find_entries(calls.pairs, calls.thresholds.bounds)
    indices = pd.Index(rows).get_indexer(entries.rows)
    is_hybrid = calls.thresholds.is_hybrid(entries.bias) & (calls.excluded[entries.rows] == COUNTED) & (indices >= 0)
    for pair_index, hybrid_indices in pd.Series(indices[is_hybrid]).groupby(entries.pair_indices[is_hybrid]):
        if len(hybrid_indices) >= MIN_HYBRIDS:
            yield calls.pairs[pair_index], hybrid_indices.to_numpy()


def build_heading_columns(pairs: list[PairHybrids], n_cells: int) -> dict[str, pd.Categorical]:
    """Return each hybrid's pair, and the likelier of its two types. The pair with most hybrids takes precedence."""
    pair_names, type_names = np.full((2, n_cells), None, object)
    for pair in reversed(pairs):
        pair_names[pair.rows] = f"{pair.type_a} vs {pair.type_b}"
        type_names[pair.rows] = np.where(pair.heading > 0, pair.type_a, pair.type_b)
    return {"heading": pd.Categorical(type_names), "heading_pair": pd.Categorical(pair_names)}


def build_heading_table(pairs: list[PairHybrids], design: Design) -> pd.DataFrame:
    """Return a row for each pair and condition with at least `MIN_HYBRIDS` hybrids."""
    records = []
    for pair in pairs:
        for condition in design.condition.categories:
            hybrids = pair.select_cells(np.asarray(design.condition == condition))
            if (n_hybrids := len(hybrids.rows)) < MIN_HYBRIDS:
                continue
            units = np.full(n_hybrids, -1) if design.individual is None else design.individual.codes[hybrids.rows]
            has_replicates = len(np.unique(units[units >= 0])) >= MIN_REPLICATES
            units = units if has_replicates else np.arange(n_hybrids)
            towards_a, towards_b, before_both = (_estimate_mean(values, units) for values in hybrids[3:])
            heading = np.clip(_estimate_mean(hybrids.heading, units), -1, 1)
            verdict = _decide_heading(pair, towards_a[0], towards_b[0], heading, before_both[1] > 0.5)
            means = towards_a[0], towards_b[0], before_both[0]
            unit = "samples" if has_replicates else "cells"
            records.append((*pair[:2], condition, n_hybrids, *means, *heading, unit, verdict))
    return pd.DataFrame(records, columns=_HEADING_COLUMNS.split())


def _decide_heading(pair: PairHybrids, towards_a: float, towards_b: float, heading: np.ndarray, is_early: bool) -> str:
    _, low, high = heading
    is_reached = towards_a + towards_b >= _MIN_PASSAGE_PROBABILITY
    if is_reached and low > 0 and towards_a >= _MIN_ODDS * towards_b:
        return f"towards {pair.type_a}"
    if is_reached and high < 0 and towards_b >= _MIN_ODDS * towards_a:
        return f"towards {pair.type_b}"
    return "before both" if is_early else "undecided" if is_reached else "elsewhere"


def _average_by_unit(values: np.ndarray, units: np.ndarray, n_units: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's mean of `values` and its sampling variance, NaN if it has no cells. Unit -1 is skipped."""
    values, units = values[units >= 0].astype(float), units[units >= 0]
    counts = np.bincount(units, minlength=n_units)
    means = divide_or_nan(np.bincount(units, values, n_units), counts)
    return means, divide_or_nan(np.full(n_units, _MIN_VARIANCE + (values.var() if len(values) else 0)), counts)


def _estimate_mean(values: np.ndarray, units: np.ndarray) -> tuple[float, float, float]:
    """Return the mean of `values` over `units`, with its 95% interval."""
    means, variances = _average_by_unit(values, units, units.max() + 1)
    means, variances = means[is_present := np.isfinite(means)], variances[is_present]
    margin = stats.t.ppf(0.975, len(means) - 1) * max(stats.sem(means), np.sqrt(variances.sum()) / len(means))
    return means.mean(), means.mean() - margin, means.mean() + margin


def build_comparison_table(pairs: list[PairHybrids], design: Design) -> pd.DataFrame:
    """Test each pair's mean heading for each term of `design`, over replicates or, without any, over cells."""
    records = []
    for term in design.terms:
        model = build_term_model(design, term, np.ones(design.data.n_cells, bool))
        for pair in pairs:
            test = _test_replicates(pair, model) if model else _test_cells(pair, design, term)
            records.append((*pair[:2], term.name, term.condition, term.control, *test))
    table = pd.DataFrame(records, columns=_COMPARISON_COLUMNS.split())
    table["p_adjusted"] = adjust_p_values_by_unit(table)
    favoured_types = table["type_a"].where(table["difference"] > 0, table["type_b"]).astype(str)
    verdicts = ("more towards " + favoured_types).where(table["p_adjusted"] < SIGNIFICANCE_LEVEL, "no clear change")
    table["verdict"] = verdicts.where(table["p_value"].notna(), "not tested")
    return table if design.has_terms else table.drop(columns="term")


def _test_replicates(pair: PairHybrids, model: TermModel) -> tuple[object, ...]:
    means, variances = _average_by_unit(pair.heading, model.cell_codes[pair.rows], len(model))
    test = model.test_values(means[:, None], variances[:, None]).iloc[0]
    return *test[["estimate", "ci_low", "ci_high", "p_value"]], "samples", test["reason"]


def _test_cells(pair: PairHybrids, design: Design, term: Term) -> tuple[object, ...]:
    if not design.is_plain:
        return *[np.nan] * 4, "samples", "no replicates"
    sides = [pair.select_cells(np.asarray(design.condition == name)).heading for name in term.conditions]
    if min(map(len, sides)) < MIN_HYBRIDS:
        return *[np.nan] * 4, "cells", f"fewer than {MIN_HYBRIDS} hybrids on one side"
    values, is_condition = np.concatenate(sides), np.repeat([1.0, 0.0], list(map(len, sides)))
    test = run_weighted_test(values, np.column_stack([np.ones(len(values)), is_condition]), None)
    return test.estimate, test.ci_low, test.ci_high, test.p_value, "cells", ""
