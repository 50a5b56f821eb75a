"""Gene modules: genes that change in the same neighbourhoods, in the same direction."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from cellplasticity.numerics.groups import relabel_by_size

MAX_GENES = 4000
MIN_GENES = 3


def cluster_gene_modules(
    log_fc: np.ndarray, fdr_nhoods: np.ndarray, genes: np.ndarray, similarity: float
) -> np.ndarray:
    """Return each gene's module, numbered from 1 by descending size, or 0 for none. Only `genes` are clustered.

    `log_fc` and `fdr_nhoods` are neighbourhoods × genes. A gene's pattern is its log fold change times (1 − FDR)².
    Average linkage merges genes while the mean cosine similarity of their patterns is at least `similarity`.
    """
    genes = genes[np.argsort(np.nanmin(fdr_nhoods[:, genes], axis=0), kind="stable")[:MAX_GENES]]
    modules = np.zeros(log_fc.shape[1], dtype=np.int32)
    if len(genes) < MIN_GENES:
        return modules
    patterns = np.nan_to_num(log_fc[:, genes] * (1 - fdr_nhoods[:, genes]) ** 2).astype(np.float32)
    patterns /= np.linalg.norm(patterns, axis=0)
    distances = np.maximum(1 - squareform(patterns.T @ patterns, checks=False), 0)
    clusters = hierarchy.fcluster(hierarchy.average(distances), 1 - similarity, "distance")
    in_large_cluster = np.bincount(clusters)[clusters] >= MIN_GENES
    modules[genes[in_large_cluster]] = relabel_by_size(clusters[in_large_cluster]) + 1
    return modules
