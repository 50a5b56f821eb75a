"""The dynamics run: preprocessing, fitting, assessment and result tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from cellplasticity.analyses.dynamics import COLUMN_KINDS, DynamicsInfo, DynamicsParameters, drift_genes, transport
from cellplasticity.analyses.dynamics.assessment import assess_fit, build_fit_notes, build_identifiability_table
from cellplasticity.analyses.dynamics.derived_columns import build_columns
from cellplasticity.analyses.dynamics.flow_support import find_unsupported_types
from cellplasticity.analyses.dynamics.model import DynamicsModel, ModelFrame
from cellplasticity.analyses.dynamics.preprocessing import TRAIN, VALIDATION, PreparedData, prepare_data
from cellplasticity.analyses.dynamics.serialization import serialize_model
from cellplasticity.analyses.dynamics.time_course import TimeCourse
from cellplasticity.analyses.dynamics.training import Observations, fit_model
from cellplasticity.contract import Context, Notes, Result, scale_progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design, split_samples_by_condition
from cellplasticity.dataset.representation import expand_to_all_cells
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.torch_runtime import select_device
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.depth_matching import DEPTH_UNMATCHED, compute_matched_calls
from cellplasticity.plasticity.phc import build_phc_table


def run_dynamics(data: Dataset, parameters: DynamicsParameters, context: Context) -> Result[DynamicsInfo]:
    device = select_device(parameters.device)
    prepared = prepare_data(data, parameters, context)
    time_course, notes = prepared.time_course, Notes(prepared.notes)
    model = _fit_prepared_data(prepared, parameters, device, context)

    context.progress(0.85, "Testing the fit")
    has_time = prepared.codes >= 0
    # A cell without a time gets the mean of the time points, weighted by their densities at its state.
    inferred_days = softmax(prepared.log_densities, axis=1) @ time_course.days
    cell_days = np.where(has_time, time_course.days[prepared.codes], inferred_days)
    fields = model.evaluate_fields(prepared.states, cell_days)
    columns = build_columns(fields)
    assessment = assess_fit(model, prepared, parameters.seed)
    mean_growth = np.bincount(prepared.codes[has_time], fields.growth[has_time]) / time_course.population.n_cells
    tables = {
        "population": time_course.population.assign(fitted=assessment.sizes, growth=mean_growth),
        "fit": assessment.fit,
        "fields": build_identifiability_table(parameters.fields),
    }
    notes += build_fit_notes(assessment.fit, tables["population"], parameters.fields)
    tables |= _compute_type_transport(data, parameters, context, prepared, model, notes)
    context.progress(0.97, "Finding drift genes")
    tables["drift_genes"] = _build_drift_gene_table(data, parameters, prepared, columns["speed"], notes)
    figures = {
        "population": "Population size against the fit",
        "density": "Density over time",
        "drift": "Drift and growth",
        "transport": "Transport between cell types",
        "flux": "Flux across the boundaries between types",
    }

    if "baseline" in context.layers:
        progress = scale_progress(context.progress, 0.98, 1)
        calls, is_matched = compute_matched_calls(context.get_layer("baseline"), data, time_course.codes, progress)
        tables["phc"], figures["phc"] = _compute_phc_over_time(calls, time_course), "Phc over time"
        notes += [DEPTH_UNMATCHED] * (not is_matched)
    if parameters.fields != "constant":
        # Diffusion is then not identifiable: it can be off by a factor of two even where the forecast is good.
        del columns["diffusion"]

    split = np.full(data.n_cells, None)
    split[prepared.rows] = prepared.split
    columns |= {"time": np.where(has_time, cell_days, np.nan), "pseudotime": prepared.pseudotime}
    arrays = {"drift": fields.drift, "state": prepared.states, "change": prepared.changes}
    times = np.sort(np.concatenate([time_course.days, (time_course.days[1:] + time_course.days[:-1]) / 2]))
    obs = {name: expand_to_all_cells(data, prepared.rows, values) for name, values in columns.items()}
    return Result(
        obs=obs | {"split": split},
        obsm={name: expand_to_all_cells(data, prepared.rows, values) for name, values in arrays.items()},
        tables=tables,
        arrays=serialize_model(model) | {"population_curve": assessment.curve},
        info={"times": time_course.days.tolist(), "unit": time_course.unit, "scale": model.frame.scale},
        notes=notes,
        figures=figures,
        listed=[name for name in ("growth", "speed", "diffusion", "density") if name in columns],
        on_request={kind: [f"{time:g}" for time in times] for kind in COLUMN_KINDS if kind in columns},
    )


def _fit_prepared_data(
    prepared: PreparedData, parameters: DynamicsParameters, device: torch.device, context: Context
) -> DynamicsModel:
    sizes = prepared.time_course.population
    training_states = prepared.states[prepared.split == TRAIN]
    log_sizes = np.log(sizes.observed.mask(sizes.left_out).to_numpy())
    scale = float(np.sqrt(training_states.var(axis=0).sum()))
    frame = ModelFrame(parameters.fields, prepared.time_course.days, log_sizes, training_states.mean(axis=0), scale)
    size_errors = (sizes["std"] / sizes.observed / np.sqrt(sizes.n_replicates.clip(lower=1))).to_numpy()
    observations = Observations(
        prepared.states,
        prepared.changes,
        prepared.log_densities[:, frame.fitted_days],
        [prepared.select_cells(day, TRAIN) for day in frame.fitted_days],
        [prepared.select_cells(day, VALIDATION) for day in frame.fitted_days],
        # An unknown standard error is replaced by the largest known one.
        np.nan_to_num(size_errors, nan=np.nan_to_num(size_errors).max())[frame.fitted_days],
    )
    progress = scale_progress(context.progress, 0.25, 0.85)
    return fit_model(frame, observations, parameters.n_steps, parameters.seed, device, progress)


def _compute_type_transport(
    data: Dataset,
    parameters: DynamicsParameters,
    context: Context,
    prepared: PreparedData,
    model: DynamicsModel,
    notes: Notes,
) -> dict[str, pd.DataFrame]:
    """Return the tables of transport between cell types, and append their caveats to `notes`."""
    labels = Design.from_parameters(data, parameters).labels[prepared.rows].remove_unused_categories()
    if len(labels.categories) < 2:
        notes.add_detail(
            "no_types",
            t"There are no cell types, so transport between them is not given. Set {ParameterRef('label_key')} to "
            t"get it.",
        )
        return {
            "transport": pd.DataFrame(columns=transport.TRANSPORT_COLUMNS),
            "flux": pd.DataFrame(columns=transport.FLUX_COLUMNS),
        }
    tables = transport.build_transport_tables(
        model,
        prepared,
        labels,
        parameters.seed,
        lambda fraction: context.progress(0.88 + 0.09 * fraction, "Following cells"),
    )
    transport_table = tables["transport"]
    unsupported_types = find_unsupported_types(transport_table, tables["flux"])
    changes_type = transport_table["source"] != transport_table["target"]
    transport_table["source_doubtful"] = transport_table["target"].isin(unsupported_types) & changes_type
    if unsupported_types:
        notes.add_caution(
            "source_missing",
            f"No sampled cells lead to {format_names(unsupported_types)}, so the progenitors may not have been "
            "captured. The model fills such a type from unrelated ones. Do not read that as lineage.",
        )
    worst_row = max(tables["composition"].itertuples(), key=lambda row: abs(row.predicted - row.observed))
    notes.add_detail(
        "transport",
        "Transport assumes that all cells descend from sampled ones. "
        f"Its largest miss is {worst_row.cell_type} at time {worst_row.time:g}, {worst_row.predicted:.0%} of cells "
        f"against {worst_row.observed:.0%} observed.",
    )
    return tables


def _build_drift_gene_table(
    data: Dataset, parameters: DynamicsParameters, prepared: PreparedData, speeds: np.ndarray, notes: Notes
) -> pd.DataFrame:
    """Return the `drift_genes` table. If it cannot be computed, it is empty and `notes` gets the reason."""
    try:
        if parameters.fields == "constant":
            raise InputError("Constant drift has no genes that go with it.")
        data.require_linear("Finding drift genes")
        in_lineage = (data.select_cells(parameters.lineage) & data.is_usable)[prepared.rows]
        is_selected = in_lineage & np.isfinite(prepared.pseudotime)
        if is_selected.sum() < drift_genes.MIN_CELLS:
            raise InputError(
                f"Finding drift genes needs {drift_genes.MIN_CELLS} cells, and there are {is_selected.sum()}."
            )
    except InputError as error:
        notes.add_detail("no_drift_genes", error.message)
        return pd.DataFrame(columns=drift_genes.COLUMNS)
    table, (start, stop) = drift_genes.find_drift_genes(
        data, prepared.rows[is_selected], prepared.pseudotime[is_selected], speeds[is_selected]
    )
    pooling_hint = (
        "" if parameters.lineage else t" All cells are pooled: set {ParameterRef('lineage')} to follow one branch."
    )
    notes.add_detail(
        "drift_genes",
        t"Drift genes are tested from pseudotime {start:.3g} to {stop:.3g}, where speed changes most.{pooling_hint}",
    )
    return table


def _compute_phc_over_time(calls: Calls, time_course: TimeCourse) -> pd.DataFrame:
    """Return the Phc table by time point, with the implied number of hybrids in the whole population."""
    days = pd.Categorical.from_codes(time_course.codes, [str(day) for day in range(len(time_course.days))])
    samples = None if calls.samples is None else split_samples_by_condition(calls.samples, days)
    table = build_phc_table(replace(calls, conditions=days, samples=samples))
    sizes = time_course.population.iloc[table.pop("condition").astype(int)]
    table.insert(2, "time", sizes.time.to_numpy())
    table["hybrid_population"] = table.n_hybrid * (sizes.observed / sizes.n_cells).to_numpy()
    return table[table.n_cells > 0]
