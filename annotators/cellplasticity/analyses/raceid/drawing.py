"""Plotting functions shared by the figures of `varid` and `stemid`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plotting.embedding import find_central_point
from cellplasticity.plotting.style import SMALL_FONT_SIZE

_MAX_PAIRS = 20
_MAX_MODULES = 40
_N_EXAMPLE_GENES = 3


def draw_groups(axes: Axes, data: Dataset, groups: pd.Series, names: pd.Series) -> pd.DataFrame:
    """Draw the cells coloured by group, with a labelled node for each of `names`. Return the nodes' coordinates.

    If the dataset has no embedding, only the nodes are drawn, on a circle.
    """
    colours = plotting.assign_category_colours(groups.cat.categories)
    if (embedding := data.find_embedding()) is None:
        nodes = pd.DataFrame(compute_circular_layout(len(names)), index=names)
        axes.set(aspect="equal", xlim=(-1.3, 1.3), ylim=(-1.3, 1.3))
        axes.set_axis_off()
    else:
        xy = embedding[1]
        plotting.draw_embedding_categories(axes, xy, groups, colours=colours, show_legend=False)
        axes.collections[-1].set_alpha(0.45)
        for text_artist in list(axes.texts):
            text_artist.remove()
        nodes = pd.DataFrame([find_central_point(xy[(groups == name).to_numpy()]) for name in names], index=names)
    draw_nodes(axes, nodes, colours)
    return nodes


def draw_nodes(axes: Axes, nodes: pd.DataFrame, colours: dict[str, str]) -> None:
    for name, (x, y) in nodes.dropna().iterrows():
        box_style = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colours[name], "linewidth": 1.4}
        label = plotting.truncate_label(name, 18)
        axes.text(x, y, label, ha="center", va="center", fontsize=SMALL_FONT_SIZE, bbox=box_style, zorder=4)


def draw_edges(axes: Axes, nodes: pd.DataFrame, endpoints: pd.DataFrame, values: pd.Series, label: str) -> None:
    """Draw a line for each row of `endpoints` (two node names). Width and darkness increase with `values`."""
    if len(endpoints):
        order = np.argsort(values.to_numpy())
        segments = np.stack([nodes.loc[endpoints[column]].to_numpy() for column in endpoints], axis=1)[order]
        sorted_values, max_value = values.to_numpy()[order], values.max() or 1.0
        lines = LineCollection(
            list(segments), linewidths=0.5 + 4 * sorted_values / max_value, cmap="copper_r", zorder=3
        )
        lines.set(array=sorted_values, clim=(0, max_value))
        axes.add_collection(lines, autolim=False)
        plotting.add_colour_bar(axes, lines, label)


def compute_circular_layout(n_nodes: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(n_nodes) / n_nodes
    return np.column_stack([np.sin(angles), np.cos(angles)])


def build_phc_figure(layer: Layer, column: str, label: str) -> Figure:
    """Plot Phc next to `column` of the `phc_comparison` table, for the type pairs that rank highest in either."""
    table = layer.table("phc_comparison")
    if table.empty:
        return plotting.create_message_figure("The annotate layer has no Phc for any pair of these types.")
    table = table.assign(pair=table["type_a"].astype(str) + " – " + table["type_b"].astype(str))
    pairs = table.groupby("pair")[["phc", column]].mean().fillna(0)
    relative_values = (pairs / pairs.max().clip(lower=1e-12)).max(axis=1)
    top_pairs = pairs.loc[relative_values.nlargest(_MAX_PAIRS).index].sort_values("phc", ascending=False)
    rows = table.set_index("pair").loc[top_pairs.index]
    figure, (phc_axes, measure_axes) = plotting.create_panels(2, size=(3.2, 2.0))
    conditions = rows["condition"] if rows["condition"].nunique() > 1 else None
    plotting.draw_bars(
        phc_axes, rows.index, rows["phc"], low=rows["ci_low"], high=rows["ci_high"], groups=conditions, label="Phc"
    )
    plotting.draw_bars(measure_axes, [""] * len(top_pairs), top_pairs[column], label=label)
    if len(pairs) > 3 and (pairs.nunique() > 1).all():
        correlation = pairs["phc"].corr(pairs[column], method="spearman")
        plotting.add_caption(figure, f"Spearman's correlation over all {len(pairs)} pairs of types: {correlation:.2f}.")
    return figure


def build_module_figure(layer: Layer, measure: str, x_label: str) -> Figure:
    """Plot a heatmap with one row per gene module: the mean of its genes' standardised profiles."""
    members = layer.table("modules")
    if members.empty:
        return plotting.create_message_figure(f"No module of five genes or more changes its {measure} along the way.")
    profiles = layer.table("module_profiles").pivot(index="module", columns="time", values="z_score")
    genes = members.astype({"gene": str}).groupby("module")["gene"]
    examples = genes.agg(lambda names: ", ".join(names[:_N_EXAMPLE_GENES]))
    profiles = profiles.loc[genes.size().nlargest(_MAX_MODULES).index.sort_values()]
    profiles.index = [f"{number}: {examples[number]} ({genes.size()[number]})" for number in profiles.index]
    profiles.columns = [f"{time:z.2f}" if index % 5 == 0 else "" for index, time in enumerate(profiles.columns)]
    figure, axes = plotting.create_figure(6.0, 2.6)
    plotting.draw_heatmap(axes, profiles, label=f"Mean z-score of {measure}", centre=0)
    axes.set(
        xlabel=f"{x_label} (equal numbers of cells in each column)", title="Modules, with their clearest genes and size"
    )
    return figure
