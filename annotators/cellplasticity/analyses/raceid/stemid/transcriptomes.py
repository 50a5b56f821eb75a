"""Downsample cells to equal depth, and compute transcriptome entropy."""

import numpy as np
from scipy import sparse, special

from cellplasticity.numerics.csr import compute_row_totals, replace_data
from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.thinning import hash_splitmix64, thin_counts

PSEUDOCOUNT = 0.1


def compute_rounded_totals(counts: sparse.csr_matrix) -> np.ndarray:
    """Return each cell's total after rounding its counts."""
    return _sum_rows(counts, np.rint(counts.data))


def downsample_counts(
    counts: sparse.csr_matrix, depth: int, rows: np.ndarray, gene_keys: np.ndarray, seed: int = 0
) -> sparse.csr_matrix:
    """Sample `depth` molecules without replacement from each cell's rounded counts. Shallower cells retain all.

    `rows` and `gene_keys` key the random draws, so that neither chunking nor gene order changes the sample.
    """
    sample = sparse.csr_matrix(counts, dtype=np.float32, copy=True)
    np.rint(sample.data, out=sample.data)
    # Thinning very deep cells to about `margin` first is much faster, and keeps all molecules equally likely.
    margin, totals = 2 * depth + 100, compute_rounded_totals(sample)
    sample = thin_counts(
        sample, np.where(totals > 8 * margin, margin / np.maximum(totals, 1), 1), rows, seed + 1, gene_keys
    )
    cell_salt, gene_salt = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    cell_hashes, gene_hashes = (
        np.asarray(hash_splitmix64(keys.astype(np.uint64) + salt))
        for keys, salt in ((rows, cell_salt), (gene_keys, gene_salt))
    )
    _sample_molecules(sample.indptr, sample.indices, sample.data, depth, cell_hashes, gene_hashes)
    sample.eliminate_zeros()
    return sample


def compute_entropy(counts: sparse.csr_matrix, pseudocount: float = 0.0) -> np.ndarray:
    """Return the Shannon entropy of each cell's gene proportions, divided by its maximum, log(n_genes)."""
    n_genes = counts.shape[1]
    values = counts.data.astype(np.float64) + pseudocount
    n_zeros = n_genes - np.diff(counts.indptr)
    totals = _sum_rows(counts, values) + n_zeros * pseudocount
    entropy_sums = _sum_rows(counts, special.entr(values)) + n_zeros * special.entr(pseudocount)
    return (np.log(totals) + entropy_sums / totals) / np.log(n_genes)


def _sum_rows(pattern: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
    """Sum `values` by row, where `values` replaces the data array of `pattern`."""
    return compute_row_totals(replace_data(pattern, values))


@compile_kernel()
def _sample_molecules(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    depth: int,
    cell_hashes: np.ndarray,
    gene_hashes: np.ndarray,
) -> None:
    """Assign a hashed key to every molecule, and retain each row's `depth` smallest keys. Modifies `data` in place."""
    for row in range(len(cell_hashes)):
        total = 0
        for entry in range(indptr[row], indptr[row + 1]):
            total += int(data[entry])
        if total <= depth:
            continue
        keys = np.empty(total, dtype=np.uint64)
        # Keys are uniform, so a histogram of their top 10 bits leaves only one small bucket to sort.
        buckets = np.zeros(1024, dtype=np.int64)
        index = 0
        for entry in range(indptr[row], indptr[row + 1]):
            state = cell_hashes[row] ^ gene_hashes[indices[entry]]
            for _ in range(int(data[entry])):
                state += np.uint64(0x9E3779B97F4A7C15)
                keys[index] = hash_splitmix64(state)
                buckets[keys[index] >> np.uint64(54)] += 1
                index += 1
        last_bucket, n_remaining = 0, depth
        while n_remaining > buckets[last_bucket]:
            n_remaining -= buckets[last_bucket]
            last_bucket += 1
        max_key = np.sort(keys[keys >> np.uint64(54) == last_bucket])[n_remaining - 1]
        index = 0
        for entry in range(indptr[row], indptr[row + 1]):
            n_sampled = 0
            for _ in range(int(data[entry])):
                n_sampled += keys[index] <= max_key
                index += 1
            data[entry] = n_sampled
