"""Scatter plots of cells on an embedding. Points are subsampled and rasterised, which bounds the file size."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import Colormap, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from cellplasticity.contract.colours import MISSING_COLOUR, SEQUENTIAL_COLOURMAP, TEXT_COLOUR, assign_category_colours
from cellplasticity.plotting.style import (
    DIVERGING,
    SMALL_FONT_SIZE,
    add_colour_bar,
    add_legend,
    create_panels,
    truncate_label,
)

MAX_POINTS = 50_000
# Above this count colours are ambiguous, so each category also gets a text tag at its centre.
_MAX_COLOUR_ONLY_CATEGORIES = 12
_MAX_TAGGED_CATEGORIES = 60


def create_embedding_panels(
    xy: ArrayLike, n_panels: int, *, group_size: int = 1, title_lines: int = 1
) -> tuple[Figure, list[Axes]]:
    """Create framed panels with shared axes and the aspect ratio of `xy`. Panel size decreases with `n_panels`."""
    points = _to_xy(xy)
    points = points[np.isfinite(points).all(axis=1)]
    width, height = np.ptp(points, axis=0) if len(points) else (0, 0)
    stretch = float(np.sqrt(np.clip(width / height, 0.5, 2.5))) if width and height else 1.0
    side = float(np.clip(4.6 * n_panels**-0.3, 2.0, 4.2))
    n_rows = math.ceil(n_panels / max(2, round(9.5 / (side * stretch))))
    size = (side * stretch, side / stretch + 0.1 + 0.18 * title_lines)
    columns = math.ceil(n_panels / n_rows) if group_size == 1 else None
    figure, panels = create_panels(n_panels, columns=columns, group_size=group_size, size=size, share_axes=True)
    for axes in panels if n_panels > 1 else ():
        frame = Rectangle(
            (0, 0), 1, 1, transform=axes.transAxes, fill=False, color=MISSING_COLOUR, lw=0.6, clip_on=False
        )
        axes.add_artist(frame).set_in_layout(False)
    return figure, panels


def draw_embedding_cells(axes: Axes, xy: ArrayLike, *, colour: str = MISSING_COLOUR, size: float | None = None) -> None:
    """Draw all cells in one colour, as a background for arrows, a graph or a subset."""
    points = _to_xy(xy)
    _scatter_points(axes, points[_sample_plotted_rows(points)], size or compute_point_size(len(points)), color=colour)


def draw_embedding_values(
    axes: Axes,
    xy: ArrayLike,
    values: ArrayLike,
    *,
    label: str = "",
    limits: tuple[float, float] | None = None,
    centre: float | None = None,
    cmap: str | Colormap | None = None,
    show_colour_bar: bool = True,
    high_on_top: bool = False,
    size: float | None = None,
) -> PathCollection:
    """Colour cells by `values`, with missing values in grey. `centre` selects a diverging scale around that value.

    By default the scale spans the 1st to 99th percentile. To share one colour bar between panels, set
    `show_colour_bar=False` and pass the result to `add_colour_bar`.
    """
    points, float_values = _to_xy(xy), np.asarray(values, dtype=float)
    rows = _sample_plotted_rows(points)
    if high_on_top:
        rows = rows[np.argsort(float_values[rows])]
    is_finite = np.isfinite(float_values[rows])
    low, high = limits or compute_robust_limits(float_values[np.isfinite(float_values)], centre)
    size = size or compute_point_size(len(points))
    if not is_finite.all():
        _scatter_points(axes, points[rows[~is_finite]], size, color=MISSING_COLOUR)
    rows, cmap = rows[is_finite], colormaps.get_cmap(cmap or (SEQUENTIAL_COLOURMAP if centre is None else DIVERGING))
    if high_on_top:
        # Most cells may be in the lowest colour's bin, and matplotlib draws points of one colour several times faster.
        is_lowest = float_values[rows] < low + (high - low) / cmap.N
        _scatter_points(axes, points[rows[is_lowest]], size, color=cmap(0))
        rows = rows[~is_lowest]
    collection = _scatter_points(axes, points[rows], size, c=float_values[rows], cmap=cmap, vmin=low, vmax=high)
    if show_colour_bar:
        add_colour_bar(axes, collection, label)
    return collection


def build_embedding_figure(
    xy: ArrayLike, columns: Sequence[tuple[str, ArrayLike]], *, label: str = "", size: tuple[float, float] = (3.8, 3.0)
) -> Figure:
    """Build a figure with one panel for each (title, per-cell values) in `columns`, on separate colour scales."""
    figure, panels = create_panels(len(columns), size=size)
    for axes, (title, values) in zip(panels, columns, strict=True):
        draw_embedding_values(axes, xy, values, label=label)
        axes.set_title(title)
    return figure


def draw_embedding_categories(
    axes: Axes,
    xy: ArrayLike,
    categories: Any,
    *,
    label: str = "",
    colours: Mapping[str, str] | None = None,
    show_legend: bool = True,
    size: float | None = None,
) -> None:
    """Colour cells by category, with missing values in grey. With several panels, set `show_legend` in only one."""
    points, groups = _to_xy(xy), pd.Categorical(categories)
    names = [str(name) for name in groups.categories]
    colours = colours or assign_category_colours(names)
    rows = _sample_plotted_rows(points)
    rows = rows[np.argsort(groups.codes[rows] >= 0, kind="stable")]
    palette = to_rgba_array([*(colours.get(name, MISSING_COLOUR) for name in names), MISSING_COLOUR])
    _scatter_points(axes, points[rows], size or compute_point_size(len(points)), c=palette[groups.codes[rows]])

    legend_entries = {name: colours.get(name, MISSING_COLOUR) for name in names}
    if len(names) > _MAX_COLOUR_ONLY_CATEGORIES:
        has_short_names = all(len(name) <= 7 for name in names)
        tags = names if has_short_names else [str(number) for number in range(1, len(names) + 1)]
        for code, tag in enumerate(tags[:_MAX_TAGGED_CATEGORIES]):
            _draw_tag(axes, points[rows[groups.codes[rows] == code]], tag)
        if not has_short_names:
            legend_entries = {
                f"{tag}: {truncate_label(name, 35)}": legend_entries[name]
                for tag, name in zip(tags, names, strict=True)
            }
    if show_legend:
        add_legend(axes, legend_entries, title=label)


def draw_embedding_arrows(
    axes: Axes,
    xy: ArrayLike,
    vectors: ArrayLike,
    *,
    grid: int | None = 24,
    colour: str = TEXT_COLOUR,
    scale: float | None = None,
) -> None:
    """Draw `vectors`, which are in embedding coordinates, averaged over a `grid` × `grid` lattice.

    With `grid=None`, each row gets an arrow. Lengths are multiplied by `scale`, which must be equal in panels that are
    compared. By default a long arrow spans about one grid square.
    """
    points, arrows = _to_xy(xy), _to_xy(vectors)
    is_finite = np.isfinite(points).all(axis=1) & np.isfinite(arrows).all(axis=1)
    points, arrows = points[is_finite], arrows[is_finite]
    if not len(points):
        return
    spacing = (np.ptp(points, axis=0).max() or 1.0) / (grid or np.sqrt(min(len(points), 900)))
    if grid:
        grid_indices = ((points - points.min(axis=0)) // spacing).astype(int) @ [grid + 1, 1]
        grouped = pd.DataFrame(np.hstack([points, arrows])).groupby(grid_indices)
        # Omit sparsely populated squares, whose noisy means would be drawn as prominently as the others.
        means = grouped.mean()[grouped.size() >= 0.15 * grouped.size().median()].to_numpy()
        points, arrows = means[:, :2], means[:, 2:]
    if scale is None:
        lengths = np.hypot(*arrows.T)
        scale = 1.2 * spacing / (np.quantile(lengths, 0.95) or lengths.max() or 1.0)
    axes.quiver(*points.T, *(arrows * scale).T, angles="xy", scale_units="xy", scale=1, width=0.004, color=colour)
    _hide_axes(axes)


def find_central_point(points: np.ndarray) -> np.ndarray:
    """Return the point nearest to the coordinate-wise median. The median itself may lie outside the point cloud."""
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return np.full(2, np.nan)
    return points[np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()]


def compute_point_size(n_cells: int) -> float:
    return float(np.clip(16_000 / max(min(n_cells, MAX_POINTS), 1), 0.8, 18))


def _to_xy(xy: ArrayLike) -> np.ndarray:
    return np.asarray(xy)[:, :2].astype(float)


def _sample_plotted_rows(points: np.ndarray) -> np.ndarray:
    """Return up to `MAX_POINTS` finite rows in a fixed random order, so that overplotting ignores row order."""
    finite_rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    return np.random.default_rng(0).permutation(finite_rows)[:MAX_POINTS]


def compute_robust_limits(values: np.ndarray, centre: float | None) -> tuple[float, float]:
    """Return colour limits from the 1st and 99th percentiles, symmetric around `centre` if that is given."""
    if not len(values):
        return 0.0, 1.0
    low, high = np.quantile(values, [0.01, 0.99])
    if low == high:
        low, high = values.min(), values.max()
    if centre is None:
        return low, high if high > low else low + 1
    half_range = max(abs(low - centre), abs(high - centre)) or 1.0
    return centre - half_range, centre + half_range


def _scatter_points(axes: Axes, points: np.ndarray, size: float, **colour_options: Any) -> PathCollection:
    _hide_axes(axes)
    return axes.scatter(points[:, 0], points[:, 1], s=size, linewidths=0, rasterized=True, **colour_options)


def _draw_tag(axes: Axes, points: np.ndarray, text: str) -> None:
    if len(points):
        x, y = find_central_point(points)
        box_style = {"boxstyle": "round,pad=0.12", "facecolor": "white", "linewidth": 0, "alpha": 0.8}
        axes.text(x, y, text, ha="center", va="center", fontsize=SMALL_FONT_SIZE - 1, color="black", bbox=box_style)


def _hide_axes(axes: Axes) -> None:
    axes.set_axis_off()
    # The layout engine would otherwise still create and measure the hidden ticks.
    axes.set(xticks=[], yticks=[])
    axes.set_aspect("equal")
    axes.margins(0.02)
