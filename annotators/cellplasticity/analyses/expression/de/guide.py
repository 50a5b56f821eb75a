"""The questions, finding, methods text and labels of `de`."""

from cellplasticity.analyses._common.design_text import (
    describe_directions,
    describe_gene_counts,
)
from cellplasticity.analyses.expression.de import SIGNIFICANT_LOG_FC
from cellplasticity.analyses.expression.guide import (
    COLUMNS,
    FIELDS,
    build_questions,
    describe_cell_limit,
    describe_comparison,
    describe_skipped_comparisons,
    format_finding_prefix,
)
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, format_count, join_names
from cellplasticity.contract.layer import Layer
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL

# Before this version of `de`, `min_log_fc` had no effect on tests over samples.
_FIRST_VERSION_WITH_LOG_FC_LIMIT = 4


def describe_finding(layer: Layer) -> Finding:
    significant, skipped = layer.table("de").query("significant"), describe_skipped_comparisons(layer)
    if significant.empty:
        return Finding(f"{format_finding_prefix(layer)}No gene is shown to differ.{skipped}", figure="volcano")
    by_type = significant.groupby("cell_type", observed=True)["gene"].nunique()
    genes = significant.sort_values("p_value", kind="stable").drop_duplicates("gene")
    type_text = f", most in {by_type.idxmax()} ({by_type.max():,})" if len(by_type) > 1 else ""
    if len(by_type) == 1 < layer.table("comparisons")["cell_type"].nunique():
        type_text = f", all in {by_type.index[0]}"
    top = genes[:4]
    sentence = (
        f"{format_finding_prefix(layer)}{format_count(len(genes), 'gene')} "
        f"{'differs' if len(genes) == 1 else 'differ'}{type_text}.{_describe_terms(layer)} "
        f"The surest: {describe_directions(top, top['gene'], top['log_fc'] > 0)}.{skipped}"
    )
    return Finding(sentence, {"gene": top["gene"].iloc[0]}, "volcano")


def _describe_terms(layer: Layer) -> str:
    """Return a sentence, with a leading space, that counts significant genes by term or by condition, or ""."""
    if "term" in (table := layer.table("de")):
        return describe_gene_counts(table, table["significant"])
    if "ranking" not in layer.table_names:
        return ""
    rows = layer.table("ranking").query("n_significant > 0").itertuples()
    names = [f"{row.condition} against {row.control} ({row.n_significant:,})" for row in rows]
    return f" By comparison: {join_names(names, 3)}."


def describe_methods(layer: Layer) -> str:
    parameters, units = layer.parameters, set(layer.table("comparisons")["unit"])
    text = f"Genes were compared {describe_comparison(layer)}. {describe_cell_limit(layer)}"
    if "sample" in units:
        text += (
            " Counts were summed by replicate and scaled by TMM. Each gene took the larger p-value of a "
            "quasi-likelihood test (for counts) and a moderated t-test of logarithms, with Benjamini-Hochberg "
            f"adjustment over {'each term' if 'term' in layer.table('de') else 'the table'}."
        )
    if "cell" in units:
        text += (
            f" {'Where samples were too few, cells' if 'sample' in units else 'Cells'} were the replicates in "
            "Wilcoxon's rank-sum test, with Bonferroni's adjustment. It tested the genes that were detected in "
            f"{100 * parameters['min_share']:g}% of either side and had a log2 fold change of at least "
            f"{parameters['min_log_fc']:g}."
        )
    return f"{text} A gene was significant at {describe_significance(layer)}."


def describe_significance(layer: Layer) -> str:
    """Return the thresholds of the column `significant` as a noun phrase, for the methods and the captions."""
    limit = SIGNIFICANT_LOG_FC
    is_over_cells = "sample" not in set(layer.table("comparisons")["unit"])
    if is_over_cells or layer.provenance["annotator_version"] >= _FIRST_VERSION_WITH_LOG_FC_LIMIT:
        limit = max(limit, layer.parameters["min_log_fc"])
    range_text = f" (for a slope, over the range of {key})" if (key := layer.parameters.get("trend_key")) else ""
    return f"an adjusted p below {SIGNIFICANCE_LEVEL} and an absolute log2 fold change above {limit:g}{range_text}"


def list_references(layer: Layer) -> list[str]:
    return [shared_text.EDGER, shared_text.LIMMA, shared_text.FDR] if "sample" in set(layer.table("de")["unit"]) else []


GUIDE = Guide(
    "Differential expression",
    build_questions("genes"),
    describe_finding,
    describe_methods,
    list_references,
    fields=FIELDS
    | {
        "method": FieldDisplay(
            "Test",
            "",
            choices={"auto": "Over samples, if there are any", "pseudobulk": "Over samples", "wilcoxon": "Over cells"},
        ),
        "min_share": FieldDisplay(
            "Least share of cells with a gene",
            "For the test over cells.",
            visible_when={"method": ["auto", "wilcoxon"]},
        ),
        "min_log_fc": FieldDisplay("Least log2 fold change", "A significant gene must exceed both this and 0.5."),
    },
    tables={
        "de": "All genes",
        "top_genes": "The best significant genes",
        "ranking": "Comparisons, by their number of significant genes",
        "hybrid_genes": "Genes unlike both parents",
    },
    columns=COLUMNS
    | {
        "share_condition": "The share of the condition's cells that detect the gene",
        "share_control": "The share of the control's cells that do",
        "significant": "Whether both the adjusted p-value and the fold change pass their thresholds",
        "n_up": "Significant genes that rise",
        "n_down": "Significant genes that fall",
        "n_significant": "Genes that are significant in at least one type",
        "min_p_adjusted": "The smallest adjusted p-value of any gene",
        "pattern": "Whether hybrids are above, below or between their parents",
        "lowest_log_fc": "The lower of the two log2 fold changes",
        "highest_log_fc": "The higher of the two log2 fold changes",
    },
)
