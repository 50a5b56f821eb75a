"""Fit one pseudotime over all conditions, then its fates, the headings of hybrids, lineages and trends."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from cellplasticity.analyses.pseudotime import (
    OTHER_FATE,
    PseudotimeInfo,
    PseudotimeParameters,
    direction,
    fates,
    headings,
    trends,
)
from cellplasticity.analyses.pseudotime.endpoints import resolve_endpoints
from cellplasticity.analyses.pseudotime.fate_genes import build_fate_gene_table
from cellplasticity.analyses.pseudotime.trajectory import Trajectory, fit_trajectory
from cellplasticity.contract import Context, Notes, Result, scale_progress
from cellplasticity.contract.names import make_hdf5_names
from cellplasticity.dataset.cell_selection import find_level
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.design_summary import summarise_design
from cellplasticity.dataset.representation import expand_to_all_cells, read_obsm_points
from cellplasticity.dataset.term_model import validate_design
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.threads import limit_blas_threads
from cellplasticity.plasticity.annotation import Annotation

_MAX_PSEUDOTIME_GAP = 0.1
# The fate "other" is reported if it is at least this likely for some cell.
_MIN_OTHER_PROBABILITY = 0.01


def validate_request(data: Dataset, parameters: PseudotimeParameters) -> None:
    data.require_linear("Pseudotime")
    design = Design.from_parameters(data, parameters)
    resolve_endpoints(data, parameters, design.labels)
    _resolve_requested_lineages(parameters, design.labels)
    if parameters.use_rep:
        read_obsm_points(data, parameters.use_rep)
    direction.find_time_points(data, parameters)
    direction.find_velocity_key(data, parameters)
    trends.validate_trend_parameters(data, parameters)
    if design.is_comparison and not design.is_plain:
        validate_design(design)


@limit_blas_threads()
def run_pseudotime(data: Dataset, parameters: PseudotimeParameters, context: Context) -> Result[PseudotimeInfo]:
    design = Design.from_parameters(data, parameters)
    trajectory = fit_trajectory(data, parameters, design.labels, scale_progress(context.progress, 0, 0.8))
    rows, time, used_direction = trajectory.rows, trajectory.time, trajectory.direction
    probabilities = _collect_fate_probabilities(trajectory)
    fate_table = _build_fate_table(data, trajectory, probabilities)
    fate_names = [fate.name for fate in trajectory.fates]

    lineages = {name: mask[rows] for name, mask in _resolve_requested_lineages(parameters, design.labels).items()}
    if not lineages:
        end_times = fate_table["pseudotime"].to_numpy()[: len(fate_names)]
        lineages = dict(
            zip(fate_names, fates.assign_lineages(trajectory.model.probabilities, time, end_times).T, strict=True)
        )
    per_cell = {"": time, "stage": trajectory.stages}
    if has_choice := probabilities.shape[1] > 1:
        per_cell |= {"entropy": special.entr(probabilities.to_numpy()).sum(axis=1)}
        per_cell |= {f"fate_{name}": column.to_numpy() for name, column in probabilities.items()}
    obs: dict[str, Any] = {name: expand_to_all_cells(data, rows, values) for name, values in per_cell.items()}
    if has_choice:
        obs["likeliest_fate"] = pd.Categorical(probabilities.idxmax(axis=1).reindex(range(data.n_cells)))
    obsm = {
        "fates": expand_to_all_cells(data, rows, probabilities.to_numpy()),
        "lineages": expand_to_all_cells(data, rows, np.column_stack(list(lineages.values()))),
        "diffusion": expand_to_all_cells(data, rows, trajectory.space),
    }

    context.progress(0.8, "Finding the genes that lead each fate")
    gene_scores = probabilities[fate_names] if has_choice else pd.DataFrame({fate_names[0]: trajectory.stages}, rows)
    is_early = ~np.isin(
        trajectory.type_graph.types.codes, [fate.type_code for fate in trajectory.fates if fate.is_whole_type]
    )
    tables = {
        "fates": fate_table,
        "types": trajectory.type_graph.to_table(time),
        "fate_genes": build_fate_gene_table(data, gene_scores, is_early & ~trajectory.model.is_absorbing),
    }
    if len(trajectory.agreement):
        tables["directions"] = trajectory.agreement

    context.progress(0.9, "Smoothing trends")
    lineage_masks = dict(zip(lineages, obsm["lineages"].T == 1, strict=True))
    trend_features = trends.collect_features(data, parameters, context, obs[""], lineage_masks)
    tables["trends"], trend_notes = trends.build_trend_table(data, parameters, trend_features, obs[""], lineage_masks)
    quality_notes = _build_quality_notes(obs[""], lineage_masks, trajectory, probabilities.shape[1])
    result = Result[PseudotimeInfo](
        obs=obs,
        obsm=obsm,
        listed=[name for name in obs if name != "stage"],
        tables=tables,
        info={
            "root_cell": trajectory.root_cell,
            "fates": list(probabilities),
            "lineages": list(lineages),
            "n_components": trajectory.space.shape[1],
            "label_key": data.resolve_label_key(parameters.label_key),
            "direction": used_direction.source,
            "time_key": used_direction.key if used_direction.source == "time" else None,
            "velocity_key": used_direction.key if used_direction.source == "velocity" else None,
        },
        notes=[*trajectory.notes, *quality_notes, *trend_features.notes, *trend_notes],
        figures={"on_embedding": "Pseudotime and fates", "trends": "Trends along pseudotime"},
    )
    if "baseline" not in context.layers:
        return result
    context.progress(0.95, "Following the hybrids")
    return _add_headings(result, design, trajectory, Annotation(context.get_layer("baseline")))


def _collect_fate_probabilities(trajectory: Trajectory) -> pd.DataFrame:
    """Return a column of probabilities per fate, with "other" last if there is any, indexed by dataset row."""
    model, names = trajectory.model, [fate.name for fate in trajectory.fates]
    probabilities = pd.DataFrame(model.probabilities, trajectory.rows, names)
    if model.other.max() >= _MIN_OTHER_PROBABILITY:
        probabilities[make_hdf5_names([OTHER_FATE], names)[OTHER_FATE]] = model.other
    return probabilities


def _build_fate_table(data: Dataset, trajectory: Trajectory, probabilities: pd.DataFrame) -> pd.DataFrame:
    """Return a row per column of `probabilities`. A fate's `cell` is the latest of its core."""
    ends = [
        int(np.where(fate.core, trajectory.time, -1).argmax()) if fate.cell is None else fate.cell
        for fate in trajectory.fates
    ]
    type_names = [*trajectory.type_graph.types.categories, ""]
    table = pd.DataFrame(
        {
            "cell": data.cell_names[trajectory.rows[ends]].astype(str),
            "cell_type": [type_names[fate.type_code] for fate in trajectory.fates],
            "pseudotime": trajectory.time[ends],
        }
    )
    table = table.reindex(range(probabilities.shape[1])).fillna({"cell": "", "cell_type": ""})
    table.insert(0, "fate", list(probabilities))
    return table.assign(share=probabilities.mean().to_numpy())


