"""The landing page's summary of one dataset, read from its HDF5 metadata and its annotate layer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import h5py

from cellplasticity.contract.layer import LayerEntry
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.dataset.shape_checks import count_rows
from cellplasticity.dataset.sources import translate_read_errors, validate_anndata
from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.orphaned_stores import consolidate_stores
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.hdf5 import open_hdf5
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.io.filesystem.remote_hdf5 import read_remote_hdf5
from cellplasticity.io.filesystem.store_directories import get_layer_overlay
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.phc import select_top_phc_pairs
from cellplasticity.storage.directory_store import DirectoryStore
from cellplasticity.storage.layer_file import DamagedLayerError
from cellplasticity.storage.layer_repository import collect_dependent_ids

MAX_PAIRS = 3
MAX_TITLE_LENGTH = 200
Status = Literal["reading", "not annotated", "annotated", "out of date", "unreadable"]


@dataclass
class DatasetSummary:
    status: Status = "reading"
    problem: str | None = None
    title: str | None = None
    n_cells: int | None = None
    n_genes: int | None = None
    label_key: str | None = None
    types: list[str] = field(default_factory=list)
    pairs: list[dict[Any, Any]] = field(default_factory=list)
    n_unknown: int = 0
    n_novel_groups: int = 0
    curators: list[str] = field(default_factory=list)
    # All stored layers, by name. They are not sent to clients.
    entries: dict[str, LayerEntry] = field(default_factory=dict)

    def omit_restricted(self, is_restricted: Callable[[LayerEntry], bool]) -> DatasetSummary:
        """Return the summary without what it took from layers for which `is_restricted`, or from their dependants."""
        restricted_ids = collect_dependent_ids(list(self.entries.values()), is_restricted)
        entries = {name: entry for name, entry in self.entries.items() if entry.id not in restricted_ids}
        if MAIN_LAYER in entries or MAIN_LAYER not in self.entries:
            return replace(self, entries=entries)
        header = DatasetSummary("not annotated", title=self.title, n_cells=self.n_cells, n_genes=self.n_genes)
        return replace(header, curators=self.curators, entries=entries)

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "entries"}


def read_summary(address: str) -> DatasetSummary:
    location = Location.from_address(address)
    try:
        summary = _read_header(location)
        _add_annotation_summary(summary, location)
    except InputError as error:
        return DatasetSummary("unreadable", redact_paths(str(error)))
    return summary


def _read_header(location: Location) -> DatasetSummary:
    def summarize_file(file: h5py.File) -> DatasetSummary:
        validate_anndata(file, location)
        title = file.get("uns/title")
        is_text = isinstance(title, h5py.Dataset) and title.shape == () and h5py.check_string_dtype(title.dtype)
        title_text = title.asstr(errors="replace")[()][:MAX_TITLE_LENGTH] if is_text else None
        n_cells, n_genes = count_rows(file["obs"]), count_rows(file["var"])
        return DatasetSummary("not annotated", title=title_text, n_cells=n_cells, n_genes=n_genes)

    with translate_read_errors(location.name):
        if location.is_remote:
            with (remote_file := location.remote_file).translate_errors():
                return read_remote_hdf5(location.address, remote_file.fetch_version().size or 0, summarize_file)
        with open_hdf5(location.address) as file:
            return summarize_file(file)


def _add_annotation_summary(summary: DatasetSummary, location: Location) -> None:
    consolidate_stores(location)
    store = DirectoryStore(get_layer_overlay(location).directories, lambda entry: True)
    summary.entries = dict(store.get_entries())
    entry = summary.entries.get(MAIN_LAYER)
    if entry is None or not entry.complete:
        return
    # Computed last, because the first fingerprint reads the whole file.
    is_unchanged = entry.provenance["fingerprint"] == location.compute_fingerprint() and not entry.dependencies
    if not is_unchanged and Workspace.open(location.address, Manifest()).repository.get_entry(MAIN_LAYER).stale:
        summary.status = "out of date"
        return
    try:
        layer = store.load_layer(MAIN_LAYER)
    except DamagedLayerError as error:
        summary.problem = str(error)
        return
    annotation = Annotation(layer)
    summary.status, summary.label_key, summary.types = "annotated", annotation.label_key, annotation.types
    summary.pairs = select_top_phc_pairs(layer.table("phc"), MAX_PAIRS).to_dict("records")
    summary.n_unknown = layer.info["n_unknown"]
    summary.n_novel_groups = len(layer.table("novel_groups")) if "novel_groups" in layer.table_names else 0
