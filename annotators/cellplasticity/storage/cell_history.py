"""The versions of a dataset whose cell names are serial numbers, by which earlier decisions find their cells."""

import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from cellplasticity.dataset.cell_identity import CellProfiles, has_serial_names, make_unique_names
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.part_digests import CELLS, format_matrix_part
from cellplasticity.dataset.sources import FileSource, LoadedSource
from cellplasticity.errors import StorageError
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.io.filesystem.permissions import create_directory
from cellplasticity.io.readers.annotation_csv import MODIFIED_ATTRIBUTE, VERSIONS_ATTRIBUTE
from cellplasticity.storage.content_hashes import ContentHashCache
from cellplasticity.storage.hashing import hash_values
from cellplasticity.storage.store import Store

# The parts of the dataset that determine its version.
IDENTITY_PARTS = (CELLS, format_matrix_part(None, None))
# The names are part of the stored format. The sidecar is {arrival time of a file: [fingerprint, version]}.
_DIRECTORY_NAME, _SIDECAR = "cells", "cell_versions"
_QUALIFIED_NAME = r"(?s)(.*)@([0-9a-f]{16})\Z"


class CellHistory:
    """Translates the cell names of earlier versions of `data` into its current ones.

    A cell that `data` lacks gets the qualified name NAME@VERSION, since NAME may by now denote another cell.
    """

    def __init__(self, data: Dataset, store: Store, content_hashes: ContentHashCache) -> None:
        self._data, self._store, self._content_hashes = data, store, content_hashes
        self._translations: dict[str, pd.Series | None] = {}

    @cached_property
    def version(self) -> str | None:
        """A hash of the cells' names and values. None if names identify the cells, or the store has no files."""
        if not self._store.directories or not has_serial_names(self._data.cell_names):
            return None
        return hash_values(self._content_hashes.hash_parts(IDENTITY_PARTS))[:16]

    def save_version(self) -> None:
        """Store the current version, if it is new. Call this before storing anything that refers to its cells."""
        if self.version is None:
            return
        record = (self._data.source.fingerprint, self.version)
        if [file[1:] for file in self._list_files()[-1:]] != [record]:
            with self._store.edit_sidecar(_SIDECAR) as sidecar:
                sidecar[str(self._get_arrival_time())] = record
        if not self._list_paths(self.version):
            profiles = CellProfiles.from_dataset(self._data)
            path = self._store.directory / _DIRECTORY_NAME / f"{self.version}.npz"
            # Locking creates the store. If the directory cannot be created in it, the write reports why.
            with self._store.acquire_lock(_SIDECAR), suppress(OSError):
                create_directory(path.parent)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                names, genes = profiles.names.to_numpy(str), profiles.genes.to_numpy(str)
                # Compressing the ranks would take longer than scoring the cells.
                np.savez(file, names=names, genes=genes, ranks=profiles.ranks)

    def find_versions(self, fingerprint: str) -> list[str]:
        """Return the version of the dataset file with `fingerprint` as a list, which is empty if it has none."""
        return [version for _, other, version in self._list_files() if other == fingerprint][:1]

    def update_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a curator's file with current cell names. One that states no version has that of its last change."""
        with suppress(StorageError):
            self.save_version()
        versions, files = table.attrs.get(VERSIONS_ATTRIBUTE), self._list_files()
        if not versions and self.version and (modified_time := table.attrs.get(MODIFIED_ATTRIBUTE)):
            versions = [record[2] for record in (*files[:1], *(file for file in files if file[0] <= modified_time))][
                -1:
            ]
        return table.set_axis(self.update_names(table.index, versions or []))

    def update_names(self, names: pd.Index, versions: Sequence[str]) -> pd.Index:
        """Return the current name of each of `names`, which is read in the first of `versions` that has it."""
        qualified_names = self._qualify_names(names.astype(str), versions)
        current_names = qualified_names.to_numpy(object, copy=True)
        parts = pd.Series(qualified_names).str.extract(_QUALIFIED_NAME)
        for version, old_names in parts[0].groupby(parts[1]):
            if (translation := self._get_translation(str(version))) is not None:
                new_names = old_names.map(translation).dropna()
            else:
                # Without the version's file a name must be trusted, but a bare row number is not.
                new_names = old_names[~old_names.str.isdecimal()]
            current_names[new_names.index] = new_names
        return pd.Index(current_names, name=names.name)

    def shorten_names(self, names: pd.Index) -> tuple[pd.Index, list[str]]:
        """Return (names, versions) that `update_names` reads as `names`, with as few qualified names as possible."""
        parts = pd.Series(names.astype(str)).str.extract(_QUALIFIED_NAME)
        if self.version is None:
            return names, []
        versions = list(dict.fromkeys([self.version, *parts[1].dropna()]))
        short_names = pd.Index(parts[0].where(parts[0].notna(), names), name=names.name)
        is_unambiguous = (self._qualify_names(short_names, versions) == names) & ~short_names.duplicated(keep=False)
        return short_names.where(is_unambiguous, names), versions

    def _qualify_names(self, names: pd.Index, versions: Sequence[str]) -> pd.Index:
        """Return `names` with the suffix of the first of `versions` that has them, unless that is the current one."""
        suffixes, is_pending = np.full(len(names), "", object), np.ones(len(names), bool)
        for version in versions:
            if version == self.version:
                is_pending &= ~names.isin(make_unique_names(self._data.cell_names))
                continue
            translation = self._get_translation(version)
            is_member = ~names.str.match(_QUALIFIED_NAME) if translation is None else names.isin(translation.index)
            suffixes[is_pending & is_member] = f"@{version}"
            is_pending &= ~is_member
        return names.astype(object) + suffixes

    def _get_translation(self, version: str) -> pd.Series | None:
        """Return the current names by name in `version`, missing for absent cells. None if its file is unreadable."""
        if version not in self._translations:
            translation = None
            if profiles := self._load_profiles(version):
                current_names = np.append(make_unique_names(self._data.cell_names), np.array([None]))
                translation = pd.Series(current_names[profiles.find_rows(self._data)], profiles.names)
            self._translations[version] = translation
        return self._translations[version]

    def _load_profiles(self, version: str) -> CellProfiles | None:
        for path in self._list_paths(version):
            with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error), np.load(path) as arrays:
                return CellProfiles(pd.Index(arrays["names"]), pd.Index(arrays["genes"]), arrays["ranks"])
        return None

    def _list_paths(self, version: str) -> list[Path]:
        return [path for root in self._store.directories for path in root.glob(f"{_DIRECTORY_NAME}/{version}.npz")]

    def _list_files(self) -> list[tuple[float, str, str]]:
        """Return (arrival time, fingerprint, version) of each file that the dataset has been, oldest first."""
        records = self._store.read_sidecar(_SIDECAR).items()
        return sorted((float(arrival), fingerprint, version) for arrival, (fingerprint, version) in records)

    def _get_arrival_time(self) -> float:
        """Return when the dataset's file got its content and path. A copy can have an older modification time."""
        source = self._data.source
        if isinstance(source, FileSource | LoadedSource):
            with suppress(OSError):
                return Path(source.location.address).stat().st_ctime
        return time.time()
