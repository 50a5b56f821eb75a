"""Time `de`, `gsea` and `scores` against PyPI peers, and from the command line at 100,000 cells.

Usage: python -m benchmarks.expression [peers] [illico] [illico_large] [agreement] [large] [STEP ...]
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import anndata as ad
import numpy as np

import cellplasticity as cp
from benchmarks import harness

REQUIREMENTS = ["blitzgsea", "decoupler", "gseapy", "pydeseq2", "pyucell", "scanpy"]
DESIGN = {"condition_key": "condition", "control": "control", "sample_key": "none"}
# Each step's annotator, parameters and peers.
STEPS: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "ucell": ("scores", {"method": "ucell"}, ["pyucell"]),
    "aucell": ("scores", {"method": "aucell"}, ["decoupler_aucell"]),
    "wilcoxon": ("de", DESIGN, ["illico", "scanpy_wilcoxon"]),
    "wilcoxon_unfiltered": ("de", DESIGN | {"min_share": 0, "min_log_fc": 0}, ["illico"]),
    "pseudobulk": ("de", DESIGN | {"sample_key": "sample"}, ["pydeseq2"]),
    "gsea": ("gsea", DESIGN, ["blitzgsea", "decoupler_gsea", "gseapy"]),
}


def generate_random_sets(count: int = 50, n_genes: int = 20_000) -> dict[str, list[str]]:
    """Return `count` random gene sets of 30 to 200 genes, the size range of the Hallmark sets."""
    generator = np.random.default_rng(0)
    gene_indices = [generator.choice(n_genes, size, replace=False) for size in generator.integers(30, 201, count)]
    return {f"set{index}": [f"Gene{gene}" for gene in genes] for index, genes in enumerate(gene_indices)}


def run_cellplasticity(step: str, adata: ad.AnnData) -> Any:
    annotator, parameters, _ = STEPS[step]
    gene_sets = {} if annotator == "de" else {"gene_sets": generate_random_sets()}
    return getattr(cp, annotator)(adata, **parameters, **gene_sets)


def run_peer(peer: str, data: Path, n_repeats: int = 1) -> float:
    """Run `peer` on the file `data` and return its median seconds. Scores go to `scores.npy` in the same directory."""
    sets = data.with_name("sets.json")
    sets.write_text(json.dumps(generate_random_sets()))
    environment = ("illico", ["illico", "scanpy"]) if peer == "illico" else ("expression", REQUIREMENTS)
    python = harness.ensure_peer_python(*environment)
    script = Path(__file__).with_name("expression_peers.py")
    measurement = harness.measure_command(
        python, "-P", script, peer, data, sets, data.with_name("scores.npy"), n_repeats
    )
    return float(measurement.output.split()[-1])


def compare_with_peers(directory: Path, steps: list[str], n_cells: int = 6_000, n_repeats: int = 1) -> None:
    path = harness.write_simulated(directory / "cells.h5ad", n_cells, n_types=2)
    adata, rows = ad.read_h5ad(path), []
    for step in steps:
        run_cellplasticity(step, adata[:600].copy())
        baseline_seconds = median(
            harness.measure_call(partial(run_cellplasticity, step, adata.copy())).seconds for _ in range(n_repeats)
        )
        peer_seconds = {peer: run_peer(peer, path, n_repeats) for peer in STEPS[step][2]}
        rows += [
            (step, baseline_seconds, peer, seconds, seconds / baseline_seconds)
            for peer, seconds in peer_seconds.items()
        ]
    harness.print_table([f"{n_cells:,} cells × 20,000 genes", "Seconds", "Peer", "Its seconds", "Ratio"], rows)


def compare_with_illico(directory: Path, steps: list[str], n_cells: int, n_repeats: int) -> None:
    compare_with_peers(directory, [step for step in steps if STEPS[step][2] == ["illico"]], n_cells, n_repeats)


def measure_agreement(directory: Path, steps: list[str]) -> None:
    path = harness.write_simulated(directory / "cells.h5ad", 400, non_zeros=2_000)
    adata, rows = ad.read_h5ad(path), []
    for values in ("counts", "counts with their ties broken"):
        adata.write_h5ad(path)
        for step in ("ucell", "aucell"):
            run_peer(STEPS[step][2][0], path)
            scores = run_cellplasticity(step, adata.copy()).obs.to_numpy()
            peer_scores = np.load(path.with_name("scores.npy"))
            rows.append(
                (step, values, float(abs(scores - peer_scores).max()), np.corrcoef(scores.flat, peer_scores.flat)[0, 1])
            )
        adata.X.data += (np.random.default_rng(0).permutation(adata.n_vars) / adata.n_vars)[adata.X.indices]
    harness.print_table(["Score", "Values", "Largest difference from the peer", "Pearson r"], rows)


def measure_large_dataset(directory: Path, steps: list[str]) -> None:
    path, library = harness.write_simulated(directory / "cells.h5ad", 100_000), directory / "sets.gmt"
    library.write_text("".join("\t".join([name, "", *genes]) + "\n" for name, genes in generate_random_sets().items()))
    rows = []
    for step in steps:
        annotator, parameters, _ = STEPS[step]
        parameters = parameters | {"name": f"timed_{step}"} | ({} if annotator == "de" else {"gene_sets": library})
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in parameters.items()]
        measurement = harness.measure_command(harness.COMMAND, annotator, path, *flags)
        rows.append((step, measurement.seconds, measurement.cpu_seconds, measurement.peak_gb))
    harness.print_table(["100,000 cells × 20,000 genes, 10 types", "Seconds", "CPU seconds", "Peak GB"], rows)


if __name__ == "__main__":
    parts: dict[str, Callable[[Path, list[str]], None]] = {
        "peers": compare_with_peers,
        "illico": partial(compare_with_illico, n_cells=6_000, n_repeats=7),
        "illico_large": partial(compare_with_illico, n_cells=100_000, n_repeats=3),
        "agreement": measure_agreement,
        "large": measure_large_dataset,
    }
    steps = [argument for argument in sys.argv[1:] if argument in STEPS] or list(STEPS)
    for part in [argument for argument in sys.argv[1:] if argument in parts] or parts:
        with harness.create_scratch_directory() as scratch_directory:
            parts[part](scratch_directory, steps)
