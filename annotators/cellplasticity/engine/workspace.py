"""`Workspace`: the entry point through which the command line, the server, napari and Python use a dataset."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cellplasticity.contract import Mapper, Progress, Route, ignore_progress, scale_progress
from cellplasticity.contract.hooks import WarmUp
from cellplasticity.contract.layer import Layer, LayerEntry
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.engine.execution import execute_request
from cellplasticity.engine.layer_data import build_layer_dataset, derive_column, list_embedding_layers
from cellplasticity.engine.layer_figures import draw_layer_figure
from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.manifest_runs import ManifestRunResult, run_manifest
from cellplasticity.engine.orphaned_stores import consolidate_stores
from cellplasticity.engine.parameter_resolution import ParameterResolver
from cellplasticity.engine.planning import Planner
from cellplasticity.engine.registry import get_column_recognisers, has_subset_support, list_hooks
from cellplasticity.engine.relabelling import build_annotate_values
from cellplasticity.engine.request import Request
from cellplasticity.engine.resources import ResourceCatalog
from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.filesystem.store_directories import get_layer_overlay
from cellplasticity.storage.anndata_store import AnnDataStore
from cellplasticity.storage.content_hashes import ContentHashCache
from cellplasticity.storage.directory_store import DirectoryStore
from cellplasticity.storage.layer_repository import LayerRepository

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.figure import Figure


class Workspace:
    """A dataset with its manifest and layers. It plans and runs requests; `repository` lists and loads layers."""

    def __init__(self, repository: LayerRepository, manifest: Manifest) -> None:
        self.repository, self.manifest = repository, manifest
        self.data, self.store = repository.data, repository.store
        self.resources = ResourceCatalog(manifest, repository.store)

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        manifest: Manifest | str | os.PathLike[str] | None = None,
        store: Path | None = None,
    ) -> Workspace:
        """Open an .h5ad file or URL. `manifest` and the directory `store` default to those beside the file."""
        location, data = Location.from_address(path), Dataset.open(path, get_column_recognisers())
        manifest = manifest if isinstance(manifest, Manifest) else Manifest.from_dataset(path, manifest)
        content_hashes = ContentHashCache(data)
        if not store:
            consolidate_stores(location, content_hashes.is_current)
        directories = [store] if store else get_layer_overlay(location).directories
        directory_store = DirectoryStore.from_dataset(directories, location, data, content_hashes)
        directory_store.unshare_base_layers()
        return cls(LayerRepository(data, directory_store, content_hashes), manifest)

    @classmethod
    def from_anndata(cls, adata: AnnData) -> Workspace:
        """Open an AnnData, which also stores its layers."""
        data = Dataset.from_anndata(adata, get_column_recognisers())
        store = AnnDataStore(adata, data, has_subset_support)
        return cls(LayerRepository(data, store, ContentHashCache(data)), Manifest())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.repository, self.manifest)

    def with_data(self, data: Dataset) -> Workspace:
        """Return a workspace with the same store for `data`, which is this dataset with added columns."""
        return Workspace(self.repository.with_data(data), self.manifest)

    def plan_request(
        self,
        annotator: str,
        values: Mapping[str, Any],
        *,
        user: str | None = None,
        admin: bool | None = None,
        remote: bool = False,
    ) -> Request:
        """Validate `values` without running anything, and raise InputError for every foreseeable problem.

        `admin` defaults to true if there is no `user`. With `remote`, files can be given only by resource name.
        """
        return self._create_planner(user, admin).plan_request(annotator, values, remote=remote)

    def plan_rerun(self, name: str, *, user: str | None = None, admin: bool | None = None) -> Request:
        """Return the request that brings the layer `name` and its dependencies up to date."""
        return self._create_planner(user, admin).plan_rerun(self.repository.get_entry(name))

    def plan_modified_rerun(self, name: str, changes: Mapping[str, Any], *, user: str | None, admin: bool) -> Request:
        """Return the request of the layer `name` with `changes` applied."""
        return self._create_planner(user, admin).plan_modified_rerun(self.repository.get_entry(name), changes)

    def restore_values(self, entry: LayerEntry, excluded_keys: Collection[str] = ()) -> dict[str, Any]:
        """Return the explicit values of `entry`, with its input files resolved, to pass to `plan_request`."""
        return ParameterResolver(self.repository, self.manifest).restore_values(entry, excluded_keys)

    def run_request(
        self,
        request: Request,
        *,
        progress: Progress = ignore_progress,
        on_stored: Callable[[Layer], None] = lambda layer: None,
        map: Mapper = map,
    ) -> Layer:
        """Execute `request` (see `execute_request`), followed by annotate if the request triggers that."""
        execute = partial(execute_request, self.repository, self.manifest, mapper=map)
        if not request.triggers_annotation:
            return execute(request, progress, on_stored)
        values: dict[str, Any] = {}

        def check_labels(labels_layer: Layer) -> None:
            try:
                values.update(build_annotate_values(self.repository, self.manifest, labels_layer))
            except InputError as error:
                raise InputError(
                    t"Nothing could be learned from these names, so they were not stored. {error}"
                ) from error

        # `on_stored` receives the labels only after the annotate layer exists too.
        layer = execute(request, scale_progress(progress, 0, 0.3), lambda layer: None, check_layer=check_labels)
        try:
            annotate_request = self.plan_request(MAIN_LAYER, values, user=request.user, admin=request.admin)
            execute(annotate_request, scale_progress(progress, 0.3, 1), on_stored)
        except InputError as error:
            raise InputError(
                t"The labels are stored as {layer.name!r}, but nothing could be learned from them. {error}"
            ) from error
        on_stored(layer)
        return layer

    def run_manifest(
        self, overrides: Mapping[str, Any] | None = None, progress: Progress = ignore_progress, map: Mapper = map
    ) -> ManifestRunResult:
        """Compute annotate and the manifest's layers, where needed. `overrides` are parameters of annotate."""
        run_request = partial(self.run_request, progress=progress, map=map)
        return run_manifest(self.repository, self.manifest, overrides or {}, run_request)

    def get_dataset(self, entry: LayerEntry) -> Dataset:
        """Return the dataset as the layer `entry` read it, with its dependencies' columns and stored embeddings."""
        return build_layer_dataset(self.repository, entry)

    def list_embedding_layers(self) -> list[LayerEntry]:
        return list_embedding_layers(self.repository)

    def derive_column(self, name: str, kind: str, key: str) -> pd.Series:
        """Return a column that the layer `name` lists in `on_request`."""
        return derive_column(self.repository, name, kind, key)

    def draw_figure(self, name: str, figure: str, /, **options: str) -> Figure:
        """Draw `figure` of the stored layer `name`."""
        return self.draw_layer_figure(self.repository.load_current_layer(name), figure, **options)

    def draw_layer_figure(self, layer: Layer, figure: str, /, **options: str) -> Figure:
        """Draw `figure` of `layer`, which need not be stored."""
        return draw_layer_figure(self.repository, layer, figure, options)

    def answer_route(self, route: str, layer: Layer, query: Any = None) -> Mapping[str, Any]:
        """Call the `Route` hook named `route` for `layer`."""
        hook = next(hook for hook in list_hooks(Route) if hook.name == route)
        return hook.answer(layer, self.get_dataset(layer), query)

    def warm_up_worker(self, layer: Layer) -> None:
        """Call the `WarmUp` hooks for `layer` in this process. A job will itself report an InputError."""
        for hook in list_hooks(WarmUp):
            if hook.annotator == layer.annotator:
                with suppress(InputError):
                    hook.preload(layer, self.get_dataset(layer))

    def _create_planner(self, user: str | None, admin: bool | None) -> Planner:
        return Planner(self.repository, self.manifest, user, user is None if admin is None else admin)
