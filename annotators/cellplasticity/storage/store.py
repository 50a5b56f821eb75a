"""The interface between `LayerRepository` and the medium that holds the layers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.parameters import Parameters
from cellplasticity.storage.content_hashes import ContentHashCache

type Entries = Mapping[str, LayerEntry]
type StoreFactory = Callable[[Dataset, ContentHashCache], Store]


@dataclass(frozen=True, kw_only=True)
class StorePolicy:
    """The properties of a store that affect planning and staleness."""

    # Whether other users rely on its layers. If so, a dependency prefers the default layer to the newest one, and a
    # stale layer is recomputed in place only if a request names it.
    is_shared: bool
    # Whether a repeated request returns the stored layer instead of recomputing it.
    reuses_layers: bool
    # Whether a missing dependency must have been deleted. An annotated copy may simply not include it.
    has_all_dependencies: bool


class Store(Protocol):
    """Persistence for one dataset's layers. `DirectoryStore` and `AnnDataStore` implement it."""

    @property
    def policy(self) -> StorePolicy: ...

    @property
    def directories(self) -> Sequence[Path]:
        """The directories that may hold uploads and curators' decisions, in order of precedence."""

    @property
    def directory(self) -> Path:
        """The directory for new files. It raises InputError if `directories` is empty."""

    def get_factory(self) -> StoreFactory:
        """Return a picklable function that opens this store in another process, or raise InputError."""

    def get_entries(self) -> Entries:
        """Return all entries by name, oldest first. `stale` is "dataset" if a layer's input has changed."""

    def load_layer(self, name: str) -> Layer:
        """Return the layer `name`. If its input has changed, it has no per-cell values."""

    def save_layer(self, layer: Layer, check_replacement: Callable[[Entries], bool]) -> None:
        """Store `layer` atomically.

        `check_replacement` receives the entries while the store is locked. It raises to abort the write, and returns
        whether to retain the layer that is being replaced, in a store that can.
        """

    def unshare_base_layers(self) -> None:
        """Replace hard links to the bases of delta layers with copies, which restoring a backup cannot overwrite.

        `save_layer` only links, so that its layer is available without waiting for the copy.
        """

    def delete_layer(self, name: str) -> None: ...

    def save_inputs(self, entry: LayerEntry, parameters: Parameters, data: Dataset) -> None:
        """Save, if the store can, the values in `parameters` that `entry.parameters` records only by hash or row."""

    def load_inputs(self, entry: LayerEntry) -> dict[str, Any]:
        """Return the saved inputs by parameter name. A selection of cells is a `SavedSelection`."""

    def delete_inputs(self, entry: LayerEntry) -> None: ...

    def read_sidecar(self, name: str) -> dict[str, Any]:
        """Return the small JSON document `name`, which is empty if it is missing or damaged."""

    def edit_sidecar(self, name: str) -> AbstractContextManager[dict[str, Any]]:
        """Lock the document `name` for modification in place, and save it when the block exits."""

    def acquire_lock(self, name: str = "store") -> AbstractContextManager[None]:
        """Exclude other threads and processes from the lock `name`. It is not reentrant."""

    def lock_computation(self, name: str, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Avoid computing the layer `name` twice concurrently. `on_wait` is called repeatedly while blocked."""

    def compute_revision(self) -> str:
        """Return a token that changes whenever a layer or a sidecar does, without reading any file."""

    def list_read_errors(self) -> list[str]:
        """Return a message for each file that is skipped because it cannot be read."""
