"""Random gene sets matched in size and expression, and empirical p-values against them."""

from collections.abc import Iterator

import numpy as np

# A bin below twice the target size is not split, unless its genes' abundances differ by the maximum ratio or more.
_TARGET_BIN_SIZE, _MIN_BIN_SIZE, _MAX_ABUNDANCE_RATIO = 50, 8, 2
# Small sets get larger bins, because a p-value cannot fall below one over the number of distinct matched sets.
_MIN_MATCHES = 200
_MIN_BINS = 5
# The largest fraction of the genes to draw from that may be the set's own, where enough similar genes exist.
_MAX_TARGET_FRACTION = 0.1


class MatchedSetSampler:
    """A sampler of gene sets, stratified by expression.

    `expression` is each gene's mean log expression. Genes at zero can have no effect, and are never sampled.
    `abundance` is the mean before the logarithm, which distinguishes a gene concentrated in a few cells from a uniform
    one.
    """

    def __init__(self, expression: np.ndarray, abundance: np.ndarray, generator: np.random.Generator) -> None:
        self.expression, self._abundance, self._generator = expression, abundance, generator
        self._bins_by_min_size: dict[int, tuple[list[np.ndarray], np.ndarray]] = {}

    def select_active_genes(self, genes: np.ndarray) -> np.ndarray:
        return genes[self.expression[genes] > 0]

    def get_draw_order(self, genes: np.ndarray) -> np.ndarray:
        """Return the indices in `genes` of the active genes, in the column order of `sample_matched_sets`."""
        active_indices = np.flatnonzero(self.expression[genes] > 0)
        return active_indices[np.argsort(self._get_bins(len(active_indices))[1][genes[active_indices]], kind="stable")]

    def sample_matched_sets(self, genes: np.ndarray, n_sets: int) -> np.ndarray:
        """Return `n_sets` rows of gene indices, each with a match for every one of the active `genes`.

        The bins depend only on the set's size, and `genes` themselves can be sampled. A random set is therefore
        exchangeable with its matched sets, which makes the p-values exact, unless `_widen_bin` extends a bin.
        """
        genes = self.select_active_genes(genes)
        bins, bin_by_gene = self._get_bins(len(genes))
        bin_indices, sizes = np.unique(bin_by_gene[genes], return_counts=True)
        pools = [self._widen_bin(bins[bin_index], genes) for bin_index in bin_indices]
        samples, is_drawn = [np.zeros((n_sets, 0), np.int64)] * len(pools), np.zeros((n_sets, len(bin_by_gene)), bool)
        # Pools can overlap. The smallest draw first, so that they are not used up.
        for index in np.argsort([len(pool) for pool in pools], kind="stable"):
            keys = self._generator.random((n_sets, len(pool := pools[index]))) + is_drawn[:, pool]
            samples[index] = pool[keys.argsort(axis=1)[:, : sizes[index]]]
            np.put_along_axis(is_drawn, samples[index], True, axis=1)
        return np.hstack([np.zeros((n_sets, 0), np.int64), *samples])

    def _widen_bin(self, bin_genes: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Return `bin_genes`, with the nearest similar genes added if `genes` exceed `_MAX_TARGET_FRACTION` of them.

        The genes of one programme share a level of expression. They would fill their bin, and the random sets would
        knock out the programme too.
        """
        target_genes = np.intersect1d(bin_genes, genes)
        # One gene cannot crowd a bin.
        if (n_missing := round((len(target_genes) - 1) / _MAX_TARGET_FRACTION) - len(bin_genes)) <= 0:
            return bin_genes
        candidates = np.setdiff1d(np.flatnonzero(self.expression > 0), np.union1d(bin_genes, genes))
        distances = np.max(
            [
                np.abs(np.log(values[candidates]) - np.log(values[target_genes]).mean())
                for values in (self.expression, self._abundance)
            ],
            axis=0,
        )
        nearest = np.argsort(distances, kind="stable")[:n_missing]
        return np.append(bin_genes, candidates[nearest[distances[nearest] < np.log(_MAX_ABUNDANCE_RATIO) / 2]])

    def _get_bins(self, set_size: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the genes of each bin, and the bin index of each gene."""
        genes = np.flatnonzero(self.expression > 0)
        max_bin_size = max(len(genes) // _MIN_BINS, 10)
        min_bin_size = min(max(_MIN_MATCHES // max(set_size, 1), _MIN_BIN_SIZE), max_bin_size)
        if min_bin_size not in self._bins_by_min_size:
            target_bin_size = min(max(min_bin_size, _TARGET_BIN_SIZE), max_bin_size)
            bins = list(self._split_into_bins(genes, min_bin_size, target_bin_size))
            bin_by_gene = np.zeros(len(self.expression), np.int64)
            bin_by_gene[np.concatenate(bins)] = np.repeat(np.arange(len(bins)), [len(bin_genes) for bin_genes in bins])
            self._bins_by_min_size[min_bin_size] = bins, bin_by_gene
        return self._bins_by_min_size[min_bin_size]

    def _split_into_bins(self, genes: np.ndarray, min_bin_size: int, target_bin_size: int) -> Iterator[np.ndarray]:
        """Bisect `genes` recursively, by log expression or by log(abundance / expression), whichever varies more."""
        abundance = self._abundance[genes]
        if len(genes) < 2 * min_bin_size or (
            len(genes) < 2 * target_bin_size and abundance.max() < _MAX_ABUNDANCE_RATIO * abundance.min()
        ):
            yield genes
            return
        log_expression = np.log(self.expression[genes])
        sort_key = max(log_expression, np.log(abundance) - log_expression, key=np.std)
        sorted_genes = genes[np.argsort(sort_key, kind="stable")]
        # Split in proportion to a whole number of bins, so that the final sizes are close to `min_bin_size`.
        n_bins = len(genes) // min_bin_size
        for part in np.split(sorted_genes, [len(genes) * (n_bins // 2) // n_bins]):
            yield from self._split_into_bins(part, min_bin_size, target_bin_size)


def compute_empirical_p_values(observed: np.ndarray, null: np.ndarray, two_sided: np.ndarray) -> np.ndarray:
    """Return, for each column of `null` (sets × measures), the fraction of sets at least as extreme as `observed`.

    The observed set is counted. Two-sided measures use the distance from the median, because any knockout moves Phc
    slightly. A random set whose measure is NaN counts as extreme.
    """
    p_values = np.full(len(observed), np.nan)
    is_finite = np.isfinite(observed)
    values = np.vstack([observed, null])[:, is_finite]
    extremity = np.where(two_sided[is_finite], np.abs(values - np.nanmedian(values, axis=0)), values)
    p_values[is_finite] = np.mean(~(extremity < extremity[0] - 1e-12), axis=0)
    return p_values
