"""Figures of a stemid layer."""

from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.raceid import drawing
from cellplasticity.analyses.raceid.stemid import StemidInfo
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding

_MAX_CLUSTERS = 30


def tree(layer: Layer, data: Dataset) -> Figure:
    """Clusters, joined where more cells lie towards one another than chance would put there. A link's score is high
    when cells cover its whole length. Links have no direction. Any grey cells were left out."""
    ranking, links = layer.table("scores"), layer.table("links").astype({"from": str, "to": str})
    links = links[links["linked"] & (links["from"] < links["to"])]
    top_cluster = plotting.truncate_label(ranking["cluster"][0])
    title = f"Top StemID score: cluster {top_cluster}" if ranking["score"][0] > 0 else ""
    figure, axes = plotting.create_figure(6.0, 4.8, title=title)
    nodes = drawing.draw_groups(axes, data, layer.column("cluster"), ranking["cluster"])
    drawing.draw_edges(axes, nodes, links[["from", "to"]], links["link_score"], "Link score")
    return figure


def scores(layer: Layer, data: Dataset) -> Figure:
    """Each cluster's number of links, its median entropy above the lowest, and their product, the StemID score."""
    table = layer.table("scores").head(_MAX_CLUSTERS)
    names = [f"{plotting.truncate_label(row.cluster, 28)} ({row.n_cells:,} cells)" for row in table.itertuples()]
    share_labels = [f"top in {share:.0%} of runs" if share >= 0.005 else "" for share in table["top_share"]]
    figure, panels = plotting.create_panels(3, size=(2.0, 1.8))
    plotting.draw_bars(panels[0], names, table["links"], label="Links")
    panels[0].locator_params(axis="x", integer=True)
    plotting.draw_bars(panels[1], [""] * len(table), table["delta_entropy"], label="Entropy above the lowest")
    plotting.draw_bars(panels[2], [""] * len(table), table["score"], label="StemID score", notes=share_labels)
    if len(table) < (n_clusters := len(layer.table("scores"))):
        plotting.add_caption(figure, f"The {len(table)} highest scores of {n_clusters}.")
    return figure


def entropy(layer: Layer, data: Dataset) -> Figure:
    """Each cell's transcriptome entropy, and the StemID score of its cluster. Any grey cells were left out, or are in a
    cluster that is too small for a score."""
    xy = get_or_compute_embedding(data)
    columns = [("Entropy", layer.column("entropy")), ("StemID score", layer.column("score"))]
    return plotting.build_embedding_figure(xy, columns)


def phc(layer: Layer, data: Dataset) -> Figure:
    """Phc, which comes from a classifier, beside StemID's link score, which is 0 without a significant link."""
    return drawing.build_phc_figure(layer, "link_score", "Link score")


def modules(layer: Layer[StemidInfo], data: Dataset) -> Figure:
    """Modules of genes whose expression rises and falls together along the branch."""
    cluster_positions = ", ".join(
        f"{plotting.truncate_label(name, 14)} at {index}" for index, name in enumerate(layer.info["branch"])
    )
    figure = drawing.build_module_figure(layer, "expression", "Position")
    plotting.add_caption(figure, f"The branch passes through cluster {cluster_positions}.")
    return figure


def saturation(layer: Layer[StemidInfo], data: Dataset) -> Figure:
    """Dispersion within clusters against their number. The chosen number is the first where it stops falling fast."""
    log_dispersion = layer.table("saturation").set_index("k")["log_dispersion"]
    n_clusters = layer.info["n_initial_clusters"]
    assert n_clusters is not None, "A layer with a saturation table was clustered."
    figure, axes = plotting.create_figure(4.2, 3.0)
    axes.plot(log_dispersion.index, log_dispersion, marker="o", markersize=3, linewidth=1)
    axes.axvline(n_clusters, color="grey", linestyle="--", linewidth=1, label=f"chosen: {n_clusters}")
    axes.set(xlabel="Number of clusters", ylabel="Log dispersion within clusters")
    axes.legend()
    return figure
