"""Accuracy and speed of dynamics: `python -m benchmarks.dynamics [analytic] [branching] [real] [speed]`."""

import sys

import anndata as ad
import numpy as np
from tests.dynamics import time_courses
from tests.dynamics.directions import compute_fraction_towards_later, compute_fraction_towards_mature

import cellplasticity as cp
from benchmarks.harness import COMMAND, create_scratch_directory, get_shared_file, measure_command, print_table
from cellplasticity.analyses.dynamics.serialization import load_dynamics_model


def compute_mean_diffusion(layer: cp.Layer) -> float:
    """Return the model's mean diffusion over cells. A layer has that column only with constant fields."""
    states, days = layer.array("state"), layer.column("time").to_numpy()
    return float(load_dynamics_model(layer).evaluate_fields(states, days).diffusion.mean())


def run_analytic_benchmark() -> None:
    rows: list[list[object]] = [["truth", time_courses.GROWTH, *time_courses.DRIFT, time_courses.DIFFUSION]]
    for fields, seed in (("constant", 0), ("constant", 1), ("state_time", 0)):
        layer = cp.dynamics(time_courses.simulate_gaussian(seed=seed), use_rep="state", fields=fields, seed=seed)
        means = [layer.column("growth").mean(), *layer.array("drift").mean(axis=0), compute_mean_diffusion(layer)]
        rows.append([f"{fields}, seed {seed}", *map(float, means)])
    print_table(["mean over cells", "growth", "drift 1", "drift 2", "diffusion"], rows)


def run_branching_benchmark() -> None:
    rows = []
    for dimensions, fields in ((2, "state_time"), (2, "state"), (10, "state_time")):
        adata = time_courses.simulate_branching(dimensions=dimensions)
        layer = cp.dynamics(adata, use_rep="state", fields=fields, leave_out=[2])
        day = layer.tables["fit"].set_index("time").loc[2]
        fitted, true = layer.array("drift"), time_courses.compute_branching_drift(adata.obsm["state"])
        cosine = np.mean((fitted * true).sum(axis=1) / np.linalg.norm(fitted, axis=1) / np.linalg.norm(true, axis=1))
        scores = day[["model", "previous_time", "next_time", "density_overlap"]]
        rows.append([dimensions, fields, *map(float, [*scores, cosine, compute_mean_diffusion(layer)])])
    header = ["dimensions", "fields", "model", "day 1", "day 3", "density overlap", "drift cosine", "diffusion (0.01)"]
    print_table(header, rows)


def run_real_data_benchmark() -> None:
    worm = ad.read_h5ad(get_shared_file("data/packer19_worm_timecourse.h5ad"))
    blood = ad.read_h5ad(get_shared_file("data/larry_weinreb20_subset.h5ad"))
    age, mature = worm.obs.pop("embryo_time").to_numpy(float), (blood.obs.cell_type != "undiff").to_numpy()
    rows = []
    for seed in range(3):
        worm_layer, blood_layer = cp.dynamics(worm, time_key="time_point", seed=seed), cp.dynamics(blood, seed=seed)
        worm_fraction = compute_fraction_towards_later(worm_layer.array("state"), worm_layer.array("drift"), age)
        rows.append(
            [
                seed,
                worm_fraction,
                compute_fraction_towards_mature(blood_layer.array("state"), blood_layer.array("drift"), mature),
            ]
        )
    print_table(["seed", "worm: towards later embryo_time", "LARRY: towards mature cells"], rows)


def run_speed_benchmark() -> None:
    with create_scratch_directory() as directory:
        paths = [directory / "worm.h5ad", directory / "small.h5ad", directory / "large.h5ad"]
        paths[0].write_bytes(get_shared_file("data/packer19_worm_timecourse.h5ad").read_bytes())
        time_courses.simulate_branching(400, 5, 10).write_h5ad(paths[1])
        time_courses.simulate_branching(5556, 9, 10).write_h5ad(paths[2])
        rows = []
        for description, path, options in (
            ("worm, 1,805 cells × 10,000 genes, from counts", paths[0], []),
            ("2,000 cells, 5 days, 10 dimensions", paths[1], ["--use-rep", "state"]),
            ("50,004 cells, 9 days, 10 dimensions", paths[2], ["--use-rep", "state"]),
            ("the same, from counts", paths[2], []),
        ):
            cost = measure_command(COMMAND, "dynamics", path, *options)
            rows.append([description, cost.seconds, cost.cpu_seconds, cost.peak_gb])
    print_table(["command line", "s", "CPU s", "GB"], rows)


if __name__ == "__main__":
    parts = {
        "analytic": run_analytic_benchmark,
        "branching": run_branching_benchmark,
        "real": run_real_data_benchmark,
        "speed": run_speed_benchmark,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
