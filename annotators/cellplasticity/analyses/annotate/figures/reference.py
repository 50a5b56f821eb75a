"""The figure of a query on its reference's map."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.info import REFERENCE_EMBEDDING
from cellplasticity.plotting.embedding import compute_point_size
from cellplasticity.plotting.style import SMALL_FONT_SIZE


def reference_map(layer: Layer, data: Dataset) -> Figure:
    """The reference's cells, and the dataset's cells on the same map, each among its nearest reference cells of its
    predicted type. Unknown cells have no position on the map, and are drawn beside it."""
    # Imported here because the other figures need no model, whose modules are slow to import.
    from cellplasticity.plasticity.rescoring import get_model

    stored_map = get_model(layer).reference_map
    if stored_map is None or REFERENCE_EMBEDDING not in layer.obsm_keys:
        raise InputError(f"The layer {layer.name!r} has no reference map. Annotate from a reference to get one.")
    types, colours = Annotation(layer).types, Annotation(layer).get_type_colours(data)
    xy, reference_xy = np.asarray(layer.array(REFERENCE_EMBEDDING)), stored_map.coordinates
    predicted = pd.Categorical(layer.column("pred"))
    is_unknown = np.asarray(predicted == UNKNOWN)
    names = [*types, UNKNOWN] if is_unknown.any() and UNKNOWN not in types else types

    figure, (left, right) = plotting.create_embedding_panels(np.vstack([reference_xy, xy]), 2)
    reference_size, query_size = (compute_point_size(len(points)) / 1.5 for points in (reference_xy, xy))
    labels = pd.Categorical.from_codes(stored_map.labels, pd.Index(names))
    plotting.draw_embedding_categories(left, reference_xy, labels, colours=colours, size=reference_size)
    left.set_title(f"Reference ({len(reference_xy):,} cells shown)")
    plotting.draw_embedding_cells(right, reference_xy, size=reference_size)
    plotting.draw_embedding_cells(right, xy[is_unknown], colour=colours[UNKNOWN], size=query_size)
    known_types = predicted[~is_unknown].set_categories(names)
    plotting.draw_embedding_categories(
        right, xy[~is_unknown], known_types, colours=colours, show_legend=False, size=query_size
    )
    right.set_title("This dataset, by predicted type")

    groups = np.asarray(layer.column("novel_group"), object) if "novel_group" in layer.columns else None
    group_names = pd.Series(groups, range(len(xy)), object).fillna(UNKNOWN)[is_unknown]
    for name, points in pd.DataFrame(xy).groupby(group_names):
        position = points[0].median(), points[1].max()
        right.annotate(str(name), position, (0, 4), textcoords="offset points", ha="center", fontsize=SMALL_FONT_SIZE)
    origin = f"the reference's {stored_map.embedding_key}" if stored_map.embedding_key else "a t-SNE of the reference"
    unknown_text = f" Unknown cells ({is_unknown.sum():,}) are beside it, in no order." if is_unknown.any() else ""
    plotting.add_caption(figure, f"The map is {origin}.{unknown_text}")
    return figure
