"""A portal's datasets: which of them the current user may read, and their use as resources of the kind "reference"."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self, override

from cellplasticity.contract.layer import LayerEntry
from cellplasticity.engine.access_rules import AccessRules
from cellplasticity.engine.collection import (
    DATASET_SUFFIX,
    BucketCollection,
    DatasetCollection,
    DatasetFile,
    DirectoryCollection,
    list_cached_datasets,
)
from cellplasticity.errors import InputError
from cellplasticity.storage.hashing import describe_resource, strip_content_hash

# The prefixes of resource names. Layers record them, so they are part of the stored format.
DIRECTORY_PREFIX, BUCKET_PREFIX = "portal:", "bucket:"

# The groups of the user on whose behalf this thread works. None stands for an administrator or the server itself.
reader_groups: ContextVar[frozenset[str] | None] = ContextVar("reader_groups", default=None)


def bind_reader[T](function: Callable[..., T]) -> Callable[..., T]:
    """Return a picklable `function` that has the current `reader_groups` in any thread or process."""
    return partial(_call_as_reader, reader_groups.get(), function)


def _call_as_reader[T](groups: frozenset[str] | None, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    with reader_groups.set(groups):
        return function(*args, **kwargs)


def is_portal_name(name: str) -> bool:
    return name.startswith((DIRECTORY_PREFIX, BUCKET_PREFIX))


class PortalDatasetPath(Path):
    """A path for which `os.fspath` returns `location`, which may be a URL, and `name` is the resource name.

    A layer records a file by `name`, and base names are not unique in a collection.
    """

    def __init__(self, location: str, resource_name: str) -> None:
        super().__init__(location)
        self._location, self._resource_name = location, resource_name

    @property
    @override
    def name(self) -> str:
        return self._resource_name

    @override
    def with_segments(self, *segments: str | os.PathLike[str]) -> Any:
        return Path(*segments)

    @override
    def __fspath__(self) -> str:
        return self._location

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._location, self._resource_name)


@dataclass(frozen=True)
class PortalDatasets:
    """A portal's collections by name prefix, as far as `reader_groups` may read them. It is empty outside a portal."""

    collections: Mapping[str, DatasetCollection] = field(default_factory=dict)
    # The location of the viewer's own dataset, which is not listed.
    excluded_location: str | None = None
    # Without a file of access rules, every user may read every dataset.
    rules_path: Path | None = None

    @classmethod
    def from_roots(
        cls,
        directory: str | Path | None,
        bucket: str | None,
        link_targets: Sequence[str | Path],
        rules_path: str | Path | None,
    ) -> Self:
        """Open the portal's `directory` and s3:// `bucket`. Symbolic links may also point into `link_targets`."""
        collections: dict[str, DatasetCollection] = {}
        if directory:
            collections[DIRECTORY_PREFIX] = DirectoryCollection(Path(directory), list(map(Path, link_targets)))
        if bucket:
            collections[BUCKET_PREFIX] = BucketCollection(bucket)
        return cls(collections, rules_path=Path(rules_path) if rules_path else None)

    def list_names(self) -> list[str]:
        return [
            prefix + dataset_file.name
            for prefix, collection in self.collections.items()
            for dataset_file in self.filter_readable(collection, collection.list_datasets())
            if dataset_file.location != self.excluded_location
        ]

    def find_dataset(self, name: str) -> PortalDatasetPath | None:
        """Return the readable dataset with the resource name `name`, or None."""
        for prefix, collection in self.collections.items():
            dataset_file = collection.find_dataset(name.removeprefix(prefix)) if name.startswith(prefix) else None
            if dataset_file and self.can_read(collection, dataset_file.name):
                return PortalDatasetPath(dataset_file.location, name)
        return None

    def load_rules(self) -> AccessRules:
        """Read the rules as they are now, so that a change needs no restart."""
        if self.rules_path is None:
            return AccessRules()
        collections = self.collections.values()
        return AccessRules.from_file(
            self.rules_path, lambda name: any(collection.has_path(name) for collection in collections)
        )

    def can_read(self, collection: DatasetCollection, name: str) -> bool:
        """Return whether the current user may read the dataset `name`, which need not exist."""
        return self._build_access_check(collection)(name)

    def can_read_as_much_as(self, groups: frozenset[str] | None) -> bool:
        """Return whether the current user may read every dataset that a user with these `reader_groups` may."""
        user_groups = reader_groups.get()
        return self.rules_path is None or user_groups is None or (groups is not None and groups <= user_groups)

    def filter_readable(self, collection: DatasetCollection, dataset_files: list[DatasetFile]) -> list[DatasetFile]:
        can_read = self._build_access_check(collection)
        return [dataset_file for dataset_file in dataset_files if can_read(dataset_file.name)]

    def _build_access_check(self, collection: DatasetCollection) -> Callable[[str], bool]:
        if self.rules_path is None or (groups := reader_groups.get()) is None:
            return lambda name: True
        rules = self.load_rules()

        def can_read(name: str) -> bool:
            if not rules.is_granted(name, groups):
                return False
            # A symbolic link does not lift the rule of its target.
            target = collection.resolve_name(name)
            return target is None or rules.find_rule(target) is None or rules.is_granted(target, groups)

        return can_read

    def is_restricted_path(self, path: Path) -> bool:
        """Return whether `path`, from a manifest, is a dataset of the portal that the current user may not read."""
        return path.suffix == DATASET_SUFFIX and any(
            (name := collection.resolve_name(os.fspath(path))) and not self.can_read(collection, name)
            for collection in self.collections.values()
        )

    def has_restricted_input(self, entry: LayerEntry) -> bool:
        """Return whether a parameter of `entry` records a dataset that the current user may not read."""
        if self.rules_path is None or reader_groups.get() is None:
            return False
        return any(isinstance(value, str) and self._is_restricted_record(value) for value in entry.parameters.values())

    def has_public_inputs(self, entry: LayerEntry) -> bool:
        """Return whether a user in no group may read every dataset that `entry` records."""
        with reader_groups.set(frozenset()):
            return not self.has_restricted_input(entry)

    def _is_restricted_record(self, recorded_name: str) -> bool:
        """Check "name (hash)". A manifest or the command line records only the base name of a dataset.

        A base name that a restricted dataset has is restricted, unless a readable dataset has that name and hash.
        """
        name = strip_content_hash(recorded_name)
        if name == recorded_name or not name.endswith(DATASET_SUFFIX):
            return False
        paths_by_readability = defaultdict(list)
        for prefix, collection in self.collections.items():
            if name.startswith(prefix):
                return not self.can_read(collection, name.removeprefix(prefix))
            for dataset_file in list_cached_datasets(collection):
                if dataset_file.name.rpartition("/")[2] == name:
                    is_readable = self.can_read(collection, dataset_file.name)
                    paths_by_readability[is_readable].append(PortalDatasetPath(dataset_file.location, name))
        with suppress(InputError):  # a file was removed after it was listed
            return False in paths_by_readability and recorded_name not in map(
                describe_resource, paths_by_readability[True]
            )
        return True
