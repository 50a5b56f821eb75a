"""Differential expression within cell types, and of hybrids against their parent types."""

from typing import Literal

from pydantic import Field

from cellplasticity.analyses.expression import ComparisonParameters, get_comparison_dependencies, should_inherit
from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import DefaultName, Dependencies, DesignInheritance, RequestValidator

# The absolute log2 fold change that a significant gene exceeds, unless `min_log_fc` is larger.
SIGNIFICANT_LOG_FC = 0.5


class DeParameters(ComparisonParameters):
    method: Literal["auto", "pseudobulk", "wilcoxon"] = Field(
        "auto", description="By default, pseudobulk where there are replicates and Wilcoxon otherwise."
    )
    min_share: float = Field(0.1, ge=0, le=1, description="Wilcoxon: test genes detected in this share of either side.")
    min_log_fc: float = Field(
        0.25,
        ge=0,
        description="The least log2 fold change of a significant gene, if above 0.5. Wilcoxon tests no gene below it.",
    )


ANNOTATOR = Annotator(
    name="de",
    summary="Find the genes that differ between conditions in each cell type, or between hybrids and their parents.",
    parameters=DeParameters,
    run=lazy_import_function("cellplasticity.analyses.expression.de.run:run_de"),
    version=4,
    guide="cellplasticity.analyses.expression.de.guide:GUIDE",
    figures="cellplasticity.analyses.expression.de.figures",
    usage=Usage(
        outputs="Tables: de, top_genes, comparisons, ranking, hybrid_genes.",
        example='condition_key="condition", control="ctrl", sample_key="sample"',
    ),
    hooks=(
        RequestValidator(lazy_import_function("cellplasticity.analyses.expression.de.run:validate_request")),
        Dependencies(get_comparison_dependencies),
        DefaultName(lambda parameters: "de_hybrids" if parameters.hybrids else ""),
        DesignInheritance(should_inherit),
    ),
)