def _add_headings(
    result: Result[PseudotimeInfo], design: Design, trajectory: Trajectory, annotation: Annotation
) -> Result[PseudotimeInfo]:
    """Return `result` with the column, tables and figure on the hybrids of `annotation`."""
    calls = annotation.get_calls(design.data)
    pairs = headings.trace_pairs(calls, trajectory)
    tables, notes = {"headings": headings.build_heading_table(pairs, design)}, Notes()
    if tables["headings"].empty:
        return replace(result, tables=result.tables | tables)
    if design.is_comparison:
        try:
            tables["heading_comparison"] = headings.build_comparison_table(pairs, validate_design(design))
            result.info["design"] = summarise_design(design, design.data.is_usable)
        except InputError as error:
            notes.add_detail("headings_not_compared", t"The headings of hybrids were not compared. {error}")
    if any((table["unit"] == "cells").any() for table in tables.values()):
        notes.add_caution(
            "heading_cells",
            t"Without hybrids in several samples ({ParameterRef('sample_key')}), a heading's interval and test treat "
            t"cells as replicates, and do not show whether it would repeat.",
        )
    return replace(
        result,
        # The figure reads `predicted`, which is copied so that the figure outlives the annotate layer.
        obs=result.obs | headings.build_heading_columns(pairs, design.data.n_cells) | {"predicted": calls.predicted},
        listed=[*(result.listed or ()), "heading"],
        info=result.info | {"pairs": tables["headings"][["type_a", "type_b"]].drop_duplicates().to_numpy().tolist()},
        tables=result.tables | tables,
        notes=[*result.notes, *notes],
        figures=result.figures | {"headings": "Where hybrids are heading"},
    )


def _resolve_requested_lineages(parameters: PseudotimeParameters, types: pd.Categorical) -> dict[str, np.ndarray]:
    column = parameters.label_key or "the cell types"
    lineages = [
        [find_level(name, types.categories, column, "type") for name in names] for names in parameters.lineages or ()
    ]
    return {" → ".join(names): types.isin(names) for names in lineages if names}


def _build_quality_notes(
    time: np.ndarray, lineages: dict[str, np.ndarray], trajectory: Trajectory, n_fates: int
) -> Notes:
    notes = Notes()
    if n_excluded := np.isnan(time).sum():
        notes.add_detail(
            "empty_cells", f"{n_excluded:,} cells are empty or hold missing values, and have no pseudotime."
        )
    if trajectory.n_connected_components > 1:
        notes.add_caution(
            "unconnected",
            f"The cells fall into {trajectory.n_connected_components} groups with no neighbours in common. They were "
            "joined at their closest cells, so pseudotime between groups is no evidence of development. Subset "
            "the data to one lineage.",
        )
    elif gapped_lineages := [name for name, in_lineage in lineages.items() if _has_gap(time[in_lineage])]:
        notes.add_caution(
            "gap",
            f"A stretch of the lineage {format_names(gapped_lineages, 5)} holds almost no cells, so the groups on "
            "either side may be separate populations and not stages of one process.",
        )
    if n_fates == 1:
        notes.add_detail(
            "one_fate",
            t"There is one terminal state, so fate probabilities say nothing. Name {ParameterRef('fates')} to "
            t"compare fates.",
        )
    return notes


def _has_gap(time: np.ndarray) -> bool:
    """Return whether consecutive percentiles of `time`, from the 5th to the 95th, differ by more than the limit."""
    return len(time) >= 100 and np.diff(np.quantile(time, np.linspace(0.05, 0.95, 91))).max() > _MAX_PSEUDOTIME_GAP
