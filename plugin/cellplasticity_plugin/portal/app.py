"""Build the portal on cellxgene-gateway's Flask application, and serve it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import waitress
from cellxgene_gateway import env, flask_util, gateway
from cellxgene_gateway.cache_entry import CacheEntryStatus
from cellxgene_gateway.util import current_time_stamp
from flask import Flask, Response
from platformdirs import user_data_path
from waitress.channel import HTTPChannel

from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.portal_datasets import BUCKET_PREFIX, DIRECTORY_PREFIX, PortalDatasets
from cellplasticity.errors import InputError
from cellplasticity_plugin.portal.access import AccessControl
from cellplasticity_plugin.portal.administration import Administration
from cellplasticity_plugin.portal.audit import AuditLog
from cellplasticity_plugin.portal.catalogue import Catalogue
from cellplasticity_plugin.portal.cross_study.pages import ComparisonPages
from cellplasticity_plugin.portal.pages import PortalPages
from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_plugin.portal.shutdown import drain_on_sigterm, reject_new_work
from cellplasticity_plugin.portal.sources import CollectionSource
from cellplasticity_plugin.portal.viewer_pool import ViewerPool
from cellplasticity_plugin.signals import exit_on_sigterm
from cellplasticity_server.authentication import OwnerAuthenticator
from cellplasticity_server.import_order import import_parents_first
from cellplasticity_server.settings import Settings as ViewerSettings

# Threads mostly wait for viewers, so there can be many more than CPU cores.
THREAD_COUNT = 64
MAX_CONNECTIONS = 900
MAX_REQUEST_BYTES = 256 * 2**20
# The gateway's names for the collections. As in the gateway, the last is the default.
_SOURCE_NAMES = {BUCKET_PREFIX: "s3", DIRECTORY_PREFIX: "local"}


@contextmanager
def create_portal_app(settings: PortalSettings, stopping: threading.Event | None = None) -> Iterator[Flask]:
    """Yield the WSGI application, which starts no new work once `stopping` is set.

    The gateway's state is in module globals, so a process can run only one portal.
    """
    stopping = stopping or threading.Event()
    if settings.manifest:
        Manifest.from_file(settings.manifest)  # Validate now, so that the portal fails instead of each viewer.
    datasets = PortalDatasets.from_roots(
        settings.data_directory, settings.bucket, settings.link_targets, settings.access
    )
    sources = [
        CollectionSource(name, datasets.collections[prefix], datasets)
        for prefix, name in _SOURCE_NAMES.items()
        if prefix in datasets.collections
    ]
    access, viewers = AccessControl(settings, datasets), ViewerPool(settings)
    audit_log = AuditLog(settings.audit_log or user_data_path("cellplasticity") / f"audit-{settings.port}.jsonl")
    catalogue = Catalogue(viewers)
    catalogue.prefetch_summaries(sources)

    gateway.item_sources = sources
    gateway.default_item_source = sources[-1]
    gateway.data_sources_initialized = True
    gateway.cache = viewers
    flask_util.include_source_in_url = len(sources) > 1
    gateway.app.extensions["cellxgene_gateway"]["launchtime"] = current_time_stamp()
    access.install(gateway.app)
    PortalPages(settings, viewers, catalogue).install(gateway.app)
    (comparisons := ComparisonPages(catalogue)).install(gateway.app)
    Administration(access, datasets, viewers, audit_log, stopping).install(gateway.app)
    gateway.app.before_request(partial(reject_new_work, stopping))
    gateway.app.after_request(_add_security_headers)

    threading.Thread(target=viewers.prune_periodically, daemon=True).start()
    try:
        yield gateway.app
    finally:
        comparisons.close()
        catalogue.close()
        viewers.close()


def _add_security_headers(response: Response) -> Response:
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["X-Frame-Options"] = "SAMEORIGIN"
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _is_busy(channels: dict[int, Any]) -> bool:
    """Return whether one of waitress's `channels` has an unfinished response, or a viewer has a job."""
    return any(
        isinstance(channel, HTTPChannel) and (channel.request or channel.requests or channel.total_outbufs_len)
        for channel in list(channels.values())
    ) or any(viewer.status is CacheEntryStatus.loaded and viewer.is_busy() for viewer in gateway.cache.entry_list)


def serve_portal(settings: PortalSettings, announce: Callable[[str], None]) -> None:
    """Serve until Ctrl-C or SIGTERM, then stop every viewer."""
    logging.basicConfig(level=env.log_level, format="%(asctime)s %(levelname)s %(message)s")
    if env.cellxgene_location:
        logging.warning("CELLXGENE_LOCATION is ignored: the portal starts its own viewers, which answer only to it.")
    exit_on_sigterm(0)
    import_parents_first()
    stopping = threading.Event()
    channels: dict[int, Any] = {}
    with create_portal_app(settings, stopping) as app:
        try:
            server = waitress.create_server(
                app,
                map=channels,
                host=settings.host,
                port=settings.port,
                url_prefix=settings.url_prefix,
                threads=THREAD_COUNT,
                connection_limit=MAX_CONNECTIONS,
                asyncore_use_poll=True,
                max_request_body_size=MAX_REQUEST_BYTES,
                # The gateway's PROXY_FIX_* variables decide which X-Forwarded headers count.
                clear_untrusted_proxy_headers=False,
                ident="cellplasticity",
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not listen on {settings.host}, port {settings.port} ({error}). Choose another --port or --host."
            ) from error
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{settings.port}{settings.url_prefix}/"
        if not settings.identifies_users:
            authenticator = OwnerAuthenticator(settings.port, ViewerSettings.from_environment().token)
            authenticator.install(app)
            announce(authenticator.format_instructions(url))
        drain_on_sigterm(stopping, partial(_is_busy, channels), settings.stop_seconds)
        announce(f"The portal is at {url} (Ctrl-C stops it).")
        server.run()
