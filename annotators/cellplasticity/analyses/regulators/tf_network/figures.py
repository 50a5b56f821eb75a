"""Figures of the tf_network layer."""

from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.regulators.tf_network import NetworkInfo
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset

_MAX_FACTORS = 30


def hubs(layer: Layer[NetworkInfo], data: Dataset) -> Figure:
    """How many targets the best-connected transcription factors have in each cluster's network."""
    table = layer.table("hubs").astype({"tf": str, "cluster": str})
    if table.empty:
        return plotting.create_message_figure("No edge was consistent enough to be kept.")
    counts = table.pivot(index="tf", columns="cluster", values="n_targets")
    counts = counts.reindex(columns=layer.info["clusters"]).fillna(0)
    figure, axes = plotting.create_figure(title="Targets in each cluster's network")
    plotting.draw_heatmap(axes, counts.loc[counts.sum(axis=1).nlargest(_MAX_FACTORS).index], label="Targets")
    return figure
