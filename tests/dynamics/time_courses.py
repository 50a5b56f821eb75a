"""Simulated time courses with known growth, drift and diffusion."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

DRIFT, GROWTH, DIFFUSION, INITIAL_STD = np.array([0.3, -0.3]), 0.2, 0.02, 0.3


def simulate_gaussian(cells_per_day=2000, days=(0, 1, 2, 3, 4), growth=GROWTH, seed=0):
    """Simulate the analytic case: a Gaussian under constant fields."""
    rng = np.random.default_rng(seed)
    day = np.repeat(np.array(days, dtype=float), cells_per_day)[:, None]
    states = DRIFT * day + np.sqrt(INITIAL_STD**2 + 2 * DIFFUSION * day) * rng.normal(size=(len(day), 2))
    types = np.where(states[:, 0] > 0.6, "late", "early")
    return _build_adata(rng, states, day[:, 0], types, 1000 * np.exp(growth * np.array(days)))


def simulate_branching(cells_per_day=400, n_days=5, dimensions=2, seed=0):
    """Simulate stem cells that drift along the first axis and bifurcate along the second. A grows faster than B."""
    rng = np.random.default_rng(seed)
    states = rng.normal(0, 0.15, (max(20 * cells_per_day, 5000), dimensions))
    masses, samples, sizes = np.ones(len(states)), [], []
    step = 4 / (n_days - 1) / 20
    for _ in range(n_days):
        samples.append(states[rng.choice(len(states), cells_per_day, p=masses / masses.sum(), replace=False)])
        sizes.append(1000 * masses.mean())
        for _ in range(20):
            masses = masses * np.exp(step * (0.3 + 0.15 * np.tanh(3 * states[:, 1])))
            states = states + step * compute_branching_drift(states) + rng.normal(0, np.sqrt(0.02 * step), states.shape)
    states = np.vstack(samples)
    types = np.select([states[:, 1] > 0.4, states[:, 1] < -0.4], ["A", "B"], "stem")
    return _build_adata(rng, states, np.repeat(np.linspace(0, 4, n_days), cells_per_day), types, np.array(sizes))


def compute_branching_drift(states):
    drift = -0.45 * states
    drift[:, 0] = 0.5
    drift[:, 1] = 1.5 * states[:, 1] * (np.clip(states[:, 0], 0, 1.5) - states[:, 1] ** 2)
    return drift


def _build_adata(rng, states, day, types, sizes):
    """Return counts in which genes 0 to 4 increase along the first axis, 5 to 9 along the second, and the rest are
    constant.
    """
    rates = np.full((len(states), 60), 8.0)
    rates[:, :5] = 3 * np.exp(states[:, :1])
    rates[:, 5:10] = 3 * np.exp(states[:, 1:2])
    return ad.AnnData(
        sparse.csr_matrix(rng.poisson(rates), dtype=np.float32),
        obs=pd.DataFrame({"day": day, "cell_type": pd.Categorical(types)}, index=[f"c{i}" for i in range(len(day))]),
        var=pd.DataFrame(index=[f"Gene{number}" for number in range(60)]),
        obsm={"state": states, "X_umap": states[:, :2]},
        uns={"pop": {"t": np.unique(day), "mean": sizes}},
    )
