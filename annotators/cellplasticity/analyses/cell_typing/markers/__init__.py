"""Find the marker genes of each cluster or type, against all other cells."""

from typing import TypedDict

from pydantic import BaseModel, Field

from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import RequestValidator, Route
from cellplasticity.parameters import Parameters, TypeColumn


class MarkersInfo(TypedDict):
    # None if the clusters were computed by this run.
    label_key: str | None


class MarkersParameters(Parameters):
    label_key: TypeColumn | None = Field(
        None, description="The types to describe, or none for clusters. By default the labels, or else new clusters."
    )
    n_genes: int = Field(50, ge=1, le=2000, description="The most markers to keep for each.")
    seed: int = Field(0, ge=0, description="Seeds the clustering, and the cells that are ranked in a large dataset.")


class GroupQuery(BaseModel, extra="forbid"):
    group: str | None = Field(None, description="By default, the cells that are in no group.")


ANNOTATOR = Annotator(
    name="markers",
    summary="Find the genes that mark each cluster or type, against all other cells.",
    parameters=MarkersParameters,
    run=lazy_import_function("cellplasticity.analyses.cell_typing.markers.run:run_markers"),
    guide="cellplasticity.analyses.cell_typing.markers.guide:GUIDE",
    figures="cellplasticity.analyses.cell_typing.markers.figures",
    usage=Usage(
        outputs="Column: cluster, if the dataset has no labels. Tables: markers, groups, dots.",
        example='label_key="cell_type"',
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.cell_typing.markers.run:validate_request")),
        Route(
            "group_rows",
            "The row numbers of the cells of one cluster or type, as named in the table groups.",
            lazy_import_function("cellplasticity.analyses.cell_typing.markers.run:find_group_rows"),
            GroupQuery,
        ),
    ),
)
