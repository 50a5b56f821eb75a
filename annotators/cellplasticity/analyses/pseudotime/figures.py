"""Figures of the pseudotime layer."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.pseudotime import PseudotimeInfo
from cellplasticity.analyses.pseudotime.trends import compute_gene_trends
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding
from cellplasticity.numerics.neighbours import find_nearest_neighbours
from cellplasticity.parameters import to_list
from cellplasticity.plasticity.palettes import get_column_colours
from cellplasticity.plotting.embedding import find_central_point
from cellplasticity.plotting.options import MAX_NAMES, parse_comma_separated, resolve_names, validate_item_count

_MAX_FATES = 8
_MAX_FEATURES = 8
_MAX_PAIRS = 4
_GRADIENT_NEIGHBOURS = 50
_ARROW_STYLE: dict[str, Any] = {"headlength": 8, "ec": "black", "lw": 0.6}
_LABEL_STYLE: dict[str, Any] = {
    "ha": "center",
    "va": "center",
    "bbox": {"pad": 1, "fc": "white", "lw": 0, "alpha": 0.85},
}
_MAX_LINEAGES = 5
# Curves are broken at larger gaps. This exceeds one step of the trend grid.
_MAX_GRID_GAP = 0.015
_Y_LABEL_BY_KIND = {
    "gene": "log expression",
    "gene set": "module score",
    "regulon": "AUCell",
    "share": "share of cells",
}


def on_embedding(layer: Layer[PseudotimeInfo], data: Dataset) -> Figure:
    """Pseudotime, with a star at the root. If there are several fates, further panels give each cell's probability of
    reaching one, with a cross at its end."""
    _, xy = data.find_embedding() or ("", layer.array("diffusion")[:, [0, -1]])
    fates = layer.table("fates").nlargest(_MAX_FATES, "share") if len(layer.info["fates"]) > 1 else pd.DataFrame()
    figure, panels = plotting.create_panels(1 + len(fates), size=(3.6, 2.9))
    plotting.draw_embedding_values(panels[0], xy, layer.column(""), label="Pseudotime", limits=(0, 1))
    cell_markers = [(panels[0], layer.info["root_cell"], "*")]
    panels[0].set_title("Pseudotime")
    for panel, fate in zip(panels[1:], fates.itertuples(), strict=True):
        probabilities = layer.array("fates")[:, fate.Index]
        plotting.draw_embedding_values(panel, xy, probabilities, label="Probability", limits=(0, 1), cmap="magma_r")
        panel.set_title(f"Fate: {plotting.truncate_label(fate.fate)}")
        cell_markers.append((panel, fate.cell, "X"))
    for panel, cell, marker in cell_markers:
        x, y = xy[data.cell_names == cell].T
        panel.scatter(x, y, marker=marker, s=160, zorder=3, color="#56b4e9", edgecolors="white", linewidths=0.8)
    if (n_fates := len(layer.info["fates"])) > _MAX_FATES:
        plotting.add_caption(figure, f"The {_MAX_FATES} likeliest of {n_fates} fates.")
    return figure


def headings(layer: Layer[PseudotimeInfo], data: Dataset, pairs: str = "") -> Figure:
    """Where a pair's hybrids, the black dots, are heading. Grey arrows show the direction of development. A coloured
    arrow leads from the hybrids to each type, and is as thick as their chance of reaching it."""
    table = layer.table("headings")
    groups = {f"{a}:{b}": rows for (a, b), rows in table.groupby(["type_a", "type_b"], sort=False, observed=True)}
    names = resolve_names(pairs, groups, "pair") if pairs else list(groups)[:_MAX_PAIRS]
    validate_item_count(len(names), MAX_NAMES, "pairs")
    xy, stages = get_or_compute_embedding(data), layer.column("stage").to_numpy()
    is_drawn = np.isfinite(xy).all(axis=1) & np.isfinite(stages)
    xy, gradients = xy[is_drawn], _compute_gradients(xy[is_drawn], stages[is_drawn])
    cell_types, hybrid_pairs = (layer.column(name).to_numpy()[is_drawn] for name in ("predicted", "heading_pair"))
    figure, panels = plotting.create_embedding_panels(xy, len(names), title_lines=2)
    for panel, name in zip(panels, names, strict=True):
        rows = groups[name]
        type_names = [rows["type_a"].iloc[0], rows["type_b"].iloc[0]]
        colours = get_column_colours(data, layer.info["label_key"], type_names)
        plotting.draw_embedding_cells(panel, xy)
        for type_name in type_names:
            plotting.draw_embedding_cells(panel, xy[cell_types == type_name], colour=colours[type_name], size=4)
        plotting.draw_embedding_arrows(panel, xy, gradients, grid=18, colour="#666666")
        hybrids = xy[hybrid_pairs == " vs ".join(type_names)]
        plotting.draw_embedding_cells(panel, hybrids, colour="black", size=9)
        ends = np.array([find_central_point(xy[cell_types == type_name]) for type_name in type_names])
        for index, (type_name, column) in enumerate(zip(type_names, ("towards_a", "towards_b"), strict=True)):
            chance = np.average(rows[column], weights=rows["n_hybrid"])
            style = _ARROW_STYLE | {"width": 1 + 5 * chance, "headwidth": 6 + 8 * chance, "fc": colours[type_name]}
            panel.annotate("", tuple(ends[index]), tuple(find_central_point(hybrids)), arrowprops=style)
            # The labels move apart, since the two types may overlap.
            offset = (0, 14 if index == ends[:, 1].argmax() else -14)
            label = f"{plotting.truncate_label(type_name)} {chance:.0%}"
            panel.annotate(label, tuple(ends[index]), offset, textcoords="offset points", **_LABEL_STYLE)
        verdict = rows["verdict"].iloc[0] if rows["verdict"].nunique() == 1 else "all conditions"
        panel.set_title(f"{' vs '.join(map(plotting.truncate_label, type_names))}\n{plotting.truncate_label(verdict)}")
    return figure


def _compute_gradients(xy: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each cell's mean unit step towards its neighbours on the embedding, signed by the change in `values`."""
    indices, distances = find_nearest_neighbours(xy, min(_GRADIENT_NEIGHBOURS, len(xy) - 1))
    signs = np.sign(values[indices] - values[:, None])
    weights = (signs - signs.mean(axis=1, keepdims=True)) / np.where(distances > 0, distances, np.inf)
    return np.einsum("ij,ijd->id", weights, xy[indices] - xy[:, None])


