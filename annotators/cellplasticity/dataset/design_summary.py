"""The record of a design's contrasts and sizes, which a layer stores as `info["design"]` for its text."""

from typing import Literal, TypedDict

import numpy as np

from cellplasticity.dataset.design import Design


class DesignSummary(TypedDict):
    # Each is [condition, control]. A design with only a trend has none.
    contrasts: list[list[str]]
    # What `sizes`, by condition, and `n_units`, over all conditions, count. It is "cell" without replicates.
    unit: Literal["sample", "donor", "cell"]
    sizes: dict[str, int]
    n_units: int
    # Whether every contrast is paired.
    paired: bool


def summarise_design(design: Design, cell_mask: np.ndarray) -> DesignSummary | None:
    """Count the replicates of each compared condition among the cells in `cell_mask`. None if nothing is compared."""
    if not design.is_comparison:
        return None
    rows = np.flatnonzero(cell_mask & design.is_complete)
    conditions = list(dict.fromkeys(name for pair in design.contrasts for name in pair) or design.condition.categories)
    replicates = design.find_replicates(conditions, rows)
    cell_counts = design.count_cells(replicates.units if replicates else design.condition, rows)
    sizes = (cell_counts > 0).sum() if replicates else cell_counts.sum()
    has_single_samples = design.sample is not None and (design.count_cells(design.sample, rows) > 0).sum().equals(sizes)
    pairings = (design.find_replicates(contrast, rows) for contrast in design.contrasts)
    return {
        "contrasts": [list(contrast) for contrast in design.contrasts],
        "unit": "cell" if replicates is None else "sample" if has_single_samples else "donor",
        "sizes": {name: int(size) for name, size in sizes.items()},
        "n_units": int(cell_counts.any(axis=1).sum()) if replicates else len(rows),
        "paired": bool(design.contrasts) and all(pairing and pairing.paired for pairing in pairings),
    }
