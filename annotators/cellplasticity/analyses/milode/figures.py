"""Maps of the neighbourhoods. Each takes a `contrast` as "condition:control"; by default, the first."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy import sparse

from cellplasticity import plotting
from cellplasticity.analyses.milode import MilodeInfo
from cellplasticity.analyses.milode.columns import get_gene_changes
from cellplasticity.analyses.milode.correction import count_shared_cells
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding
from cellplasticity.errors import InputError, format_names
from cellplasticity.plotting.options import parse_gene_names

MAX_PANELS = 12
MAX_EDGES = 3000
MAX_TYPES = 60
# A neighbourhood whose most frequent type is below this fraction is labelled mixed, as in Milo.
MIN_TYPE_PURITY = 0.7
DIVERGING_COLOUR_MAP = "RdBu_r"


def neighbourhoods(layer: Layer[MilodeInfo], data: Dataset, contrast: str = "") -> Figure:
    """Neighbourhoods on the map of the cells, sized by their cells. Lines join those that share many. A large disc has
    a significant change, and its colour gives the size of that change. A small grey dot has none, and a cross was not
    tested."""
    contrast_index, title = _resolve_contrast(layer, contrast)
    graph = _NeighbourhoodGraph(layer, get_or_compute_embedding(data))
    max_fdr = layer.parameters["fdr"]
    table_names = [name for name in ("abundance", "expression", "hybrids") if name in layer.table_names]
    figure, panels = plotting.create_panels(len(table_names), size=(4.2, 3.6), title=title)
    for name, axes in zip(table_names, panels, strict=True):
        table = _select_contrast_rows(layer, name, contrast_index)
        if name == "expression":
            counts = table.n_de.to_numpy()
            graph.draw_values(axes, "Expression", counts, counts > 0, "differential genes", signed=False)
        elif name == "abundance":
            graph.draw_values(
                axes, "Abundance", table.log_fc.to_numpy(), table.fdr_nhoods.to_numpy() < max_fdr, "log₂ fold change"
            )
        else:
            change = 100 * table.difference.where(table.p_value.notna()).to_numpy()
            graph.draw_values(
                axes, "Hybrid share", change, table.fdr_nhoods.to_numpy() < max_fdr, "change, percentage points"
            )
    plotting.add_caption(figure, _describe_significance(layer))
    return figure


def beeswarm(
    layer: Layer[MilodeInfo], data: Dataset, contrast: str = "", gene: str = "", table: str = "abundance"
) -> Figure:
    """Each point is a tested neighbourhood, in the row of its commonest cell type. Red and blue points rise and fall
    significantly, and grey points do not.

    It shows abundance, the share of hybrids, or one gene's fold change.
    """
    contrast_index, title = _resolve_contrast(layer, contrast)
    if gene:
        name, values, fdr = get_gene_changes(layer, data, gene, contrast_index)
        label = f"log₂ fold change of {name}"
    elif table in ("abundance", "hybrids"):
        rows = _select_contrast_rows(layer, table, contrast_index)
        values, fdr = rows["log_fc" if table == "abundance" else "difference"].to_numpy(), rows.fdr_nhoods.to_numpy()
        label = "log₂ fold change in abundance" if table == "abundance" else "change in hybrid share"
    else:
        raise InputError(f"A beeswarm cannot show the table {table!r}. Choose 'abundance' or 'hybrids'.")
    nhoods, is_tested = layer.table("nhoods"), np.isfinite(fdr)
    if not is_tested.any():
        return plotting.create_message_figure("No neighbourhood could be tested.")
    types = nhoods.cell_type.astype(str).where(nhoods.type_share >= MIN_TYPE_PURITY, "mixed")
    points = pd.DataFrame({"type": types, "value": values, "is_significant": fdr < layer.parameters["fdr"]})[is_tested]
    points = points[points.type.isin(points.type.value_counts().index[:MAX_TYPES])]
    order = points.groupby("type").value.median().sort_values().index
    figure, axes = plotting.create_figure(6.0, 1.2 + 0.38 * len(order), title=title)
    heights = order.get_indexer(points.type) + _compute_swarm_offsets(points)
    colours = np.select([~points.is_significant, points.value > 0], ["#bdbdbd", "#b2182b"], "#2166ac")
    axes.axvline(0, color=plotting.TEXT_COLOUR, linewidth=0.7)
    axes.scatter(points.value, heights, c=colours, s=np.clip(4000 / len(points), 4, 26), linewidths=0)
    axes.set_yticks(range(len(order)), [plotting.truncate_label(name) for name in order])
    axes.set(xlabel=label, ylim=(len(order) - 0.4, -0.6))
    mixed_text = f" In the row “mixed”, no type has {MIN_TYPE_PURITY:.0%} of a neighbourhood's cells."
    plotting.add_caption(figure, _describe_significance(layer) + mixed_text * ("mixed" in order))
    return figure


def genes(layer: Layer[MilodeInfo], data: Dataset, contrast: str = "", genes: str = "") -> Figure:
    """Fold changes of single genes over the neighbourhoods. A large disc has a significant change, a small grey dot has
    none, and a cross was not tested.

    By default, the six genes with the strongest evidence are drawn.
    """
    contrast_index, title = _resolve_contrast(layer, contrast)
    names = parse_gene_names(genes, MAX_PANELS) or list(_select_contrast_rows(layer, "genes", contrast_index).gene[:6])
    if not names:
        return plotting.create_message_figure("No gene could be tested.")
    graph = _NeighbourhoodGraph(layer, get_or_compute_embedding(data))
    figure, panels = plotting.create_panels(len(names), title=title)
    for gene, axes in zip(names, panels, strict=True):
        name, log_fc, fdr = get_gene_changes(layer, data, gene, contrast_index)
        graph.draw_values(axes, name, log_fc, fdr < layer.parameters["fdr"], "log₂ fold change")
    plotting.add_caption(figure, _describe_significance(layer))
    return figure


def modules(layer: Layer[MilodeInfo], data: Dataset, contrast: str = "") -> Figure:
    """The mean fold change of the largest gene modules over the neighbourhoods. Crosses were not tested."""
    contrast_index, title = _resolve_contrast(layer, contrast)
    table = _select_contrast_rows(layer, "modules", contrast_index)[:MAX_PANELS]
    if table.empty:
        return plotting.create_message_figure("Too few genes change alike to form a module.")
    graph = _NeighbourhoodGraph(layer, get_or_compute_embedding(data))
    figure, panels = plotting.create_panels(len(table), title=title)
    for row, axes in zip(table.itertuples(), panels, strict=True):
        name = f"Module {row.module}, {row.n_genes} genes\n{', '.join(row.top_genes.split(', ')[:3])}"
        log_fc = layer.arrays[f"modules/{contrast_index}"][:, row.module - 1]
        graph.draw_values(axes, name, log_fc, np.isfinite(log_fc), "mean log₂ fold change")
    return figure


class _NeighbourhoodGraph:
    """The neighbourhoods as nodes at their index cells' coordinates, with edges for the largest overlaps."""

    def __init__(self, layer: Layer[MilodeInfo], cell_coordinates: np.ndarray) -> None:
        nhoods = layer.table("nhoods")
        self.cell_coordinates = cell_coordinates
        self.xy = cell_coordinates[nhoods.index_row]
        sizes = nhoods.n_cells.to_numpy()
        self.areas = np.clip(4000 / len(sizes), 5, 110) * (0.3 + 0.7 * sizes / sizes.max())
        edges = sparse.triu(count_shared_cells(layer.array("nhoods")), 1, format="coo")
        strength = edges.data / np.minimum(sizes[edges.row], sizes[edges.col])
        strongest = np.argsort(-strength)[: min((strength >= 0.1).sum(), MAX_EDGES)]
        self.segments = np.stack([self.xy[edges.row[strongest]], self.xy[edges.col[strongest]]], axis=1)

    def draw_values(
        self, axes: Axes, title: str, values: np.ndarray, is_coloured: np.ndarray, label: str, signed: bool = True
    ) -> None:
        """Colour the nodes in the mask `is_coloured` by `values`. The others are grey dots or, if NaN, crosses."""
        plotting.draw_embedding_cells(axes, self.cell_coordinates, colour="#e8e8e8")
        axes.add_collection(LineCollection(list(self.segments), colors="#9e9e9e", linewidths=0.4, zorder=1))
        is_tested = np.isfinite(values)
        colour_limit = float(np.abs(values[is_coloured]).max(initial=0)) or 1.0
        (x, y), areas, is_grey = self.xy.T, self.areas, is_tested & ~is_coloured
        axes.scatter(x[~is_tested], y[~is_tested], 0.5 * areas[~is_tested], marker="x", color="#555555", linewidths=0.8)
        axes.scatter(x[is_grey], y[is_grey], 0.2 * areas[is_grey], color="#8a8a8a", linewidths=0)
        rows = np.flatnonzero(is_coloured)[np.argsort(np.abs(values[is_coloured]))]
        discs = axes.scatter(x[rows], y[rows], areas[rows], values[rows], edgecolors="#555555", linewidths=0.4)
        discs.set(
            cmap=DIVERGING_COLOUR_MAP if signed else plotting.SEQUENTIAL_COLOURMAP,
            clim=(-colour_limit if signed else 0, colour_limit),
        )
        plotting.add_colour_bar(axes, discs, label)
        axes.set_title(title)


