"""Locked, atomic writes of annotation files, which several viewers may share."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from flask import abort, jsonify, make_response
from server.common.utils.data_locator import DataLocator

from cellplasticity.curation.annotation_directory import SAVING_LOCK_NAME
from cellplasticity.errors import StorageError
from cellplasticity.io.filesystem.atomic import make_storage_error, write_atomically
from cellplasticity.io.filesystem.backups import create_backup
from cellplasticity.io.filesystem.checksums import hash_file
from cellplasticity.io.filesystem.locations import format_change_token
from cellplasticity.io.filesystem.locks import acquire_file_lock


def get_file_signature(filename: str | None) -> str:
    """Return a string that changes whenever a local file is written, or "" for a missing or remote file.

    It is unchanged when the file moves between the shared and the private directory, so an open page can still save.
    """
    if filename is None or not (locator := DataLocator(filename)).islocal() or not locator.exists():
        return ""
    status = (path := Path(locator.abspath())).stat()
    return f"{status.st_mtime_ns}-{_hash_file_version(path, format_change_token(status))}"


@lru_cache(maxsize=256)
def _hash_file_version(path: Path, change_token: str) -> str:
    """Hash the content of `path`. `change_token` serves only as part of the cache key."""
    return hash_file(path)


@contextmanager
def lock_for_saving(filename: str, prepare: Callable[[], None]) -> Iterator[Path | None]:
    """Call `prepare`, then yield the local path under an inter-process lock. Yield None for a remote file.

    Storage errors abort the request with 507, where cellxgene would report bad input.
    """
    if not (locator := DataLocator(filename)).islocal():
        yield None
        return
    path = Path(locator.abspath())
    try:
        prepare()
        with acquire_file_lock(path.with_name(SAVING_LOCK_NAME)):
            yield path
    except (OSError, StorageError) as error:
        cause = make_storage_error(path, error) if isinstance(error, OSError) else error
        abort(make_response(jsonify(message=str(cause)), 507))


def replace_file(path: Path, description: str, content: str, is_unreadable: bool) -> None:
    """Replace `path` atomically and back up the old file, with an extra .damaged copy if `is_unreadable`.

    cellxgene's writer moves the old file and then writes in place, so a kill can leave a partial file or none.
    """
    now = datetime.now()
    header = f"# {description} generated on {now:%Y-%m-%dT%H:%M:%S} using cellxgene version {version('cellxgene')}\n"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(content and header + content, encoding="utf-8", newline="")
        if path.exists():
            create_backup(path, now)
            if is_unreadable:
                shutil.copy(path, path.with_name(f"{path.name}.{now:%Y-%m-%dT%H-%M-%S}.damaged"))
