"""The Phc tables: by condition, by range of bias and by sample."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cellplasticity.errors import InputError
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.stats import compute_effective_trials, compute_wilson_interval, divide_or_nan
from cellplasticity.plasticity.calls import Calls, Pair
from cellplasticity.plasticity.fates import Bounds, TransitionCounts, unpack_pairs
from cellplasticity.plasticity.uncertainty import compute_model_margins

# The ranges of Wen et al.'s Table 1.
PAPER_RANGES = ((0.35, 0.65), (0.4, 0.6), (0.45, 0.55))
MAX_ROWS = 5_000_000
# With more types than this, tables with a row for every pair or type omit the uninformative rows.
MAX_TYPES_FOR_FULL_TABLES = 30
_COUNTS_PER_BATCH = 500_000


def check_phc_table_size(n_pairs: int, n_conditions: int) -> None:
    if n_pairs * n_conditions > MAX_ROWS:
        raise InputError(
            t"These pairs and conditions would make over {MAX_ROWS:,} rows of Phc. "
            t"Name the {ParameterRef('pairs')} you need."
        )


def build_phc_table(calls: Calls, pairs: Sequence[Pair] | None = None) -> pd.DataFrame:
    """Return one row for each pair and condition. For a subset of cells, pass `calls.take(rows)`."""
    return _build_tables_by_range(calls, calls.pairs if pairs is None else pairs, [calls.thresholds.bounds])[0]


def build_phc_tables(calls: Calls, ranges: Sequence[Bounds] = PAPER_RANGES) -> dict[str, pd.DataFrame]:
    """Return the tables `phc`, `phc_ranges` and, if there are samples, `phc_samples`."""
    all_bounds = sorted({calls.thresholds.bounds, *ranges})
    by_range = _build_tables_by_range(calls, calls.pairs, all_bounds)
    n_hybrid = np.max([table["n_hybrid"] for table in by_range], axis=0).reshape(len(calls.pairs), -1).sum(axis=1)
    is_reported = (n_hybrid > 0) | (len(calls.types) <= MAX_TYPES_FOR_FULL_TABLES) | bool(calls.requested_pairs)
    stacked = [
        table[np.repeat(is_reported, len(calls.conditions.categories))].assign(low=low, high=high)
        for table, (low, high) in zip(by_range, all_bounds, strict=True)
    ]
    tables = {
        "phc": by_range[all_bounds.index(calls.thresholds.bounds)],
        "phc_ranges": pd.concat(stacked, ignore_index=True),
    }
    if calls.samples is not None and len(samples := calls.samples.categories):
        top_pairs = np.argsort(-n_hybrid, kind="stable")[: min(is_reported.sum(), MAX_ROWS // len(samples))]
        pairs = [calls.pairs[index] for index in np.sort(top_pairs)]
        groups, group_conditions = _assign_sample_groups(calls)
        counts = calls.fates.count_transitions(
            pairs, np.where(groups < len(samples), groups, -1), len(samples), [calls.thresholds.bounds]
        )
        by_sample = {"condition": calls.conditions.categories[group_conditions[: len(samples)]], "sample": samples}
        tables["phc_samples"] = _build_table(calls, pairs, by_sample, counts, 0, counts.n_cells, np.zeros(2))
    return tables


def _assign_sample_groups(calls: Calls) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's group and each group's condition.

    The groups are the samples, followed by one for each condition's cells that have no sample.
    """
    conditions, n_samples = calls.conditions.codes, 0 if calls.samples is None else len(calls.samples.categories)
    groups = np.where(conditions < 0, -1, conditions.astype(np.intp) + n_samples)
    group_conditions = np.append(np.zeros(n_samples, np.intp), np.arange(len(calls.conditions.categories)))
    if calls.samples is not None:
        groups = np.where(calls.samples.codes < 0, groups, calls.samples.codes)
        group_conditions[groups[groups >= 0]] = conditions[groups >= 0]
    return groups, group_conditions


def _build_tables_by_range(calls: Calls, pairs: Sequence[Pair], ranges: Sequence[Bounds]) -> list[pd.DataFrame]:
    conditions = calls.conditions.categories
    check_phc_table_size(len(pairs), len(conditions))
    counts = calls.fates.count_transitions(pairs, calls.conditions.codes, len(conditions), ranges)
    trials = _compute_effective_trials(calls, pairs, ranges, counts)
    margins = compute_model_margins(calls, pairs, ranges, counts.n_cells)
    return [
        _build_table(calls, pairs, {"condition": conditions}, counts, index, trials[index], margins[index])
        for index in range(len(ranges))
    ]


def _compute_effective_trials(
    calls: Calls, pairs: Sequence[Pair], ranges: Sequence[Bounds], pooled: TransitionCounts
) -> np.ndarray:
    """Return effective cell counts as ranges × pairs × conditions, reduced for variation between samples.

    Only a pair with hybrids can vary between samples, so only those pairs are counted by sample.
    """
    trials = np.tile(pooled.n_cells.astype(float), (len(ranges), 1, 1))
    if calls.samples is None:
        return trials
    groups, group_conditions = _assign_sample_groups(calls)
    pairs_with_hybrids = np.flatnonzero(pooled.n_hybrid.any(axis=(0, 2)))
    n_batches = len(pairs_with_hybrids) * len(group_conditions) // _COUNTS_PER_BATCH + 1
    for pair_indices in np.array_split(pairs_with_hybrids, n_batches):
        counts = calls.fates.count_transitions(
            [pairs[index] for index in pair_indices.tolist()], groups, len(group_conditions), ranges
        )
        for range_index, condition in np.ndindex(len(ranges), trials.shape[2]):
            in_condition = group_conditions == condition
            trials[range_index, pair_indices, condition] = compute_effective_trials(
                counts.n_hybrid[range_index][:, in_condition], counts.n_cells[:, in_condition]
            )
    return trials


