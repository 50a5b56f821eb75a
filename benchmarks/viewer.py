"""Compare the viewer with stock cellxgene on large datasets: start-up, genes, differential expression, memory.

Knockouts and the cache are timed for the viewer alone.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import numpy as np
import psutil
import requests

from benchmarks.harness import (
    COMMAND,
    create_scratch_directory,
    measure_call,
    measure_command,
    print_table,
    write_simulated,
)

# Importing the adapter only applies the patches that cellxgene needs to run on current numpy and pandas.
STOCK_COMMAND = [
    sys.executable,
    "-c",
    "import cellplasticity_plugin.viewer.cellxgene_adapter; from server.cli.cli import cli; cli()",
    "--no-upgrade-check",
]
API = "api/plasticity/v1/"
BINARY_HEADERS = {"Accept": "application/octet-stream"}
# The stock viewer holds about two copies of the matrix, and densifies each selection for differential expression.
MAX_STOCK_CELLS = 500_000
SELECTED_CELLS, N_GENES = 50_000, 20_000
# The least time in which a person opens the Knockout tab and types three genes.
TYPING_SECONDS = 5
FILL_CACHE_SCRIPT = """
import sys
import cellplasticity as cp
workspace = cp.Workspace.open(sys.argv[1])
workspace.warm_up_worker(workspace.repository.load_layer("annotate"))
"""


@dataclass(frozen=True)
class RunningViewer:
    url: str
    startup_seconds: float
    process: psutil.Process
    client: requests.Session

    def send_request(self, path: str, body: Any = None, **options: Any) -> requests.Response:
        response = self.client.request("GET" if body is None else "POST", self.url + path, json=body, **options)
        assert response.ok, response.text
        return response

    def measure_private_gb(self, with_worker: bool = False) -> float:
        """Return resident memory in GB, excluding file-backed pages, which all viewers share."""
        processes = [self.process, *(self.process.children() if with_worker else ())]
        return sum((memory := process.memory_info()).rss - memory.shared for process in processes) / 1e9


@contextmanager
def launch_viewer(program: list[str], path: Path) -> Iterator[RunningViewer]:
    """Start a viewer, and time it until it has answered the page's initial requests."""
    start_time = time.perf_counter()
    command = [*program, "launch", str(path), "--host", "127.0.0.1", "--disable-annotations"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process,
        requests.Session() as client,
    ):
        try:
            assert process.stdout
            url = next(match[1] for line in process.stdout if (match := re.search(r"go to (http\S+)", line))) + "/"
            while not _is_listening(url):
                time.sleep(0.005)
            paths = ["api/v0.2/config", "api/v0.2/schema", "api/v0.2/colors"]
            for route in paths + ([] if program == STOCK_COMMAND else [f"{API}status", f"{API}phc?limit=20000"]):
                client.get(url + route).raise_for_status()
            yield RunningViewer(url, time.perf_counter() - start_time, psutil.Process(process.pid), client)
        finally:
            process.terminate()


def _is_listening(url: str) -> bool:
    """Return whether `url` responds. The stock viewer prints its URL before it listens."""
    try:
        return requests.get(url).ok
    except requests.ConnectionError:
        return False


def measure_median_seconds(operation: Callable[[int], object], repeats: int) -> float:
    return median(measure_call(partial(operation, number)).seconds for number in range(repeats))


def sample_genes(n_genes: int, seed: int) -> list[str]:
    return [f"Gene{gene}" for gene in np.random.default_rng([n_genes, seed]).choice(N_GENES, n_genes, replace=False)]


def find_common_genes(path: Path, n_genes: int) -> list[str]:
    """Return the genes that most of the first cells express."""
    with h5py.File(path) as file:
        n_expressing_cells = np.bincount(file["X/indices"][: file["X/indptr"][1000]])
    return [f"Gene{gene}" for gene in np.argsort(-n_expressing_cells, kind="stable")[:n_genes]]


