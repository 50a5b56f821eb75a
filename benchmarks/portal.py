"""Measure the portal: latency and a landing page beside the stock gateway, memory, and the comparison of studies."""

import argparse
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import requests
from tests.browser_support import API_PATH, RunningServer, run_portal, run_stock_gateway, wait_until
from tests.viewer_client import encode_labels

import cellplasticity as cp
from benchmarks.harness import COMMAND, create_scratch_directory, measure_command, print_table, write_simulated
from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity.engine.workspace import Workspace
from cellplasticity_plugin.portal.tokens import TokenFile, User

N_CLIENTS, DATASET_SIZES, N_GENES = 20, (2_000, 5_000, 10_000), 2_000
PAUSE_SECONDS, KNOCKOUT_INTERVAL_SECONDS = 0.5, 20
N_LISTED_DATASETS = 1_000
LAST_LISTED_DATASET = f"cells{N_LISTED_DATASETS - 1}.h5ad"
JOB_POLL_SECONDS, MEMORY_POLL_SECONDS = 2, 1
N_CURATORS, CURATED_SIZES, N_CURATED_GENES, N_SAVES = 20, (2_000, 5_000, 10_000, 10_000, 20_000, 50_000), 20_000, 5
COMPARED_SIZES = (2_000, 5_000, 30_000)
BINARY_HEADERS = {"Accept": "application/octet-stream"}


@dataclass
class RequestStatistics:
    statuses: Counter[int] = field(default_factory=Counter)
    viewer_seconds: list[float] = field(default_factory=list)
    # Job ids by dataset and layer name.
    jobs: dict[tuple[str, str], str] = field(default_factory=dict)


