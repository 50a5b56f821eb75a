"""Figures of a fitted time course."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.dynamics import DynamicsInfo
from cellplasticity.analyses.dynamics.derived_columns import compute_columns_at
from cellplasticity.analyses.dynamics.flow_support import select_supported_flows
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.numerics.neighbours import find_nearest_neighbours
from cellplasticity.plotting.options import parse_comma_separated

MAX_PANELS = 9
MAX_TYPES = 15
MAX_PAIRS = 8
# Fractions of fewer cells than this are not drawn.
MIN_CELLS = 5
MAX_ARROW_CELLS = 10_000
# The range of the density colour scale, in powers of ten below each time point's peak.
DENSITY_RANGE = 3
TIME_COLORMAP = LinearSegmentedColormap.from_list("time", ["#8fc3e8", "#d9ecc0", "#f7b98b"])


def population(layer: Layer[DynamicsInfo], data: Dataset) -> Figure:
    """Population sizes, with the standard deviation of replicates, and the size that the model's growth gives."""
    table = layer.table("population")
    figure, axes = plotting.create_figure(5.0, 3.4)
    axes.plot(*np.asarray(layer.arrays["population_curve"]).T, color="#0072b2", label="model")
    kinds = table.source.astype(str).replace("captured", "captured cells").mask(table.left_out, "left out of the fit")
    for (kind, rows), marker in zip(table.groupby(kinds, sort=False), "osD", strict=False):
        colour = plotting.TEXT_COLOUR
        fill = colour if kind == "measured" else "white"
        error_bars = np.minimum(rows["std"].fillna(0), [[0.9], [np.inf]] * rows.observed.to_numpy())
        axes.errorbar(rows.time, rows.observed, error_bars, fmt=marker, color=colour, mfc=fill, ms=5, lw=1, label=kind)
    axes.set(xlabel=_format_time_label(layer), ylabel="cells", yscale="log")
    axes.legend()
    return figure


def density(layer: Layer[DynamicsInfo], data: Dataset, times: str = "") -> Figure:
    """The model's density at every cell's state, one panel a time point, each relative to its own peak.

    Any time within the course can be drawn.
    """
    sampled_times = [f"{time:g}" for time in layer.info["times"]]
    default_times = [sampled_times[index] for index in _select_panel_indices(len(sampled_times))]
    panel_times = parse_comma_separated(times, MAX_PANELS, "times") or default_times
    xy = _get_coordinates(layer, data)
    figure, panels = plotting.create_embedding_panels(xy, len(panel_times))
    for time, axes in zip(panel_times, panels, strict=True):
        values = compute_columns_at(layer, time)["density"]
        values = values - np.nanquantile(values, 0.99)
        mappable = plotting.draw_embedding_values(axes, xy, values, limits=(-DENSITY_RANGE, 0), show_colour_bar=False)
        axes.set_title(f"{_format_time_label(layer)}: {time}")
    plotting.add_colour_bar(panels, mappable, "log₁₀ density, from the peak")
    return figure


def drift(layer: Layer[DynamicsInfo], data: Dataset) -> Figure:
    """The direction of drift over collection time; then speed, growth and density, each at the cell's own time."""
    figure, panels = plotting.create_panels(4, columns=2, size=(4.4, 3.6))
    xy, states = _get_coordinates(layer, data), layer.array("state")
    rows = sample_rows(np.flatnonzero(np.isfinite(states).all(axis=1) & np.isfinite(xy).all(axis=1)), MAX_ARROW_CELLS)
    plotting.draw_embedding_values(
        panels[0], xy, layer.column("time"), label=_format_time_label(layer), cmap=TIME_COLORMAP
    )
    # An embedding distorts distances, so arrows are normalised and show direction only.
    arrows = _project_vectors(states[rows], xy[rows], layer.array("drift")[rows])
    arrows /= np.linalg.norm(arrows, axis=1, keepdims=True) + 1e-30
    plotting.draw_embedding_arrows(panels[0], xy[rows], arrows, grid=20)
    panels[0].set_title("Direction of drift")
    rate_unit = _format_rate_unit(layer)
    labels = {"speed": f"state {rate_unit}", "growth": rate_unit, "density": "log₁₀ cells per volume"}
    for axes, (name, label) in zip(panels[1:], labels.items(), strict=True):
        plotting.draw_embedding_values(axes, xy, layer.column(name), label=label)
        axes.set_title(name.capitalize())
    return figure


