# Made by `make stubs` from the annotators' declarations.

import os
from collections.abc import Iterable
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cellplasticity.api import Data
from cellplasticity.contract.layer import Layer

type _Path = str | os.PathLike[str]
type _Option = float | Iterable[str | float] | None

def available(source: Data | Layer) -> pd.DataFrame:
    """List the figures that can be drawn: one row for each layer and figure, with its title."""

def figure(
    source: Data | Layer,
    name: str,
    /,
    *,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
    **options: Any,
) -> Figure:
    """Draw the figure `name`. `layer` chooses among layers that have it; `save` is an .svg, .png or .pdf file."""

def arrows(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """Development, the simulated flow, and its randomised control. Pink opposes development; green follows it.

    Options: layer, save, dpi.
    """

def attention(
    source: Data | Layer,
    /,
    *,
    types: _Option = None,
    top: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """The gene sets that the classifier attends to most in each type, relative to the other types. Attention shows
    where the model looks, and is no test of a pathway's activity.

    Options: types, top, layer, save, dpi.
    """

def beeswarm(
    source: Data | Layer,
    /,
    *,
    contrast: _Option = None,
    gene: _Option = None,
    table: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Each point is a tested neighbourhood, in the row of its commonest cell type. Red and blue points rise and fall
    significantly, and grey points do not.

    It shows abundance, the share of hybrids, or one gene's fold change.

    Options: contrast, gene, table, layer, save, dpi.
    """

def between_conditions(
    source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200
) -> Figure:
    """The largest changes of activity between conditions, within each cell type. A dot marks a significant one.

    Options: layer, save, dpi.
    """

def bias(
    source: Data | Layer,
    /,
    *,
    pairs: _Option = None,
    conditions: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Fate bias between two types: red leans to the first and blue to the second. Hybrids lie between the inner ticks
    of the colour bar, around yellow. Grey cells are not on that transition.

    Options: pairs, conditions, layer, save, dpi.
    """

def by_group(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """The mean perturbation score of each lineage and cell type. Grey bars do not differ from the control.

    Options: layer, save, dpi.
    """

def by_type(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """The regulons most specific to each cell type, coloured by their mean activity there as a z-score.

    Options: layer, save, dpi.
    """

def comparison(
    source: Data | Layer,
    /,
    *,
    pairs: _Option = None,
    conditions: _Option = None,
    top: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """The change in Phc between conditions, with its 95% interval and verdict. Intervals are not adjusted for the
    number of comparisons; p-values are.

    Options: pairs, conditions, top, layer, save, dpi.
    """

def composition(
    source: Data | Layer,
    /,
    *,
    condition: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Predicted types of the targeted cells before and after.

    Options: condition, layer, save, dpi.
    """

def confusion(
    source: Data | Layer,
    /,
    *,
    conditions: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """For each label, the share of its cells that were predicted as each type. Rows add up to one.

    Options: conditions, layer, save, dpi.
    """

def density(
    source: Data | Layer,
    /,
    *,
    times: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """The model's density at every cell's state, one panel a time point, each relative to its own peak.

    Any time within the course can be drawn.

    Options: times, layer, save, dpi.
    """

def dots(
    source: Data | Layer,
    /,
    *,
    cell_type: _Option = None,
    genes_each: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Gene sets with adjusted p ≤ 0.05. Red sets rise and blue ones fall, and a larger dot has a smaller p-value.

    Options: cell_type, genes_each, layer, save, dpi.
    """

def drift(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """The direction of drift over collection time; then speed, growth and density, each at the cell's own time.

    Options: layer, save, dpi.
    """

def ecdf(
    source: Data | Layer,
    /,
    *,
    types: _Option = None,
    conditions: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """How one type's probability is distributed in the cells of each label. Where a curve crosses the grey line,
    it gives the share of those cells with a probability of at most 0.5.

    Options: types, conditions, layer, save, dpi.
    """

def enrichment(
    source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200
) -> Figure:
    """The gene sets that are over-represented among the variable genes of each group or module.

    Options: layer, save, dpi.
    """

def entropy(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """Each cell's transcriptome entropy, and the StemID score of its cluster. Any grey cells were left out, or are in a
    cluster that is too small for a score.

    Options: layer, save, dpi.
    """

def flux(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """The net number of cells that cross the busiest boundaries on which cells lie, in each interval.

    Options: layer, save, dpi.
    """

def genes(
    source: Data | Layer,
    /,
    *,
    contrast: _Option = None,
    genes: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Fold changes of single genes over the neighbourhoods. A large disc has a significant change, a small grey dot has
    none, and a cross was not tested.

    By default, the six genes with the strongest evidence are drawn.

    Options: contrast, genes, layer, save, dpi.
    """

def headings(
    source: Data | Layer,
    /,
    *,
    pairs: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Where a pair's hybrids, the black dots, are heading. Grey arrows show the direction of development. A coloured
    arrow leads from the hybrids to each type, and is as thick as their chance of reaching it.

    Options: pairs, layer, save, dpi.
    """

def hubs(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """How many targets the best-connected transcription factors have in each cluster's network.

    Options: layer, save, dpi.
    """

def hybrids(
    source: Data | Layer,
    /,
    *,
    conditions: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Cells torn between their two most probable types, coloured by that pair. The other cells are light grey.

    Options: conditions, layer, save, dpi.
    """

def labels(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """The name that each cell was given. Clusters whose evidence was doubtful are unknown.

    Options: layer, save, dpi.
    """

def manhattan(
    source: Data | Layer,
    /,
    *,
    cell_type: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Each tested gene's log2 fold change, by comparison. The significant genes that change most are named.

    Options: cell_type, layer, save, dpi.
    """

def modules(
    source: Data | Layer,
    /,
    *,
    contrast: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """The mean fold change of the largest gene modules over the neighbourhoods. Crosses were not tested.

    Options: contrast, layer, save, dpi.
    """

def neighbourhoods(
    source: Data | Layer,
    /,
    *,
    contrast: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Neighbourhoods on the map of the cells, sized by their cells. Lines join those that share many. A large disc has
    a significant change, and its colour gives the size of that change. A small grey dot has none, and a cross was not
    tested.

    Options: contrast, layer, save, dpi.
    """

def network(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """Variable transcription factors, joined where one's local variability predicts another's. The links are
    associations, with no direction of cause.

    Options: layer, save, dpi.
    """

def noise(
    source: Data | Layer,
    /,
    *,
    genes: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Each cell's mean local variability, and its chance of stepping into another group. Any grey cells were left out.

    If genes are chosen, the local variability of each instead.

    Options: genes, layer, save, dpi.
    """

def on_embedding(
    source: Data | Layer,
    /,
    *,
    regulons: _Option = None,
    gene_set: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Pseudotime, with a star at the root. If there are several fates, further panels give each cell's probability of
    reaching one, with a cross at its end.

    Options: regulons, gene_set, layer, save, dpi.
    """

def phc(
    source: Data | Layer,
    /,
    *,
    pairs: _Option = None,
    conditions: _Option = None,
    top: _Option = None,
    condition: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Phc, the share of hybrids among the cells on the transition between two types, with its 95% interval.
    Beside each bar are the hybrids and the cells on the transition.

    Options: pairs, conditions, top, condition, layer, save, dpi.
    """

def population(
    source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200
) -> Figure:
    """Population sizes, with the standard deviation of replicates, and the size that the model's growth gives.

    Options: layer, save, dpi.
    """

def probability(
    source: Data | Layer,
    /,
    *,
    types: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Each cell's probability of being of a type.

    Options: types, layer, save, dpi.
    """

def proportions(
    source: Data | Layer,
    /,
    *,
    types: _Option = None,
    conditions: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Each predicted type's share of the cells, with a 95% interval that covers the scatter of any samples.

    Options: types, conditions, layer, save, dpi.
    """

def ranking(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """The factors whose perturbation opposes development most, by the sum of negative scores over each lineage.

    Options: layer, save, dpi.
    """

def reference_map(
    source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200
) -> Figure:
    """The reference's cells, and the dataset's cells on the same map, each among its nearest reference cells of its
    predicted type. Unknown cells have no position on the map, and are drawn beside it.

    Options: layer, save, dpi.
    """

def reversal(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """Phc in the control, and in the condition before and after the change, for the widest differences. The cells are
    rescored for this comparison, so the values can differ from those of the other figures.

    Options: layer, save, dpi.
    """

def samples(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """Each sample's plasticity index with its 95% interval. The index is the mean ambiguity of the sample's cells,
    adjusted for their depth and types.

    Options: layer, save, dpi.
    """

def saturation(
    source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200
) -> Figure:
    """Dispersion within clusters against their number. The chosen number is the first where it stops falling fast.

    Options: layer, save, dpi.
    """

def scores(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """Each cluster's number of links, its median entropy above the lowest, and their product, the StemID score.

    Options: layer, save, dpi.
    """

def shift(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """How far each cell's probabilities move, from 0 to 1, and the types that the model then predicts.

    Options: layer, save, dpi.
    """

def tissue(
    source: Data | Layer,
    /,
    *,
    pairs: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """A pair's two types, and its hybrids and mixed cells, in the section that has most of those.

    Options: pairs, layer, save, dpi.
    """

def transition_scores(
    source: Data | Layer, /, *, top: _Option = None, layer: str | None = None, save: _Path | None = None, dpi: int = 200
) -> Figure:
    """Capybara's transition score, which grows with the hybrids that a type is part of.

    Options: top, layer, save, dpi.
    """

def transitions(
    source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200
) -> Figure:
    """Groups of cells, joined by the probability that one step on the pruned graph leads from one to the other.
    Transitions under 2% of the strongest are not drawn. Any grey cells are in no group.

    Options: layer, save, dpi.
    """

def transport(
    source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200
) -> Figure:
    """For the cells of each type (rows), the share of their descendants in each type at the next time point.

    Options: layer, save, dpi.
    """

def tree(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """Clusters, joined where more cells lie towards one another than chance would put there. A link's score is high
    when cells cover its whole length. Links have no direction. Any grey cells were left out.

    Options: layer, save, dpi.
    """

def trends(
    source: Data | Layer,
    /,
    *,
    features: _Option = None,
    added_genes: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Smoothed means along pseudotime, with pointwise 95% bands. All conditions share one pseudotime.

    `features` replaces the default trends, and `added_genes` are drawn before them. Both may name any gene.

    Options: features, added_genes, layer, save, dpi.
    """

def types(source: Data | Layer, /, *, layer: str | None = None, save: _Path | None = None, dpi: int = 200) -> Figure:
    """Each cell's most probable type. If the dataset has labels of its own, they are drawn beside it.

    Options: layer, save, dpi.
    """

def variable_genes(
    source: Data | Layer,
    /,
    *,
    genes: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """The local variability of each group's most variable genes, or of those chosen, over the gene's own mean.

    Options: genes, layer, save, dpi.
    """

def volcano(
    source: Data | Layer,
    /,
    *,
    cell_type: _Option = None,
    layer: str | None = None,
    save: _Path | None = None,
    dpi: int = 200,
) -> Figure:
    """Each tested gene's p-value against its log2 fold change, in the comparisons with most significant genes.

    Options: cell_type, layer, save, dpi.
    """
