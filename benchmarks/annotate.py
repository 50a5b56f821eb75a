"""Time fitting and scoring against CellTypist, and `annotate` end to end.

`python -m benchmarks.annotate [paul15] [score] [fit] [million]` runs the parts named, or all.
`million` needs 9 GB of disk.
"""

import math
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import anndata as ad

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

Rows = Iterator[tuple[str, str, str, str]]
N_CELLS, N_SCORED, N_REPEATS = 100_000, 30_000, 3
# CellTypist's fit times out at this multiple of the time of `cp.fit`.
PEER_TIMEOUT_FACTOR = 5


def measure_celltypist(*arguments: object) -> float:
    """Run `benchmarks.celltypist_peer`, and return the seconds that it prints, or infinity on timeout."""
    python = ensure_peer_python("celltypist", ["celltypist==1.7.1", "scikit-learn==1.6.1"], "3.11")
    script = "import sys; from benchmarks.celltypist_peer import main; main(*sys.argv[1:])"
    try:
        return float(measure_command(python, "-W", "ignore", "-c", script, *arguments).output.split()[-1])
    except subprocess.CalledProcessError as error:
        if error.returncode != -signal.SIGALRM:
            raise
        return math.inf


def measure_paul15() -> Rows:
    script = "import sys, anndata, cellplasticity as cp; cp.annotate(anndata.read_h5ad(sys.argv[1]))"
    path = get_shared_file("data/paul15.h5ad")
    seconds = median(measure_command(sys.executable, "-c", script, path).seconds for _ in range(N_REPEATS))
    yield "`cp.annotate` on paul15, in a new process, with imports", "≤ 3 s", f"{seconds:.1f} s", ""


def compare_with_celltypist(path: Path, parts: list[str]) -> Rows:
    adata = ad.read_h5ad(path)
    # Warm up imports and compiled kernels, which the peer's timing also excludes.
    cp.annotate(adata[500:1000].copy(), reference=cp.fit(adata[:500].copy()))
    if "score" in parts:
        cp.fit(adata[-N_SCORED:].copy(), "cell_type").save(model_path := path.with_suffix(".model"))
        peer_seconds = measure_celltypist("score", path, N_SCORED, N_REPEATS)
        for adapt, target in ((False, "≥ 50×"), (True, "≥ 25×")):
            run_annotate = partial(cp.annotate, reference=model_path, adapt=adapt)
            seconds = median(measure_call(partial(run_annotate, adata[:N_SCORED].copy())).seconds for _ in range(5))
            description = f"`cp.annotate` with a saved model and `adapt={adapt}`, {N_SCORED:,} × 20,000, whole call"
            yield description, target, f"{seconds:.2f} s ({peer_seconds / seconds:.0f}×)", f"{peer_seconds:.0f} s"
    if "fit" in parts:
        fit_cost = measure_call(lambda: cp.fit(adata, label_key="cell_type"))
        timeout_seconds = math.ceil(PEER_TIMEOUT_FACTOR * fit_cost.seconds)
        for solver, target in (("default", "≥ 3×"), ("sgd", "")):
            peer_seconds = measure_celltypist("fit", path, solver, timeout_seconds)
            prefix, peer_seconds = ("over ", timeout_seconds) if math.isinf(peer_seconds) else ("", peer_seconds)
            description = f"Fitting on {N_CELLS:,} cells, beside one CellTypist fit ({solver} solver)"
            yield (
                description,
                target,
                f"{fit_cost.seconds:.1f} s ({prefix}{peer_seconds / fit_cost.seconds:.1f}×)",
                f"{prefix}{peer_seconds:.0f} s",
            )


def measure_million_cells(directory: Path) -> Rows:
    path, costs = write_simulated(directory / "million.h5ad", 1_000_000), []
    for number in range(N_REPEATS):
        shutil.rmtree(path.with_suffix(".cellplasticity"), ignore_errors=True)
        empty_cache = f"XDG_CACHE_HOME={directory / f'cache{number}'}"
        costs.append(measure_command("env", empty_cache, COMMAND, "annotate", path))
    path.unlink()
    seconds, peak_gb = median(cost.seconds for cost in costs), max(cost.peak_gb for cost in costs)
    description = "`cellplasticity annotate`, 1,000,000 × 20,000, from disk"
    yield description, "≤ 30 s, ≤ 2 GB", f"{seconds:.1f} s, {peak_gb:.2f} GB", ""


def run_benchmarks(parts: list[str], directory: Path) -> Rows:
    # Run the command first, while this process is small: a child's peak memory is at least its parent's size.
    if "million" in parts:
        yield from measure_million_cells(directory)
    if "score" in parts or "fit" in parts:
        yield from compare_with_celltypist(write_simulated(directory / "large.h5ad", N_CELLS), parts)
    if "paul15" in parts:
        yield from measure_paul15()


if __name__ == "__main__":
    with create_scratch_directory() as scratch:
        print_table(
            ["Work", "Target", "Measured", "CellTypist 1.7.1"],
            run_benchmarks(sys.argv[1:] or ["million", "score", "fit", "paul15"], scratch),
        )
