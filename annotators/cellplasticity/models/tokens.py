"""The gene sets used as a classifier's tokens: the user's sets, or modules of co-expressed genes."""

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy

from cellplasticity.models.classifier import TrainingSet
from cellplasticity.models.expression import compute_target_depth, normalise_log1p
from cellplasticity.numerics.pca import compute_gene_moments, compute_pca
from cellplasticity.numerics.set_scores import build_membership_matrix

MAX_TOKENS = 300
_MAX_MODULES = 32
_MODULE_GENES = 1000
_N_COMPONENTS = 30
_MAX_CELLS = 3000


def find_coexpression_modules(training: TrainingSet) -> dict[str, np.ndarray]:
    """Cluster the most variable genes by their principal-component loadings, without using the labels."""
    values = _sample_log_expression(training)
    variance = compute_gene_moments(values)[1]
    genes = np.sort(np.argsort(-variance, kind="stable")[: min(_MODULE_GENES, np.count_nonzero(variance))])
    if len(genes) < 2:
        return {"All genes": np.arange(len(training.genes))}
    components = compute_pca(values, _N_COMPONENTS, genes=genes, scale=True)
    points = components.loadings * np.sqrt(components.variance)
    norms = np.linalg.norm(points, axis=1)
    tree = hierarchy.ward(points / np.maximum(norms, 1e-12)[:, None])
    clusters = hierarchy.fcluster(tree, np.clip(len(genes) // 10, 2, _MAX_MODULES), "maxclust")
    modules = [np.flatnonzero(clusters == cluster) for cluster in np.unique(clusters)]
    modules.sort(key=lambda members: -np.linalg.norm(points[members].mean(axis=0)))
    named_modules = {}
    for number, members in enumerate(modules, 1):
        hubs = members[np.argsort(-points[members] @ points[members].mean(axis=0), kind="stable")[:3]]
        named_modules[f"Module {number} ({', '.join(training.genes[gene] for gene in genes[hubs])})"] = genes[members]
    return named_modules


def select_token_gene_sets(training: TrainingSet) -> dict[str, np.ndarray]:
    """Return the training gene sets, limited to the `MAX_TOKENS` most coherent, or modules if there are none."""
    if training.gene_sets is None:
        return find_coexpression_modules(training)
    sets = dict(training.gene_sets)
    if len(sets) <= MAX_TOKENS:
        return sets
    values = _sample_log_expression(training)
    members = build_membership_matrix(list(sets.values()), len(training.genes))
    independent_variance = members.T @ compute_gene_moments(values)[1]
    sizes = np.array([len(genes) for genes in sets.values()])
    variance_ratios = compute_gene_moments(values @ members)[1] / np.maximum(independent_variance, 1e-12)
    # Without division by the root of the size, the largest and least specific sets would always rank first.
    coherence = (variance_ratios - 1) / np.sqrt(sizes)
    names = list(sets)
    return {names[index]: sets[names[index]] for index in np.sort(np.argsort(-coherence, kind="stable")[:MAX_TOKENS])}


def _sample_log_expression(training: TrainingSet) -> sparse.csr_matrix:
    """Return the log expression of the first training cells. They are sorted by hash, so this is a random sample."""
    rows = np.arange(min(len(training.cells), _MAX_CELLS))
    return normalise_log1p(training.cells.take(rows), compute_target_depth(training.cells, training.scale))
