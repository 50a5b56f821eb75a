"""The datasets in a directory or an S3 bucket. No dataset name can resolve to a location outside the collection."""

import logging
import os
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from cellplasticity.engine.manifest_files import find_directory_manifest
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.locations import format_change_token
from cellplasticity.io.filesystem.permissions import ANNOTATIONS_SUFFIX, STORE_SUFFIX

DATASET_SUFFIX = ".h5ad"
_SCAN_MAX_AGE_SECONDS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetFile:
    name: str  # relative to the collection's root, with forward slashes
    location: str  # a path or a URL
    size: int
    change_token: str  # from `format_change_token`, or the ETag


def is_safe_relative_name(name: str) -> bool:
    """Return whether `name` is valid in a URL and has no empty, hidden, `.` or `..` component."""
    # Surrogates represent bytes that are not valid UTF-8.
    has_invalid_character = any(character < " " or "\ud800" <= character <= "\udfff" for character in name)
    return not has_invalid_character and all(part and not part.startswith(".") for part in name.split("/"))


def _is_dataset_name(name: str) -> bool:
    # An .h5ad file inside a store directory is an uploaded reference, not a dataset of the collection.
    return name.endswith(DATASET_SUFFIX) and is_safe_relative_name(name) and f"{STORE_SUFFIX}/" not in name


class DirectoryCollection:
    """The .h5ad files under `root`. Symbolic links are followed only into `root` and `link_targets`."""

    def __init__(self, root: Path, link_targets: Sequence[Path] = ()) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Name the folder that holds the {DATASET_SUFFIX} files.")
        self.root = root.resolve()
        self._allowed_roots = [self.root, *(target.resolve() for target in link_targets)]

    def contains_location(self, location: str) -> bool:
        """Return whether `location`, which need not exist, is inside the collection after resolving links."""
        target = Path(os.path.realpath(location))
        return any(target.is_relative_to(allowed_root) for allowed_root in self._allowed_roots)

    def has_path(self, name: str) -> bool:
        """Return whether there is a directory or file of that relative name."""
        return os.access(f"{self.root}/{name}", os.F_OK)

    def resolve_name(self, name: str) -> str | None:
        """Return `name`, or an absolute path, relative to the root after resolving links. Return None if outside."""
        target = Path(os.path.realpath(self.root / name))
        return target.relative_to(self.root).as_posix() if target.is_relative_to(self.root) else None

    def find_dataset(self, name: str) -> DatasetFile | None:
        if _is_dataset_name(name) and self.contains_location(f"{self.root}/{name}"):
            return self._describe_file(name)
        return None

    def list_datasets(self) -> list[DatasetFile]:
        names = sorted(filter(_is_dataset_name, self._walk_files("", [self.root])))
        return list(filter(None, map(self._describe_file, names)))

    def find_manifest(self, dataset_file: DatasetFile) -> Path | None:
        """Return the manifest of the nearest parent directory that has one, up to the root."""
        manifests = (find_directory_manifest(self.root / parent) for parent in Path(dataset_file.name).parents)
        return next(filter(None, manifests), None)

    def _describe_file(self, name: str) -> DatasetFile | None:
        location = f"{self.root}/{name}"
        try:
            status = Path(location).stat()
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return DatasetFile(name, location, status.st_size, format_change_token(status))

    def _walk_files(self, prefix: str, ancestors: list[Path]) -> Iterator[str]:
        """Yield the relative names of the files under `ancestors[-1]`. `ancestors` guards against link cycles."""
        try:
            entries = list(os.scandir(ancestors[-1]))
        except OSError as error:
            log.warning("Skipped a folder: %s", error)
            return
        names = {entry.name for entry in entries}
        for entry in entries:
            is_sidecar = entry.name.endswith(STORE_SUFFIX) or (
                entry.name.endswith(ANNOTATIONS_SUFFIX)
                and entry.name.removesuffix(ANNOTATIONS_SUFFIX) + DATASET_SUFFIX in names
            )
            if is_sidecar or entry.name.startswith("."):
                continue
            if entry.is_symlink() and not (self.contains_location(entry.path) and os.access(entry.path, os.F_OK)):
                continue
            if not entry.is_dir():
                yield prefix + entry.name
            elif (directory := Path(entry.path).resolve()) not in ancestors:
                yield from self._walk_files(f"{prefix}{entry.name}/", [*ancestors, directory])


class BucketCollection:
    """The .h5ad objects under an s3:// URL."""

    def __init__(self, url: str) -> None:
        self.root = url.rstrip("/")

    def contains_location(self, location: str) -> bool:
        return location.startswith(f"{self.root}/")

    def has_path(self, name: str) -> bool:
        return any(f"{dataset.name}/".startswith(f"{name}/") for dataset in list_cached_datasets(self)) or not name

    def resolve_name(self, name: str) -> str | None:
        """Return None. A bucket has no links, and contains no local path."""
        return None

    def find_dataset(self, name: str) -> DatasetFile | None:
        if not _is_dataset_name(name):
            return None
        info = self._call_filesystem(f"{self.root}/{name}", "info", is_optional=True)
        return self._describe_file(name, info) if info and info["type"] == "file" else None

    def list_datasets(self) -> list[DatasetFile]:
        # `ls` raises for a missing or forbidden bucket, for which `find` returns nothing.
        self._call_filesystem(self.root, "ls")
        info_by_key = self._call_filesystem(self.root, "find", detail=True)
        info_by_name = {f"s3://{key}".removeprefix(f"{self.root}/"): info for key, info in info_by_key.items()}
        return [
            self._describe_file(name, info_by_name[name]) for name in sorted(filter(_is_dataset_name, info_by_name))
        ]

    def find_manifest(self, dataset_file: DatasetFile) -> Path | None:
        """Return None. A manifest refers to local files, so that of a bucket is passed on the command line."""
        return None

    def _describe_file(self, name: str, info: dict[str, Any]) -> DatasetFile:
        return DatasetFile(name, f"{self.root}/{name}", info["size"], info["ETag"])

    def _call_filesystem(self, url: str, method: str, is_optional: bool = False, **arguments: Any) -> Any:
        """Call fsspec's `method`. With `is_optional`, return None for a missing object."""
        from cellplasticity.io.filesystem.transfers import TransferError, call_filesystem, call_with_retries

        try:
            return call_with_retries(lambda: call_filesystem(url, method, **arguments))
        except TransferError as error:
            if is_optional and isinstance(error.__cause__, FileNotFoundError):
                return None
            raise InputError(
                f"Could not list {self.root} ({error}). Check the bucket's name and the AWS_* variables."
            ) from error


DatasetCollection = DirectoryCollection | BucketCollection


def list_cached_datasets(collection: DatasetCollection) -> list[DatasetFile]:
    """Return a listing that is at most `_SCAN_MAX_AGE_SECONDS` old, for checks that every request makes."""
    return _list_datasets_once(collection, time.monotonic() // _SCAN_MAX_AGE_SECONDS)


@lru_cache(maxsize=4)
def _list_datasets_once(collection: DatasetCollection, interval: float) -> list[DatasetFile]:
    """`interval` serves only as part of the cache key."""
    return collection.list_datasets()


def open_collection(root: str | os.PathLike[str], link_targets: Sequence[Path] = ()) -> DatasetCollection:
    """Open a directory or an s3:// URL. `link_targets` are other directories that symbolic links may point into."""
    if str(root).startswith("s3://"):
        return BucketCollection(str(root))
    return DirectoryCollection(Path(root), link_targets)
