"""The stored form of the pruned graph, from which any gene's local variability is computed on request."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.analyses.raceid.variance_curve import VarianceCurve
from cellplasticity.analyses.raceid.varid.local_variance import compute_corrected_variance, compute_local_moments
from cellplasticity.analyses.raceid.varid.residuals import compute_pearson_residuals, estimate_gene_rates
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import expand_to_all_cells

# On-request column kind -> value of the `variability` parameter.
MEASURE_BY_COLUMN_KIND = {"noise": "corrected", "residual_noise": "residuals"}


class Neighbourhoods(NamedTuple):
    """The pruned graph over `rows`, the cells that passed the filter. `links` and `depth` follow their order."""

    rows: np.ndarray
    links: sparse.csr_matrix
    depth: np.ndarray
    baseline: VarianceCurve

    def compute_variability(self, counts: np.ndarray, measure: str) -> tuple[np.ndarray, np.ndarray]:
        """Return (local variability, mask of genes expressed in the neighbourhood) for dense cells × genes `counts`."""
        mean, variance = compute_local_moments(counts, self.links)
        if measure == "corrected":
            return compute_corrected_variance(mean, variance, self.baseline), mean > 0
        residuals = compute_pearson_residuals(counts, self.depth, estimate_gene_rates(counts, self.depth))
        return compute_local_moments(residuals, self.links)[1], mean > 0

    def compute_gene_variability(self, data: Dataset, genes: np.ndarray, measure: str) -> np.ndarray:
        return self.compute_variability(data.read_values(genes=genes)[self.rows].toarray(), measure)[0]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "rows": self.rows,
            "link_starts": self.links.indptr,
            "link_ends": self.links.indices,
            "link_probabilities": self.links.data,
            "depth": self.depth,
            "baseline": np.array(self.baseline),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Neighbourhoods:
        n_cells = len(arrays["rows"])
        csr_arrays = arrays["link_probabilities"], arrays["link_ends"], arrays["link_starts"]
        links = sparse.csr_matrix(csr_arrays, shape=(n_cells, n_cells))
        return cls(arrays["rows"], links, arrays["depth"], VarianceCurve(*arrays["baseline"]))


def derive_column(layer: Layer, data: Dataset, kind: str, key: str) -> np.ndarray:
    """Compute the on-request column of `kind` for the gene `key`."""
    neighbourhoods = Neighbourhoods.from_arrays(layer.arrays)
    values = neighbourhoods.compute_gene_variability(data, data.require_genes([key]), MEASURE_BY_COLUMN_KIND[kind])
    return expand_to_all_cells(data, neighbourhoods.rows, values[:, 0])
