"""The panel and report text of `screen`."""

from cellplasticity.analyses.knockouts.guide import describe_targeted_cells
from cellplasticity.analyses.knockouts.screen import ScreenInfo
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_count, join_names
from cellplasticity.contract.layer import Layer
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL


def describe_finding(layer: Layer[ScreenInfo]) -> Finding:
    table, (type_a, type_b) = layer.table("screen"), layer.info["pair"]
    hits = table[table["p_adjusted"] < SIGNIFICANCE_LEVEL]
    effect_phrase = f"Phc of {type_a} and {type_b} beyond what random genes do"
    if hits.empty:
        sentence = f"None of {format_count(len(table), 'gene set')} is predicted to move {effect_phrase}."
    else:
        changes = [f"{row.gene_set} ({100 * row.difference:+.1f} points)" for row in hits.itertuples()]
        sentence = (
            f"{len(hits):,} of {format_count(len(table), 'gene set')} {'is' if len(hits) == 1 else 'are'} predicted "
            f"to move {effect_phrase}: {join_names(changes, 3)}."
        )
    return Finding(sentence, {"gene": table["genes"].iloc[0].partition(",")[0]} if len(table) else None)


def describe_methods(layer: Layer[ScreenInfo]) -> str:
    parameters = layer.parameters
    return (
        f"For each of the {format_count(len(layer.table('screen')), 'set')} of {parameters['gene_sets']} with "
        f"{parameters['min_genes']} to {parameters['max_genes']} genes in the data, the counts were multiplied by "
        f"{parameters['scale']:g} in {describe_targeted_cells(layer)}. The change in Phc of "
        f"{join_names(layer.info['pair'])} was compared with that from random sets of matched expression, with "
        "Benjamini-Hochberg adjustment."
    )


GUIDE = Guide(
    "Knockout screen",
    [
        Question(
            "Which pathway's loss would move Phc most?",
            "Regulators and knockouts",
            primary_fields=("gene_sets", "pair", "cells"),
            required_fields=("gene_sets",),
            requirements=("unscaled", "model"),
        )
    ],
    describe_finding,
    describe_methods,
    [shared_text.WEN, shared_text.FDR],
    fields={
        "pair": FieldDisplay("Pair of types", "By default, that with most hybrids.", "pairs"),
        "condition": FieldDisplay("Only in these conditions", "", "conditions"),
    },
    tables={"screen": "All gene sets"},
    columns={
        "n_missing": "Its genes that the dataset lacks",
        "expected": "The change that a random set like it would give",
        "z": "How far the change is from that, in standard deviations",
        "shift": "How far the cells' probabilities move, from 0 to 1",
        "shift_z": "How far that is from random sets, in standard deviations",
    },
)
