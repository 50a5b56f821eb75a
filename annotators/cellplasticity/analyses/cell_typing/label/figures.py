"""Figures of a label layer."""

from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding


def labels(layer: Layer, data: Dataset) -> Figure:
    """The name that each cell was given. Clusters whose evidence was doubtful are unknown."""
    xy = get_or_compute_embedding(data)
    figure, (axes,) = plotting.create_embedding_panels(xy, 1)
    plotting.draw_embedding_categories(axes, xy, layer.column(""))
    return figure
