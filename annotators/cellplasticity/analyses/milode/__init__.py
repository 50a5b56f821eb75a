"""Differences between conditions in expression, abundance and hybrid share, in overlapping kNN neighbourhoods."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

from pydantic import Field

from cellplasticity.analyses._common.dependencies import get_hybrids_dependency
from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import Dependencies, DerivedColumns, RequestValidator
from cellplasticity.parameters import DesignParameters, TypeColumn

if TYPE_CHECKING:
    from cellplasticity.dataset.design_summary import DesignSummary


class MilodeParameters(DesignParameters):
    use_rep: str | None = Field(
        None, description="An obsm key. By default a batch-corrected one, or 30 PCs aligned over samples."
    )
    label_key: TypeColumn | None = Field(
        None, description="Cell types, which only name neighbourhoods. By default, annotate's."
    )
    k: int = Field(25, ge=3, le=500, description="Neighbours of each cell. More gives larger and fewer neighbourhoods.")
    order: int = Field(2, ge=1, le=2, description="A neighbourhood is all cells within this many edges of one cell.")
    proportion: float = Field(0.2, gt=0, le=1, description="The share of cells drawn to propose neighbourhoods.")
    set_cover: bool = Field(True, description="Keep only as many neighbourhoods as it takes to cover the cells.")
    nhoods_key: str | None = Field(
        None, description="An obsm key with your own cells × neighbourhoods matrix of 0 and 1, used in place of ours."
    )
    expression: bool = Field(True, description="Test genes. Without it, only abundance and hybrids are tested.")
    min_cells: int = Field(3, ge=1, description="A sample with fewer cells in a neighbourhood is left out there.")
    min_count: float = Field(3, gt=0, description="A gene is tested where one sample has this count at median depth.")
    min_auc: float | None = Field(
        None, ge=0, le=1, description="Test genes only where a classifier tells the conditions apart with this AUC."
    )
    fdr: float = Field(0.1, gt=0, lt=1, description="The false discovery rate at which genes are counted.")
    abundance_weights: Literal["distance", "overlap"] = Field(
        "distance", description="Milo's weights for its spatial FDR: by k-th neighbour distance, or by graph overlap."
    )
    module_similarity: float = Field(0.6, gt=0, lt=1, description="How alike the patterns within a gene module are.")
    hybrids: bool | None = Field(None, description="Test the share of hybrid cells. By default, if `annotate` has run.")
    baseline: str | None = Field(None, description="The `annotate` layer whose hybrids are tested.")
    published_test: bool = Field(
        False, description="Test as miloDE does, on plain PCs by default. It finds genes where nothing differs."
    )
    seed: int = Field(0, ge=0, description="Seeds the draw of cells.")


class MilodeInfo(TypedDict):
    """The `info` of a milode layer."""

    # Each is (condition, control).
    contrasts: Sequence[Sequence[str]]
    n_nhoods: int
    n_samples: int
    # Older layers lack it.
    design: NotRequired[DesignSummary | None]


ANNOTATOR = Annotator(
    name="milode",
    summary="Find where conditions differ in expression, abundance and hybrid share (miloDE and Milo).",
    parameters=MilodeParameters,
    run=lazy_import_function("cellplasticity.analyses.milode.run:run_milode"),
    version=3,
    guide="cellplasticity.analyses.milode.guide:GUIDE",
    figures="cellplasticity.analyses.milode.figures",
    usage=Usage(
        outputs="Columns: abundance, hybrid_change, n_de, n_specific. "
        "Tables: abundance, hybrids, expression, de, genes, modules, nhoods.",
        example='condition_key="condition", control="ctrl", sample_key="sample"',
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.milode.run:validate_request")),
        Dependencies(get_hybrids_dependency),
        DerivedColumns(lazy_import_function("cellplasticity.analyses.milode.columns:derive_column")),
    ),
)
