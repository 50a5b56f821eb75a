"""The questions, finding, methods text and labels of `gsea`."""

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
from cellplasticity.contract.guide import Finding, Guide, format_count
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer) -> Finding:
    significant, skipped = layer.table("gsea").query("significant"), describe_skipped_comparisons(layer)
    if significant.empty:
        return Finding(f"{format_finding_prefix(layer)}No gene set is shown to differ.{skipped}")
    strongest = significant.loc[significant["nes"].abs().idxmax()]
    sentence = (
        f"{format_finding_prefix(layer)}Gene sets that differ: {significant['gene_set'].nunique():,} of "
        f"{layer.table('gsea')['gene_set'].nunique():,}. The strongest is "
        f"{strongest['gene_set']}, which is {'higher' if strongest['nes'] > 0 else 'lower'} in "
        f"{strongest['condition']} than in {strongest['control']} ({strongest['cell_type']}).{skipped}"
    )
    return Finding(sentence, {"gene": strongest["leading_edge"].partition(",")[0]})


def describe_methods(layer: Layer) -> str:
    parameters, table = layer.parameters, layer.table("gsea")
    replicate_sentence = " A set also had to pass a moderated t-test of its score over replicates."
    return (
        f"Genes were ranked by log2 fold change {describe_comparison(layer)}. {describe_cell_limit(layer)} "
        f"The {format_count(table['gene_set'].nunique(), 'set')} of {parameters['gene_sets']} with "
        f"{parameters['min_genes']} to {parameters['max_genes']} genes in the data were tested for enrichment with at "
        f"least {parameters['permutations']:,} permutations, and were significant at a Benjamini-Hochberg adjusted p "
        f"of 0.05 or less.{replicate_sentence if 'sample' in set(table['unit']) else ''}"
    )


GUIDE = Guide(
    "Gene-set enrichment",
    build_questions("pathways", ["gene_sets"]),
    describe_finding,
    describe_methods,
    ["Subramanian et al., PNAS 102:15545, 2005 (gene-set enrichment analysis)", shared_text.FDR],
    fields=FIELDS | {"permutations": "Permutations"},
    tables={"gsea": "All gene sets"},
    columns=COLUMNS
    | {
        "es": "The enrichment score",
        "nes": "The score over that of random sets of its size. Above zero, the set rises",
        "leading_edge": "The genes that carry the enrichment",
    },
)
