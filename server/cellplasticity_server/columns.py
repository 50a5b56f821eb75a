"""The layer columns in the viewer's sidebar: those of shown layers, and those that a user has requested."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import pandas as pd
import xxhash

from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.storage.hashing import hash_values

# The category for missing values, which cellxgene would display as "null".
MISSING_CATEGORY = "n/a"
# The page fetches and draws every listed column, so columns of older layers are dropped beyond this limit.
MAX_LISTED_COLUMNS = 40
MAX_REQUESTED_COLUMNS = 10
# Maximum listed columns of the main annotate layer, the latest other layer, and each older layer.
_MAIN_LAYER_QUOTA, _LATEST_LAYER_QUOTA, _OLDER_LAYER_QUOTA = 24, 6, 3


@dataclass(frozen=True)
class ViewerColumn:
    # The values, or an empty series of the right dtype for a numeric column that `load_values` reads lazily.
    prototype: pd.Series
    layer: str
    layer_id: str
    # Changes with the values, so that the page refetches only modified columns.
    version: str
    stale: bool = False
    load_values: Callable[[], pd.Series] | None = None

    @property
    def values(self) -> pd.Series:
        return self.load_values().reset_index(drop=True) if self.load_values else self.prototype

    @classmethod
    def from_series(cls, values: pd.Series, entry: LayerEntry) -> ViewerColumn:
        values = values.reset_index(drop=True)
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return cls(values, entry.name, entry.id, xxhash.xxh3_64_hexdigest(values.to_numpy().tobytes()))
        if values.hasnans:
            categories = list(dict.fromkeys([*values.cat.categories, MISSING_CATEGORY]))
            values = values.cat.set_categories(categories).fillna(MISSING_CATEGORY)
        content = values.array.codes.tobytes() + repr(values.cat.categories.tolist()).encode()
        return cls(values, entry.name, entry.id, xxhash.xxh3_64_hexdigest(content))


class ViewerColumnRegistry:
    """Selects and caches the layer columns listed for each user."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._columns_by_layer: dict[tuple[str, str], dict[str, ViewerColumn]] = {}
        self._requested_columns: dict[str | None, dict[str, ViewerColumn]] = {}
        self._cache_by_user: dict[str | None, tuple[str, dict[str, ViewerColumn]]] = {}
        self._request_count = 0
        # ISO time of the latest `promote_layer` call, by (user, layer name).
        self._promotion_times: dict[tuple[str | None, str], str] = {}

    def get_revision(self) -> str:
        """Return a token that changes whenever any process may have changed any user's layers or columns."""
        restricted_names = sorted(self._workspace.repository.list_restricted_names())
        return f"{hash_values(self._workspace.store.compute_revision(), restricted_names)}-{self._request_count}"

    def get_columns(self, user: str | None) -> dict[str, ViewerColumn]:
        with self._lock:
            revision = self.get_revision()
            if user not in self._cache_by_user or self._cache_by_user[user][0] != revision:
                self._cache_by_user[user] = revision, self._collect_columns(user)
            return self._cache_by_user[user][1]

    def add_column(self, values: pd.Series, entry: LayerEntry, user: str | None) -> None:
        column = ViewerColumn.from_series(values, entry)
        with self._lock:
            requested_columns = self._requested_columns.get(user, {}) | {str(values.name): column}
            self._requested_columns[user] = dict(list(requested_columns.items())[-MAX_REQUESTED_COLUMNS:])
            self._request_count += 1

    def promote_layer(self, layer: str, user: str | None) -> None:
        """List the columns of `layer` for `user` as if it were the most recently created layer."""
        with self._lock:
            self._promotion_times[user, layer] = datetime.now(UTC).isoformat()
            self._request_count += 1

    def drop_requested_columns(self, layer: str, user: str | None) -> None:
        with self._lock:
            requested_columns = self._requested_columns.get(user, {})
            self._requested_columns[user] = {
                name: column for name, column in requested_columns.items() if column.layer != layer
            }
            self._request_count += 1

    def _collect_columns(self, user: str | None) -> dict[str, ViewerColumn]:
        entries = [entry for entry in self._workspace.repository.list_layers(user) if entry.stale != "dataset"]
        layer_keys = {(entry.name, entry.created) for entry in entries}
        self._columns_by_layer = {key: columns for key, columns in self._columns_by_layer.items() if key in layer_keys}
        layer_ids = {(entry.name, entry.id) for entry in entries}
        stale_layers = {entry.name for entry in entries if entry.stale}
        requested_columns = {
            name: column
            for name, column in self._requested_columns.get(user, {}).items()
            if (column.layer, column.layer_id) in layer_ids
        }
        columns: dict[str, ViewerColumn] = {}
        for entry, quota in self._assign_quotas([entry for entry in entries if entry.shown and entry.listed], user):
            n_slots = min(quota, MAX_LISTED_COLUMNS - len(columns.keys() | requested_columns.keys()))
            # Skip a layer that is damaged, or that another process has just deleted.
            with suppress(InputError):
                columns |= {name: self._get_cached_column(entry, name) for name in entry.listed[:n_slots]}
        return {
            name: replace(column, stale=True) if column.layer in stale_layers else column
            for name, column in (columns | requested_columns).items()
        }

    def _assign_quotas(self, entries: list[LayerEntry], user: str | None) -> list[tuple[LayerEntry, int]]:
        """Return (entry, maximum column count) pairs in priority order: the main layer, then newest first."""
        sorted_entries = sorted(
            entries,
            key=lambda entry: max(entry.created, self._promotion_times.get((user, entry.name), "")),
            reverse=True,
        )
        annotations = (entry for entry in sorted_entries if entry.annotator == MAIN_LAYER)
        main_entry = min(annotations, key=lambda entry: entry.name != MAIN_LAYER, default=None)
        other_entries = [entry for entry in sorted_entries if entry is not main_entry]
        quotas = [
            (entry, _OLDER_LAYER_QUOTA if index else _LATEST_LAYER_QUOTA) for index, entry in enumerate(other_entries)
        ]
        return [(main_entry, _MAIN_LAYER_QUOTA), *quotas] if main_entry else quotas

    def _get_cached_column(self, entry: LayerEntry, name: str) -> ViewerColumn:
        cached_columns = self._columns_by_layer.setdefault((entry.name, entry.created), {})
        if name not in cached_columns:
            cached_columns[name] = self._load_column(self._workspace.repository.load_current_layer(entry.name), name)
        return cached_columns[name]

    def _load_column(self, layer: Layer, name: str) -> ViewerColumn:
        if layer.dtypes[name] == "category":
            return ViewerColumn.from_series(layer.series(name), layer)
        load = partial(self._read_values, layer.name, name)
        return ViewerColumn(pd.Series(dtype=layer.dtypes[name]), layer.name, layer.id, layer.id, load_values=load)

    def _read_values(self, layer: str, name: str) -> pd.Series:
        return self._workspace.repository.load_current_layer(layer).series(name)
