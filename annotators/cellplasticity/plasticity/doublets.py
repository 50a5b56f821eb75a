"""Doublet detection. A heterotypic doublet is a mixture, like a true intermediate, but has a larger library."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.lazy_modules import special
from cellplasticity.models.mixing import Mixture, compute_student_density
from cellplasticity.numerics.groups import split_rows_by_group
from cellplasticity.plasticity.fates import encode_pair

# The prior probability that a cell is a doublet.
_DOUBLET_PRIOR = 0.05
# The fraction of doublets in which one cell is small or damaged, so that library size is uninformative.
_FRAGMENT_FRACTION = 0.5
# A large cell of one type may be about to divide, so the density of homotypic doublets is weighted by this.
_HOMOTYPIC_WEIGHT = 0.5
# Each pair's fraction of intermediate cells is estimated by EM, with a prior of one in `_PRIOR_CELLS`.
_PRIOR_CELLS, _EM_ITERATIONS = 200, 10
_SPREAD_PRIOR_CELLS, _MIN_SPREAD = 10, 0.1


class Doublets(NamedTuple):
    """Each cell's doublet probability, and its log size relative to one cell and to two cells of its types."""

    score: np.ndarray
    singlet_log_ratio: np.ndarray
    doublet_log_ratio: np.ndarray

    @property
    def is_likely(self) -> np.ndarray:
        """Whether the score exceeds 0.5 and the size is closer to that of two cells than of one."""
        return (self.score > 0.5) & (self.singlet_log_ratio > -self.doublet_log_ratio)


def find_doublets(
    top_types: np.ndarray, n_types: int, mixture: Mixture, sizes: np.ndarray, batches: np.ndarray
) -> Doublets:
    """Score each cell as a doublet, from its `mixture` and its library size in `sizes`.

    `top_types` is each cell's most probable type, or -1 to skip it. Log sizes are compared within type and batch.
    """
    doublets = Doublets(*np.full((3, len(top_types)), np.nan, np.float32))
    rows = np.flatnonzero(top_types >= 0)
    a, batch, log_size = top_types[rows], batches[rows].astype(np.intp) + 1, np.log(sizes[rows].astype(float))
    # Without a mixture estimate, size is the only evidence.
    b, evidence = np.where(mixture.second[rows] < 0, a, mixture.second[rows]), np.nan_to_num(mixture.evidence[rows])
    log_size -= _compute_group_medians(log_size - _compute_group_medians(log_size, a)[a], batch)[batch]
    counts = np.bincount(a, minlength=n_types)
    is_unmixed = ~mixture.is_mixed[rows] | mixture.is_mixed[rows].all()
    centres, spreads = _estimate_size_distributions(log_size[is_unmixed], a[is_unmixed], n_types)

    spread = np.sqrt((spreads[a] ** 2 + spreads[b] ** 2) / 2)
    weight = np.nan_to_num(mixture.estimate[rows])
    intermediate_centre = (1 - weight) * centres[a] + weight * centres[b]
    doublet_centre = np.logaddexp(centres[a], centres[b])
    # Doublets get the spread of one cell. With a narrower spread, the largest cells would score lowest as doublets.
    mixed_probability, type_fraction = special.expit(evidence), counts[a] / len(a)
    pure_density = (1 - mixed_probability) * compute_student_density(log_size - centres[a], spreads[a])
    intermediate_density = mixed_probability * compute_student_density(log_size - intermediate_centre, spread)
    intact_fraction = 1 - _FRAGMENT_FRACTION
    intact_homotypic = compute_student_density(log_size - centres[a] - np.log(2), spreads[a])
    homotypic_density = intact_fraction * intact_homotypic * (1 - mixed_probability) + _FRAGMENT_FRACTION * pure_density
    intact_heterotypic = compute_student_density(log_size - doublet_centre, spread)
    fragment_heterotypic = compute_student_density(log_size - intermediate_centre, 2 * spread)
    heterotypic_density = intact_fraction * intact_heterotypic + _FRAGMENT_FRACTION * fragment_heterotypic
    homotypic_term = _HOMOTYPIC_WEIGHT * type_fraction * homotypic_density
    heterotypic_term = (1 - type_fraction) * mixed_probability * heterotypic_density
    doublet_density = (homotypic_term + heterotypic_term) * _DOUBLET_PRIOR / (1 - _DOUBLET_PRIOR)

    pair_indices = pd.factorize(encode_pair(a, b, n_types))[0]
    n_cells = np.bincount(pair_indices, 1 / np.bincount(pair_indices)[pair_indices] * (counts[a] + counts[b]))
    intermediate_fractions = np.full(len(n_cells), 0.1)
    for _ in range(_EM_ITERATIONS):
        weighted_intermediate = intermediate_fractions[pair_indices] * intermediate_density
        weighted_pure = (1 - intermediate_fractions[pair_indices]) * pure_density
        total_density = weighted_pure + weighted_intermediate + doublet_density + 1e-300
        n_intermediate = np.bincount(pair_indices, weighted_intermediate / total_density)
        intermediate_fractions = (n_intermediate + 1) / (n_cells + _PRIOR_CELLS)
    is_two_types = mixed_probability > 0.5
    doublets.score[rows] = doublet_density / total_density
    doublets.singlet_log_ratio[rows] = log_size - np.where(is_two_types, intermediate_centre, centres[a])
    doublets.doublet_log_ratio[rows] = log_size - np.where(is_two_types, doublet_centre, centres[a] + np.log(2))
    return doublets


def _estimate_size_distributions(
    log_sizes: np.ndarray, types: np.ndarray, n_types: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each type's median and robust standard deviation of `log_sizes`, shrunk towards those of all cells."""
    centres, counts = _compute_group_medians(log_sizes, types, n_types), np.bincount(types, minlength=n_types)
    deviations = np.abs(log_sizes - centres[types])
    median_deviation = np.median(deviations)
    type_deviations = _compute_group_medians(deviations, types, n_types)
    spreads = (counts * type_deviations + _SPREAD_PRIOR_CELLS * median_deviation) / (counts + _SPREAD_PRIOR_CELLS)
    return (counts * centres + np.median(log_sizes)) / (counts + 1), np.maximum(1.4826 * spreads, _MIN_SPREAD)


def _compute_group_medians(values: np.ndarray, groups: np.ndarray, n_groups: int = 0) -> np.ndarray:
    return np.array([np.median(values[rows]) if len(rows) else 0.0 for rows in split_rows_by_group(groups, n_groups)])
