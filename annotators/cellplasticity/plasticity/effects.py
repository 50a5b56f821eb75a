"""The effects of a perturbation on Phc and on the predicted types."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.numerics.stats import divide_or_nan
from cellplasticity.plasticity.calls import Calls, Pair
from cellplasticity.plasticity.fates import COUNTED, unpack_pairs
from cellplasticity.plasticity.rescored_calls import Rescoring
from cellplasticity.plasticity.verdicts import Verdict, add_verdict_columns

PHC, PROPORTION, SHIFT = "phc", "proportion", "shift"
_MAX_PAIRS = 66
# Well above the rounding error of a float32 sum of probabilities.
_ROUNDING_MARGIN = 1e-3


@dataclass(frozen=True)
class Measures:
    """The measured quantities, each for every condition: Phc of `pairs`, each type's proportion, and the mean shift."""

    pairs: list[Pair]

    def compute_sums(self, calls: Calls, shifts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the (numerators, cell counts) of the measures in `calls`, whose cells have moved by `shifts`."""
        conditions, n_conditions = calls.conditions.codes, len(calls.conditions.categories)
        counts = calls.fates.count_transitions(self.pairs, conditions, n_conditions, [calls.thresholds.bounds])
        shifts = np.zeros(0) if shifts is None else shifts
        rows = np.flatnonzero(shifts > 0)
        shift_sums = np.bincount(conditions[rows].astype(np.intp) + 1, shifts[rows], n_conditions + 1)[1:]
        return _stack_sums(counts.n_hybrid[0], counts.n_cells, calls.composition, shift_sums)

    def build_cell_terms(self, calls: Calls) -> sparse.coo_matrix:
        """Return what each cell adds to the counts of `compute_sums`, as cells × (terms × conditions).

        In order, the terms are: a hybrid of each pair, an additional entry of each pair and each dominant type (see
        `TransitionEntries`), and each category of `calls.predicted`.
        """
        n_pairs, n_types, n_conditions = len(self.pairs), len(calls.types), len(calls.conditions.categories)
        entries = calls.fates.find_entries(self.pairs, calls.thresholds.bounds)
        conditions, predicted = calls.conditions.codes, calls.predicted.codes
        is_counted = (calls.excluded == COUNTED) & (conditions >= 0)
        hybrid_entries = np.flatnonzero(calls.thresholds.is_hybrid(entries.bias) & is_counted[entries.rows])
        additional_entries = np.flatnonzero(entries.is_additional & is_counted[entries.rows])
        dominant_rows = np.flatnonzero(is_counted & (entries.dominant_types >= 0))
        predicted_rows = np.flatnonzero((predicted >= 0) & (conditions >= 0))
        parts = [
            (entries.rows[hybrid_entries], entries.pair_indices[hybrid_entries]),
            (entries.rows[additional_entries], entries.pair_indices[additional_entries] + n_pairs),
            (dominant_rows, entries.dominant_types[dominant_rows] + 2 * n_pairs),
            (predicted_rows, predicted[predicted_rows] + np.int32(2 * n_pairs + n_types)),
        ]
        rows, terms = (np.concatenate(arrays, dtype=np.int32) for arrays in zip(*parts, strict=True))
        shape = len(conditions), (2 * (n_pairs + n_types) + 1) * n_conditions
        columns = terms * n_conditions + conditions.take(rows)
        return sparse.coo_matrix((np.ones(len(rows), np.int32), (rows, columns)), shape)

    def convert_totals(self, totals: np.ndarray, shift_sums: np.ndarray, n_types: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `compute_sums`, given the column sums of `build_cell_terms` as `totals`."""
        n_hybrid, n_additional, n_dominant, n_predicted = np.split(
            totals.reshape(-1, len(shift_sums)), np.cumsum([len(self.pairs), len(self.pairs), n_types])
        )
        n_on_transition = n_additional + n_dominant[unpack_pairs(self.pairs)].sum(axis=0)
        return _stack_sums(n_hybrid, n_on_transition, n_predicted, shift_sums)

    def build_index_table(self, calls: Calls) -> pd.DataFrame:
        """Return the measure, types and condition of each entry of `compute_sums`."""
        rows = [(PHC, *pair) for pair in calls.get_pair_names(self.pairs)]
        rows += [*((PROPORTION, name, "") for name in calls.types), (SHIFT, "", "")]
        table = pd.DataFrame(rows, columns=["measure", "type_a", "type_b"])
        return table.merge(pd.DataFrame({"condition": calls.conditions.categories}), how="cross")


def _stack_sums(
    n_hybrid: np.ndarray, n_on_transition: np.ndarray, composition: np.ndarray, shift_sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the measures' (numerators, cell counts). The last axis of each argument is the condition."""
    n_cells = np.vstack([n_on_transition, np.tile(composition.sum(axis=0), (len(composition), 1))])
    return np.vstack([n_hybrid, composition[:-1], shift_sums], dtype=float).ravel(), n_cells.ravel()


def compute_safe_shifts(calls: Calls) -> np.ndarray:
    """Return, for each cell, the shift below which its row of `Measures.build_cell_terms` cannot change.

    The most probable type then keeps so much that the cell is no hybrid, and is on that type's transitions only.
    """
    (low, high), transition = calls.thresholds.bounds, calls.thresholds.transition
    return calls.probabilities.max(axis=1) - max(high, 1 - low, transition, 1 - transition) - _ROUNDING_MARGIN


def choose_measures(before: Calls, after: Calls) -> Measures:
    """Use the baseline's requested pairs or, without any, the pairs with most hybrids before and after."""
    if before.requested_pairs:
        return Measures(before.requested_pairs)
    n_types = len(before.types)
    codes_by_state = [calls.fates.hybrid_pair_codes for calls in (before, after)]
    pair_codes, counts = np.unique(np.concatenate(codes_by_state), return_counts=True)
    return Measures(
        [divmod(int(code), n_types) for code in pair_codes[np.argsort(-counts, kind="stable")][:_MAX_PAIRS]]
    )


def build_effects_table(measures: Measures, rescoring: Rescoring) -> pd.DataFrame:
    """Return the `effects` table of the targeted cells.

    Its index is the position in `measures.compute_sums`. The columns for random gene sets are NaN.
    """
    sum_before, n_before = measures.compute_sums(rescoring.before)
    sum_after, n_after = measures.compute_sums(rescoring.after, rescoring.shifts)
    table = measures.build_index_table(rescoring.before).assign(
        n_cells=n_before,
        count_before=sum_before,
        count_after=sum_after,
        before=divide_or_nan(sum_before, n_before),
        after=divide_or_nan(sum_after, n_after),
    )
    table.loc[table["measure"] == SHIFT, ["count_before", "count_after"]] = np.nan
    table["difference"] = table["after"] - table["before"]
    table[["random_low", "random_high", "p_value", "p_adjusted"]] = np.nan
    return add_verdict_columns(table, [Verdict.NOT_TESTED] * len(table))[n_before + n_after > 0]


def build_composition_table(rescoring: Rescoring) -> pd.DataFrame:
    """Return the counts and proportions of the targeted cells' predicted types, including "unknown"."""
    before, after = rescoring.before, rescoring.after
    rows = pd.MultiIndex.from_product([before.conditions.categories, before.predicted.categories])
    counts = {"n_before": before.composition.T.ravel(), "n_after": after.composition.T.ravel()}
    table = pd.DataFrame(counts, rows).reset_index(names=["condition", "type"])
    total = table.groupby("condition")["n_before"].transform("sum")
    return table.assign(before=table["n_before"] / total, after=table["n_after"] / total)[total > 0]