def _describe_significance(layer: Layer[MilodeInfo]) -> str:
    return f"Significant: a false discovery rate below {layer.parameters['fdr']:g}."


def _resolve_contrast(layer: Layer[MilodeInfo], text: str) -> tuple[int, str]:
    """Return the index and title of the contrast `text`, given as "condition:control", or of the first if empty."""
    names = [":".join(pair) for pair in layer.info["contrasts"]]
    if text and text not in names:
        raise InputError(f"There is no contrast {text!r}. There are {format_names(names)}.")
    contrast_index = names.index(text) if text else 0
    return contrast_index, " against ".join(layer.info["contrasts"][contrast_index])


def _select_contrast_rows(layer: Layer[MilodeInfo], name: str, contrast_index: int) -> pd.DataFrame:
    table, (condition, control) = layer.table(name), layer.info["contrasts"][contrast_index]
    return table[(table.condition == condition) & (table.control == control)]


def _compute_swarm_offsets(points: pd.DataFrame) -> np.ndarray:
    """Return vertical offsets that separate the points of one type with similar values."""
    groups = points.groupby(["type", pd.cut(points.value, 50, labels=False)]).value
    sizes = groups.transform("size")
    gaps = np.minimum(0.8 / sizes.groupby(points.type).transform("max"), 0.2)
    return ((groups.cumcount() - (sizes - 1) / 2) * gaps).to_numpy()
