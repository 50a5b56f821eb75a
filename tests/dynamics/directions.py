"""Measures of agreement between fitted drift and the known direction of development."""

import numpy as np

from cellplasticity.numerics.neighbours import find_nearest_neighbours


def compute_fraction_towards_later(states, drift, age):
    """Return the fraction of cells whose drift points towards the older of their 30 neighbours."""
    neighbours = find_nearest_neighbours(states, 30).indices
    age_offsets = age[neighbours] - age[neighbours].mean(axis=1, keepdims=True)
    return np.mean(np.einsum("cnd,cn,cd->c", states[neighbours], age_offsets, drift) > 0)


def compute_fraction_towards_mature(states, drift, is_mature):
    """Return the fraction of immature cells whose drift points towards their 15 nearest mature cells."""
    immature, mature = states[~is_mature], states[is_mature]
    steps = mature[find_nearest_neighbours(mature, 15, queries=immature).indices].mean(axis=1) - immature
    return np.mean((steps * drift[~is_mature]).sum(axis=1) > 0)
