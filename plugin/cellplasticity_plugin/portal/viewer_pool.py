"""The pool of viewer processes (cellxgene-gateway's backend cache), one per dataset: capacity, eviction and expiry."""

import logging
import os
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory
from typing import override

from cellxgene_gateway import env
from cellxgene_gateway.backend_cache import BackendCache
from cellxgene_gateway.cache_entry import CacheEntryStatus
from cellxgene_gateway.cache_key import CacheKey
from cellxgene_gateway.cellxgene_exception import CellxgeneException
from cellxgene_gateway.extra_scripts import get_extra_scripts
from cellxgene_gateway.prune_process_cache import PruneProcessCache
from cellxgene_gateway.util import current_time_stamp
from flask import url_for

from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_plugin.portal.sources import AnnotationItem, CollectionSource
from cellplasticity_plugin.portal.urls import build_annotations_url
from cellplasticity_plugin.portal.viewer_process import ViewerProcess
from cellplasticity_server.settings import Settings as ViewerSettings

# -P keeps the working directory, which may be the data directory, off the import path.
LAUNCH_COMMAND = (sys.executable, "-P", "-u", "-m", "cellplasticity_plugin.portal.viewer_main", "launch")
# By default glibc raises both thresholds as large arrays are freed, and then retains hundreds of MB in each process.
ALLOCATOR_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(4 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(8 * 2**20)}
PRUNE_INTERVAL_SECONDS = 10
MIN_IDLE_SECONDS_FOR_EVICTION = 300
# A failed start may be due to a temporary lack of memory, so it is retried after this delay.
RETRY_AFTER_SECONDS = 120

log = logging.getLogger(__name__)


def _has_dataset_changed(viewer: ViewerProcess) -> bool:
    source: CollectionSource = viewer.key.source
    dataset_file = viewer.key.h5ad_item.dataset_file
    return source.collection.find_dataset(dataset_file.name) != dataset_file


