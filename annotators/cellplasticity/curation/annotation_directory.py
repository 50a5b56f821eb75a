"""A dataset's annotation directory in cellxgene-gateway's layout: one NAME.csv per curator, and its metadata."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path

import pandas as pd

from cellplasticity.engine.collection import DATASET_SUFFIX, is_safe_relative_name
from cellplasticity.engine.execution import get_login_name
from cellplasticity.engine.orphaned_stores import consolidate_stores
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.filesystem.atomic import make_storage_error, write_atomically
from cellplasticity.io.filesystem.backups import create_backup
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.filesystem.locks import acquire_file_lock
from cellplasticity.io.filesystem.overlay import CONFLICT_SUFFIX
from cellplasticity.io.filesystem.permissions import ANNOTATIONS_SUFFIX
from cellplasticity.io.filesystem.store_directories import create_store_directory, get_annotation_overlay
from cellplasticity.io.filesystem.transfers import TransferError, call_filesystem, call_with_retries, is_http_url
from cellplasticity.io.readers.annotation_csv import (
    VERSIONS_ATTRIBUTE,
    align_labels_to_cells,
    check_cells_match,
    read_annotation_file,
)
from cellplasticity.storage.layer_repository import LayerRepository

GENE_SETS_SUFFIX = "_gene_sets"
_METADATA_SUFFIX = ".metadata.json"
SAVING_LOCK_NAME = ".saving.lock"
# File names are limited to 255 bytes, and the viewer appends a suffix and a timestamp for backups.
MAX_NAME_BYTES = 150


def is_valid_annotation_name(name: str) -> bool:
    is_valid = is_safe_relative_name(name) and "/" not in name and len(name.encode()) <= MAX_NAME_BYTES
    return is_valid and not name.endswith(GENE_SETS_SUFFIX)


class AnnotationDirectory:
    """The `DATA_annotations/` sibling of a dataset.

    If it is read-only or remote, each file is copied to the user's data directory when first opened, and edited there.
    It moves back when it is opened after the sibling has become writable.
    """

    def __init__(self, dataset: str | os.PathLike[str]) -> None:
        self._location = Location.from_address(dataset)
        self._sibling_address = self._location.address.removesuffix(DATASET_SUFFIX) + ANNOTATIONS_SUFFIX
        self._overlay = get_annotation_overlay(self._location)

    @property
    def directories(self) -> list[Path]:
        """The local directories that may hold files. New files are written to the first."""
        return self._overlay.directories

    def get_labels_path(self, name: str) -> Path:
        return self.directories[0] / f"{name}.csv"

    def get_gene_sets_path(self, name: str) -> Path:
        return self.get_labels_path(name + GENE_SETS_SUFFIX)

    def get_metadata_path(self, name: str) -> Path:
        return self.directories[0] / f"{name}{_METADATA_SUFFIX}"

    def list_sibling_addresses(self, name: str) -> list[str]:
        """Return the addresses in the sibling directory that a viewer of the file `name` may read or write."""
        stems = (name, name + GENE_SETS_SUFFIX)
        files = [*(Path(f"{stem}.csv") for stem in stems), self.get_metadata_path(name)]
        return [f"{self._sibling_address}/{entry}" for file in files for entry in (file.name, f"{file.stem}-backups")]

    def validate_path_is_outside(self, path: Path) -> None:
        """Reject an output `path` in the directory, where it would overwrite or be mistaken for a curator's file."""
        if path.resolve().parent in map(Path.resolve, self.directories):
            raise InputError(f"{str(path)!r} is in the directory of the curators' own files. Choose another directory.")

    @cached_property
    def _remote_file_names(self) -> list[str]:
        """The file names in a bucket's sibling directory. HTTP has no listings, and a public bucket may forbid them."""
        if not self._location.is_remote or is_http_url(self._sibling_address):
            return []
        try:
            keys = call_with_retries(lambda: call_filesystem(self._sibling_address, "ls", detail=False))
        except TransferError as error:
            if error.is_transient:
                raise InputError(f"The labels of {self._location.name!r} cannot be listed ({error}).") from error
            return []
        return [key.rpartition("/")[2] for key in keys]

    def _list_local_files(self) -> list[str]:
        """Return the file names in both directories. Symbolic links are skipped."""
        names = []
        for directory in self.directories:
            with suppress(OSError), os.scandir(directory) as entries:
                names += [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
        return names

    def list_names(self) -> list[str]:
        files = self._list_local_files() + self._remote_file_names
        stems = {file.removesuffix(".csv") for file in files if file.endswith(".csv")}
        return sorted(filter(is_valid_annotation_name, {stem.removesuffix(GENE_SETS_SUFFIX) for stem in stems}))

    def list_metadata_names(self) -> list[str]:
        files = {file for file in self._list_local_files() + self._remote_file_names if file.endswith(_METADATA_SUFFIX)}
        return sorted(filter(is_valid_annotation_name, (file.removesuffix(_METADATA_SUFFIX) for file in files)))

    def list_notices(self, name: str) -> list[str]:
        """Return what the curator of the file `name` must know about where it is saved."""
        prefixes = (f"{name}.csv.", f"{name}{GENE_SETS_SUFFIX}.csv.", f"{name}{_METADATA_SUFFIX}.")
        notices = [
            f"{file} holds changes that were saved separately from the current file, and are not shown. "
            "Copy over what you need, then delete it."
            for file in self._list_local_files()
            if file.startswith(prefixes) and file.endswith(CONFLICT_SUFFIX)
        ]
        if self._overlay.shared and self.directories[0] != self._overlay.shared:
            notices.append(
                f"You cannot write to {self._overlay.shared.name!r}, so your labels are saved in your own data "
                "directory, where other accounts do not see them. Once you can, opening the viewer moves them there."
            )
        return notices

    def ensure_editable(self, name: str) -> None:
        """Create the writable directory, and bring the current version of each file of `name` into it."""
        if not self.directories[0].exists():
            consolidate_stores(self._location)
        create_store_directory(self._location, directory := self.directories[0])
        paths = (self.get_labels_path(name), self.get_gene_sets_path(name), self.get_metadata_path(name))
        try:
            with acquire_file_lock(directory / SAVING_LOCK_NAME):
                for path in paths:
                    if path.is_file() and self._overlay.find_current_version(path.name) not in (path, None):
                        create_backup(path, datetime.now())
                    self._overlay.check_out(path.name)
                if not (directory / f".{name}.owner").exists():
                    self._overlay.check_out(f".{name}.owner")
                for path in (path for path in paths if not path.exists() and path.name in self._remote_file_names):
                    remote_file = Location(f"{self._sibling_address}/{path.name}")
                    with remote_file.open() as original, write_atomically(path) as copy_path:
                        copy_path.write_bytes(original.read())
        except OSError as error:
            raise make_storage_error(directory, error) from error

    def get_owner(self, name: str) -> str | None:
        for directory in self.directories:
            with suppress(OSError):
                return (directory / f".{name}.owner").read_text("utf-8")
        return None

    def assign_owner(self, name: str, user: str) -> None:
        """Record `user` as the owner of the file `name`, unless it already has an owner."""
        if self.get_owner(name) is None:
            self.ensure_editable(name)
            with acquire_file_lock(self.directories[0] / ".owners.lock"):
                if self.get_owner(name) is None:
                    with write_atomically(self.directories[0] / f".{name}.owner") as temporary_path:
                        temporary_path.write_text(user, "utf-8")

    def find_name_for_user(self, user: str) -> str:
        """Return the sanitized `user` name, with a numeric suffix if another user owns the file of that name."""
        stem = re.sub(r"[^\w.@-]+", "-", user)[:32].lstrip(".").replace(GENE_SETS_SUFFIX, "") or "curator"
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(name for name in names if self.get_owner(name) in (None, user))

    def acquire_user_file(self, user: str) -> str:
        """Return the name of a file that `user` owns, retrying if another user takes the name concurrently."""
        while self.get_owner(name := self.find_name_for_user(user)) != user:
            self.assign_owner(name, user)
        return name

    def acquire_login_file(self) -> str:
        """Return the name of the file that a viewer launched by this account opens."""
        return self.acquire_user_file(get_login_name() or "curator")

    def read_labels(self, name: str) -> pd.DataFrame:
        path = self._find_current_version(name, self.get_labels_path(name))
        return read_annotation_file(path) if path else pd.DataFrame()

    def find_metadata_path(self, name: str) -> Path | None:
        return self._find_current_version(name, self.get_metadata_path(name))

    def _find_current_version(self, name: str, path: Path) -> Path | None:
        """Return the file to read in place of the writable `path` of the curator `name`, or None if there is none."""
        if not path.exists() and path.name in self._remote_file_names:
            self.ensure_editable(name)
        return self._overlay.find_current_version(path.name)


def collect_curator_labels(
    column: str,
    files: Mapping[str, pd.DataFrame],
    cells: pd.Index,
    curators: Sequence[str] | None = None,
    may_be_undecided: bool = False,
) -> pd.DataFrame:
    """Return cells × curators labels from `column` of each file. `curators` defaults to all who have the column.

    With `may_be_undecided`, a file with no columns at all leaves every cell undecided, and so does an empty `files`.
    """
    if may_be_undecided:
        curators = [name for name in curators or () if name not in files or not files[name].columns.empty]
        if not curators and all(labels.columns.empty for labels in files.values()):
            return pd.DataFrame({column: pd.Categorical([None] * len(cells))})
    curators_with_column = [name for name, labels in files.items() if column in labels]
    if not curators_with_column:
        columns = sorted({name for labels in files.values() for name in labels})
        raise InputError(
            f"No curator has a column {column!r}. The curators are {format_names(files)}, and their columns "
            f"{format_names(columns)}."
        )
    if curators_without_column := [name for name in curators or () if name not in curators_with_column]:
        raise InputError(
            f"The column {column!r} is missing from the labels of {format_names(curators_without_column)}. "
            f"These curators have it: {format_names(curators_with_column)}."
        )
    # One curator's cells may all have been filtered out, but not everyone's.
    if not any(files[name].index.isin(cells.astype(str)).any() for name in curators or curators_with_column):
        raise InputError(f"The curators' column {column!r} has none of this dataset's cells. It was made for another.")
    return pd.DataFrame(
        {
            name: align_labels_to_cells(files[name][column], cells, f"The annotation file of {name!r}")
            for name in curators or curators_with_column
        }
    )


def read_curator_labels(
    dataset: str | os.PathLike[str],
    column: str,
    repository: LayerRepository,
    curators: Sequence[str] | None = None,
    may_be_undecided: bool = False,
) -> pd.DataFrame:
    """Read files for `collect_curator_labels`. `curators` are names in the annotation directory, or CSV paths."""
    directory = AnnotationDirectory(dataset)
    names = sorted({*directory.list_names(), *directory.list_metadata_names()})
    if unknown_curators := [name for name in curators or () if name not in names and not Path(name).is_file()]:
        raise InputError(
            f"{format_names(unknown_curators)} is neither a curator nor a file. The curators are {format_names(names)}."
        )
    history, cells, files = repository.cell_history, repository.data.cell_names, {}
    for name in curators or names:
        if name in names:
            files[name] = history.update_table(directory.read_labels(name))
        else:
            table = read_annotation_file(Path(name))
            files[name] = table.set_axis(history.update_names(table.index, table.attrs.get(VERSIONS_ATTRIBUTE, [])))
            check_cells_match(files[name].index, cells, f"The annotation file of {name!r}")
    return collect_curator_labels(column, files, cells, curators, may_be_undecided)
