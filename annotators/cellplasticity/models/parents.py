"""The search for a mixed cell's two parents among all types.

The mean of two distant types can lie near a third, which a classifier then calls with confidence. A cell's scores are
close to linear in its counts, so a blend's scores lie on the segment between its parents' means. Each segment, and each
pure type, is a hypothesis with Student's t noise. The classifier was trained on the intermediates that the reference
has, so it is overruled only for blends that are far more frequent than there.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, special

from cellplasticity.models.calibration import softmax
from cellplasticity.models.deterministic_matmul import multiply_rowwise
from cellplasticity.models.mixing import DEGREES_OF_FREEDOM, MIXED_PRIOR
from cellplasticity.numerics.groups import encode_one_hot

N_PARENTS = 3
_SHARES = (0.3, 0.5, 0.7)
_N_CANDIDATES = 6
_RIDGE = 1e-3
# The weight, in cells, of the reference's values when means and frequencies are estimated again in a query.
_PRIOR_CELLS, _EM_ITERATIONS = 20, 20
# A pair's blends count only beyond this multiple of their frequency in the reference.
_REFERENCE_FREQUENCY_MARGIN = 10
# A blend keeps the classifier's type if that is a parent with this probability, relative to the likeliest parent.
_MIN_RELATIVE_MEMBERSHIP = 0.99
# A cell is unknown above this probability of being a blend of other types than its own.
_MAX_THIRD_TYPE_RISK = 0.05


class Parents(NamedTuple):
    """Each cell's probability of being a blend, its likeliest parents, and its probability of being a blend of each."""

    blend_probability: np.ndarray
    # Cells × `N_PARENTS`.
    types: np.ndarray
    memberships: np.ndarray

    @classmethod
    def make_missing(cls, n_cells: int) -> Self:
        shape = (n_cells, N_PARENTS)
        return cls(np.zeros(n_cells, np.float32), np.zeros(shape, np.int16), np.zeros(shape, np.float32))

    @property
    def is_blend(self) -> np.ndarray:
        return self.blend_probability > 0.5

    def is_unresolved(self, predicted: np.ndarray) -> np.ndarray:
        """Return whether each cell may well be a blend of other types than `predicted`."""
        return self.blend_probability - self._get_memberships(predicted) > _MAX_THIRD_TYPE_RISK

    def compute_logit_offsets(self, logits: np.ndarray) -> np.ndarray:
        """Return what to add to `logits`: zero, unless a blend's top type is not its likeliest parent.

        Such a cell's probabilities become its expected shares of the types.
        """
        is_doubted = self._get_memberships(logits.argmax(axis=1)) < _MIN_RELATIVE_MEMBERSHIP * self.memberships[:, 0]
        rows = np.flatnonzero(self.is_blend & is_doubted)
        shares = np.square(1 - self.blend_probability[rows, None]) * softmax(logits[rows]) + np.float32(1e-6)
        np.add.at(shares, (np.arange(len(rows))[:, None], self.types[rows]), self.memberships[rows] / 2)
        offsets = np.zeros_like(logits)
        offsets[rows] = np.log(shares) - logits[rows]
        return offsets

    def _get_memberships(self, types: np.ndarray) -> np.ndarray:
        return (self.memberships * (self.types == types[:, None])).max(axis=1)


