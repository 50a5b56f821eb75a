"""Time `cellplasticity report` on a layer with two conditions: `python -m benchmarks.report [N_CELLS ...]`."""

import sys
from statistics import median

import cellplasticity as cp
from benchmarks.harness import COMMAND, create_scratch_directory, measure_command, print_table, write_simulated

N_REPEATS = 3


def main() -> None:
    rows = []
    with create_scratch_directory() as directory:
        for n_cells in map(int, sys.argv[1:] or [3_000, 30_000, 300_000]):
            path = write_simulated(directory / f"{n_cells}.h5ad", n_cells, n_genes=1_000, non_zeros=150)
            layer = cp.annotate(path, condition_key="condition", control="control", sample_key="sample", n_folds=2)
            costs = [measure_command(COMMAND, "report", path) for _ in range(N_REPEATS)]
            times = median(cost.seconds for cost in costs), median(cost.cpu_seconds for cost in costs)
            rows.append((n_cells, len(layer.figures), *times, path.with_suffix(".report.html").stat().st_size / 1e6))
    print_table(["Cells", "Figures", "Median s", "Median CPU s", "Report, MB"], rows)


if __name__ == "__main__":
    main()
