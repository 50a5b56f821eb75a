"""Figures of Phc and the predicted types, before and after a perturbation."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cellplasticity import plotting
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.plasticity.effects import PHC, PROPORTION
from cellplasticity.plasticity.info import PerturbationInfo

STATE_COLOURS = {"control": "#0072b2", "before": "#a8a8a8", "after": "#d55e00"}
MAX_ROWS = 14


def phc(layer: Layer, data: Dataset, condition: str | None = None) -> Figure:
    """Phc of the targeted cells before and after, as the model predicts it."""
    return _plot_before_and_after(layer, PHC, condition, "Phc")


def composition(layer: Layer, data: Dataset, condition: str | None = None) -> Figure:
    """Predicted types of the targeted cells before and after."""
    return _plot_before_and_after(layer, PROPORTION, condition, "Share of cells")


def describe_scaling(scale: float) -> str:
    return "knockout" if scale == 0 else f"scaling by {scale:g}"


def format_title(layer: Layer) -> str:
    info: PerturbationInfo = layer.info
    targets, scale = plotting.truncate_label(info["targets"], 60), info["scale"]
    return f"Model prediction: {targets if scale is None else f'{describe_scaling(scale)} of {targets}'}"


def _plot_before_and_after(layer: Layer, measure: str, condition: str | None, label: str) -> Figure:
    effects = layer.table("effects")
    if condition is not None and not (effects["condition"] == condition).any():
        raise InputError(
            f"No cell of {condition!r} was perturbed. There are {format_names(effects['condition'].unique())}."
        )
    rows = effects[(effects["measure"] == measure) & (effects[["before", "after"]].max(axis=1) > 0)]
    rows = rows if condition is None else rows[rows["condition"] == condition]
    if rows.empty:
        return plotting.create_message_figure(f"{label} is zero or undefined in the targeted cells, before and after.")
    n_rows = len(rows)
    rows = rows.iloc[np.lexsort((-rows["difference"].abs(), rows["p_value"].isna()))[:MAX_ROWS]]
    template = "{type_a}" + " vs {type_b}" * (measure == PHC) + " ({condition})" * (effects["condition"].nunique() > 1)
    notes = [
        row.verdict + ("" if np.isnan(row.p_adjusted) else f" (adj. p = {row.p_adjusted:.2g})")
        for row in rows.itertuples()
    ]
    figure, axes = plotting.create_figure(7.0, 2.5)
    positions = draw_grouped_bars(
        axes, format_rows(rows, template), {state: rows[state] for state in ("before", "after")}, notes, label
    )
    low, high = ((rows["before"] + rows[end]).clip(0, 1) for end in ("random_low", "random_high"))
    axes.hlines(positions[-len(rows) :], low, high, color="black", linewidth=1)
    axes.set_title(format_title(layer))
    lines_caption = "Lines: where 95% of matched random gene sets end up. " * bool(low.notna().any())
    plotting.add_caption(figure, lines_caption + f"The {len(rows)} largest changes of {n_rows}." * (n_rows > len(rows)))
    return figure


def draw_grouped_bars(
    axes: Axes, names: list[str], values: dict[str, pd.Series], notes: list[str], label: str
) -> np.ndarray:
    """Draw a bar for each state in `values` under each name, and return the positions. `notes` label the last."""
    positions = plotting.draw_bars(
        axes,
        names * len(values),
        np.concatenate(list(values.values())),
        groups=np.repeat(list(values), len(names)),
        notes=[""] * (len(names) * (len(values) - 1)) + notes,
        label=label,
        colours=STATE_COLOURS,
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return positions


def format_rows(table: pd.DataFrame, template: str) -> list[str]:
    """Return `template` formatted with the columns of each row of `table`."""
    return [template.format(**row) for row in table.to_dict("records")]
