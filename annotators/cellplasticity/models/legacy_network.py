"""Inference, in numpy, for the default classifier of format-1 models. It needs no torch.

The network adds attention over gene-set tokens to a linear map of all genes.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from cellplasticity.models.classifier import Arrays, Cells, Prediction
from cellplasticity.models.deterministic_matmul import GeneWeights, multiply_rowwise
from cellplasticity.models.expression import normalise_log1p

_ATTENTION_LIMIT = 8.0
_PATH_STEPS = 8
_FINITE_DIFFERENCE_STEP = 0.02


class LegacyNetwork:
    """One fold's network. It implements `Classifier` and `AdditiveClassifier`, and cannot be trained."""

    has_native_calls: ClassVar[bool] = False

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays, self._weights = arrays, GeneWeights(arrays["gene_weights"])
        self._width = arrays["gene_weights"].shape[1]

    @property
    def tokens(self) -> Sequence[str]:
        return self._arrays["tokens"].tolist()

    @cached_property
    def gene_set_membership(self) -> sparse.csr_matrix:
        data, indices, indptr = (self._arrays[f"member_{part}"] for part in ("weights", "tokens", "starts"))
        return sparse.csr_matrix((data, indices, indptr), shape=(len(indptr) - 1, len(self._arrays["tokens"])))

    def predict(self, cells: Cells) -> Prediction:
        return Prediction(self.compute_logits(self.compute_gene_sums(cells), cells))

    def compute_attention(self, cells: Cells) -> np.ndarray:
        centred_sums = self.compute_gene_sums(cells) - self._arrays["centre"]
        return self._compute_attention_weights(centred_sums[:, self._width :])

    def compute_gene_sums(self, cells: Cells) -> np.ndarray:
        return self._compute_first_layer(normalise_log1p(cells, float(self._arrays["depth"][0])))

    def compute_logits(self, sums: np.ndarray, cells: Cells | None = None) -> np.ndarray:
        weights, (genes, tokens) = self._arrays, np.hsplit(sums - self._arrays["centre"], [self._width])
        attended_tokens = self._compute_attention_weights(tokens) * tokens
        hidden = genes + multiply_rowwise(attended_tokens, weights["values"]) + weights["hidden_bias"]
        activations = hidden * (0.5 + 0.5 * np.tanh(0.851 * hidden))  # GELU, as x·sigmoid(1.702x).
        return multiply_rowwise(activations, weights["output"]) + weights["output_bias"]

    def compute_contributions(self, profiles: np.ndarray, type_a: int, type_b: int) -> np.ndarray:
        """Return integrated gradients along the line between two types' profiles, by finite differences at the first
        layer.
        """
        start, end = self._compute_first_layer(sparse.csr_matrix(profiles[[type_b, type_a]], dtype=np.float32))
        path = start + ((np.arange(_PATH_STEPS) + 0.5) / _PATH_STEPS)[:, None] * (end - start)
        offsets = np.multiply.outer([_FINITE_DIFFERENCE_STEP, -_FINITE_DIFFERENCE_STEP], np.eye(len(start)))
        logits = self.compute_logits((path[:, None, None] + offsets).reshape(-1, len(start)).astype(np.float32))
        log_odds = logits[:, type_a] - logits[:, type_b]
        upper_logits, lower_logits = log_odds.reshape(_PATH_STEPS, 2, -1).mean(axis=0, dtype=float)
        slope = (upper_logits - lower_logits) / (2 * _FINITE_DIFFERENCE_STEP)
        gene_slopes = (
            self._arrays["gene_weights"] @ slope[: self._width] + self.gene_set_membership @ slope[self._width :]
        )
        return gene_slopes * (profiles[type_a] - profiles[type_b])

    def to_arrays(self) -> Arrays:
        return dict(self._arrays)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        network = cls(arrays)
        # The compiled kernels do not check bounds, so shapes and indices are validated here.
        network.gene_set_membership.check_format(full_check=True)
        n_genes, n_tokens = network.gene_set_membership.shape
        shapes = {
            "gene_weights": (n_genes, network._width),
            "values": (n_tokens, network._width),
            "output": (network._width, arrays["output"].shape[-1]),
        }
        if any(arrays[name].shape != shape for name, shape in shapes.items()):
            raise ValueError("the shapes of the network's weights are inconsistent")
        return network

    def _compute_attention_weights(self, tokens: np.ndarray) -> np.ndarray:
        scores = (tokens * self._arrays["keys"] + self._arrays["salience"]) / _ATTENTION_LIMIT
        attention = np.exp(np.tanh(scores) * _ATTENTION_LIMIT)
        return attention / attention.sum(axis=1, keepdims=True)

    def _compute_first_layer(self, values: sparse.csr_matrix) -> np.ndarray:
        return np.hstack([self._weights.compute_weighted_sums(values), (values @ self.gene_set_membership).toarray()])
