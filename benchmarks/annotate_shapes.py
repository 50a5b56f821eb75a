"""Time `annotate` on many samples and on many types, beside 10 samples and 20 types, and measure its layer file.

Each run is a new command on a new file, so it includes reading, hashing, fitting and saving.
"""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import COMMAND, create_scratch_directory, measure_command, print_table, write_simulated

# (samples, types). The first is the baseline.
SHAPES = ((10, 20), (300, 20), (10, 200), (300, 200))
DESIGNS = {
    "samples": ["--sample-key", "sample"],
    "conditions": ["--sample-key", "sample", "--condition-key", "condition", "--control", "control"],
}


def measure_annotate(path: Path, design: str, n_repeats: int) -> tuple[float, int]:
    """Return the median CPU seconds of annotating `path`, and the layer file's size in bytes."""
    store, cpu_seconds = path.with_suffix(".cellplasticity"), []
    for _ in range(n_repeats):
        shutil.rmtree(store, ignore_errors=True)
        cpu_seconds.append(measure_command(COMMAND, "annotate", path, *DESIGNS[design]).cpu_seconds)
    return median(cpu_seconds), (store / "annotate.h5").stat().st_size


def measure_shapes(directory: Path, options: argparse.Namespace) -> Iterator[tuple[object, ...]]:
    # Compile the kernels, which would otherwise count towards the baseline.
    measure_annotate(write_simulated(directory / "warm_up.h5ad", 600, 300, 100), "conditions", 1)
    baselines: dict[str, float] = {}
    for n_samples, n_types in SHAPES:
        path = directory / "cells.h5ad"
        write_simulated(path, options.cells, options.genes, options.non_zeros, n_types, n_samples=n_samples)
        for design in options.designs:
            cpu_seconds, layer_size = measure_annotate(path, design, options.repeats)
            ratio = cpu_seconds / baselines.setdefault(design, cpu_seconds)
            yield design, n_samples, n_types, cpu_seconds, ratio, layer_size / 1e6, layer_size / path.stat().st_size


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=30_000)
    parser.add_argument("--genes", type=int, default=20_000)
    parser.add_argument("--non-zeros", type=int, default=1_000, help="detected genes per cell")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--repeats", type=int, default=1)
    with create_scratch_directory() as scratch:
        print_table(
            ["Design", "Samples", "Types", "CPU seconds", "× baseline", "Layer, MB", "× dataset"],
            measure_shapes(scratch, parser.parse_args()),
        )
