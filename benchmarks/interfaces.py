"""Time every feature through Python, the command line and HTTP, at two dataset sizes.

Name features to time only those. Each interface gets a separate copy of a simulated dataset, which has an annotate
layer and a curator's labels. Python and HTTP timings exclude imports. Command-line timings include them.
With --layers, time `GET layers` on a dataset with that many layers instead.
"""

import argparse
import json
import shutil
import statistics
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import requests
from flask import Flask

import cellplasticity as cp
from benchmarks.harness import (
    COMMAND,
    create_scratch_directory,
    get_shared_file,
    launch_viewer,
    measure_call,
    measure_command,
    print_table,
    write_simulated,
)
from cellplasticity.engine.workspace import Workspace
from cellplasticity_server.app import install_api
from cellplasticity_server.service import DatasetService
from cellplasticity_server.settings import API_PREFIX, Settings

N_GENES, NON_ZEROS = 5_000, 600
TFS = [f"Gene{number}" for number in range(100)]
DESIGN = {"condition_key": "condition", "sample_key": "sample"}
INTERFACES = ("python", "command", "http")
CURATED = "column=curated"


@dataclass(frozen=True)
class Feature:
    """One task in each interface that offers it. In `command`, DATA is the dataset and DIRECTORY its directory."""

    command: str | None = None
    # The path of a GET request, or of a POST request if there are `values`.
    route: str | None = None
    # The name of the Python function. It takes the dataset and `values`.
    function: str | None = None
    values: dict[str, Any] | None = None

    @classmethod
    def from_annotator(cls, annotator: str, **values: Any) -> Feature:
        options = (
            f"--{name.replace('_', '-')}={','.join(value) if isinstance(value, list) else value}"
            for name, value in values.items()
        )
        return cls(" ".join([annotator, "DATA", "--json", *options]), annotator, annotator, values)


FEATURES = {
    "annotate": Feature.from_annotator("annotate", **DESIGN, name="own"),
    "reference": Feature.from_annotator("annotate", **DESIGN, reference="reference.model", name="transfer"),
    "perturb": Feature.from_annotator("perturb", genes=["Gene1", "Gene2"], baseline="annotate"),
    "screen": Feature.from_annotator("screen", gene_sets="sets.gmt", baseline="annotate"),
    "de": Feature.from_annotator("de", **DESIGN),
    "de_covariates": Feature.from_annotator("de", **DESIGN, covariates=["age", "sex"], name="adjusted"),
    "de_interaction": Feature.from_annotator(
        "de", condition_key=["condition", "sex"], control=["control", "female"], sample_key="sample", name="interaction"
    ),
    "gsea": Feature.from_annotator("gsea", **DESIGN, gene_sets="sets.gmt"),
    "scores": Feature.from_annotator("scores", gene_sets="sets.gmt"),
    "markers": Feature.from_annotator("markers", label_key="none"),
    "label": Feature.from_annotator("label", markers="markers.csv"),
    "ontology": Feature.from_annotator("ontology", source="cl.obo.gz"),
    "pseudotime": Feature.from_annotator("pseudotime", **DESIGN, root="type0", baseline="annotate"),
    "spatial": Feature.from_annotator("spatial", baseline="annotate"),
    "regulons": Feature.from_annotator("regulons", tfs="tfs.txt"),
    "perturb_tf": Feature.from_annotator("perturb_tf", tfs="tfs.txt", root="type0"),
    "varid": Feature.from_annotator("varid"),
    "stemid": Feature.from_annotator("stemid"),
    "milode": Feature.from_annotator("milode", **DESIGN),
    "dynamics": Feature.from_annotator("dynamics", time_key="day"),
    "layers": Feature("layers DATA --json", "layers", "layers"),
    "review": Feature("review groups DATA", "review"),
    "group_markers": Feature(route="review/groups/0/markers"),
    "disagreements": Feature("review disagreements DATA", f"review/disagreements?{CURATED}"),
    "terms": Feature("review terms DATA", f"review/terms?{CURATED}", "get_terms"),
    "checklist": Feature(route=f"review/checklist?{CURATED}&portal=cap"),
    "refit": Feature("review refit DATA", "review/refit", values={"column": "curated"}),
    **{
        f"export_{name}": Feature(
            f"export DATA --curated curated -o DIRECTORY/{name}.{suffix}" + f" --schema {schema}" * bool(schema),
            f"review/export?{CURATED}&format={suffix}" + f"&portal={schema}" * bool(schema),
        )
        for name, suffix, schema in (
            ("csv", "csv", ""),
            ("h5ad", "h5ad", ""),
            ("zarr", "zarr.zip", ""),
            ("cap", "h5ad", "cap"),
            ("cellxgene", "h5ad", "cellxgene"),
        )
    },
}


