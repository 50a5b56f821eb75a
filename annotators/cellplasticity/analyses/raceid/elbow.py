"""RaceID's elbow rule, which chooses the number of components or clusters from a decreasing curve."""

import numpy as np


def find_plateau_indices(curve: np.ndarray) -> np.ndarray:
    """Return the indices whose decrease to the next value is below mean + 1 SD of all decreases from that index on."""
    decreases = -np.diff(curve)
    return np.flatnonzero(
        [decreases[i] < decreases[i:].mean() + decreases[i:].std(ddof=1) for i in range(len(decreases) - 1)]
    )
