"""Gene-set scores by type and on the embedding."""

import pandas as pd
from matplotlib.figure import Figure

from cellplasticity import plotting
from cellplasticity.analyses.expression.scores import ScoresInfo
from cellplasticity.analyses.expression.scores.run import derive_column
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import get_or_compute_embedding

_MAX_ROWS = 30
_MAX_PANELS = 6


def by_type(layer: Layer[ScoresInfo], data: Dataset) -> Figure:
    """Each type's mean score. Of several gene sets, those that differ most between types are shown, each less its
    mean over the types."""
    means = _get_mean_scores(layer).head(_MAX_ROWS)
    figure, axes = plotting.create_figure(title=f"{layer.info['method']} by cell type")
    if means.shape[1] == 1:
        plotting.draw_bars(axes, means.index, means.iloc[:, 0], label="Mean score")
    elif len(means) == 1:
        plotting.draw_bars(axes, means.columns, means.iloc[0], label="Mean score")
    else:
        by_peak = means.iloc[means.fillna(-1).to_numpy().argmax(axis=1).argsort(kind="stable")]
        plotting.draw_heatmap(
            axes, by_peak.sub(by_peak.mean(axis=1), axis=0), label="Score less the set's mean", centre=0
        )
    return figure


def on_embedding(layer: Layer[ScoresInfo], data: Dataset, gene_set: str | None = None) -> Figure:
    """Each cell's score, for one gene set or for those that differ most between types."""
    xy = get_or_compute_embedding(data)
    names = [gene_set] if gene_set else list(_get_mean_scores(layer).index[:_MAX_PANELS])
    columns = [(name.replace("_", " "), derive_column(layer, data, "gene_set", name)) for name in names]
    return plotting.build_embedding_figure(xy, columns, label=layer.info["method"], size=(3.4, 3.0))


def _get_mean_scores(layer: Layer[ScoresInfo]) -> pd.DataFrame:
    """Return the sets × types mean scores, by descending range over types. The finding names the first set."""
    means = layer.table("scores").astype({"gene_set": str}).pivot(index="gene_set", columns="cell_type", values="mean")
    return means.loc[(means.max(axis=1) - means.min(axis=1)).sort_values(ascending=False, kind="stable").index]
