"""The coverage of a model's genes by a dataset, and the limits on missing genes."""

from typing import TypedDict

import numpy as np

from cellplasticity.contract import Note, make_caution, make_detail
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.models.gene_matching import find_genes
from cellplasticity.models.model import Model

_MAX_MISSING_FRACTION = 1 / 3
_CAUTION_MISSING_FRACTION = 0.05


class GeneCoverage(TypedDict):
    """The model genes that a dataset has. It is stored in a layer's `info`."""

    n_model_genes: int
    n_found: int
    # The missing genes' fraction of the reference's expression or of its between-type variance, whichever is larger.
    share_missing: float
    # The missing genes, in descending order of between-type variance.
    missing: list[str]


def locate_genes(model: Model, data: Dataset, cross_species: bool) -> np.ndarray:
    """Return the index in `data` of each model gene, or -1."""
    if model.genes:
        return find_genes(model.genes, model.gene_ids, model.species, data, cross_species)
    if model.n_genes != data.n_genes:
        raise InputError(
            f"The model does not name its {model.n_genes:,} genes, and the dataset has {data.n_genes:,}. "
            "Give a dataset with exactly the training genes, in their order."
        )
    return np.arange(data.n_genes)


def compute_coverage(model: Model, positions: np.ndarray) -> GeneCoverage:
    """Summarise the missing genes. `positions` is the output of `locate_genes`."""
    is_missing, means = positions < 0, model.type_means
    weights = [np.abs(means).mean(axis=0), means.var(axis=0)] if len(means) else [np.ones(len(positions))]
    order = np.flatnonzero(is_missing)[np.argsort(-weights[-1][is_missing], kind="stable")]
    return {
        "n_model_genes": len(positions),
        "n_found": int((~is_missing).sum()),
        "share_missing": max(float(weight[is_missing].sum() / max(weight.sum(), 1e-12)) for weight in weights),
        "missing": [model.genes[gene] for gene in order],
    }


def check_coverage(coverage: GeneCoverage) -> list[Note]:
    """Return a note if genes are missing. Raise `InputError` if `share_missing` exceeds `_MAX_MISSING_FRACTION`."""
    missing = coverage["missing"]
    if not missing:
        return []
    message = (
        f"The dataset lacks {len(missing):,} of the model's {coverage['n_model_genes']:,} genes, which carry "
        f"{coverage['share_missing']:.1%} of its signal: {format_names(missing, 8)}."
    )
    advice = "Give the reference dataset instead of a saved model, so that one is trained on the shared genes."
    if coverage["share_missing"] > _MAX_MISSING_FRACTION:
        raise InputError(f"{message} At most {_MAX_MISSING_FRACTION:.0%} may be missing. {advice}")
    message += " They were read as zero."
    if coverage["share_missing"] > _CAUTION_MISSING_FRACTION:
        return [make_caution("genes_missing", f"{message} That can make calls less certain and raise Phc. {advice}")]
    return [make_detail("genes_missing", message)]
