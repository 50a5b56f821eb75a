"""Open a dataset, add the API and the panel to cellxgene, and serve until stopped."""

import logging
import os
import sys
import warnings
import webbrowser
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stderr
from importlib import import_module
from pathlib import Path
from socket import gethostname
from threading import Thread
from typing import Any, NoReturn

import numpy as np

from cellplasticity.errors import PlasticityWarning
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.readers.formats import get_prepared_path, reject_r_objects
from cellplasticity.plasticity.kernels import find_top_two_types
from cellplasticity.preprocessing.on_launch import ensure_prepared, needs_preparation
from cellplasticity_plugin.cli.terminal import TerminalProgress
from cellplasticity_plugin.viewer.cellxgene_adapter.command import READY_LINE, CellxgeneViewer, build_cellxgene_viewer
from cellplasticity_plugin.viewer.cellxgene_adapter.portal_annotations import install_portal_annotations
from cellplasticity_plugin.viewer.precompile import compile_annotate_kernels
from cellplasticity_plugin.viewer.serving import open_listener, run_when_idle, serve_app
from cellplasticity_plugin.viewer.session import ViewerSession, print_status
from cellplasticity_server.access import is_loopback
from cellplasticity_server.app import PANEL_SCRIPT, install_api
from cellplasticity_server.authentication import OwnerAuthenticator, check_plain_http
from cellplasticity_server.settings import Settings


def build_viewer(
    viewer_options: Mapping[str, Any],
    overrides: Mapping[str, Any],
    settings: Settings,
    manifest: Path | None = None,
) -> CellxgeneViewer:
    """Build the viewer from the `cellxgene launch` options in `viewer_options` and annotate's in `overrides`."""
    # Behind a portal, annotations stay enabled so that labels are visible. The portal rejects the saves.
    if settings.read_only and not settings.secret:
        viewer_options = {**viewer_options, "disable_annotations": True, "disable_gene_sets_save": True}
    # Fail before the slow first annotation. A host from a configuration file is only known, and checked, afterwards.
    _check_host(viewer_options["host"], settings)
    with (
        _redirect_startup_output(viewer_options["verbose"] or viewer_options["debug"]),
        TerminalProgress(err=False) as progress,
    ):
        if address := viewer_options["datapath"]:
            viewer_options = {**viewer_options, "datapath": _prepare_raw_source(address, progress)}
        viewer = build_cellxgene_viewer(
            viewer_options,
            lambda address: ViewerSession.open(address, overrides, settings, progress, manifest),
            PANEL_SCRIPT,
        )
    service = viewer.adaptor.session.service
    service.host = viewer.adaptor
    _check_host(viewer.host, settings)
    if not is_loopback(viewer.host):
        names = (*settings.allowed_hosts, viewer.host, gethostname())
        service.settings = settings.model_copy(update={"allowed_hosts": names})
    if settings.secret:
        install_portal_annotations(viewer.adaptor)
    install_api(viewer.app, service)
    return viewer


def _prepare_raw_source(address: str, progress: TerminalProgress) -> str:
    """Return the address of the dataset to open, which is `address` unless that is a source for `prepare`."""
    reject_r_objects((location := Location.from_address(address)).name)
    if not needs_preparation(location):
        return address
    with (
        nullcontext() if get_prepared_path(Path(location.address).resolve()).exists() else compile_annotate_kernels(),
        warnings.catch_warnings(action="ignore", category=PlasticityWarning),
    ):
        path, notes = ensure_prepared(Path(location.address), progress)
    progress.clear()
    for note in (*notes, f"Opening {path}, which is prepared from {location.name!r}."):
        print_status(note)
    return str(path)


def _check_host(host: str, settings: Settings) -> None:
    check_plain_http(host, settings.plain_http or settings.allow_anyone)


def serve_viewer(viewer: CellxgeneViewer, port: int | None) -> NoReturn:
    """Serve until stopped. `port` is the requested port: 0 for any free port, or None for cellxgene's default."""
    listener = open_listener(viewer.host, viewer.port if port is None else port, try_higher_ports=port is None)
    url = f"http://{f'[{viewer.host}]' if ':' in viewer.host else viewer.host}:{listener.getsockname()[1]}"
    settings, authenticator = viewer.adaptor.session.service.settings, None
    if not (settings.secret or settings.allow_anyone):
        authenticator = OwnerAuthenticator(listener.getsockname()[1], settings.token)
        authenticator.install(viewer.app)

    def print_ready_message() -> None:
        print(f"[cellxgene] Launching! Please go to {url} in your browser.", flush=True)
        if authenticator:
            print_status(authenticator.format_instructions(f"{url}/"))
        elif not settings.secret:
            print_status("Anyone who can reach this port can read the data and run jobs.")
        print(READY_LINE, flush=True)
        viewer.adaptor.session.service.start_warm_up()
        run_when_idle(viewer.app, lambda: _warm_up(viewer))
        if viewer.open_browser:
            # Some browsers block until the page loads, and serving starts only after this function returns.
            browser_url = authenticator.build_browser_url(url) if authenticator else url
            Thread(target=webbrowser.open, args=(browser_url,), daemon=True).start()

    serve_app(viewer.app, listener, print_ready_message, log_requests=viewer.verbose)
    # Layer writes are atomic, so there is no need to wait for job threads.
    sys.stdout.flush()
    os._exit(0)


def _warm_up(viewer: CellxgeneViewer) -> None:
    """Build the matrix cache, and load what the first actions need."""
    if (service := viewer.adaptor.session.service).reserved_worker:
        service.load_validators()
    # The Phc of a selection runs kernels, and a process's first kernel initialises numba.
    find_top_two_types(np.zeros((1, 2), np.float32))
    viewer.adaptor.matrix.build_cache()
    # cellxgene's differential expression uses it.
    import_module("scipy.stats")


@contextmanager
def _redirect_startup_output(verbose: bool) -> Iterator[None]:
    """Redirect stderr to stdout. A gateway reads only stdout during startup, so a full stderr pipe would deadlock."""
    if not verbose:
        warnings.filterwarnings("ignore", category=FutureWarning)
        warnings.filterwarnings("ignore", category=PendingDeprecationWarning)
        warnings.filterwarnings("ignore", "(Observation|Variable) names are not unique")
    # `lastResort` looks up sys.stderr on each write. A default handler would stay bound to the redirected stream.
    logging.getLogger().addHandler(logging.lastResort or logging.NullHandler())
    with redirect_stderr(sys.stdout):
        yield
