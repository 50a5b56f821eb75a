"""Plotting functions shared by all annotators. They use matplotlib's object API and never import pyplot."""

from cellplasticity.contract.colours import MISSING_COLOUR, SEQUENTIAL_COLOURMAP, TEXT_COLOUR, assign_category_colours
from cellplasticity.plotting.bars import draw_bars, draw_stacked_bars
from cellplasticity.plotting.embedding import (
    build_embedding_figure,
    create_embedding_panels,
    draw_embedding_arrows,
    draw_embedding_categories,
    draw_embedding_cells,
    draw_embedding_values,
)
from cellplasticity.plotting.heatmap import draw_heatmap
from cellplasticity.plotting.style import (
    DIVERGING,
    add_caption,
    add_colour_bar,
    add_legend,
    create_figure,
    create_message_figure,
    create_panels,
    truncate_label,
)

__all__ = [
    "DIVERGING",
    "MISSING_COLOUR",
    "SEQUENTIAL_COLOURMAP",
    "TEXT_COLOUR",
    "add_caption",
    "add_colour_bar",
    "add_legend",
    "assign_category_colours",
    "build_embedding_figure",
    "create_embedding_panels",
    "create_figure",
    "create_message_figure",
    "create_panels",
    "draw_bars",
    "draw_embedding_arrows",
    "draw_embedding_categories",
    "draw_embedding_cells",
    "draw_embedding_values",
    "draw_heatmap",
    "draw_stacked_bars",
    "truncate_label",
]
