"""Inputs of the dynamics fit: cell states, local changes, the data split and a kernel density per time point."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cellplasticity.analyses._common.pseudotime import read_input_pseudotime
from cellplasticity.analyses.dynamics import DynamicsParameters
from cellplasticity.analyses.dynamics.density import compute_scott_bandwidth, estimate_log_density
from cellplasticity.analyses.dynamics.local_change import (
    compute_expected_change,
    compute_smoothed_time,
    select_forward_edges,
)
from cellplasticity.analyses.dynamics.time_course import TimeCourse, read_time_course
from cellplasticity.contract import Context, Note, Notes, make_detail
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import compute_representation, read_obsm_points, sample_rows
from cellplasticity.errors import InputError
from cellplasticity.messages import HostText, ParameterRef
from cellplasticity.numerics.diffusion import compute_diffusion_map
from cellplasticity.numerics.neighbours import build_symmetric_graph, find_nearest_neighbours

DIFFUSION_COMPONENTS = 10
MAX_DIMENSIONS = 50
N_NEIGHBOURS = 30
MAX_KERNELS = 2000
TRAIN, VALIDATION, TEST = "train", "val", "test"


@dataclass(frozen=True)
class PreparedData:
    """Inputs of the fit. Per-cell arrays cover `rows`, the dataset rows of the cells that have a state.

    `codes` indexes `time_course.days`, and is −1 for a cell without a time. `log_densities` is cells × all time points.
    """

    time_course: TimeCourse
    rows: np.ndarray
    states: np.ndarray
    codes: np.ndarray
    split: np.ndarray
    pseudotime: np.ndarray
    changes: np.ndarray
    log_densities: np.ndarray
    notes: list[Note]

    def select_cells(self, day: int, split_name: str | None = None) -> np.ndarray:
        """Return the indices of the cells of time point index `day`, optionally within one split."""
        return np.flatnonzero((self.codes == day) & (split_name is None or self.split == split_name))


def prepare_data(data: Dataset, parameters: DynamicsParameters, context: Context) -> PreparedData:
    context.progress(0, "Placing cells")
    states, rows, notes = _compute_states(data, parameters)
    time_course = read_time_course(data, parameters, np.isin(np.arange(data.n_cells), rows))
    codes, left_out = time_course.codes[rows], time_course.population.left_out.to_numpy()
    split = split_cells(codes, left_out, parameters.held_out, parameters.seed)

    context.progress(0.1, "Finding neighbours")
    neighbours = find_nearest_neighbours(
        states,
        min(N_NEIGHBOURS, len(rows) - 1),
        progress=lambda fraction: context.progress(0.1 + 0.1 * fraction, "Finding neighbours"),
    )
    graph = build_symmetric_graph(neighbours.indices)
    input_pseudotime = read_input_pseudotime(data, parameters, context, rows)
    if input_pseudotime is None:
        pseudotime = compute_smoothed_time(graph, np.where(split == TRAIN, codes, -1))
    else:
        pseudotime = input_pseudotime
    transitions = select_forward_edges(graph, pseudotime)
    is_validation = (split == VALIDATION) & np.isfinite(pseudotime)
    if parameters.transitions_key:
        transitions = _read_transitions(data, parameters.transitions_key)[rows][:, rows]
    elif not _is_positively_correlated(pseudotime[is_validation], codes[is_validation]):
        if input_pseudotime is not None:
            notes.add_caution(
                "root_doubtful",
                "The pseudotime does not rise with collection time. Unless at steady state, check its root.",
            )
        else:
            transitions = sparse.csr_matrix(graph.shape)
            notes.add_caution(
                "drift_unknown",
                t"Cells of different times are barely apart, so drift is poorly known. Set {ParameterRef('root')} "
                t"to guide it.",
            )

    # The density of a left-out time point is used only to assess the fit.
    centres = [
        np.flatnonzero((codes == day) & (is_left_out | (split == TRAIN))) for day, is_left_out in enumerate(left_out)
    ]
    centres = [sample_rows(cells, MAX_KERNELS) for cells in centres]
    bandwidth = compute_scott_bandwidth(
        [states[cells] for cells, is_left_out in zip(centres, left_out, strict=True) if not is_left_out]
    )
    if not bandwidth > 0:
        raise InputError(
            t"Within each time point all cells have the same state. Choose another {ParameterRef('use_rep')}."
        )
    log_densities = np.empty((len(rows), len(centres)), dtype=np.float32)
    for day, cells in enumerate(centres):
        context.progress(0.2 + 0.05 * day / len(centres), "Estimating densities")
        self_indices = np.full(len(rows), -1)
        self_indices[cells] = np.arange(len(cells))
        log_densities[:, day] = estimate_log_density(states[cells], states, bandwidth, self_indices)
    changes = compute_expected_change(transitions, states)
    return PreparedData(
        time_course, rows, states, codes, split, pseudotime, changes, log_densities, [*notes, *time_course.notes]
    )


def split_cells(codes: np.ndarray, left_out: np.ndarray, held_out_fraction: float, seed: int) -> np.ndarray:
    """Return each cell's split, or None for a cell without a time.

    Within each time point, `held_out_fraction` of the cells are for validation and as many for testing. All cells of a
    `left_out` time point are for testing.
    """
    rng, split = np.random.default_rng(seed), np.full(len(codes), None, dtype=object)
    for day, is_left_out in enumerate(left_out):
        cells = rng.permutation(np.flatnonzero(codes == day))
        n_held_out = max(round(held_out_fraction * len(cells)), 2)
        split[cells] = TEST
        if not is_left_out:
            split[cells[n_held_out : 2 * n_held_out]], split[cells[2 * n_held_out :]] = VALIDATION, TRAIN
    return split


def _compute_states(data: Dataset, parameters: DynamicsParameters) -> tuple[np.ndarray, np.ndarray, Notes]:
    """Return the states, the dataset rows that they belong to, and notes on their source."""
    if parameters.use_rep:
        states = read_obsm_points(data, parameters.use_rep)[:, : parameters.n_dimensions or MAX_DIMENSIONS]
        rows = np.flatnonzero(np.isfinite(states).all(axis=1))
        source = HostText(f"obsm[{parameters.use_rep!r}]", panel=repr(parameters.use_rep))
        note = t"The state is {states.shape[1]} dimensions of {source}, in their own units."
        return states[rows].astype(np.float64), rows, Notes([make_detail("state", note)])
    space = compute_representation(data, parameters.pca_key, purpose="dynamics")
    diffusion = compute_diffusion_map(space.points, parameters.n_dimensions or DIFFUSION_COMPONENTS)
    states = (diffusion.components - diffusion.components.min(axis=0)) / np.ptp(diffusion.components, axis=0)
    notes = Notes()
    notes.add_detail(
        "state", t"The state is {states.shape[1]} diffusion components, each scaled from 0 to 1, of {space.source}."
    )
    if diffusion.n_connected_components > 1:
        notes.add_caution(
            "unconnected",
            t"The cells form {diffusion.n_connected_components} unconnected groups, and speeds between them mean "
            t"little. If these are batches, give a corrected PCA as {ParameterRef('pca_key')}.",
        )
    return states, space.rows, notes


def _read_transitions(data: Dataset, key: str) -> sparse.csr_matrix:
    matrix = sparse.csr_matrix(data.get_obsp(key), dtype=np.float64)
    if not (np.isfinite(matrix.data).all() and (matrix.data >= 0).all()):
        source = HostText(f"obsp[{key!r}]", panel=f"The matrix {key!r}")
        raise InputError(t"{source} has negative or missing values, and transition probabilities were expected.")
    return matrix


def _is_positively_correlated(pseudotime: np.ndarray, codes: np.ndarray) -> bool:
    """Return whether the correlation exceeds zero by more than two standard errors."""
    if len(codes) < 3 or not (np.ptp(pseudotime) and np.ptp(codes)):
        return False
    return bool(np.corrcoef(pseudotime, codes)[0, 1] * np.sqrt(len(codes)) > 2)
