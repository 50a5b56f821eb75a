"""Calls after some cells have received new probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.kernels import compute_total_variation


def compute_shift(before: Calls, after: Calls) -> np.ndarray:
    """Return each cell's total variation distance between its probabilities in `before` and `after`."""
    return compute_total_variation(before.fates.probabilities, after.fates.probabilities)


def replace_probabilities(calls: Calls, rows: np.ndarray, rescored: np.ndarray) -> Calls:
    """Return `calls` with the probabilities of `rows` replaced by `rescored`. All other rows are bit-identical."""
    probabilities, rescored = calls.probabilities.copy(), np.ascontiguousarray(rescored, np.float32)
    # Assigning each row as one opaque element is several times faster in numpy.
    row_dtype = np.dtype((np.void, probabilities[0].nbytes))
    probabilities.view(row_dtype)[rows, 0] = rescored.view(row_dtype)[:, 0]
    return calls.with_probabilities(probabilities)


@dataclass(frozen=True)
class Rescoring:
    """The calls `before`, and new `probabilities` for the cells at the ascending `rows`."""

    before: Calls
    rows: np.ndarray
    probabilities: np.ndarray

    @cached_property
    def _changed_before(self) -> Calls:
        return self.before.take(self.rows)

    @cached_property
    def changed(self) -> Calls:
        """The new calls of the cells at `rows`."""
        return self._changed_before.with_probabilities(self.probabilities)

    @cached_property
    def after(self) -> Calls:
        """The new calls of all cells. Per-cell results are computed for `rows` only, and otherwise copied."""
        before, changed = self.before, self.changed
        after = replace_probabilities(before, self.rows, self.probabilities)
        vars(after)["predicted_codes"] = self._replace_rows(before.predicted_codes, changed.predicted_codes)
        first, second = map(self._replace_rows, before.fates.top_two_types, changed.fates.top_two_types, strict=True)
        after.fates.top_two_types = first, second
        # With the authors' scaling, a cell's bias depends on other cells.
        if not before.thresholds.authors_scaling:
            after.fates.is_hybrid = self._replace_rows(before.fates.is_hybrid, changed.fates.is_hybrid)
        return after

    @cached_property
    def shifts(self) -> np.ndarray:
        """Each cell's total variation distance between its probabilities before and after, or NaN if it has none."""
        shifts = np.where(self.before.fates.is_scored, np.float32(0), np.float32(np.nan))
        return self._replace_rows(shifts, compute_shift(self._changed_before, self.changed))

    def select_cells(self, rows: np.ndarray) -> Rescoring:
        """Return the same change among the cells at the ascending `rows`, which must include those changed."""
        # Unscored cells count towards no measure.
        if np.count_nonzero((is_scored := self.before.fates.is_scored)[rows]) == np.count_nonzero(is_scored):
            return self
        return Rescoring(self.before.take(rows), np.searchsorted(rows, self.rows), self.probabilities)

    def _replace_rows(self, values: np.ndarray, new_values: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[self.rows] = new_values
        return values
