"""The rules for choosing layer names and for replacing layers."""

import re
from collections.abc import Collection, Iterable
from itertools import count, permutations

from cellplasticity.contract.hooks import DefaultName
from cellplasticity.contract.layer import LayerEntry
from cellplasticity.contract.names import MAX_NAME_LENGTH, format_column_name, to_layer_name
from cellplasticity.engine.registry import load_annotators
from cellplasticity.engine.request import Request
from cellplasticity.engine.subjects import (
    MAX_SUBJECT_LABELS,
    format_subject_value,
    is_subject_value,
    list_subject_changes,
)
from cellplasticity.errors import ForbiddenError, InputError, NameInUseError, OverwriteRequiredError, format_names
from cellplasticity.messages import ParameterRef
from cellplasticity.storage.store import Entries


def is_same_request(request: Request, entry: LayerEntry) -> bool:
    """Return whether `entry` has the annotator and parameters of `request`."""
    stored_values = request.fill_stored_parameters(entry.parameters)
    return entry.annotator == request.annotator.name and stored_values == request.recorded_parameters


def has_custom_name(entry: LayerEntry) -> bool:
    """Return whether the layer's name is not the one that a request without `name` generates."""
    if stem := _build_stored_stem(entry):
        return not _has_stem(entry, stem)
    return entry.original_name != entry.annotator


def has_automatic_name(entry: LayerEntry) -> bool:
    """Return whether a request with `AUTOMATIC_NAME` could have generated the layer's name."""
    stem = _build_stored_stem(entry) or entry.annotator
    labels = dict.fromkeys(
        format_subject_value(key, value)
        for key, value in entry.parameters.items()
        if value is None or is_subject_value(value)
    )
    suffixes = (suffix for length in range(MAX_SUBJECT_LABELS + 1) for suffix in permutations(labels, length))
    return any(_has_stem(entry, "_".join([stem, *suffix])) for suffix in suffixes)


def choose_name(
    request: Request, entries: Entries, restricted_names: Collection[str], pending_names: Collection[str] = ()
) -> str:
    """Return the layer name for a `request` without one.

    `restricted_names` are those of layers that the user may not read, and `pending_names` those of active jobs. Both
    are casefolded.

    With `request.has_automatic_name`, a layer of another subject is never replaced: the name then states how the
    request differs from it, as in "gsea_reactome".
    """
    naming = request.annotator.find_hook(DefaultName)
    generated_stem = naming.build(request.parameters) if naming else ""
    stem = _to_name_stem(generated_stem or request.annotator.name)
    existing_entry, reserved_names = entries.get(stem), {*load_annotators(), *restricted_names, *pending_names}
    if request.has_automatic_name and existing_entry and _must_preserve(existing_entry, request):
        changed_keys = list_subject_changes(request, existing_entry)[:MAX_SUBJECT_LABELS]
        labels = dict.fromkeys(format_subject_value(key, request.recorded_parameters[key]) for key in changed_keys)
        stem = _to_name_stem("_".join([stem, *labels]))
        if _list_prefixed_columns(stem, (), entries):
            reserved_names.add(stem.casefold())
    elif not (generated_stem or (request.has_automatic_name and stem in restricted_names)):
        return request.annotator.name
    unreserved_entries = {name: entry for name, entry in entries.items() if name.casefold() not in reserved_names}
    return _find_free_name(stem, request, unreserved_entries, reserved_names)


def _must_preserve(entry: LayerEntry, request: Request) -> bool:
    """Return whether `entry` has another subject than `request`, or is another user's current result."""
    is_foreign = entry.owner != request.user and not (entry.stale or is_same_request(request, entry))
    return is_foreign or bool(list_subject_changes(request, entry))


def _build_stored_stem(entry: LayerEntry) -> str:
    """Return the name that the annotator's `DefaultName` hook gives to the parameters of `entry`, or ""."""
    annotator = load_annotators().get(entry.annotator)
    naming = annotator and annotator.find_hook(DefaultName)
    return naming.build(annotator.parameters.model_construct(**entry.parameters)) if annotator and naming else ""


def _has_stem(entry: LayerEntry, stem: str) -> bool:
    """Return whether the layer's name is `stem`, with or without a numeric suffix."""
    return _to_name_stem(stem) in (entry.original_name, re.sub(r"_\d+$", "", entry.original_name))


def _to_name_stem(text: str) -> str:
    return to_layer_name(text)[: MAX_NAME_LENGTH - 5]


