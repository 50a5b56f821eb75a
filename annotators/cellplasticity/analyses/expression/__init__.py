"""Gene and gene-set analyses: `de`, `gsea` and `scores`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from pydantic import Field

from cellplasticity.analyses._common.dependencies import get_baseline_dependency
from cellplasticity.contract import LayerDependency
from cellplasticity.parameters import CellSelection, DesignParameters, Pairs, TypeColumn

if TYPE_CHECKING:
    from cellplasticity.dataset.design_summary import DesignSummary


class ComparisonInfo(TypedDict, total=False):
    """The `info` of a de or gsea layer. That of an older layer is empty."""

    # None for hybrids against their parent types.
    design: DesignSummary | None
    # The usable cells among those selected.
    n_cells: int


class ComparisonParameters(DesignParameters):
    """Which cells `de` and `gsea` compare."""

    label_key: TypeColumn | None = Field(
        None, description="The column of cell types, or none to compare all cells together. By default, annotate's."
    )
    cells: CellSelection | None = Field(None, description="The cells that take part. By default, all.")
    hybrids: bool = Field(
        False, description="Compare each pair's hybrids with its two parent types, in place of conditions."
    )
    pairs: Pairs | None = Field(None, description="With hybrids: the pairs, as A:B. By default, the baseline's.")
    baseline: str | None = Field(None, description="With hybrids: the `annotate` layer. By default, the dataset's own.")
    min_cells: int = Field(10, ge=1, description="The fewest cells on each side, and in a pseudobulk sample.")
    seed: int = Field(0, ge=0, description="With hybrids: seeds the choice of matching cells.")


def should_inherit(arguments: Mapping[str, Any], key: str) -> bool:
    """Return whether parameter `key` may be inherited. Hybrid comparisons take only the columns that they match on."""
    is_for_hybrids = str(arguments.get("hybrids")).casefold() in ("true", "yes", "1")
    return not (is_for_hybrids and key in ("control", "contrasts", "covariates", "trend_key", "label_key"))


def get_comparison_dependencies(parameters: ComparisonParameters) -> dict[str, LayerDependency]:
    return get_baseline_dependency(parameters) if parameters.hybrids else {}
