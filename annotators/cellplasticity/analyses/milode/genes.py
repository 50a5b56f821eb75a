"""Tables of one contrast's gene tests, with FDRs across genes and neighbourhoods, counts and modules."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses.milode import MilodeParameters
from cellplasticity.analyses.milode.correction import compute_global_fdr, compute_neighbourhood_fdr
from cellplasticity.analyses.milode.expression import GeneTests
from cellplasticity.analyses.milode.modules import cluster_gene_modules
from cellplasticity.numerics.stats import adjust_benjamini_hochberg, divide_or_nan

# A gene is specific if it is significant in at most this fraction of the tested neighbourhoods, or in only one.
MAX_SPECIFIC_FRACTION = 0.1
N_TOP_GENES = 12


class GeneTables(NamedTuple):
    """`counts` has a row for each neighbourhood; `module_log_fc` is neighbourhoods × modules."""

    de: pd.DataFrame
    genes: pd.DataFrame
    modules: pd.DataFrame
    counts: pd.DataFrame
    module_log_fc: np.ndarray


def build_gene_tables(
    tests: GeneTests, names: pd.Index, shared_cells: sparse.csr_matrix, parameters: MilodeParameters
) -> GeneTables:
    """Adjust the p-values in `tests` and tabulate them. `names` are the dataset's gene names.

    Unless `published_test` is set, both FDRs are at least the Benjamini–Hochberg FDR over all tests.
    """
    gene_indices, log_fc, p_values = _stack_tests(tests, len(names))
    tested, nhood_tested = np.isfinite(p_values), tests.reasons == ""
    fdr_nhoods = compute_neighbourhood_fdr(p_values, shared_cells)
    fdr = parameters.fdr
    global_fdr = np.zeros(tested.sum()) if parameters.published_test else compute_global_fdr(p_values[tested], fdr)
    fdr_nhoods[tested] = np.maximum(fdr_nhoods[tested], global_fdr)
    is_significant = fdr_nhoods < fdr
    # The published test calls a fraction `fdr` of unchanged genes, mostly in one neighbourhood, so require two.
    significant_genes = np.flatnonzero(is_significant.sum(axis=0) > parameters.published_test)
    module_labels = cluster_gene_modules(log_fc, fdr_nhoods, significant_genes, parameters.module_similarity)
    genes = pd.DataFrame(
        {
            "gene": names[gene_indices],
            "n_tested": tested.sum(axis=0),
            "n_up": (is_significant & (log_fc > 0)).sum(axis=0),
            "n_down": (is_significant & (log_fc < 0)).sum(axis=0),
            "min_fdr_nhoods": np.fmin.reduce(fdr_nhoods, axis=0),
            "module": module_labels,
        }
    )
    fdr_nhoods = fdr_nhoods[tested]

    n_genes = tested.sum(axis=1)
    fdr_genes, n_de = global_fdr, np.zeros(len(tested))
    for nhood, row in enumerate(np.split(fdr_genes, n_genes.cumsum()[:-1])):
        row[:] = np.maximum(row, adjust_benjamini_hochberg(p_values[nhood, tested[nhood]]))
        n_de[nhood] = (row < fdr).sum()
    is_specific = is_significant.sum(axis=0) <= max(MAX_SPECIFIC_FRACTION * nhood_tested.sum(), 1)
    counts = pd.DataFrame(
        {
            "n_genes": n_genes,
            "n_de": np.where(nhood_tested, n_de, np.nan),
            "n_specific": np.where(nhood_tested, is_significant[:, is_specific].sum(axis=1), np.nan),
        }
    )
    de = pd.DataFrame(
        {
            "nhood": np.repeat(np.arange(len(tested), dtype=np.int32), n_genes),
            "gene": pd.Categorical.from_codes(np.broadcast_to(gene_indices, tested.shape)[tested], names),
            "log_fc": log_fc[tested],
            "p_value": p_values[tested],
            "fdr_genes": fdr_genes,
            "fdr_nhoods": fdr_nhoods,
        },
        copy=False,
    )

    genes = genes[genes.n_tested > 0].sort_values("min_fdr_nhoods", kind="stable")
    patterns, rows = np.empty((len(tested), module_labels.max(initial=0)), dtype=np.float32), []
    for module, module_genes in genes[genes.module > 0].groupby("module"):
        changes = log_fc[:, module_genes.index]
        patterns[:, module - 1] = divide_or_nan(np.nansum(changes, axis=1), np.isfinite(changes).sum(axis=1))
        direction = "up" if module_genes.n_up.sum() > module_genes.n_down.sum() else "down"
        n_nhoods = (is_significant[:, module_genes.index].mean(axis=1) >= 0.5).sum()
        rows.append((module, len(module_genes), direction, n_nhoods, ", ".join(module_genes.gene[:N_TOP_GENES])))
    modules = pd.DataFrame(rows, columns=["module", "n_genes", "direction", "n_nhoods", "top_genes"])
    return GeneTables(
        de, genes, modules.astype(dict.fromkeys(["module", "n_genes", "n_nhoods"], int)), counts, patterns
    )


def _stack_tests(tests: GeneTests, n_genes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the genes tested anywhere, and neighbourhoods × those genes (log_fc, p_value) or NaN."""
    is_tested = np.zeros(n_genes, bool)
    for result in tests.by_nhood.values():
        is_tested[result.genes] = True
    columns, shape = is_tested.cumsum() - 1, (len(tests.reasons), is_tested.sum())
    log_fc, p_values = np.full(shape, np.nan, np.float32), np.full(shape, np.nan)
    for nhood, result in tests.by_nhood.items():
        log_fc[nhood, columns[result.genes]], p_values[nhood, columns[result.genes]] = result.log_fc, result.p_value
    return np.flatnonzero(is_tested).astype(np.int32), log_fc, p_values
