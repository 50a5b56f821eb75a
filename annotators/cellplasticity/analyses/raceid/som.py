"""A one-dimensional self-organising map (Kohonen 1990), and merging of its nodes into modules."""

import numpy as np

_N_EPOCHS = 30


def fit_self_organising_map(profiles: np.ndarray, n_nodes: int) -> np.ndarray:
    """Assign each row of `profiles` to one of `n_nodes` nodes, such that adjacent nodes hold similar rows.

    Batch training starts from the rows sorted by peak position, so the result is deterministic.
    """
    peak_order = np.lexsort((profiles.argmin(axis=1), profiles.argmax(axis=1)))
    nodes = np.argsort(peak_order) * n_nodes // len(profiles)
    node_indices = np.arange(n_nodes)
    for radius in np.geomspace(max(n_nodes / 8, 1), 0.5, _N_EPOCHS):
        kernel_weights = np.exp(-0.5 * ((node_indices[:, None] - nodes) / radius) ** 2) + 1e-300
        codebook = kernel_weights @ profiles / kernel_weights.sum(axis=1, keepdims=True)
        nodes = (np.square(codebook).sum(axis=1) - 2 * profiles @ codebook.T).argmin(axis=1)
    return nodes


def merge_nodes(profiles: np.ndarray, nodes: np.ndarray, min_correlation: float, min_size: int) -> np.ndarray:
    """Return each row's module, numbered from 1 by peak position, or 0 if it has fewer than `min_size` rows.

    A node is merged into the preceding module if their mean profiles correlate by more than `min_correlation`.
    """
    modules: list[np.ndarray] = []
    for rows in (np.flatnonzero(nodes == node) for node in np.unique(nodes)):
        mean = profiles[rows].mean(axis=0)
        if modules and np.corrcoef(profiles[modules[-1]].mean(axis=0), mean)[0, 1] > min_correlation:
            modules[-1] = np.concatenate([modules[-1], rows])
        else:
            modules.append(rows)
    large_modules = sorted(
        (rows for rows in modules if len(rows) >= min_size),
        key=lambda module_rows: profiles[module_rows].mean(axis=0).argmax(),
    )
    module_ids = np.zeros(len(profiles), dtype=np.int64)
    for module_id, rows in enumerate(large_modules, start=1):
        module_ids[rows] = module_id
    return module_ids