def write_annotated_dataset(path: Path, n_cells: int, n_genes: int) -> Path:
    Workspace.open(write_simulated(path, n_cells, n_genes, non_zeros=n_genes // 5)).run_manifest()
    return path


def build_browsing_requests(rng: random.Random) -> list[tuple[str, dict[str, str]]]:
    """Return the (path, headers) of typical requests from the viewer's page."""
    column = rng.choice(["cell_type", "cp_pred", "cp_confidence"])
    return [
        ("api/v0.2/schema", {}),
        ("api/v0.2/layout/obs?layout-name=umap", BINARY_HEADERS),
        (f"api/v0.2/annotations/obs?annotation-name={column}", BINARY_HEADERS),
        (f"api/v0.2/data/var?var:name_0=Gene{rng.randrange(N_GENES)}", BINARY_HEADERS),
        (f"{API_PATH}phc", {}),
    ]


def measure_get_request(
    session: requests.Session, url: str, headers: dict[str, str], statistics: RequestStatistics
) -> None:
    start_time = time.perf_counter()
    statistics.statuses[session.get(url, headers=headers).status_code] += 1
    statistics.viewer_seconds.append(time.perf_counter() - start_time)


def run_client(index: int, gateway: RunningServer, datasets: list[str], seconds: float) -> RequestStatistics:
    rng, statistics, session = random.Random(index), RequestStatistics(), requests.Session()
    deadline = time.monotonic() + seconds
    next_knockout = time.monotonic() + rng.uniform(0, KNOCKOUT_INTERVAL_SECONDS)
    while time.monotonic() < deadline:
        dataset = rng.choice(datasets)
        view = f"{gateway.url}view/{dataset}/"
        path, headers = rng.choice(build_browsing_requests(rng))
        measure_get_request(session, view + path, headers, statistics)
        if time.monotonic() > next_knockout:
            next_knockout += KNOCKOUT_INTERVAL_SECONDS
            genes = [f"Gene{gene}" for gene in rng.sample(range(N_GENES), 10)]
            name = f"ko{index}x{len(statistics.jobs)}"
            response = session.post(f"{view}{API_PATH}perturb", json={"genes": genes, "name": name, "random_sets": 0})
            statistics.statuses[response.status_code] += 1
            if response.status_code == 202:
                statistics.jobs[dataset, name] = response.json()["job"]
        time.sleep(rng.expovariate(1 / PAUSE_SECONDS))
    return statistics


def run_concurrent_clients(gateway: RunningServer, datasets: list[str], seconds: float) -> RequestStatistics:
    with ThreadPoolExecutor(N_CLIENTS) as pool:
        client_statistics = list(
            pool.map(lambda index: run_client(index, gateway, datasets, seconds), range(N_CLIENTS))
        )
    total = RequestStatistics()
    for statistics in client_statistics:
        total.statuses += statistics.statuses
        total.viewer_seconds += statistics.viewer_seconds
        total.jobs |= statistics.jobs
    for (dataset, _), job in total.jobs.items():
        gateway.with_path(f"view/{dataset}/").wait_for_job(job)
    return total


def start_viewers(gateway: RunningServer, datasets: list[str]) -> None:
    """Start each dataset's viewer, and warm it up with one knockout."""
    for viewer in (gateway.with_path(f"view/{dataset}/") for dataset in datasets):
        viewer.send_request("")
        wait_until(lambda viewer=viewer: "json" in viewer.send_request(f"{API_PATH}status").headers["Content-Type"])
        viewer.wait_for_job(viewer.call_api("perturb", {"genes": ["Gene0"], "name": "first", "random_sets": 0}))


def measure_load(directory: Path, seconds: float) -> None:
    (portal_directory := directory / "portal").mkdir()
    datasets = [
        write_annotated_dataset(portal_directory / f"cells{n_cells}.h5ad", n_cells, N_GENES).name
        for n_cells in DATASET_SIZES
    ]
    stock_directory = shutil.copytree(portal_directory, directory / "stock")
    with run_portal(portal_directory) as portal, run_stock_gateway(stock_directory) as stock:
        gateways = {"portal": portal, "stock gateway": stock}
        for gateway in gateways.values():
            start_viewers(gateway, datasets)
        single_client = {name: RequestStatistics() for name in gateways}
        rng, session = random.Random(0), requests.Session()
        for path, headers in (request for _ in range(40) for request in build_browsing_requests(rng)):
            for name, gateway in gateways.items():
                measure_get_request(session, f"{gateway.url}view/{datasets[1]}/{path}", headers, single_client[name])
        durations = {"portal": seconds, "stock gateway": seconds / 2}
        concurrent_clients = {
            name: run_concurrent_clients(gateway, datasets, durations[name]) for name, gateway in gateways.items()
        }

    def build_row(scenario: str, name: str, statistics: RequestStatistics, root: Path) -> list[object]:
        # All viewers have stopped, so a knockout that is missing from the store was lost.
        stored = {dataset: Workspace.open(root / dataset).repository.get_entries() for dataset in datasets}
        n_lost = sum(
            layer not in stored[dataset] or not stored[dataset][layer].complete for dataset, layer in statistics.jobs
        )
        milliseconds = 1000 * np.percentile(statistics.viewer_seconds, [50, 95])
        return [scenario, name, dict(statistics.statuses), *map(float, milliseconds), len(statistics.jobs), n_lost]

    roots = {"portal": portal_directory, "stock gateway": stock_directory}
    print_table(
        ["Work", "Through", "Replies", "Median (ms)", "95th percentile (ms)", "Knockouts", "Lost"],
        [build_row("1 client", name, single_client[name], roots[name]) for name in gateways]
        + [
            build_row(f"{N_CLIENTS} clients, {durations[name]:g} s", name, concurrent_clients[name], roots[name])
            for name in gateways
        ],
    )


def measure_page_requests(gateway: RunningServer, path: str, n_repeats: int, expected_text: str) -> list[float]:
    def measure_request() -> float:
        start_time = time.perf_counter()
        assert expected_text in gateway.send_request(path).text
        return time.perf_counter() - start_time

    return [measure_request() for _ in range(n_repeats)]


def measure_landing_page(directory: Path) -> None:
    original = write_annotated_dataset(directory / "original.h5ad", 300, 100)
    for index in range(N_LISTED_DATASETS):
        copy = directory / "many" / f"project{index % 20}" / f"cells{index}.h5ad"
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.hardlink_to(original)
        shutil.copytree(original.with_suffix(".cellplasticity"), copy.with_suffix(".cellplasticity"))
    with run_portal(directory / "many", env={"XDG_CACHE_HOME": directory / "cache"}) as portal:
        start_time = time.perf_counter()
        times = {"portal, just started": measure_page_requests(portal, "", 3)}
        while any(row["status"] != "annotated" for row in portal.send_request("datasets.json").json()):
            time.sleep(2)
        elapsed_seconds = time.perf_counter() - start_time
        print(f"Every dataset's size and pairs were on the page {elapsed_seconds:.0f} s after the start.\n")
        times["portal"] = measure_page_requests(portal, "", 10, LAST_LISTED_DATASET)
    with run_stock_gateway(directory / "many", {"GATEWAY_ENABLE_ANNOTATIONS": "1"}) as stock:
        times["stock gateway (names only)"] = measure_page_requests(stock, "filecrawl.html", 10, LAST_LISTED_DATASET)
    print_table(
        [f"Page of {N_LISTED_DATASETS:,} datasets", "Median (s)", "Slowest (s)"],
        [[name, float(np.median(seconds)), max(seconds)] for name, seconds in times.items()],
    )


class Curator:
    """A user who sends the requests of a curator's page, and counts the responses' statuses."""

    def __init__(self, portal: RunningServer, dataset: Path, name: str, tokens: TokenFile) -> None:
        self.dataset, self.name, self.statuses = dataset, name, Counter[int]()
        headers = {"Authorization": f"Bearer {tokens.issue_token(User(name))}"}
        self.url = f"{portal.url}view/{dataset.stem}_annotations/{name}.csv/"
        self.session, self.rng = requests.Session(), random.Random(name)
        self.session.headers.update(headers)
        self.labels: list[str] = []

    def send_request(self, method: str, path: str, **options: Any) -> requests.Response:
        response = self.session.request(method, self.url + path, **options)
        self.statuses[response.status_code] += 1
        assert response.ok, f"{method} {path} of {self.name}: {response.status_code} {response.text}"
        return response

    def run_job(self, path: str, values: dict[str, Any]) -> None:
        job_path = f"{API_PATH}jobs/{self.send_request('POST', API_PATH + path, json=values).json()['job']}"
        while (state := self.send_request("GET", job_path).json())["state"] in ("queued", "running"):
            time.sleep(JOB_POLL_SECONDS)
        assert state["state"] == "done", state

    def review(self) -> None:
        """Load the page, then browse, decide, and save labels and gene sets, `N_SAVES` times."""
        schema = self.send_request("GET", "api/v0.2/schema").json()["schema"]
        for path in ("", "api/v0.2/config", "api/v0.2/colors", *(API_PATH + name for name in ("status", "review"))):
            self.send_request("GET", path)
        revision = schema["annotationsRevision"]
        self.labels = ["unassigned"] * schema["dataframe"]["nObs"]
        for tid in range(1, N_SAVES + 1):
            for path, headers in build_browsing_requests(self.rng):
                self.send_request("GET", path, headers=headers)
            rows = self.rng.sample(range(len(self.labels)), 100)
            for row in rows:
                self.labels[row] = self.name
            body = encode_labels(self.labels, "curated")
            response = self.send_request("PUT", "api/v0.2/annotations/obs", data=body, params={"revision": revision})
            revision = response.json()["revision"]
            decision = {"action": "relabel", "label": self.name, "rows": rows, "column": "curated"}
            self.send_request("POST", f"{API_PATH}review/decisions", json=decision)
            gene_set = {"geneset_name": self.name, "geneset_description": "", "genes": [{"gene_symbol": f"Gene{tid}"}]}
            self.send_request("PUT", "api/v0.2/genesets", json={"tid": tid, "genesets": [gene_set]})
            time.sleep(self.rng.expovariate(1 / PAUSE_SECONDS))
        self.send_request("GET", f"{API_PATH}review/disagreements?column=curated")

    def knock_out_genes(self) -> None:
        genes = [f"Gene{gene}" for gene in self.rng.sample(range(N_CURATED_GENES), 10)]
        self.run_job("perturb", {"genes": genes, "name": self.name.replace("-", "_"), "random_sets": 0})

    def refit_and_export(self) -> None:
        self.run_job("review/refit", {"column": "curated", "curators": [self.name]})
        query = {"column": "curated", "curators": self.name, "layers": "refit_labels"}
        self.send_request("GET", f"{API_PATH}review/export", params=query)

    def has_intact_files(self) -> bool:
        directory = AnnotationDirectory(self.dataset)
        gene_sets = pd.read_csv(directory.get_gene_sets_path(self.name), comment="#")
        has_expected_gene_set = gene_sets["gene_set_name"].tolist() == [self.name]
        return has_expected_gene_set and directory.read_labels(self.name)["curated"].tolist() == self.labels


def measure_memory(root: psutil.Process) -> tuple[float, float, int]:
    """Return the summed (PSS, RSS) in GB of `root` and its descendants, and the number of these processes."""
    usages = []
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            usages.append(process.memory_full_info())
    return sum(usage.pss for usage in usages) / 1e9, sum(usage.rss for usage in usages) / 1e9, len(usages)


def write_curated_datasets(directory: Path) -> Path:
    directory.mkdir()
    for index, n_cells in enumerate(CURATED_SIZES):
        write_simulated(directory / f"cells{index}.h5ad", n_cells, N_CURATED_GENES, seed=index)
    measure_command(COMMAND, "precompute", directory)
    return directory


def measure_work(portal: RunningServer, work: Callable[[Curator], None], curators: Sequence[Curator]) -> list[object]:
    """Run `work` for all `curators` at once. Return the statuses and the peaks of `measure_memory`."""
    samples = []
    for curator in curators:
        curator.statuses.clear()
    with ThreadPoolExecutor(len(curators)) as pool:
        futures = [pool.submit(work, curator) for curator in curators]
        while wait(futures, MEMORY_POLL_SECONDS).not_done:
            samples.append(measure_memory(psutil.Process(portal.process.pid)))
    for future in futures:
        future.result()
    statuses = sum((curator.statuses for curator in curators), Counter[int]())
    return [len(curators), dict(statuses), *map(max, zip(*samples, strict=True))]


def measure_curators(directory: Path) -> None:
    """Run `N_CURATORS` curators at once on the datasets in `directory`, and then one refit in each dataset."""
    datasets, tokens = sorted(directory.glob("*.h5ad")), TokenFile(directory / ".tokens.json")
    tokens.issue_token(User("facility", admin=True))
    with run_portal(directory, "--tokens", tokens.path) as portal:
        curators = [
            Curator(portal, datasets[index % len(datasets)], f"curator-{index}", tokens) for index in range(N_CURATORS)
        ]
        rows = [
            ["Review and save", *measure_work(portal, Curator.review, curators)],
            ["Knock out genes", *measure_work(portal, Curator.knock_out_genes, curators)],
            ["Refit and export", *measure_work(portal, Curator.refit_and_export, curators[: len(datasets)])],
        ]
    print_table(["Work", "Curators", "Replies", "Peak PSS (GB)", "Peak RSS (GB)", "Processes"], rows)
    print(f"{sum(curator.has_intact_files() for curator in curators)} curators' files hold exactly what they saved.\n")


def measure_comparison(directory: Path) -> None:
    """Time the comparison across datasets. The first request reads every dataset's layer and matrix."""
    directory.mkdir()
    for index, n_cells in enumerate(COMPARED_SIZES):
        path = write_simulated(directory / f"study{index}.h5ad", n_cells, N_GENES, N_GENES // 5, seed=index)
        cp.annotate(path, condition_key="condition", sample_key="sample", n_folds=2)
    with run_portal(directory) as portal:
        pages = [f"compare{suffix}?type_a=type0&type_b=type1" for suffix in ("", ".json", ".svg")]
        times = {page.partition("?")[0]: measure_page_requests(portal, page, 5, "study2") for page in pages}
    rows = [[name, seconds[0], float(np.median(seconds[1:]))] for name, seconds in times.items()]
    print_table([f"{sum(COMPARED_SIZES):,} cells in {len(COMPARED_SIZES)} studies", "First (s)", "Later (s)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["load", "landing", "curators", "comparison"])
    parser.add_argument(
        "--seconds", type=float, default=120, help="The portal's time under load; the gateway gets half."
    )
    arguments = parser.parse_args()
    with create_scratch_directory() as directory:
        if arguments.only in (None, "load"):
            measure_load(directory, arguments.seconds)
        if arguments.only in (None, "landing"):
            measure_landing_page(directory)
        if arguments.only in (None, "curators"):
            measure_curators(write_curated_datasets(directory / "curated"))
        if arguments.only in (None, "comparison"):
            measure_comparison(directory / "studies")


if __name__ == "__main__":
    main()
