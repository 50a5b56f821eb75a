"""Frequency matching: subsample two groups to the same distribution over strata."""

import numpy as np

from cellplasticity.numerics.groups import rank_within_groups


def match_strata(in_first: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of items such that each stratum is the same fraction of both groups. `strata` are codes from 0."""
    n_strata = int(strata.max(initial=-1)) + 1
    sizes = np.stack([np.bincount(strata[side], minlength=n_strata) for side in (~in_first, in_first)])
    is_shared = sizes.all(axis=0)
    if is_shared.sum() < 2:
        return is_shared[strata]
    quotas = _compute_quotas(*(sizes * is_shared))
    group = in_first * n_strata + strata
    order = np.argsort(rng.random(len(group)))
    ranks = np.empty(len(group), int)
    ranks[order] = rank_within_groups(group[order])
    return ranks < quotas.ravel()[group]


def _compute_quotas(n_second: np.ndarray, n_first: np.ndarray) -> np.ndarray:
    """Return the 2 × strata sample sizes, at the integer ratio that minimises the variance of a difference of means."""
    exact_ratios = n_second[n_first > 0] / n_first[n_first > 0]
    ratios = np.unique(np.r_[np.floor(exact_ratios), np.ceil(exact_ratios)].clip(1)).astype(int)
    retained_counts = np.minimum(n_first, n_second // ratios[:, None])
    best_index = np.argmax(retained_counts.sum(axis=1) * ratios / (ratios + 1))
    return np.stack([retained_counts[best_index] * ratios[best_index], retained_counts[best_index]])
