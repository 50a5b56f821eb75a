"""Find plastic cells without labels, from a neighbour graph pruned by a model of counting noise."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field

from cellplasticity.analyses._common.dependencies import get_pseudotime_dependency
from cellplasticity.analyses.raceid import RaceIdParameters, get_follow_up_layer_name, get_phc_dependencies
from cellplasticity.contract import Annotator, LayerDependency, Usage, lazy_import_function
from cellplasticity.contract.hooks import DefaultName, Dependencies, DerivedColumns, RequestValidator
from cellplasticity.parameters import CellSelection, Column, Level, Names, Resource


class VaridInfo(TypedDict):
    n_cells: int
    min_counts: float
    min_expression: float
    min_cells: int
    # Genes that pass the expression filter, those that remain after exclusions, and those used for the graph.
    n_expressed_genes: int
    n_genes: int
    n_graph_genes: int
    reads_per_molecule: float
    n_components: int
    share_pruned: float
    overlap_factor: float
    # The dataset's cells, of which `n_cells` passed the filter. Older layers lack it.
    n_total_cells: NotRequired[int]


class VaridParameters(RaceIdParameters):
    exclude_technical: bool = Field(
        True, description="Leave out Gm genes, and mitochondrial and ribosomal genes with those that follow them."
    )
    max_genes: int = Field(3000, ge=100, le=10_000, description="The most genes that the graph is built from.")
    n_components: int | None = Field(None, ge=1, le=100, description="Components searched. By default, to the elbow.")
    n_neighbours: int = Field(25, ge=2, le=200, description="Neighbours of each cell before pruning.")
    background: Literal["local", "global"] = Field(
        "local", description="Fit the noise model to each neighbourhood, or once as in 2019, which prunes far more."
    )
    alpha: float = Field(1.0, ge=0, le=1000, description="A cell's own weight in its neighbourhood's expected counts.")
    infer_alpha: bool = Field(False, description="Infer `alpha` for each cell instead.")
    link_threshold: float = Field(0.01, ge=0, lt=1, description="Links at or below this probability are pruned.")
    resolution: float = Field(1.0, gt=0, le=100, description="Higher values give more clusters.")
    variability: Literal["corrected", "residuals"] = Field(
        "corrected", description="Local variance over the baseline's, or the local variance of Pearson residuals."
    )
    cells: CellSelection | None = Field(
        None, description="Find the genes that vary more in these cells than elsewhere."
    )
    published_test: bool = Field(False, description="Call genes by VarID's own p-values, which are far too small.")
    root: Level | None = Field(None, description="Follow variability along pseudotime from this cell or cell type.")
    pseudotime_key: Column | None = Field(None, description="Follow it along this column, such as cp_pseudotime.")
    lineage: Names | None = Field(None, description="Follow it through these clusters or types only.")
    gene_sets: Annotated[Any, Resource("gene_sets")] = Field(
        None, description="Pathways to look for among the variable genes: a GMT file, or a library's name."
    )
    tfs: Annotated[Any, Resource("gene_list")] = Field(
        None, description="Transcription factors, for a network of the variable ones: a file, their symbols, or scenic."
    )


def _get_dependencies(parameters: VaridParameters) -> dict[str, LayerDependency]:
    dependencies = get_phc_dependencies(parameters) | get_pseudotime_dependency(parameters)
    if _get_default_layer_name(parameters):
        dependencies["graph"] = LayerDependency("varid", layer="varid", optional=True)
    return dependencies


def _get_default_layer_name(parameters: VaridParameters) -> str:
    if parameters.cells is not None:
        return "varid_selection"
    if parameters.root is not None or parameters.pseudotime_key:
        return "varid_pseudotime"
    return get_follow_up_layer_name("varid", parameters)


ANNOTATOR = Annotator(
    name="varid",
    summary="Cluster cells without labels, and find transitions between clusters and locally variable genes (VarID).",
    parameters=VaridParameters,
    run=lazy_import_function("cellplasticity.analyses.raceid.varid.run:run_varid"),
    version=2,
    guide="cellplasticity.analyses.raceid.varid.guide:GUIDE",
    figures="cellplasticity.analyses.raceid.varid.figures",
    usage=Usage(
        outputs="Columns: cluster, noise, transition, links, group. Tables: transitions, groups, variable_genes, "
        "phc_comparison, modules, module_profiles, enrichment, network.",
        example="min_counts=100",
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.raceid.varid.run:validate_request")),
        Dependencies(_get_dependencies),
        DerivedColumns(lazy_import_function("cellplasticity.analyses.raceid.varid.neighbourhoods:derive_column")),
        DefaultName(_get_default_layer_name),
    ),
)
