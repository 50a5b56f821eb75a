"""The landing page's rows. Summaries load in the background and are cached, so a row costs a few `stat` calls."""

import logging
import os
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from cellxgene_gateway import gateway
from cellxgene_gateway.cache_entry import CacheEntryStatus

from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity.engine.collection import DatasetFile
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.filesystem.store_directories import get_layer_overlay
from cellplasticity_plugin.portal.sources import CollectionSource, DatasetItem
from cellplasticity_plugin.portal.summaries import DatasetSummary, read_summary
from cellplasticity_plugin.portal.urls import build_annotations_url, get_view_base_url
from cellplasticity_plugin.portal.viewer_pool import ViewerPool

# Two, so that fingerprinting one large file does not block the others.
READER_THREAD_COUNT = 2
PAGE_TIMEOUT_SECONDS = 0.1
PREFETCH_TIMEOUT_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CatalogueRow:
    source: CollectionSource
    item: DatasetItem
    summary: DatasetSummary
    is_running: bool
    base_url: str
    # Changes with the dataset, its layers and its curators' files. None while `summary` lags behind them.
    version: object

    @property
    def name(self) -> str:
        """The dataset's name, which is unique among all sources."""
        prefix = "" if self.source is gateway.default_item_source else f"{self.source.name}:"
        return prefix + self.item.descriptor

    @property
    def url(self) -> str:
        return f"{self.base_url}{quote(self.item.descriptor)}/"

    def build_annotations_url(self, name: str | None = None) -> str:
        return build_annotations_url(self.source, self.item, name, self.base_url)

    @property
    def search_text(self) -> str:
        """The lower-case text that search terms are matched against."""
        summary = self.summary
        texts = [self.item.descriptor, summary.title or "", summary.status, *summary.types, *summary.curators]
        return " ".join(texts).lower()

    def describe(self) -> dict[str, Any]:
        fields = {"name": self.item.descriptor, "source": self.source.name, "url": self.url, "running": self.is_running}
        return fields | {"size": self.item.dataset_file.size} | self.summary.describe()


@dataclass(frozen=True)
class _CacheEntry:
    # Storing a layer or an annotation file changes the modification time of one of these directories.
    watched_directories: list[str]
    state: tuple[DatasetFile, list[int | None]]
    future: Future[DatasetSummary]
    # Shown until `future` completes.
    placeholder: DatasetSummary

    def get_summary(self) -> DatasetSummary:
        return self.future.result() if self.future.done() else self.placeholder


class Catalogue:
    def __init__(self, viewers: ViewerPool) -> None:
        self._viewers = viewers
        self._cache: dict[str, _CacheEntry] = {}
        self._scan_lock = threading.Lock()
        self._executor = ThreadPoolExecutor(READER_THREAD_COUNT)

    def prefetch_summaries(self, sources: Sequence[CollectionSource]) -> None:
        self._collect_entries(sources, None, PREFETCH_TIMEOUT_SECONDS)

    def list_rows(
        self,
        sources: Sequence[CollectionSource],
        directory: str | None,
        query: str,
        timeout: float = PAGE_TIMEOUT_SECONDS,
    ) -> list[CatalogueRow]:
        loaded_viewers = [viewer for viewer in self._viewers.entry_list if viewer.status is CacheEntryStatus.loaded]
        running_paths = {viewer.key.file_path for viewer in loaded_viewers}
        base_urls = {source: get_view_base_url(source) for source in sources}
        rows = []
        for source, item, entry in self._collect_entries(sources, directory, timeout):
            version = entry.state if entry.future.done() else None
            summary = entry.get_summary().omit_restricted(source.datasets.has_restricted_input)
            is_running = item.dataset_file.location in running_paths
            rows.append(CatalogueRow(source, item, summary, is_running, base_urls[source], version))
        return [row for row in rows if all(term in row.search_text for term in query.lower().split())]

    def _collect_entries(
        self, sources: Sequence[CollectionSource], directory: str | None, timeout: float
    ) -> list[tuple[CollectionSource, DatasetItem, _CacheEntry]]:
        with self._scan_lock:
            items = [(source, item) for source in sources for item in source.list_items(directory).items]
            entries = [self._refresh_entry(source, item.dataset_file) for source, item in items]
        wait([entry.future for entry in entries if not entry.future.done()], timeout)
        return [(*item, entry) for item, entry in zip(items, entries, strict=True)]

    def _refresh_entry(self, source: CollectionSource, dataset_file: DatasetFile) -> _CacheEntry:
        entry = self._cache.get(dataset_file.location)
        if entry is None or entry.state != (dataset_file, _get_modification_times(entry.watched_directories)):
            directories = [
                *get_layer_overlay(Location(dataset_file.location)).directories,
                *AnnotationDirectory(dataset_file.location).directories,
            ]
            watched_directories = list(map(os.fspath, directories))
            state = (dataset_file, _get_modification_times(watched_directories))
            placeholder = entry.get_summary() if entry and entry.state[0] == dataset_file else DatasetSummary()
            future = self._executor.submit(self._read_summary, source, dataset_file)
            entry = _CacheEntry(watched_directories, state, future, placeholder)
            self._cache[dataset_file.location] = entry
        return entry

    def _read_summary(self, source: CollectionSource, dataset_file: DatasetFile) -> DatasetSummary:
        # Wait for any directory scan. A scan releases the GIL at every `stat`, and a busy reader would delay each one.
        with self._scan_lock:
            pass
        try:
            summary = read_summary(dataset_file.location)
            summary.curators = source.list_annotation_names(dataset_file)
        except Exception:
            log.exception("Could not read %s", dataset_file.name)
            return DatasetSummary("unreadable", "It could not be read. The portal's log has the details.")
        return summary

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


def _get_modification_times(directories: Iterable[str]) -> list[int | None]:
    times: list[int | None] = []
    for directory in directories:
        try:
            times.append(os.stat(directory).st_mtime_ns)  # noqa: PTH116 (a Path for each would double the page's cost)
        except OSError:
            times.append(None)
    return times
