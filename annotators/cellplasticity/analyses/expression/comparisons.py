"""Validation and planning of comparisons: between conditions within a type, or of hybrids with their parent types."""

from cellplasticity.analyses._common.replicates import build_condition_comparisons, build_design_cautions
from cellplasticity.analyses.expression import ComparisonInfo, ComparisonParameters
from cellplasticity.analyses.expression.hybrids import ComparisonPlan, plan_hybrid_comparisons
from cellplasticity.contract import Context
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.design_summary import summarise_design
from cellplasticity.dataset.term_model import validate_design
from cellplasticity.errors import InputError
from cellplasticity.messages import HostText, ParameterRef


def validate_comparisons(data: Dataset, parameters: ComparisonParameters, purpose: str) -> None:
    """Raise `InputError` unless `parameters` describe comparisons of `data`. `purpose` names the analysis in errors."""
    data.require_linear(purpose)
    data.select_cells(parameters.cells)
    design = Design.from_parameters(data, parameters)
    if not parameters.hybrids:
        if parameters.pairs or parameters.baseline:
            raise InputError(
                t"{ParameterRef('pairs')} and {ParameterRef('baseline')} choose hybrids to compare with their parents. "
                t"Set {ParameterRef('hybrids')} too, or use {ParameterRef('contrasts')}."
            )
        validate_design(design, f"{purpose} between conditions")
    elif parameters.control or parameters.contrasts:
        example = HostText(", as in condition=stim", panel="")
        raise InputError(
            t"Hybrids are compared with their parent types, so {ParameterRef('control')} and "
            t"{ParameterRef('contrasts')} do not apply. To use one condition's cells, give "
            t"{ParameterRef('cells')}{example}."
        )
    elif parameters.covariates or parameters.trend_key:
        raise InputError(
            t"Hybrids are compared with their parent types within each sample, so {ParameterRef('covariates')} and "
            t"{ParameterRef('trend_key')} do not apply."
        )
    design.validate_columns()


def build_comparison_info(data: Dataset, parameters: ComparisonParameters) -> ComparisonInfo:
    design, cell_mask = Design.from_parameters(data, parameters), data.select_cells(parameters.cells) & data.is_usable
    return {
        "design": None if parameters.hybrids else summarise_design(design, cell_mask),
        "n_cells": int(cell_mask.sum()),
    }


def plan_comparisons(data: Dataset, parameters: ComparisonParameters, context: Context) -> ComparisonPlan:
    cell_mask = data.select_cells(parameters.cells) & data.is_usable
    if parameters.hybrids:
        return plan_hybrid_comparisons(data, parameters, context.get_layer("baseline"), cell_mask)
    design = Design.from_parameters(data, parameters)
    notes = build_design_cautions(design, cell_mask)
    if design.label_key is None:
        notes.add_detail(
            "no_cell_types",
            t"There are no cell types, so all cells are compared together. If they are of several types, a change in "
            t"their shares shows as one in expression: name the types as {ParameterRef('label_key')}.",
        )
    return ComparisonPlan(data, build_condition_comparisons(design, cell_mask), notes)
