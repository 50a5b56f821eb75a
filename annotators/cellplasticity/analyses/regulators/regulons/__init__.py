"""Find each transcription factor's targets, and score their activity in every cell."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field

from cellplasticity.analyses.regulators import RegulatorParameters
from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import DerivedColumns, RequestValidator, SurvivesSubset
from cellplasticity.parameters import DesignParameters, Resource

if TYPE_CHECKING:
    from cellplasticity.dataset.design_summary import DesignSummary


class RegulonsInfo(TypedDict):
    """The `info` of a regulons layer."""

    # The names of the columns of the `activity` array, such as "Gata1(+)".
    regulons: list[str]
    kind: Literal["imported", "co-expression", "pruned"]
    # Only with the table `differences`.
    design: NotRequired[DesignSummary | None]


class RegulonsParameters(RegulatorParameters, DesignParameters):
    regulons: Annotated[Any, Resource("regulons")] = Field(
        None, description="Finished regulons to score instead: pySCENIC's CSV, GMT or JSON, or a table of edges."
    )
    min_genes: int = Field(10, ge=2, description="The fewest genes in a module, counting its factor.")
    repressors: bool = Field(True, description="Keep repressing regulons as well as activating ones.")
    mask_zeros: bool = Field(False, description="Take an edge's sign only from the cells that express both genes.")
    max_cells: int = Field(5000, ge=100, le=50_000, description="The most cells that the network is learned from.")
    max_genes: int = Field(5000, ge=100, le=30_000, description="The most target genes; the variable ones are kept.")
    seed: int = Field(0, ge=0, description="Seeds the sampling of cells, the boosting and AUCell's ties.")


ANNOTATOR = Annotator(
    name="regulons",
    summary="Find regulons, their activity per cell, their cell types and their changes between conditions (SCENIC).",
    parameters=RegulonsParameters,
    run=lazy_import_function("cellplasticity.analyses.regulators.regulons.run:run_regulons"),
    version=2,
    guide="cellplasticity.analyses.regulators.regulons.guide:GUIDE",
    figures="cellplasticity.analyses.regulators.regulons.figures",
    usage=Usage(
        outputs="In obsm: activity. Tables: regulons, summary, network, specificity, differences.",
        example='tfs=["Gata1", "Spi1"]',
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.regulators.regulons.run:validate_request")),
        DerivedColumns(lazy_import_function("cellplasticity.analyses.regulators.regulons.activity:derive_column")),
        SurvivesSubset(),
    ),
)
