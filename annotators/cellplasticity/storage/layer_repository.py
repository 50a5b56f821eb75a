"""Layer lookup, caching, staleness and visibility, over any `Store`."""

import json
import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from itertools import starmap
from threading import Lock
from typing import Any

from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import REPLACED_SEPARATOR
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, NameInUseError, NotFoundError, PlasticityWarning, format_names
from cellplasticity.storage.cell_history import CellHistory
from cellplasticity.storage.content_hashes import ContentHashCache
from cellplasticity.storage.elements import FORMAT_VERSION, decode_entry
from cellplasticity.storage.layer_file import DamagedLayerError
from cellplasticity.storage.store import Entries, Store, StoreFactory

MAX_CACHED_LAYERS = 6
# Its content is {user: {layer name: (is visible, layer id)}}.
_VISIBILITY_SIDECAR = "shown"
# Its content is {"NAME ID": record}, for the deleted layers that another layer was computed from.
_DELETED_SIDECAR = "deleted"


class LayerRepository:
    """The stored layers of the dataset `data`.

    `is_restricted` tells whether the current user may not read a layer's inputs. Such a layer, and those computed
    from it, are then treated as absent.
    """

    def __init__(
        self,
        data: Dataset,
        store: Store,
        content_hashes: ContentHashCache,
        is_restricted: Callable[[LayerEntry], bool] | None = None,
    ) -> None:
        self.data, self.store, self.content_hashes, self._is_restricted = data, store, content_hashes, is_restricted
        self.cell_history = CellHistory(data, store, content_hashes)
        self._cache: OrderedDict[tuple[str, str], Layer] = OrderedDict()
        self._cache_lock = Lock()

    @classmethod
    def from_store_factory(
        cls, data: Dataset, open_store: StoreFactory, is_restricted: Callable[[LayerEntry], bool] | None
    ) -> LayerRepository:
        content_hashes = ContentHashCache(data)
        return cls(data, open_store(data, content_hashes), content_hashes, is_restricted)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the caches. The unpickled `data` refuses to read another version of its file."""
        return self.from_store_factory, (self.data, self.store.get_factory(), self._is_restricted)

    def with_data(self, data: Dataset) -> LayerRepository:
        """Return a repository with the same store for `data`, which is this dataset with added columns."""
        return LayerRepository(data, self.store, self.content_hashes, self._is_restricted)

    def list_restricted_names(self) -> set[str]:
        """Return the case-folded names of the layers that the current user may not read."""
        entries = self.store.get_entries() if self._is_restricted else {}
        return {name.casefold() for name in entries.keys() - self._omit_restricted(entries).keys()}

    def check_name_unrestricted(self, name: str) -> None:
        """Raise NameInUseError if storing a layer as `name` would replace one that the current user may not read."""
        if name.casefold() in self.list_restricted_names():
            raise NameInUseError(f"The layer name {name!r} is not available. Give yours another name.")

    def _omit_restricted(self, entries: Entries) -> Entries:
        if self._is_restricted is None:
            return entries
        all_entries = [*self._list_deleted_entries(), *entries.values()]
        restricted_ids = collect_dependent_ids(all_entries, self._is_restricted)
        return {name: entry for name, entry in entries.items() if entry.id not in restricted_ids}

    def _list_deleted_entries(self) -> list[LayerEntry]:
        return list(map(decode_entry, self.store.read_sidecar(_DELETED_SIDECAR).values()))

    def get_entries(self, include_replaced: bool = False) -> dict[str, LayerEntry]:
        """Return the entries by name, oldest first.

        An entry's `stale` is "refit" if a direct or indirect dependency was replaced or deleted. Its `dependencies`
        then use the current names, such as "annotate~1".
        """
        entries = self._omit_restricted(self.store.get_entries())
        current_names = {(entry.original_name, entry.id): name for name, entry in entries.items()}

        def has_changed_dependency(entry: LayerEntry, depth: int = 0) -> bool:
            if depth > len(entries):  # a cycle
                return True
            for name, base_id in entry.dependencies.items():
                if (base := entries.get(name)) is None:
                    if self.store.policy.has_all_dependencies:
                        return True
                elif base.id != base_id or has_changed_dependency(base, depth + 1):
                    return True
            return False

        def mark_staleness(entry: LayerEntry) -> LayerEntry:
            if not has_changed_dependency(entry):
                return entry
            dependencies = {
                current_names.get((name.partition(REPLACED_SEPARATOR)[0], base_id), name): base_id
                for name, base_id in entry.dependencies.items()
            }
            return replace(entry, stale=entry.stale or "refit", dependencies=dependencies)

        return {
            name: mark_staleness(entry) for name, entry in entries.items() if include_replaced or not entry.is_replaced
        }

    def list_layers(self, user: str | None = None) -> list[LayerEntry]:
        """Return all entries, including replaced ones, with `shown` set for `user`.

        Replaced and auxiliary layers are hidden by default. A layer whose input has changed is always hidden.
        """
        visibility = self.store.read_sidecar(_VISIBILITY_SIDECAR).get(user or "", {})

        def is_shown(entry: LayerEntry) -> bool:
            if entry.stale == "dataset":
                return False
            is_visible, layer_id = visibility.get(entry.name, (None, None))
            return is_visible if layer_id == entry.id else not (entry.is_replaced or entry.is_auxiliary)

        return [replace(entry, shown=is_shown(entry)) for entry in self.get_entries(include_replaced=True).values()]

    def get_entry(self, name: str) -> LayerEntry:
        """Return the entry `name`, or raise NotFoundError."""
        if name not in (entries := self.get_entries(include_replaced=True)):
            raise NotFoundError(f"There is no layer {name!r}. The layers are {format_names(entries, 30)}.")
        return entries[name]

    def load_layer(self, name: str) -> Layer:
        """Return the layer `name`. If its input has changed, it has tables but no per-cell values."""
        entry = self.get_entry(name)
        with self._cache_lock:
            cached_layer = self._cache.get((name, entry.created))
        layer = self.cache_layer(cached_layer or self.store.load_layer(name))
        if layer.id != entry.id:  # another process replaced it since it was listed
            return self.load_layer(name)
        return replace(layer, stale=entry.stale, dependencies=entry.dependencies)

    def load_current_layer(self, name: str) -> Layer:
        """Like `load_layer`, but raise InputError if the layer's input has changed."""
        layer = self.load_layer(name)
        if layer.stale == "dataset":
            raise InputError(f"The layer {name!r} was made before the dataset changed. Make it again.")
        return layer

    def load_base_layers(self, entry: LayerEntry) -> list[Layer]:
        """Return the direct dependencies of `entry` that are still stored and whose input is unchanged."""
        return [
            self.load_layer(name)
            for name, base in self.get_entries(include_replaced=True).items()
            if entry.dependencies.get(name) == base.id and base.stale != "dataset"
        ]

    def list_base_entries(self, entry: LayerEntry) -> list[LayerEntry]:
        """Return the direct dependencies of `entry` as they were when it was computed, including deleted ones."""
        deleted_entries = self._list_deleted_entries()
        bases = {_get_key(base.name, base.id): base for base in (*deleted_entries, *self.store.get_entries().values())}
        return [bases[key] for key in starmap(_get_key, entry.dependencies.items()) if key in bases]

    def is_loadable(self, name: str) -> bool:
        """Return whether the layer can be loaded. A damaged layer gives a warning, and is no longer listed."""
        try:
            self.load_layer(name)
        except DamagedLayerError as error:
            warnings.warn(str(error), PlasticityWarning, stacklevel=2)
            return False
        return True

    def cache_layer(self, layer: Layer) -> Layer:
        """Add `layer` to the LRU cache, which preserves its `memo` (such as its model) for later jobs.

        Return the cached layer, which is another thread's if that loaded it at the same time.
        """
        with self._cache_lock:
            layer = self._cache.setdefault((layer.name, layer.created), layer)
            self._cache.move_to_end((layer.name, layer.created))
            while len(self._cache) > MAX_CACHED_LAYERS:
                self._cache.popitem(last=False)
        return layer

    def set_visibility(self, name: str, shown: bool, user: str | None = None) -> None:
        """Show or hide the layer for `user`. The choice lapses when the layer is replaced."""
        entry = self.load_current_layer(name) if shown else self.get_entry(name)
        with self.store.edit_sidecar(_VISIBILITY_SIDECAR) as sidecar:
            sidecar.setdefault(user or "", {})[name] = (shown, entry.id)

    def delete_layer(self, name: str) -> None:
        """Delete the layer and its visibility settings. Its record and inputs stay while a layer depends on them."""
        entry = self.get_entry(name)
        self.store.delete_layer(name)
        with self.store.edit_sidecar(_DELETED_SIDECAR) as records:
            records[_get_key(name, entry.id)] = json.dumps({"format": FORMAT_VERSION, **entry.to_record()})
            unused_entries = {key: decode_entry(record) for key, record in records.items()}
            used_entries = list(self.store.get_entries().values())
            # The list grows during the loop, by the deleted layers that its members depend on.
            for used_entry in used_entries:
                base_keys = unused_entries.keys() & starmap(_get_key, used_entry.dependencies.items())
                used_entries += map(unused_entries.pop, base_keys)
            for key, unused_entry in unused_entries.items():
                del records[key]
                if all(used_entry.id != unused_entry.id for used_entry in used_entries):
                    self.store.delete_inputs(unused_entry)
        with self.store.edit_sidecar(_VISIBILITY_SIDECAR) as sidecar:
            for visibility in sidecar.values():
                visibility.pop(name, None)


def collect_dependent_ids(entries: list[LayerEntry], is_root: Callable[[LayerEntry], bool]) -> set[str]:
    """Return the ids of the `entries` for which `is_root` is true, and of their direct and indirect dependants."""
    ids: set[str] = set()
    new_ids = {entry.id for entry in entries if is_root(entry)}
    while new_ids:
        ids |= new_ids
        new_ids = {entry.id for entry in entries if not new_ids.isdisjoint(entry.dependencies.values())} - ids
    return ids


def _get_key(name: str, layer_id: str) -> str:
    """Identify a layer whether or not it has been replaced. Layers of different names can have the same id."""
    return f"{name.partition(REPLACED_SEPARATOR)[0]} {layer_id}"
