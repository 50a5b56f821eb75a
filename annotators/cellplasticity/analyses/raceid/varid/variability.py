"""Summarise local variability in blocks of genes, because the cells × genes matrix would not fit in memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from cellplasticity.analyses.raceid.gene_modules import TimeBins
from cellplasticity.analyses.raceid.varid.comparison import (
    GroupComparison,
    compare_groups,
    compute_group_means,
    compute_log2_fold_change,
    estimate_expected_variability,
)
from cellplasticity.analyses.raceid.varid.neighbourhoods import Neighbourhoods
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL, adjust_benjamini_hochberg
from cellplasticity.numerics.threads import map_parallel

MIN_FOLD_CHANGE = 1.25
MAX_P_ADJUSTED = 0.001
_GENES_PER_BLOCK = 32
_MAX_TABLE_ROWS = 500_000


class VariabilityStatistics(NamedTuple):
    """Summaries of local variability.

    `noise` is each cell's mean variability over the genes expressed in its neighbourhood. `expression` is 2 × groups ×
    genes: the mean counts inside and outside each group. `trends` is the output of `TimeBins.summarise_bins`, and has
    no rows without time bins.
    """

    noise: np.ndarray
    comparison: GroupComparison
    expression: np.ndarray
    trends: np.ndarray


def compute_variability_statistics(
    data: Dataset,
    genes: np.ndarray,
    neighbourhoods: Neighbourhoods,
    measure: str,
    membership: sparse.csr_matrix,
    time_bins: TimeBins | None,
    progress: Callable[[float], None],
) -> VariabilityStatistics:
    chunks = [block[:, genes].tocsc() for _, block in data.iter_chunks(neighbourhoods.rows)]

    def process_block(start: int) -> tuple[np.ndarray, ...]:
        counts = np.vstack([chunk[:, start : start + _GENES_PER_BLOCK].toarray(order="C") for chunk in chunks])
        values, is_expressed = neighbourhoods.compute_variability(counts, measure)
        trends = np.empty((0, values.shape[1]))
        if time_bins:
            trends = time_bins.summarise_bins(time_bins.membership.T @ values, time_bins.membership.T @ values**2)
        per_cell = np.einsum("ij,ij->i", values, is_expressed), is_expressed.sum(axis=1, dtype=np.uint8)
        return (
            *per_cell,
            np.array(compare_groups(values, membership)),
            np.array(compute_group_means(counts, membership)),
            trends,
        )

    blocks = map_parallel(process_block, range(0, len(genes), _GENES_PER_BLOCK), progress)
    sums, n_expressed, *per_gene = zip(*blocks, strict=True)
    comparison, expression, trends = (np.concatenate(parts, axis=-1) for parts in per_gene)
    noise = sum(sums, np.zeros(membership.shape[0])) / np.maximum(sum(n_expressed, np.zeros(membership.shape[0])), 1)
    return VariabilityStatistics(noise, GroupComparison(*comparison), expression, trends)


def build_variable_gene_table(
    statistics: VariabilityStatistics, groups: list[str], genes: list[str], overlap_factor: float, published_test: bool
) -> pd.DataFrame:
    """Return a row for each gene in each group, most variable first, up to `_MAX_TABLE_ROWS` in total.

    The baseline does not remove all dependence on the mean, so higher expression alone can pass the published
    thresholds. A variable gene must therefore also exceed the fold change of genes with similar expression.
    `published_test` treats overlapping neighbourhoods as independent, so its p-values are far too small.
    """
    tables = []
    for row, group in enumerate(groups):
        mean_inside, mean_outside, z, p_value = (array[row] for array in statistics.comparison)
        counts_inside, counts_outside = statistics.expression[:, row]
        fold_change = compute_log2_fold_change(mean_inside, mean_outside)
        p_adjusted = adjust_benjamini_hochberg(p_value)
        expected_fold_change = compute_log2_fold_change(
            estimate_expected_variability(counts_inside, mean_inside),
            estimate_expected_variability(counts_outside, mean_outside),
        )
        effect_size = np.minimum(fold_change, fold_change - expected_fold_change)
        p_overlap_adjusted = adjust_benjamini_hochberg(special.ndtr(-z / np.sqrt(overlap_factor)))
        is_significant = (p_adjusted < MAX_P_ADJUSTED) & (published_test | (p_overlap_adjusted < SIGNIFICANCE_LEVEL))
        table = pd.DataFrame(
            {
                "group": group,
                "gene": genes,
                "variable": (effect_size > np.log2(MIN_FOLD_CHANGE)) & is_significant,
                "log2_fold_change": fold_change,
                "log2_excess": fold_change - expected_fold_change,
                **({"p_value": p_value, "p_adjusted": p_adjusted} if published_test else {}),
                "p_overlap_adjusted": p_overlap_adjusted,
                "variability": mean_inside,
                "variability_elsewhere": mean_outside,
                "mean_count": counts_inside,
                "mean_count_elsewhere": counts_outside,
            }
        )
        tables.append(table.iloc[np.lexsort((-effect_size, ~table["variable"]))[: _MAX_TABLE_ROWS // len(groups)]])
    return pd.concat(tables, ignore_index=True)
