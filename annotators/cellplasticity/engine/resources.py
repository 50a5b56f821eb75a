"""Named resource files: those that a manifest lists, uploads, and a portal's datasets."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.portal_datasets import PortalDatasetPath, is_portal_name
from cellplasticity.errors import InputError, NameInUseError, NotFoundError, OverwriteRequiredError, format_names
from cellplasticity.io.filesystem.atomic import PARTIAL_SUFFIX, write_atomically
from cellplasticity.io.filesystem.permissions import create_directory
from cellplasticity.messages import ParameterRef
from cellplasticity.parameters import ResourceKind
from cellplasticity.storage.hashing import describe_resource, strip_content_hash
from cellplasticity.storage.store import Store

MAX_UPLOADS = 200
# Models are over ten times as large as other uploads, so fewer are kept.
MAX_UPLOADED_MODELS = 20
_FILE_NAME = re.compile(r"\w[\w .()+-]{0,99}")
# The names that are passed on to readers as names of built-in libraries.
_LIBRARY_NAME = re.compile(r"\w[\w :(),;-]*")
_LAYER_NAME = re.compile(r"[\w.+~-]+")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xlsx")
_KINDS_WITH_LIBRARIES = ("gene_sets", "gene_list", "prior")
_KIND_LABELS = {"gene_sets": "gene-set library", "regulons": "regulon table", "celltypist": "CellTypist model"}


@dataclass(frozen=True)
class NamedResource:
    kind: str
    name: str
    # "manifest", "upload" or "portal".
    origin: str


class ResourceCatalog:
    """The resources of one dataset, by kind and name. Uploads are files in the store's directory."""

    def __init__(self, manifest: Manifest, store: Store) -> None:
        self._manifest, self._store = manifest, store

    def list_resources(self, kind: str | None = None) -> Sequence[NamedResource]:
        """Return the resources of `kind`, or of all kinds if it is None."""
        resources = [
            NamedResource(*key, "manifest" if key in self._manifest.resources else "upload")
            for key in sorted(self._collect_paths())
            if kind in (None, key[0])
        ]
        portal_names = self._manifest.portal_datasets.list_names() if kind in (None, "reference") else []
        return resources + [NamedResource("reference", name, "portal") for name in portal_names]

    def add_upload(
        self,
        kind: str,
        name: str,
        text: str | bytes,
        overwrite: bool = False,
        validate_file: Callable[[Path], object] | None = None,
    ) -> NamedResource:
        """Store an uploaded file, unless `validate_file` raises for it."""
        if kind not in get_args(ResourceKind):
            raise InputError(f"Uploads are of the kinds {format_names(get_args(ResourceKind))}.")
        if not _FILE_NAME.fullmatch(name) or len(name.encode()) > 200:
            raise InputError(f"{name!r:.80} cannot name a resource. Use up to 100 letters, digits, spaces and . _ + -")
        path = self._store.directory / "resources" / kind / name
        content = text.encode(errors="replace") if isinstance(text, str) else text
        if validate_file:
            # Validate it under its own name, from which readers infer the format.
            with TemporaryDirectory() as directory:
                (trial_path := Path(directory, name)).write_bytes(content)
                validate_file(trial_path)
        with self._store.acquire_lock("resources"):
            paths = self._collect_paths()
            is_replaceable = (kind, name) not in paths or overwrite or paths[kind, name].read_bytes() == content
            if (is_in_manifest := (kind, name) in self._manifest.resources) or not is_replaceable:
                error_type = NameInUseError if is_in_manifest else OverwriteRequiredError
                raise error_type(f"There is already a resource named {name!r}. Choose another name.")
            if len(paths.keys() - self._manifest.resources.keys()) >= MAX_UPLOADS and (kind, name) not in paths:
                raise InputError(f"This dataset has reached the limit of {MAX_UPLOADS} uploads.")
            model_count = sum(key[0] == "reference" for key in paths.keys() - self._manifest.resources.keys())
            if kind == "reference" and model_count >= MAX_UPLOADED_MODELS and (kind, name) not in paths:
                raise InputError(f"This dataset has reached the limit of {MAX_UPLOADED_MODELS} models. Delete one.")
            create_directory(path.parent)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
        return NamedResource(kind, name, "upload")

    def remove_upload(self, kind: str, name: str) -> None:
        """Delete an upload. Layers that were computed from it are unaffected."""
        if NamedResource(kind, name, "upload") not in self.list_resources(kind):
            raise NotFoundError(f"There is no uploaded {_format_kind(kind)} named {name!r:.80}.")
        with self._store.acquire_lock("resources"):
            self._collect_paths()[kind, name].unlink()

    def resolve_resource(self, kind: str, value: Any, remote: bool = False) -> Any:
        """Resolve a parameter's `value` to a Path, a library name or the caller's own object.

        With `remote`, paths and objects are rejected, except for an inline gene list.
        """
        if not isinstance(value, str | os.PathLike):
            is_inline_list = (
                kind == "gene_list" and isinstance(value, list) and all(isinstance(gene, str) for gene in value)
            )
            if remote and not is_inline_list:
                raise InputError(
                    f"A {_format_kind(kind)} is given by a resource's name. {self._describe_available(kind)}"
                )
            return value
        if isinstance(value, PortalDatasetPath):
            return value
        if isinstance(value, Path) and self._manifest.portal_datasets.is_restricted_path(value):
            raise InputError(
                t"The manifest's settings for this analysis are not available to you. "
                t"Set {ParameterRef('name')}, which makes a layer with your own settings."
            )
        name, paths = os.fspath(value), self._collect_paths()
        if kind == "reference" and (portal_dataset := self._manifest.portal_datasets.find_dataset(name)):
            return portal_dataset
        # Arbitrary text may be too long for a path, or start with an unknown "~user".
        with suppress(OSError, RuntimeError):
            path = Path(name).expanduser()
            if not remote and (path.is_file() or (kind == "reference" and path.is_dir())):
                return path.absolute()
        stem_matches = [
            path
            for (resource_kind, resource_name), path in paths.items()
            if resource_kind == kind and resource_name.partition(".")[0] == name
        ]
        if (kind, name) in paths or len(stem_matches) == 1:
            return paths.get((kind, name)) or stem_matches[0]
        # Readers try a name as a path first, so a remote caller's name must not match a local file.
        is_local_file = remote and os.path.lexists(name)
        if kind == "celltypist" and _LIBRARY_NAME.fullmatch(name.removesuffix(".pkl")) and not is_local_file:
            return name
        # A signature may be a layer's name, whose existence the planner checks.
        if kind == "signature" and _LAYER_NAME.fullmatch(name) and not name.lower().endswith(_TABLE_SUFFIXES):
            return name
        if kind in _KINDS_WITH_LIBRARIES and _LIBRARY_NAME.fullmatch(name) and not is_local_file:
            return name
        if remote:
            raise InputError(
                f"There is no {_format_kind(kind)} named {name!r:.80}, and paths are not read. "
                f"{self._describe_available(kind)}"
            )
        raise InputError(f"There is no {_format_kind(kind)} file {name!r}. Check its path.")

    def find_recorded_reference(self, recorded_name: str) -> Path | None:
        """Return the current file of the reference that a layer recorded as "name (hash)", or None if there is none.

        The content may have changed. Among several files of that name, only one with that hash matches.
        """
        name = strip_content_hash(recorded_name)
        if is_portal_name(name):
            return self._manifest.portal_datasets.find_dataset(name)
        # A manifest's resource is recorded by its file name, which may differ from its resource name.
        reference_paths = {path for (kind, _), path in self._collect_paths().items() if kind == "reference"}
        candidates = sorted(path for path in reference_paths if path.name == name and path.exists())
        if len(candidates) > 1:
            candidates = [path for path in candidates if describe_resource(path) == recorded_name]
        return next(iter(candidates), None)

    def _describe_available(self, kind: str) -> str:
        names = [resource.name for resource in self.list_resources(kind)]
        return f"The resources of that kind are {format_names(names)}."

    def _collect_paths(self) -> dict[tuple[str, str], Path]:
        uploads = {
            (path.parent.name, path.name): path
            for directory in reversed(self._store.directories)
            for path in directory.glob("resources/*/[!.]*")
            if path.suffix != PARTIAL_SUFFIX
        }
        is_restricted = self._manifest.portal_datasets.is_restricted_path
        return uploads | {key: path for key, path in self._manifest.resources.items() if not is_restricted(path)}


def _format_kind(kind: str) -> str:
    return _KIND_LABELS.get(kind, kind.replace("_", " "))
