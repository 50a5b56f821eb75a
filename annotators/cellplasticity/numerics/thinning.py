"""Binomial thinning of counts, which simulates shallower sequencing of the same cells."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from cellplasticity.numerics.jit import compile_kernel

_MAX_BERNOULLI_TRIALS = 64


@compile_kernel(inline="always")
def hash_splitmix64(state: Any) -> Any:
    """Apply SplitMix64's output function to a uint64 or an array of them. Consecutive states give independent bits."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@compile_kernel(inline="always")
def draw_uniform(stream: np.uint64, draw_index: int) -> float:
    """Return number `draw_index` in [0, 1) of the counter-based random `stream`, independently of the call order."""
    bits = hash_splitmix64(stream + np.uint64(draw_index + 1) * np.uint64(0x9E3779B97F4A7C15))
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@compile_kernel()
def _sample_binomial(trials: int, probability: float, quantile: float) -> int:
    """Map the uniform `quantile` to a binomial variate by inversion outwards from the mode, in O(σ) steps."""
    low = high = min(int((trials + 1) * probability), trials)
    low_mass = high_mass = math.exp(
        math.lgamma(trials + 1.0)
        - math.lgamma(low + 1.0)
        - math.lgamma(trials - low + 1.0)
        + low * math.log(probability)
        + (trials - low) * math.log1p(-probability)
    )
    mode, odds = low, probability / (1 - probability)
    quantile -= high_mass
    while quantile >= 0 and max(low_mass, high_mass) > 1e-18:
        high_mass *= (trials - high) / (high + 1) * odds
        high += 1
        quantile -= high_mass
        if quantile < 0:
            return high
        low_mass *= low / (trials - low + 1) / odds
        low -= 1
        quantile -= low_mass
        if quantile < 0:
            return low
    return mode


@compile_kernel(inline="always")
def thin_count(count: float, probability: float, stream: np.uint64) -> float:
    """Retain each molecule of `count` with `probability`. A fractional remainder is treated as one more trial."""
    integer_count = int(count)
    if integer_count <= _MAX_BERNOULLI_TRIALS:
        n_retained = 0
        for molecule in range(integer_count):
            n_retained += draw_uniform(stream, molecule) < probability
    else:
        n_retained = _sample_binomial(integer_count, probability, draw_uniform(stream, 0))
    if count > integer_count and draw_uniform(stream, integer_count) < probability:
        return n_retained + (count - integer_count)
    return float(n_retained)


@compile_kernel()
def _thin_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    probability: np.ndarray,
    cell_hashes: np.ndarray,
    gene_hashes: np.ndarray,
) -> None:
    for row in range(len(probability)):
        if probability[row] <= 0:
            data[indptr[row] : indptr[row + 1]] = 0
        elif probability[row] < 1:
            for entry in range(indptr[row], indptr[row + 1]):
                if 0 < data[entry] < np.inf:
                    data[entry] = thin_count(
                        data[entry], probability[row], hash_splitmix64(cell_hashes[row] ^ gene_hashes[indices[entry]])
                    )


def thin_counts(
    counts: sparse.csr_matrix,
    probability: float | np.ndarray,
    rows: np.ndarray,
    seed: int = 0,
    gene_keys: np.ndarray | None = None,
    keep_zeros: bool = False,
) -> sparse.csr_matrix:
    """Return a copy of `counts` in which each molecule is retained with `probability`, a scalar or one per row.

    `rows` are integers that identify the cells, such as their dataset rows, and `gene_keys` likewise identify the
    columns. A draw depends only on these and `seed`, so the result is independent of chunking.
    """
    thinned = sparse.csr_matrix(counts, dtype=np.float32, copy=True)
    n_cells, n_genes = thinned.shape
    columns = np.arange(n_genes) if gene_keys is None else gene_keys
    cell_salt, gene_salt = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    _thin_rows(
        thinned.indptr,
        thinned.indices,
        thinned.data,
        np.broadcast_to(probability, n_cells).astype(np.float64),
        hash_splitmix64(np.asarray(rows).astype(np.uint64) + cell_salt),
        hash_splitmix64(np.asarray(columns).astype(np.uint64) + gene_salt),
    )
    if not keep_zeros:
        thinned.eliminate_zeros()
    return thinned
