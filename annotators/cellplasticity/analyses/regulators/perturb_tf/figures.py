"""Figures of the perturb_tf layer."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.regulators.perturb_tf.info import PerturbTfInfo
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plasticity.figures import composition, phc

__all__ = ["arrows", "by_group", "composition", "phc", "ranking"]

_EFFECT_COLOURS = {"blocked": "#b2186b", "promoted": "#1b7837", "none": "#bdbdbd"}
_ARROW_GRID_SIZE = 28
_TOP_FACTORS = 15
_MAX_LINEAGES = 6
_MAX_GROUPS = 60


def arrows(layer: Layer[PerturbTfInfo], data: Dataset) -> Figure:
    """Development, the simulated flow, and its randomised control. Pink opposes development; green follows it."""
    grid, spacing = layer.table("grid"), np.array(layer.info["spacing"])
    points = grid[["x", "y"]].to_numpy()
    origin, span = points.min(axis=0), np.ptp(points, axis=0) + spacing
    column, row = np.rint((points - origin) / spacing).astype(int).T
    # The panels of a wide embedding are stacked vertically.
    aspect_ratio = np.clip(span[1] / span[0], 0.3, 1.4)
    width = 3.9 if aspect_ratio > 0.6 else 6.5
    figure, panels = plotting.create_panels(
        3, columns=3 if aspect_ratio > 0.6 else 1, size=(width, 0.85 * width * aspect_ratio + 0.5)
    )
    score_limit = 1.3 * float(grid["score"].abs().quantile(0.97)) or 1.0
    score_style = ("PiYG", -score_limit, score_limit, "Score: blocked (−), promoted (+)")
    views = [
        ("Development", "development", "pseudotime", ("Blues", 0, 1.5, "Pseudotime")),
        (_format_perturbation(layer), "flow", "score", score_style),
        ("Randomised control", "control_flow", "control_score", score_style),
    ]
    for panel, (title, field, value, (colours, low, high, label)) in zip(panels, views, strict=True):
        image = np.full((row.max() + 1, column.max() + 1), np.nan)
        image[row, column] = grid[value]
        extent = tuple(np.column_stack([origin, origin + span]).ravel() - np.repeat(spacing, 2) / 2)
        mappable = panel.imshow(
            image, colours, vmin=low, vmax=high, origin="lower", extent=extent, interpolation="none"
        )
        plotting.add_colour_bar(panel, mappable, label).ax.set_ylim(low, 1 if field == "development" else high)
        # The control's arrows use the same scale as the knockout's.
        reference_length = np.quantile(np.hypot(*_get_vectors(grid, field.removeprefix("control_")).T), 0.95) or 1.0
        scale = 1.2 * span.max() / _ARROW_GRID_SIZE / reference_length
        plotting.draw_embedding_arrows(panel, points, _get_vectors(grid, field), grid=_ARROW_GRID_SIZE, scale=scale)
        panel.set_title(title)
    return figure


def by_group(layer: Layer[PerturbTfInfo], data: Dataset) -> Figure:
    """The mean perturbation score of each lineage and cell type. Grey bars do not differ from the control."""
    table = layer.table("scores").dropna(subset="mean_score").head(_MAX_GROUPS)
    names = [f"{row.group} lineage" if row.kind == "lineage" else row.group for row in table.itertuples()]
    figure, axes = plotting.create_figure(height=2.5, title=_format_perturbation(layer))
    fills = [_EFFECT_COLOURS[effect] for effect in table["effect"]]
    plotting.draw_bars(axes, names, table["mean_score"], label="Mean perturbation score", bar_colours=fills)
    plotting.add_legend(axes, _EFFECT_COLOURS, title="Development", marker="s")
    return figure


def ranking(layer: Layer[PerturbTfInfo], data: Dataset) -> Figure:
    """The factors whose perturbation opposes development most, by the sum of negative scores over each lineage."""
    table = layer.table("ranking")
    table = table[(table["kind"] == "lineage") & (table["rank"] <= _TOP_FACTORS)]
    lineages = table["group"].unique()[:_MAX_LINEAGES]
    figure, panels = plotting.create_panels(len(lineages), size=(3.0, 3.0))
    for panel, lineage in zip(panels, lineages, strict=True):
        top = table[table["group"] == lineage]
        plotting.draw_bars(
            panel, top["tf"], top["blocked"], label="Summed negative scores", colours={"": _EFFECT_COLOURS["blocked"]}
        )
        panel.set_title(f"{plotting.truncate_label(lineage)} lineage")
    return figure


def _format_perturbation(layer: Layer[PerturbTfInfo]) -> str:
    scale = layer.info["scale"]
    return plotting.truncate_label(" + ".join(layer.info["genes"])) + (" knockout" if scale == 0 else f" × {scale:g}")


def _get_vectors(grid: pd.DataFrame, field: str) -> np.ndarray:
    return grid[[f"{field}_x", f"{field}_y"]].to_numpy()
