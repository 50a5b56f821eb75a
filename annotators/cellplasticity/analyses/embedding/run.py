"""Run `embedding`: t-SNE of the principal components or of a stored representation."""

from cellplasticity.analyses.embedding import EmbeddingParameters
from cellplasticity.contract import Context, Result, make_detail
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import compute_tsne
from cellplasticity.dataset.representation import compute_representation


def run_embedding(data: Dataset, parameters: EmbeddingParameters, context: Context) -> Result:
    context.progress(0.05, "Finding principal components for an embedding")
    space = compute_representation(data, parameters.use_rep, purpose="An embedding")
    context.progress(0.3, "Laying out the cells")
    return Result(
        obsm={"": compute_tsne(space, data.n_cells, parameters.seed)},
        notes=[make_detail("embedding", t"The embedding is a t-SNE of {space.source}, with no batch correction.")],
    )
