"""Simulated cells along a continuum, from replicate samples, with localised treatment effects."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

DESIGN = {"condition_key": "condition", "control": "ctrl", "sample_key": "sample", "use_rep": "X_latent"}


def simulate_continuum(n_cells=4000, n_genes=150, n_samples=8, fold=1.0, sample_noise=0.15, seed=0):
    """Return cells along a line from type A to type B, with log-normal per-sample noise in each gene.

    Treatment multiplies genes 0 to 9 by `fold` at the midpoint, and divides genes 10 to 19 by `fold` at A's end.
    """
    rng = np.random.default_rng(seed)
    position, sample = rng.random(n_cells), rng.integers(n_samples, size=n_cells)
    treated = sample % 2 == 1
    rates = rng.lognormal(0.7, 0.6, n_genes) * np.exp(np.outer(position, rng.normal(0, 0.3, n_genes)))
    rates *= rng.lognormal(0, sample_noise, (n_samples, n_genes))[sample]
    rates[treated & (np.abs(position - 0.5) < 0.03), :10] *= fold
    rates[treated & (position < 0.06), 10:20] /= fold
    obs = pd.DataFrame(
        {
            "position": position,
            "cell_type": pd.Categorical(np.where(position < 0.5, "A", "B")),
            "condition": pd.Categorical(np.where(treated, "drug", "ctrl")),
            "sample": pd.Categorical([f"s{index}" for index in sample]),
            "donor": pd.Categorical([f"d{index // 2}" for index in sample]),
        },
        index=[f"c{row}" for row in range(n_cells)],
    )
    latent = np.column_stack([50 * position, rng.normal(0, 0.3, (n_cells, 3))])
    return ad.AnnData(
        sparse.csr_matrix(rng.poisson(rates), dtype=np.float32),
        obs=obs,
        var=pd.DataFrame(index=[f"Gene{index}" for index in range(n_genes)]),
        obsm={"X_latent": latent, "X_umap": latent[:, :2] * [0.1, 1]},
    )


def add_hybrid_probabilities(adata, increase, seed=0):
    """Set `obsm["probabilities"]` so that 20% of cells are hybrids, plus `increase` among treated midpoint cells."""
    rng, obs = np.random.default_rng(seed), adata.obs
    hybrid_probability = 0.2 * rng.lognormal(0, 0.15, len(obs["sample"].cat.categories))[obs["sample"].cat.codes]
    hybrid_probability += increase * ((obs.condition == "drug") & (np.abs(obs.position - 0.5) < 0.06))
    probability_a = np.where(rng.random(len(obs)) < hybrid_probability, 0.5, np.where(obs.cell_type == "A", 0.99, 0.01))
    adata.obsm["probabilities"] = pd.DataFrame({"A": probability_a, "B": 1 - probability_a}, index=obs.index)
