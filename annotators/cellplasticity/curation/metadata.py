"""A curator's metadata file: the term and evidence of each label, and the dataset's fields for a submission."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from cellplasticity.curation.annotation_directory import (
    SAVING_LOCK_NAME,
    AnnotationDirectory,
    is_valid_annotation_name,
)
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.atomic import make_storage_error, write_atomically
from cellplasticity.io.filesystem.backups import create_backup
from cellplasticity.io.filesystem.locks import acquire_file_lock


class LabelRecord(BaseModel):
    """What a curator stated about one label, and the cells that had the label at the time."""

    term_id: str = ""
    # CAP's text fields, such as `rationale`.
    evidence: dict[str, str] = {}
    n_cells: int
    # The names of a sample of those cells, in the numbering `cell_versions` (see `CellHistory`).
    cells: list[str]
    cell_versions: list[str] = []


class FieldSource(BaseModel):
    """A field's `value` for all cells, or else its obs `column`, whose levels `values` may translate."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    value: str | None = None
    column: str | None = None
    values: dict[str, str] = {}


class CuratorMetadata(BaseModel):
    """The content of the file. Its field names are the stored format."""

    format: Literal[1] = 1
    labels: dict[str, LabelRecord] = {}
    fields: dict[str, FieldSource] = {}


def read_metadata(directory: AnnotationDirectory, curators: Sequence[str] | None = None) -> dict[str, CuratorMetadata]:
    """Return the metadata of those `curators` who have any, by default of all. A CSV path stands for its file name."""
    available_names = directory.list_metadata_names()
    names = [Path(curator).name for curator in curators] if curators else available_names
    return {name: _read_file(directory.find_metadata_path(name)) for name in names if name in available_names}


@contextmanager
def edit_metadata(directory: AnnotationDirectory, curator: str) -> Iterator[CuratorMetadata]:
    """Yield the metadata of `curator` under a lock, and save it, with a backup, unless the block raises."""
    if not is_valid_annotation_name(curator):
        raise InputError(f"{curator!r:.80} cannot name a curator's file. Use a name like those in DATA_annotations/.")
    directory.ensure_editable(curator)
    path = directory.get_metadata_path(curator)
    with acquire_file_lock(path.with_name(SAVING_LOCK_NAME)):
        yield (metadata := _read_file(current_path := directory.find_metadata_path(curator)))
        try:
            if current_path == path:
                create_backup(path, datetime.now())
        except OSError as error:
            raise make_storage_error(path, error) from error
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(metadata.model_dump_json(indent=1), "utf-8")


def _read_file(path: Path | None) -> CuratorMetadata:
    if path is None:
        return CuratorMetadata()
    try:
        return CuratorMetadata.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise InputError(
            f"The curator's file {path.name!r} is damaged, unreadable or from a later release. "
            f"Earlier versions are in {path.stem}-backups."
        ) from error
