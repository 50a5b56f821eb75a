"""Compute a two-dimensional embedding for a dataset that has none."""

from pydantic import Field

from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import ProvidesEmbedding, SurvivesSubset
from cellplasticity.parameters import Parameters


class EmbeddingParameters(Parameters):
    use_rep: str | None = Field(None, description="The obsm key to lay out. By default, principal components.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the layout.")


ANNOTATOR = Annotator(
    name="embedding",
    summary="Lay the cells out in two dimensions by t-SNE, for a dataset that has no embedding.",
    parameters=EmbeddingParameters,
    run=lazy_import_function("cellplasticity.analyses.embedding.run:run_embedding"),
    guide="cellplasticity.analyses.embedding.guide:GUIDE",
    usage=Usage(outputs="Two coordinates for each cell, in obsm."),
    hooks=(SurvivesSubset(), ProvidesEmbedding()),
)
