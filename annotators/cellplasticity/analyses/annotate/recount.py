"""The tables of an annotation for the cells that remain in a subset. Each cell keeps its stored call."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.analyses.annotate.counts import count_calls, count_cells
from cellplasticity.analyses.annotate.external_probabilities import load_external_probabilities
from cellplasticity.analyses.annotate.sources import SourceOutputs, build_classifier_tables, build_query_notes
from cellplasticity.contract import Result, ignore_progress, make_caution
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import DOUBLET
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.design_summary import summarise_design
from cellplasticity.dataset.term_model import validate_design
from cellplasticity.errors import InputError
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.info import AnnotateInfo
from cellplasticity.plasticity.rescoring import get_scorer, has_model


def recount_calls(layer: Layer[AnnotateInfo], data: Dataset) -> Result[AnnotateInfo]:
    """Count the stored calls of the cells in `data`, and test the design again if they still allow it."""
    parameters = AnnotateParameters.model_construct(**layer.parameters)
    design, source = Design.from_parameters(data, parameters), _restore_source(layer, data, parameters)
    labels = data.get_labels(key) if (key := layer.info["label_key"]) else None
    info: AnnotateInfo = {**layer.info, **count_cells(source.calls)}
    try:
        tests_design = design.is_comparison and bool(validate_design(design))
        tables, notes, figures = count_calls(source, design, parameters, labels, ignore_progress, tests_design)
        info["design"] = summarise_design(design, source.calls.fates.is_scored)
    except InputError as error:
        tables, notes, figures = count_calls(source, design, parameters, labels, ignore_progress, tests_design=False)
        notes.append(make_caution("not_compared", t"The remaining cells allow no comparison. {error}"))
        info["control"] = info["design"] = None
    # The drivers describe the model, whatever the cells.
    tables |= {name: layer.table(name) for name in layer.table_names if name.startswith("driver_")}
    return Result(tables=tables, info=info, notes=notes, figures=figures)


def _restore_source(layer: Layer[AnnotateInfo], data: Dataset, parameters: AnnotateParameters) -> SourceOutputs:
    obsm = {name: layer.array(name) for name in layer.obsm_keys}
    source = SourceOutputs(Annotation(layer).get_calls(data), layer.info, notes=(), obsm=obsm)
    if not has_model(layer):
        return replace(source, notes=load_external_probabilities(data, parameters)[2])
    scores = (scorer := get_scorer(layer, data)).score_all()
    tables = build_classifier_tables(scorer.model, scores.predictions.columns)
    if "doublets" in layer.table_names:
        tables["doublets"] = _count_doublets(source.calls, layer.column("doublet") == DOUBLET)
    if "novel_groups" in layer.table_names:
        groups = layer.table("novel_groups")
        if len(groups):
            groups = groups.assign(n_cells=[(layer.column("novel_group") == name).sum() for name in groups["group"]])
        tables["novel_groups"] = groups[groups["n_cells"] > 0]
    notes = [*scorer.model.notes, *scorer.notes, *build_query_notes(scorer.model, tables.get("novel_groups"))]
    return replace(source, notes=notes, tables=tables, scorer=scorer, scores=scores)


def _count_doublets(calls: Calls, is_doublet: pd.Series) -> pd.DataFrame:
    """Return the counts of the table `doublets`. Its size ratios come from a fit that is not stored."""
    first, second = np.sort(calls.fates.top_two_types, axis=0)
    types = np.array(calls.types, object)
    cells = pd.DataFrame({"type_a": types[first], "type_b": types[second], "is_doublet": is_doublet.to_numpy()})
    by_pair = cells[calls.fates.is_hybrid].groupby(["type_a", "type_b"])["is_doublet"]
    table = by_pair.agg(n_hybrid="size", n_doublet_like="sum").reset_index()
    return table.sort_values("n_hybrid", ascending=False, kind="stable")
