"""User-facing text of `varid`: its question, form labels, finding and methods."""

from cellplasticity.analyses.raceid.varid import VaridInfo
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import (
    ANY_VALUE,
    FieldDisplay,
    Finding,
    Guide,
    Question,
    format_cell_count,
    format_cell_selection,
    format_count,
    join_names,
)
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer[VaridInfo]) -> Finding:
    transitions, genes = layer.table("transitions"), layer.table("variable_genes").query("variable")["gene"].unique()
    sentence = f"VarID compared {_describe_groups(layer)}, from {format_cell_count(layer.info)}."
    if len(transitions) and transitions["probability"].max() > 0:
        row = transitions.loc[transitions["probability"].idxmax()]
        sentence += f" The likeliest transition is between {row['group_a']} and {row['group_b']}."
    cells = _describe_tested_cells(layer, "one group")
    if len(genes):
        sentence += f" Genes that vary more in {cells} than elsewhere: {join_names(genes)}."
    else:
        sentence += f" No gene is clearly more variable in {cells} than elsewhere."
    return Finding(sentence, {"column": "transition"})


def _describe_groups(layer: Layer[VaridInfo]) -> str:
    return format_count(len(layer.table("groups")), "cell type" if "group" in layer.columns else "cluster")


def _describe_tested_cells(layer: Layer[VaridInfo], default: str) -> str:
    return default if (selection := layer.parameters["cells"]) is None else format_cell_selection(selection)


def describe_methods(layer: Layer[VaridInfo]) -> str:
    parameters, info = layer.parameters, layer.info
    return (
        f"VarID was run on {format_cell_count(info)}, those with at least {info['min_counts']:,.0f} counts. Their "
        f"graph had {parameters['n_neighbours']} neighbours on {info['n_components']} components of "
        f"{format_count(info['n_graph_genes'], 'gene')}, and {info['share_pruned']:.1%} of its links were pruned, at a "
        f"probability of {parameters['link_threshold']:g}. Transitions were measured between "
        f"{_describe_groups(layer)}. Local variability in {_describe_tested_cells(layer, 'each')} was compared with "
        "that of the other cells by rank-sum tests"
        f"{'' if parameters['published_test'] else ', allowing for the overlap of neighbourhoods'}."
    )


GUIDE = Guide(
    "Transitions and variability (VarID)",
    [
        Question(
            "Where are cells in transition, with no classifier?",
            "Hybrids",
            primary_fields=("label_key", "with_phc", "cells"),
            requirements=("counts",),
        )
    ],
    describe_finding,
    describe_methods,
    ["Grün, Nature Methods 17:45, 2020 (VarID)", shared_text.LOUVAIN],
    fields={
        "label_key": FieldDisplay("Cell types", "To use in place of new clusters."),
        "cells": "Cells to compare with the rest",
        "exclude_technical": "Leave out technical genes",
        "max_genes": "Most genes",
        "background": FieldDisplay(
            "Model of the noise", choices={"local": "For each neighbourhood", "global": "One for all"}
        ),
        "alpha": FieldDisplay("A cell's own weight", visible_when={"infer_alpha": [False]}),
        "infer_alpha": FieldDisplay("Infer that weight", ""),
        "resolution": "Resolution",
        "variability": FieldDisplay(
            "Measure of variability",
            "",
            choices={"corrected": "Variance over the baseline", "residuals": "Variance of residuals"},
        ),
        "root": FieldDisplay("Where development starts", "To follow variability along pseudotime."),
        "lineage": FieldDisplay("Through these types only", "", "types", visible_when={"root": [ANY_VALUE]}),
        "gene_sets": FieldDisplay("Library of gene sets", "Pathways to look for among the variable genes."),
        "tfs": FieldDisplay("Transcription factors", "For a network of the variable ones."),
    },
    tables={
        "transitions": "Transitions",
        "groups": "The groups",
        "variable_genes": "Variable genes",
        "enrichment": "Pathways among them",
        "network": "Network of variable factors",
    },
    columns={
        "group_a": "The first group",
        "group_b": "The second group",
        "probability": "The geometric mean of the two directions",
        "transition_probability": "VarID's probability of a step between the two types",
        "a_to_b": "The chance that one step leads from the first to the second",
        "b_to_a": "The chance of a step back",
        "median_noise": "Its cells' median variability",
        "stay_probability": "The chance that one step stays inside it",
        "variable": "Whether the gene is clearly more variable here",
        "log2_excess": "The log2 fold change beyond that of genes with the same mean",
        "p_overlap_adjusted": "The adjusted p-value, allowing for shared cells",
        "variability": "Its mean variability here",
        "variability_elsewhere": "Its mean variability in the other cells",
        "mean_count": "Its mean count here",
        "mean_count_elsewhere": "Its mean count in the other cells",
        "overlap": "How many of them are variable here",
        "expected": "How many would be by chance",
        "target": "The factor whose variability it predicts",
        "tf_group": "Where the first is variable",
        "target_group": "Where the second is variable",
        "importance": "The weight of the link",
    },
)
