"""Preranked gene-set enrichment within cell types."""

from typing import Annotated, Any

from pydantic import Field

from cellplasticity.analyses.expression import ComparisonParameters, get_comparison_dependencies, should_inherit
from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import DefaultName, Dependencies, DesignInheritance, RequestValidator
from cellplasticity.parameters import Resource


class GseaParameters(ComparisonParameters):
    gene_sets: Annotated[Any, Resource("gene_sets")] = Field(
        "hallmark", description="A GMT file, or a library's name: hallmark, reactome or gobp."
    )
    min_cells: int = Field(25, ge=1, description="The fewest cells on each side of a comparison.")
    min_genes: int = Field(5, ge=1, description="Skip sets with fewer genes in the data.")
    max_genes: int = Field(500, ge=1, description="Skip sets with more genes in the data.")
    permutations: int = Field(10_000, ge=100, le=1_000_000, description="How many random sets make each null.")
    seed: int = Field(0, ge=0, description="Seeds the permutations and, with hybrids, the matching cells.")


ANNOTATOR = Annotator(
    name="gsea",
    summary="Find the gene sets that rise or fall between conditions in each cell type, or in hybrids.",
    parameters=GseaParameters,
    run=lazy_import_function("cellplasticity.analyses.expression.gsea.run:run_gsea"),
    version=2,
    guide="cellplasticity.analyses.expression.gsea.guide:GUIDE",
    figures="cellplasticity.analyses.expression.gsea.figures",
    usage=Usage(
        outputs="Tables: gsea, comparisons.", example='condition_key="condition", control="ctrl", gene_sets="sets.gmt"'
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.expression.gsea.run:validate_request")),
        Dependencies(get_comparison_dependencies),
        DefaultName(lambda parameters: "gsea_hybrids" if parameters.hybrids else ""),
        DesignInheritance(should_inherit),
    ),
)