def is_mostly_unknown(phc: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows of pairs whose transition holds more unknown cells than counted ones.

    The counted cells of such a pair are probably the undetected remainder of a novel population. Conditions are pooled.
    A population may be confined to some conditions, so a pair is also masked if most of its hybrids are in those.
    """
    if "n_unknown" not in phc:
        return np.zeros(len(phc), bool)
    excess_unknown = phc["n_unknown"] - phc["n_cells"]
    excess_hybrids = phc["n_hybrid"] * np.where(excess_unknown > 0, 1, -1)
    return (_sum_by_pair(phc, excess_unknown) > 0) | (_sum_by_pair(phc, excess_hybrids) > 0)


def is_headline_candidate(phc: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows of pairs that may lead a summary: those that are separable and not mostly unknown."""
    return _is_separable(phc) & ~is_mostly_unknown(phc)


def _sum_by_pair(phc: pd.DataFrame, values: pd.Series) -> np.ndarray:
    """Return, for each row of `phc`, the sum of `values` over the rows of its pair."""
    return values.groupby([phc["type_a"], phc["type_b"]], observed=True).transform("sum").to_numpy()


def sort_by_hybrid_count(phc: pd.DataFrame) -> pd.DataFrame:
    """Sort `phc` by each pair's total hybrids, descending, headline candidates first. A pair's rows stay adjacent."""
    return phc.iloc[np.lexsort((-_sum_by_pair(phc, phc["n_hybrid"]), ~is_headline_candidate(phc)))]


def rank_pairs_by_hybrid_count(calls: Calls, phc: pd.DataFrame) -> list[Pair]:
    """Return the pairs in the order of `sort_by_hybrid_count`. `phc` must be the complete table of `calls`."""
    n_rows = len(calls.conditions.categories)
    return [calls.pairs[row // n_rows] for row in sort_by_hybrid_count(phc).index[::n_rows]]


def filter_headline_candidates(phc: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of headline candidates, or all rows if there are none, so that a figure is never empty."""
    return phc[is_candidate] if (is_candidate := is_headline_candidate(phc)).any() else phc


def _is_separable(phc: pd.DataFrame) -> np.ndarray:
    """Return the `separable` column. Format-1 tables do not have it, and count as separable."""
    return phc["separable"].to_numpy(bool) if "separable" in phc else np.ones(len(phc), bool)


def _build_table(
    calls: Calls,
    pairs: Sequence[Pair],
    groups: dict[str, pd.Index],
    counts: TransitionCounts,
    range_index: int,
    trials: np.ndarray,
    margins: np.ndarray,
) -> pd.DataFrame:
    (n_pairs, n_groups), sides = counts.n_cells.shape, unpack_pairs(pairs)
    separable = calls.boundaries[0].separable[tuple(sides)] if calls.boundaries else np.ones(n_pairs, bool)
    phc = divide_or_nan(counts.n_hybrid[range_index], counts.n_cells)
    low, high = compute_wilson_interval(phc * trials, trials)
    statistics = {
        "n_cells": counts.n_cells,
        "n_hybrid": counts.n_hybrid[range_index],
        "n_unknown": counts.n_unknown,
        "phc": phc,
        # Independent errors are added in quadrature, separately for each bound (Zou and Donner 2008).
        "ci_low": np.maximum(phc - np.hypot(np.maximum(phc - low, 0), margins[0]), 0),
        "ci_high": np.minimum(phc + np.hypot(np.maximum(high - phc, 0), margins[1]), 1),
        "separable": np.repeat(separable, n_groups),
        "n_doublet": counts.n_doublet,
    }
    if calls.mixed is not None:
        statistics |= {"n_mixed": counts.n_mixed, "mixed": divide_or_nan(counts.n_mixed, counts.n_cells)}
    type_a, type_b = np.array(calls.types, object)[np.repeat(sides, n_groups, axis=1)]
    return pd.DataFrame(
        {"type_a": type_a, "type_b": type_b}
        | {column: np.tile(values.to_numpy(object), n_pairs) for column, values in groups.items()}
        | {column: values.ravel() for column, values in statistics.items()},
        copy=False,
    )


def select_top_phc_pairs(phc: pd.DataFrame, max_pairs: int) -> pd.DataFrame:
    """Return up to `max_pairs` headline candidates with the conditions pooled, in descending order of Phc.

    Pairs are selected by their highest `ci_low`, so that one hybrid among two cells does not rank first.
    """
    aggregations = {"n_cells": "sum", "n_hybrid": "sum", "ci_low": "max"}
    candidates = phc[is_headline_candidate(phc)]
    pairs = candidates.groupby(["type_a", "type_b"], as_index=False, observed=True).agg(aggregations)
    pairs = pairs[pairs["n_hybrid"] > 0].nlargest(max_pairs, "ci_low")
    return pairs.assign(phc=pairs["n_hybrid"] / pairs["n_cells"]).sort_values("phc", ascending=False)
