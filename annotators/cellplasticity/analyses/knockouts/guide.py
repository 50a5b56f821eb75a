"""The phrases that the guides of `perturb` and `screen` share."""

from cellplasticity.contract.guide import format_cell_selection, format_count
from cellplasticity.contract.layer import Layer


def describe_targeted_cells(layer: Layer) -> str:
    """Return the cells whose counts were changed as a noun phrase, such as "200 cells (in stim)"."""
    selection, conditions, n_cells = layer.parameters["cells"], layer.parameters["condition"], layer.info["n_cells"]
    cells = format_count(n_cells, "cell") if selection is None else format_cell_selection(selection, n_cells)
    return f"{cells} (in {' or '.join(conditions)})" if conditions else cells
