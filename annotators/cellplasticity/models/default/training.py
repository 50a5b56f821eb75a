"""Training of the default classifier, which is deterministic."""

from collections.abc import Sequence

import numpy as np

from cellplasticity.models.calibration import fit_sharpness
from cellplasticity.models.classifier import Arrays, Cells, TrainingSet
from cellplasticity.models.default.head import MAX_WEIGHTS, Head, HeadFit
from cellplasticity.models.default.regression import Regression
from cellplasticity.models.deterministic_matmul import GeneWeights
from cellplasticity.models.expression import normalise_log1p, thin_cells
from cellplasticity.models.multinomial import Multinomial
from cellplasticity.models.stored_keys import COMPONENT_SPACE_KEYS, MULTINOMIAL_KEYS, encode_fields
from cellplasticity.models.training_cell_index import hash_cell_contents
from cellplasticity.numerics.groups import encode_one_hot

# The head is also trained on thinned copies of up to this many cells, each at 15 to 60% of its depth.
_MAX_THINNED_COPIES, _THINNING_RANGE = 6000, (0.15, 0.6)
_HEAD_COMPONENTS = 12
# Large enough that a guard row outweighs what the cells and their copies together could gain from label leakage.
_GUARD_WEIGHT = 6


def make_thinned_copies(training: TrainingSet) -> Cells:
    """Return thinned copies of the first training cells, which are sorted by hash. Empty unless they are counts."""
    cells = training.cells.take(np.arange(min(len(training.cells), _MAX_THINNED_COPIES * (training.scale == "counts"))))
    keys = hash_cell_contents(cells.values, training.gene_keys)
    low, high = _THINNING_RANGE
    fractions = low * (high / low) ** (keys % np.uint64(1024) / 1024)
    return thin_cells(cells, fractions, keys, training.gene_keys, salt=0)


