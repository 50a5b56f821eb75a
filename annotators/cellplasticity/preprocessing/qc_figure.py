"""The quality control figure."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.dataset.dataset import PASSED, QUALITY_KEY
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.preprocessing.quality import EMPTY, VERDICTS

_COLOURS = dict(zip(VERDICTS, ("#0072b2", "#e69f00", "#d55e00", "#b0b0b0"), strict=True))
_MAX_SAMPLES, _MAX_POINTS = 24, 5_000


def plot_quality_checks(barcodes: pd.DataFrame) -> Figure:
    """Plot two panels per sample: counts by barcode rank, and mitochondrial share by number of genes."""
    samples = list(barcodes[barcodes["n_counts"] > 0].groupby("sample", observed=True, sort=False))
    plotted_samples = samples[:_MAX_SAMPLES]
    figure, panels = plotting.create_panels(
        2 * len(plotted_samples), columns=2 if len(plotted_samples) < 3 else 4, size=(3.2, 2.5)
    )
    for (name, sample_barcodes), rank_axes, cell_axes in zip(plotted_samples, panels[::2], panels[1::2], strict=True):
        sample_barcodes = sample_barcodes.sort_values("n_counts", ascending=False)
        ranks = np.unique(np.geomspace(1, len(sample_barcodes), _MAX_POINTS).astype(int))
        ranked_barcodes = sample_barcodes.iloc[ranks - 1]
        colours = _get_verdict_colours(ranked_barcodes)
        rank_axes.scatter(ranks, ranked_barcodes["n_counts"], 4, colours, lw=0, rasterized=True)
        rank_axes.set(xscale="log", yscale="log", xlabel="Barcodes, deepest first", ylabel="Counts")
        rank_axes.set_title(plotting.truncate_label(name))
        cell_barcodes = sample_barcodes[sample_barcodes[QUALITY_KEY] != EMPTY]
        plotted_cells = cell_barcodes.iloc[sample_rows(np.arange(len(cell_barcodes)), _MAX_POINTS)]
        percentages, colours = 100 * plotted_cells["mitochondrial_share"], _get_verdict_colours(plotted_cells)
        cell_axes.scatter(plotted_cells["n_genes"], percentages, 4, colours, lw=0, rasterized=True)
        cell_axes.set(xlabel="Genes", ylabel="Mitochondrial counts, %")
        cell_axes.set_title(f"{(cell_barcodes[QUALITY_KEY] == PASSED).sum():,} of {len(cell_barcodes):,} cells passed")
    plotting.add_legend(panels[0], _COLOURS)
    if len(plotted_samples) < len(samples):
        plotting.add_caption(figure, f"The first {len(plotted_samples)} of {len(samples)} samples are shown.")
    return figure


def _get_verdict_colours(barcodes: pd.DataFrame) -> list[str]:
    return [_COLOURS[verdict] for verdict in barcodes[QUALITY_KEY]]
