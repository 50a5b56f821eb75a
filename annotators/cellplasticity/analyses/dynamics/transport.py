"""Transport between cell types from one time point to the next, estimated by particle simulation."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cellplasticity.analyses.dynamics.model import DynamicsModel
from cellplasticity.analyses.dynamics.preprocessing import PreparedData
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.neighbours import build_directed_graph, find_nearest_neighbours

N_PARTICLES = 3000
MAX_LANDMARKS = 10_000
N_NEIGHBOURS = 10
# A cell is on the boundary of two types if each has at least this fraction of its neighbours.
MIN_BOUNDARY_VOTE_FRACTION = 0.3
TRANSPORT_COLUMNS = ["time_from", "time_to", "source", "target", "fraction", "cells", "n_source_cells"]
COMPOSITION_COLUMNS = ["time", "cell_type", "observed", "predicted"]
FLUX_COLUMNS = ["time_from", "time_to", "type_a", "type_b", "flux", "rate", "a_to_b", "b_to_a", "n_between"]


class StateSpacePartition:
    """A partition of the state space into cell types, by majority vote among neighbouring landmark cells.

    The vote removes isolated mislabelled cells. `n_between` counts the landmarks on the boundary of each pair of types.
    """

    def __init__(self, states: np.ndarray, labels: pd.Categorical) -> None:
        rows = sample_rows(np.flatnonzero(labels.codes >= 0), MAX_LANDMARKS)
        self.type_names, self.landmarks = labels.categories, states[rows]
        label_indicators = encode_one_hot(labels.codes[rows], len(self.type_names))
        neighbour_graph = build_directed_graph(
            find_nearest_neighbours(self.landmarks, min(N_NEIGHBOURS, len(rows) - 1)).indices
        )
        votes = (neighbour_graph @ label_indicators).toarray()
        self.codes = (votes + 1.5 * label_indicators.toarray()).argmax(axis=1)
        has_enough_votes = votes >= MIN_BOUNDARY_VOTE_FRACTION * votes.sum(axis=1, keepdims=True) - 1e-6
        indicators = has_enough_votes.astype(np.float32)
        self.n_between = (indicators.T @ indicators).astype(int)

    def assign_types(self, states: np.ndarray) -> np.ndarray:
        """Return the type code of the nearest landmark for `states`, whose last axis is the state dimension."""
        nearest = find_nearest_neighbours(self.landmarks, 1, queries=states.reshape(-1, states.shape[-1])).indices
        return self.codes[nearest].reshape(states.shape[:-1])


def sample_start_cells(cells: np.ndarray, seed: int) -> np.ndarray:
    """Return up to `N_PARTICLES` start cells: `cells` repeated equally often, or a sample of them."""
    return np.tile(sample_rows(cells, N_PARTICLES, seed=seed), max(N_PARTICLES // len(cells), 1))


def build_transport_tables(
    model: DynamicsModel, prepared: PreparedData, labels: pd.Categorical, seed: int, progress: Callable[[float], None]
) -> dict[str, pd.DataFrame]:
    """Simulate each interval, and return three tables.

    `transport` has the types of each type's descendants at the next time point, `flux` the net flow across each
    boundary during the interval, and `composition` the predicted and observed fraction of each type.
    """
    partition, days = StateSpacePartition(prepared.states, labels), prepared.time_course.days
    names, n_types = partition.type_names, len(partition.type_names)

    def count_transitions(origins: np.ndarray, destinations: np.ndarray, cells: np.ndarray) -> np.ndarray:
        pair_codes = (origins * n_types + destinations).ravel()
        return np.bincount(pair_codes, cells.ravel(), n_types**2).reshape(n_types, n_types)

    transport, flux, composition = [], [], []
    for day in range(len(days) - 1):
        progress(day / (len(days) - 1))
        start_cells, (start, stop) = sample_start_cells(prepared.select_cells(day), seed), days[day : day + 2]
        paths, masses = model.simulate_paths(prepared.states[start_cells], start, stop, seed)
        types = partition.assign_types(np.concatenate([prepared.states[start_cells][None], paths]))
        cells = masses * prepared.time_course.population.observed[day] / len(start_cells)

        transported = count_transitions(types[0], types[-1], cells[-1])
        source, target = np.nonzero(transported)
        n_source = np.bincount(types[0, np.unique(start_cells, return_index=True)[1]], minlength=n_types)
        fraction = transported[source, target] / transported.sum(axis=1)[source]
        values = (start, stop, names[source], names[target], fraction, transported[source, target], n_source[source])
        transport.append(pd.DataFrame(dict(zip(TRANSPORT_COLUMNS, values, strict=True))))

        next_cells = sample_rows(prepared.select_cells(day + 1), N_PARTICLES)
        observed_types = partition.assign_types(prepared.states[next_cells])
        fractions = (
            np.bincount(observed_types, minlength=n_types) / len(observed_types),
            transported.sum(axis=0) / transported.sum(),
        )
        composition.append(pd.DataFrame(dict(zip(COMPOSITION_COLUMNS, (stop, names, *fractions), strict=True))))

        gross_flux = count_transitions(types[:-1], types[1:], cells) / (stop - start)
        np.fill_diagonal(gross_flux, 0)
        a, b = np.nonzero(np.triu(gross_flux + gross_flux.T))
        a, b = np.where(gross_flux[a, b] >= gross_flux[b, a], (a, b), (b, a))
        net_flux = gross_flux[a, b] - gross_flux[b, a]
        mean_type_sizes = np.bincount(types[:-1].ravel(), cells.ravel(), n_types) / len(cells)
        rate, n_between = net_flux / mean_type_sizes[a], partition.n_between[a, b]
        flows = (start, stop, names[a], names[b], net_flux, rate, gross_flux[a, b], gross_flux[b, a], n_between)
        flux.append(pd.DataFrame(dict(zip(FLUX_COLUMNS, flows, strict=True))).sort_values("flux", ascending=False))
    return {"transport": pd.concat(transport), "flux": pd.concat(flux), "composition": pd.concat(composition)}
