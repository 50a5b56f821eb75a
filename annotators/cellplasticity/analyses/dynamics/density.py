"""Kernel density estimation and the energy distance between samples."""

import numpy as np
from scipy.spatial.distance import cdist

from cellplasticity.numerics.threads import map_parallel

_QUERIES_PER_BLOCK = 1024


def compute_scott_bandwidth(groups: list[np.ndarray]) -> float:
    """Return one bandwidth for all `groups` by Scott's rule.

    A bandwidth that differed between time points would be fitted as diffusion.
    """
    pooled_std = np.sqrt(np.mean([group.var(axis=0).mean() for group in groups]))
    return float(pooled_std * np.median([len(group) for group in groups]) ** (-1 / (groups[0].shape[1] + 4)))


def estimate_log_density(
    centres: np.ndarray, queries: np.ndarray, bandwidth: float, self_indices: np.ndarray
) -> np.ndarray:
    """Return the log of the normalised Gaussian kernel density of `centres` at each of `queries`.

    `self_indices` is each query's index in `centres`, or −1. That kernel is excluded, because in ten dimensions it
    would dominate the sum.
    """
    origin = centres.mean(axis=0)
    centres, queries = (((points - origin) / bandwidth).astype(np.float32) for points in (centres, queries))
    half_square_norms = 0.5 * (centres**2).sum(axis=1)

    def compute_log_sums(start: int) -> np.ndarray:
        block = queries[start : start + _QUERIES_PER_BLOCK]
        excluded_indices = self_indices[start : start + _QUERIES_PER_BLOCK]
        exponents = block @ centres.T - half_square_norms
        exponents[excluded_indices >= 0, excluded_indices[excluded_indices >= 0]] = -np.inf
        row_maxima = exponents.max(axis=1)
        exponents -= row_maxima[:, None]
        sums = np.exp(np.maximum(exponents, -60, out=exponents), out=exponents).sum(axis=1)
        return np.log(sums) + row_maxima - 0.5 * (block**2).sum(axis=1)

    n_kernels = len(centres) - (self_indices >= 0)
    log_normaliser = np.log(n_kernels) + centres.shape[1] * np.log(bandwidth * np.sqrt(2 * np.pi))
    return np.concatenate(map_parallel(compute_log_sums, range(0, len(queries), _QUERIES_PER_BLOCK))) - log_normaliser


def compute_energy_distance(particles: np.ndarray, cells: np.ndarray, masses: np.ndarray | None = None) -> float:
    """Return the unbiased estimate of Székely's energy distance, with `particles` weighted by `masses`.

    For two samples of one distribution it is near zero, and may be negative.
    """
    weights = np.full(len(particles), 1 / len(particles)) if masses is None else masses / masses.sum()
    within_particles = weights @ cdist(particles, particles) @ weights / (1 - weights @ weights)
    within_cells = cdist(cells, cells).sum() / (len(cells) * (len(cells) - 1))
    return float(2 * weights @ cdist(particles, cells).mean(axis=1) - within_particles - within_cells)
