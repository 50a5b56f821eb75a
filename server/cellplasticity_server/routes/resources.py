"""Routes for named resources: the manifest's files, built-in libraries, uploads and the portal's datasets."""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from flask import Blueprint
from pydantic import Base64Bytes, Field
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from cellplasticity.analyses._common.gene_sets import load_dataset_gene_sets, match_gene_sets
from cellplasticity.cell_ontology.terms import load_ontology
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError
from cellplasticity.io.readers.celltypist import MODEL_NAMES, read_celltypist
from cellplasticity.io.readers.fold_changes import read_fold_changes
from cellplasticity.io.readers.gene_sets import GeneSets
from cellplasticity.io.readers.msigdb import LIBRARY_NAMES
from cellplasticity.io.readers.priors import PRIOR_NAMES, TF_LIST_NAMES, load_prior, load_tfs
from cellplasticity.io.readers.text import SEPARATORS, read_content, read_lines
from cellplasticity.parameters import ResourceKind
from cellplasticity_server.access import get_current_user, require_writable
from cellplasticity_server.references import validate_model_file
from cellplasticity_server.search import SearchQuery, find_best_matches
from cellplasticity_server.serialization import RequestModel, parse_request
from cellplasticity_server.service import get_current_service
from cellplasticity_server.settings import MAX_BODY_BYTES, MAX_MODEL_BYTES

_LIBRARIES = {"gene_sets": LIBRARY_NAMES, "prior": PRIOR_NAMES, "gene_list": TF_LIST_NAMES, "celltypist": MODEL_NAMES}

# The limits on a text upload, after decompression.
MAX_EXPANDED_BYTES, MAX_LINES, MAX_FIELDS = 64 * 2**20, 500_000, 5_000_000
_BINARY_KINDS = ("reference", "celltypist")

_READERS: dict[str, Callable[[Path], object]] = {
    "gene_list": load_tfs,
    "prior": load_prior,
    "signature": read_fold_changes,
    "celltypist": read_celltypist,
    "ontology": load_ontology,
    "reference": validate_model_file,
}

blueprint = Blueprint("resources", __name__)


class UploadTooLargeError(HTTPException):
    code, name = 413, "Too large"
    description = (
        f"The upload is over the limit of {MAX_MODEL_BYTES // 2**20} MB for a model, or {MAX_BODY_BYTES // 2**20} MB "
        "for another file. Name a larger file in the dataset's manifest."
    )


class ResourceQuery(RequestModel):
    kind: ResourceKind | None = Field(None, description="The kind to list. By default, all.")


@blueprint.get("/resources")
@parse_request(ResourceQuery)
def list_resources(query: ResourceQuery) -> list[dict[str, str]]:
    """List the resources that requests can name instead of a file. Libraries are downloaded on first use."""
    workspace = get_current_service().workspace
    other_species = {"human": "mouse", "mouse": "human"}.get(workspace.data.species or "", "no species")
    libraries = [
        {"kind": kind, "name": name, "origin": "library"}
        for kind, names in _LIBRARIES.items()
        for name in names
        if query.kind in (None, kind) and not name.endswith(other_species)
    ]
    return [*map(asdict, workspace.resources.list_resources(query.kind)), *libraries]


class ReferenceQuery(RequestModel):
    name: str = Field(description="A resource name, or the value of `reference` that a layer records.")


@blueprint.get("/reference")
@parse_request(ReferenceQuery)
def get_reference(query: ReferenceQuery) -> dict[str, Any]:
    """Get a reference's types or label columns, and whether it has changed since a layer used it."""
    from cellplasticity.presentation.references import describe_reference  # imports the models, which is slow

    return describe_reference(get_current_service().workspace.resources, query.name)


class UploadRequest(RequestModel):
    name: str = Field(description="A file name, such as pathways.gmt.")
    kind: ResourceKind = "gene_sets"
    text: str | None = Field(None, description="The file's content.")
    base64: Base64Bytes | None = Field(None, description="The file's bytes, in place of text.")
    overwrite: bool = Field(False, description="Replace an upload of that name. In a portal, administrators may.")


@blueprint.post("/resources")
@require_writable
@parse_request(UploadRequest)
def upload_resource(upload: UploadRequest) -> tuple[dict[str, str], int]:
    """Validate a file and store it with the layers as a named resource."""
    content = upload.base64 or upload.text
    if not content:
        hint = " Give its content as text or as base64." if upload.text is None and upload.base64 is None else ""
        raise InputError(f"The upload {upload.name!r:.80} is empty.{hint}")
    if upload.kind == "reference" and len(content) > MAX_MODEL_BYTES:
        raise UploadTooLargeError
    if upload.kind != "reference" and len(content) > MAX_BODY_BYTES:
        raise RequestEntityTooLarge
    if upload.overwrite:
        get_current_user().require_permission(None, "replace an upload")
    workspace = get_current_service().workspace
    validate_file = partial(_validate_upload, workspace.data, upload.kind)
    resource = workspace.resources.add_upload(upload.kind, upload.name, content, upload.overwrite, validate_file)
    return asdict(resource), 201


def _validate_upload(data: Dataset, kind: str, path: Path) -> None:
    """Parse `path` with the reader for `kind`, so that an invalid file is rejected at upload."""
    if kind not in _BINARY_KINDS:
        _validate_text_size(path)
    if kind == "gene_sets":
        match_gene_sets(data, load_dataset_gene_sets(data, path))
    else:
        _READERS.get(kind, partial(read_lines, description="table"))(path)


def _validate_text_size(path: Path) -> None:
    """Reject a text file that would take the shared server more than seconds to parse."""
    content = read_content(path, "upload", MAX_EXPANDED_BYTES)
    line_count = max(content.count(b"\n"), content.count(b"\r"))
    field_count = line_count + sum(content.count(separator.encode()) for separator in SEPARATORS)
    if line_count > MAX_LINES or field_count > MAX_FIELDS:
        raise InputError(
            f"The upload {path.name!r} is over the limit of {MAX_LINES:,} lines or {MAX_FIELDS:,} values. "
            "Name a larger file in the dataset's manifest."
        )


class DeleteResourceRequest(RequestModel):
    kind: ResourceKind = "gene_sets"


@blueprint.post("/resources/<name>/delete")
@require_writable
@parse_request(DeleteResourceRequest)
def delete_resource(body: DeleteResourceRequest, name: str) -> dict[str, str]:
    """Delete an upload. In a portal, requires an administrator."""
    get_current_user().require_permission(None, "delete an upload")
    get_current_service().workspace.resources.remove_upload(body.kind, name)
    return {"deleted": name}


@lru_cache(maxsize=2)
def _load_gene_sets(data: Dataset, source: Path | str, mtime_ns: int) -> GeneSets:
    """Read the gene sets in `source`. `mtime_ns` serves only as part of the cache key."""
    return load_dataset_gene_sets(data, source)


@blueprint.get("/resources/<name>/sets")
@parse_request(SearchQuery)
def search_gene_sets(query: SearchQuery, name: str) -> list[dict[str, Any]]:
    """Search the gene sets of a file or library, with the number of their genes found in the dataset."""
    workspace = get_current_service().workspace
    source = workspace.resources.resolve_resource("gene_sets", name, remote=True)
    sets = _load_gene_sets(workspace.data, source, source.stat().st_mtime_ns if isinstance(source, Path) else 0)
    names = list(sets)
    return [
        {
            "name": set_name,
            "n_genes": len(sets[set_name]),
            "n_found": len(workspace.data.match_genes(sets[set_name]).matched),
        }
        for set_name in (names[position] for position in find_best_matches(query, names))
    ]
