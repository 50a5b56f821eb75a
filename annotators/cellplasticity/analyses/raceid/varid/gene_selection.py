"""Select the genes that VarID tests and the genes that its graph is built from."""

import re
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.analyses.raceid.filtering import (
    MIN_GENES,
    FilteredGenes,
    filter_genes,
    resolve_excluded_genes,
    select_usable_genes,
)
from cellplasticity.analyses.raceid.variance_curve import VarianceCurve, fit_baseline, fit_convex_curve
from cellplasticity.analyses.raceid.varid import VaridParameters
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.errors import InputError
from cellplasticity.numerics.pca import compute_gene_moments

_PREDICTED_GENE_PATTERN = re.compile(r"Gm\d")
_MITO_RIBO_PATTERN = re.compile(r"mt|Rp[ls]|M[Tt]-|RP[LS]")
_TECHNICAL_CORRELATION = 0.4
_TARGET_GENE_COUNT = 1000
_AMPLIFIED_FANO_FACTOR = 8
_MAX_SAMPLED_CELLS = 20_000
# With fewer cells, a correlation of 0.4 with one of a hundred genes occurs by chance.
_MIN_CELLS_TO_CORRELATE = 100


class GeneSelection(NamedTuple):
    """Gene indices in the dataset, and the noise curves fitted to them.

    Variability is measured for `tested`, and the graph is built from `for_graph`.
    """

    filtered: FilteredGenes
    tested: np.ndarray
    for_graph: np.ndarray
    reads_per_molecule: float
    background: VarianceCurve
    baseline: VarianceCurve


def select_genes(data: Dataset, rows: np.ndarray, parameters: VaridParameters) -> GeneSelection:
    """Filter genes, exclude technical ones, and choose the `max_genes` most overdispersed for the graph."""
    filtered = filter_genes(
        (block for _, block in data.iter_chunks(rows)),
        parameters,
        published_min_cells=5,
        target_gene_count=_TARGET_GENE_COUNT,
    )
    excluded_genes = resolve_excluded_genes(data, parameters)
    candidates = select_usable_genes(data, filtered, excluded_genes, "VarID")
    sample = sample_rows(rows, _MAX_SAMPLED_CELLS, seed=parameters.seed)
    counts = data.read_values(sample, candidates)
    if parameters.exclude_technical:
        is_technical = flag_technical_genes(counts, data.cell_totals[sample], [data.genes[gene] for gene in candidates])
        excluded_genes = np.concatenate([excluded_genes, candidates[is_technical]])
    tested = select_usable_genes(data, filtered, excluded_genes, "VarID")
    mean, variance = (moment[np.isin(candidates, tested)] for moment in compute_gene_moments(counts))
    if (n_varying := np.count_nonzero(variance)) < MIN_GENES:
        raise InputError(f"{n_varying} genes differ between cells, and VarID needs {MIN_GENES}. Check the matrix.")
    reads_per_molecule = estimate_reads_per_molecule(mean, variance)
    background = fit_convex_curve(mean / reads_per_molecule, variance / reads_per_molecule**2)
    variance_ratio = np.nan_to_num(variance / background.predict_variance(np.maximum(mean / reads_per_molecule, 1e-9)))
    for_graph = tested[np.sort(np.argsort(-variance_ratio, kind="stable")[: parameters.max_genes])]
    return GeneSelection(filtered, tested, for_graph, reads_per_molecule, background, fit_baseline(mean, variance))


def estimate_reads_per_molecule(mean: np.ndarray, variance: np.ndarray) -> float:
    """Estimate the amplification factor of read counts, or return 1 for UMI counts.

    Amplification multiplies every gene's variance-to-mean ratio, so a low quantile of the ratios estimates it. Unscaled
    read counts have far more zeros than a negative binomial allows, and most links would be pruned.
    """
    low_fano_factor = float(np.quantile(variance[mean > 0] / mean[mean > 0], 0.02))
    return low_fano_factor if low_fano_factor > _AMPLIFIED_FANO_FACTOR else 1.0


def flag_technical_genes(counts: sparse.csr_matrix, totals: np.ndarray, names: list[str]) -> np.ndarray:
    """Flag predicted (Gm), mitochondrial and ribosomal genes, and genes correlated with the latter two kinds."""
    is_predicted = np.array([bool(_PREDICTED_GENE_PATTERN.match(name)) for name in names])
    is_mito_ribo = np.array([bool(_MITO_RIBO_PATTERN.match(name)) for name in names])
    if not is_mito_ribo.any() or len(totals) < _MIN_CELLS_TO_CORRELATE:
        return is_predicted | is_mito_ribo
    normalised_counts = sparse.diags((1e4 / totals).astype(np.float32)) @ counts
    mean, variance = compute_gene_moments(normalised_counts)
    centred_mito_ribo = (normalised_counts[:, is_mito_ribo].toarray() - mean[is_mito_ribo]).astype(np.float32)
    covariance = normalised_counts.T @ centred_mito_ribo / (len(totals) - 1)
    is_correlated = (
        np.abs(covariance) >= _TECHNICAL_CORRELATION * np.sqrt(np.outer(variance, variance[is_mito_ribo])) + 1e-12
    )
    return is_predicted | is_mito_ribo | is_correlated.any(axis=1)
