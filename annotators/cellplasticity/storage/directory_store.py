"""The `Store` of a dataset file: one file per layer, in a directory that several processes may share."""

import json
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import pandas as pd
import platformdirs
import xxhash

from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import REPLACED_SEPARATOR
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, NotFoundError, PlasticityWarning, StorageError
from cellplasticity.io.filesystem.atomic import (
    commit_file,
    copy_atomically,
    create_temporary_file,
    flush_file,
    write_atomically,
)
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.filesystem.locks import acquire_file_lock
from cellplasticity.io.filesystem.permissions import create_directory
from cellplasticity.io.filesystem.store_directories import create_store_directory
from cellplasticity.parameters import Parameters
from cellplasticity.storage import input_snapshots
from cellplasticity.storage.base_layers import (
    compute_layer_version,
    delete_unused_base_copies,
    get_base_copy_path,
    list_base_copies,
)
from cellplasticity.storage.content_hashes import ContentHashCache
from cellplasticity.storage.layer_file import (
    DamagedLayerError,
    read_entry,
    read_layer,
    read_verified_entry,
    write_layer,
)
from cellplasticity.storage.store import Entries, StoreFactory, StorePolicy

LAYER_SUFFIX = ".h5"


class FileState(NamedTuple):
    """Identifies one version of a file without reading it."""

    path: Path
    inode: int
    modified_ns: int
    size: int