class ViewerPool(BackendCache):
    def __init__(self, settings: PortalSettings) -> None:
        self.settings = settings
        # Copy-on-write, so that requests can read it without the lock.
        self.entry_list: list[ViewerProcess] = []
        self._lock = threading.Lock()
        self._start_lock = threading.Lock()
        self._slot_directory = TemporaryDirectory(prefix="cellplasticity-portal-")
        self._closed = threading.Event()
        self._pruner = PruneProcessCache(self)
        self._pruner.expire_seconds = settings.expire_seconds

    def find_key(self, source: CollectionSource, path: str) -> CacheKey | None:
        """Return the key of `path` if a viewer already serves it, which saves a lookup in a bucket for each request.

        Return None for a page load, so that it looks up the dataset and the annotation file again.
        """
        viewers = (viewer for viewer in self.entry_list if viewer.key.source is source)
        keys = (key for viewer in viewers for key in viewer.list_served_keys())
        return next((key for key in keys if path.rstrip("/").startswith(f"{key.descriptor}/")), None)

    @override
    def check_entry(self, key: CacheKey) -> ViewerProcess | None:
        """Return the viewer of the dataset of `key`, whatever its annotation file, or None."""
        dataset_key = CacheKey(key.h5ad_item, key.source)
        return next((viewer for viewer in self.entry_list if viewer.key.equals(dataset_key)), None)

    def ensure_viewer(self, key: CacheKey) -> ViewerProcess:
        """Return the viewer for `key`, starting one if needed. Unless `key` is from `find_key`, open its files."""
        viewer = self.check_entry(key)
        if viewer and viewer.served_keys.get(key.descriptor) is key:
            return viewer
        # A page load must not wait for `prune_expired` to notice that the dataset has changed.
        if viewer and _has_dataset_changed(viewer) and not viewer.is_busy():
            self.prune(viewer)
        if key.annotation_item and self.settings.annotations:
            self._open_annotation_file(key.annotation_item)
        with self._start_lock:
            dataset_key = CacheKey(key.h5ad_item, key.source)
            viewer = self.check_entry(key) or self.create_entry(dataset_key, get_extra_scripts())
        viewer.served_keys[key.descriptor] = key
        return viewer

    def _open_annotation_file(self, item: AnnotationItem) -> None:
        if self.settings.read_only and item.name not in item.directory.list_names():
            raise CellxgeneException(
                f"There are no annotations named {item.name!r}, and this portal is read-only.", 404
            )
        item.directory.ensure_editable(item.name)

    @override
    def create_entry(self, key: CacheKey, scripts: list[str]) -> ViewerProcess:
        """Start a viewer for the dataset `key`. The caller must hold `_start_lock`."""
        self._ensure_capacity()
        viewer = ViewerProcess(key, self._on_viewer_exit)
        viewer_settings = ViewerSettings(
            secret=viewer.secret,
            allowed_hosts=(),
            plain_http=False,
            allow_anyone=False,
            token=None,
            read_only=self.settings.read_only,
            max_jobs=self.settings.max_jobs,
            max_layers=self.settings.max_layers,
            portal_slot_directory=self._slot_directory.name,
            portal_max_workers=self.settings.max_workers,
            portal_url=url_for("index"),
            curate_url=build_annotations_url(key.source, key.h5ad_item) if self.settings.allows_curation else None,
            portal_directory=str(directory.resolve()) if (directory := self.settings.data_directory) else None,
            portal_bucket=self.settings.bucket,
            portal_access=str(self.settings.access) if self.settings.access else None,
            portal_link_targets=tuple(str(target.resolve()) for target in self.settings.link_targets),
        )
        environment = ALLOCATOR_VARIABLES | os.environ | viewer_settings.to_environment()
        with self._lock:
            viewer.start(self._build_command(key, scripts), environment, self.settings.start_seconds)
            self.entry_list = [*self.entry_list, viewer]
        return viewer

    def _build_command(self, key: CacheKey, scripts: list[str]) -> list[str]:
        options = shlex.split(env.cellxgene_args or "") + [f"--scripts={script}" for script in scripts]
        if env.enable_backed_mode:
            options.append("--backed")
        source: CollectionSource = key.source
        if manifest := self.settings.manifest or source.collection.find_manifest(key.h5ad_item.dataset_file):
            options.append(f"--manifest={manifest}")
        # Last, so that CELLXGENE_ARGS cannot open a viewer to the network.
        return [*LAUNCH_COMMAND, key.file_path, *options, "--host=127.0.0.1", "--port=0"]

    def _ensure_capacity(self) -> None:
        """At `max_viewers`, evict the least recently used idle viewer, or reject the request with 429."""
        running = [viewer for viewer in self.entry_list if viewer.status is not CacheEntryStatus.error]
        if len(running) < self.settings.max_viewers:
            return
        for viewer in sorted(running, key=lambda viewer: viewer.timestamp):
            if current_time_stamp() - viewer.timestamp > MIN_IDLE_SECONDS_FOR_EVICTION and not viewer.is_busy():
                self.prune(viewer)
                return
        raise CellxgeneException(
            f"This portal opens at most {self.settings.max_viewers} datasets at once, and all are in use. Try again in "
            "a few minutes, stop a viewer on the Viewers page, or ask the administrator to raise --max-viewers.",
            429,
        )

    def _on_viewer_exit(self, viewer: ViewerProcess) -> None:
        """Remove an exited viewer, so that the next request restarts it. A failed start stays listed with its error."""
        if viewer.status is not CacheEntryStatus.error:
            self._remove_entry(viewer)

    def _remove_entry(self, viewer: ViewerProcess) -> None:
        with self._lock:
            self.entry_list = [other for other in self.entry_list if other is not viewer]

    @override
    def prune(self, viewer: ViewerProcess) -> None:
        viewer.terminate()
        self._remove_entry(viewer)

    def prune_expired(self) -> None:
        """Stop idle viewers that have expired or whose dataset has changed, and remove old failed starts."""
        for viewer in self.entry_list:
            has_failed = viewer.status is CacheEntryStatus.error
            is_retry_due = has_failed and current_time_stamp() - viewer.launchtime > RETRY_AFTER_SECONDS
            if viewer.is_busy():
                viewer.timestamp = current_time_stamp()
            elif is_retry_due or _has_dataset_changed(viewer):
                self.prune(viewer)
        self._pruner.prune()

    def prune_periodically(self) -> None:
        while not self._closed.wait(min(PRUNE_INTERVAL_SECONDS, self.settings.expire_seconds / 2)):
            try:
                self.prune_expired()
            except Exception:
                log.exception("Could not check the viewers")

    def close(self) -> None:
        self._closed.set()
        with ThreadPoolExecutor(self.settings.max_viewers) as pool:
            list(pool.map(self.prune, self.entry_list))
        self._slot_directory.cleanup()
