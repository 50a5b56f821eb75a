"""Time `prepare` against scanpy's standard workflow, and `label` against CellTypist."""

import argparse
import sys
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd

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

PEERS = ["celltypist==1.7.1", "scanpy==1.13.1", "harmonypy", "igraph"]


def build_peer_command(*arguments: object) -> list[object]:
    script = "import sys; from benchmarks.preprocessing_peers import main; main(*sys.argv[1:])"
    return [ensure_peer_python("preprocessing", PEERS), "-c", script, *arguments]


def measure_label(copies: int) -> list[object]:
    path = get_shared_file("data/zheng17_sorted_pbmc.h5ad")
    model = get_shared_file("expected/celltypist/Immune_All_Low.pkl")
    adata = ad.concat([ad.read_h5ad(path)] * copies, index_unique="-")
    run_label = partial(cp.label, model=model, vote=False, annotate=False)
    # Another gene order loads the kernels and the model, and leaves the first run to index the dataset's genes.
    run_label(adata[:100, np.random.default_rng(copies).permutation(adata.n_vars)].copy())
    runs = [measure_call(partial(run_label, adata.copy())) for _ in range(6)]
    seconds = float(np.median([run.seconds for run in runs[1:]]))
    with create_scratch_directory() as directory:
        adata.write_h5ad(path := directory / "cells.h5ad")
        peer_seconds = float(measure_command(*build_peer_command("label", path, model, directory / "calls.csv")).output)
        agreement = np.mean(pd.read_csv(directory / "calls.csv")["predicted_labels"] == list(runs[0].output.column("")))
    return [adata.n_obs, runs[0].seconds, seconds, peer_seconds, peer_seconds / seconds, f"{agreement:.2%}"]


def measure_prepare(n_cells: int) -> None:
    with create_scratch_directory() as directory:
        warmup_path, path = (write_simulated(directory / f"{size}.h5ad", size) for size in (5_000, n_cells))
        # The run on `warmup_path` compiles both programs' kernels; only the second run is reported.
        for source in (warmup_path, path):
            run = measure_command(COMMAND, "prepare", source, "-o", directory / "prepared.h5ad", "--overwrite")
            peer_run = measure_command(*build_peer_command("prepare", source, directory / "scanpy.h5ad"))
    print_table(
        ["Cells", "prepare, s", "GB (target 4)", "scanpy, s", "GB", "Ratio (target 2)"],
        [[n_cells, run.seconds, run.peak_gb, peer_run.seconds, peer_run.peak_gb, peer_run.seconds / run.seconds]],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=sys.modules[__name__].__doc__)
    parser.add_argument("--cells", type=int, default=100_000, help="For `prepare`; 0 skips it.")
    print_table(
        ["Cells", "First label, s", "Later, s", "CellTypist, s", "Ratio (target 20)", "Same call (target 99.9%)"],
        [measure_label(copies) for copies in (1, 8)],
    )
    if n_cells := parser.parse_args().cells:
        measure_prepare(n_cells)
