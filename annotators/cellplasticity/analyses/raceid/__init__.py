"""The RaceID family, which needs no labels: parameters and layer names shared by `varid` and `stemid`."""

from pydantic import Field

from cellplasticity.analyses._common.dependencies import get_baseline_dependency
from cellplasticity.contract import LayerDependency
from cellplasticity.parameters import Column, Genes, Parameters


class RaceIdParameters(Parameters):
    min_counts: float | None = Field(
        None, ge=0, description="Leave out cells with fewer counts. By default the published limit, less if shallow."
    )
    min_expression: float | None = Field(
        None, gt=0, description="The count that a gene must reach in `min_cells` cells. By default 5, less if shallow."
    )
    min_cells: int | None = Field(
        None, ge=1, description="The cells in which a gene must reach it. By default, the published number or 0.05%."
    )
    exclude_genes: Genes | None = Field(None, description="Genes that must not shape the clusters.")
    label_key: Column | None = Field(None, description="A column of cell types, to use in place of the clusters.")
    with_phc: bool = Field(False, description="Set each pair of cell types beside its Phc from the `annotate` layer.")
    baseline: str | None = Field(None, description="The `annotate` layer that Phc is taken from.")
    seed: int = Field(0, ge=0, description="Seeds everything that is random.")


def get_phc_dependencies(parameters: RaceIdParameters) -> dict[str, LayerDependency]:
    return get_baseline_dependency(parameters) if parameters.with_phc or parameters.baseline else {}


def get_follow_up_layer_name(annotator: str, parameters: RaceIdParameters) -> str:
    """Return the default layer name, or "" to use the annotator's name.

    A run that may depend on the annotator's earlier clusters gets a separate name, so that it does not replace them.
    """
    if parameters.with_phc or parameters.baseline:
        return f"{annotator}_phc"
    return f"{annotator}_groups" if (parameters.label_key or "").startswith("cp_") else ""
