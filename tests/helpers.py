"""Test data: access to the public files in `../shared`, and a dataset simulator."""

import os
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"


def require_shared_file(relative_path):
    """Return a path below `../shared`. If it is missing, fail the test in CI and skip it elsewhere."""
    path = SHARED_DIRECTORY / relative_path
    if not path.exists():
        reason = f"public test data not found: ../shared/{relative_path}"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return path


def simulate_dataset(
    n_cells=300, n_genes=120, types=("A", "B", "C"), depth=600, intermediate_fraction=0.15, bidirectional=False, seed=0
):
    """Return counts with a `cell_type`, two conditions without any effect, four paired samples and an embedding.

    The markers of type i are `Gene{10 i}` to `Gene{10 i + 9}`. An `intermediate_fraction` of the cells are mixtures of
    their type and the next one or, if `bidirectional`, either neighbouring type, which gives many more hybrids.
    """
    rng = np.random.default_rng(seed)
    profiles = np.tile(np.random.default_rng(0).gamma(2.0, size=n_genes) + 0.2, (len(types), 1))
    for type_index in range(len(types)):
        profiles[type_index, np.arange(10 * type_index, 10 * type_index + 10) % n_genes] *= 5
    profiles /= profiles.sum(axis=1, keepdims=True)
    labels = rng.permutation(n_cells) % len(types)
    target_labels = (labels + (rng.choice([-1, 1], n_cells) if bidirectional else 1)) % len(types)
    mixing_weight = np.where(rng.random(n_cells) < intermediate_fraction, rng.uniform(0.3, 0.55, n_cells), 0.0)[:, None]
    rates = (1 - mixing_weight) * profiles[labels] + mixing_weight * profiles[target_labels]
    counts = rng.poisson(rates * depth * rng.lognormal(0, 0.25, (n_cells, 1)))
    condition, donor = rng.choice(["ctrl", "stim"], n_cells), rng.choice(["d1", "d2"], n_cells)
    obs = pd.DataFrame(
        {
            "cell_type": np.array(types)[labels],
            "condition": condition,
            "donor": donor,
            "sample": np.char.add(condition, donor),
        },
        index=[f"cell{seed}_{row}" for row in range(n_cells)],
    ).astype("category")
    angles = 2 * np.pi * np.arange(len(types)) / len(types)
    centres = 5 * np.column_stack([np.cos(angles), np.sin(angles)])
    embedding = (
        (1 - mixing_weight) * centres[labels]
        + mixing_weight * centres[target_labels]
        + rng.normal(0, 0.6, (n_cells, 2))
    )
    return ad.AnnData(
        sparse.csr_matrix(counts, dtype=np.float32),
        obs=obs,
        var=pd.DataFrame(index=[f"Gene{number}" for number in range(n_genes)]),
        obsm={"X_umap": embedding.astype(np.float32)},
    )


def swap_labels(adata, fraction, seed=0):
    """Change the `cell_type` of a random `fraction` of the cells in place, and return their row indices."""
    rng, labels = np.random.default_rng(seed), adata.obs["cell_type"]
    swapped_rows = rng.choice(adata.n_obs, round(fraction * adata.n_obs), replace=False)
    n_types = len(labels.cat.categories)
    wrong_codes = (labels.cat.codes.to_numpy()[swapped_rows] + rng.integers(1, n_types, len(swapped_rows))) % n_types
    adata.obs.loc[adata.obs_names[swapped_rows], "cell_type"] = labels.cat.categories[wrong_codes]
    return swapped_rows
