# Made by `make stubs` from the annotators' declarations.

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import pandas as pd

from cellplasticity import pl as pl
from cellplasticity.api import Data
from cellplasticity.api import compare_labels as compare_labels
from cellplasticity.api import confirm_terms as confirm_terms
from cellplasticity.api import get_column as get_column
from cellplasticity.api import get_layer as get_layer
from cellplasticity.api import get_terms as get_terms
from cellplasticity.api import layers as layers
from cellplasticity.api import rerun as rerun
from cellplasticity.contract import Progress
from cellplasticity.contract.layer import Layer as Layer
from cellplasticity.engine.workspace import Workspace as Workspace
from cellplasticity.errors import InputError as InputError
from cellplasticity.errors import PlasticityWarning as PlasticityWarning
from cellplasticity.models.loading import load_model as load_model
from cellplasticity.models.model import Model as Model
from cellplasticity.preprocessing.prepare import prepare as prepare

__version__: str
type _Path = str | os.PathLike[str]
type _Level = str | float
type _Genes = Iterable[str]
type _Names = _Level | Iterable[_Level]
type _Pairs = Iterable[_Names]
type _Cells = Iterable[str] | Iterable[int] | Mapping[str, _Names]
type _Table = _Path | Mapping[Any, Any] | pd.DataFrame | pd.Series

