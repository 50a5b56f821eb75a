"""Map a column to point colours, with the palettes of the figures."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgba_array

from cellplasticity.contract.colours import SEQUENTIAL_COLOURMAP, assign_category_colours
from cellplasticity.contract.layer import to_column
from cellplasticity.plotting import DIVERGING
from cellplasticity.plotting.embedding import compute_robust_limits

# Darker than in the figures, so that cells without a value recede on napari's black canvas.
MISSING_COLOUR = "#3a3a3a"


@dataclass(frozen=True)
class PointColours:
    rgba: np.ndarray
    # Hex colours by legend label: a category, or a value on the colour scale.
    legend: dict[str, str]


def compute_point_colours(column: pd.Series) -> PointColours:
    values = to_column(column)
    if isinstance(values, pd.Categorical):
        legend = assign_category_colours(values.categories)
        return PointColours(to_rgba_array([*legend.values(), MISSING_COLOUR])[values.codes], legend)
    name = str(column.name)
    bias_match = re.fullmatch(r"cp(?:_.+)?_bias_(.+)_vs_(.+)", name)
    numbers = np.where(np.isfinite(values), values, np.nan)
    low, high = (0, 1) if bias_match or "_prob_" in name else compute_robust_limits(numbers[np.isfinite(numbers)], None)
    colormap = (DIVERGING if bias_match else colormaps[SEQUENTIAL_COLOURMAP]).with_extremes(bad=MISSING_COLOUR)
    numeric_stops = {f"{low + stop * (high - low):.3g}": stop for stop in np.linspace(0, 1, 5)}
    stops = {bias_match[2]: 0.0, "hybrid": 0.5, bias_match[1]: 1.0, "neither": np.nan} if bias_match else numeric_stops
    legend = {label: to_hex(colormap(stop)) for label, stop in stops.items()}
    return PointColours(colormap((numbers - low) / (high - low)), legend)
