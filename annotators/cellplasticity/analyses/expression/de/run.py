"""Run `de`: test each comparison by the method that its design allows, and combine the tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.replicates import (
    COMPARISON_KEYS,
    Comparison,
    adjust_p_values_by_unit,
    drop_term_column,
)
from cellplasticity.analyses.expression import ComparisonInfo
from cellplasticity.analyses.expression.comparisons import build_comparison_info, plan_comparisons, validate_comparisons
from cellplasticity.analyses.expression.de import SIGNIFICANT_LOG_FC, DeParameters
from cellplasticity.analyses.expression.de.methods import WilcoxonBatch, run_pseudobulk_test
from cellplasticity.analyses.expression.pool_sums import PoolSums, iter_summed_batches
from cellplasticity.analyses.expression.results import ComparisonResult, combine_results
from cellplasticity.contract import Context, Progress, Result, scale_progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import NO_COLUMN, Design
from cellplasticity.errors import InputError
from cellplasticity.messages import ColumnRef, ParameterRef
from cellplasticity.numerics.linear_model import UntestableError
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL
from cellplasticity.numerics.threads import limit_blas_threads, map_parallel

N_TOP_GENES = 20
_FEW_SAMPLES_THRESHOLD = 4
_COLUMNS = [
    *COMPARISON_KEYS,
    "gene",
    "log_fc",
    "p_value",
    "p_adjusted",
    "significant",
    "share_condition",
    "share_control",
    "unit",
]


def validate_request(data: Dataset, parameters: DeParameters) -> None:
    validate_comparisons(data, parameters, "Differential expression")
    if parameters.method == "pseudobulk" and not (parameters.sample_key or parameters.donor_key):
        raise InputError(
            t"Pseudobulk needs {ParameterRef('sample_key')} or {ParameterRef('donor_key')}, the column that holds "
            t"biological replicates."
        )
    if parameters.method == "wilcoxon" and not (
        parameters.hybrids or Design.from_parameters(data, parameters).is_plain
    ):
        raise InputError(
            t"Wilcoxon's test cannot fit covariates, two factors or a trend. Leave {ParameterRef('method')} out, or "
            t"give one {ParameterRef('condition_key')} with {ParameterRef('covariates', NO_COLUMN)} and "
            t"{ParameterRef('trend_key', NO_COLUMN)}."
        )


@limit_blas_threads()
def run_de(data: Dataset, parameters: DeParameters, context: Context) -> Result[ComparisonInfo]:
    test_data, comparisons, plan_notes = plan_comparisons(data, parameters, context)
    testable = [comparison for comparison in comparisons if not comparison.describe_cell_shortage(parameters.min_cells)]
    results: list[ComparisonResult] = []
    for batch in iter_summed_batches(test_data, testable, context.progress):
        span = (len(results) / len(testable), (len(results) + len(batch)) / len(testable))
        results += _test_batch(test_data, batch, parameters, scale_progress(context.progress, *span))
    table, summary, notes = combine_results(comparisons, results, parameters.min_cells)
    table["gene"] = pd.Categorical.from_codes(table["gene"], data.genes).remove_unused_categories()
    is_pseudobulk = table["unit"] == "sample"
    table.loc[is_pseudobulk, "p_adjusted"] = adjust_p_values_by_unit(table[is_pseudobulk])
    terms = {comparison.term for comparison in comparisons}
    if not parameters.hybrids:
        table.loc[~is_pseudobulk, "p_adjusted"] = (table.loc[~is_pseudobulk, "p_adjusted"] * len(terms)).clip(upper=1)
    min_log_fc = max(SIGNIFICANT_LOG_FC, parameters.min_log_fc)
    # For a trend, the threshold applies to the change over the column's range, and the table holds the slope.
    table["significant"] = (table["p_adjusted"] < SIGNIFICANCE_LEVEL) & (table["log_fc"].abs() > min_log_fc)
    table["log_fc"] /= table["term"].astype(object).map({term.name: term.span for term in terms}).astype(float)
    table = table[_COLUMNS]
    significant = table[table["significant"]]
    summary_index = pd.MultiIndex.from_frame(summary[COMPARISON_KEYS])
    for column, in_direction in {"n_up": significant["log_fc"] > 0, "n_down": significant["log_fc"] < 0}.items():
        gene_counts = significant[in_direction].groupby(COMPARISON_KEYS, observed=True).size()
        summary[column] = gene_counts.reindex(summary_index, fill_value=0).to_numpy()
    top_genes = significant.groupby([*COMPARISON_KEYS, significant["log_fc"] > 0], observed=True).head(N_TOP_GENES)
    tables = {"de": table, "top_genes": top_genes.sort_values("p_value", kind="stable"), "comparisons": summary}
    if (summary["unit"] == "cell").any():
        notes.add_caution(
            "no_replicates",
            t"Where the unit is the cell, Wilcoxon's test treats cells as replicates: its p-values say nothing of "
            t"other animals or donors. Samples in {ParameterRef('sample_key')}, when there are enough, allow a "
            t"pseudobulk test.",
        )
    if summary["n_samples"].between(1, _FEW_SAMPLES_THRESHOLD).any():
        notes.add_caution(
            "few_replicates",
            t"With about two samples a side, each gene's variation is mostly borrowed from other genes, so one that "
            t"varies more than most can look significant. See {ColumnRef('n_samples')} in the table of comparisons.",
        )
    if parameters.hybrids:
        tables["hybrid_genes"] = _find_hybrid_specific_genes(table)
    elif len(terms) > 1:
        tables["ranking"] = _rank_terms(table)
    has_terms = not parameters.hybrids and Design.from_parameters(data, parameters).has_terms
    return Result(
        tables=tables if has_terms else drop_term_column(tables),
        info=build_comparison_info(data, parameters),
        notes=[*notes, *plan_notes],
        figures={"manhattan": "Fold changes by cell type", "volcano": "Volcanoes"},
    )


def _test_batch(
    data: Dataset, batch: Sequence[tuple[Comparison, PoolSums]], parameters: DeParameters, progress: Progress
) -> list[ComparisonResult]:
    wilcoxon_sums = {
        comparison: sums
        for comparison, sums in batch
        if parameters.method == "wilcoxon" or (parameters.method == "auto" and not comparison.is_over_samples)
    }
    wilcoxon = WilcoxonBatch(data, wilcoxon_sums, parameters) if wilcoxon_sums else None

    def test_comparison(item: tuple[Comparison, PoolSums]) -> ComparisonResult:
        comparison, sums = item
        if wilcoxon and comparison in wilcoxon_sums:
            return ComparisonResult(comparison, "cell", _sort_by_significance(wilcoxon.run_test(comparison)))
        try:
            table = run_pseudobulk_test(comparison, sums, parameters.min_cells, data.matrix_info.kind == "counts")
        except UntestableError as error:
            return ComparisonResult(comparison, skip_reason=error.reason)
        return ComparisonResult(comparison, "sample", _sort_by_significance(table))

    return map_parallel(test_comparison, batch, lambda fraction: progress(fraction, "Testing genes"))


def _sort_by_significance(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[np.lexsort((-table["log_fc"].abs(), table["p_value"]))]


def _rank_terms(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row per tested term, ranked by its number of significant genes and then by its smallest p-value."""
    ranking = (
        table.assign(significant_gene=table["gene"].where(table["significant"]))
        .groupby(COMPARISON_KEYS[1:], observed=True)
        .agg(
            n_significant=("significant_gene", "nunique"),
            n_tested=("gene", "nunique"),
            p_adjusted=("p_adjusted", "min"),
            p_value=("p_value", "min"),
        )
        .sort_values(["n_significant", "p_adjusted", "p_value"], ascending=[False, True, True], kind="stable")
    )
    ranking = ranking.drop(columns="p_value").rename(columns={"p_adjusted": "min_p_adjusted"}).reset_index()
    return ranking.assign(rank=np.arange(len(ranking)) + 1)[["rank", *ranking]]


def _find_hybrid_specific_genes(table: pd.DataFrame) -> pd.DataFrame:
    """Return the genes that differ from both parent types, each with the larger of its two adjusted p-values."""
    significant = table[table["p_adjusted"] < SIGNIFICANCE_LEVEL].groupby(["cell_type", "gene"], observed=True)
    genes = significant.agg(
        n_parents=("control", "size"),
        lowest_log_fc=("log_fc", "min"),
        highest_log_fc=("log_fc", "max"),
        p_adjusted=("p_adjusted", "max"),
    )
    genes = genes[genes.pop("n_parents") == 2].reset_index()
    conditions = [genes["lowest_log_fc"] > 0, genes["highest_log_fc"] < 0]
    genes.insert(2, "pattern", np.select(conditions, ["above both", "below both"], "between"))
    return genes.sort_values(["pattern", "p_adjusted"], kind="stable")
