"""Gene filtering and TMM scale factors, for genes × samples counts."""

import numpy as np

RATIO_TRIM = 0.3
ABUNDANCE_TRIM = 0.05


def find_expressed_genes(
    counts: np.ndarray, library_sizes: np.ndarray, min_count: float, min_samples: int = 1
) -> np.ndarray:
    """Return the mask of genes with enough counts to test.

    A gene needs `min_count`, scaled to the median library size, in `min_samples` samples, and 1.5 × `min_count` in
    total.
    """
    is_above_cutoff = counts / library_sizes >= min_count / np.median(library_sizes) * (1 - 1e-12)
    return (is_above_cutoff.sum(axis=1) >= min_samples) & (counts.sum(axis=1) >= max(round(1.5 * min_count), 1))


def compute_tmm_factors(counts: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
    """Return each sample's trimmed mean of M-values (Robinson and Oshlack 2010), scaled to a geometric mean of 1."""
    by_sample = np.ascontiguousarray(counts.T.compress(counts.any(axis=1), axis=1), dtype=np.float64)
    if by_sample.size == 0:
        return np.ones(len(library_sizes))
    # A sort is several times faster than the selection in `np.quantile`.
    sorted_counts, (index, remainder) = np.sort(by_sample, axis=1), divmod(3 * (by_sample.shape[1] - 1), 4)
    low, high = sorted_counts[:, index], sorted_counts[:, index + bool(remainder)]
    quartiles = (low + (high - low) * remainder / 4) / library_sizes
    if np.median(quartiles) > 0:
        reference_index = np.argmin(np.abs(quartiles - quartiles.mean()))
    else:
        reference_index = np.argmax(np.sqrt(by_sample).sum(axis=1))
    log_factors = np.array(
        [
            _compute_trimmed_log_ratio(sample, size, by_sample[reference_index], library_sizes[reference_index])
            for sample, size in zip(by_sample, library_sizes, strict=True)
        ]
    )
    return np.exp2(log_factors - log_factors.mean())


def _compute_trimmed_log_ratio(sample: np.ndarray, size: float, reference: np.ndarray, reference_size: float) -> float:
    detected = np.flatnonzero((sample > 0) & (reference > 0))
    if not len(detected):
        return 0.0
    sample, reference = sample[detected], reference[detected]
    # Raw ratios and products have the same ranks as the M and A values, and their ties survive rounding.
    ratio = sample / reference
    untrimmed = np.flatnonzero(_mask_untrimmed(ratio, RATIO_TRIM) & _mask_untrimmed(sample * reference, ABUNDANCE_TRIM))
    variance = 1 / sample[untrimmed] - 1 / size + 1 / reference[untrimmed] - 1 / reference_size
    if not len(untrimmed) or variance.min() <= 0:
        return 0.0
    return float(np.average(np.log2(ratio[untrimmed] * (reference_size / size)), weights=1 / variance))


def _mask_untrimmed(values: np.ndarray, trim: float) -> np.ndarray:
    """Return the mask of `values` whose average rank is outside both tails of fraction `trim`.

    Only the two boundary values need ranking.
    """
    sorted_values = np.sort(values)
    min_rank = int(trim * len(values)) + 1
    max_rank = len(values) + 1 - min_rank
    low, high = bounds = sorted_values[[min_rank - 1, max_rank - 1]]
    rank_sums = sorted_values.searchsorted(bounds, "left") + sorted_values.searchsorted(bounds, "right") + 1
    low_rank, high_rank = rank_sums / 2
    is_above_low_tail = values >= low if low_rank >= min_rank else values > low
    is_below_high_tail = values <= high if high_rank <= max_rank else values < high
    return is_above_low_tail & is_below_high_tail
