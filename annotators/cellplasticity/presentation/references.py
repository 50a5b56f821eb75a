"""Descriptions of annotate's references, as JSON values for the panel's forms."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from cellplasticity.analyses.annotate.training import open_reference
from cellplasticity.engine.resources import ResourceCatalog
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.models.model import Model
from cellplasticity.storage.hashing import describe_resource, strip_content_hash


def describe_reference(resources: ResourceCatalog, name: str) -> dict[str, Any]:
    """Describe the reference `name`, which is a resource name or a layer's record, "name (hash)".

    For a record, `state` is "changed" if the hash differs, and "missing" if only the layer's stored model remains.
    """
    is_record = name != strip_content_hash(name)
    path = resources.find_recorded_reference(name) if is_record else resources.resolve_resource("reference", name, True)
    if path is None:
        return {"state": "missing", "kind": "model", "types": []}
    state = "changed" if is_record and describe_resource(path) != name else "current"
    # A directory is a TOSICA model, and has no change token.
    change_token = describe_resource(path) if path.is_dir() else Location(os.fspath(path)).get_change_token()
    return {"state": state, **_read_reference_summary(path, change_token)}


@lru_cache(maxsize=16)
def _read_reference_summary(path: Path, change_token: str) -> dict[str, Any]:
    """Return a model's types, or a dataset's label columns. `change_token` serves only as part of the cache key."""
    reference = open_reference(path)
    if isinstance(reference, Model):
        return {"kind": "model", "types": list(reference.types)}
    if not (label_keys := reference.list_label_candidates()):
        raise InputError(f"{reference.name!r} has no column of cell types, so it cannot be a reference.")
    return {
        "kind": "dataset",
        "n_cells": reference.n_cells,
        "label_key": reference.resolve_label_key(),
        "label_columns": [{"name": key, "types": list(reference.get_labels(key).categories)} for key in label_keys],
    }
