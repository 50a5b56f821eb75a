"""What a comparison across datasets reads from each: its annotate layers' tables, terms, depths and cell hashes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.curation.terms import find_layer_terms
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.engine.collection import DatasetFile
from cellplasticity.engine.workspace import Workspace
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity_plugin.portal.cross_study.cell_overlap import CellHashes


class CellType(NamedTuple):
    label: str
    term_id: str | None = None
    term_name: str | None = None


@dataclass(frozen=True, eq=False)
class StudyAnnotation:
    """One annotate layer, at its finest `level` of labels (None) or at a coarser one."""

    entry: LayerEntry
    level: str | None
    types: list[CellType]
    # The rows of the layer's comparison that contrast two conditions. A trend or an interaction has other units.
    contrasts: pd.DataFrame
    phc: pd.DataFrame
    # The median counts per cell, by condition and predicted type. None unless a reference scored counts.
    depths: pd.Series | None
    # The fraction of the reference's expression whose genes the dataset has.
    gene_coverage: float


@dataclass(frozen=True, eq=False)
class Study:
    name: str
    # The main layer comes first, and each layer's finest level.
    annotations: list[StudyAnnotation]
    cell_hashes: CellHashes


def is_comparable(entry: LayerEntry) -> bool:
    """Return whether `entry` is an annotate layer that compares conditions or has an outside reference."""
    is_annotation = entry.annotator == MAIN_LAYER and entry.complete and not entry.is_replaced
    return is_annotation and ("comparison" in entry.table_names or entry.parameters.get("reference") is not None)


def read_study(dataset_file: DatasetFile, cell_hashes: CellHashes | None) -> Study:
    """Read the dataset's current layers. Unless `cell_hashes` are given, this takes a pass over the matrix."""
    workspace = Workspace.open(dataset_file.location)
    entries = [entry for entry in workspace.repository.get_entries().values() if is_comparable(entry)]
    annotations = [
        annotation
        for entry in sorted(entries, key=lambda entry: entry.name != MAIN_LAYER)
        if not entry.stale
        for annotation in _read_annotations(workspace, entry, workspace.repository.load_layer(entry.name))
    ]
    return Study(dataset_file.name, annotations, cell_hashes or CellHashes.from_dataset(workspace.data))


def _read_annotations(workspace: Workspace, entry: LayerEntry, layer: Layer) -> Iterator[StudyAnnotation]:
    annotation, terms = Annotation(layer), find_layer_terms(workspace, layer)
    has_depths = entry.parameters.get("reference") is not None and layer.info.get("matrix_kind") == "counts"
    for level, labels in [(None, annotation.types), *annotation.levels.items()]:
        suffix = "" if level is None else f"_{level}"
        yield StudyAnnotation(
            entry=entry,
            level=level,
            types=[CellType(label, *terms.get(label, ()) if level is None else ()) for label in dict.fromkeys(labels)],
            contrasts=_select_contrasts(layer.tables, f"comparison{suffix}"),
            phc=layer.table(f"phc{suffix}"),
            depths=_compute_depths(annotation, workspace.get_dataset(layer), level) if has_depths else None,
            gene_coverage=1 - layer.info.get("coverage", {}).get("share_missing", 0),
        )


def _select_contrasts(tables: Mapping[str, pd.DataFrame], name: str) -> pd.DataFrame:
    if name not in tables:
        return pd.DataFrame(columns=["type_a", "type_b", "condition", "control"])
    table = tables[name]
    return table[table.groupby(["condition", "control"], observed=True)["phc_control"].transform("count") > 0]


def _compute_depths(annotation: Annotation, data: Dataset, level: str | None) -> pd.Series:
    calls = annotation.get_calls(data).aggregate_to_level(level)
    return pd.Series(data.cell_totals, dtype=float).groupby([calls.conditions, calls.predicted], observed=True).median()
