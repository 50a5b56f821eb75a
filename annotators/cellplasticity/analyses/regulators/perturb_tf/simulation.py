"""CellOracle's simulation (Kamimoto et al. 2023): propagation of a perturbation, and the resulting shift of each cell.

`expression` is cells × genes with the regulators first, and a network's `coefficients` are regulators × genes.
"""

import numpy as np
from scipy import sparse, special

PROPAGATION_STEPS = 3
TEMPERATURE = 0.05


def propagate_perturbation(
    expression: np.ndarray, coefficients: sparse.spmatrix, perturbed: np.ndarray, scale: float = 0.0
) -> np.ndarray:
    """Return cells × knockouts × genes changes of log expression. `perturbed` is a knockouts × regulators mask.

    The counts of perturbed genes are multiplied by `scale` and clamped at that value. Expression is bounded below by
    zero.
    """
    n_regulators = coefficients.shape[0]
    # Genes are the first axis here, so that the sparse products add contiguous rows.
    min_change, is_clamped = -np.ascontiguousarray(expression.T)[:, :, None], perturbed.T[:, None, :]
    regulator_expression = -min_change[:n_regulators]
    if scale == 1:
        imposed_change = np.zeros_like(regulator_expression)
    else:
        imposed_change = np.log1p(np.float32(scale) * np.expm1(regulator_expression)) - regulator_expression
    change = np.where(is_clamped, imposed_change, 0)
    gene_coefficients = sparse.csr_matrix(coefficients.T)
    # Only regulators propagate a change, so the other genes are computed in the last step only.
    for step_coefficients in [gene_coefficients[:n_regulators]] * (PROPAGATION_STEPS - 1) + [gene_coefficients]:
        change = (step_coefficients @ change.reshape(n_regulators, -1)).reshape(-1, *change.shape[1:])
        np.copyto(change[:n_regulators], imposed_change, where=is_clamped)
        np.maximum(change, min_change[: len(change)], out=change)
    return change.transpose(1, 2, 0)


def compute_correlations(
    change: np.ndarray,
    expression: np.ndarray,
    cells: np.ndarray,
    neighbours: np.ndarray,
    neighbour_distances: np.ndarray,
) -> np.ndarray:
    """Return cells × knockouts × neighbours correlations, across genes, of `change` with the difference to each
    neighbour.

    `neighbour_distances` holds the norms of those differences, centred across genes. An undefined correlation is zero.
    """
    n_cells, n_knockouts, n_genes = change.shape
    centred_change = change.reshape(-1, n_genes)
    centred_change = centred_change - centred_change.mean(axis=1, keepdims=True)
    unique_cells, inverse = np.unique(np.column_stack([cells, neighbours]), return_inverse=True)
    products = (centred_change @ expression[unique_cells].T).reshape(n_cells, n_knockouts, -1)
    products = np.take_along_axis(products, inverse.reshape(n_cells, 1, -1), axis=2)
    change_norms = np.sqrt(np.einsum("ij,ij->i", centred_change, centred_change))
    lengths = change_norms.reshape(n_cells, n_knockouts, 1) * neighbour_distances[:, None, :]
    is_defined = lengths > 1e-12
    return (is_defined * (products[..., 1:] - products[..., :1]) / np.where(is_defined, lengths, 1)).clip(-1, 1)


def compute_shifts(correlations: np.ndarray, xy: np.ndarray, cells: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return cells × knockouts × 2 expected step directions on the embedding, minus that of a uniformly random step."""
    steps = xy[neighbours] - xy[cells, None]
    directions = steps / np.maximum(np.linalg.norm(steps, axis=2, keepdims=True), 1e-30)
    probabilities = special.softmax(correlations / TEMPERATURE, axis=2)
    return (probabilities - probabilities.dtype.type(1) / neighbours.shape[1]) @ directions


def shuffle_changes(change: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return the cells × genes `change` with each gene's values permuted across cells and given random signs."""
    by_gene = np.ascontiguousarray(change.T)
    changed_genes = np.flatnonzero(by_gene.any(axis=1))
    permuted = generator.permuted(by_gene[changed_genes], axis=1)
    by_gene[changed_genes] = permuted * (1 - 2 * generator.integers(2, size=permuted.shape, dtype=np.int8))
    return by_gene.T
