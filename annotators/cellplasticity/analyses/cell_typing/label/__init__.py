"""Assign cell types from a CellTypist model, from marker genes, or from the user's names for clusters."""

from operator import is_none
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import Field

from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import AnnotationTrigger, CellLabels, RequestValidator, SurvivesSubset
from cellplasticity.parameters import Column, ColumnRoles, Parameters, Resource, TextMapping


class LabelInfo(TypedDict):
    types: list[str]
    # The CellTypist model's description, if a model was used.
    about_model: NotRequired[str]
    # Absent without `vote` and with `labels`. None if the clusters were computed by this run.
    cluster_key: NotRequired[str | None]


class LabelParameters(Parameters):
    model: Annotated[Any, Resource("celltypist")] = Field(
        None, description="A CellTypist model: its file, or its name in CellTypist's catalogue, as Immune_All_Low."
    )
    markers: Annotated[Any, Resource("gene_sets")] = Field(None, description="A table of types and their marker genes.")
    marker_columns: ColumnRoles | None = Field(
        None,
        description="The columns of `markers`, as cell_type=HEADING. Also gene, log_fc and p_adjusted.",
        exclude_if=is_none,
    )
    names: TextMapping | None = Field(
        None, description="Your own name for each cluster, as 1=T cell; 2=B cell. Clusters of one name are merged."
    )
    labels: Annotated[Any, Resource("table")] = Field(
        None, description="Your own name for each cell: a table of cell names and one column. A rerun may set this."
    )
    cluster_key: Column | None = Field(None, description="The clusters to name. By default the dataset's, or new ones.")
    vote: bool = Field(True, description="Name whole clusters. Without it, each cell gets CellTypist's own call.")
    annotate: bool = Field(True, description="Go on to learn the types from these labels, which gives Phc.")
    cross_species: bool = Field(False, description="Allow a model of another species, matching genes by name.")
    seed: int = Field(0, ge=0, description="Seeds the clustering.")


ANNOTATOR = Annotator(
    name="label",
    summary="Name the cells, from a CellTypist model, a table of markers or your own names for clusters.",
    parameters=LabelParameters,
    run=lazy_import_function("cellplasticity.analyses.cell_typing.label.run:run_label"),
    version=2,
    guide="cellplasticity.analyses.cell_typing.label.guide:GUIDE",
    figures="cellplasticity.analyses.cell_typing.label.figures",
    usage=Usage(
        outputs="Columns: the labels, cluster, and from a model call, score and probability. Table: evidence.",
        example='markers={"HSC": ["Gene1", "Gene2"], "Ery": ["Gata1"], "Neu": ["Spi1"]}',
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.cell_typing.label.run:validate_request")),
        AnnotationTrigger(lambda parameters: parameters.annotate),
        CellLabels(
            "labels",
            is_manual=lambda parameters: bool(parameters.get("names") or parameters.get("labels")),
            restore=lazy_import_function("cellplasticity.analyses.cell_typing.label.cell_names:restore_names"),
        ),
        SurvivesSubset(lazy_import_function("cellplasticity.analyses.cell_typing.label.run:recount_labels")),
    ),
)
