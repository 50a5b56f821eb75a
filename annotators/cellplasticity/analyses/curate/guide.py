"""User-facing text of `curate`: its question, form labels, finding and methods."""

from cellplasticity.analyses.curate import GROUP_NAMES_COLUMN, CurateInfo
from cellplasticity.contract.guide import Finding, Guide, Question, format_count
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer[CurateInfo]) -> Finding:
    n_relabelled = layer.table("relabelled")["n_cells"].sum()
    return Finding(
        f"{format_count(layer.info['n_reviewed'], 'cell')} were reviewed, and {n_relabelled:,} relabelled.",
        {"column": ""},
    )


def describe_methods(layer: Layer[CurateInfo]) -> str:
    if layer.parameters.get("column") == GROUP_NAMES_COLUMN:
        return (
            f"Novel groups of {format_count(layer.info['n_reviewed'], 'cell')} in all were named by a curator. "
            f"The other cells kept their labels in {layer.info['label_key']}."
        )
    return f"The labels of {format_count(layer.info['n_reviewed'], 'cell')} were reviewed by curators."


GUIDE = Guide(
    "Curated labels",
    [
        Question(
            "How do I use labels from a file?",
            "Other",
            primary_fields=("labels", "column"),
            required_fields=("labels",),
        )
    ],
    describe_finding,
    describe_methods,
    fields={"labels": "File of labels", "column": "Its column", "label_key": "Labels for the other cells"},
    tables={"relabelled": "What was relabelled"},
    columns={"original": "The label before", "curated": "The curator's label"},
)
