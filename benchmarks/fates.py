"""Fates and hybrids in tissue: `python -m benchmarks.fates [PART ...]`.

The parts are larry, peers, shuffled and large.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import stats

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
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import compute_representation
from cellplasticity.numerics.neighbours import find_nearest_neighbours

ROOT_TYPE, MATURE_TYPES = "Undifferentiated", ["Baso", "Erythroid", "Mast", "Meg", "Monocyte", "Neutrophil"]
# A cell's fate is balanced if its second fate is at least this likely, relative to its first, as a hybrid's type is.
BALANCED_RATIO = 0.4 / 0.6
# A clone has several outcomes if its second commonest is at least this share of its mature cells.
MIN_OUTCOME_SHARE = 0.1
N_SHUFFLES, N_REPEATS = 20, 3


def read_larry() -> tuple[ad.AnnData, pd.Series, pd.DataFrame]:
    """Return the cells with only their type and day, every cell's clone, and early cells' mature sisters by type."""
    adata = ad.read_h5ad(get_shared_file("data/larry_60_clones.h5ad"))
    obs = adata.obs.astype(str)
    sisters = obs[(obs["day"] == "6") & obs["cell_type"].isin(MATURE_TYPES)]
    early_clones = obs.loc[(obs["cell_type"] == ROOT_TYPE) & (obs["day"] != "6"), "clone"]
    outcomes = pd.crosstab(sisters["clone"], sisters["cell_type"]).reindex(early_clones).set_axis(early_clones.index)
    adata.obs = adata.obs[["cell_type", "day"]]
    return adata, obs["clone"], outcomes.dropna()


def compute_fates(adata: ad.AnnData, use_rep: str | None = None) -> pd.DataFrame:
    layer = cp.pseudotime(adata.copy(), root=ROOT_TYPE, use_rep=use_rep)
    return pd.DataFrame(layer.array("fates"), adata.obs_names, layer.info["fates"])


def predict_with_clone_held_out(adata: ad.AnnData, clones: pd.Series, early_cells: pd.Index) -> pd.Series:
    """Fit without each clone in turn, and give its early cells the mean fates of their 30 nearest remaining cells."""
    adata = adata.copy()
    adata.obsm["X_pca"] = points = compute_representation(Dataset.from_anndata(adata), purpose="LARRY").points
    predictions = []
    for clone, cells in early_cells.groupby(clones[early_cells]).items():
        is_retained = (clones != clone).to_numpy()
        fates = compute_fates(adata[is_retained], "X_pca")
        queries = points[adata.obs_names.get_indexer(cells)]
        neighbours = find_nearest_neighbours(points[is_retained], 30, queries=queries).indices
        predictions.append(pd.Series(fates.columns[fates.to_numpy()[neighbours].mean(axis=1).argmax(axis=1)], cells))
    return pd.concat(predictions)[early_cells]


def run_larry_benchmark() -> None:
    adata, clones, outcomes = read_larry()
    expected, fates = outcomes.idxmax(axis=1), compute_fates(adata).loc[outcomes.index]
    predictions = {
        "the commonest outcome": pd.Series(expected.mode()[0], expected.index),
        "fates": fates.idxmax(axis=1),
        "fates, own clone left out": predict_with_clone_held_out(adata, clones, expected.index),
    }
    print_table(
        [f"Predictor of {len(expected)} cells", "Right"],
        [[name, (p == expected).mean()] for name, p in predictions.items()],
    )

    second, first = np.sort(fates)[:, -2:].T
    cells = pd.DataFrame({"is_balanced": second >= BALANCED_RATIO * first}, expected.index)
    cells["has_several"] = np.sort(outcomes)[:, -2] >= MIN_OUTCOME_SHARE * outcomes.sum(axis=1)
    summary = cells.groupby("is_balanced")["has_several"].agg(["size", "mean"]).reset_index()
    print_table(["Balanced fate", "Cells", "From clones with several outcomes"], summary.itertuples(index=False))
    # Sisters share their outcome, so the clone is the unit of the test.
    by_clone = cells.groupby(clones).mean()
    has_several, shares = by_clone["has_several"] > 0, by_clone["is_balanced"]
    p_value = stats.mannwhitneyu(shares[has_several], shares[~has_several]).pvalue
    print(f"{has_several.sum()} of {len(by_clone)} clones have several outcomes; rank-sum test, p = {p_value:.2g}\n")


def run_peer_benchmark() -> None:
    python = ensure_peer_python("cellrank", ["cellrank==2.3.3", "palantir==1.4.5"])
    adata, _, outcomes = read_larry()
    expected, early_rows = outcomes.idxmax(axis=1).to_numpy(), adata.obs_names.get_indexer(outcomes.index)
    compute_fates(adata)
    runs = [measure_call(partial(cp.pseudotime, adata.copy(), root=ROOT_TYPE)) for _ in range(N_REPEATS)]
    measurement = sorted(runs, key=lambda run: run.cpu_seconds)[N_REPEATS // 2]
    results = {"pseudotime": (measurement.output.column("likeliest_fate").to_numpy(str), measurement.cpu_seconds)}
    adata.obs["terminal"] = adata.obs["cell_type"].cat.set_categories(MATURE_TYPES)
    with create_scratch_directory() as directory:
        adata.write_h5ad(input_path := directory / "cells.h5ad")
        for peer in ("cellrank", "palantir"):
            arguments = [peer, input_path, measurement.output.info["root_cell"], output_path := directory / "out.npz"]
            command = [python, Path(__file__).with_name("fates_peers.py"), *arguments, str(N_REPEATS)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            with np.load(output_path) as output:
                results[peer] = output["fates"], float(output["cpu_seconds"])
    rows = [
        [name, len(set(fates)), (fates[early_rows] == expected).mean(), seconds]
        for name, (fates, seconds) in results.items()
    ]
    print_table(["From counts to fates", "Fates", "Right", "Median CPU seconds"], rows)


def run_shuffled_benchmark() -> None:
    """Shuffle the MERFISH cells' positions, and count what `spatial` finds."""
    adata = ad.read_h5ad(get_shared_file("data/moffitt18_merfish.h5ad"))
    cp.annotate(adata, spillover="keep")
    layers, rng = [], np.random.default_rng(0)
    for _ in range(N_SHUFFLES):
        adata.obsm["shuffled"] = rng.permutation(adata.obsm["spatial"])
        layers.append(cp.spatial(adata, basis="shuffled"))
    pairs, spillover = (pd.concat([layer.tables[name] for layer in layers]) for name in ("pairs", "spillover"))
    p_values = {"clustering": pairs["p_clustering"], "border": pairs["p_border"], "spillover": spillover["p_value"]}
    print_table(
        ["Test", "Tests", "p < 0.05"], [[name, p.count(), (p.dropna() < 0.05).mean()] for name, p in p_values.items()]
    )
    print(f"Mixed cells taken for spillover: {spillover['n_spillover'].sum()} of {spillover['n_mixed'].sum()}\n")


def run_large_benchmark(n_cells: int = 100_000) -> None:
    with create_scratch_directory() as directory:
        path = write_simulated(directory / "cells.h5ad", n_cells, 2_000, 300)
        with h5py.File(path, "r+") as file:
            # In the embedding, hybrids lie between their types, so that every test runs all its permutations.
            ad.io.write_elem(file["obsm"], "spatial", file["obsm/X_umap"][()])
        commands = {"annotate": [], "pseudotime": ["--root", "type0"], "spatial": []}
        costs = {name: measure_command(COMMAND, name, path, *options) for name, options in commands.items()}
    rows = [[name, cost.seconds, cost.cpu_seconds, cost.peak_gb] for name, cost in costs.items()]
    print_table([f"{n_cells:,} cells", "Seconds", "CPU seconds", "Peak GB"], rows)


PARTS = {
    "larry": run_larry_benchmark,
    "peers": run_peer_benchmark,
    "shuffled": run_shuffled_benchmark,
    "large": run_large_benchmark,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
