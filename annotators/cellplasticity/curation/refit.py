"""Retraining on curated labels: a curate layer that stores the labels, and an annotate layer that depends on it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.curated_labels import apply_curated_labels
from cellplasticity.analyses.curate import GROUP_NAMES_COLUMN, CurateInfo
from cellplasticity.contract import Progress, ignore_progress, scale_progress
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import MAIN_LAYER, format_column_name
from cellplasticity.curation.decisions import find_latest_decision, record_decision
from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity.curation.merging import merge_curator_labels
from cellplasticity.curation.novel_groups import fit_with_named_cells, label_novel_groups
from cellplasticity.dataset.cell_identity import make_unique_names
from cellplasticity.dataset.labels import to_labels
from cellplasticity.engine.relabelling import TYPE_SOURCE_KEYS
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.plasticity.annotation import Annotation

if TYPE_CHECKING:
    from cellplasticity.models.model import Model

LABELS_SUFFIX = "_labels"


def _iter_labels_layers(workspace: Workspace, key: str | None) -> Iterator[Layer[CurateInfo]]:
    """Yield the curate layer that has the column `key`, if any, then the one that it was applied to, and so on."""
    entries = [entry for entry in workspace.repository.get_entries().values() if entry.annotator == "curate"]
    while entry := next((entry for entry in entries if key in entry.columns.values()), None):
        entries = [other for other in entries if other is not entry]
        yield (layer := workspace.repository.load_layer(entry.name))
        key = layer.info["label_key"]


def _has_group_names(labels_layer: Layer) -> bool:
    return labels_layer.parameters.get("column") == GROUP_NAMES_COLUMN


def find_original_label_key(workspace: Workspace, baseline: Layer | None, column: str) -> str | None:
    """Return the column that labels the cells left undecided in the curators' `column`.

    That is the label column of `baseline`, or else its predictions. An earlier refit from `column` is looked through,
    since `column` still has its decisions. Any other corrections, as in a finished file, count as original.
    """
    if baseline is None:
        return workspace.data.resolve_label_key()
    key = Annotation(baseline).label_key
    labels_layer = next(_iter_labels_layers(workspace, key), None)
    # Earlier releases did not record the column of a refit.
    if (
        labels_layer
        and labels_layer.name.endswith(LABELS_SUFFIX)
        and labels_layer.parameters["column"] in (column, None)
    ):
        key = labels_layer.info["label_key"]
        return key and workspace.data.find_curated_key(key)
    return workspace.data.find_curated_key(key) if key else baseline.columns["pred"]


def find_reviewed_layer(workspace: Workspace, column: str) -> Layer | None:
    """Return the annotate layer on which the curators' `column` was last reviewed or refitted, or the default one."""
    entries = workspace.repository.get_entries(include_replaced=True)
    names = [MAIN_LAYER]
    if (decision := find_latest_decision(workspace, column)) is not None:
        names[:0] = [*(name for name, entry in entries.items() if entry.id == decision["layer_id"]), decision["layer"]]
    current_names = (name for name in names if name in entries and entries[name].stale != "dataset")
    name = next((name for name in current_names if entries[name].annotator == MAIN_LAYER), None)
    return workspace.repository.load_layer(name) if name else None


def find_reviewed_label_key(workspace: Workspace, column: str) -> str | None:
    """Return the `find_original_label_key` of the last review of `column`, even if its layer is gone or out of date."""
    if (decision := find_latest_decision(workspace, column)) is not None and "label_key" in decision:
        return workspace.data.find_curated_key(decision["label_key"])
    return find_original_label_key(workspace, find_reviewed_layer(workspace, column), column)


