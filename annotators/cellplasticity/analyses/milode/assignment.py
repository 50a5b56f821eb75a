"""Assignment of cells to neighbourhoods, built from an embedding or read from `obsm[nhoods_key]`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cellplasticity.analyses.milode import MilodeParameters
from cellplasticity.analyses.milode.neighbourhoods import (
    build_neighbourhood_matrix,
    refine_index_cells,
    solve_set_cover,
)
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.representation import Representation, compute_representation, find_stored_integration
from cellplasticity.errors import InputError
from cellplasticity.messages import HostText, ParameterRef
from cellplasticity.numerics.batch_correction import correct_batches
from cellplasticity.numerics.neighbours import build_symmetric_graph, find_nearest_neighbours
from cellplasticity.plasticity.equal_depths import thin_to_equal_depths

N_DIMENSIONS = 30
# The memory limit on the estimated sum of all neighbourhoods' sizes.
MAX_MEMBERSHIPS = 200_000_000


@dataclass(frozen=True)
class NeighbourhoodAssignment:
    """The cells × neighbourhoods matrix `members`, with a row for every cell of the dataset.

    `kth_distances` is each index cell's distance to its k-th neighbour, and `source` describes the embedding.
    """

    members: sparse.csr_matrix
    index_cells: np.ndarray
    kth_distances: np.ndarray
    source: str


def assign_neighbourhoods(
    data: Dataset, parameters: MilodeParameters, samples: np.ndarray, progress: Callable[[float], None]
) -> NeighbourhoodAssignment:
    """Return the neighbourhoods of `data`. `samples` holds each cell's sample code, for batch correction."""
    if parameters.use_rep or parameters.published_test:
        space = compute_representation(data, parameters.use_rep, purpose="milode", n_components=N_DIMENSIONS)
    else:
        space = find_stored_integration(data, "milode") or _build_corrected_representation(data, parameters, samples)
    points, rows, k = space.points[:, :N_DIMENSIONS], space.rows, parameters.k
    if len(points) <= 2 * k:
        raise InputError(
            t"There are {len(points):,} usable cells, and {k} neighbours need over {2 * k}. Lower {ParameterRef('k')}."
        )
    if parameters.nhoods_key:
        members = read_membership_matrix(data, parameters.nhoods_key)[rows]
        index_cells = _find_central_cells(members, points)
        kth_distances = find_nearest_neighbours(points, k + 1, queries=points[index_cells]).distances[:, -1]
    else:
        neighbours = find_nearest_neighbours(points, k, progress=lambda fraction: progress(0.6 * fraction))
        graph = build_symmetric_graph(neighbours.indices)
        n_sampled = max(int(parameters.proportion * len(points)), 1)
        sampled_cells = np.random.default_rng(parameters.seed).choice(len(points), n_sampled, replace=False)
        index_cells = np.array(list(dict.fromkeys(refine_index_cells(neighbours.indices, sampled_cells))))
        if parameters.set_cover:
            index_cells = solve_set_cover(
                graph, index_cells, parameters.order, lambda fraction: progress(0.6 + 0.4 * fraction)
            )
        mean_size = build_neighbourhood_matrix(graph, index_cells[:50], parameters.order).getnnz(axis=0).mean()
        if mean_size * len(index_cells) > MAX_MEMBERSHIPS:
            raise InputError(
                t"{len(index_cells):,} neighbourhoods of about {mean_size:,.0f} cells are over the limit of "
                t"{MAX_MEMBERSHIPS:,} memberships. Use {ParameterRef('set_cover')}, or lower {ParameterRef('k')}, "
                t"{ParameterRef('order')} or {ParameterRef('proportion')}."
            )
        members = build_neighbourhood_matrix(graph, index_cells, parameters.order)
        kth_distances = neighbours.distances[index_cells, -1]
    sizes = np.zeros(data.n_cells + 1, dtype=np.int64)
    sizes[rows + 1] = np.diff(members.indptr)
    members = sparse.csr_matrix((members.data, members.indices, sizes.cumsum()), (data.n_cells, len(index_cells)))
    return NeighbourhoodAssignment(members, rows[index_cells], kth_distances, space.source)


def _build_corrected_representation(data: Dataset, parameters: MilodeParameters, samples: np.ndarray) -> Representation:
    """Return batch-corrected principal components, at equal depths so that depth does not separate the conditions."""
    depth_matched = thin_to_equal_depths(Design.from_parameters(data, parameters), parameters.seed)
    points, rows, source = compute_representation(depth_matched, purpose="milode", n_components=N_DIMENSIONS)
    points = correct_batches(points, np.unique(samples[rows], return_inverse=True)[1], parameters.seed)
    depth_text = "" if depth_matched is data else "at equal depths and "
    return Representation(points, rows, f"{source}, {depth_text}aligned over samples")


def read_membership_matrix(data: Dataset, key: str) -> sparse.csr_matrix:
    """Return `obsm[key]` as a boolean cells × neighbourhoods matrix. Raises `InputError` unless it is binary."""
    matrix = data.get_obsm(key)
    if not sparse.issparse(matrix):
        matrix = np.asarray(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not np.isin(sparse.csr_matrix(matrix).data, (0, 1)).all():
        subject = HostText(f"obsm[{key!r}]", panel=f"The stored matrix {key!r}")
        raise InputError(
            t"{subject} is not a matrix of 0 and 1. {ParameterRef('nhoods_key')} needs cells × neighbourhoods."
        )
    return sparse.csr_matrix(matrix) != 0


def _find_central_cells(members: sparse.csr_matrix, points: np.ndarray) -> np.ndarray:
    """Return the index of the cell nearest each neighbourhood's centroid."""
    by_nhood = members.tocsc()
    if not by_nhood.nnz or not np.diff(by_nhood.indptr).all():
        raise InputError(
            t"A column of the {ParameterRef('nhoods_key')} matrix has no usable cell. Remove the empty neighbourhoods."
        )
    groups = np.split(by_nhood.indices, by_nhood.indptr[1:-1])
    return np.array(
        [cells[((points[cells] - points[cells].mean(axis=0)) ** 2).sum(axis=1).argmin()] for cells in groups]
    )
