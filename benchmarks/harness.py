"""Shared benchmark utilities: timing, peer environments, simulated data and result tables."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
COMMAND = str(Path(sys.executable).with_name("cellplasticity"))
# A child's peak RSS starts at its parent's RSS, so commands are spawned from this minimal process.
_LAUNCHER_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}", end="")
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_gb: float = float("nan")
    # The function's return value, or the command's stdout.
    output: Any = None


def measure_call(function: Callable[[], Any]) -> Measurement:
    started, cpu_started = time.perf_counter(), time.process_time()
    output = function()
    return Measurement(time.perf_counter() - started, time.process_time() - cpu_started, output=output)


def measure_command(*command: object) -> Measurement:
    """Run `command` to completion, and return its times, peak resident memory and stdout."""
    started = time.perf_counter()
    stdout = subprocess.check_output(
        [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *map(str, command)], text=True, cwd=ROOT
    )
    output, _, usage = stdout.rpartition("\n")
    cpu_seconds, peak_kb = map(float, usage.split())
    return Measurement(time.perf_counter() - started, cpu_seconds, peak_kb / 1e6, output)


@contextmanager
def launch_viewer(path: Path) -> Iterator[str]:
    """Run `cellplasticity launch` on a free loopback port, and yield its URL once it is ready."""
    command = [COMMAND, "launch", str(path), "--host", "127.0.0.1", "--port", "0", "--disable-annotations"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            yield next(match[1] for line in viewer.stdout or () if (match := re.search(r"go to (http\S+)", line)))
        finally:
            viewer.terminate()


def ensure_peer_python(name: str, requirements: Iterable[str], version: str | None = None) -> Path:
    """Return the interpreter of the virtual environment `.peers/<name>`, installing `requirements` if they changed.

    `version` selects another Python, such as "3.11", for a peer that does not support the current one.
    """
    directory, sorted_requirements = ROOT / ".peers" / name, sorted(requirements)
    python, stamp = directory / "bin" / "python", directory / "requirements.txt"
    if not stamp.exists() or stamp.read_text().splitlines() != sorted_requirements:
        base_python, environment = (f"python{version}", {"PYENV_VERSION": version}) if version else (sys.executable, {})
        subprocess.run(
            [base_python, "-m", "venv", "--without-pip", directory], check=True, env=os.environ | environment
        )
        install = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet", "--no-compile"]
        subprocess.run([*install, *sorted_requirements], check=True)
        stamp.write_text("\n".join(sorted_requirements))
    return python


def get_shared_file(relative_path: str) -> Path:
    if not (SHARED / relative_path).exists():
        sys.exit(f"Skipped: the public test data are not beside the checkout (../shared/{relative_path}).")
    return SHARED / relative_path


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="cellplasticity-bench-") as directory:
        yield Path(directory)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with floats to three significant digits."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)


def write_simulated(
    path: Path,
    n_cells: int,
    n_genes: int = 20_000,
    non_zeros: int = 1_000,
    n_types: int = 10,
    seed: int = 0,
    n_samples: int = 12,
) -> Path:
    """Stream a labelled count matrix to an .h5ad file, with two conditions, samples and an embedding.

    The types lie on a ring, and each cell is a mixture of two adjacent types.
    """
    rng = np.random.default_rng(seed)
    base = rng.lognormal(0, 1.5, n_genes)
    profiles = base * np.exp(rng.normal(0, 1, (n_types, n_genes)) * (rng.random((n_types, n_genes)) < 0.1))
    profiles /= profiles.sum(axis=1, keepdims=True)
    depths = np.geomspace(non_zeros, 100 * non_zeros, 200)
    depth = int(np.interp(non_zeros, (1 - np.exp(-np.outer(depths, profiles[0]))).sum(axis=1), depths))
    # Sampling molecules from an inverse-CDF table is much faster than a Poisson draw for every gene.
    quantiles = (np.arange(2**18) + 0.5) / 2**18
    tables = np.stack([np.searchsorted(np.cumsum(profile), quantiles) for profile in profiles]).astype(np.int32)
    position = rng.integers(n_types, size=n_cells) + rng.normal(0, 0.22, n_cells)
    sample = rng.integers(n_samples, size=n_cells)
    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(
                np.rint(position).astype(int) % n_types, _generate_names("type", n_types)
            ),
            "condition": pd.Categorical.from_codes(sample % 2, ["control", "treated"]),
            "sample": pd.Categorical.from_codes(sample, _generate_names("sample", n_samples)),
        },
        index=_generate_names("cell", n_cells),
    )
    angle = 2 * np.pi * position / n_types
    embedding = 10 * np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.5, (n_cells, 2))
    var = pd.DataFrame(index=_generate_names("Gene", n_genes))
    ad.AnnData(obs=obs, var=var, obsm={"X_umap": embedding.astype(np.float32)}).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        file.pop("X", None)
        for start in range(0, n_cells, 5_000):
            block = _draw_counts(rng, tables, position[start : start + 5_000], depth, n_genes)
            if start:
                ad.io.sparse_dataset(file["X"]).append(block)
            else:
                ad.io.write_elem(file, "X", block, dataset_kwargs={"chunks": (2**18,), "indptr_dtype": "int64"})
    return path


def _generate_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def _draw_counts(
    rng: np.random.Generator, tables: np.ndarray, position: np.ndarray, depth: int, n_genes: int
) -> sparse.csr_matrix:
    is_from_next_type = np.arange(depth) < (position % 1 * depth)[:, None]
    types = (np.floor(position).astype(np.int32)[:, None] + is_from_next_type) % len(tables)
    genes = np.sort(tables[types, rng.integers(tables.shape[1], size=types.shape, dtype=np.int32)], axis=1)
    molecules = (np.ones(genes.size, np.float32), genes.ravel(), np.arange(len(position) + 1) * depth)
    counts = sparse.csr_matrix(molecules, shape=(len(position), n_genes))
    counts.sum_duplicates()
    return counts
