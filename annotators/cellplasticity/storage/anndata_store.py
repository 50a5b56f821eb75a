"""The `Store` of an AnnData: per-cell values are in obs and obsm, and everything else is in uns."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellplasticity.contract import make_caution
from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.generated_columns import UNS_KEY
from cellplasticity.dataset.part_digests import OBS, hash_rows
from cellplasticity.errors import InputError
from cellplasticity.lazy_modules import anndata
from cellplasticity.parameters import Parameters
from cellplasticity.storage.content_hashes import get_input_hashes
from cellplasticity.storage.elements import UNS_FORMAT, decode_entry, decode_layer, encode_layer
from cellplasticity.storage.hashing import hash_values
from cellplasticity.storage.store import Entries, StoreFactory, StorePolicy

# Cell signatures are floating-point sums, whose order of summation may differ.
_TOLERANCE = 1e-11
_PER_CELL_PREFIXES, _GLOBAL_PREFIXES = (f"{OBS}/", "obsm/"), ("obsp/", "uns/")
SUBSET_NOTE = make_caution(
    "subset",
    "Cells have been dropped or repeated since this layer was made. Its tables, and figures of them, still count the "
    "cells of that time. Make it again to count these.",
)
_REQUIRES_FILE = "This needs a dataset that was opened from a file."


def encode_uns_element(layer: Layer, data: Dataset) -> dict[str, Any]:
    """Return the uns element of `layer`. Its per-cell signatures detect later changes to the layer's input."""
    # The file may be published, and the CELLxGENE schema forbids personal names.
    provenance = layer.provenance.copy()
    provenance.pop("user", None)
    anonymous_layer = replace(layer, owner=None, provenance=provenance)
    return encode_layer(anonymous_layer, UNS_FORMAT) | {"signatures": _compute_cell_signatures(layer, data)}


def load_embedded_layer(data: Dataset, name: str) -> Layer | None:
    """Return the layer `name` in the file's own uns, without per-cell values, or None. Annotated copies have these."""
    if "record" not in data.source.list_keys("uns", UNS_KEY, name):
        return None
    read_element = partial(data.source.read_element, "uns", UNS_KEY, name)
    return decode_layer(decode_entry(read_element("record")), read_element)


