"""Time the fixed costs: reopening an annotated dataset beside stock cellxgene, and the first run after installing.

A first run has an empty directory for numba's compiled kernels. Bytecode is compiled beforehand, as pip does.
"""

import argparse
import compileall
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import anndata as ad

from benchmarks.harness import (
    COMMAND,
    ROOT,
    create_scratch_directory,
    measure_call,
    measure_command,
    print_table,
    write_simulated,
)
from benchmarks.viewer import API, BINARY_HEADERS, STOCK_COMMAND, launch_viewer

FIRST_RUN_CELLS = 1_500
DESIGN = "--condition-key condition --sample-key sample"
OPTIONS_BY_ANNOTATOR = {
    "perturb": "--genes Gene1,Gene2",
    "screen": "--gene-sets {directory}/sets.gmt",
    "de": DESIGN,
    "gsea": DESIGN + " --gene-sets {directory}/sets.gmt",
    "scores": "--gene-sets {directory}/sets.gmt",
    "pseudotime": "--root type0",
    "regulons": "--tfs {directory}/tfs.txt",
    "perturb_tf": "--tfs {directory}/tfs.txt --root type0",
    "varid": "",
    "stemid": "",
    "milode": DESIGN,
}
# About the least time in which a person looks at the page and draws a lasso.
PAUSE_SECONDS = 3


def measure_reopening(program: list[str], path: Path, pause_seconds: float) -> dict[str, float]:
    """Return the seconds to reopen `path`, and those of each first action after a pause of `pause_seconds`."""
    with launch_viewer(program, path) as viewer:
        actions = {
            "First gene": partial(viewer.send_request, "api/v0.2/data/var?var:name_0=Gene7", headers=BINARY_HEADERS)
        }
        if program != STOCK_COMMAND:
            actions["First Phc of a lasso"] = partial(viewer.send_request, f"{API}phc", {"cells": list(range(10_000))})
        time.sleep(pause_seconds)
        return {"Reopening": viewer.startup_seconds} | {
            name: measure_call(send).seconds for name, send in actions.items()
        }


def print_reopening_times(path: Path, repeats: int) -> None:
    subprocess.run([COMMAND, "annotate", path, "--sample-key", "sample"], check=True, capture_output=True)
    with launch_viewer([COMMAND], path) as viewer:
        viewer.send_request(f"{API}layers/annotate/warm", {})
    cases = {
        "Ours, s": ([COMMAND], 0),
        f"After {PAUSE_SECONDS} s": ([COMMAND], PAUSE_SECONDS),
        "Stock": (STOCK_COMMAND, 0),
    }
    # The cases alternate, so that a change in the machine's load affects all of them.
    rounds = [[measure_reopening(program, path, pause) for program, pause in cases.values()] for _ in range(repeats)]
    columns = [{name: median(run[name] for run in runs) for name in runs[0]} for runs in zip(*rounds, strict=True)]
    print_table([path.stem, *cases], [[name, *(column.get(name, "") for column in columns)] for name in columns[0]])


def write_inputs(directory: Path) -> Path:
    directory.mkdir()
    gene_sets = [[f"Gene{gene}" for gene in range(start, start + 30)] for start in range(0, 300, 30)]
    (directory / "sets.gmt").write_text("".join("\t".join([genes[0], "", *genes]) + "\n" for genes in gene_sets))
    (directory / "tfs.txt").write_text("\n".join(gene_sets[0]))
    return write_simulated(directory / "cells.h5ad", FIRST_RUN_CELLS, n_genes=1_000, non_zeros=300)


def measure_launch(path: Path) -> float:
    with launch_viewer([COMMAND], path) as viewer:
        return viewer.startup_seconds


def measure_raw_launch(path: Path) -> float:
    ad.read_h5ad(path).to_df().astype(int).to_csv(table_path := path.with_name("counts.csv"))
    return measure_launch(table_path)


def print_first_run_times(directory: Path, annotators: list[str]) -> None:
    """Each launch starts with no compiled kernel. The annotators follow the launch of a labelled file, in order."""
    first_path, later_path = (write_inputs(directory / name) for name in ("first", "later"))

    def measure_twice(name: str, kernel_directory: str, measure: Callable[[Path], float]) -> list[object]:
        os.environ["NUMBA_CACHE_DIR"] = os.fspath(directory / kernel_directory)
        first_seconds, later_seconds = measure(first_path), measure(later_path)
        return [name, first_seconds, later_seconds, first_seconds - later_seconds]

    rows = [
        measure_twice("launch, on a table of counts", "raw_kernels", measure_raw_launch),
        measure_twice("launch, on a labelled file", "kernels", measure_launch),
        *(measure_twice(name, "kernels", partial(measure_annotator, name)) for name in annotators),
    ]
    print_table([f"{FIRST_RUN_CELLS:,} cells", "First run, s", "Later run, s", "Difference"], rows)


def measure_annotator(name: str, path: Path) -> float:
    options = (word.format(directory=path.parent) for word in OPTIONS_BY_ANNOTATOR[name].split())
    return measure_command(COMMAND, name, path, *options).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="*", default=[100_000, 500_000], help="The sizes to reopen.")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--annotators", nargs="*", default=list(OPTIONS_BY_ANNOTATOR), help="The annotators to run a first time."
    )
    parser.add_argument("--no-first-runs", action="store_true")
    parser.add_argument("--keep", type=Path, help="A directory in which to retain the annotated datasets between runs.")
    options = parser.parse_args()
    for source_root in ("annotators", "server", "plugin"):
        compileall.compile_dir(ROOT / source_root, quiet=1)
    with create_scratch_directory() as scratch:
        directory = options.keep or scratch
        os.environ["XDG_CACHE_HOME"] = os.fspath(directory / "cache")
        for n_cells in options.cells:
            if not (path := directory / f"cells{n_cells}_types10.h5ad").exists():
                write_simulated(path, n_cells)
            print_reopening_times(path, options.repeats)
        if not options.no_first_runs:
            print_first_run_times(scratch, options.annotators)


if __name__ == "__main__":
    main()
