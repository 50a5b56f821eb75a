"""Figures of the spatial layer."""

import numpy as np
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.spatial import SpatialInfo
from cellplasticity.contract.colours import FIXED_COLOURS
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plasticity.fates import encode_pair
from cellplasticity.plotting.embedding import compute_point_size
from cellplasticity.plotting.options import MAX_NAMES, resolve_names, validate_item_count

_MAX_PAIRS = 4
_TYPE_COLOURS, _OTHER_COLOUR = ("#56b4e9", "#e69f00"), "#e6e6e6"


def tissue(layer: Layer[SpatialInfo], data: Dataset, pairs: str = "") -> Figure:
    """A pair's two types, and its hybrids and mixed cells, in the section that has most of those."""
    pair_names = {f"{a}:{b}": (a, b) for a, b in layer.info["pairs"]}
    names = resolve_names(pairs, pair_names, "pair") if pairs else list(pair_names)[:_MAX_PAIRS]
    validate_item_count(len(names), MAX_NAMES, "pairs")
    cells, type_names = np.asarray(layer.array("cells")), list(layer.arrays["types"])
    xy, sections, types, pair_codes = cells[:, :2], cells[:, 2].astype(int), cells[:, 3], cells[:, 4:]
    verdicts = layer.table("pairs").set_index(["type_a", "type_b"]).sort_index(kind="stable")
    figure, panels = plotting.create_panels(len(names), size=(3.9, 4.1))
    for panel, name in zip(panels, names, strict=True):
        a, b = map(type_names.index, pair_names[name])
        is_selected = (pair_codes == encode_pair(a, b, len(type_names))).any(axis=1) & (types >= 0)
        in_section = sections == np.bincount(sections[is_selected]).argmax()
        size = compute_point_size(in_section.sum())
        plotting.draw_embedding_cells(panel, xy[in_section], colour=_OTHER_COLOUR, size=size)
        for code, colour in zip((a, b), _TYPE_COLOURS, strict=True):
            plotting.draw_embedding_cells(panel, xy[in_section & (types == code)], colour=colour, size=1.5 * size)
        plotting.draw_embedding_cells(
            panel, xy[in_section & is_selected], colour=FIXED_COLOURS["hybrid"], size=max(4 * size, 12)
        )
        rows = verdicts.loc[[pair_names[name]]]
        lines = rows["cells"].astype(str).str.capitalize() + ": " + rows["verdict"].astype(str)
        first_type, second_type = map(plotting.truncate_label, pair_names[name])
        panel.set_title("\n".join([f"{first_type} (blue) vs", f"{second_type} (orange)", *lines]))
    plotting.add_legend(panels[0], {"hybrid or mixed": FIXED_COLOURS["hybrid"], "other types": _OTHER_COLOUR})
    return figure