def measure_browsing(program: list[str], path: Path, n_cells: int, repeats: int) -> dict[str, float]:
    def colour_by_gene(seed: int) -> None:
        viewer.send_request("api/v0.2/data/var", params={"var:name_0": sample_genes(1, seed)}, headers=BINARY_HEADERS)

    def colour_by_set(seed: int) -> None:
        viewer.send_request(
            "api/v0.2/summarize/var", params={"var:name_0": sample_genes(50, seed)}, headers=BINARY_HEADERS
        )

    def run_diffexp(seed: int) -> None:
        size = min(SELECTED_CELLS, n_cells // 2)
        selections = np.sort(np.random.default_rng(seed).permutation(n_cells)[: 2 * size].reshape(2, size)).tolist()
        sets = {
            name: {"filter": {"obs": {"index": rows}}} for name, rows in zip(("set1", "set2"), selections, strict=True)
        }
        viewer.send_request("api/v0.2/diffexp/obs", {"mode": "topN", "count": 15, **sets})

    seconds = []
    for number in range(repeats):
        with launch_viewer(program, path) as viewer:
            seconds.append(viewer.startup_seconds)
            if number == repeats - 1:
                if program != STOCK_COMMAND:
                    viewer.send_request(f"{API}layers/annotate/warm", {})
                return {
                    "Reopening, s": median(seconds),
                    "Colouring by a gene, s": measure_median_seconds(colour_by_gene, repeats),
                    "Colouring by a set of 50, s": measure_median_seconds(colour_by_set, repeats),
                    "Private memory of the viewer, GB": viewer.measure_private_gb(),
                    "The same, with its worker": viewer.measure_private_gb(with_worker=True),
                    "Differential expression, s": measure_median_seconds(
                        run_diffexp, 1 if program == STOCK_COMMAND else repeats
                    ),
                }
    return {}


@dataclass
class Knockout:
    """A knockout's job, and the seconds from its request until its first column was fetched."""

    viewer: RunningViewer
    job: str
    layer: str
    seconds: float = math.nan

    @classmethod
    def from_request(cls, viewer: RunningViewer, genes: list[str]) -> Knockout:
        """Request a knockout with the default random sets, and return as soon as its first column is fetched."""
        start_time = time.perf_counter()
        accepted = viewer.send_request(f"{API}perturb", {"genes": genes}).json()
        wait_for_job(viewer, accepted["job"], lambda state: state["published"])
        column = f"cp_{accepted['layer']}_shift"
        assert f'"{column}"' in viewer.send_request("api/v0.2/schema").text
        viewer.send_request(f"api/v0.2/annotations/obs?annotation-name={column}", headers=BINARY_HEADERS)
        return cls(viewer, accepted["job"], accepted["layer"], time.perf_counter() - start_time)

    def wait_until_done(self) -> float:
        """Return the seconds that the rest of the job takes, which is the test against random sets."""
        return measure_call(lambda: wait_for_job(self.viewer, self.job, lambda state: state["state"] == "done")).seconds


def wait_for_job(viewer: RunningViewer, job: str, is_ready: Callable[[dict[str, Any]], bool]) -> None:
    while not is_ready(state := viewer.send_request(f"{API}jobs/{job}").json()):
        assert state["state"] != "failed", state["error"]
        time.sleep(0.01)


def measure_knockouts(path: Path, n_cells: int, repeats: int) -> dict[str, float]:
    """Time knockouts of random genes. Each has a layer of its own, and all are deleted at the end."""
    seeds = count()

    def start_knockout(n_genes: int = 3) -> Knockout:
        return Knockout.from_request(viewer, sample_genes(n_genes, next(seeds)))

    def measure_knockout(n_genes: int = 3) -> tuple[float, float]:
        return (knockout := start_knockout(n_genes)).seconds, knockout.wait_until_done()

    def measure_after_another() -> float:
        previous_knockout, seconds = start_knockout(), measure_knockout()[0]
        previous_knockout.wait_until_done()
        return seconds

    def measure_during_long_job() -> list[float]:
        job = viewer.send_request(f"{API}varid", {}).json()["job"]
        wait_for_job(viewer, job, lambda state: state["progress"] > 0)
        seconds = [measure_knockout()[0] for _ in range(repeats)]
        assert viewer.send_request(f"{API}jobs/{job}/cancel", {}).json()["cancelling"], "The long job ended too soon."
        wait_for_job(viewer, job, lambda state: state["state"] == "cancelled")
        return seconds

    def select_cells(seed: int) -> None:
        rows = np.sort(np.random.default_rng(seed).choice(n_cells, 10_000, replace=False)).tolist()
        viewer.send_request(f"{API}phc", {"cells": rows, "sort": "n_hybrid", "descending": True, "limit": 20_000})

    def delete_results() -> None:
        for layer in viewer.send_request(f"{API}layers").json():
            if layer["name"] != "annotate":
                viewer.send_request(f"{API}layers/{layer['name']}/delete", {})

    with launch_viewer([COMMAND], path) as viewer:
        delete_results()
        metrics = {"Knockout of 3 genes, requested at launch, s": measure_knockout()[0]}
        delete_results()
    with launch_viewer([COMMAND], path) as viewer:
        time.sleep(TYPING_SECONDS)
        first_timing, *timings = (measure_knockout() for _ in range(1 + repeats))
        metrics |= {
            f"The first, requested {TYPING_SECONDS} s after launch, s": first_timing[0],
            "Its random sets, s": first_timing[1],
            "A later knockout of 3 genes, s": median(seconds for seconds, _ in timings),
            "The random sets of a later one, s": median(seconds for _, seconds in timings),
            "A knockout just after another, s": median(measure_after_another() for _ in range(repeats)),
            "A knockout during varid, s": median(measure_during_long_job()),
            "Phc of a lasso of 10,000 cells, s": measure_median_seconds(select_cells, repeats),
        }
        metrics["Knockout of 50 genes, s"], metrics["The random sets of 50 genes, s"] = measure_knockout(50)
        knockout = Knockout.from_request(viewer, find_common_genes(path, 3))
        metrics["Knockout of the 3 commonest genes, s"] = knockout.seconds
        metrics["The random sets of those genes, s"] = knockout.wait_until_done()
        delete_results()
    return metrics


def measure_cache_build(path: Path, cache: Path) -> dict[str, float]:
    shutil.rmtree(data_directory := cache / "cellplasticity" / "data", ignore_errors=True)
    cost = measure_command(sys.executable, "-c", FILL_CACHE_SCRIPT, path)
    cache_bytes = sum(file.stat().st_size for file in data_directory.iterdir())
    layer_bytes = (path.with_suffix(".cellplasticity") / "annotate.h5").stat().st_size
    return {
        "Making the cache, s": cost.seconds,
        "Its peak memory, GB": cost.peak_gb,
        "Its size, as a share of the dataset's": cache_bytes / path.stat().st_size,
        "The annotate layer's share": layer_bytes / path.stat().st_size,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="*", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--no-many-types", action="store_true", help="Skip 100,000 cells of 300 types and 100 samples.")
    parser.add_argument("--only-knockouts", action="store_true", help="Skip browsing, stock cellxgene and the cache.")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="A directory that retains the datasets, as cellsN_typesN.h5ad.")
    options, columns = parser.parse_args(), {}
    with create_scratch_directory() as scratch:
        directory = options.keep or scratch
        os.environ["XDG_CACHE_HOME"] = os.fspath(directory / "cache")

        def get_dataset_path(n_cells: int, n_types: int = 20, n_samples: int = 10) -> Path:
            if not (path := directory / f"cells{n_cells}_types{n_types}.h5ad").exists():
                write_simulated(path, n_cells, N_GENES, n_types=n_types, n_samples=n_samples)
            return path

        def measure_viewer(path: Path, n_cells: int) -> dict[str, float]:
            subprocess.run([COMMAND, "annotate", path, "--sample-key", "sample"], check=True, capture_output=True)
            if options.only_knockouts:
                measure_command(sys.executable, "-c", FILL_CACHE_SCRIPT, path)
                return measure_knockouts(path, n_cells, options.repeats)
            cache_metrics = measure_cache_build(path, directory / "cache")
            return (
                measure_browsing([COMMAND], path, n_cells, options.repeats)
                | measure_knockouts(path, n_cells, options.repeats)
                | cache_metrics
            )

        for n_cells in options.cells:
            columns[f"{n_cells:,} cells"] = measure_viewer(get_dataset_path(n_cells), n_cells)
            if not options.only_knockouts:
                n_stock_cells = min(n_cells, MAX_STOCK_CELLS)
                columns[f"Stock, {n_stock_cells:,}"] = measure_browsing(
                    STOCK_COMMAND, get_dataset_path(n_stock_cells), n_stock_cells, min(options.repeats, 3)
                )
        if not options.no_many_types:
            columns["300 types"] = measure_viewer(get_dataset_path(100_000, 300, 100), 100_000)
    rows = next(iter(columns.values()))
    print_table(["Work", *columns], [[row, *(column.get(row, "") for column in columns.values())] for row in rows])


if __name__ == "__main__":
    main()