def trends(layer: Layer[PseudotimeInfo], data: Dataset, features: str = "", added_genes: str = "") -> Figure:
    """Smoothed means along pseudotime, with pointwise 95% bands. All conditions share one pseudotime.

    `features` replaces the default trends, and `added_genes` are drawn before them. Both may name any gene.
    """
    table = layer.table("trends")
    if table.empty:
        return plotting.create_message_figure("No lineage has enough cells for a trend.")
    stored_features = list(table["feature"].unique())
    options = [option for option in (added_genes, features) if option and option not in stored_features]
    requested_names = (name for option in options for name in parse_comma_separated(option, MAX_NAMES, "features"))
    casefolded_features = {name.casefold() for name in stored_features}
    if missing_genes := [name for name in dict.fromkeys(requested_names) if name.casefold() not in casefolded_features]:
        table = pd.concat([table, compute_gene_trends(layer, data, missing_genes)], ignore_index=True)
    added_features, chosen_features = (
        resolve_names(option, table["feature"].unique(), "feature") if option else []
        for option in (added_genes, features)
    )
    plotted_features = list(dict.fromkeys([*added_features, *(chosen_features or stored_features[:_MAX_FEATURES])]))

    # With one condition, lineages share a panel. With several, conditions share a panel for each lineage.
    colour_column = "condition" if table["condition"].nunique() > 1 else "lineage"
    lineages = list(table["lineage"].unique()[:_MAX_LINEAGES]) if colour_column == "condition" else [None]
    factor_keys = to_list(layer.parameters["condition_key"]) if colour_column == "condition" else []
    colours = get_column_colours(data, factor_keys[0] if len(factor_keys) == 1 else None, table[colour_column].unique())
    figure, panels = plotting.create_panels(
        len(plotted_features) * len(lineages), group_size=len(lineages), size=(2.8, 2.1)
    )
    for position, panel in enumerate(panels):
        feature, lineage = plotted_features[position // len(lineages)], lineages[position % len(lineages)]
        rows = table[table["feature"] == feature]
        for name, curve in (rows if lineage is None else rows[rows["lineage"] == lineage]).groupby(colour_column):
            colour = colours[str(name)]
            for _, segment in curve.groupby((curve["pseudotime"].diff() > _MAX_GRID_GAP).cumsum()):
                panel.fill_between(
                    segment["pseudotime"], segment["ci_low"], segment["ci_high"], color=colour, alpha=0.25, lw=0
                )
                panel.plot(segment["pseudotime"], segment["mean"], color=colour, linewidth=1.4)
        panel.sharey(panels[position - position % len(lineages)])
        panel.set_title(
            plotting.truncate_label(feature) + (f"\n{plotting.truncate_label(lineage)} lineage" if lineage else "")
        )
        panel.set(xlim=(0, 1), xlabel="Pseudotime", ylabel=_Y_LABEL_BY_KIND[rows["kind"].iloc[0]])
    plotting.add_legend(
        panels[0],
        {name: colours[name] for name in table[colour_column].unique()},
        title=colour_column.capitalize(),
        marker="s",
    )
    if not features and len(stored_features) > _MAX_FEATURES:
        plotting.add_caption(figure, f"Showing the first {_MAX_FEATURES} of {len(stored_features)} stored trends.")
    return figure
