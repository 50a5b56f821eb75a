"""The fallback 2D embedding for a dataset that has none."""

from weakref import WeakKeyDictionary

import numpy as np

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import Representation, compute_representation, sample_rows
from cellplasticity.dataset.sources import Source
from cellplasticity.numerics.neighbours import interpolate_coordinates

MAX_TSNE_CELLS = 5_000
_PERPLEXITY = 30
_embedding_cache: WeakKeyDictionary[Source, np.ndarray] = WeakKeyDictionary()


def compute_tsne(representation: Representation, n_cells: int, seed: int = 0) -> np.ndarray:
    """Return n_cells × 2 coordinates, NaN for cells outside `representation`.

    t-SNE runs on at most `MAX_TSNE_CELLS` cells; the rest are interpolated from their nearest sampled neighbours.
    """
    from sklearn.manifold import TSNE

    points, rows, _ = representation
    sampled_indices = sample_rows(np.arange(len(rows)), MAX_TSNE_CELLS, seed=seed)
    anchors = TSNE(
        perplexity=min(_PERPLEXITY, (len(sampled_indices) - 1) / 3),
        init="pca" if points.shape[1] > 1 else "random",
        max_iter=500,
        random_state=seed,
    ).fit_transform(points[sampled_indices])
    embedding = np.full((n_cells, 2), np.nan, np.float32)
    if len(sampled_indices) < len(rows):
        embedding[rows] = interpolate_coordinates(points[sampled_indices], anchors, points)
    embedding[rows[sampled_indices]] = anchors
    return embedding


def get_or_compute_embedding(data: Dataset) -> np.ndarray:
    """Return the dataset's embedding or else the t-SNE that the viewer would compute (cached per source)."""
    if embedding := data.find_embedding():
        return embedding[1]
    if data.source not in _embedding_cache:
        _embedding_cache[data.source] = compute_tsne(compute_representation(data, purpose="An embedding"), data.n_cells)
    return _embedding_cache[data.source]