def _find_free_name(stem: str, request: Request, entries: Entries, reserved_names: Collection[str]) -> str:
    """Return `stem`, with a numeric suffix if it is in use. A user's repeated request gets its existing name."""
    entries_by_casefold = {name.casefold(): entry for name, entry in entries.items()}
    for name in (stem if suffix == 1 else f"{stem}_{suffix}" for suffix in count(1)):
        existing_entry = entries_by_casefold.get(name.casefold())
        is_repeat = (
            existing_entry
            and existing_entry.name == name
            and is_same_request(request, existing_entry)
            and existing_entry.owner == request.user
        )
        if is_repeat or (existing_entry is None and name.casefold() not in reserved_names):
            return name
    raise AssertionError


def check_name_available(request: Request, entries: Entries, layer_id: str | None = None) -> None:
    """Raise an InputError if `request` would replace a layer without permission or without `overwrite`.

    `layer_id` is the id of the new layer. During planning it is None, and a repeated request always passes.
    """
    existing_entry = next((entries[name] for name in entries if name.casefold() == request.name.casefold()), None)
    if existing_entry is None or (existing_entry.id == layer_id and existing_entry.name == request.name):
        return
    if existing_entry.name != request.name:
        raise NameInUseError(
            f"{request.name!r} differs only in case from the layer {existing_entry.name!r}. Choose another."
        )
    is_repeat = request.is_rerun or is_same_request(request, existing_entry)
    if is_repeat and layer_id is None and not request.is_rerun:
        return
    if request.has_automatic_name and _must_preserve(existing_entry, request):
        raise NameInUseError(f"Another run has just taken the name {request.name!r}. Try again.")
    is_owner = existing_entry.owner == request.user
    is_default_or_automatic = (
        request.name == request.annotator.name or existing_entry.provenance["origin"] == request.origin != "user"
    )
    # Any user may refresh a stale default or automatic layer, and the manifest may replace one.
    is_refresh = is_default_or_automatic and (bool(existing_entry.stale) or request.origin == "manifest")
    if is_refresh or (is_owner and (is_repeat or is_default_or_automatic)):
        return
    if not is_owner and not request.admin:
        error_type = ForbiddenError if request.parameters.overwrite else NameInUseError
        owner = existing_entry.owner or "everyone"
        raise error_type(f"The layer {existing_entry.name!r} belongs to {owner}. Give yours another name.")
    if not (request.parameters.overwrite or request.is_rerun):
        raise OverwriteRequiredError(
            t"There is already a layer named {existing_entry.name!r}. "
            t"Choose another name, or set {ParameterRef('overwrite')}."
        )


def should_keep_replaced(existing_entry: LayerEntry | None, request: Request, entries: Entries, layer_id: str) -> bool:
    """Return whether the layer that `request` replaces is retained as NAME~N.

    It is discarded only if no layer depends on it, and it is either incomplete or overwritten by its owner.
    """
    if existing_entry is None or existing_entry.id == layer_id:
        return False
    has_dependants = any(existing_entry.id in entry.dependencies.values() for entry in entries.values())
    return has_dependants or (
        existing_entry.complete and not (request.parameters.overwrite and existing_entry.owner == request.user)
    )


def _list_prefixed_columns(name: str, dataset_columns: Iterable[str], entries: Entries) -> list[str]:
    """Return the columns that have the prefix of the layer `name`.

    The columns of that layer, and of layers whose names extend it (ko_2 for ko), are exempt.
    """
    prefix = format_column_name(name, "")
    other_entries = [
        entry
        for other_name, entry in entries.items()
        if not f"{other_name}_".casefold().startswith(f"{name}_".casefold())
    ]
    columns = [*map(str, dataset_columns), *(column for entry in other_entries for column in entry.columns.values())]
    return [column for column in columns if f"{column}_".startswith(f"{prefix}_")]


def check_column_prefix(name: str, dataset_columns: Iterable[str], entries: Entries) -> None:
    """Raise InputError if another layer's column, or one of `dataset_columns`, has the prefix of the layer `name`."""
    if conflicting_columns := _list_prefixed_columns(name, dataset_columns, entries):
        raise InputError(
            f"The name {name!r} would clash with the column {format_names(conflicting_columns, 3)}. Choose another."
        )


def check_column_conflicts(layer: LayerEntry, entries: Entries) -> None:
    """Raise NameInUseError if another layer has one of the obs or obsm names of `layer`."""
    new_names = {*layer.columns.values(), *layer.obsm_keys.values()}
    for other_entry in entries.values():
        conflicting_names = new_names & {*other_entry.columns.values(), *other_entry.obsm_keys.values()}
        if conflicting_names and other_entry.name != layer.name:
            raise NameInUseError(
                f"The layers {layer.name!r} and {other_entry.name!r} would both have "
                f"{format_names(sorted(conflicting_names), 3)}. Choose another name, or delete one."
            )
