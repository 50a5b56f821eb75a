"""The correction that makes a model's logits valid on a query from another platform.

It has two parts. Each gene is multiplied by a factor that removes the platform's effect. A linear recalibration then
removes what one factor for all types cannot. Both are functions of a cell's own counts, and additive over genes.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special

from cellplasticity.models.cell_groups import QuerySpace
from cellplasticity.models.classifier import Cells
from cellplasticity.models.deterministic_matmul import GeneWeights
from cellplasticity.models.expression import normalise_log1p

# The precision of the Gaussian prior on each weight and bias of the recalibration.
_PRIOR_PRECISION = 0.1
_MAX_ITERATIONS = 60


@dataclass(frozen=True)
class Adaptation:
    """A stored correction for one query.

    Two softmaxes give the probabilities. The classifier's logits plus `type_biases` set those of the types that the
    query has no group of, so that a rare or induced type is still found. A linear model shares out the remainder.
    """

    # The size of the platform's effect, relative to the differences between types.
    shift: float
    gene_factors: np.ndarray
    type_biases: np.ndarray
    # The types with groups. Their logits are `logit_scale` × the classifier's + log expression @ `weights` + `biases`.
    matched_types: np.ndarray
    logit_scale: float
    depth: float
    weights: np.ndarray
    biases: np.ndarray

    def correct_cells(self, cells: Cells) -> Cells:
        return scale_genes(cells, self.gene_factors)

    def compute_gene_sums(self, cells: Cells) -> np.ndarray:
        """Return log expression @ `weights` for uncorrected `cells`."""
        return self._gene_weights.compute_weighted_sums(normalise_log1p(cells, self.depth))

    def recalibrate_logits(self, logits: np.ndarray, gene_sums: np.ndarray) -> np.ndarray:
        """Combine the classifier's `logits` of the corrected cells with the output of `compute_gene_sums`."""
        matched_logits = np.float32(self.logit_scale) * logits[:, self.matched_types] + gene_sums + self.biases
        recalibrated = logits + self.type_biases
        matched_total = special.logsumexp(recalibrated[:, self.matched_types], axis=1, keepdims=True)
        recalibrated[:, self.matched_types] = matched_total + special.log_softmax(matched_logits, axis=1)
        return recalibrated

    @cached_property
    def _gene_weights(self) -> GeneWeights:
        return GeneWeights(self.weights)


def scale_genes(cells: Cells, factors: np.ndarray) -> Cells:
    """Return `cells` with each gene multiplied by its factor, and with the same library sizes."""
    values = cells.build_matrix(cells.values.data * factors[cells.values.indices])
    return replace(cells, values=values, original=cells.original and scale_genes(cells.original, factors))


def fit_adaptation(
    shift: float,
    gene_factors: np.ndarray,
    matched_types: np.ndarray,
    space: QuerySpace,
    cells: Cells,
    logits: np.ndarray,
    targets: np.ndarray,
) -> Adaptation:
    """Fit the recalibration that takes `logits` of the corrected `cells` closest to the probabilities `targets`."""
    constant = np.ones((len(cells), 1), np.float32)
    is_matched = np.isin(np.arange(logits.shape[1]), matched_types)
    # Here the matched types act as one class, whose bias is then subtracted from all.
    merged_logits = np.column_stack([special.logsumexp(logits[:, is_matched], axis=1), logits[:, ~is_matched]])
    merged_targets = np.column_stack([targets[:, is_matched].sum(axis=1), targets[:, ~is_matched]])
    _, (merged_biases,) = _fit_softmax(merged_logits, constant, merged_targets, scale_bounds=(1, 1))
    type_biases = np.zeros(logits.shape[1], np.float32)
    type_biases[~is_matched] = merged_biases[1:] - merged_biases[0]

    features = np.hstack([constant, space.project(cells)])
    scale, coefficients = _fit_softmax(logits[:, is_matched], features, targets[:, is_matched], scale_bounds=(0, None))
    weights, biases = space.projection @ coefficients[1:], coefficients[0] - space.offset @ coefficients[1:]
    return Adaptation(shift, gene_factors, type_biases, matched_types, scale, space.depth, weights, biases)


def _fit_softmax(
    logits: np.ndarray, features: np.ndarray, targets: np.ndarray, scale_bounds: tuple[float, float | None]
) -> tuple[float, np.ndarray]:
    """Return the (scale, coefficients) for which softmax(scale × logits + features @ coefficients) fits `targets`."""
    shape, cell_weights = (features.shape[1], logits.shape[1]), targets.sum(axis=1, keepdims=True)
    logits, features = (logits - logits.mean(axis=1, keepdims=True)).astype(float), features.astype(float)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = parameters[1:].reshape(shape)
        log_probabilities = special.log_softmax(parameters[0] * logits + features @ coefficients, axis=1)
        errors = cell_weights * np.exp(log_probabilities) - targets
        loss = _PRIOR_PRECISION * np.square(coefficients).sum() / 2 - (targets * log_probabilities).sum()
        return loss, np.append((errors * logits).sum(), features.T @ errors + _PRIOR_PRECISION * coefficients)

    start = np.append(1.0, np.zeros(shape))
    bounds = [scale_bounds, *[(None, None)] * (len(start) - 1)]
    solution = optimize.minimize(
        compute_loss_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxiter": _MAX_ITERATIONS},
    ).x
    return float(solution[0]), solution[1:].reshape(shape).astype(np.float32)