@dataclass(frozen=True)
class ParentModel:
    """The distribution of `build_parent_features` in pure cells, and the frequency of each pure type and blend."""

    # Types × features, and the within-type covariance that all types share.
    means: np.ndarray
    covariance: np.ndarray
    # Types × types and symmetric, with the pure types on the diagonal: in the reference, and in the scored cells.
    reference_frequencies: np.ndarray
    frequencies: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray) -> Self:
        means = encode_one_hot(labels).T @ features.astype(float) / np.bincount(labels)[:, None]
        residuals, priors = features - means[labels], _build_flat_priors(len(means))
        covariance = residuals.T @ residuals / len(labels)
        model = cls(means.astype(np.float32), covariance.astype(np.float32), priors, priors)
        frequencies = model.with_query_frequencies(features).frequencies
        return replace(model, reference_frequencies=frequencies, frequencies=frequencies)

    def with_query_distribution(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Return the model with the means and covariance of a query's pure cells. Absent types take the mean shift."""
        sizes = np.bincount(labels, minlength=len(self.means))[:, None]
        residual_sums = encode_one_hot(labels, len(sizes)).T @ (features - self.means[labels])
        common_shift = (residual_sums / (sizes + _PRIOR_CELLS)).sum(axis=0) / (sizes / (sizes + _PRIOR_CELLS)).sum()
        means = self.means + (residual_sums + _PRIOR_CELLS * common_shift) / (sizes + _PRIOR_CELLS)
        residuals, prior_weight = features - means[labels], len(self.covariance)
        covariance = (residuals.T @ residuals + prior_weight * self.covariance) / (len(labels) + prior_weight)
        return replace(self, means=means.astype(np.float32), covariance=covariance.astype(np.float32))

    def with_query_frequencies(self, features: np.ndarray) -> Self:
        """Return the model with the frequencies of pure types and blends among these cells, estimated by EM."""
        first, second, log_likelihoods = self._compute_log_likelihoods(features)
        n_types = len(self.means)
        frequencies = priors = _build_flat_priors(n_types)
        for _ in range(_EM_ITERATIONS):
            posteriors = softmax(log_likelihoods + np.log(frequencies)[first, second])
            counts = np.bincount((first * n_types + second).ravel(), posteriors.ravel(), n_types**2).reshape(
                n_types, -1
            )
            counts = counts + counts.T - np.diag(counts.diagonal())
            frequencies = ((counts + _PRIOR_CELLS * priors) / (len(features) + _PRIOR_CELLS)).astype(np.float32)
        return replace(self, frequencies=frequencies)

    def find_parents(self, features: np.ndarray) -> Parents:
        first, second, log_likelihoods = self._compute_log_likelihoods(features)
        # A pair's blends are expected to be as much more frequent than in the reference as its two types are.
        enrichment = np.sqrt(self.frequencies.diagonal() / self.reference_frequencies.diagonal())
        expected = _REFERENCE_FREQUENCY_MARGIN * self.reference_frequencies * np.outer(enrichment, enrichment)
        excess_fractions = np.maximum(1 - expected / self.frequencies, 0)
        posteriors = (
            softmax(log_likelihoods + np.log(self.frequencies)[first, second]) * excess_fractions[first, second]
        )

        parents = Parents.make_missing(len(features))
        parents.blend_probability[:] = posteriors.sum(axis=1)
        rows = np.flatnonzero(parents.blend_probability > _MAX_THIRD_TYPE_RISK)
        memberships = np.zeros((len(rows), max(len(self.means), N_PARENTS)), np.float32)
        for side in (first, second):
            np.add.at(memberships, (np.arange(len(rows))[:, None], side[rows]), posteriors[rows])
        order = np.argsort(-memberships, axis=1, kind="stable")[:, :N_PARENTS]
        parents.types[rows] = np.minimum(order, len(self.means) - 1)
        parents.memberships[rows] = np.take_along_axis(memberships, order, axis=1)
        return parents

    def _compute_log_likelihoods(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (first type, second type, log likelihood), each as cells × hypotheses.

        A cell's hypotheses are the pure types and pairs among those with the largest least-squares shares in it.
        """
        whitening, means, unmixing = self._whitened
        points = multiply_rowwise(features - self.means.mean(axis=0), whitening)
        products, gram = multiply_rowwise(points, np.ascontiguousarray(means.T)), means @ means.T
        candidates = np.argsort(-multiply_rowwise(products, unmixing), axis=1, kind="stable")[:, :_N_CANDIDATES]
        first, second = (candidates[:, side] for side in np.triu_indices(candidates.shape[1]))
        first_products, second_products = (np.take_along_axis(products, side, axis=1) for side in (first, second))
        # The squared distance from first + share × (second - first) is quadratic in the share.
        constant = np.square(points).sum(axis=1, keepdims=True) - 2 * first_products + gram[first, first]
        linear = 2 * (first_products - second_products + gram[first, second] - gram[first, first])
        quadratic = gram[first, first] + gram[second, second] - 2 * gram[first, second]
        exponent = np.float32(-(DEGREES_OF_FREEDOM + points.shape[1]) / 2)
        by_share = [
            exponent * np.log1p(np.maximum(constant + share * (linear + share * quadratic), 0) / DEGREES_OF_FREEDOM)
            for share in _SHARES
        ]
        return first, second, np.logaddexp.reduce(by_share)

    @cached_property
    def _whitened(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the whitening matrix, the whitened and centred means, and the pseudo-inverse of their Gram matrix."""
        covariance = self.covariance.astype(float) + np.diag(_RIDGE * self.covariance.diagonal() + 1e-9)
        whitening = np.ascontiguousarray(linalg.inv(linalg.cholesky(covariance)))
        means = (self.means - self.means.mean(axis=0)) @ whitening
        unmixing = linalg.inv(means @ means.T + np.eye(len(means)))
        return whitening.astype(np.float32), means.astype(np.float32), unmixing.astype(np.float32)


def _build_flat_priors(n_types: int) -> np.ndarray:
    blend_prior = MIXED_PRIOR / special.comb(n_types, 2)
    return np.where(np.eye(n_types), (1 - MIXED_PRIOR) / n_types, blend_prior).astype(np.float32)


def build_parent_features(mixing_scores: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return the multinomial's scores beside the classifier's centred logits."""
    return np.hstack([mixing_scores, logits - logits.mean(axis=1, keepdims=True)], dtype=np.float32)
