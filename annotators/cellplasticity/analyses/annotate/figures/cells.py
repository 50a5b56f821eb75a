"""Figures of the calls on the embedding."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.annotate.figures import selection
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import NOT_HYBRID
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plotting.embedding import compute_point_size
from cellplasticity.plotting.options import validate_item_count

_MAX_PANELS = 48
_MAX_COLOURED_PAIRS = 9


def types(layer: Layer, data: Dataset) -> Figure:
    """Each cell's most probable type. If the dataset has labels of its own, they are drawn beside it."""
    xy = get_or_compute_embedding(data)
    columns_by_title = {"Predicted": pd.Categorical(layer.column("pred"))}
    if (key := Annotation(layer).label_key) in data.column_names:
        columns_by_title = {f"Labelled ({key})": data.get_labels(key)} | columns_by_title
    categories = (name for values in columns_by_title.values() for name in values.categories)
    names = list(dict.fromkeys([*Annotation(layer).types, *categories]))
    colours = Annotation(layer).get_type_colours(data)
    if not colours.keys() >= set(names):
        colours = plotting.assign_category_colours(names)
    figure, panels = plotting.create_embedding_panels(xy, len(columns_by_title))
    for axes, (title, values) in zip(panels, columns_by_title.items(), strict=True):
        plotting.draw_embedding_categories(
            axes,
            xy,
            values.set_categories(names),
            colours=colours,
            show_legend=axes is panels[-1],
            size=compute_point_size(data.n_cells) / 1.5,
        )
        axes.set_title(title)
    return figure


def probability(layer: Layer, data: Dataset, types: str = "") -> Figure:
    """Each cell's probability of being of a type."""
    names = selection.select_types(layer, types, 12)
    xy = get_or_compute_embedding(data)
    figure, panels = plotting.create_embedding_panels(xy, len(names))
    size = compute_point_size(data.n_cells) / (1 if len(names) <= 2 else 2.5)
    for axes, name in zip(panels, names, strict=True):
        values = layer.array("probabilities")[:, Annotation(layer).types.index(name)]
        mappable = plotting.draw_embedding_values(
            axes, xy, values, limits=(0, 1), show_colour_bar=False, high_on_top=True, size=size
        )
        axes.set_title(name)
    plotting.add_colour_bar(panels, mappable, "Probability")
    plotting.add_caption(figure, selection.describe_omitted_types(layer, names))
    return figure


def bias(layer: Layer, data: Dataset, pairs: str = "", conditions: str = "") -> Figure:
    """Fate bias between two types: red leans to the first and blue to the second. Hybrids lie between the inner ticks
    of the colour bar, around yellow. Grey cells are not on that transition."""
    groups = selection.select_conditions(layer, conditions, 4)
    selected_pairs = selection.select_pairs(layer, pairs, 6 if len(groups) == 1 else 3)
    validate_item_count(len(selected_pairs) * len(groups), _MAX_PANELS, "panels")
    xy = get_or_compute_embedding(data)
    calls, by_condition = Annotation(layer).get_calls(data), Annotation(layer).control is not None
    figure, panels = plotting.create_embedding_panels(
        xy, len(selected_pairs) * len(groups), group_size=len(groups), title_lines=2
    )
    size = compute_point_size(data.n_cells // len(groups)) / 1.7
    for row, (a, b) in enumerate(selected_pairs):
        values = calls.compute_bias((calls.types.index(a), calls.types.index(b)))
        for axes, group in zip(panels[row * len(groups) :], groups, strict=False):
            in_condition = np.asarray(calls.conditions == group)
            mappable = plotting.draw_embedding_values(
                axes,
                xy[in_condition],
                values[in_condition],
                limits=(0, 1),
                centre=0.5,
                show_colour_bar=False,
                size=size,
            )
            axes.set_title(f"{a} vs {b}" + (f"\n{group}" if by_condition else ""))
    plotting.add_colour_bar(panels, mappable, "Bias towards the first type").set_ticks([0, *calls.thresholds.bounds, 1])
    plotting.add_caption(figure, selection.describe_omitted_conditions(layer, groups))
    return figure


def hybrids(layer: Layer, data: Dataset, conditions: str = "") -> Figure:
    """Cells torn between their two most probable types, coloured by that pair. The other cells are light grey."""
    groups = selection.select_conditions(layer, conditions, 6)
    xy = get_or_compute_embedding(data)
    calls, pairs = Annotation(layer).get_calls(data), layer.column("hybrid_pair")
    is_scored = pairs.notna().to_numpy()
    is_hybrid = is_scored & (pairs != NOT_HYBRID).to_numpy()
    ranked_pairs = list(pairs[is_hybrid].astype(str).value_counts().index)
    names = ranked_pairs[:_MAX_COLOURED_PAIRS] + ["other pairs"] * (len(ranked_pairs) > _MAX_COLOURED_PAIRS)
    pair_categories = pd.Categorical(pairs.astype(str).where(pairs.isin(names), "other pairs")).set_categories(names)
    colours = plotting.assign_category_colours(ranked_pairs[:_MAX_COLOURED_PAIRS]) | {"other pairs": "#666666"}
    figure, panels = plotting.create_embedding_panels(xy, len(groups), title_lines=2)
    size = compute_point_size(data.n_cells // len(groups))
    for axes, group in zip(panels, groups, strict=True):
        in_condition = np.asarray(calls.conditions == group) & is_scored
        is_flagged = in_condition & is_hybrid
        plotting.draw_embedding_cells(axes, xy[in_condition], size=size / 1.5)
        plotting.draw_embedding_categories(
            axes,
            xy[is_flagged],
            pair_categories[is_flagged],
            colours=colours,
            show_legend=axes is panels[0],
            size=1.4 * size,
        )
        title = f"{is_flagged.sum():,} hybrids in {in_condition.sum():,} cells"
        axes.set_title(title if Annotation(layer).control is None else f"{group}\n{title}")
    plotting.add_caption(figure, selection.describe_omitted_conditions(layer, groups))
    return figure
