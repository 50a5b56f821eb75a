"""The questions, labels and sentences that the guides of `de` and `gsea` share."""

from collections.abc import Sequence

from cellplasticity.analyses._common.design_text import describe_design, format_comparison_prefix
from cellplasticity.analyses.expression import ComparisonInfo
from cellplasticity.contract.guide import FieldDisplay, Question, format_cell_selection
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.design import ALL_CELLS

FIELDS: dict[str, FieldDisplay | str] = {
    "hybrids": "Hybrids against their parents",
    "min_cells": "Fewest cells on a side",
    "cell_type": "Type",
}
COLUMNS = {
    "n_cells": "Cells of the condition",
    "n_control_cells": "Cells of the control",
    "n_samples": "Samples that the test used",
    "n_condition_samples": "Samples of the condition",
    "n_control_samples": "Samples of the control",
    "n_tested": "How many were tested",
    "not_tested": "Why the comparison was skipped",
}


def build_questions(subject: str, required: Sequence[str] = ()) -> list[Question]:
    return [
        Question(
            f"Which {subject} change between conditions?",
            "Conditions",
            primary_fields=(*required, "cells"),
            required_fields=required,
            fixed_values={"hybrids": False},
            hidden_fields=("pairs", "baseline"),
            requirements=("unscaled", "conditions"),
        ),
        Question(
            f"Which {subject} set hybrids apart from their parents?",
            "Hybrids",
            primary_fields=(*required, "pairs", "min_cells"),
            required_fields=required,
            fixed_values={"hybrids": True},
            hidden_fields=("contrasts", "label_key"),
            requirements=("unscaled", "model"),
        ),
    ]


def describe_skipped_comparisons(layer: Layer) -> str:
    """Return a sentence, with a leading space, that counts the skipped comparisons, or an empty string."""
    reasons = layer.table("comparisons")["not_tested"].astype(str)
    skipped = reasons[reasons != ""]
    return f" {len(skipped)} of {len(reasons)} comparisons could not be tested." if len(skipped) else ""


def format_finding_prefix(layer: Layer[ComparisonInfo]) -> str:
    """Return the start of a finding, which names any chosen cells and the contrasts."""
    cells = _describe_chosen_cells(layer)
    return (f"Only {cells} took part. " if cells else "") + format_comparison_prefix(layer)


def _describe_chosen_cells(layer: Layer[ComparisonInfo]) -> str:
    selection = layer.parameters["cells"]
    return "" if selection is None else format_cell_selection(selection, layer.info.get("n_cells"))


def describe_comparison(layer: Layer[ComparisonInfo]) -> str:
    """Return a phrase to follow "were compared", which names the sides, the cells and their types."""
    parameters, types = layer.parameters, layer.table("comparisons")["cell_type"].unique()
    cells = f"among {chosen_cells}, " if (chosen_cells := _describe_chosen_cells(layer)) else ""
    if parameters["hybrids"]:
        return f"{cells}between hybrids and each parent type"
    if list(types) == [ALL_CELLS]:
        scope = "without regard to cell type"
    else:
        scope = f"within {types[0]}" if len(types) == 1 else f"within each of {len(types)} cell types"
    return f"{cells}{scope}, {describe_design(layer)}"


def describe_cell_limit(layer: Layer) -> str:
    """Return a sentence on `min_cells`, followed by the count of skipped comparisons."""
    return f"Each side needed at least {layer.parameters['min_cells']:,} cells.{describe_skipped_comparisons(layer)}"