def write_inputs(directory: Path, n_cells: int, n_types: int = 10) -> Path:
    """Write an annotated dataset, a model of its types, a curator's labels and the manifest's resources."""
    directory.mkdir()
    path = write_simulated(directory / "cells.h5ad", n_cells, N_GENES, NON_ZEROS, n_types, seed=7)
    rng = np.random.default_rng(0)
    with h5py.File(path, "r+") as file:
        obs = ad.io.read_elem(file["obs"])
        obs["day"] = np.clip(np.rint(obs["cell_type"].cat.codes / 3 + rng.normal(0, 0.7, n_cells)), 0, 3)
        obs["age"] = 20.0 + obs["sample"].cat.codes * 7 % 50
        obs["sex"] = pd.Categorical.from_codes(obs["sample"].cat.codes // 2 % 2, ["female", "male"])
        ad.io.write_elem(file, "obs", obs)
        ad.io.write_elem(file["obsm"], "spatial", file["obsm/X_umap"][()])
    sets = [[f"Gene{gene}" for gene in rng.choice(N_GENES, 60, replace=False)] for _ in range(50)]
    (directory / "sets.gmt").write_text("".join(f"set{i}\t\t{'\t'.join(genes)}\n" for i, genes in enumerate(sets)))
    (directory / "tfs.txt").write_text("\n".join(TFS))
    shutil.copy(get_shared_file("data/ontology/cl_terms.obo.gz"), directory / "cl.obo.gz")
    reference = ad.read_h5ad(path, backed="r")[: max(1_500, 30 * n_types)].to_memory()
    cp.fit(reference, "cell_type", n_folds=2).save(directory / "reference.model")
    markers = cp.markers(reference, label_key="cell_type", n_genes=10).table("markers")
    markers[["cell_type", "gene"]].to_csv(directory / "markers.csv", index=False)
    (directory / "cells_annotations").mkdir()
    curated_labels = obs["cell_type"].astype(str).where(rng.random(n_cells) < 0.2, "unassigned")
    curated_labels.rename("curated").to_csv(directory / "cells_annotations" / "curator.csv", index_label="index")
    resources = {
        "gene_sets": ["sets.gmt", "markers.csv"],
        "gene_list": ["tfs.txt"],
        "reference": ["reference.model"],
        "ontology": ["cl.obo.gz"],
    }
    manifest = {"resources": {kind: {name: name for name in names} for kind, names in resources.items()}}
    (directory / "cellplasticity.yaml").write_text(json.dumps(manifest))
    cp.annotate(path, **DESIGN, n_folds=2)
    return path


def copy_inputs(path: Path, name: str) -> Path:
    return shutil.copytree(path.parent, path.parent.with_name(f"{path.parent.name}-{name}")) / path.name


def send_request(api: str, feature: Feature) -> None:
    """Send the feature's request, and wait for the job if it starts one."""
    response = requests.request(
        "POST" if feature.values is not None else "GET", api + feature.route, json=feature.values
    )
    assert response.ok, response.text
    if feature.values is not None:
        job_url = f"{api}jobs/{response.json()['job']}"
        while (status := requests.get(job_url, timeout=60).json())["state"] in ("queued", "running"):
            time.sleep(0.05)
        assert status["state"] == "done", status


def measure_interface(interface: str, path: Path, features: list[Feature]) -> dict[str, list[object]]:
    """Return the table's columns for `interface`, with a dash where it does not offer a feature."""
    if interface == "python":
        calls = [
            feature.function and partial(getattr(cp, feature.function), path, **feature.values or {})
            for feature in features
        ]
        return {"Python, s": [measure_call(call).seconds if call else "–" for call in calls]}
    if interface == "command":
        costs = [
            feature.command and measure_command(COMMAND, *list_arguments(feature.command, path)) for feature in features
        ]
        fields = {"Command line, s": "seconds", "Command's CPU s": "cpu_seconds", "Command's GB": "peak_gb"}
        return {heading: [getattr(cost, field, "–") for cost in costs] for heading, field in fields.items()}
    with launch_viewer(path) as address:
        calls = [partial(send_request, f"{address}{API_PREFIX}/", feature) for feature in features]
        return {"HTTP, s": [measure_call(call).seconds for call in calls]}


def list_arguments(command: str, path: Path) -> list[str]:
    return [word.replace("DIRECTORY", str(path.parent)).replace("DATA", str(path)) for word in command.split()]


def measure_layer_listing(path: Path, layer_count: int) -> None:
    """Print the times of `GET layers`. Every tenth layer is a knockout of 1,000 chosen cells, which it records."""
    workspace = Workspace.open(path)
    for index in range(layer_count - 1):
        values = {"genes": [f"Gene{index}"], "random_sets": 0, "cells": None if index % 10 else range(1_000)}
        workspace.run_request(workspace.plan_request("perturb", values))
    app = Flask(__name__)
    install_api(app, DatasetService(Workspace.open(path), Settings()))
    first, *costs = (measure_call(partial(app.test_client().get, f"{API_PREFIX}/layers")) for _ in range(12))
    seconds, cpu_seconds = zip(*((cost.seconds, cost.cpu_seconds) for cost in costs), strict=True)
    row = (len(first.output.json), first.cpu_seconds, statistics.median(seconds), statistics.median(cpu_seconds))
    print_table(["Layers", "First GET, CPU s", "Later, median s", "Later, median CPU s"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", choices=list(FEATURES), metavar="FEATURE", help=", ".join(FEATURES))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2_000, 30_000])
    parser.add_argument("--types", type=int, default=10, metavar="COUNT")
    parser.add_argument("--layers", type=int, metavar="COUNT")
    arguments = parser.parse_args()
    names = arguments.features or list(FEATURES)
    features = [FEATURES[name] for name in names]
    with create_scratch_directory() as directory:
        if arguments.layers:
            measure_layer_listing(write_inputs(directory / "layers", arguments.sizes[0]), arguments.layers)
            return
        if "python" in arguments.interfaces:
            measure_interface("python", write_inputs(directory / "warm", 1_500), features)
        for n_cells in arguments.sizes:
            path = write_inputs(directory / str(n_cells), n_cells, arguments.types)
            columns: dict[str, list[Any]] = {f"{n_cells:,} cells": names}
            for interface in arguments.interfaces:
                columns |= measure_interface(interface, copy_inputs(path, interface), features)
            print_table(list(columns), zip(*columns.values(), strict=True))


if __name__ == "__main__":
    main()
