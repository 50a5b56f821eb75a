"""Run `gsea`: rank all genes by fold change in each comparison, and test each set against the ranking."""

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.gene_sets import MatchedLibrary, load_dataset_gene_sets, match_gene_sets
from cellplasticity.analyses._common.replicates import (
    COMPARISON_KEYS,
    Comparison,
    adjust_p_values_by_unit,
    drop_term_column,
)
from cellplasticity.analyses.expression import ComparisonInfo
from cellplasticity.analyses.expression.comparisons import build_comparison_info, plan_comparisons, validate_comparisons
from cellplasticity.analyses.expression.gsea import GseaParameters
from cellplasticity.analyses.expression.pool_sums import iter_summed_batches
from cellplasticity.analyses.expression.results import ComparisonResult, combine_results
from cellplasticity.contract import Context, Result, make_caution
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.pseudobulk import compute_log2_fold_change
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.count_model.set_shifts import compute_set_shifts, remove_nuisance_effects
from cellplasticity.numerics.enrichment import run_preranked_gsea
from cellplasticity.numerics.linear_model import UntestableError

# Samples are weighted equally, so smaller ones would add too much noise.
MIN_CELLS_PER_SAMPLE = 10
_COLUMNS = [
    *COMPARISON_KEYS,
    "gene_set",
    "n_genes",
    "es",
    "nes",
    "p_value",
    "p_adjusted",
    "significant",
    "leading_edge",
    "unit",
]


_NO_REPLICATES_NOTE = make_caution(
    "no_replicates",
    t"Where the unit is the cell, p-values come from permuting genes. They say that a set stands out in this ranking, "
    t"not that it would in other samples. Samples in {ParameterRef('sample_key')} allow a test over them.",
)


def validate_request(data: Dataset, parameters: GseaParameters) -> None:
    validate_comparisons(data, parameters, "Enrichment")
    _load_library(data, parameters)


def run_gsea(data: Dataset, parameters: GseaParameters, context: Context) -> Result[ComparisonInfo]:
    library = _load_library(data, parameters)
    test_data, comparisons, plan_notes = plan_comparisons(data, parameters, context)
    testable = [comparison for comparison in comparisons if not comparison.describe_cell_shortage(parameters.min_cells)]
    # Sort the genes by name, so that tie-breaking is independent of the file's gene order.
    order = np.argsort(data.genes)
    names, sorted_indices = np.array(data.genes)[order], np.argsort(order)
    sets = {name: sorted_indices[match.indices] for name, match in library.sets.items()}
    results: list[ComparisonResult] = []
    for batch in iter_summed_batches(test_data, testable, context.progress):
        for comparison, sums in batch:
            context.progress(len(results) / len(testable), f"Testing gene sets in {comparison.cell_type}")
            results.append(_test_comparison(comparison, sums.per_10k[:, order], sets, names, parameters))
    table, summary, notes = combine_results(comparisons, results, parameters.min_cells, MIN_CELLS_PER_SAMPLE)
    table["p_adjusted"] = adjust_p_values_by_unit(table)
    tables = {"gsea": table.assign(significant=table["p_adjusted"] <= 0.05)[_COLUMNS], "comparisons": summary}
    has_terms = not parameters.hybrids and Design.from_parameters(data, parameters).has_terms
    return Result(
        tables=tables if has_terms else drop_term_column(tables),
        info=build_comparison_info(data, parameters),
        notes=[*library.notes, *notes, *plan_notes, *[_NO_REPLICATES_NOTE] * bool((table["unit"] == "cell").any())],
        figures={"dots": "Enriched gene sets by cell type"},
    )


def _test_comparison(
    comparison: Comparison,
    per_10k: np.ndarray,
    sets_by_name: dict[str, np.ndarray],
    genes: np.ndarray,
    parameters: GseaParameters,
) -> ComparisonResult:
    """Run GSEA on one comparison.

    With replicates, samples are weighted equally, and a set's p-value is the larger of the permutation test's and the
    replicate test's. Unless the design is plain, genes are ranked by the term's coefficient on the log scale.
    """
    sets, weights, design = list(sets_by_name.values()), comparison.pool_sizes, None
    if comparison.is_over_samples:
        try:
            weights, design = comparison.build_design_matrix(MIN_CELLS_PER_SAMPLE)
        except UntestableError as error:
            return ComparisonResult(comparison, skip_reason=error.reason)
    means = per_10k / comparison.pool_sizes[:, None]
    log_values = np.log2(means[weights > 0] + 1)
    if design is None or comparison.is_plain:
        log_fc = compute_log2_fold_change(*(np.average(means, 0, weights * side) for side in comparison.side_masks))
    else:
        log_values = remove_nuisance_effects(means[weights], design)
        log_fc = np.linalg.pinv(design)[-1] @ log_values
    enrichment = run_preranked_gsea(log_fc, sets, parameters.permutations, parameters.seed)
    table = pd.DataFrame(enrichment._asdict()).assign(
        gene_set=list(sets_by_name),
        n_genes=list(map(len, sets)),
        leading_edge=[", ".join(genes[edge]) for edge in enrichment.leading_edge],
    )
    if design is not None:
        shifts, p_values = compute_set_shifts(log_values, design, sets)
        table["p_value"] = np.maximum(enrichment.p_value, np.where(shifts * enrichment.es > 0, p_values, 1))
    unit = "cell" if design is None else "sample"
    return ComparisonResult(comparison, unit, table.sort_values("nes", ascending=False))


def _load_library(data: Dataset, parameters: GseaParameters) -> MatchedLibrary:
    sets = load_dataset_gene_sets(data, parameters.gene_sets)
    return match_gene_sets(data, sets, parameters.min_genes, min(parameters.max_genes, data.n_genes - 1))
