"""Bagged ridge regression of one cluster's network (Kamimoto et al. 2023), with Gram matrices shared by all targets.

`expression` is cells × genes with the regulators first, so regulator i is also gene i. Networks are regulators × genes.
"""

import numpy as np
from scipy import sparse, special

from cellplasticity.numerics.jit import compile_kernel

ALPHA = 10.0
N_BOOTSTRAPS = 20
REGULATOR_FRACTION = 0.8
MAX_P_VALUE = 0.001


def select_edges(
    expression: np.ndarray,
    regulator_std: np.ndarray,
    allowed_edges: sparse.csc_matrix | None,
    max_edges: int,
    seed: int = 0,
) -> sparse.csc_matrix:
    """Return a mask of the `max_edges` strongest edges whose coefficients differ significantly from zero over
    bootstraps.

    `regulator_std` standardises the regulators. `allowed_edges` holds the prior's edges; None allows all but
    self-edges.
    """
    generator = np.random.default_rng(seed)
    (n_cells, n_genes), n_regulators = expression.shape, len(regulator_std)
    shape = (n_regulators, n_genes)
    total, squares = np.zeros((2, *shape) if allowed_edges is None else (2, allowed_edges.nnz))
    sample_counts = np.zeros(n_regulators)
    expression = expression - expression.mean(axis=0)
    for _ in range(N_BOOTSTRAPS):
        cell_weights = np.bincount(generator.integers(n_cells, size=n_cells), minlength=n_cells)
        sampled_regulators = np.sort(
            generator.permutation(n_regulators)[: int(np.ceil(REGULATOR_FRACTION * n_regulators))]
        )
        sample_counts[sampled_regulators] += 1
        cells = np.flatnonzero(cell_weights)
        inputs = np.zeros((len(cells), n_regulators))
        inputs[:, sampled_regulators] = (
            expression[np.ix_(cells, sampled_regulators)] / regulator_std[sampled_regulators]
        )
        inputs -= cell_weights[cells] @ inputs / n_cells
        weighted_inputs = np.multiply(inputs.T, cell_weights[cells], order="C")
        if allowed_edges is None:
            fits, inverse = _fit_all_regulators(
                weighted_inputs[sampled_regulators], inputs[:, sampled_regulators], expression[cells]
            )
            _accumulate_fits(total, squares, sampled_regulators, fits, inverse)
        else:
            gram, targets = weighted_inputs @ inputs, expression[cells].T.copy()
            fits = _fit_allowed_edges(gram, weighted_inputs, targets, allowed_edges.indptr, allowed_edges.indices)
            total += fits
            squares += fits**2

    counts = sample_counts[:, None] if allowed_edges is None else sample_counts[allowed_edges.indices]
    mean = total / np.maximum(counts, 1)
    standard_error = np.sqrt(np.maximum(squares - total * mean, 0) / np.maximum(counts * (counts - 1), 1))
    critical_t = special.stdtrit(np.maximum(counts - 1, 1), 1 - MAX_P_VALUE / 2)
    strength = np.where((np.abs(mean) > critical_t * standard_error + 1e-9) & (counts > 1), np.abs(mean), 0).ravel()
    selected_edges = np.flatnonzero(strength)
    if len(selected_edges) > max_edges:
        selected_edges = selected_edges[np.argpartition(-strength[selected_edges], max_edges)[:max_edges]]
    edge_coordinates = (
        np.unravel_index(selected_edges, shape)
        if allowed_edges is None
        else tuple(coordinates[selected_edges] for coordinates in allowed_edges.tocoo().coords)
    )
    return sparse.csc_matrix((np.ones(len(selected_edges), bool), edge_coordinates), shape)


def refit_edges(expression: np.ndarray, edges: sparse.csc_matrix) -> sparse.csc_matrix:
    """Return the unstandardised ridge coefficients, fitted with an intercept, of each gene on its regulators in
    `edges`.
    """
    centred = np.ascontiguousarray((expression - expression.mean(axis=0)).T)
    inputs = centred[: edges.shape[0]].astype(np.float64)
    fits = _fit_allowed_edges(inputs @ inputs.T, inputs, centred, edges.indptr, edges.indices)
    return sparse.csc_matrix((fits.astype(np.float32), edges.indices, edges.indptr), edges.shape)


def _fit_all_regulators(
    weighted_inputs: np.ndarray, inputs: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return every target's ridge coefficients on all `inputs`, and the inverse of the regularised Gram matrix."""
    inverse = np.linalg.inv(weighted_inputs @ inputs + ALPHA * np.eye(len(weighted_inputs)))
    return (inverse @ weighted_inputs).astype(np.float32) @ targets, inverse


@compile_kernel()
def _accumulate_fits(
    total: np.ndarray, squares: np.ndarray, sampled_regulators: np.ndarray, fits: np.ndarray, inverse: np.ndarray
) -> None:
    """Remove the self-edges from `fits` in place, then add `fits` to `total` and their squares to `squares`."""
    # Removing one input from a ridge solution needs only that input's column of `inverse`.
    for self_row, gene in enumerate(sampled_regulators):
        excess = fits[self_row, gene] / inverse[self_row, self_row]
        for row in range(len(sampled_regulators)):
            fits[row, gene] -= excess * inverse[self_row, row]
        fits[self_row, gene] = 0
    for row, regulator in enumerate(sampled_regulators):
        for gene in range(fits.shape[1]):
            total[regulator, gene] += fits[row, gene]
            squares[regulator, gene] += np.float64(fits[row, gene]) ** 2


@compile_kernel(fastmath=True)
def _fit_allowed_edges(
    gram: np.ndarray, weighted_inputs: np.ndarray, targets: np.ndarray, indptr: np.ndarray, regulators: np.ndarray
) -> np.ndarray:
    """Return one ridge coefficient per edge of the CSC structure (`indptr`, `regulators`).

    `weighted_inputs` is regulators × cells, and `targets` is genes × cells.
    """
    fits = np.zeros(len(regulators))
    for gene in range(len(targets)):
        gene_regulators = regulators[indptr[gene] : indptr[gene + 1]]
        if len(gene_regulators):
            system, moments = ALPHA * np.eye(len(gene_regulators)), np.zeros(len(gene_regulators))
            for i, regulator in enumerate(gene_regulators):
                for j, other_regulator in enumerate(gene_regulators):
                    system[i, j] += gram[regulator, other_regulator]
                moment = 0.0
                for cell in range(targets.shape[1]):
                    moment += weighted_inputs[regulator, cell] * targets[gene, cell]
                moments[i] = moment
            fits[indptr[gene] : indptr[gene + 1]] = np.linalg.solve(system, moments)
    return fits
