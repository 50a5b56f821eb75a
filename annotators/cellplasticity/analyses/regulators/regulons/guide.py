"""The panel and report text of `regulons`."""

from collections.abc import Mapping
from typing import Any

from cellplasticity.analyses._common.design_text import describe_design
from cellplasticity.analyses.regulators.regulons import RegulonsInfo
from cellplasticity.analyses.regulators.regulons.activity import FDR, MIN_DIFFERENCE
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_count
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.design import ALL_CELLS


def describe_finding(layer: Layer[RegulonsInfo]) -> Finding:
    if not (names := layer.info["regulons"]):
        return Finding("No regulon was found. A larger database of targets, or none, may give some.")
    sentence = f"{format_count(len(names), 'regulon')} {'was' if len(names) == 1 else 'were'} scored."
    top_regulon, figure = None, "by_type"
    if "specificity" in layer.table_names and len(table := layer.table("specificity")):
        row = table.loc[table["specificity"].idxmax()]
        top_regulon = row["regulon"]
        sentence += f" The most specific is {top_regulon}, for {row['cell_type']}."
    if "differences" in layer.table_names and len(significant_rows := layer.table("differences").query("significant")):
        row = significant_rows.loc[significant_rows["difference"].abs().idxmax()]
        top_regulon, figure = row["regulon"], "between_conditions"
        sentence += (
            f" {top_regulon} changes most between conditions: it {'rises' if row['difference'] > 0 else 'falls'} in "
            f"{row['cell_type']}, for {row['condition']} against {row['control']}."
        )
    return Finding(sentence, {"kind": "regulon", "key": top_regulon or names[0]}, figure)


def describe_methods(layer: Layer[RegulonsInfo]) -> str:
    text = _describe_scoring(layer.parameters)
    if "differences" not in layer.table_names or (table := layer.table("differences")).empty:
        return text
    scope = "without regard to cell type" if ALL_CELLS in set(table["cell_type"]) else "within each cell type"
    units = " or ".join(sorted(table["unit"].unique(), reverse=True))
    has_two_factors = isinstance(layer.parameters["condition_key"], list)
    return (
        f"{text} Standardised activity was compared {scope}, {describe_design(layer)}, by moderated t-tests over "
        f"{units}. A change was significant at a Benjamini-Hochberg adjusted p below {FDR} and a difference above "
        f"{MIN_DIFFERENCE}." + " An interaction also had to hold for the targets' log expression." * has_two_factors
    )


def _describe_scoring(parameters: Mapping[str, Any]) -> str:
    if parameters["regulons"] is not None:
        return f"The regulons of {parameters['regulons']} were scored by AUCell."
    pruning_clause = (
        f"pruned to the known targets in {parameters['prior']}"
        if parameters["prior"] is not None
        else "not pruned, so they are co-expression modules"
    )
    return (
        f"Targets of transcription factors were inferred by gradient boosting, after SCENIC. "
        f"The modules were {pruning_clause}. Their activity was scored by AUCell."
    )


_WITHOUT_IMPORTED_REGULONS = {"regulons": [None]}
GUIDE = Guide(
    "Regulons (SCENIC)",
    [
        Question(
            "Which transcription factors are active, and where?",
            "Regulators and knockouts",
            primary_fields=("prior", "tfs"),
            required_fields=("prior|tfs|regulons",),
            requirements=("unscaled",),
        )
    ],
    describe_finding,
    describe_methods,
    [shared_text.SCENIC],
    fields={
        "regulons": FieldDisplay("Finished regulons", "A file of them, to score in place of new ones."),
        "min_genes": FieldDisplay("Fewest genes in a module", visible_when=_WITHOUT_IMPORTED_REGULONS),
        "repressors": FieldDisplay("Keep repressors", visible_when=_WITHOUT_IMPORTED_REGULONS),
        "mask_zeros": FieldDisplay("Signs from expressing cells only", visible_when=_WITHOUT_IMPORTED_REGULONS),
        "max_cells": FieldDisplay("Most cells", visible_when=_WITHOUT_IMPORTED_REGULONS),
        "max_genes": FieldDisplay("Most target genes", visible_when=_WITHOUT_IMPORTED_REGULONS),
    },
    tables={
        "regulons": "Targets of each regulon",
        "summary": "The regulons",
        "network": "The network before pruning",
        "specificity": "Specificity for each type",
        "differences": "Between conditions",
    },
    columns={
        "regulon": "The regulon",
        "sign": "Whether the factor activates (+) or represses (−)",
        "weight": "The factor's importance for that target",
        "specificity": "How closely its activity matches the type, from 0 to 1",
        "mean_activity": "Its mean activity in the type",
        "difference": "The change in standardised activity",
        "t": "The moderated t statistic",
    },
)
