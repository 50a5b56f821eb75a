"""Figures that compare the calls with the labels and between conditions, and of attention to gene sets."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from cellplasticity import plotting
from cellplasticity.analyses.annotate.figures import selection
from cellplasticity.contract.colours import MISSING_COLOUR, TEXT_COLOUR
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plotting.options import parse_positive_integer, validate_item_count

_LINE_STYLES: tuple[LineStyleType, ...] = ("solid", "dashed", "dotted", "dashdot")


def ecdf(layer: Layer, data: Dataset, types: str = "", conditions: str = "") -> Figure:
    """How one type's probability is distributed in the cells of each label. Where a curve crosses the grey line,
    it gives the share of those cells with a probability of at most 0.5."""
    names = selection.select_types(layer, types, 12)
    groups = selection.select_conditions(layer, conditions, len(_LINE_STYLES))
    validate_item_count(len(groups), len(_LINE_STYLES), "conditions")
    table = layer.table("ecdf")
    table = table[table["type"].isin(names) & table["condition"].isin(groups)]
    colours = plotting.assign_category_colours(table["label"].unique()) | Annotation(layer).get_type_colours(data)
    columns = 3 if len(names) in (5, 6, 9) else 4
    figure, panels = plotting.create_panels(len(names), columns=columns, size=(2.1, 1.9) if names[1:] else (4.0, 3.2))
    drawn_labels, n_labels = set(), 4 if len(groups) <= 2 else 2
    for position, (axes, name) in enumerate(zip(panels, names, strict=True)):
        type_rows = table[table["type"] == name]
        # A lower mean ECDF means higher probabilities of this type.
        labels = type_rows.groupby("label", observed=True)["ecdf"].mean().nsmallest(n_labels).index
        curves = type_rows[type_rows["label"].isin(labels)].groupby(["label", "condition"], observed=True)
        for (label, group), curve in curves:
            points, line = (curve["probability"], curve["ecdf"]), _LINE_STYLES[groups.index(group)]
            axes.plot(*points, color=colours[label], linestyle=line, lw=1.3, clip_on=False, in_layout=False)
        drawn_labels |= set(labels)
        axes.axvline(0.5, color=MISSING_COLOUR, linewidth=0.8, zorder=0)
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        axes.set_xlabel(f"P({plotting.truncate_label(name, 26)})")
        axes.set_ylabel("" if position % columns else "Cumulative share")
    styles = [
        Line2D([], [], color=TEXT_COLOUR, linestyle=line, label=group)
        for group, line in zip(groups, _LINE_STYLES, strict=False)
    ]
    key = {label: colour for label, colour in colours.items() if label in drawn_labels}
    title = "Label" if Annotation(layer).label_key else "Predicted"
    plotting.add_legend(
        panels[0], key, title=title, extra_handles=styles if Annotation(layer).control is not None else ()
    )
    caption = f"Each panel has the {n_labels} labels with the highest probabilities." * (len(colours) > n_labels)
    plotting.add_caption(
        figure,
        caption + selection.describe_omitted_types(layer, names) + selection.describe_omitted_conditions(layer, groups),
    )
    return figure


def confusion(layer: Layer, data: Dataset, conditions: str = "") -> Figure:
    """For each label, the share of its cells that were predicted as each type. Rows add up to one."""
    table, groups = layer.table("confusion"), selection.select_conditions(layer, conditions, 6)
    predicted = [*Annotation(layer).types, UNKNOWN]
    present = dict.fromkeys(table["label"])
    labels = [name for name in predicted if name in present] + [name for name in present if name not in predicted]
    figure, panels = plotting.create_panels(len(groups), columns=2 if len(predicted) <= 30 else 1, size=(3.6, 2.8))
    for axes, group in zip(panels, groups, strict=True):
        fractions = table[table["condition"] == group].pivot(index="label", columns="predicted", values="fraction")
        # A label that is absent from this condition stays NaN, which is drawn grey.
        fractions = fractions.reindex(columns=predicted).fillna(0).reindex(labels)
        mesh = plotting.draw_heatmap(axes, fractions, limits=(0, 1), value_format=".2f", show_colour_bar=False)
        axes.set(xlabel="Predicted", ylabel="Label", title="" if Annotation(layer).control is None else group)
    plotting.add_colour_bar(panels, mesh, "Share of the label's cells")
    label_counts = table.groupby("condition", observed=True)["label"].nunique().reindex(groups, fill_value=0)
    caption = "A grey row has no cells in that condition." * bool((label_counts < len(labels)).any())
    plotting.add_caption(figure, caption + selection.describe_omitted_conditions(layer, groups))
    return figure


def proportions(layer: Layer, data: Dataset, types: str = "", conditions: str = "") -> Figure:
    """Each predicted type's share of the cells, with a 95% interval that covers the scatter of any samples."""
    groups, control = selection.select_conditions(layer, conditions), Annotation(layer).control
    table = layer.table("proportions").set_index(["type", "condition"])
    names = selection.select_types(layer, types, min(30, 60 // len(groups)))
    caption = selection.describe_omitted_types(layer, names)
    names += [UNKNOWN] * (not types and bool(table.loc[UNKNOWN, "n_cells"].any()))
    rows = table.loc[[(name, group) for name in names for group in groups]].reset_index()
    notes = [f"{count:,.0f}" for count in rows["n_cells"]]
    if control is not None:
        caption += f" Beside each bar are its cells and the log2 fold change from {control}."
        caption += " Adjusted p is given where it is below 0.05." * ("p_adjusted" in rows)
        notes = [
            note
            if row.condition == control or np.isnan(row.log2_fold_change)
            else f"{note} · {row.log2_fold_change:+.2f}"
            + (f", adj. p = {row.p_adjusted:.2g}" if getattr(row, "p_adjusted", 1) < SIGNIFICANCE_LEVEL else "")
            for note, row in zip(notes, rows.itertuples(), strict=True)
        ]
    figure, axes = plotting.create_figure(5.5, 1.6)
    plotting.draw_bars(
        axes,
        rows["type"],
        100 * rows["proportion"],
        low=100 * rows["ci_low"],
        high=100 * rows["ci_high"],
        groups=None if control is None else rows["condition"],
        colours=None if control is None else Annotation(layer).get_condition_colours(data),
        notes=notes,
        label="Share of cells (%)",
    )
    plotting.add_caption(figure, caption + selection.describe_omitted_conditions(layer, groups))
    return figure


def attention(layer: Layer, data: Dataset, types: str = "", top: str = "") -> Figure:
    """The gene sets that the classifier attends to most in each type, relative to the other types. Attention shows
    where the model looks, and is no test of a pathway's activity."""
    names = selection.select_types(layer, types, 30)
    table = layer.table("attention").pivot(index="token", columns="type", values="attention")
    excess = table.sub(table.mean(axis=1), axis=0)[names]
    tokens_per_type = parse_positive_integer(top, "top") if top else int(np.clip(30 // len(names), 1, 6))
    tokens = list(dict.fromkeys(token for name in names for token in excess[name].nlargest(tokens_per_type).index))
    ratios = np.log2(table.div(table.mean(axis=1), axis=0).loc[tokens, names].clip(lower=1 / 16))
    colour_limit = max(float(np.quantile(ratios.abs(), 0.98)), 0.05)
    figure, axes = plotting.create_figure(5.0, 2.5)
    plotting.draw_heatmap(
        axes, ratios, centre=0, limits=(-colour_limit, colour_limit), label="log2 (attention / mean of types)"
    )
    return figure
