"""The review list of an annotate layer: its groups with type names, and the marker evidence for each."""

from functools import cached_property

import numpy as np
import pandas as pd

from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import HYBRID, MAIN_LAYER, UNKNOWN
from cellplasticity.curation.evidence import compute_marker_evidence
from cellplasticity.curation.ranking import NO_INDEX, ReviewGroup, build_review_groups
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, NotFoundError
from cellplasticity.plasticity.annotation import Annotation

COLUMNS = (
    "group",
    "kind",
    "label",
    "best",
    "second",
    "suggested",
    "n_cells",
    "p_label",
    "p_best",
    "p_second",
    "fit",
    "doubt",
)


class Review:
    """The review groups of `layer`. `data` must be the dataset with the columns and matrix that the layer read."""

    def __init__(self, layer: Layer, data: Dataset) -> None:
        self.layer, self.data = layer.require_annotator(MAIN_LAYER), data
        self.types, self.label_key = Annotation(layer).types, Annotation(layer).label_key
        self.labels = data.get_labels(self.label_key) if self.label_key else pd.Categorical([None] * data.n_cells)
        self._probabilities = np.asarray(layer.array("probabilities"))
        self._label_to_type = pd.Index(self.types).get_indexer(self.labels.categories)
        self.groups = build_review_groups(
            self._probabilities,
            self.labels.codes,
            self._label_to_type,
            (layer.column("hybrid") == HYBRID).to_numpy(),
            (layer.column("pred") == UNKNOWN).to_numpy(),
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per group, most severe first. The probabilities and `fit` are means over the group's cells."""
        fit = self.layer.column("fit").to_numpy()
        rows = [self._build_row(group_index, group, fit) for group_index, group in enumerate(self.groups)]
        return pd.DataFrame(rows, columns=COLUMNS)

    def _build_row(self, group_index: int, group: ReviewGroup, fit: np.ndarray) -> tuple[object, ...]:
        means = np.append(self._probabilities[group.rows].mean(axis=0), np.nan)
        names = [*self.types, None]
        label = None if group.label == NO_INDEX else self.labels.categories[group.label]
        suggested = UNKNOWN if group.kind == "unknown" else names[group.best]
        type_names = (label, names[group.best], names[group.second], suggested)
        evidence = (
            *means[[self._get_label_column(group), group.best, group.second]],
            fit[group.rows].mean(),
            group.doubt,
        )
        return group_index, group.kind, *type_names, len(group.rows), *map(float, evidence)

    def _get_label_column(self, group: ReviewGroup) -> int:
        return NO_INDEX if group.label == NO_INDEX else int(self._label_to_type[group.label])

    def list_cells(self) -> pd.DataFrame:
        """Return one row per flagged cell, in review order."""
        rows = np.concatenate([np.empty(0, int), *(group.rows for group in self.groups)])
        groups = self.table.loc[self.table.index.repeat(self.table["n_cells"].astype(int)), list(COLUMNS[:6])]
        return pd.DataFrame({"cell": self.data.cell_names[rows], "row": rows}).join(groups.reset_index(drop=True))

    def compute_markers(self, group_index: int) -> tuple[list[str], pd.DataFrame]:
        """Return the group's two competing types, and the markers that distinguish their unflagged cells."""
        if not 0 <= group_index < len(self.groups):
            raise NotFoundError(f"There is no group {group_index}. The list has {len(self.groups)}.")
        group = self.groups[group_index]
        is_unflagged = np.isfinite(self._probabilities[:, 0])
        for flagged_group in self.groups:
            is_unflagged[flagged_group.rows] = False
        best = self._probabilities.argmax(axis=1)
        candidates = (self._get_label_column(group), group.second)
        competing_type = next((index for index in candidates if index not in (NO_INDEX, group.best)), NO_INDEX)
        if competing_type == NO_INDEX:
            rows_by_type = {"these cells": group.rows}
        else:
            rows_by_type = {self.types[competing_type]: np.flatnonzero(is_unflagged & (best == competing_type))}
        rows_by_type[self.types[group.best]] = np.flatnonzero(is_unflagged & (best == group.best))
        if empty_types := [name for name, rows in rows_by_type.items() if not len(rows)]:
            raise InputError(f"No cell here is clearly {empty_types[0]}, so there is nothing to compare these with.")
        return list(rows_by_type), compute_marker_evidence(self.data, group.rows, rows_by_type)
