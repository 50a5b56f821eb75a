"""Knock out every set of a library, one at a time."""

from typing import NotRequired, TypedDict

from pydantic import Field

from cellplasticity.analyses._common.dependencies import get_baseline_dependency
from cellplasticity.analyses.knockouts import KnockoutParameters
from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import Dependencies, RequestValidator
from cellplasticity.parameters import Pairs


class ScreenInfo(TypedDict):
    """The `info` of a screen layer."""

    # The two types whose Phc ranks the sets.
    pair: list[str]
    scale: float
    # The number of targeted cells.
    n_cells: int
    # The sentence that accompanies every result. Older layers lack it.
    what_changed: NotRequired[str]


class ScreenParameters(KnockoutParameters):
    pair: Pairs | None = Field(
        None, max_length=1, description="The pair whose Phc ranks the sets, as A:B. By default, that with most hybrids."
    )
    min_genes: int = Field(1, ge=1, description="Skip sets with fewer genes in the data.")
    max_genes: int = Field(500, ge=1, description="Skip sets with more genes in the data.")


ANNOTATOR = Annotator(
    name="screen",
    summary="Rank the gene sets of a library by how far their knockout is predicted to move a pair's Phc.",
    parameters=ScreenParameters,
    run=lazy_import_function("cellplasticity.analyses.knockouts.screen.run:run_screen"),
    version=2,
    guide="cellplasticity.analyses.knockouts.screen.guide:GUIDE",
    figures="cellplasticity.analyses.knockouts.screen.figures",
    usage=Usage(outputs="Table: screen.", example='gene_sets="sets.gmt"'),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.knockouts.screen.run:validate_request")),
        Dependencies(
            get_baseline_dependency,
            validate=lazy_import_function("cellplasticity.analyses.knockouts.screen.run:validate_dependencies"),
        ),
    ),
)
