"""The cells that test one term of the design: their sides, replicates and strata."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.dataset.design import Design
from cellplasticity.dataset.term_model import build_term_model
from cellplasticity.dataset.terms import Term
from cellplasticity.errors import InputError
from cellplasticity.models.reference import sample_rows_by_content
from cellplasticity.numerics.groups import count_combinations
from cellplasticity.numerics.linear_model import UntestableError
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.depth_matching import MAX_CELLS_PER_SIDE, subsample_rows
from cellplasticity.plasticity.rate_difference import RateModel

# A model does not learn a type from fewer cells.
MIN_TYPE_CELLS = 2


class Side(NamedTuple):
    """One condition of a term, or the lower or higher half of a trend. `mask` covers the whole dataset."""

    name: str
    # 1 if the term adds this side, and −1 if it subtracts it.
    sign: int
    mask: np.ndarray


@dataclass(frozen=True)
class TermCells:
    """The compared cells. `rows` are ascending dataset rows, and the other arrays have an entry for each."""

    term: Term
    sides: list[Side]
    rows: np.ndarray
    # The index in `sides`, or −1 at the middle value of a trend.
    side_codes: np.ndarray
    # The groups that are matched in depth: the conditions, or up to five ranges of a trend.
    depth_groups: pd.Categorical
    is_subsampled: bool
    rate_model: RateModel
    # The row of `rate_model`'s matrix. Without replicates, each side is one row.
    replicate_codes: np.ndarray
    has_replicates: bool
    paired: bool

    @property
    def signs(self) -> np.ndarray:
        return np.array([*(side.sign for side in self.sides), 0])[self.side_codes]


def select_term_cells(design: Design, term: Term, calls: Calls, has_matrix: bool) -> TermCells:
    """Return the cells of `term`. Nothing here depends on which side is the control."""
    sides, depth_groups = _split_trend(design, term) if term.kind == "trend" else _split_conditions(design, term)
    is_eligible = calls.fates.is_scored & design.is_complete & (depth_groups.codes >= 0)
    for side in sides:
        if not (is_eligible & side.mask).any():
            raise InputError(
                f"The condition {side.name!r} has no cell that can be compared: all are empty or lack a sample."
            )
    if has_matrix:
        codes = np.where(is_eligible, depth_groups.codes, -1).astype(np.intp)
        rows = sample_rows_by_content(design.data, codes, 2 * MAX_CELLS_PER_SIDE)
    else:
        group_masks = (is_eligible & (depth_groups == name) for name in depth_groups.categories)
        rows = np.sort(np.concatenate([subsample_rows(calls, mask) for mask in group_masks]))
    side_codes = np.select([side.mask[rows] for side in sides], list(range(len(sides))), -1)

    is_compared = np.bincount(rows, minlength=len(is_eligible)) > 0
    model = build_term_model(design, term, is_compared)
    rate_model, replicate_codes = None, np.zeros(len(rows), np.intp)
    if model is not None:
        with suppress(UntestableError):
            rate_model = RateModel(model.build_matrix(), pd.factorize(model.units)[0] if model.paired else None)
            replicate_codes = model.cell_codes[rows]
    if rate_model is None and design.is_plain:
        rate_model, replicate_codes = RateModel(np.array([[side.sign / 2] for side in sides])), side_codes
    return TermCells(
        term=term,
        sides=sides,
        rows=rows,
        side_codes=side_codes,
        depth_groups=depth_groups,
        is_subsampled=len(rows) < is_eligible.sum(),
        # A matrix with no information gives missing estimates.
        rate_model=rate_model or RateModel(np.zeros((1, 1))),
        replicate_codes=replicate_codes,
        has_replicates=model is not None or not design.is_plain,
        paired=model is not None and model.paired,
    )


def _split_conditions(design: Design, term: Term) -> tuple[list[Side], pd.Categorical]:
    names = design.condition.categories[design.condition.categories.isin(term.conditions)]
    sides = [Side(name, 1 if name in term.added else -1, np.asarray(design.condition == name)) for name in names]
    return sides, design.condition.set_categories(names)


def _split_trend(design: Design, term: Term) -> tuple[list[Side], pd.Categorical]:
    """Split the distinct values at their median, and again at their quartiles for `depth_groups`."""
    ranks = pd.Series(design.trend).where(design.is_complete).rank(method="dense").to_numpy()
    n_values = np.nanmax(ranks)
    offsets = ranks - (n_values + 1) / 2
    sides = [Side(term.control, -1, offsets < 0), Side(term.condition, 1, offsets > 0)]
    return sides, pd.Categorical(np.sign(offsets) * (1 + (np.abs(offsets) > n_values / 4)))


def _count_labels(cells: TermCells, labels: pd.Categorical) -> np.ndarray:
    """Return the numbers of cells as sides × categories of `labels`."""
    return count_combinations((cells.side_codes, labels.codes[cells.rows]), (len(cells.sides), len(labels.categories)))


def find_absent_types(cells: TermCells, labels: pd.Categorical | None) -> pd.DataFrame:
    """Return a row for each label and each side that lacks it, with the other sides' `n_cells`, largest first.

    There are none if the sides share no label, since they then do not use one vocabulary.
    """
    records = []
    if labels is not None and (has_type := (counts := _count_labels(cells, labels)) >= MIN_TYPE_CELLS).all(0).any():
        records = [
            (labels.categories[code], cells.sides[side].name, counts[:, code].sum() - counts[side, code])
            for side, code in np.argwhere(~has_type & has_type.any(axis=0))
        ]
    table = pd.DataFrame(records, columns=["type", "absent_from", "n_cells"]).astype({"n_cells": int})
    return table.sort_values("n_cells", ascending=False, kind="stable")


def get_shared_label_codes(cells: TermCells, labels: pd.Categorical | None) -> np.ndarray | None:
    """Return each cell's label code or -1, or None if the sides share no label or most cells of a side have none."""
    if labels is None or not _find_shared_labels(cells, labels).any():
        return None
    codes = labels.codes[cells.rows].astype(np.intp)
    labelled_shares = ((codes[cells.side_codes == index] >= 0).mean() for index in range(len(cells.sides)))
    return codes if min(labelled_shares) >= 0.5 else None


def _find_shared_labels(cells: TermCells, labels: pd.Categorical) -> np.ndarray:
    return (_count_labels(cells, labels) >= MIN_TYPE_CELLS).all(axis=0)


def build_label_strata(
    cells: TermCells, labels: pd.Categorical | None, predicted: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return (each cell's label code, the mask of cells whose label every side has or that are unlabelled).

    An unlabelled cell gets the most frequent label of its `predicted` type. The codes are None where
    `get_shared_label_codes` is.
    """
    if labels is None or not (is_shared := _find_shared_labels(cells, labels)).any():
        return None, np.ones(len(cells.rows), bool)
    is_comparable = np.append(is_shared, True)[labels.codes[cells.rows]]
    if (codes := get_shared_label_codes(cells, labels)) is None:
        return None, is_comparable
    counts = count_combinations((predicted, np.where(is_comparable, codes, -1)), (predicted.max() + 1, len(is_shared)))
    majority_labels = np.where(counts.any(axis=1), counts.argmax(axis=1), len(is_shared))
    return np.where(codes >= 0, codes, majority_labels[predicted]), is_comparable
