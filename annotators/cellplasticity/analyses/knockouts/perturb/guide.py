"""The panel and report text of `perturb`."""

from cellplasticity.analyses.knockouts.guide import describe_targeted_cells
from cellplasticity.analyses.knockouts.perturb.info import PerturbInfo
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import ANY_VALUE, FieldDisplay, Finding, Guide, Question
from cellplasticity.contract.layer import Layer
from cellplasticity.plasticity.effects import PHC
from cellplasticity.plasticity.verdicts import Verdict


def describe_finding(layer: Layer[PerturbInfo]) -> Finding:
    info, effects = layer.info, layer.table("effects")
    if info["scale"] is None:
        change = f"the change ({info['targets']})"
    else:
        change = (
            f"scaling {info['targets']} by {info['scale']:g}" if info["scale"] else f"knocking out {info['targets']}"
        )
    pairs = effects[(effects["measure"] == PHC) & (effects["difference"].abs() > 0)]
    if pairs.empty:
        return Finding(f"The model predicts no change in Phc from {change}.", {"column": "shift"}, "shift")
    significant_pairs = pairs[pairs["verdict"].isin([Verdict.ABOVE_RANDOM, Verdict.BELOW_RANDOM])]
    rows = significant_pairs if len(significant_pairs) else pairs
    row = rows.loc[(rows["count_after"] - rows["count_before"]).abs().idxmax()]
    condition_clause = f" in {row['condition']}" if effects["condition"].nunique() > 1 else ""
    sentence = (
        f"After {change}, the model predicts that Phc of {row['type_a']} and {row['type_b']}{condition_clause} goes "
        f"from {row['before']:.1%} to {row['after']:.1%} ({row['verdict']})."
    )
    return Finding(sentence, {"column": "shift"}, "phc")


def describe_methods(layer: Layer[PerturbInfo]) -> str:
    parameters, targets, cells = layer.parameters, layer.info["targets"], describe_targeted_cells(layer)
    if layer.info["scale"] is None:
        operation = "divided" if parameters["remove_signature"] else "multiplied"
        text = f"The counts of {cells} were {operation} by the fold changes in {parameters['signature']}"
    else:
        text = (
            f"The counts of {targets} were multiplied by {parameters['scale']:g} in {cells}, with no change in any "
            "other gene"
        )
    return f"{text}, and the cells were scored again by the same model."


GUIDE = Guide(
    "Knockout",
    [
        Question(
            "What do the calls rest on? Knock genes out.",
            "Regulators and knockouts",
            primary_fields=("genes", "gene_sets", "gene_set", "cells", "scale"),
            requirements=("unscaled", "model"),
        )
    ],
    describe_finding,
    describe_methods,
    [shared_text.WEN],
    fields={
        "gene_set": FieldDisplay("Gene sets", "They join any genes.", "sets", visible_when={"gene_sets": [ANY_VALUE]}),
        "condition": FieldDisplay("Only in these conditions", "", "conditions"),
        "signature": FieldDisplay(
            "A measured response", "A result of differential expression, or a table of log2 fold changes."
        ),
        "signature_columns": FieldDisplay(
            "Its columns",
            "Only if a column is misread: its role, an equals sign and its heading. "
            "The roles are gene, log FC, p adjusted, cell type and condition.",
            visible_when={"signature": [ANY_VALUE]},
        ),
        "remove_signature": FieldDisplay("Take it out of the cells", "", visible_when={"signature": [ANY_VALUE]}),
        "contrast": FieldDisplay("Its comparison", "", "contrasts", visible_when={"signature": [ANY_VALUE]}),
        "random_sets": "Random gene sets",
    },
    tables={"phc": "Phc afterwards", "reversal": "Is the change reversed?"},
    columns={
        "status": "Whether the gene was found, read by the model and expressed",
        "phc_control": "Phc in the control",
        "phc_after": "Phc after the change",
        "reversed": "The share of the difference from the control that is removed",
        "paper_verdict": "The verdict by Wen et al.'s rule, which has no test",
    },
)
