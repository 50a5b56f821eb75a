"""The routes of the comparison across datasets, and the cache of studies behind them."""

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import NamedTuple

from cellxgene_gateway import gateway
from flask import Flask, Response, g, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import ServiceUnavailable

from cellplasticity.engine.collection import DatasetFile
from cellplasticity.errors import InputError
from cellplasticity_plugin.portal.catalogue import Catalogue, CatalogueRow
from cellplasticity_plugin.portal.cross_study.comparison import PairComparison
from cellplasticity_plugin.portal.cross_study.matching import list_type_choices
from cellplasticity_plugin.portal.cross_study.pooling import MEASURE_TITLES, NO_CONTRAST
from cellplasticity_plugin.portal.cross_study.studies import Study, is_comparable, read_study
from cellplasticity_server.serialization import build_csv_response

READ_TIMEOUT_SECONDS = 20
# The query parameter `contrast:DATASET` chooses that dataset's contrast.
_CHOICE_PREFIX = "contrast:"

log = logging.getLogger(__name__)


class StillReadingError(ServiceUnavailable):
    """Raised in place of a comparison that would silently lack some studies."""

    description = "The datasets are still being read. Try again in a moment."


class _CacheEntry(NamedTuple):
    dataset_file: DatasetFile
    version: object
    future: Future[Study | None]


class ComparisonPages:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._lock = catalogue, threading.Lock()
        self._cache: dict[str, _CacheEntry] = {}
        # One thread, so that only one matrix is in memory, and a dataset's reads are in order.
        self._executor = ThreadPoolExecutor(1)

    def install(self, app: Flask) -> None:
        app.add_url_rule("/compare", "compare", self.render_comparison)
        app.add_url_rule("/compare.<any(json, csv, svg, png, pdf):extension>", "compare_file", self.export_comparison)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def render_comparison(self) -> ResponseReturnValue:
        try:
            rows = self._list_rows()
            studies, damaged_names = self._load_studies(rows)
        except StillReadingError as error:
            return render_template("error.html", message=error.description), 503, {"Refresh": "1"}
        result = problem = None
        try:
            if "type_a" in request.args:
                result = _compare_studies(studies, damaged_names).describe()
        except InputError as error:
            problem = str(error)
        page = render_template(
            "compare.html",
            result=result,
            problem=problem,
            type_choices=list_type_choices(studies),
            measures=MEASURE_TITLES,
            urls={row.name: row.url for row in rows},
            choice_prefix=_CHOICE_PREFIX,
            no_contrast=NO_CONTRAST,
        )
        return page, 400 if problem else 200

    def export_comparison(self, extension: str) -> ResponseReturnValue:
        comparison = _compare_studies(*self._load_studies(self._list_rows()))
        if extension == "json":
            return comparison.describe()
        frame = comparison.to_frame()
        g.dataset_names = list(frame["dataset"].dropna().unique()) if len(frame) else []
        if extension == "csv":
            return build_csv_response(frame, "comparison")
        # Imported here because matplotlib would slow down every startup.
        from cellplasticity.plotting.render import MEDIA_TYPES, render_figure
        from cellplasticity_plugin.portal.cross_study.forest_plot import draw_forest_plot

        response = Response(render_figure(draw_forest_plot(comparison), extension), mimetype=MEDIA_TYPES[extension])
        if request.headers.get("Sec-Fetch-Dest") != "image":
            response.headers["Content-Disposition"] = f"attachment; filename=comparison.{extension}"
        return response

    def _list_rows(self) -> list[CatalogueRow]:
        """Return the datasets that have a comparable layer which the user may read."""
        rows = self._catalogue.list_rows(gateway.item_sources, None, "", READ_TIMEOUT_SECONDS)
        if any(row.version is None for row in rows):
            raise StillReadingError
        return [row for row in rows if any(map(is_comparable, row.summary.entries.values()))]

    def _load_studies(self, rows: list[CatalogueRow]) -> tuple[list[Study], list[str]]:
        """Return (studies, names of damaged datasets), with only the layers that the user may read."""
        futures = list(map(self._submit_read, rows))
        if wait(futures, READ_TIMEOUT_SECONDS).not_done:
            raise StillReadingError
        studies, damaged_names = [], []
        for row, future in zip(rows, futures, strict=True):
            if (study := future.result()) is None:
                damaged_names.append(row.name)
                continue
            readable_ids = {entry.id for entry in row.summary.entries.values()}
            annotations = [annotation for annotation in study.annotations if annotation.entry.id in readable_ids]
            studies.append(replace(study, name=row.name, annotations=annotations))
        return studies, damaged_names

    def _submit_read(self, row: CatalogueRow) -> Future[Study | None]:
        """Return the cached read of the dataset, or start one if it has changed or the last read failed."""
        dataset_file = row.item.dataset_file
        with self._lock:
            entry = self._cache.get(dataset_file.location)
            if entry is None or entry.version != row.version or (entry.future.done() and not entry.future.result()):
                previous_future = entry.future if entry and entry.dataset_file == dataset_file else None
                future = self._executor.submit(_try_read_study, dataset_file, previous_future)
                entry = self._cache[dataset_file.location] = _CacheEntry(dataset_file, row.version, future)
        return entry.future


def _try_read_study(dataset_file: DatasetFile, previous_future: Future[Study | None] | None) -> Study | None:
    """Return the study, or None if it cannot be read. `previous_future` is an earlier read of the same file."""
    previous_study = previous_future.result() if previous_future else None
    try:
        return read_study(dataset_file, previous_study.cell_hashes if previous_study else None)
    except Exception:
        log.exception("Could not read %s for a comparison", dataset_file.name)
        return None


def _compare_studies(studies: list[Study], damaged_names: list[str]) -> PairComparison:
    type_names = [request.args.get(key, "").strip() for key in ("type_a", "type_b")]
    choices = {
        key.removeprefix(_CHOICE_PREFIX): title for key, title in request.args.items() if key.startswith(_CHOICE_PREFIX)
    }
    comparison = PairComparison.from_studies(studies, type_names, request.args.get("measure", "phc"), choices)
    reasons = dict.fromkeys(damaged_names, "It could not be read. The portal's log has the details.")
    return replace(comparison, omitted=comparison.omitted | reasons)
