"""Goodness of fit of a dynamics model: population sizes, and forecasts of held-out cells."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from cellplasticity.analyses.dynamics.density import compute_energy_distance
from cellplasticity.analyses.dynamics.model import DynamicsModel
from cellplasticity.analyses.dynamics.preprocessing import TEST, TRAIN, PreparedData
from cellplasticity.analyses.dynamics.transport import sample_start_cells
from cellplasticity.contract import Note, Notes
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.messages import ParameterRef

MAX_COMPARED_CELLS = 1000


class FitAssessment(NamedTuple):
    """The `fit` table, the model's population size at each time point, and `curve`: (time, size) rows that also cover
    the intervals between time points.
    """

    fit: pd.DataFrame
    sizes: np.ndarray
    curve: np.ndarray


def assess_fit(model: DynamicsModel, prepared: PreparedData, seed: int) -> FitAssessment:
    """Forecast each time point from the training cells of the previous fitted one, and compare with its test cells."""
    days, fitted_days, states = prepared.time_course.days, model.frame.fitted_days, prepared.states
    log_sizes, records, curve = np.zeros(len(days)), [], [(days[0], 0.0)]
    for day in range(1, len(days)):
        previous_day, next_days = fitted_days[fitted_days < day][-1], fitted_days[fitted_days > day][:1]
        start_cells = sample_start_cells(prepared.select_cells(previous_day, TRAIN), seed)
        paths, masses = model.simulate_paths(states[start_cells], days[previous_day], days[day], seed)
        path_log_sizes = log_sizes[previous_day] + np.log(masses.mean(axis=1))
        log_sizes[day] = path_log_sizes[-1]
        start_time, stop_time = model.frame.to_model_time(days[[previous_day, day]])
        times = model.frame.to_days(np.linspace(start_time, stop_time, len(masses) + 1)[1:])
        curve += [point for point in zip(times, path_log_sizes, strict=True) if point[0] > curve[-1][0]]

        test_cells = sample_rows(prepared.select_cells(day, TEST), MAX_COMPARED_CELLS)
        particles = sample_rows(np.arange(masses.shape[1]), MAX_COMPARED_CELLS)
        records.append(
            {
                "time": days[day],
                "left_out": day not in fitted_days,
                "n_test_cells": len(test_cells),
                "model": compute_energy_distance(paths[-1, particles], states[test_cells], masses[-1, particles]),
                "previous_time": _compute_distance_to_day(prepared, previous_day, test_cells),
                "next_time": _compute_distance_to_day(prepared, next_days[0], test_cells) if len(next_days) else np.nan,
                "same_time": _compute_distance_to_day(prepared, day, test_cells) if day in fitted_days else np.nan,
                "density_overlap": _compute_density_overlap(model, prepared, day),
                "residual": np.median(np.abs(model.evaluate_residual(states[test_cells], days[day]))),
            }
        )
    log_offset = np.nanmean(model.frame.log_sizes - log_sizes)
    times, curve_log_sizes = np.transpose(curve)
    return FitAssessment(
        pd.DataFrame(records),
        np.exp(log_sizes + log_offset),
        np.column_stack([times, np.exp(curve_log_sizes + log_offset)]),
    )


def build_identifiability_table(fields: str) -> pd.DataFrame:
    """Return the `fields` table: which quantities snapshots identify under this `fields` setting, and which are
    reported.
    """
    is_constant = fields == "constant"
    rows = [
        ("density", True, True),
        ("mean growth", True, True),
        *((name, is_constant, True) for name in ("growth", "drift")),
        ("diffusion", is_constant, is_constant),
    ]
    return pd.DataFrame(rows, columns=["field", "fixed_by_data", "reported"])


def build_fit_notes(fit: pd.DataFrame, population: pd.DataFrame, fields: str) -> list[Note]:
    """Return notes on forecast quality, population-size error and identifiability."""
    neighbour_distances = fit[["previous_time", "next_time"]].min(axis=1)
    notes = Notes()
    notes.add_detail(
        "forecast",
        "On held-out cells, the forecast is closer than either neighbouring time point at "
        f"{(fit.model < neighbour_distances).sum()} of {len(fit)} time points (table 'fit').",
    )
    max_log_error = np.abs(np.log(population.fitted / population.observed)[~population.left_out]).max()
    if max_log_error > np.log(1.5):
        advice = (
            t"Increase {ParameterRef('n_steps')}."
            if fields == "state_time"
            else t"Set {ParameterRef('fields', 'state_time')} to let the fields vary with time."
        )
        notes.add_caution("poor_fit", t"The model misses a population size {np.exp(max_log_error):.1f}-fold. {advice}")
    if fields == "constant":
        notes.add_detail(
            "constant_fields",
            "Constant fields are fixed by the data, but describe only a cloud that shifts and spreads.",
        )
    else:
        notes.add_caution(
            "not_identified",
            t"Snapshots cannot identify these fields: uneven growth can imitate drift, diverging drift can imitate "
            t"diffusion, and a steady flow leaves no trace. The data fix only mean growth and the change in density. "
            t"Among fields that fit, these have little motion and even growth, and follow the local changes. "
            t"Diffusion is withheld; {ParameterRef('fields', 'constant')} gives one value that the data do fix.",
        )
    return notes


def _compute_density_overlap(model: DynamicsModel, prepared: PreparedData, day: int) -> float:
    """Return the overlap (0 to 1) of the model density and the kernel density, each normalised over the test cells."""
    cells = sample_rows(np.flatnonzero(prepared.split == TEST), 10 * MAX_COMPARED_CELLS)
    model_log_density = model.evaluate_fields(prepared.states[cells], prepared.time_course.days[day]).log_density
    return float(np.minimum(softmax(model_log_density), softmax(prepared.log_densities[cells, day])).sum())


def _compute_distance_to_day(prepared: PreparedData, day: int, test_cells: np.ndarray) -> float:
    """Return the energy distance between `test_cells` and the training cells of time point index `day`."""
    cells = sample_rows(prepared.select_cells(day, TRAIN), MAX_COMPARED_CELLS)
    return compute_energy_distance(prepared.states[cells], prepared.states[test_cells])
