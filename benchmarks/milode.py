"""milode's accuracy and speed.

Usage: python -m benchmarks.milode [agreement] [calibration] [planted] [speed] [large] [cells] [conditions] [donors]
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
from tests.milode.simulation import DESIGN, add_hybrid_probabilities, simulate_continuum

import cellplasticity as cp
from benchmarks.harness import (
    COMMAND,
    create_scratch_directory,
    ensure_peer_python,
    get_shared_file,
    measure_call,
    measure_command,
    print_table,
    write_simulated,
)
from cellplasticity.numerics.count_model import QuasiLikelihoodModel, compute_tmm_factors

SAMPLES: dict[str, Any] = {"condition_key": "condition", "sample_key": "sample"}
CHIMERA = SAMPLES | {"control": "WT", "use_rep": "X_pca_corrected", "k": 20}
# User seconds of assign_neighbourhoods and de_test_neighbourhoods, as recorded with miloDE's outputs.
R_SECONDS = {"tal1_chimera": 1.72 + 9.93, "paul15": 2.00 + 50.0}


def read_dataset(name: str) -> ad.AnnData:
    return ad.read_h5ad(get_shared_file(f"data/{name}.h5ad"))


def measure_agreement() -> None:
    adata = read_dataset("tal1_chimera")
    expected = {
        name: pd.read_csv(get_shared_file(f"expected/milode/{name}.csv.gz")) for name in ("membership", "de_edger3")
    }
    adata.obsm["nhoods"] = expected["membership"].set_index("cell").loc[adata.obs_names]
    tables = cp.milode(adata, nhoods_key="nhoods", published_test=True, **CHIMERA).tables
    actual = tables["de"].assign(
        gene=lambda de: de.gene.astype(str).map(adata.var.ensembl_id), nhood=lambda de: de.nhood + 1
    )
    merged = actual.merge(expected["de_edger3"].query("tested == 1"), on=["nhood", "gene"], suffixes=("", "_r"))
    is_called, is_called_by_edger = merged.fdr_nhoods < 0.1, merged.fdr_nhoods_r < 0.1
    correlation = f"{np.corrcoef(merged.log_fc, merged.logFC)[0, 1]:.9f}"
    print_table(
        ["tests", "logFC correlation", "our calls", "edgeR's calls", "shared"],
        [[len(merged), correlation, is_called.sum(), is_called_by_edger.sum(), (is_called & is_called_by_edger).sum()]],
    )
    print(tables["abundance"].query("cell_type == 'Blood progenitors 2'").to_string(), end="\n\n")


def split_plates(adata: ad.AnnData, rng: np.random.Generator) -> None:
    plates = adata.obs.plate.cat.categories
    adata.obs["sample"] = adata.obs.plate
    adata.obs["condition"] = np.where(adata.obs.plate.isin(rng.permutation(plates)[::2]), "control", "other")


def shuffle_cells(adata: ad.AnnData, rng: np.random.Generator) -> None:
    adata.obs[["sample", "condition"]] = rng.permutation(adata.obs[["sample", "condition"]].to_numpy())


def measure_calibration() -> None:
    rows = []
    for name, description, shuffle, options in (
        ("paul15", "plates randomly split into two groups", split_plates, SAMPLES),
        ("tal1_chimera", "sample labels shuffled over cells", shuffle_cells, CHIMERA),
        ("kang18_ifnb", "sample labels shuffled over cells", shuffle_cells, SAMPLES),
    ):
        adata, runs = read_dataset(name), []
        cp.annotate(adata, label_key="cell_type")
        for seed in range(10):
            shuffle(copy := adata.copy(), np.random.default_rng(seed))
            runs.append(cp.milode(copy, seed=seed, **options).tables)
        for table in ("de", "abundance", "hybrids"):
            tests = pd.concat(run[table] for run in runs).dropna(subset="p_value")
            fractions = [(tests.p_value < level).mean() for level in (0.05, 0.01, 0.001)]
            rows.append(
                [f"{name}, {description}", table, f"{len(tests):,}", *fractions, (tests.fdr_nhoods < 0.1).mean()]
            )
    print_table(["null", "table", "tests", "p < 0.05", "p < 0.01", "p < 0.001", "fdr_nhoods < 0.1"], rows)


def measure_power() -> None:
    rows, up_genes = [], [f"Gene{number}" for number in range(10)]
    for seed in range(3):
        adata = simulate_continuum(fold=3, seed=seed)
        add_hybrid_probabilities(adata, increase=0.4, seed=seed)
        cp.annotate(adata, probabilities="probabilities", label_key="cell_type")
        tables = cp.milode(adata, **DESIGN).tables
        local = tables["de"].query("fdr_genes < 0.1 and fdr_nhoods < 0.1")
        per_type = cp.de(adata, **SAMPLES).tables["de"].query("p_adjusted < 0.1")
        distance = np.abs(adata.obs.position.to_numpy()[tables["nhoods"].index_row] - 0.5)
        called = tables["hybrids"].fdr_nhoods < 0.1
        region_counts = [f"{called[mask].sum()} of {mask.sum()}" for mask in (distance < 0.05, distance > 0.12)]
        rows.append([seed, *(len(set(up_genes) & set(calls.gene)) for calls in (local, per_type)), *region_counts])
    print_table(["seed", "of 10 genes: milode", "de per type", "hybrid calls inside", "far outside"], rows)


def measure_speed() -> None:
    chimera, paul = read_dataset("tal1_chimera"), read_dataset("paul15")
    split_plates(paul, np.random.default_rng(0))
    cp.milode(chimera.copy(), **CHIMERA)
    rows = []
    for name, adata, options in (("tal1_chimera", chimera, CHIMERA), ("paul15", paul, SAMPLES | {"k": 20})):
        run = measure_call(partial(cp.milode, adata, published_test=True, **options))
        r_seconds = R_SECONDS[name]
        rows.append([name, run.output.info["n_nhoods"], run.cpu_seconds, r_seconds, r_seconds / run.cpu_seconds])
    print_table(["data", "neighbourhoods", "CPU s", "R, recorded", "ratio"], rows)

    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(10, 10 / (10 + np.exp(rng.normal(3, 1.5, (5000, 1)))), (5000, 12)).astype(float)
    design, totals = np.column_stack([np.ones(12), np.arange(12) % 2]), counts.sum(axis=0)

    def test_genes() -> np.ndarray:
        model = QuasiLikelihoodModel(counts, design, totals * compute_tmm_factors(counts, totals))
        return model.test_last_coefficient(design).p_value

    test_measurement = measure_call(test_genes)
    with create_scratch_directory() as directory:
        np.save(directory / "counts.npy", counts)
        python = ensure_peer_python("edgepython", ["edgepython==0.5.0"])
        script = Path(__file__).with_name("milode_peer.py")
        peer = json.loads(measure_command(python, script, directory / "counts.npy").output)
    correlation = f"{np.corrcoef(np.log(test_measurement.output), np.log(peer['p_values']))[0, 1]:.5f}"
    header = ["5,000 genes × 12 samples: CPU s", "edgepython, compiled", "correlation of log p"]
    print_table(header, [[test_measurement.cpu_seconds, peer["seconds"], correlation]])


def measure_large_dataset() -> None:
    with create_scratch_directory() as directory:
        path, rows = write_simulated(directory / "large.h5ad", 200_000, 5_000), []
        published = ["--published-test"]
        spaces = {"aligned PCs": [], "30 new PCs": published, "a 2-D layout": [*published, "--use-rep", "X_umap"]}
        # Two dimensions give the smallest neighbourhoods, and so the most tests.
        for description, options in spaces.items():
            measurement = measure_command(
                COMMAND, "milode", path, "--condition-key", "condition", "--sample-key", "sample", *options
            )
            layer = cp.get_layer(path, "milode")
            rows.append(
                [description, layer.info["n_nhoods"], measurement.seconds, measurement.cpu_seconds, measurement.peak_gb]
            )
    print_table(["200,000 cells × 5,000 genes × 12 samples, on", "neighbourhoods", "s", "CPU s", "GB"], rows)


def measure_default_run(path: Path, description: str, *options: str) -> None:
    flags = "--condition-key", "condition", "--sample-key", "sample", "--control", "control", *options
    measurement, info = measure_command(COMMAND, "milode", path, *flags), cp.get_layer(path, "milode").info
    counts = info["n_nhoods"], len(info["contrasts"])
    print_table(
        ["20,000 genes", "neighbourhoods", "contrasts", "s", "CPU s", "GB"],
        [[description, *counts, measurement.seconds, measurement.cpu_seconds, measurement.peak_gb]],
    )


def measure_many_cells() -> None:
    with create_scratch_directory() as directory:
        measure_default_run(write_simulated(directory / "cells.h5ad", 300_000), "300,000 cells, 12 samples")


def measure_many_conditions(n_conditions: int, *options: str) -> None:
    """Time conditions of three samples, each of 100 cells and from one of three donors."""
    with create_scratch_directory() as directory:
        path = directory / "conditions.h5ad"
        adata = ad.read_h5ad(write_simulated(path, 300 * n_conditions, n_types=20, n_samples=3 * n_conditions))
        donors, codes = np.divmod(adata.obs["sample"].cat.codes.to_numpy(), n_conditions)
        conditions = ["control", *(f"treatment{index}" for index in range(1, n_conditions))]
        adata.obs["condition"] = pd.Categorical.from_codes(codes, conditions)
        adata.obs["donor"] = pd.Categorical.from_codes(donors, list("abc"))
        adata.write_h5ad(path)
        description = f"{adata.n_obs:,} cells, {n_conditions} conditions of 3 samples"
        measure_default_run(path, " ".join([description, *options]), *options)


if __name__ == "__main__":
    parts = {
        "agreement": measure_agreement,
        "calibration": measure_calibration,
        "planted": measure_power,
        "speed": measure_speed,
        "large": measure_large_dataset,
        "cells": measure_many_cells,
        "conditions": partial(measure_many_conditions, 100),
        "donors": partial(measure_many_conditions, 30, "--donor-key", "donor"),
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