class _HeadInputBuilder:
    """Builds the head's inputs from three sources of evidence for each type.

    They are the regression's fitted values, the matches with the residual centroids, and the multinomial likelihoods.
    """

    def __init__(self, regression: Regression, matches: np.ndarray, likelihoods: np.ndarray) -> None:
        self._regression, self._n_types = regression, matches.shape[1]
        self._scales = 2 * np.sqrt(np.mean(matches**2)) or 1.0, _centre_rows(likelihoods).std() or 1.0

    def build_inputs(
        self, scores: np.ndarray, fitted: np.ndarray, matches: np.ndarray, likelihoods: np.ndarray, *, constant: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the head's (by_type, features). With `constant=0` the map is linear, so it also transforms weights."""
        regression = self._regression
        matches = matches / self._scales[0]
        likelihoods = _centre_rows(likelihoods) / self._scales[1]
        scales = np.sqrt(len(regression.scores) * regression.space.shrinkage_factors / regression.sums_of_squares)
        leading_scores = (scores * scales / 2)[:, :_HEAD_COMPONENTS]
        features = [np.full((len(scores), 1), constant), leading_scores]
        # With many types, a weight for every type on every other type's evidence would exceed `MAX_WEIGHTS`.
        for extra_features in (likelihoods, matches):
            if (sum(block.shape[1] for block in features) + self._n_types) * self._n_types <= MAX_WEIGHTS:
                features.append(extra_features)
        by_type = np.stack([fitted, matches, likelihoods], dtype=np.float32)
        return by_type, np.hstack(features, dtype=np.float32)[:, : max(MAX_WEIGHTS // self._n_types, 1)]

    def build_guard_rows(
        self, labels: np.ndarray, self_contributions: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return extra training rows that prevent label leakage: one for each source of evidence and each type.

        A row sums the `self_contributions` of the type's cells, which is what each cell added to its own evidence by
        being in the training set. Leave-one-out evidence is biased against the cell's label. A head that must also
        classify these rows correctly cannot invert that bias to recover the label.
        """
        by_label, identity = _GUARD_WEIGHT * encode_one_hot(labels, self._n_types).T, np.eye(len(self_contributions))
        evidence = [
            np.kron(identity[:, [index]], by_label @ contribution)
            for index, contribution in enumerate(self_contributions)
        ]
        scores = np.zeros((len(evidence[0]), len(self._regression.sums_of_squares)))
        return self.build_inputs(scores, *evidence, constant=0)

    def compute_logits(self, head: Head, *evidence: np.ndarray) -> np.ndarray:
        return head.compute_logits(*self.build_inputs(*evidence, constant=0))


def train_fold(training: TrainingSet, rows: np.ndarray, copies: Cells, depth: float) -> Arrays:
    """Train on `rows`, and return the arrays of a `DefaultClassifier`.

    `copies` is the output of `make_thinned_copies`. The leave-one-out arrays are included if `rows` are all the
    training cells, unless `training.in_sample` is set.
    """
    cells, labels, n_types = training.cells.take(rows), training.labels[rows], len(training.types)
    copied_rows = np.flatnonzero(rows < len(copies))
    copies, source_cells = copies.take(rows[copied_rows]), np.append(np.arange(len(rows)), copied_rows)
    log_values, copy_log_values = normalise_log1p(cells, depth), normalise_log1p(copies, depth)
    regression = Regression.fit(log_values, labels, n_types)
    space, n_components = regression.space, len(regression.sums_of_squares)

    # Leave-one-out corrections. A cell's influence on the components and centroids is its squared residual norm.
    overlap = space.compute_residual_overlaps(log_values, log_values.data, regression.scores)
    squared_norms = space.compute_squared_norms(log_values)
    residual_norms = np.maximum(squared_norms - regression.scores**2 @ space.shrinkage_factors, 1e-6)
    orthogonal_norms = np.maximum(squared_norms - (regression.scores**2).sum(axis=1), 0)
    score_corrections = -orthogonal_norms[:, None] * regression.scores / regression.sums_of_squares
    fitted_corrections = (
        score_corrections @ regression.coefficients - regression.leverage[:, None] * regression.residuals
    )
    corrections = [
        correction * (not training.in_sample)
        for correction in (score_corrections, fitted_corrections, -residual_norms[:, None] * regression.residuals)
    ]
    copy_overlap = space.compute_residual_overlaps(
        copy_log_values, log_values[copied_rows].data, regression.scores[copied_rows]
    )
    correction_scales = np.append(
        np.ones(len(rows)), 1 + (copy_overlap - overlap[copied_rows]) / residual_norms[copied_rows]
    )

    # Held-out evidence for the cells, followed by their thinned copies.
    gene_projection = np.hstack([space.build_projection(), regression.centroids])
    weights = GeneWeights(gene_projection)
    sums = np.vstack([weights.compute_weighted_sums(log_values), weights.compute_weighted_sums(copy_log_values)])
    sums = sums - space.mean @ gene_projection
    scores, matches = np.hsplit(sums, [n_components])
    held_out = [
        in_sample + correction_scales[:, None] * correction[source_cells]
        for in_sample, correction in zip((scores, scores @ regression.coefficients, matches), corrections, strict=True)
    ]
    multinomial = Multinomial.fit(cells, labels, n_types, depth) if depth else None
    likelihoods, self_likelihoods = np.zeros((2, len(source_cells), n_types), np.float32)
    if multinomial:
        left_out_labels = np.full(len(rows), -1) if training.in_sample else labels
        self_likelihoods[np.arange(len(rows)), labels] = multinomial.compute_self_likelihoods(cells, left_out_labels)
        likelihoods[: len(rows)] = multinomial.compute_log_likelihoods(cells) - self_likelihoods[: len(rows)]
        likelihoods[len(rows) :] = multinomial.compute_log_likelihoods(copies, left_out_labels[copied_rows])

    # Fit the head, and then the depth-dependent sharpness of its leave-one-out logits.
    input_builder = _HeadInputBuilder(regression, held_out[2][: len(rows)], likelihoods[: len(rows)])
    inputs = input_builder.build_inputs(held_out[0], held_out[1], held_out[2], likelihoods)
    self_contributions = (
        corrections[0] @ regression.coefficients - corrections[1],
        -corrections[2],
        self_likelihoods[: len(rows)],
    )
    guard_rows = input_builder.build_guard_rows(labels, self_contributions)
    guard_labels = np.tile(np.arange(n_types), len(self_contributions))
    by_type, features = (np.concatenate(parts, axis=-2) for parts in zip(inputs, guard_rows, strict=True))
    head_fit = HeadFit(
        by_type,
        features,
        np.append(labels[source_cells], guard_labels),
        np.append(source_cells, len(rows) + np.arange(len(guard_labels))),
        len(guard_labels),
    )
    head = head_fit.head
    changes = head_fit.compute_leave_one_out_changes()[: len(source_cells)] * (not training.in_sample)
    log_detected = np.log(np.maximum(np.append(cells.detected, copies.detected), 1))
    depth_quantiles = np.quantile(log_detected, [0.01, 0.5, 0.99])
    relative_depth = np.clip(log_detected, depth_quantiles[0], depth_quantiles[2]) - depth_quantiles[1]
    sharpness = fit_sharpness(head.compute_logits(*inputs) + changes, labels[source_cells], relative_depth)

    # Compose the head with the linear maps before it, to get one weight for each gene and type.
    projection, centroids = np.hsplit(gene_projection, [n_components])
    log_weights = input_builder.compute_logits(
        head, projection, projection @ regression.coefficients, centroids, np.zeros_like(centroids)
    )
    zeros = np.zeros((n_types, n_types))
    arrays = {
        "depth": np.array([depth]),
        "weights": _centre_rows(log_weights),
        "bias": (head.type_weights[0] - space.mean @ _centre_rows(log_weights)).astype(np.float32),
        "weighing": input_builder.compute_logits(
            head, np.zeros((n_types, n_components)), zeros, zeros, np.eye(n_types)
        ),
        "depths": depth_quantiles,
        "sharpness": sharpness,
    }
    arrays |= encode_fields(multinomial, MULTINOMIAL_KEYS, "multinomial_") if multinomial else {}
    if len(rows) < len(training.cells) or training.in_sample:
        return arrays
    correction = input_builder.compute_logits(head, *corrections, np.zeros_like(corrections[2]))
    correction_per_overlap = (correction / residual_norms[:, None]).astype(np.float32)
    leave_one_out_arrays = {"labels": labels, "scores": regression.scores, "pull": correction_per_overlap}
    offsets = correction - correction_per_overlap * overlap[:, None] + changes[: len(rows)]
    leave_one_out_arrays["offsets"] = offsets.astype(np.float32)
    return arrays | leave_one_out_arrays | encode_fields(space, COMPONENT_SPACE_KEYS, "space_")


def _centre_rows(by_type: np.ndarray) -> np.ndarray:
    return by_type - by_type.mean(axis=1, keepdims=True)