def fit(
    adata: Data,
    label_key: str | Sequence[str] | None = None,
    *,
    broad_keys: _Names | None = None,
    classifier: Literal["default", "tosica", "capybara"] = "default",
    gene_sets: _Table | None = None,
    condition_key: _Names | None = None,
    control: _Names | None = None,
    sample_key: str | None = None,
    donor_key: str | None = None,
    n_folds: int | None = None,
    in_sample: bool = False,
    seed: int = 0,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Model:
    """Train a model on a labelled dataset, to save or to pass to `annotate` as `reference`. Nothing is written.

    It accepts the parameters of `annotate` that affect training.
    """

def annotate(
    adata: Data,
    label_key: str | Sequence[str] | None = None,
    *,
    condition_key: _Names | None = None,
    control: _Names | None = None,
    contrasts: _Pairs | None = None,
    sample_key: str | None = None,
    donor_key: str | None = None,
    covariates: _Names | None = None,
    trend_key: str | None = None,
    broad_keys: _Names | None = None,
    reference: Data | Model | None = None,
    adapt: bool = True,
    abundances: Literal["auto", "equal", "reference"] = "auto",
    doublets: Literal["drop", "keep"] = "drop",
    spillover: Literal["drop", "keep"] = "drop",
    section_key: str | None = None,
    probabilities: str | None = None,
    types: _Names | None = None,
    classifier: Literal["default", "tosica", "capybara"] = "default",
    gene_sets: _Table | None = None,
    pairs: _Pairs | None = None,
    hybrid_low: float = 0.4,
    hybrid_high: float = 0.6,
    transition: float = 0.5,
    bias_scaling: Literal["ratio", "authors"] = "ratio",
    in_sample: bool = False,
    cross_species: bool = False,
    n_folds: int | None = None,
    seed: int = 0,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Give each cell type probabilities, its fate bias and a hybrid flag, and each pair of types its Phc.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    label_key
        The obs column of cell types, in the reference if there is one. Found by default.
    condition_key
        The obs column of conditions, or two to test their interaction. Later analyses take annotate's.
    control
        The condition that the others are compared with. With two columns, one level of each.
    contrasts
        Comparisons as condition:control. By default, each condition against the control.
    sample_key
        The obs column of biological replicates, or none. By default annotate's, or an evident one.
    donor_key
        The obs column that pairs samples across conditions.
    covariates
        obs columns to adjust for, or none. Numbers are slopes, and text is a factor.
    trend_key
        A numeric obs column, such as age or dose, whose slope is tested.
    broad_keys
        obs columns of coarser types. label_key may also be a list, from the coarsest to the finest.
    reference
        A saved model or a labelled dataset to learn from, in place of this dataset's labels.
    adapt
        Find novel groups, and remove an outside reference's platform effect. Off scores each cell alone.
    abundances
        Whether common types are favoured. By default only in the dataset that was trained on.
    doublets
        Whether likely doublets are left out of Phc.
    spillover
        Whether cells that are mixed by a neighbour's RNA, in tissue, are left out of Phc.
    section_key
        The obs column of tissue sections, or none. By default, any named like a section or sample.
    probabilities
        An obsm key whose probabilities to use, with no model.
    types
        The names of those probabilities' columns, if they have none.
    classifier
        The kind of model to train.
    gene_sets
        Sets that explain the calls: a GMT file or a library. By default, learned modules.
    pairs
        The pairs of types to report, as A:B. By default, all.
    hybrid_low
        The lowest bias of a hybrid.
    hybrid_high
        The highest bias of a hybrid.
    transition
        A cell is on a transition when pA + pB exceeds this.
    bias_scaling
        ratio is pA / (pA + pB). authors is the scaling of Wen et al.'s script.
    in_sample
        Score cells with a model that was trained on them, as Wen et al. do. It biases Phc.
    cross_species
        Accept a reference from another species.
    n_folds
        The most models that each leave some samples out. By default, 5 to 20.
    seed
        Seeds TOSICA and Capybara. The default classifier needs none.
    device
        Where TOSICA runs. By default, on a GPU if PyTorch can use one.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: pred, runner_up, confidence, entropy, fit, unknown_reason, novel_group, hybrid, hybrid_pair,
    hybrid_chance, mixture, mixture_type, mixed, doublet, doublet_score, spillover_score, in_phc, fold, and prob_,
    bias_ and hybrid_ of types and pairs. In obsm: probabilities and, from a reference, reference_embedding.
    Tables: phc, phc_ranges, phc_samples, samples, overall, comparison, shared_programme, absent_types,
    proportions, conditions, confusion, ecdf, doublets, novel_groups, attention, driver_genes, driver_gene_sets.

    Examples
    --------
    >>> layer = cp.annotate(adata, label_key="cell_type", condition_key="condition", control="ctrl")
    """

def curate(
    adata: Data,
    labels: _Table | None,
    *,
    column: str | None = None,
    label_key: str | None = None,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Store curated labels, over the original ones, as a column that annotate can be refitted from.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    labels
        An annotation file as the viewer saves it: cell names, then columns of labels.
    column
        The file's column to take, if it has several.
    label_key
        The column that labels the cells which are still unassigned. Found by default.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: the labels, and reviewed. Table: relabelled.

    Examples
    --------
    >>> layer = cp.curate(adata, labels="labels.csv")
    """

def de(
    adata: Data,
    condition_key: _Names | None = None,
    *,
    control: _Names | None = None,
    contrasts: _Pairs | None = None,
    sample_key: str | None = None,
    donor_key: str | None = None,
    covariates: _Names | None = None,
    trend_key: str | None = None,
    label_key: str | None = None,
    cells: _Cells | None = None,
    hybrids: bool = False,
    pairs: _Pairs | None = None,
    baseline: str | None = None,
    min_cells: int = 10,
    seed: int = 0,
    method: Literal["auto", "pseudobulk", "wilcoxon"] = "auto",
    min_share: float = 0.1,
    min_log_fc: float = 0.25,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Find the genes that differ between conditions in each cell type, or between hybrids and their parents.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    condition_key
        The obs column of conditions, or two to test their interaction. Later analyses take annotate's.
    control
        The condition that the others are compared with. With two columns, one level of each.
    contrasts
        Comparisons as condition:control. By default, each condition against the control.
    sample_key
        The obs column of biological replicates, or none. By default annotate's, or an evident one.
    donor_key
        The obs column that pairs samples across conditions.
    covariates
        obs columns to adjust for, or none. Numbers are slopes, and text is a factor.
    trend_key
        A numeric obs column, such as age or dose, whose slope is tested.
    label_key
        The column of cell types, or none to compare all cells together. By default, annotate's.
    cells
        The cells that take part. By default, all.
    hybrids
        Compare each pair's hybrids with its two parent types, in place of conditions.
    pairs
        With hybrids: the pairs, as A:B. By default, the baseline's.
    baseline
        With hybrids: the `annotate` layer. By default, the dataset's own.
    min_cells
        The fewest cells on each side, and in a pseudobulk sample.
    seed
        With hybrids: seeds the choice of matching cells.
    method
        By default, pseudobulk where there are replicates and Wilcoxon otherwise.
    min_share
        Wilcoxon: test genes detected in this share of either side.
    min_log_fc
        The least log2 fold change of a significant gene, if above 0.5. Wilcoxon tests no gene below it.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Tables: de, top_genes, comparisons, ranking, hybrid_genes.

    Examples
    --------
    >>> layer = cp.de(adata, condition_key="condition", control="ctrl", sample_key="sample")
    """

def dynamics(
    adata: Data,
    time_key: str | None = None,
    *,
    population: _Table | None = None,
    outliers: _Names | None = None,
    use_rep: str | None = None,
    pca_key: str | None = None,
    n_dimensions: int | None = None,
    fields: Literal["constant", "state", "state_time"] = "state_time",
    root: _Level | None = None,
    pseudotime_key: str | None = None,
    transitions_key: str | None = None,
    leave_out: _Names | None = None,
    held_out: float = 0.1,
    label_key: str | None = None,
    lineage: _Cells | None = None,
    hybrids: bool | None = None,
    baseline: str | None = None,
    n_steps: int = 600,
    seed: int = 0,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Fit growth, drift and diffusion to a time course, and the flow between cell types (pseudodynamics+).

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    time_key
        The column of collection times, as numbers or as in 'day 3'. Found by default.
    population
        A table of population sizes by time. By default uns['pop'], or else the captured cells.
    outliers
        Times whose measured size is replaced by interpolation.
    use_rep
        An obsm key to use as the state, in its own units. By default, a scaled diffusion map.
    pca_key
        The obsm key, best a batch-corrected PCA, under the diffusion map. By default, 30 new PCs.
    n_dimensions
        Dimensions of the state: by default 10, or those of `use_rep` up to 50.
    fields
        What growth, drift and diffusion may depend on.
    root
        A cell or a cell type from which pseudotime hints at direction.
    pseudotime_key
        A column of pseudotime that hints at direction.
    transitions_key
        An obsp key: a transition matrix that hints at direction.
    leave_out
        Times kept out of the fit, to see how well they are predicted.
    held_out
        The share of cells for validation, and as many for testing.
    label_key
        The cell types that transport runs between. By default, annotate's.
    lineage
        The cells in which drift genes are sought. By default, all.
    hybrids
        Give Phc over time. By default, if `annotate` has run.
    baseline
        The `annotate` layer whose hybrids are followed.
    n_steps
        Steps of training.
    seed
        Seeds the split, the networks and the particles.
    device
        Where PyTorch runs. By default, on a GPU if it can use one.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: growth, speed, density, divergence, time, pseudotime, split and, with constant fields, diffusion; in
    obsm, drift. Tables: population, fit, fields, transport, flux, composition, drift_genes, phc.

    Examples
    --------
    >>> layer = cp.dynamics(adata, time_key="day", n_steps=100)
    """

def embedding(
    adata: Data,
    use_rep: str | None = None,
    *,
    seed: int = 0,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Lay the cells out in two dimensions by t-SNE, for a dataset that has no embedding.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    use_rep
        The obsm key to lay out. By default, principal components.
    seed
        Seeds the layout.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Two coordinates for each cell, in obsm.

    Examples
    --------
    >>> layer = cp.embedding(adata)
    """

def gsea(
    adata: Data,
    condition_key: _Names | None = None,
    *,
    control: _Names | None = None,
    contrasts: _Pairs | None = None,
    sample_key: str | None = None,
    donor_key: str | None = None,
    covariates: _Names | None = None,
    trend_key: str | None = None,
    label_key: str | None = None,
    cells: _Cells | None = None,
    hybrids: bool = False,
    pairs: _Pairs | None = None,
    baseline: str | None = None,
    min_cells: int = 25,
    seed: int = 0,
    gene_sets: _Table | None = "hallmark",
    min_genes: int = 5,
    max_genes: int = 500,
    permutations: int = 10000,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Find the gene sets that rise or fall between conditions in each cell type, or in hybrids.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    condition_key
        The obs column of conditions, or two to test their interaction. Later analyses take annotate's.
    control
        The condition that the others are compared with. With two columns, one level of each.
    contrasts
        Comparisons as condition:control. By default, each condition against the control.
    sample_key
        The obs column of biological replicates, or none. By default annotate's, or an evident one.
    donor_key
        The obs column that pairs samples across conditions.
    covariates
        obs columns to adjust for, or none. Numbers are slopes, and text is a factor.
    trend_key
        A numeric obs column, such as age or dose, whose slope is tested.
    label_key
        The column of cell types, or none to compare all cells together. By default, annotate's.
    cells
        The cells that take part. By default, all.
    hybrids
        Compare each pair's hybrids with its two parent types, in place of conditions.
    pairs
        With hybrids: the pairs, as A:B. By default, the baseline's.
    baseline
        With hybrids: the `annotate` layer. By default, the dataset's own.
    min_cells
        The fewest cells on each side of a comparison.
    seed
        Seeds the permutations and, with hybrids, the matching cells.
    gene_sets
        A GMT file, or a library's name: hallmark, reactome or gobp.
    min_genes
        Skip sets with fewer genes in the data.
    max_genes
        Skip sets with more genes in the data.
    permutations
        How many random sets make each null.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Tables: gsea, comparisons.

    Examples
    --------
    >>> layer = cp.gsea(adata, condition_key="condition", control="ctrl", gene_sets="sets.gmt")
    """

def label(
    adata: Data,
    model: _Table | None = None,
    *,
    markers: _Table | None = None,
    marker_columns: list[str] | None = None,
    names: dict[_Level, _Level] | None = None,
    labels: _Table | None = None,
    cluster_key: str | None = None,
    vote: bool = True,
    annotate: bool = True,
    cross_species: bool = False,
    seed: int = 0,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Name the cells, from a CellTypist model, a table of markers or your own names for clusters.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    model
        A CellTypist model: its file, or its name in CellTypist's catalogue, as Immune_All_Low.
    markers
        A table of types and their marker genes.
    marker_columns
        The columns of `markers`, as cell_type=HEADING. Also gene, log_fc and p_adjusted.
    names
        Your own name for each cluster, as 1=T cell; 2=B cell. Clusters of one name are merged.
    labels
        Your own name for each cell: a table of cell names and one column. A rerun may set this.
    cluster_key
        The clusters to name. By default the dataset's, or new ones.
    vote
        Name whole clusters. Without it, each cell gets CellTypist's own call.
    annotate
        Go on to learn the types from these labels, which gives Phc.
    cross_species
        Allow a model of another species, matching genes by name.
    seed
        Seeds the clustering.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: the labels, cluster, and from a model call, score and probability. Table: evidence.

    Examples
    --------
    >>> layer = cp.label(adata, markers={"HSC": ["Gene1", "Gene2"], "Ery": ["Gata1"], "Neu": ["Spi1"]})
    """

def markers(
    adata: Data,
    label_key: str | None = None,
    *,
    n_genes: int = 50,
    seed: int = 0,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Find the genes that mark each cluster or type, against all other cells.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    label_key
        The types to describe, or none for clusters. By default the labels, or else new clusters.
    n_genes
        The most markers to keep for each.
    seed
        Seeds the clustering, and the cells that are ranked in a large dataset.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Column: cluster, if the dataset has no labels. Tables: markers, groups, dots.

    Examples
    --------
    >>> layer = cp.markers(adata, label_key="cell_type")
    """

def milode(
    adata: Data,
    condition_key: _Names | None = None,
    *,
    control: _Names | None = None,
    contrasts: _Pairs | None = None,
    sample_key: str | None = None,
    donor_key: str | None = None,
    covariates: _Names | None = None,
    trend_key: str | None = None,
    use_rep: str | None = None,
    label_key: str | None = None,
    k: int = 25,
    order: int = 2,
    proportion: float = 0.2,
    set_cover: bool = True,
    nhoods_key: str | None = None,
    expression: bool = True,
    min_cells: int = 3,
    min_count: float = 3,
    min_auc: float | None = None,
    fdr: float = 0.1,
    abundance_weights: Literal["distance", "overlap"] = "distance",
    module_similarity: float = 0.6,
    hybrids: bool | None = None,
    baseline: str | None = None,
    published_test: bool = False,
    seed: int = 0,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Find where conditions differ in expression, abundance and hybrid share (miloDE and Milo).

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    condition_key
        The obs column of conditions, or two to test their interaction. Later analyses take annotate's.
    control
        The condition that the others are compared with. With two columns, one level of each.
    contrasts
        Comparisons as condition:control. By default, each condition against the control.
    sample_key
        The obs column of biological replicates, or none. By default annotate's, or an evident one.
    donor_key
        The obs column that pairs samples across conditions.
    covariates
        obs columns to adjust for, or none. Numbers are slopes, and text is a factor.
    trend_key
        A numeric obs column, such as age or dose, whose slope is tested.
    use_rep
        An obsm key. By default a batch-corrected one, or 30 PCs aligned over samples.
    label_key
        Cell types, which only name neighbourhoods. By default, annotate's.
    k
        Neighbours of each cell. More gives larger and fewer neighbourhoods.
    order
        A neighbourhood is all cells within this many edges of one cell.
    proportion
        The share of cells drawn to propose neighbourhoods.
    set_cover
        Keep only as many neighbourhoods as it takes to cover the cells.
    nhoods_key
        An obsm key with your own cells × neighbourhoods matrix of 0 and 1, used in place of ours.
    expression
        Test genes. Without it, only abundance and hybrids are tested.
    min_cells
        A sample with fewer cells in a neighbourhood is left out there.
    min_count
        A gene is tested where one sample has this count at median depth.
    min_auc
        Test genes only where a classifier tells the conditions apart with this AUC.
    fdr
        The false discovery rate at which genes are counted.
    abundance_weights
        Milo's weights for its spatial FDR: by k-th neighbour distance, or by graph overlap.
    module_similarity
        How alike the patterns within a gene module are.
    hybrids
        Test the share of hybrid cells. By default, if `annotate` has run.
    baseline
        The `annotate` layer whose hybrids are tested.
    published_test
        Test as miloDE does, on plain PCs by default. It finds genes where nothing differs.
    seed
        Seeds the draw of cells.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: abundance, hybrid_change, n_de, n_specific. Tables: abundance, hybrids, expression, de, genes,
    modules, nhoods.

    Examples
    --------
    >>> layer = cp.milode(adata, condition_key="condition", control="ctrl", sample_key="sample")
    """

def ontology(
    adata: Data,
    label_key: str | None = None,
    *,
    tissue: str | None = None,
    source: _Table | None = None,
    terms: dict[_Level, _Level] | None = None,
    n_terms: int = 5,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Suggest Cell Ontology terms for each label, from its words and abbreviations and the tissue.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    label_key
        The labels to find terms for. By default, the cell types.
    tissue
        The organ or tissue, such as lung.
    source
        An OBO file. By default the Cell Ontology, which is downloaded once.
    terms
        Each label's confirmed term, as B=CL:0000236; T=CL:0000084. By default, the file's own ids.
    n_terms
        The most terms to suggest for each label.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Table: terms. From confirmed terms, the columns level_1 (coarsest) and so on, and the table levels.

    Examples
    --------
    >>> layer = cp.ontology(adata, label_key="cell_type", tissue="bone marrow")
    """

def perturb(
    adata: Data,
    genes: _Genes | None = None,
    *,
    gene_sets: _Table | None = None,
    scale: float = 0.0,
    cells: _Cells | None = None,
    condition: _Names | None = None,
    baseline: str | None = None,
    label_key: str | None = None,
    seed: int = 0,
    gene_set: _Names | None = None,
    signature: _Table | None = None,
    signature_columns: list[str] | None = None,
    remove_signature: bool = False,
    contrast: _Pairs | None = None,
    random_sets: int | None = None,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Predict how a knockout, or a measured response, moves each cell's probabilities and Phc.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    genes
        The genes to perturb, by symbol or Ensembl id.
    gene_sets
        A GMT file, or a library's name: hallmark, reactome or gobp.
    scale
        What the genes' counts are multiplied by: 0 knocks out, 0.5 halves, 2 doubles.
    cells
        The cells to perturb. By default, all.
    condition
        Perturb only the cells of these conditions of the baseline.
    baseline
        The `annotate` layer to build on. By default, the dataset's own.
    label_key
        The cell types, when the baseline has yet to be computed.
    seed
        Seeds the random gene sets.
    gene_set
        Sets of `gene_sets` to perturb, together with any genes.
    signature
        A measured response to apply in place of genes: a `de` layer, or a table of log2 fold changes.
    signature_columns
        The signature's columns, as gene=HEADING. Also log_fc, p_adjusted, cell_type and condition.
    remove_signature
        Take the signature out of the cells, instead of applying it.
    contrast
        Which of the signature's comparisons, as condition:control.
    random_sets
        How many matched random gene sets to test effects against; 0 for none. By default, 199 to 999.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: annotate's, and shift. Tables: phc, composition, effects, reversal, genes.

    Examples
    --------
    >>> layer = cp.perturb(adata, genes=["Gata1"], name="ko")
    """

def perturb_tf(
    adata: Data,
    genes: _Genes | None = None,
    *,
    tfs: _Path | Iterable[str] | None = None,
    prior: _Table | None = None,
    label_key: str | None = None,
    root: _Level | None = None,
    fates: _Names | None = None,
    scale: float = 0.0,
    classify: bool = True,
    network: str | None = None,
    pseudotime: str | None = None,
    baseline: str | None = None,
    seed: int = 0,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Predict where cells move, and how Phc changes, without a transcription factor; or rank all (CellOracle).

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    genes
        The factors to perturb together. Without any, all are ranked.
    tfs
        The transcription factors: a file, their symbols, or scenic. By default, the prior's.
    prior
        Known targets: a table of tf and target, a GMT file, or collectri, dorothea, trrust or gtrd.
    label_key
        The column of cell types. By default, annotate's.
    root
        Where development starts: a cell's name, or a cell type.
    fates
        The cell types in which it ends. By default, pseudotime's.
    scale
        What the factors' counts are multiplied by: 0 knocks out, 0.5 halves, 2 doubles.
    classify
        Score the propagated expression, which gives Phc before and after.
    network
        The `tf_network` layer to build on. By default, one that agrees.
    pseudotime
        The pseudotime layer to build on. By default, one that agrees.
    baseline
        The `annotate` layer to build on. By default, the dataset's own.
    seed
        Seeds the randomised control.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: score, and perturb's. Tables: grid, scores, fates, genes, phc, composition, effects; or ranking.

    Examples
    --------
    >>> layer = cp.perturb_tf(adata, genes=["Gata1"], root="HSC", tfs=["Gata1", "Spi1"])
    """

def pseudotime(
    adata: Data,
    root: _Level | None = None,
    *,
    condition_key: _Names | None = None,
    control: _Names | None = None,
    contrasts: _Pairs | None = None,
    sample_key: str | None = None,
    donor_key: str | None = None,
    covariates: _Names | None = None,
    trend_key: str | None = None,
    label_key: str | None = None,
    fates: _Names | None = None,
    terminals: _Names | None = None,
    direction: Literal["auto", "time", "velocity", "pseudotime"] = "auto",
    time_key: str | None = None,
    velocity_key: str | None = None,
    lineages: list[_Names] | None = None,
    genes: _Genes | None = None,
    gene_sets: _Table | None = None,
    gene_set: _Names | None = None,
    regulons: _Names | None = None,
    hybrids: bool | None = None,
    baseline: str | None = None,
    use_rep: str | None = None,
    n_neighbours: int = 30,
    n_components: int | None = None,
    n_waypoints: int = 500,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Order cells from a root, give their fates and where hybrids are heading, and draw trends per condition.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    root
        Where development starts: a cell's name, or a cell type.
    condition_key
        The obs column of conditions, or two to test their interaction. Later analyses take annotate's.
    control
        The condition that the others are compared with. With two columns, one level of each.
    contrasts
        Comparisons as condition:control. By default, each condition against the control.
    sample_key
        The obs column of biological replicates, or none. By default annotate's, or an evident one.
    donor_key
        The obs column that pairs samples across conditions.
    covariates
        obs columns to adjust for, or none. Numbers are slopes, and text is a factor.
    trend_key
        A numeric obs column, such as age or dose, whose slope is tested.
    label_key
        The column of cell types. By default, the annotation's.
    fates
        The cell types in which it ends. Found by default.
    terminals
        Further ends, as single cells' names or as types.
    direction
        What says which way cells go. By default, time points if there are any, else pseudotime.
    time_key
        The column of real time points. Found by default.
    velocity_key
        The layer or obsm key of RNA velocity that was already computed. Giving it selects velocity.
    lineages
        Lineages as cell types, as in 'HSC, GMP; HSC, MEP'. By default, one leads to each fate.
    genes
        Genes to follow. By default, those that change most.
    gene_sets
        Gene sets to follow: a GMT file, or a library's name.
    gene_set
        Follow only these sets of `gene_sets`.
    regulons
        Regulons of the regulons layer to follow, as Gata1(+) or Gata1.
    hybrids
        Follow the share of hybrids. By default, if `annotate` has run.
    baseline
        The `annotate` layer whose hybrids are followed.
    use_rep
        An obsm key, such as a batch-corrected PCA. By default, 30 new PCs.
    n_neighbours
        Neighbours of each cell.
    n_components
        Diffusion components. By default, those before the widest gap among nine.
    n_waypoints
        Cells from which distances are measured.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: the pseudotime, stage, likeliest_fate, entropy, fate_ of each fate, and for hybrids heading,
    heading_pair and predicted. Tables: fates, types, fate_genes, directions, headings, heading_comparison,
    trends.

    Examples
    --------
    >>> layer = cp.pseudotime(adata, root="HSC", genes=["Gata1"])
    """

def regulons(
    adata: Data,
    condition_key: _Names | None = None,
    *,
    control: _Names | None = None,
    contrasts: _Pairs | None = None,
    sample_key: str | None = None,
    donor_key: str | None = None,
    covariates: _Names | None = None,
    trend_key: str | None = None,
    tfs: _Path | Iterable[str] | None = None,
    prior: _Table | None = None,
    label_key: str | None = None,
    regulons: _Table | None = None,
    min_genes: int = 10,
    repressors: bool = True,
    mask_zeros: bool = False,
    max_cells: int = 5000,
    max_genes: int = 5000,
    seed: int = 0,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Find regulons, their activity per cell, their cell types and their changes between conditions (SCENIC).

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    condition_key
        The obs column of conditions, or two to test their interaction. Later analyses take annotate's.
    control
        The condition that the others are compared with. With two columns, one level of each.
    contrasts
        Comparisons as condition:control. By default, each condition against the control.
    sample_key
        The obs column of biological replicates, or none. By default annotate's, or an evident one.
    donor_key
        The obs column that pairs samples across conditions.
    covariates
        obs columns to adjust for, or none. Numbers are slopes, and text is a factor.
    trend_key
        A numeric obs column, such as age or dose, whose slope is tested.
    tfs
        The transcription factors: a file, their symbols, or scenic. By default, the prior's.
    prior
        Known targets: a table of tf and target, a GMT file, or collectri, dorothea, trrust or gtrd.
    label_key
        The column of cell types. By default, annotate's.
    regulons
        Finished regulons to score instead: pySCENIC's CSV, GMT or JSON, or a table of edges.
    min_genes
        The fewest genes in a module, counting its factor.
    repressors
        Keep repressing regulons as well as activating ones.
    mask_zeros
        Take an edge's sign only from the cells that express both genes.
    max_cells
        The most cells that the network is learned from.
    max_genes
        The most target genes; the variable ones are kept.
    seed
        Seeds the sampling of cells, the boosting and AUCell's ties.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    In obsm: activity. Tables: regulons, summary, network, specificity, differences.

    Examples
    --------
    >>> layer = cp.regulons(adata, tfs=["Gata1", "Spi1"])
    """

def scores(
    adata: Data,
    gene_sets: _Table | None = None,
    *,
    gene_set: _Names | None = None,
    genes: _Genes | None = None,
    method: Literal["ucell", "aucell", "module"] = "ucell",
    max_rank: int | None = None,
    label_key: str | None = None,
    seed: int = 0,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Score gene sets in every cell, by UCell, AUCell or Seurat's module score.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    gene_sets
        A GMT file, or a library's name: hallmark, reactome or gobp.
    gene_set
        The sets of `gene_sets` to score. By default, all.
    genes
        Genes to score as one more set, named 'genes'.
    method
        UCell, AUCell, or Seurat's module score.
    max_rank
        The rank at which genes stop counting: 1,500 for UCell, 5% of the genes for AUCell.
    label_key
        The cell types to average scores over. By default, annotate's.
    seed
        Seeds AUCell's order of ties and the module score's control genes.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    A column for each gene set. Tables: scores, gene_sets.

    Examples
    --------
    >>> layer = cp.scores(adata, gene_sets="sets.gmt")
    """

def screen(
    adata: Data,
    gene_sets: _Table | None = None,
    *,
    scale: float = 0.0,
    cells: _Cells | None = None,
    condition: _Names | None = None,
    baseline: str | None = None,
    label_key: str | None = None,
    seed: int = 0,
    pair: _Pairs | None = None,
    min_genes: int = 1,
    max_genes: int = 500,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Rank the gene sets of a library by how far their knockout is predicted to move a pair's Phc.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    gene_sets
        A GMT file, or a library's name: hallmark, reactome or gobp.
    scale
        What the genes' counts are multiplied by: 0 knocks out, 0.5 halves, 2 doubles.
    cells
        The cells to perturb. By default, all.
    condition
        Perturb only the cells of these conditions of the baseline.
    baseline
        The `annotate` layer to build on. By default, the dataset's own.
    label_key
        The cell types, when the baseline has yet to be computed.
    seed
        Seeds the random gene sets.
    pair
        The pair whose Phc ranks the sets, as A:B. By default, that with most hybrids.
    min_genes
        Skip sets with fewer genes in the data.
    max_genes
        Skip sets with more genes in the data.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Table: screen.

    Examples
    --------
    >>> layer = cp.screen(adata, gene_sets="sets.gmt")
    """

def spatial(
    adata: Data,
    basis: str | None = None,
    *,
    section_key: str | None = None,
    label_key: str | None = None,
    baseline: str | None = None,
    n_neighbours: int = 10,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Test whether hybrids cluster in tissue and lie where their types meet, and score RNA from neighbours.

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    basis
        The obsm key of the cells' positions. Found by default.
    section_key
        The column of tissue sections, or none. By default, those named like a section or sample.
    label_key
        The column of cell types. By default, the annotation's.
    baseline
        The `annotate` layer to build on. By default, the dataset's own.
    n_neighbours
        The nearest cells among which hybrids count as clustered.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: hybrid_neighbours, border_closeness, spillover_score. Tables: pairs, spillover.

    Examples
    --------
    >>> layer = cp.spatial(adata, basis="spatial")
    """

def stemid(
    adata: Data,
    min_counts: float | None = None,
    *,
    min_expression: float | None = None,
    min_cells: int | None = None,
    exclude_genes: _Genes | None = None,
    label_key: str | None = None,
    with_phc: bool = False,
    baseline: str | None = None,
    seed: int = 0,
    method: Literal["stemid", "stemid2"] = "stemid",
    max_depth: int | None = None,
    n_clusters: int | None = None,
    outlier_threshold: float = 0.001,
    min_cluster_size: int | None = None,
    link_test: Literal["shuffle", "neighbours", "original_shuffle"] | None = None,
    link_threshold: float | None = None,
    min_link_cells: int = 3,
    min_link_score: float = 0.0,
    n_downsamplings: int | None = None,
    branch: _Names | None = None,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Link clusters into a lineage tree and score their multipotency, without labels (RaceID2 and StemID).

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    min_counts
        Leave out cells with fewer counts. By default the published limit, less if shallow.
    min_expression
        The count that a gene must reach in `min_cells` cells. By default 5, less if shallow.
    min_cells
        The cells in which a gene must reach it. By default, the published number or 0.05%.
    exclude_genes
        Genes that must not shape the clusters.
    label_key
        A column of cell types, to use in place of the clusters.
    with_phc
        Set each pair of cell types beside its Phc from the `annotate` layer.
    baseline
        The `annotate` layer that Phc is taken from.
    seed
        Seeds everything that is random.
    method
        The published method of 2016, or its successor in RaceID 3, which does not downsample.
    max_depth
        The most counts that cells are downsampled to. By default 10,000, less if large.
    n_clusters
        Clusters before outliers are added. By default, where dispersion levels off.
    outlier_threshold
        Cells with two genes below this probability found new clusters; 0 for none.
    min_cluster_size
        Smaller clusters get no score. By default 3 (stemid2: 6), or 0.1% of the cells.
    link_test
        How links are found. By default neighbours, or shuffle for stemid up to 1,500 cells.
    link_threshold
        Links need a p-value below this. By default 0.01, and an adjusted one below 0.05.
    min_link_cells
        The fewest cells that can make a link significant.
    min_link_score
        Only links that score above this are counted.
    n_downsamplings
        Runs from which the most typical is reported. By default 20, fewer if large.
    branch
        Clusters in order, for expression modules. By default, the longest way from the top score.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: cluster, entropy, score, link, link_position, initial_cluster, outlier_p, branch. Tables: scores,
    links, saturation, modules, module_profiles, phc_comparison.

    Examples
    --------
    >>> layer = cp.stemid(adata, min_counts=100)
    """

def tf_network(
    adata: Data,
    tfs: _Path | Iterable[str] | None = None,
    *,
    prior: _Table | None = None,
    label_key: str | None = None,
    edges: Literal["prior", "any"] | None = None,
    use_rep: str | None = None,
    basis: str | None = None,
    max_cells: int = 5000,
    max_genes: int = 2000,
    max_edges: int = 10000,
    seed: int = 0,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Fit the regulatory network of each cluster, which perturb_tf builds on (CellOracle).

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    tfs
        The transcription factors: a file, their symbols, or scenic. By default, the prior's.
    prior
        Known targets: a table of tf and target, a GMT file, or collectri, dorothea, trrust or gtrd.
    label_key
        The column of cell types. By default, annotate's.
    edges
        Choose among the prior's edges, or among any. By default, the prior's if there is one.
    use_rep
        An obsm key, such as a batch-corrected PCA. By default, 30 new PCs.
    basis
        The obsm key of the embedding that cells move on. Found by default.
    max_cells
        The most cells that are simulated.
    max_genes
        The most variable genes modelled beside the factors.
    max_edges
        The most edges in a cluster's network.
    seed
        Seeds the sampling of cells and the bootstraps.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Tables: edges, hubs.

    Examples
    --------
    >>> layer = cp.tf_network(adata, tfs=["Gata1", "Spi1"])
    """

def varid(
    adata: Data,
    min_counts: float | None = None,
    *,
    min_expression: float | None = None,
    min_cells: int | None = None,
    exclude_genes: _Genes | None = None,
    label_key: str | None = None,
    with_phc: bool = False,
    baseline: str | None = None,
    seed: int = 0,
    exclude_technical: bool = True,
    max_genes: int = 3000,
    n_components: int | None = None,
    n_neighbours: int = 25,
    background: Literal["local", "global"] = "local",
    alpha: float = 1.0,
    infer_alpha: bool = False,
    link_threshold: float = 0.01,
    resolution: float = 1.0,
    variability: Literal["corrected", "residuals"] = "corrected",
    cells: _Cells | None = None,
    published_test: bool = False,
    root: _Level | None = None,
    pseudotime_key: str | None = None,
    lineage: _Names | None = None,
    gene_sets: _Table | None = None,
    tfs: _Path | Iterable[str] | None = None,
    name: _Level | None = None,
    overwrite: bool = False,
    matrix: str | None = None,
    gene_key: str | None = None,
    progress: Progress = ...,
) -> Layer:
    """Cluster cells without labels, and find transitions between clusters and locally variable genes (VarID).

    Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.

    Parameters
    ----------
    min_counts
        Leave out cells with fewer counts. By default the published limit, less if shallow.
    min_expression
        The count that a gene must reach in `min_cells` cells. By default 5, less if shallow.
    min_cells
        The cells in which a gene must reach it. By default, the published number or 0.05%.
    exclude_genes
        Genes that must not shape the clusters.
    label_key
        A column of cell types, to use in place of the clusters.
    with_phc
        Set each pair of cell types beside its Phc from the `annotate` layer.
    baseline
        The `annotate` layer that Phc is taken from.
    seed
        Seeds everything that is random.
    exclude_technical
        Leave out Gm genes, and mitochondrial and ribosomal genes with those that follow them.
    max_genes
        The most genes that the graph is built from.
    n_components
        Components searched. By default, to the elbow.
    n_neighbours
        Neighbours of each cell before pruning.
    background
        Fit the noise model to each neighbourhood, or once as in 2019, which prunes far more.
    alpha
        A cell's own weight in its neighbourhood's expected counts.
    infer_alpha
        Infer `alpha` for each cell instead.
    link_threshold
        Links at or below this probability are pruned.
    resolution
        Higher values give more clusters.
    variability
        Local variance over the baseline's, or the local variance of Pearson residuals.
    cells
        Find the genes that vary more in these cells than elsewhere.
    published_test
        Call genes by VarID's own p-values, which are far too small.
    root
        Follow variability along pseudotime from this cell or cell type.
    pseudotime_key
        Follow it along this column, such as cp_pseudotime.
    lineage
        Follow it through these clusters or types only.
    gene_sets
        Pathways to look for among the variable genes: a GMT file, or a library's name.
    tfs
        Transcription factors, for a network of the variable ones: a file, their symbols, or scenic.
    name
        The layer's name, which its columns carry as cp_<name>_.
    overwrite
        Replace a layer of that name.
    matrix
        X, raw.X or a layer's name. By default, the best counts are found.
    gene_key
        The var column that holds gene names. Found by default.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    The layer, whose columns start with cp_ and its name.
    Columns: cluster, noise, transition, links, group. Tables: transitions, groups, variable_genes,
    phc_comparison, modules, module_profiles, enrichment, network.

    Examples
    --------
    >>> layer = cp.varid(adata, min_counts=100)
    """
