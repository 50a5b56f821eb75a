"""False positive rates of knockouts on random gene sets (`null`, `screen_null`), and their `speed`."""

import sys
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

import cellplasticity as cp
from benchmarks import harness
from benchmarks.expression import generate_random_sets
from cellplasticity.engine.workspace import Workspace

DATASETS = {"paul15": {}, "kang18_ifnb": {"condition_key": "condition", "control": "ctrl"}, "nugent20_trem2_ko": {}}
LIBRARY_SIZE = 300


def load_annotated(name: str) -> ad.AnnData:
    adata = ad.read_h5ad(harness.get_shared_file(f"data/{name}.h5ad"))
    cp.annotate(adata, label_key="cell_type", **DATASETS[name])
    return adata


def sample_gene_sets(adata: ad.AnnData, count: int) -> dict[str, list[str]]:
    """Return random sets of 1 to 200 genes. Every second set favours highly expressed genes, as real pathways do."""
    generator, weights = np.random.default_rng(0), np.sqrt(np.asarray(adata.X.sum(axis=0), float).ravel())
    sizes = np.exp(generator.uniform(0, np.log(200), count)).astype(int)
    probabilities = (None, weights / weights.sum())
    return {
        f"random{number}": list(generator.choice(adata.var_names, size, replace=False, p=probabilities[number % 2]))
        for number, size in enumerate(sizes)
    }


def run_null_benchmark() -> None:
    rows = []
    for name in DATASETS:
        adata, tables = load_annotated(name), []
        for seed, genes in enumerate(sample_gene_sets(adata, 100).values()):
            layer = cp.perturb(adata, genes=genes, seed=seed, name="ko", overwrite=True)
            tables.append(layer.tables["effects"].assign(knockout=seed))
        for measure, tested in pd.concat(tables).dropna(subset="p_value").groupby("measure"):
            any_adjusted = (tested.groupby("knockout")["p_adjusted"].min() < 0.05).sum()
            rows.append((name, measure, len(tested), f"{(tested['p_value'] < 0.05).mean():.1%}", any_adjusted))
    harness.print_table(["Data", "Measure", "Tests", "p < 0.05", "Knockouts of 100 with any adjusted p < 0.05"], rows)


def run_screen_null_benchmark() -> None:
    rows = []
    for name in DATASETS:
        adata = load_annotated(name)
        sets, tables = list(sample_gene_sets(adata, 10 * LIBRARY_SIZE).items()), []
        for seed in range(10):
            library = dict(sets[seed * LIBRARY_SIZE : (seed + 1) * LIBRARY_SIZE])
            tables.append(cp.screen(adata, gene_sets=library, seed=seed).tables["screen"])
        p_values = pd.concat(tables)["p_value"].dropna()
        rates = [f"{(p_values < level).mean():.2%}" for level in (0.05, 0.01, 0.001)]
        rows.append((name, *rates, sum((table["p_adjusted"] < 0.05).any() for table in tables)))
    harness.print_table(["Data", "p < 0.05", "p < 0.01", "p < 0.001", "Screens of 10 with any hit"], rows)


def measure_knockout(workspace: Workspace, genes: list[str]) -> tuple[float, float]:
    """Return the seconds until the columns are stored, and until the random-set test has finished."""
    started, stored = time.perf_counter(), []
    request = workspace.plan_request("perturb", {"genes": genes})
    workspace.run_request(request, on_stored=lambda layer: stored.append(time.perf_counter() - started))
    return stored[0], stored[-1]


def run_speed_benchmark(directory: Path) -> None:
    sets, rows = generate_random_sets(count=LIBRARY_SIZE), []
    for n_cells in (10_000, 100_000):
        workspace = Workspace.open(harness.write_simulated(directory / f"{n_cells}.h5ad", n_cells))
        # Warm-up: computes the baseline, and loads the data and the model as in a running viewer.
        workspace.run_request(workspace.plan_request("perturb", {"genes": sets["set1"], "random_sets": 0}))
        top_gene = workspace.data.genes[workspace.data.gene_means.argmax()]
        for genes in ([top_gene], sets["set0"]):
            rows.append((f"Knockout of {len(genes)}", f"{n_cells:,}", *measure_knockout(workspace, genes)))
        started = time.perf_counter()
        workspace.run_request(workspace.plan_request("screen", {"gene_sets": sets}))
        rows.append((f"Screen of {len(sets)} sets", f"{n_cells:,}", "", time.perf_counter() - started))
    harness.print_table(["Work", "Cells", "Seconds to columns", "Seconds to p-values"], rows)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["null", "screen_null", "speed"]
    if "null" in parts:
        run_null_benchmark()
    if "screen_null" in parts:
        run_screen_null_benchmark()
    if "speed" in parts:
        with harness.create_scratch_directory() as scratch:
            run_speed_benchmark(scratch)
