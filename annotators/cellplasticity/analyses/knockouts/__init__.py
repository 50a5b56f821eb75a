"""In silico knockouts, which scale gene counts and rescore the cells: `perturb` and `screen`."""

from typing import Annotated, Any

from pydantic import Field

from cellplasticity.parameters import CellSelection, Column, Names, Parameters, Resource


class KnockoutParameters(Parameters):
    """The parameters that `perturb` and `screen` share."""

    gene_sets: Annotated[Any, Resource("gene_sets")] = Field(
        None, description="A GMT file, or a library's name: hallmark, reactome or gobp."
    )
    scale: float = Field(
        0.0, ge=0, le=1000, description="What the genes' counts are multiplied by: 0 knocks out, 0.5 halves, 2 doubles."
    )
    cells: CellSelection | None = Field(None, description="The cells to perturb. By default, all.")
    condition: Names | None = Field(None, description="Perturb only the cells of these conditions of the baseline.")
    baseline: str | None = Field(None, description="The `annotate` layer to build on. By default, the dataset's own.")
    label_key: Column | None = Field(None, description="The cell types, when the baseline has yet to be computed.")
    seed: int = Field(0, ge=0, description="Seeds the random gene sets.")
