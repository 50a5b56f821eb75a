"""Figures of the perturb layer."""

import numpy as np
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.knockouts.perturb.info import PerturbInfo
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.figures import (
    MAX_ROWS,
    STATE_COLOURS,
    composition,
    draw_grouped_bars,
    format_rows,
    format_title,
    phc,
)

__all__ = ["composition", "phc", "reversal", "shift"]


def reversal(layer: Layer[PerturbInfo], data: Dataset) -> Figure:
    """Phc in the control, and in the condition before and after the change, for the widest differences. The cells are
    rescored for this comparison, so the values can differ from those of the other figures."""
    table = layer.table("reversal")
    contrasts = set(format_rows(table, "{condition} against {control}"))
    table = table.loc[(table["phc_before"] - table["phc_control"]).abs().nlargest(MAX_ROWS // 2).index]
    names = format_rows(table, "{type_a} vs {type_b}" + " ({condition} against {control})" * (len(contrasts) > 1))
    notes = [
        f"{row.verdict}: {row.reversed:.0%} ({row.ci_low:.0%} to {row.ci_high:.0%})"
        if "reversed" in row.verdict and row.ci_low > 0
        else str(row.verdict)
        for row in table.itertuples()
    ]
    figure, axes = plotting.create_figure(7.0, 2.5)
    draw_grouped_bars(
        axes,
        names,
        {state: table[f"phc_{state}"] for state in STATE_COLOURS},
        notes,
        f"Phc, {min(contrasts)}" if len(contrasts) == 1 else "Phc",
    )
    axes.set_title(format_title(layer))
    return figure


def shift(layer: Layer[PerturbInfo], data: Dataset) -> Figure:
    """How far each cell's probabilities move, from 0 to 1, and the types that the model then predicts."""
    xy = get_or_compute_embedding(data)
    figure, (left, right) = plotting.create_panels(2, size=(4.0, 3.6), title=format_title(layer))
    shifts = layer.column("shift").to_numpy()
    limits = (0, max(float(np.nanquantile(shifts, 0.995)), 0.01))
    plotting.draw_embedding_values(left, xy, shifts, limits=limits)
    colours = Annotation(layer).get_type_colours(data)
    plotting.draw_embedding_categories(right, xy, layer.column("pred"), colours=colours)
    left.set_title("Shift")
    right.set_title("Predicted type afterwards")
    return figure
