"""The questions, finding, methods text and labels of `milode`."""

import pandas as pd

from cellplasticity.analyses._common.design_text import (
    describe_design,
    describe_directions,
    describe_gene_counts,
    format_comparison_prefix,
)
from cellplasticity.analyses.milode import MilodeInfo
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_count, join_names
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.design import ALL_CELLS


def describe_finding(layer: Layer[MilodeInfo]) -> Finding:
    """Report where abundance, the share of hybrids and genes change. Any change in abundance is coloured first."""
    abundance = _select_changes(layer, "abundance")
    sentence = format_comparison_prefix(layer) + _describe_changes(layer, "The share of cells", abundance, "log_fc")
    if "hybrids" in layer.table_names and len(hybrids := _select_changes(layer, "hybrids")):
        sentence += f" {_describe_changes(layer, 'The share of hybrids', hybrids, 'log_odds_ratio')}"
    if "genes" not in layer.table_names:
        return Finding(sentence, {"column": "abundance"})
    table = layer.table("genes")
    genes = table[is_changed := table["n_up"] + table["n_down"] > 0].drop_duplicates("gene")
    if genes.empty:
        return Finding(f"{sentence} No gene is shown to change in any.", {"column": "abundance"})
    top = genes[:4]
    sentence += (
        f" Genes that change in at least one: {len(genes):,}.{describe_gene_counts(table, is_changed)} "
        f"The surest: {describe_directions(top, top['gene'], top['n_up'] > top['n_down'])}."
    )
    return Finding(sentence, {"column": "abundance" if len(abundance) else "n_de"})


def _select_changes(layer: Layer[MilodeInfo], table_name: str) -> pd.DataFrame:
    """Return the significant rows of a table of neighbourhoods, with the commonest type of each as `cell_type`."""
    table, types = layer.table(table_name), layer.table("nhoods")["cell_type"].to_numpy(str)
    return table.assign(cell_type=types[table["nhood"]])[table["fdr_nhoods"] < layer.parameters["fdr"]]


def _describe_changes(layer: Layer[MilodeInfo], subject: str, rows: pd.DataFrame, effect_column: str) -> str:
    """Count the neighbourhoods of `rows` by comparison and direction, and name the type that changes most."""
    neighbourhoods = format_count(layer.info["n_nhoods"], "neighbourhood")
    if rows.empty:
        return f"{subject} is shown to change in none of {neighbourhoods}."
    rows = rows.sort_values(effect_column, key=abs, ascending=False, kind="stable")
    groups = rows.groupby(["condition", "control", rows[effect_column] > 0], observed=True, sort=False)["cell_type"]
    clauses = [
        f"{'higher' if is_higher else 'lower'} in {condition} than in {control} in {len(types):,}"
        + f" (most of all among {types.iloc[0]})" * (types.iloc[0] != ALL_CELLS)
        for (condition, control, is_higher), types in groups
    ]
    return f"{subject} changes in {rows['nhood'].nunique():,} of {neighbourhoods}. It is {join_names(clauses)}."


def describe_methods(layer: Layer[MilodeInfo]) -> str:
    parameters, neighbourhoods = layer.parameters, format_count(layer.info["n_nhoods"], "neighbourhood")
    if key := parameters["nhoods_key"]:
        text = f"{neighbourhoods} were taken from {key}."
    else:
        text = (
            f"Cells were grouped into {neighbourhoods} of order {parameters['order']} on a graph of "
            f"{parameters['k']} neighbours."
        )
    table_names = [name for name in ("abundance", "expression", "hybrids") if name in layer.table_names]
    text += (
        f" Their {join_names(table_names).replace('hybrids', 'share of hybrids')} "
        f"{'was' if len(table_names) == 1 else 'were'} compared {describe_design(layer)}, by quasi-likelihood tests "
        f"over replicates at a false discovery rate of {parameters['fdr']:g}."
    )
    if "expression" in layer.table_names:
        tested = layer.table("expression").query("tested")["nhood"].nunique()
        text += f" Genes could be tested in {tested:,} of the neighbourhoods."
        if not parameters["published_test"]:
            text += " They also had to pass a moderated t-test and a test over cells."
    return text


_WHEN_TESTING_GENES = {"expression": [True]}
GUIDE = Guide(
    "Neighbourhoods (miloDE)",
    [
        Question(
            "Where do the conditions differ?",
            "Conditions",
            primary_fields=("expression",),
            requirements=("replicates",),
        )
    ],
    describe_finding,
    describe_methods,
    [
        "Dann et al., Nature Biotechnology 40:245, 2022 (Milo)",
        "Missarova et al., Genome Biology 25:189, 2024 (miloDE)",
        shared_text.EDGER,
    ],
    fields={
        "k": "Neighbours",
        "order": "Steps to a neighbourhood's edge",
        "proportion": "Share of cells drawn",
        "set_cover": "Keep only enough to cover the cells",
        "nhoods_key": FieldDisplay("Your own neighbourhoods", "A stored matrix of cells by neighbourhoods.", "obsm"),
        "expression": "Test genes too",
        "min_cells": "Fewest cells of a sample",
        "min_count": FieldDisplay("Count that a gene must reach", visible_when=_WHEN_TESTING_GENES),
        "min_auc": FieldDisplay("Least AUC", visible_when=_WHEN_TESTING_GENES),
        "fdr": "False discovery rate",
        "abundance_weights": FieldDisplay(
            "Weights of the spatial FDR", "", choices={"distance": "By distance", "overlap": "By overlap"}
        ),
        "module_similarity": FieldDisplay("Likeness within a module", visible_when=_WHEN_TESTING_GENES),
        "hybrids": FieldDisplay("Test the share of hybrids", "By default, if the cells are annotated."),
        "contrast": "Comparison",
        "table": FieldDisplay("Show", choices={"abundance": "Abundance", "hybrids": "The share of hybrids"}),
    },
    tables={
        "abundance": "Abundance in each neighbourhood",
        "hybrids": "Hybrids in each neighbourhood",
        "expression": "Genes in each neighbourhood",
        "de": "Every test",
        "nhoods": "The neighbourhoods",
    },
    columns={
        "nhood": "The neighbourhood",
        "cell_type": "Its commonest type",
        "fdr_nhoods": "The false discovery rate across neighbourhoods",
        "fdr_genes": "The false discovery rate across genes",
        "min_fdr_nhoods": "Its best false discovery rate across neighbourhoods",
        "share_condition": "The share of hybrids in the condition",
        "share_control": "The share of hybrids in the control",
        "log_odds_ratio": "The log odds of being a hybrid, in the condition over the control",
        "n_de": "Genes that change here",
        "n_specific": "Genes that change here and in few other places",
        "tested": "Whether genes were tested",
        "auc": "How well a classifier tells the conditions apart",
        "n_tested": "Neighbourhoods in which it was tested",
        "n_up": "Neighbourhoods in which it rises",
        "n_down": "Neighbourhoods in which it falls",
        "direction": "Whether its genes rise or fall",
        "n_nhoods": "Neighbourhoods in which it changes",
        "top_genes": "Its leading genes",
        "index_cell": "The cell at its centre",
        "index_row": "That cell's row",
        "type_share": "The share of its cells that are of that type",
    },
)
