"""Compute the count matrix, noise model and entropies that StemID and StemID2 start from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.analyses.raceid.filtering import (
    MIN_GENES,
    filter_genes,
    resolve_excluded_genes,
    select_usable_genes,
)
from cellplasticity.analyses.raceid.stemid import StemidParameters
from cellplasticity.analyses.raceid.stemid.profiles import CellProfiles
from cellplasticity.analyses.raceid.stemid.transcriptomes import (
    PSEUDOCOUNT,
    compute_entropy,
    compute_rounded_totals,
    downsample_counts,
)
from cellplasticity.analyses.raceid.variance_curve import VarianceCurve, fit_convex_curve
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.errors import InputError
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.pca import compute_gene_moments

PUBLISHED_DEPTH = 3000
_MAX_DEPTH = 10_000
_MAX_MOLECULES = 300_000_000
_MAX_CELLS_FOR_FEATURES = 20_000
_TARGET_GENE_COUNT = 500
# The published example drops genes that reach 500 of a cell's 3,000 molecules, because they dominate all distances.
_DOMINANT_COUNT = 500
_DOMINANT_FRACTION = 1 / 6


class PreprocessedCounts(NamedTuple):
    """`counts` + `pseudocount` is tested for outliers against `curve`. `profiles` gives the clustering's distances."""

    counts: sparse.csr_matrix
    genes: np.ndarray
    pseudocount: float
    curve: VarianceCurve
    profiles: CellProfiles
    entropy: np.ndarray


def choose_downsampling_depth(data: Dataset, rows: np.ndarray, max_depth: int | None) -> int:
    """Return the smallest total count among `rows`, capped at `max_depth`.

    The default cap decreases with the number of cells, to bound memory.
    """
    max_depth = max_depth or int(np.clip(_MAX_MOLECULES // len(rows), PUBLISHED_DEPTH, _MAX_DEPTH))
    depth = int(min(compute_rounded_totals(block).min() for _, block in data.iter_chunks(rows)))
    if depth < MIN_GENES:
        raise InputError(
            t"The shallowest cell has {depth} counts, and StemID would downsample every cell to that. "
            t"Raise {ParameterRef('min_counts')}."
        )
    return min(depth, max_depth)


def downsample_blocks(
    data: Dataset, rows: np.ndarray, depth: int, seed: int, progress: Callable[[float], None]
) -> list[sparse.csr_matrix]:
    """Downsample `rows` to `depth` counts. All genes stay in memory, so the blocks use the smallest integer type."""
    gene_keys, blocks = np.argsort(np.argsort(data.genes)), []
    for block_rows, block in data.iter_chunks(rows):
        blocks.append(downsample_counts(block, depth, block_rows, gene_keys, seed).astype(np.min_scalar_type(depth)))
        progress(block_rows[-1] / data.n_cells)
    return blocks


def preprocess_stemid(
    data: Dataset, blocks: list[sparse.csr_matrix], depth: int, parameters: StemidParameters
) -> PreprocessedCounts:
    """Preprocess downsampled `blocks` as in the 2016 method. The list is emptied to release its memory."""
    dominant_count = max(_DOMINANT_COUNT, _DOMINANT_FRACTION * depth)
    excluded_genes = [
        resolve_excluded_genes(data, parameters),
        *(block.indices[block.data >= dominant_count] for block in blocks),
    ]
    filtered = filter_genes(blocks, parameters, published_min_cells=1, target_gene_count=_TARGET_GENE_COUNT)
    genes = select_usable_genes(data, filtered, np.concatenate(excluded_genes), "StemID")
    entropies = np.concatenate([compute_entropy(block, PSEUDOCOUNT) for block in blocks])
    counts = sparse.vstack([blocks.pop(0)[:, genes] for _ in range(len(blocks))], format="csr")
    mean, variance = compute_gene_moments(counts)
    curve = fit_convex_curve(mean + PSEUDOCOUNT, variance)
    return PreprocessedCounts(counts, genes, PSEUDOCOUNT, curve, CellProfiles(counts), entropies)


def preprocess_stemid2(data: Dataset, rows: np.ndarray, parameters: StemidParameters) -> PreprocessedCounts:
    """Preprocess `rows` as in RaceID 3: no downsampling, and distances over variable genes only."""
    filtered = filter_genes(
        (block for _, block in data.iter_chunks(rows)),
        parameters,
        published_min_cells=5,
        target_gene_count=_TARGET_GENE_COUNT,
    )
    genes = select_usable_genes(data, filtered, resolve_excluded_genes(data, parameters), "StemID")
    counts, totals = data.read_values(rows, genes), data.cell_totals[rows]
    sample = sample_rows(np.arange(len(rows)), _MAX_CELLS_FOR_FEATURES, seed=parameters.seed)
    features = compute_feature_mask(sparse.diags(totals.min() / totals[sample]) @ counts[sample])
    entropies = np.concatenate([compute_entropy(block) for _, block in data.iter_chunks(rows)])
    # Correlation is invariant to each cell's scale, so the counts are not normalised.
    profiles = CellProfiles(counts[:, features] if features.sum() >= MIN_GENES else counts)
    return PreprocessedCounts(counts, genes, 0.0, fit_convex_curve(*compute_gene_moments(counts)), profiles, entropies)


def compute_feature_mask(normalised: sparse.csr_matrix) -> np.ndarray:
    """Flag the genes above the variance curve, after adding one standard error to each of its coefficients."""
    mean, variance = compute_gene_moments(normalised)
    curve = fit_convex_curve(mean + PSEUDOCOUNT, variance)
    upper_curve = curve._replace(coefficients=curve.coefficients + curve.standard_errors)
    return variance > upper_curve.predict_variance(mean + PSEUDOCOUNT)
