"""Comparison and merging of several curators' labels.

`curator_labels` is a cells × curators frame, with missing values where a curator has not labelled a cell.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellplasticity.contract.names import UNKNOWN
from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity.errors import InputError


@dataclass(frozen=True)
class Disagreement:
    labels: dict[str, str]  # by curator
    rows: np.ndarray


def _encode_labels(curator_labels: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return (cells × curators codes, labels). All curators share the codes, and -1 means unlabelled."""
    columns = [pd.Categorical(curator_labels[curator]) for curator in curator_labels]
    labels = pd.Index(sorted({label for column in columns for label in column.categories}), dtype=object)
    return np.column_stack([column.set_categories(labels).codes for column in columns]), labels.to_numpy()


def _get_first_decisions(codes: np.ndarray) -> np.ndarray:
    return codes[np.arange(len(codes)), (codes >= 0).argmax(axis=1)]


def _find_disputed_cells(codes: np.ndarray) -> np.ndarray:
    return ((codes >= 0) & (codes != _get_first_decisions(codes)[:, None])).any(axis=1)


def _find_majority_codes(codes: np.ndarray) -> np.ndarray:
    """Return each cell's code that has more than half of the votes cast, or -1."""
    is_decided = codes >= 0
    votes = (codes[:, :, None] == codes[:, None, :]).sum(axis=2) * is_decided
    leading_codes = codes[np.arange(len(codes)), votes.argmax(axis=1)]
    return np.where(2 * votes.max(axis=1) > is_decided.sum(axis=1), leading_codes, -1)


def find_disagreements(curator_labels: pd.DataFrame) -> list[Disagreement]:
    """Group the disputed cells by their combination of labels, largest group first."""
    codes, labels = _encode_labels(curator_labels)
    disputed_rows = np.flatnonzero(_find_disputed_cells(codes))
    groups = [
        Disagreement(
            {curator: labels[code] for curator, code in zip(curator_labels, codes[rows[0]], strict=True) if code >= 0},
            rows,
        )
        for rows in _group_identical_rows(codes, disputed_rows)
    ]
    return sorted(groups, key=lambda disagreement: -len(disagreement.rows))


def build_disagreement_tables(curator_labels: pd.DataFrame, cells: pd.Index) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the disagreements as (one row per group, one row per cell)."""
    groups = [disagreement.rows for disagreement in find_disagreements(curator_labels)]
    rows = np.concatenate([np.empty(0, int), *groups])
    by_group, by_cell = curator_labels.iloc[[group[0] for group in groups]].copy(), curator_labels.iloc[rows].copy()
    by_group.insert(0, "n_cells", list(map(len, groups)), allow_duplicates=True)
    by_cell.insert(0, "cell", cells[rows], allow_duplicates=True)
    return by_group, by_cell


def _group_identical_rows(codes: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    frame = pd.DataFrame(codes[rows])
    return [rows[indices] for indices in frame.groupby(list(frame)).indices.values()]


def merge_curator_labels(curator_labels: pd.DataFrame, rule: MergeRule = "refuse") -> pd.Categorical:
    """Return one label per cell, missing if no curator labelled it or if `rule` leaves its dispute unresolved."""
    codes, labels = _encode_labels(curator_labels)
    merged_codes, is_disputed = _get_first_decisions(codes), _find_disputed_cells(codes)
    if rule == "refuse" and is_disputed.any():
        raise InputError(
            f"The curators disagree about {is_disputed.sum():,} cells. Settle them in the Review tab, name one "
            "curator, or choose a rule to resolve them: majority, first, original or unknown."
        )
    if rule != "first":
        merged_codes[is_disputed] = _find_majority_codes(codes[is_disputed]) if rule == "majority" else -1
    merged = np.array([*labels, None], object)[merged_codes]
    if rule == "unknown":
        merged[is_disputed] = UNKNOWN
    return pd.Categorical(merged)


def find_agreed_cells(curator_labels: pd.DataFrame, curator: str | None) -> dict[str, np.ndarray]:
    """Return row indices by label, for cells that `curator` has not labelled and that the others do not dispute."""
    merged = pd.Series(merge_curator_labels(curator_labels, "original"))
    if curator in curator_labels:
        merged = merged[curator_labels[curator].isna()]
    return {str(label): cells.index.to_numpy() for label, cells in merged.groupby(merged, observed=True)}
