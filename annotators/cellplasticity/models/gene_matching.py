"""Matching of a reference's genes to a query's, and reindexing of the query's columns."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import VAR_COLUMN, ParameterRef
from cellplasticity.models.classifier import Cells
from cellplasticity.numerics.column_mapping import remap_columns
from cellplasticity.numerics.csr import compute_row_totals

_MIN_SHARED_GENES = 50
_MIN_SHARED_FRACTION = 0.05


def find_genes(
    genes: Sequence[str], ids: Sequence[str], species: str | None, query: Dataset, cross_species: bool
) -> np.ndarray:
    """Return the index in `query` of each reference gene, or -1. Genes are matched by name, and then by `ids`.

    Raise `InputError` if too few genes are shared, or if the species differ and `cross_species` is false.
    """
    if species and query.species and species != query.species and not cross_species:
        raise InputError(
            t"The reference is {species} and the dataset is {query.species}. Use a {query.species} reference, or set "
            t"{ParameterRef('cross_species')} to match genes by name, which finds only the orthologs that share a "
            t"symbol."
        )
    positions = query.get_gene_indices(genes)
    if ids and (unmatched := np.flatnonzero(positions < 0)).size:
        positions[unmatched] = query.get_gene_indices(ids[gene] for gene in unmatched.tolist())
    # If several reference genes match one query gene, only one is kept, and an exact match takes precedence.
    order = np.argsort(np.array(query.genes, dtype=object)[positions] != np.array(genes, dtype=object), kind="stable")
    first_matches = order[np.unique(positions[order], return_index=True)[1]]
    positions = np.where(np.isin(np.arange(len(genes)), first_matches), positions, -1)

    n_shared = np.count_nonzero(positions >= 0)
    if n_shared < max(min(_MIN_SHARED_GENES, len(genes) / 2), _MIN_SHARED_FRACTION * min(len(genes), query.n_genes)):
        raise InputError(
            t"Only {n_shared:,} of the reference's {len(genes):,} genes are among the dataset's {query.n_genes:,}. "
            t"The reference names genes like {format_names(_get_example_genes(genes))}, and the dataset like "
            t"{format_names(_get_example_genes(query.genes))}. The likely cause is symbols against ids (set "
            t"{ParameterRef('gene_key')} to the {VAR_COLUMN} that matches), another species, or a dataset cut down to "
            t"a few genes."
        )
    return positions


def find_shared_genes(reference: Dataset, query: Dataset, cross_species: bool = False) -> np.ndarray:
    """Return the indices in `reference` of the genes that are also in `query`."""
    return np.flatnonzero(find_genes(reference.genes, reference.gene_ids, reference.species, query, cross_species) >= 0)


def _get_example_genes(genes: Sequence[str]) -> Sequence[str]:
    return genes[len(genes) // 2 :][:3]


def reindex_genes(values: sparse.csr_matrix, targets: np.ndarray, n_genes: int, *, signed: bool) -> Cells:
    """Move column i of `values` to column `targets[i]` of `n_genes`, or drop it if that is -1.

    Negative entries are dropped unless `signed`. Library sizes count only the retained entries. Indices are sorted, so
    that floating-point sums do not depend on the input's gene order.
    """
    values = remap_columns(values, targets, n_genes, signed=signed)
    totals = compute_row_totals(values)
    return Cells.from_matrix(values, np.where((totals > 0) & (not signed), totals, 1))