@dataclass(frozen=True)
class Refit:
    """A request to retrain on `curator_labels`, read from each curator's `column`, with `baseline`'s other settings."""

    workspace: Workspace
    curator_labels: pd.DataFrame
    column: str
    rule: MergeRule = "refuse"
    baseline: Layer | None = None
    name: str = "refit"
    overwrite: bool = False
    user: str | None = None
    admin: bool = True

    @classmethod
    def from_group_names(cls, workspace: Workspace, baseline: Layer, names: Mapping[str, str]) -> Self:
        """Return the request that makes a type of each of `baseline`'s novel groups in `names`."""
        return cls(workspace, label_novel_groups(baseline, names), GROUP_NAMES_COLUMN, baseline=baseline)

    @cached_property
    def merged_labels(self) -> pd.Categorical:
        return merge_curator_labels(self.curator_labels, self.rule)

    @property
    def labels_layer_name(self) -> str:
        return self.name + LABELS_SUFFIX

    @cached_property
    def _base_label_key(self) -> str | None:
        """The column that labels the cells without a curator's label.

        When groups are named, these are the labels that the baseline was trained on, or else its predictions.
        """
        if self.baseline is None or self.column != GROUP_NAMES_COLUMN:
            return find_original_label_key(self.workspace, self.baseline, self.column)
        key = Annotation(self.baseline).label_key
        is_trained_on_key = self.baseline.info["source"] == "labels" or any(_iter_labels_layers(self.workspace, key))
        return key if is_trained_on_key else self.baseline.columns["pred"]

    @cached_property
    def _labels(self) -> pd.Categorical:
        base_labels = read_original_labels(self.workspace, self._base_label_key)
        return apply_curated_labels(self.merged_labels, base_labels)

    def _build_curate_values(self) -> dict[str, object]:
        return {
            "labels": pd.DataFrame(
                {self.column: self.merged_labels}, make_unique_names(self.workspace.data.cell_names)
            ),
            "column": self.column,
            "label_key": self._base_label_key,
            "name": self.labels_layer_name,
            "overwrite": self.overwrite,
        }

    def _build_annotate_values(self) -> dict[str, Any]:
        excluded_keys = (*TYPE_SOURCE_KEYS, "pairs")
        inherited_values = self.workspace.restore_values(self.baseline, excluded_keys) if self.baseline else {}
        if keys := inherited_values.get("broad_keys"):
            inherited_values["broad_keys"] = list(filter(self._is_level_inherited, keys)) or None
        overrides = {
            "label_key": format_column_name(self.labels_layer_name, ""),
            "name": self.name,
            "overwrite": self.overwrite,
        }
        return inherited_values | overrides

    def _is_level_inherited(self, key: str) -> bool:
        """Return whether to keep the coarser level `key`. With named groups, it may be absent or split a type."""
        entries = self.workspace.repository.get_entries().values()
        # A level from ontology terms groups the labels as they were before the corrections.
        if any(entry.annotator == "ontology" and key in entry.columns.values() for entry in entries):
            return False
        base_layers = _iter_labels_layers(self.workspace, self._base_label_key)
        if self.column != GROUP_NAMES_COLUMN and not any(map(_has_group_names, base_layers)):
            return True
        with suppress(InputError):
            from cellplasticity.analyses.annotate.training import build_label_hierarchy  # imports the models

            return bool(build_label_hierarchy(self.workspace.data, to_labels(pd.Series(self._labels)), [key]))
        return False

    def validate(self) -> None:
        """Raise any InputError that either step would raise, before the labels layer is stored."""
        self.workspace.plan_request("curate", self._build_curate_values(), user=self.user, admin=self.admin)
        preview = self.workspace.with_data(self.workspace.data.with_columns({"curated labels": self._labels}))
        values = self._build_annotate_values() | {"label_key": "curated labels"}
        # A repeated request may reuse the existing layer, but the preview's label column makes it look different.
        existing_entry = self.workspace.repository.get_entries().get(self.name)
        is_repeat = bool(
            existing_entry
            and existing_entry.owner == self.user
            and self.labels_layer_name in existing_entry.dependencies
        )
        preview.plan_request(
            "annotate", values | {"overwrite": self.overwrite or is_repeat}, user=self.user, admin=self.admin
        )

    def _fit_beyond_control(self, parameters: Any, progress: Progress) -> Model | None:
        """Return a model if some named group, of this refit or an earlier one, is missing from the control."""
        labels_layers = list(filter(_has_group_names, _iter_labels_layers(self.workspace, parameters.label_key)))
        if not (self.baseline and labels_layers):
            return None
        is_named = np.any([layer.column("reviewed") == "reviewed" for layer in labels_layers], axis=0)
        data = self.workspace.data.with_columns({parameters.label_key: self._labels})
        return fit_with_named_cells(data, parameters, is_named, self.baseline.column("pred"), progress)

    def run(
        self, progress: Progress = ignore_progress, on_stored: Callable[[Layer], None] = lambda layer: None
    ) -> Layer:
        """Store the labels layer, train the annotate layer, log the decision, and return the annotate layer."""
        workspace = self.workspace
        workspace.run_request(
            workspace.plan_request("curate", self._build_curate_values(), user=self.user, admin=self.admin)
        )
        values = self._build_annotate_values()
        request = workspace.plan_request("annotate", values, user=self.user, admin=self.admin)
        if model := self._fit_beyond_control(request.parameters, scale_progress(progress, 0, 0.6)):
            # A fitted model already has its gene sets, and annotate rejects them beside one.
            values |= {"reference": model, "gene_sets": None}
            request = workspace.plan_request("annotate", values, user=self.user, admin=self.admin)
            progress = scale_progress(progress, 0.6, 1)
        layer = workspace.run_request(request, progress=progress, on_stored=on_stored)
        # Curator names go only into the decision log, because layers are exported to published files.
        decision_fields = {
            "column": self.column,
            "label_key": self._base_label_key,
            "file": ", ".join(self.curator_labels),
            "reason": f"disagreements: {self.rule}",
        }
        if self.column == GROUP_NAMES_COLUMN:
            decision_fields |= {"label": ", ".join(self.merged_labels.categories), "reason": "named novel groups"}
        rows = np.flatnonzero(~self.merged_labels.isna())
        record_decision(workspace, self.user, "refit", rows, layer=layer.name, layer_id=layer.id, **decision_fields)
        return layer


def read_original_labels(workspace: Workspace, key: str | None) -> pd.Categorical | None:
    """Return the labels in the column `key` of the dataset or of a layer, or None if `key` is None."""
    if key is None:
        return None
    data = workspace.data
    for entry in workspace.repository.get_entries().values():
        if key in entry.columns.values():
            data = data.with_columns({key: workspace.repository.load_current_layer(entry.name).values[key]})
    return data.get_labels(key)