class AnnDataStore:
    """A `Store` in an AnnData. It has one user and no files: locks do nothing, and input files are not saved.

    `survives_subset(annotator_name)` tells whether that annotator's layers stay valid when cells are removed.
    """

    policy = StorePolicy(is_shared=False, reuses_layers=False, has_all_dependencies=False)
    directories: Sequence[Path] = ()

    def __init__(self, adata: anndata.AnnData, data: Dataset, survives_subset: Callable[[str], bool]) -> None:
        self._adata, self._data, self._survives_subset = adata, data, survives_subset
        self._sidecars: dict[str, dict[str, Any]] = {}

    @property
    def directory(self) -> Path:
        raise InputError(_REQUIRES_FILE)

    def get_factory(self) -> StoreFactory:
        raise InputError(_REQUIRES_FILE)

    def get_entries(self) -> Entries:
        entries = [decode_entry(element["record"]) for element in self._get_elements().values()]
        for entry in entries:
            entry.stale = None if self._is_current(entry) else "dataset"
        return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.created)}

    def load_layer(self, name: str) -> Layer:
        entry, element = self.get_entries()[name], self._get_elements()[name]
        obs = self._adata.obs[[] if entry.stale else list(entry.columns.values())].copy()
        obsm = {key: self._adata.obsm[key] for key in entry.obsm_keys.values() if not entry.stale}
        if not entry.stale and not _are_equal(
            np.sort(_compute_cell_signatures(entry, self._data)), np.sort(element["signatures"])
        ):
            entry.notes.append(SUBSET_NOTE)
        values = {
            name: column.array if column.dtype == "category" else column.to_numpy() for name, column in obs.items()
        }
        per_cell = {"cells": obs.index, "values": values, "dtypes": obs.dtypes.astype(str).to_dict(), "obsm": obsm}
        return decode_layer(entry, lambda *keys: reduce(getitem, keys, element), **per_cell)

    def save_layer(self, layer: Layer, check_replacement: Callable[[Entries], bool]) -> None:
        # No reader can see a preliminary result while the call runs.
        if not layer.complete:
            return
        check_replacement(self.get_entries())
        element = encode_uns_element(layer, self._data)
        if self._adata.is_view and self._adata.isbacked:
            raise InputError("A view of a backed AnnData cannot take new columns. Call .to_memory() on it first.")
        if layer.name in self._get_elements():
            self.delete_layer(layer.name)
        outdated_columns = [
            name for name, layer_name in self._data.generated_columns.items() if layer_name == layer.name
        ]
        other_columns = self._adata.obs.drop(columns=[*outdated_columns, *layer.obs], errors="ignore")
        self._adata.obs = pd.concat([other_columns, layer.obs.set_axis(other_columns.index)], axis=1)
        for key, array in layer.obsm.items():
            self._adata.obsm[key] = array
        self._adata.uns[UNS_KEY] = self._get_elements() | {layer.name: element}

    def unshare_base_layers(self) -> None:
        """Do nothing: an AnnData holds no delta layers."""

    def delete_layer(self, name: str) -> None:
        entry = decode_entry(self._get_elements()[name]["record"])
        self._adata.obs = self._adata.obs.drop(columns=list(entry.columns.values()), errors="ignore")
        for key in entry.obsm_keys.values():
            self._adata.obsm.pop(key, None)
        for column in entry.columns.values():
            self._adata.uns.pop(f"{column}_colors", None)
        self._adata.uns[UNS_KEY] = {
            other_name: element for other_name, element in self._get_elements().items() if other_name != name
        }

    def save_inputs(self, entry: LayerEntry, parameters: Parameters, data: Dataset) -> None:
        pass

    def load_inputs(self, entry: LayerEntry) -> dict[str, Any]:
        return {}

    def delete_inputs(self, entry: LayerEntry) -> None:
        pass

    def read_sidecar(self, name: str) -> dict[str, Any]:
        return self._sidecars.get(name, {})

    def edit_sidecar(self, name: str) -> AbstractContextManager[dict[str, Any]]:
        return nullcontext(self._sidecars.setdefault(name, {}))

    def acquire_lock(self, name: str = "store") -> AbstractContextManager[None]:
        return nullcontext()

    def lock_computation(self, name: str, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        return nullcontext()

    def compute_revision(self) -> str:
        return hash_values([element["record"] for element in self._get_elements().values()], self._sidecars)

    def list_read_errors(self) -> list[str]:
        return []

    def _get_elements(self) -> dict[str, Any]:
        elements = self._adata.uns.get(UNS_KEY, {})
        return {name: element for name, element in elements.items() if "record" in element}

    def _is_current(self, entry: LayerEntry) -> bool:
        """Return whether the AnnData still has the layer's columns, and the input values that the layer read."""
        has_all_columns = all(column in self._adata.obs for column in entry.columns.values())
        has_all_arrays = all(key in self._adata.obsm for key in entry.obsm_keys.values())
        stored_signatures = self._get_elements()[entry.name].get("signatures")
        if not (has_all_columns and has_all_arrays) or stored_signatures is None:
            return False
        input_hashes = get_input_hashes(entry)
        global_parts = [part for part in input_hashes if part == OBS or part.startswith(_GLOBAL_PREFIXES)]
        if any(self._data.compute_digest(part) != input_hashes[part] for part in global_parts):
            return False
        signatures = _compute_cell_signatures(entry, self._data)
        if _are_equal(signatures, stored_signatures):
            return True
        return self._survives_subset(entry.annotator) and _is_subset(signatures, np.sort(stored_signatures))


def _compute_cell_signatures(entry: LayerEntry, data: Dataset) -> np.ndarray:
    """Return one float per cell that depends on its expression and on the obs and obsm values that the layer read."""
    try:
        signatures = data.with_matrix(entry.parameters.get("matrix"), entry.parameters.get("gene_key")).cell_signatures
    except InputError:  # precomputed probabilities or coordinates can be analysed without a matrix
        signatures = np.zeros(data.n_cells)
    for part in sorted(get_input_hashes(entry)):
        if part.startswith(_PER_CELL_PREFIXES):
            values = data.read_part(part)
            signatures = (signatures + 1) * (1 if values is None else 1 + hash_rows(values) / 2**64)
    return signatures


def _are_equal(signatures: np.ndarray, others: np.ndarray) -> bool:
    return len(signatures) == len(others) and np.allclose(signatures, others, rtol=_TOLERANCE, atol=_TOLERANCE)


def _is_subset(values: np.ndarray, sorted_values: np.ndarray) -> bool:
    """Return whether each of `values` is in `sorted_values`, within `_TOLERANCE`."""
    tolerance = _TOLERANCE * (1 + np.abs(values))
    starts = np.searchsorted(sorted_values, values - tolerance)
    stops = np.searchsorted(sorted_values, values + tolerance)
    return bool((stops > starts).all())
