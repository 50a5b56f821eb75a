"""References for annotate: the portal's datasets, and the validation of uploaded models and of edits."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flask import Flask

from cellplasticity.engine.portal_datasets import PortalDatasets, reader_groups
from cellplasticity.engine.request import Request
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.messages import ParameterRef
from cellplasticity.storage.layer_repository import LayerRepository
from cellplasticity_server.access import get_current_user
from cellplasticity_server.settings import Settings

_FIT_HINT = "Upload a file written by `cellplasticity fit` or `model.save`."
# Advice on files that are likely to be mistaken for a model, by their first bytes.
_HINTS_BY_SIGNATURE = {
    b"\x89HDF": "It is a dataset. Make a model from it with `cellplasticity fit`, or list it in the manifest.",
    b"\x80": f"It is a pickle, such as a CellTypist model, and is not read. {_FIT_HINT}",
}


def attach_portal_datasets(workspace: Workspace, settings: Settings) -> Workspace:
    """Return `workspace` with the portal's datasets as references, and its access rules applied to the layers."""
    if not settings.secret or not (settings.portal_directory or settings.portal_bucket):
        return workspace
    datasets = PortalDatasets.from_roots(
        settings.portal_directory, settings.portal_bucket, settings.portal_link_targets, settings.portal_access
    )
    repository = workspace.repository
    if location := getattr(workspace.data.source, "location", None):
        datasets = replace(datasets, excluded_location=location.address)
    if settings.portal_access:
        is_restricted = datasets.has_restricted_input
        repository = LayerRepository(repository.data, repository.store, repository.content_hashes, is_restricted)
    return Workspace(repository, replace(workspace.manifest, portal_datasets=datasets))


def install_reader_groups(app: Flask) -> None:
    """Restrict each request to the datasets and layers that its user may read. Call after `install_access_checks`."""

    @app.before_request
    def set_reader_groups() -> None:
        user = get_current_user()
        reader_groups.set(None if user.admin else frozenset(user.groups))

    app.teardown_request(clear_reader_groups)


def clear_reader_groups(error: BaseException | None) -> None:
    """End a request's restrictions, because its thread is reused."""
    reader_groups.set(None)


def validate_model_file(path: Path) -> None:
    """Raise InputError unless `path` is a complete model. Only safetensors is parsed, so nothing is unpickled."""
    # The models are imported on use, because they would slow down the viewer's startup.
    from cellplasticity.models.model import Model
    from cellplasticity.models.serialization import is_model_file, read_arrays

    if not is_model_file(path):
        with path.open("rb") as file:
            header = file.read(9)
        # A safetensors file has "{" after the 8-byte length of its header, which may start with any byte.
        if header.endswith(b"{"):
            hint = f"It is truncated, or another program wrote it. {_FIT_HINT}"
        else:
            hint = next((text for start, text in _HINTS_BY_SIGNATURE.items() if header.startswith(start)), _FIT_HINT)
        raise InputError(f"{path.name!r} is not a cellplasticity model. {hint}")
    try:
        Model.from_arrays(read_arrays(path))
    except InputError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError) as error:
        raise InputError(f"The model {path.name!r} is damaged ({type(error).__name__}). {_FIT_HINT}") from error


def validate_reference_changes(request: Request, changes: Mapping[str, Any]) -> None:
    """Raise InputError if annotate's edited `request` would ignore a `reference` or `label_key` in `changes`."""
    from cellplasticity.models.model import Model

    reference = dict(request.parameters)["reference"]
    if reference is not None and "reference" in changes and changes["reference"] is None:
        raise InputError(
            t"The manifest sets {ParameterRef('reference')} for this layer. "
            t"To use the dataset's own labels, set {ParameterRef('name')}, which makes another layer."
        )
    # `reference` is a Model only if the layer's stored model replaces a missing file.
    if isinstance(reference, Model) and changes.get("label_key"):
        raise InputError(
            t"The layer's reference is no longer available, and its stored model cannot learn another column. "
            t"Leave {ParameterRef('label_key')} unchanged, or choose another {ParameterRef('reference')}."
        )
