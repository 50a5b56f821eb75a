"""Find multipotent cells without labels, from a cluster's links to others and its transcriptome entropy."""

from typing import Literal, NotRequired, TypedDict

from pydantic import Field

from cellplasticity.analyses.raceid import RaceIdParameters, get_follow_up_layer_name, get_phc_dependencies
from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import DefaultName, Dependencies, RequestValidator
from cellplasticity.parameters import Names


class StemidInfo(TypedDict):
    n_cells: int
    min_counts: float
    # Counts per cell after downsampling. None for stemid2.
    depth: int | None
    n_genes: int
    # None if cell types replaced the clusters.
    n_initial_clusters: int | None
    n_downsamplings: int
    branch: list[str]
    # The dataset's cells, and the clusters including those too small for a score. Older layers lack both.
    n_total_cells: NotRequired[int]
    n_clusters_found: NotRequired[int]


class StemidParameters(RaceIdParameters):
    method: Literal["stemid", "stemid2"] = Field(
        "stemid", description="The published method of 2016, or its successor in RaceID 3, which does not downsample."
    )
    max_depth: int | None = Field(
        None, ge=100, description="The most counts that cells are downsampled to. By default 10,000, less if large."
    )
    n_clusters: int | None = Field(
        None, ge=2, le=100, description="Clusters before outliers are added. By default, where dispersion levels off."
    )
    outlier_threshold: float = Field(
        0.001, ge=0, lt=1, description="Cells with two genes below this probability found new clusters; 0 for none."
    )
    min_cluster_size: int | None = Field(
        None, ge=2, description="Smaller clusters get no score. By default 3 (stemid2: 6), or 0.1% of the cells."
    )
    link_test: Literal["shuffle", "neighbours", "original_shuffle"] | None = Field(
        None, description="How links are found. By default neighbours, or shuffle for stemid up to 1,500 cells."
    )
    link_threshold: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Links need a p-value below this. By default 0.01, and an adjusted one below 0.05.",
    )
    min_link_cells: int = Field(3, ge=1, description="The fewest cells that can make a link significant.")
    min_link_score: float = Field(0.0, ge=0, lt=1, description="Only links that score above this are counted.")
    n_downsamplings: int | None = Field(
        None, ge=1, le=200, description="Runs from which the most typical is reported. By default 20, fewer if large."
    )
    branch: Names | None = Field(
        None, description="Clusters in order, for expression modules. By default, the longest way from the top score."
    )


ANNOTATOR = Annotator(
    name="stemid",
    summary="Link clusters into a lineage tree and score their multipotency, without labels (RaceID2 and StemID).",
    parameters=StemidParameters,
    run=lazy_import_function("cellplasticity.analyses.raceid.stemid.run:run_stemid"),
    version=3,
    guide="cellplasticity.analyses.raceid.stemid.guide:GUIDE",
    figures="cellplasticity.analyses.raceid.stemid.figures",
    usage=Usage(
        outputs="Columns: cluster, entropy, score, link, link_position, initial_cluster, outlier_p, branch. Tables: "
        "scores, links, saturation, modules, module_profiles, phc_comparison.",
        example="min_counts=100",
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.raceid.stemid.run:validate_request")),
        Dependencies(get_phc_dependencies),
        DefaultName(lambda parameters: get_follow_up_layer_name("stemid", parameters)),
    ),
)