class DirectoryStore:
    """A `Store` that writes to the first of `directories` and reads from all, including any that became read-only.

    `is_current(entry)` tells whether the layer's input is unchanged. If `cells` is None, layers are loaded without
    per-cell values. `location` is the dataset, without which the directory must already exist.
    """

    policy = StorePolicy(is_shared=True, reuses_layers=True, has_all_dependencies=True)

    def __init__(
        self,
        directories: Sequence[Path],
        is_current: Callable[[LayerEntry], bool],
        cells: pd.Index | None = None,
        location: Location | None = None,
    ) -> None:
        self.directory, self.directories = directories[0], list(directories)
        self._is_current, self._cells, self._location = is_current, cells, location
        # For each layer file: its entry, the error from reading it, or None if it is ignored.
        self._entries: dict[FileState, LayerEntry | InputError | None] = {}
        self._sidecar_errors: dict[str, str] = {}
        self._base_layers: WeakValueDictionary[str, Layer] = WeakValueDictionary()

    @classmethod
    def from_dataset(
        cls, directories: Sequence[Path], location: Location | None, data: Dataset, content_hashes: ContentHashCache
    ) -> DirectoryStore:
        return cls(directories, content_hashes.is_current, data.cell_names, location)

    def get_factory(self) -> StoreFactory:
        return partial(self.from_dataset, self.directories, self._location)

    def get_entries(self) -> Entries:
        previous_entries = self._entries
        self._entries = current_entries = {
            state: previous_entries[state] if state in previous_entries else self._read_entry(state.path)
            for state in self._scan_files().values()
        }
        readable_entries = [entry for entry in current_entries.values() if isinstance(entry, LayerEntry)]
        # A process that was killed between copying a layer and replacing it leaves a duplicate, which is omitted.
        names_and_ids = {(entry.name, entry.id) for entry in readable_entries}
        unique_entries = (
            entry
            for entry in readable_entries
            if not (entry.is_replaced and (entry.original_name, entry.id) in names_and_ids)
        )
        return {entry.name: entry for entry in sorted(unique_entries, key=lambda entry: entry.created)}

    def list_read_errors(self) -> list[str]:
        self.get_entries()
        return [
            *(str(error) for error in self._entries.values() if isinstance(error, InputError)),
            *self._sidecar_errors.values(),
        ]

    def load_layer(self, name: str) -> Layer:
        entries, state = self.get_entries(), self._scan_files().get(f"{name}{LAYER_SUFFIX}")
        if name not in entries or state is None:
            raise NotFoundError(f"There is no layer {name!r}.")
        try:
            layer = read_layer(state.path, None if entries[name].stale else self._cells, self._load_patch_base)
        except DamagedLayerError as error:
            self._entries[state] = error
            raise
        # Another process may have replaced it since it was listed.
        return layer if layer.id == entries[name].id else self.load_layer(name)

    def save_layer(self, layer: Layer, check_replacement: Callable[[Entries], bool]) -> None:
        path = self.directory / f"{layer.name}{LAYER_SUFFIX}"
        self._create_directory()
        if layer.patch:
            layer = replace(layer, provenance={**layer.provenance, "patches": compute_layer_version(layer.patch.base)})
        with create_temporary_file(path) as temporary_path:
            write_layer(temporary_path, layer)
            flush_file(temporary_path)
            with self.acquire_lock():
                if check_replacement(entries := self.get_entries()):
                    self._copy_replaced_layer(entries[layer.name], self._scan_files()[path.name].path)
                elif layer.name not in entries and path.exists():
                    # The file is unlisted. If it is in a newer format, `read_entry` raises and the file is preserved.
                    with suppress(DamagedLayerError):
                        read_entry(path)
                    _move_damaged_file(path)
                self._link_base(layer)
                commit_file(temporary_path, path)
                with suppress(OSError):
                    for copy_path in self._find_replaced_copies(layer) if layer.complete else ():
                        copy_path.unlink()
                self._delete_unused_base_copies()

    def delete_layer(self, name: str) -> None:
        with self.acquire_lock():
            copies = self._find_replaced_copies(entry) if (entry := self.get_entries().get(name)) else []
            layer_paths = [directory / f"{name}{LAYER_SUFFIX}" for directory in self.directories]
            for path in [*copies, *filter(Path.exists, layer_paths)]:
                try:
                    path.unlink()
                except OSError as error:
                    raise StorageError(f"The layer {name!r} could not be deleted: {error.strerror}.") from error
            self._delete_unused_base_copies()

    def save_inputs(self, entry: LayerEntry, parameters: Parameters, data: Dataset) -> None:
        self._create_directory()
        input_snapshots.save_inputs(self.directory, entry, parameters, data)

    def load_inputs(self, entry: LayerEntry) -> dict[str, Any]:
        return input_snapshots.load_inputs(self.directories, entry)

    def delete_inputs(self, entry: LayerEntry) -> None:
        input_snapshots.delete_inputs(self.directory, entry)

    def _find_version_files(self, version: str) -> list[Path]:
        """Return the base copies, then the listed layer files, that hold the layer version `version`."""
        copy_paths = (get_base_copy_path(directory, version) for directory in self.directories)
        return list(filter(Path.exists, copy_paths)) + [
            state.path
            for state, entry in self._entries.items()
            if isinstance(entry, LayerEntry) and compute_layer_version(entry) == version
        ]

    def _load_patch_base(self, entry: LayerEntry) -> Layer:
        """Return the base of the delta layer `entry`. Deltas of one base share a single loaded copy."""
        version = entry.provenance["patches"]
        for path in self._find_version_files(version):
            with suppress(DamagedLayerError, NotFoundError):
                base = self._base_layers.get(version) or read_layer(path, self._cells, self._load_patch_base)
                if compute_layer_version(base) == version:
                    return self._base_layers.setdefault(version, base)
        raise DamagedLayerError(
            f"The layer {entry.name!r} holds only its changes to another, whose file is damaged or gone. Make it again."
        )

    def _link_base(self, layer: Layer) -> None:
        """Ensure that this store has an intact copy of the base of a delta layer, or a hard link in its place."""
        if not layer.patch:
            return
        version = compute_layer_version(layer.patch.base)
        for path in self._find_version_files(version):
            with suppress(DamagedLayerError, NotFoundError):
                if compute_layer_version(read_verified_entry(path)) == version:
                    if path != (copy_path := get_base_copy_path(self.directory, version)):
                        create_directory(copy_path.parent)
                        try:
                            copy_path.hardlink_to(path)
                        except OSError:  # the existing copy is damaged, or the file system has no hard links
                            copy_atomically(path, copy_path)
                    return
        raise NotFoundError(f"The layer {layer.patch.base.name!r} was replaced or deleted meanwhile. Try again.")

    def unshare_base_layers(self) -> None:
        with suppress(OSError, StorageError):
            for path in list_base_copies(self.directory):
                if path.stat().st_nlink > 1:
                    copy_atomically(path, path)

    def _delete_unused_base_copies(self) -> None:
        """Delete unreferenced base copies, unless some file is unreadable: it may be a delta that needs one."""
        self.get_entries()
        entries = self._entries.values()
        if not any(isinstance(entry, InputError) for entry in entries):
            delete_unused_base_copies(self.directory, (entry for entry in entries if isinstance(entry, LayerEntry)))

    def import_layer(self, path: Path, entry: LayerEntry) -> None:
        """Copy the layer file `path` of another store, as NAME~N unless it is the newest. The lock must be held."""
        current = self.get_entries().get(entry.original_name)
        current_path = self.directory / f"{entry.original_name}{LAYER_SUFFIX}"
        is_newest = entry.created > current.created if current else not current_path.exists()
        is_duplicate = current is not None and current.id == entry.id
        if is_newest and not entry.is_replaced:
            if current and not is_duplicate:
                self._copy_replaced_layer(current, current_path)
            copy_atomically(path, current_path)
        elif not is_duplicate:
            self._copy_replaced_layer(entry, path)

    def _copy_replaced_layer(self, entry: LayerEntry, path: Path) -> None:
        """Copy the layer file `path` to the next free NAME~N. Moving it would briefly leave NAME without a layer."""
        if self._find_replaced_copies(replace(entry, name=entry.original_name)):
            return
        stems = (Path(file).stem.partition(REPLACED_SEPARATOR) for file in self._scan_files())
        numbers = [int(number) for name, _, number in stems if name == entry.original_name and number.isdecimal()]
        copy_name = f"{entry.original_name}{REPLACED_SEPARATOR}{max(numbers, default=0) + 1}{LAYER_SUFFIX}"
        copy_atomically(path, self.directory / copy_name)

    def _find_replaced_copies(self, entry: LayerEntry) -> list[Path]:
        """Return the NAME~N files that have the name and id of `entry`."""
        return [
            state.path
            for state, other_entry in self._entries.items()
            if isinstance(other_entry, LayerEntry)
            and other_entry.is_replaced
            and (other_entry.original_name, other_entry.id) == (entry.name, entry.id)
        ]

    def compute_revision(self) -> str:
        states = sorted([*self._scan_files().values(), *self._scan_files(".json").values()])
        return xxhash.xxh3_64_hexdigest(repr(states).encode())

    def acquire_lock(self, name: str = "store") -> AbstractContextManager[None]:
        self._create_directory()
        return acquire_file_lock(self.directory / f".{name}.lock")

    @contextmanager
    def lock_computation(self, name: str, on_wait: Callable[[], None]) -> Iterator[None]:
        """Serialise this user's processes through a lock in the user's cache. If it cannot be created, do not lock."""
        key = xxhash.xxh3_64_hexdigest(os.fsencode(self.directory / name))
        lock_path = platformdirs.user_cache_path("cellplasticity") / "locks" / key
        with ExitStack() as stack:
            with suppress(StorageError):
                stack.enter_context(acquire_file_lock(lock_path, on_wait))
            yield

    def read_sidecar(self, name: str) -> dict[str, Any]:
        self._sidecar_errors.pop(name, None)
        for directory in self.directories:
            try:
                return dict(json.loads((directory / f"{name}.json").read_bytes()))
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError, ValueError, TypeError:
                message = f"The file '{name}.json' beside the layers cannot be read, and is set aside."
                self._sidecar_errors[name] = message
        return {}

    @contextmanager
    def edit_sidecar(self, name: str) -> Iterator[dict[str, Any]]:
        path = self.directory / f"{name}.json"
        with self.acquire_lock(name):
            sidecar = self.read_sidecar(name)
            yield sidecar
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(sidecar))
                if self._sidecar_errors.pop(name, None) and path.exists():
                    _move_damaged_file(path)

    def _create_directory(self) -> None:
        if self._location:
            create_store_directory(self._location, self.directory)

    def _scan_files(self, suffix: str = LAYER_SUFFIX) -> dict[str, FileState]:
        """Return the non-hidden files that end in `suffix`, by name. Earlier directories take precedence."""
        files = {}
        for directory in reversed(self.directories):
            with suppress(OSError), os.scandir(directory) as directory_entries:
                for item in (item for item in directory_entries if item.name.endswith(suffix) and item.name[0] != "."):
                    with suppress(FileNotFoundError):
                        status = item.stat()
                        files[item.name] = FileState(Path(item.path), status.st_ino, status.st_mtime_ns, status.st_size)
        return files

    def _read_entry(self, path: Path) -> LayerEntry | InputError | None:
        try:
            entry = read_entry(path)
        except NotFoundError:
            return None
        except InputError as error:
            warnings.warn(str(error), PlasticityWarning, stacklevel=2)
            return error
        # Ignore a file that a user copied or renamed, which would shadow the layer that it came from.
        if entry.name != path.stem:
            return None
        return replace(entry, stale=None if self._is_current(entry) else "dataset")


def _move_damaged_file(path: Path) -> None:
    path.replace(path.with_name(f"{path.name}.{time.time_ns()}.damaged"))
