"""The softmax regression that combines the evidence. Its loss is convex, so the solution is unique."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from cellplasticity.models.calibration import softmax
from cellplasticity.models.default.sampled_hessian import estimate_hessian
from cellplasticity.numerics.groups import encode_one_hot

# Prior variances of a weight shared by all types, and of one type's weight on one feature.
_SHARED_VARIANCE, _PER_TYPE_VARIANCE = 25.0, 0.2
MAX_WEIGHTS = 1200
_MAX_STEPS, _TOLERANCE = 100, 1e-3
# The fit also ends if this many steps together lower the loss by less than `_TOLERANCE`. At the optimum, a guard row
# can enter and leave the Hessian in turn, which keeps the Newton decrement above it.
_STALLED_STEPS = 5
# A row whose top probability reaches this is omitted from the Hessian, to which it adds almost nothing.
_SATURATED_PROBABILITY = 0.9999
_MAX_LEVERAGE, _MIN_PROBABILITY = 0.8, 1e-37
_ROWS_PER_BATCH = 4096
# From this cost of one Hessian, in rows × weights², a warm start takes less time than the Newton steps that it saves.
_MIN_WARM_START_COST = 2e9
# The warm start estimates the Hessian from about this many terms for each weight.
_SAMPLED_TERMS_PER_WEIGHT = 30
# Guard rows are this many times likelier to be sampled than other rows of equal curvature, because they are far larger.
_GUARD_SAMPLING_FACTOR = 1e4
# One step of the warm start multiplies a dual variable by at least this factor.
_MIN_DUAL_FACTOR = 0.15
# The warm start ends well within `_TOLERANCE`, so that one exact Hessian usually confirms the optimum.
_MAX_WARM_START_STEPS, _WARM_START_TOLERANCE, _MAX_WARM_START_GAP = 40, _TOLERANCE / 4, 0.02


@dataclass(frozen=True)
class Head:
    """Logits are the sum of `by_type` times `shared_weights`, plus `features @ type_weights`.

    `by_type` is sources of evidence × rows × types, and `features` is rows × features.
    """

    shared_weights: np.ndarray
    type_weights: np.ndarray

    def compute_logits(self, by_type: np.ndarray, features: np.ndarray) -> np.ndarray:
        logits = np.tensordot(self.shared_weights.astype(np.float32), by_type, 1)
        logits += features @ self.type_weights.astype(np.float32)
        return logits


class HeadFit:
    """Fits a `Head` by Newton's method, with a Gaussian prior on the weights.

    The first column of `features` is the intercept. Rows with the same value in `cells` are copies of one cell. The
    last `n_guards` rows are guard rows, which are sums over many cells and so are far larger than the others.
    """

    def __init__(
        self, by_type: np.ndarray, features: np.ndarray, labels: np.ndarray, cells: np.ndarray, n_guards: int
    ) -> None:
        self._by_type, self._features, self._labels, self._cells = by_type, features, labels, cells
        self._n_shared, _, self._n_types = by_type.shape
        variances = np.full((features.shape[1], self._n_types), _PER_TYPE_VARIANCE)
        variances[0] = _SHARED_VARIANCE
        self._precision = 1 / np.append(np.full(self._n_shared, _SHARED_VARIANCE), variances.T)
        weights = np.zeros(len(self._precision))
        weights[self._n_shared :: features.shape[1]] = np.log(np.bincount(labels, minlength=self._n_types) + 0.5)
        if len(labels) * len(weights) ** 2 >= _MIN_WARM_START_COST:
            weights = self._find_warm_start(weights, np.arange(len(labels) - n_guards, len(labels)))
        loss, self._probabilities = self._compute_loss(weights)
        recent_losses = deque([np.inf], _STALLED_STEPS)
        for _ in range(_MAX_STEPS):
            gradient = self._compute_gradient(weights, self._probabilities)
            self._cholesky_factor = self._factorise_hessian(self._compute_hessian())
            step = linalg.cho_solve(self._cholesky_factor, gradient, check_finite=False)
            if step @ gradient < _TOLERANCE or recent_losses[0] - loss < _TOLERANCE:
                break
            recent_losses.append(loss)
            while (candidate := self._compute_loss(weights - step))[0] > loss and step @ gradient > _TOLERANCE:
                step /= 2
            weights, (loss, self._probabilities) = weights - step, candidate
        self.head = self._build_head(weights)

    def _find_warm_start(self, weights: np.ndarray, guards: np.ndarray) -> np.ndarray:
        """Return weights near the optimum, found by a primal-dual Newton method with a sampled Hessian.

        A guard row acts as a hard constraint: it has no curvature until a step violates it, so the line search of plain
        Newton shortens most steps. Here its loss is expanded to second order around `duals`, which are probabilities
        that converge to the row's own by bounded factors.
        """
        best_loss, probabilities = self._compute_loss(weights)
        loss, best_weights, duals = best_loss, weights, probabilities[guards].astype(float)

        def expand_guard_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            """Return the expansion minus the guard rows' loss, and its probabilities as multiples of `duals`."""
            logits = self._build_head(weights).compute_logits(self._by_type[:, guards], self._features[guards])
            log_probabilities = special.log_softmax(logits.astype(float), axis=1)
            log_ratios = log_probabilities - np.log(duals)
            means = (duals * log_ratios).sum(axis=1, keepdims=True)
            # `_compute_loss` clips the label's probability.
            label_log_probabilities = log_probabilities[np.arange(len(guards)), self._labels[guards]]
            clipped = np.maximum(np.log(_MIN_PROBABILITY) - label_log_probabilities, 0)
            return means.sum() + (duals * (log_ratios - means) ** 2).sum() / 2 + clipped.sum(), 1 + log_ratios - means

        for _ in range(_MAX_WARM_START_STEPS):
            gap, factors = expand_guard_loss(weights)
            probabilities[guards] = duals * factors
            gradient = self._compute_gradient(weights, probabilities)
            probabilities[guards] = duals
            total_curvature = np.maximum(1 - np.vecdot(probabilities, probabilities), 1e-9).sum() / 2
            min_curvatures = np.full(len(probabilities), total_curvature / _SAMPLED_TERMS_PER_WEIGHT / len(weights))
            min_curvatures[guards] /= _GUARD_SAMPLING_FACTOR
            hessian = estimate_hessian(self._by_type, self._features, probabilities, min_curvatures)
            step = linalg.cho_solve(self._factorise_hessian(hessian), gradient, check_finite=False)
            if step @ gradient < _WARM_START_TOLERANCE and abs(gap) < _MAX_WARM_START_GAP:
                return weights - step
            while True:
                new_loss, probabilities = self._compute_loss(weights - step)
                new_gap, factors = expand_guard_loss(weights - step)
                if new_loss + new_gap <= loss + gap or step @ gradient <= _TOLERANCE:
                    break
                step /= 2
            weights, loss = weights - step, new_loss
            if loss < best_loss:
                best_weights, best_loss = weights, loss
            duals = duals * np.maximum(factors, _MIN_DUAL_FACTOR)
            duals /= duals.sum(axis=1, keepdims=True)
        return best_weights

    def compute_leave_one_out_changes(self) -> np.ndarray:
        """Return the change in each row's logits if its cell were left out, approximated by one Newton step."""
        inverse_hessian = linalg.cho_solve(self._cholesky_factor, np.eye(len(self._precision))).astype(np.float32)
        changes, residuals = np.empty_like(self._probabilities), self._compute_residuals(self._probabilities)
        for start in range(0, self._cells.max() + 1, _ROWS_PER_BATCH):
            rows = np.flatnonzero((self._cells >= start) & (self._cells < start + _ROWS_PER_BATCH))
            cells = self._cells[rows] - start
            shared_gradients = self._project_on_shared_weights(residuals[rows], rows)
            gradients = np.hstack([shared_gradients, self._project_on_type_weights(residuals[rows], rows)])
            steps = gradients @ inverse_hessian
            error_probability = np.maximum(-residuals[rows, self._labels[rows]], 1e-6)
            row_leverage = np.einsum("ij,ij->i", gradients, steps) * (1 - error_probability) / error_probability
            leverage = np.minimum(np.bincount(cells, row_leverage), _MAX_LEVERAGE)
            row_steps = (encode_one_hot(cells).T.astype(np.float32) @ steps)[cells]
            shared_steps, type_steps = np.hsplit(row_steps, [self._n_shared])
            row_changes = np.einsum("mik,im->ik", self._by_type[:, rows], shared_steps)
            row_changes += np.matvec(type_steps.reshape(len(rows), self._n_types, -1), self._features[rows])
            changes[rows] = row_changes / (1 - leverage)[cells, None]
        return changes

    def _build_head(self, weights: np.ndarray) -> Head:
        return Head(weights[: self._n_shared], weights[self._n_shared :].reshape(self._n_types, -1).T)

    def _compute_loss(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalised negative log likelihood and the probabilities at `weights`."""
        probabilities = softmax(self._build_head(weights).compute_logits(self._by_type, self._features))
        label_probabilities = np.maximum(probabilities[np.arange(len(self._labels)), self._labels], _MIN_PROBABILITY)
        return self._precision @ weights**2 / 2 - np.log(label_probabilities).sum(dtype=float), probabilities

    def _compute_residuals(self, probabilities: np.ndarray) -> np.ndarray:
        residuals = probabilities.copy()
        residuals[np.arange(len(residuals)), self._labels] -= 1
        return residuals

    def _project_on_shared_weights(self, by_type: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return np.einsum("ik,mik->im", by_type, self._by_type[:, rows])

    def _project_on_type_weights(self, by_type: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (by_type[:, :, None] * self._features[rows][:, None]).reshape(len(rows), -1)

    def _compute_gradient(self, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        residuals = self._compute_residuals(probabilities)
        shared_gradient = self._project_on_shared_weights(residuals, slice(None)).sum(axis=0, dtype=float)
        return np.append(shared_gradient, residuals.T @ self._features) + self._precision * weights

    def _factorise_hessian(self, loss_hessian: np.ndarray) -> tuple[np.ndarray, bool]:
        """Add the prior to `loss_hessian` in place, and return the `cho_factor` of its upper triangle."""
        loss_hessian[np.diag_indices_from(loss_hessian)] += self._precision
        return linalg.cho_factor(loss_hessian.T, lower=True, overwrite_a=True, check_finite=False)

    def _compute_hessian(self) -> np.ndarray:
        """Return the Hessian of the unsaturated rows' loss. Only its upper triangle is complete."""
        m, n_features = self._n_shared, self._features.shape[1]
        hessian = np.zeros((len(self._precision), len(self._precision)))
        type_products = np.zeros_like(hessian[m:, m:])
        all_rows = np.flatnonzero(self._probabilities.max(axis=1) < _SATURATED_PROBABILITY)
        for start in range(0, len(all_rows), _ROWS_PER_BATCH):
            rows = all_rows[start : start + _ROWS_PER_BATCH]
            # Flush tiny values to zero, because their products are subnormal and slow.
            probabilities = np.where(self._probabilities[rows] > 1e-9, self._probabilities[rows], np.float32(0))
            weighted_features = self._project_on_type_weights(probabilities, rows)
            centred = self._by_type.take(rows, axis=1)
            # The second pass removes the first's rounding error, which can exceed a saturated guard row's curvature.
            for _ in range(2):
                centred -= np.vecdot(centred, probabilities)[:, :, None]
            weighted = centred * probabilities
            hessian[:m, :m] += np.vecdot(weighted[:, None], centred).sum(axis=2, dtype=float)
            hessian[:m, m:] += (weighted.mT @ self._features[rows]).reshape(m, -1)
            type_products += weighted_features.T @ weighted_features
        # Derive each diagonal block from the sum of the others, so that rounding cannot make it negative.
        type_blocks = type_products.reshape(self._n_types, n_features, self._n_types, n_features)
        diagonal = np.arange(self._n_types)
        type_blocks[diagonal, :, diagonal] -= type_blocks.sum(axis=2)
        hessian[m:, m:] -= type_products
        return hessian
