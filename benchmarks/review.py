"""Measure how many randomly swapped labels rank near the top of the review list."""

import anndata as ad
import numpy as np
from tests.helpers import swap_labels

import cellplasticity as cp
from benchmarks.harness import get_shared_file, print_table
from cellplasticity.curation.review import Review
from cellplasticity.dataset.dataset import Dataset

SWAPPED_FRACTION, REVIEWED_FRACTION = 0.05, 0.10
SEEDS = {"paul15": (0, 1, 2), "kang18_ifnb": (0,), "packer19_worm_timecourse": (0,)}


def count_detected_swaps(adata: ad.AnnData, seed: int) -> tuple[int, int]:
    """Return (number of swapped labels, number of those within the first `REVIEWED_FRACTION` of the list)."""
    swapped = swap_labels(adata, SWAPPED_FRACTION, seed)
    review = Review(cp.annotate(adata, label_key="cell_type"), Dataset.from_anndata(adata))
    return len(swapped), int(np.isin(swapped, review.list_cells()["row"][: int(REVIEWED_FRACTION * adata.n_obs)]).sum())


def main() -> None:
    rows = []
    for name, seeds in SEEDS.items():
        for seed in seeds:
            n_swapped, n_detected = count_detected_swaps(ad.read_h5ad(get_shared_file(f"data/{name}.h5ad")), seed)
            rows.append([f"`{name}`", seed, n_swapped, f"{n_detected} ({n_detected / n_swapped:.0%})"])
    print_table(["Dataset", "Seed", "Swapped", "Among the first 10%"], rows)


if __name__ == "__main__":
    main()