def transport(layer: Layer[DynamicsInfo], data: Dataset) -> Figure:
    """For the cells of each type (rows), the share of their descendants in each type at the next time point."""
    table = layer.table("transport").astype({"source": str, "target": str})
    table = table[table.n_source_cells >= MIN_CELLS]
    if table.empty:
        return plotting.create_message_figure("There are no cell types to follow.")
    types = table.groupby("target").cells.sum().nlargest(MAX_TYPES).index
    doubtful_types = set(table.target[table.source_doubtful]) if "source_doubtful" in table else set()
    intervals = list(table.groupby(["time_from", "time_to"]))
    figure, panels = plotting.create_panels(len(_select_panel_indices(len(intervals))), columns=2)
    for index, axes in zip(_select_panel_indices(len(intervals)), panels, strict=True):
        (start, stop), rows = intervals[index]
        fractions = rows.pivot(index="source", columns="target", values="fraction").reindex(columns=types).fillna(0)
        fractions = fractions.reindex([*types, *fractions.index.difference(types)]).dropna()[:MAX_TYPES]
        sizes = rows.groupby("source").n_source_cells.first()
        fractions.index = [f"{name} (n = {sizes[name]:,})" for name in fractions.index]
        fractions.columns = [
            f"{name} (source not seen)" if name in doubtful_types else name for name in fractions.columns
        ]
        mappable = plotting.draw_heatmap(axes, fractions, limits=(0, 1), value_format=".2f", show_colour_bar=False)
        axes.set_title(f"{_format_time_label(layer)}: {start:g} to {stop:g}")
    plotting.add_colour_bar(panels, mappable, "share of descendants")
    return figure


def flux(layer: Layer[DynamicsInfo], data: Dataset) -> Figure:
    """The net number of cells that cross the busiest boundaries on which cells lie, in each interval."""
    table = select_supported_flows(layer.table("flux")).astype({"type_a": str, "type_b": str})
    if table.empty:
        return plotting.create_message_figure("No cells cross between types.")
    bidirectional = pd.concat([table, table.assign(type_a=table.type_b, type_b=table.type_a, flux=-table.flux)])
    flows = bidirectional.assign(pair=bidirectional.type_a + " → " + bidirectional.type_b)
    flows = flows.pivot_table("flux", "pair", "time_from").reindex(columns=layer.info["times"][:-1]).fillna(0)
    totals = flows @ np.diff(layer.info["times"])
    top_pairs = totals[totals > 0].nlargest(MAX_PAIRS).index
    figure, axes = plotting.create_figure(5.0, 3.4)
    colours = plotting.assign_category_colours(top_pairs)
    axes.axhline(0, color=plotting.TEXT_COLOUR, linewidth=0.7)
    for pair in top_pairs:
        axes.stairs(flows.loc[pair], layer.info["times"], baseline=None, color=colours[pair], linewidth=1.6)
    axes.set(xlabel=_format_time_label(layer), ylabel=f"cells {_format_rate_unit(layer)}")
    plotting.add_legend(axes, colours, marker="s")
    return figure


def phc(layer: Layer[DynamicsInfo], data: Dataset) -> Figure:
    """The share of hybrids among each pair's cells at each time point, with Wilson's 95% interval."""
    table = layer.table("phc")
    table = table.assign(pair=table.type_a.astype(str) + " / " + table.type_b.astype(str))
    table = table[table.n_cells >= MIN_CELLS]
    pairs = table[table.n_hybrid > 0].groupby("pair").n_hybrid.sum().nlargest(6).index
    if pairs.empty:
        return plotting.create_message_figure("There are no pairs of types with hybrids.")
    figure, panels = plotting.create_panels(len(pairs), size=(2.9, 2.3), share_axes=True)
    for pair, axes in zip(pairs, panels, strict=True):
        rows = table[table.pair == pair].sort_values("time")
        axes.fill_between(rows.time, 100 * rows.ci_low, 100 * rows.ci_high, color="#0072b2", alpha=0.2, linewidth=0)
        axes.plot(rows.time, 100 * rows.phc, "o-", color="#0072b2", markersize=4)
        axes.set(xlabel=_format_time_label(layer), ylabel="Phc, %")
        axes.set_title(pair)
    return figure


def _project_vectors(states: np.ndarray, xy: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Project state-space `vectors` onto the embedding `xy`, by a linear map fitted to each cell's neighbours."""
    neighbours = find_nearest_neighbours(states, min(30, len(states) - 1)).indices
    state_offsets, embedding_offsets = (
        points[neighbours] - points[neighbours].mean(axis=1, keepdims=True) for points in (states, xy)
    )
    scatter = state_offsets.transpose(0, 2, 1).astype(np.float64) @ state_offsets
    # The ridge term suppresses directions in which the neighbours have no variance.
    ridge = 0.05 * np.trace(scatter, axis1=1, axis2=2)[:, None, None] + 1e-20
    weights = state_offsets @ np.linalg.solve(scatter + ridge * np.eye(states.shape[1]), vectors[:, :, None])
    return (weights * embedding_offsets).sum(axis=1)


def _get_coordinates(layer: Layer[DynamicsInfo], data: Dataset) -> np.ndarray:
    """Return the dataset's embedding, or else the first two dimensions of the state."""
    if embedding := data.find_embedding():
        return embedding[1]
    return np.column_stack([layer.array("state"), layer.column("time")])[:, :2]


def _select_panel_indices(count: int) -> np.ndarray:
    """Return at most `MAX_PANELS` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, MAX_PANELS)).round().astype(int)


def _format_time_label(layer: Layer[DynamicsInfo]) -> str:
    return layer.info["unit"] or "time"


def _format_rate_unit(layer: Layer[DynamicsInfo]) -> str:
    return f"per {layer.info['unit'].removesuffix('s') or 'unit of time'}"
