"""The default classifier: linear in every gene, deterministic, and with leave-one-out scores for training cells."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from cellplasticity.contract import Progress
from cellplasticity.models.calibration import MIN_SHARPNESS
from cellplasticity.models.classifier import Arrays, Cells, Prediction, TrainingSet
from cellplasticity.models.default.regression import ComponentSpace
from cellplasticity.models.deterministic_matmul import GeneWeights, multiply_rowwise
from cellplasticity.models.expression import compute_target_depth, normalise_log1p
from cellplasticity.models.multinomial import Multinomial
from cellplasticity.models.stored_keys import COMPONENT_SPACE_KEYS, MULTINOMIAL_KEYS, decode_fields
from cellplasticity.numerics.threads import map_parallel


class DefaultClassifier:
    """Logits are log expression @ `weights` + multinomial log likelihoods @ `weighing` + `bias`, times a sharpness.

    The state is a dictionary of arrays, whose keys are the stored format:

    - `weights` (genes × types), `weighing` (types × types) and `bias`: the linear model.
    - `depth`: the library size that cells are normalised to, or 0 for scaled values.
    - `sharpness`: the intercept and slope of the sharpness in the log number of detected genes, which is clipped to
      the outer two of the three quantiles in `depths` and centred on the middle one.
    - `tokens` and `members`: the gene sets' names, and their (gene, token) index pairs.
    - `multinomial_*`: the fields of a `Multinomial`.

    A classifier trained on all cells also has `space_*`, the fields of a `ComponentSpace`, and for each training cell
    its `labels`, its component `scores` and its leave-one-out correction: `offsets` + residual overlap × `pull`.
    """

    has_native_calls: ClassVar[bool] = False
    supports_leave_one_out: ClassVar[bool] = True

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays, self._depth = dict(arrays), float(arrays["depth"][0])
        self.multinomial = (
            Multinomial(**decode_fields(arrays, MULTINOMIAL_KEYS, "multinomial_")) if self._depth else None
        )
        self._space = (
            ComponentSpace(**decode_fields(arrays, COMPONENT_SPACE_KEYS, "space_")) if "pull" in arrays else None
        )

    @property
    def tokens(self) -> Sequence[str]:
        return self._arrays["tokens"].tolist()

    @cached_property
    def gene_set_membership(self) -> sparse.csr_matrix:
        genes, tokens = self._arrays["members"]
        shape = (len(self._arrays["weights"]), len(self._arrays["tokens"]))
        return sparse.csr_matrix((np.ones(len(genes), np.float32), (genes, tokens)), shape)

    @classmethod
    def train(cls, training: TrainingSet, folds: Sequence[np.ndarray], progress: Progress) -> Sequence[Self]:
        from cellplasticity.models.default.training import make_thinned_copies, train_fold
        from cellplasticity.models.tokens import select_token_gene_sets
        from cellplasticity.numerics.set_scores import build_membership_matrix

        progress(0.0, "Training the classifier")
        depth, copies = compute_target_depth(training.cells, training.scale), make_thinned_copies(training)

        def build_arrays(rows: np.ndarray | None) -> Arrays:
            if rows is not None:
                return train_fold(training, rows, copies, depth)
            gene_sets = select_token_gene_sets(training)
            member_indices = build_membership_matrix(list(gene_sets.values()), len(training.genes)).nonzero()
            return {"tokens": np.array(list(gene_sets)), "members": np.array(member_indices, np.int32)}

        token_arrays, *fold_arrays = map_parallel(
            build_arrays, [None, *folds], lambda fraction: progress(fraction, "Training the classifier")
        )
        return [cls(arrays | token_arrays) for arrays in fold_arrays]

    def predict(self, cells: Cells) -> Prediction:
        sums = self._sum_log_expression(cells)
        if self.multinomial is None:
            return Prediction(self.compute_logits(sums, cells))
        likelihoods = self.multinomial.compute_log_likelihoods(cells, self._get_training_labels(cells))
        sums += multiply_rowwise(likelihoods, self._arrays["weighing"])
        return Prediction(self.compute_logits(sums, cells), likelihoods=likelihoods)

    def compute_gene_sums(self, cells: Cells) -> np.ndarray:
        """Return the first layer. `weighing` is premultiplied into the gene weights, so cost is linear in types."""
        sums = self._sum_log_expression(cells)
        if self.multinomial:
            sums += self.multinomial.project_log_likelihoods(
                cells, self._get_training_labels(cells), self._projected_log_ratios, self._arrays["weighing"]
            )
        return sums

    def compute_logits(self, sums: np.ndarray, cells: Cells) -> np.ndarray:
        logits = sums + self._arrays["bias"]
        if len(training_rows := self._find_training_rows(cells)):
            logits[training_rows] += self._arrays["offsets"][cells.training_indices[training_rows]]
        (min_depth, median_depth, max_depth), (intercept, slope) = self._arrays["depths"], self._arrays["sharpness"]
        relative_depth = np.clip(np.log(np.maximum(cells.detected, 1)), min_depth, max_depth) - median_depth
        return logits * np.maximum(intercept + slope * relative_depth, MIN_SHARPNESS).astype(np.float32)[:, None]

    def compute_attention(self, cells: Cells) -> np.ndarray:
        """Return each gene set's fraction of the positive evidence for the cell's most probable type."""
        lengths, genes = np.diff(cells.values.indptr), cells.values.indices
        predicted_types = np.repeat(self.predict(cells).logits.argmax(axis=1), lengths)
        evidence = normalise_log1p(cells, self._depth).data * self._arrays["weights"][genes, predicted_types]
        normalised_counts = cells.values.data * np.repeat(self._depth / cells.totals, lengths)
        evidence += normalised_counts * self._count_weights[genes, predicted_types]
        by_set = (cells.build_matrix(np.maximum(evidence, 0)) @ self.gene_set_membership).toarray() + 1e-9
        return (by_set / by_set.sum(axis=1, keepdims=True)).astype(np.float32)

    def compute_contributions(self, profiles: np.ndarray, type_a: int, type_b: int) -> np.ndarray:
        pair, weights = [type_a, type_b], self._arrays["weights"]
        by_gene = np.diff(weights[:, pair]).ravel() * np.diff(profiles[pair].T).ravel()
        if self.multinomial:
            by_gene += np.diff(self._count_weights[:, pair]).ravel() * np.diff(self.multinomial.means[pair].T).ravel()
        return by_gene * max(self._arrays["sharpness"][0], MIN_SHARPNESS)

    def to_arrays(self) -> Arrays:
        return dict(self._arrays)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        classifier, (n_genes, n_types) = cls(arrays), arrays["weights"].shape
        # The compiled kernels do no bounds checking.
        shapes = {"weighing": (n_types, n_types), "space_mean": (n_genes,), "space_emphasis": (n_genes,)}
        if classifier._space:
            shapes["space_loadings"] = (len(arrays["space_genes"]), arrays["scores"].shape[1])
        if any(name in arrays and arrays[name].shape != shape for name, shape in shapes.items()):
            raise ValueError("the shapes of the classifier's weights are inconsistent")
        return classifier

    @cached_property
    def _log_expression_weights(self) -> GeneWeights:
        return GeneWeights(self._arrays["weights"])

    @cached_property
    def _projected_log_ratios(self) -> GeneWeights:
        assert self.multinomial
        log_ratios = np.ascontiguousarray(self.multinomial.log_ratios)
        return GeneWeights(multiply_rowwise(log_ratios, self._arrays["weighing"]))

    @cached_property
    def _count_weights(self) -> np.ndarray:
        """Genes × types: the contribution of one normalised count to each logit, centred over the types."""
        if self.multinomial is None:
            return np.zeros_like(self._arrays["weights"])
        weights = self.multinomial.log_ratios @ self._arrays["weighing"]
        return weights - weights.mean(axis=1, keepdims=True)

    def _find_training_rows(self, cells: Cells) -> np.ndarray:
        return np.flatnonzero(cells.training_indices >= 0) if self._space else np.zeros(0, int)

    def _get_training_labels(self, cells: Cells) -> np.ndarray | None:
        """Return each training cell's label and -1 for other cells, or None without leave-one-out arrays."""
        if not self._space:
            return None
        return np.where(cells.training_indices >= 0, self._arrays["labels"][cells.training_indices], -1)

    def _sum_log_expression(self, cells: Cells) -> np.ndarray:
        """Return log expression @ `weights`, with the expression-dependent correction for training cells."""
        log_values = normalise_log1p(cells, self._depth)
        sums = self._log_expression_weights.compute_weighted_sums(log_values)
        if self._space and len(rows := self._find_training_rows(cells)):
            current = log_values if len(rows) == len(cells) else log_values[rows]
            training_indices = cells.training_indices[rows]
            original = current if cells.original is None else normalise_log1p(cells.original.take(rows), self._depth)
            overlaps = self._space.compute_residual_overlaps(
                current, original.data, self._arrays["scores"][training_indices]
            )
            sums[rows] += overlaps[:, None] * self._arrays["pull"][training_indices]
        return sums
