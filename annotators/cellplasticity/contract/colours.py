"""Palettes that readers with red-green colour blindness can distinguish. The viewer uses them, so no matplotlib."""

from collections.abc import Iterable
from functools import cache

import numpy as np

SEQUENTIAL_COLOURMAP = "viridis"
# The midpoint is yellow, not white, so that cells halfway between two fates stand out.
DIVERGING_STOPS = ("#1f4e9c", "#7fb2d9", "#f2dc5d", "#ea8a4b", "#a31f2b")
SEQUENTIAL_STOPS = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")
MISSING_COLOUR = "#d9d9d9"
TEXT_COLOUR = "#333333"

FIXED_COLOURS = dict.fromkeys(["hybrid", "mixed"], "#d81b60") | {"unknown": "#555555"}
FIXED_COLOURS |= dict.fromkeys(
    ["not hybrid", "not mixed", "singlet", "counted", "known", "unassigned", "other"], "#bdbdbd"
)
# Okabe and Ito's palette, then three of Paul Tol's muted colours.
_BASE_PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
    "#332288",
    "#882255",
    "#999933",
)
_MAX_COLOURS = 64
# Machado et al. 2009, on linear RGB: normal vision, protanopia, deuteranopia.
_VISION_MATRICES = np.array(
    [
        np.eye(3),
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    ]
)
_RGB_TO_LMS = np.array([[0.412, 0.536, 0.051], [0.212, 0.681, 0.107], [0.088, 0.282, 0.630]])
_LMS_TO_OKLAB = np.array([[0.210, 0.794, -0.004], [1.978, -2.429, 0.451], [0.026, 0.783, -0.809]])


def assign_category_colours(names: Iterable[object]) -> dict[str, str]:
    """Return a colour for each name, in input order. The assignment depends only on the set of names."""
    unique_names = list(dict.fromkeys(map(str, names)))
    palette_names = sorted(name for name in unique_names if name not in FIXED_COLOURS)
    palette = _BASE_PALETTE if len(palette_names) <= len(_BASE_PALETTE) else _build_extended_palette()
    colours = FIXED_COLOURS | {name: palette[rank % len(palette)] for rank, name in enumerate(palette_names)}
    return {name: colours[name] for name in unique_names}


def _to_perceived_oklab(rgb: np.ndarray) -> np.ndarray:
    """Convert RGB colours to Oklab under each of `_VISION_MATRICES`. The shape is (visions, colours, 3)."""
    linear = np.clip(rgb**2.2 @ _VISION_MATRICES.transpose(0, 2, 1), 0, 1)
    return np.cbrt(linear @ _RGB_TO_LMS.T) @ _LMS_TO_OKLAB.T


@cache
def _build_extended_palette() -> tuple[str, ...]:
    """Extend `_BASE_PALETTE` greedily, maximising the minimum Oklab distance over all colours and vision types."""
    steps = np.linspace(0.05, 0.95, 10)
    candidates = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3)
    lightness = _to_perceived_oklab(candidates)[0, :, 0]
    candidates = candidates[(lightness > 0.3) & (lightness < 0.88) & (np.ptp(candidates, axis=1) > 0.25)]
    candidate_oklab = _to_perceived_oklab(candidates)

    def compute_distances(colour: str) -> np.ndarray:
        rgb = np.array([list(bytes.fromhex(colour[1:]))]) / 255
        return np.linalg.norm(candidate_oklab - _to_perceived_oklab(rgb), axis=2).min(axis=0)

    min_distances = np.min(
        [compute_distances(colour) for colour in (*_BASE_PALETTE, MISSING_COLOUR, *FIXED_COLOURS.values())], axis=0
    )
    palette = list(_BASE_PALETTE)
    while len(palette) < _MAX_COLOURS:
        palette.append("#" + np.round(255 * candidates[min_distances.argmax()]).astype(np.uint8).tobytes().hex())
        min_distances = np.minimum(min_distances, compute_distances(palette[-1]))
    return tuple(palette)
