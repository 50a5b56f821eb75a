"""Gathering a dataset's layers and curators' files after it was renamed or moved, or its directory was read-only."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash

from cellplasticity.contract.layer import LayerEntry
from cellplasticity.engine.collection import DATASET_SUFFIX
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.atomic import copy_atomically
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.filesystem.permissions import ANNOTATIONS_SUFFIX, STORE_SUFFIX, can_write_to_directory
from cellplasticity.io.filesystem.store_directories import (
    PRIVATE_ANNOTATIONS_NAME,
    create_store_directory,
    get_annotation_overlay,
    get_file_identity,
    get_layer_overlay,
    get_private_root,
    get_private_store,
    read_marker,
    refresh_store_directory,
)
from cellplasticity.storage.directory_store import DirectoryStore
from cellplasticity.storage.store_merging import list_store_files, merge_store

# The directories of one dataset that move together. The first holds its layers.
type DirectoryGroup = list[Path]


def consolidate_stores(location: Location, is_current: Callable[[LayerEntry], bool] = lambda entry: False) -> None:
    """Recover the dataset's orphaned stores, and move its private layers beside it if that directory is writable.

    An orphan is a store whose dataset is no longer at its address. If that dataset is this very file, the orphan is
    moved. If it only had the same content, or `is_current` accepts one of its layers, the orphan is copied, because
    its dataset may come back. A step that fails loses nothing, and is repeated at the next call.
    """
    layers, annotations = get_layer_overlay(location), get_annotation_overlay(location)
    groups = [([layers.private], _list_private_orphans)]
    if layers.shared and annotations.shared:
        groups.append(([layers.shared, annotations.shared], _list_sibling_orphans))
    for targets, list_orphans in groups:
        with suppress(OSError, InputError):
            _recover_orphans(location, list_orphans(location), targets, is_current)
        for directory in targets:
            refresh_store_directory(location, directory)
    with suppress(OSError, InputError):
        private_files = list_store_files(layers.private, excluded_directory=PRIVATE_ANNOTATIONS_NAME)
        if private_files and (target := layers.directories[0]) != layers.private:
            create_store_directory(location, target)
            merge_store(layers.private, target, private_files)


def _list_sibling_orphans(location: Location) -> list[DirectoryGroup]:
    directory, suffixes = Path(location.address).parent, (STORE_SUFFIX, ANNOTATIONS_SUFFIX)
    names = {path.name for path in directory.iterdir() if not path.name.startswith(".")} | {location.name}
    stems = {name.removesuffix(suffix) for name in names for suffix in suffixes if name.endswith(suffix)}
    orphaned_stems = (stem for stem in sorted(stems) if not {stem, stem + DATASET_SUFFIX} & names)
    return [[directory / (stem + suffix) for suffix in suffixes] for stem in orphaned_stems]


def _list_private_orphans(location: Location) -> list[DirectoryGroup]:
    private_store = get_private_store(location)

    def is_orphan(store: Path) -> bool:
        address = read_marker(store).get("address")
        if address and not Location(address).is_remote:
            return not location.is_remote and not Path(address).exists()
        # Without a marker, or with a URL whose query may hold a new signature, only the dataset's name is a clue.
        if address and address.partition("?")[0] != location.canonical_address.partition("?")[0]:
            return False
        has_same_name = store.name.rpartition("-")[0] == private_store.name.rpartition("-")[0]
        return has_same_name and get_layer_overlay(location).directories[0] == private_store

    return [[store] for store in get_private_root().glob("[!.]*") if store != private_store and is_orphan(store)]


def _recover_orphans(
    location: Location,
    orphans: list[DirectoryGroup],
    targets: DirectoryGroup,
    is_current: Callable[[LayerEntry], bool],
) -> None:
    def has_marker_value(orphan: DirectoryGroup, key: str, value: object) -> bool:
        return value is not None and any(read_marker(directory).get(key) == value for directory in orphan)

    def has_same_content(orphan: DirectoryGroup) -> bool:
        if location.is_remote and orphan[0].name.endswith(xxhash.xxh3_64_hexdigest(os.fsencode(location.address))):
            return True
        fingerprint = None if location.is_remote else location.compute_fingerprint()
        return has_marker_value(orphan, "fingerprint", fingerprint) or any(
            not entry.stale for entry in DirectoryStore(orphan[:1], is_current).get_entries().values()
        )

    def rank_orphan(orphan: DirectoryGroup) -> tuple[bool, int]:
        """Prefer the store of a file with this inode, which was edited in place, and then the last one changed."""
        old_identity = read_marker(orphan[0]).get("identity")
        last_change = max((directory.stat().st_mtime_ns for directory in orphan if directory.exists()), default=0)
        return bool(identity and old_identity and identity[0] == old_identity[0]), last_change

    identity = get_file_identity(location)
    if renamed_orphans := [orphan for orphan in orphans if has_marker_value(orphan, "identity", identity)]:
        for orphan in renamed_orphans:
            for source, target in zip(orphan, targets, strict=True):
                _move_store(source, target)
    elif not targets[0].exists():
        for orphan in filter(has_same_content, sorted(orphans, key=rank_orphan, reverse=True)):
            for source, target in zip(orphan, targets, strict=True):
                if location.is_remote or not target.exists():
                    _copy_store(location, source, target)
            # Release 0.1.0 gave a URL a separate store for each signature, so only those are all gathered.
            if not location.is_remote or read_marker(orphan[0]):
                break


def _move_store(source: Path, target: Path) -> None:
    if source.is_dir() and can_write_to_directory(target):
        if target.exists():
            merge_store(source, target, list_store_files(source))
            shutil.rmtree(source)
        else:
            source.rename(target)


def _copy_store(location: Location, source: Path, target: Path) -> None:
    """Copy `source` under a temporary name, so that an interrupted copy leaves no `target`."""
    if source.is_dir() and can_write_to_directory(target):
        temporary_directory = target.with_name(f".{uuid.uuid4().hex[:8]}{STORE_SUFFIX}")
        try:
            create_store_directory(location, temporary_directory)
            for name in list_store_files(source):
                copy_atomically(source / name, temporary_directory / name)
            _move_store(temporary_directory, target)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
