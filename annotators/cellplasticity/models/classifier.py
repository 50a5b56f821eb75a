"""The interface that a classifier implements to be cross-fitted, calibrated, saved and scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import ClassVar, Literal, Protocol, Self, runtime_checkable

import numpy as np
from scipy import sparse

from cellplasticity.contract import Progress
from cellplasticity.errors import InputError
from cellplasticity.numerics.csr import compute_row_totals, replace_data

Arrays = dict[str, np.ndarray]
# "counts" can be thinned, "linear" values are proportional to counts, and "scaled" values are used unchanged.
Scale = Literal["counts", "linear", "scaled"]

CLASSIFIERS = {
    "default": "cellplasticity.models.default:DefaultClassifier",
    "network": "cellplasticity.models.legacy_network:LegacyNetwork",
    "tosica": "cellplasticity.models.tosica:TosicaClassifier",
    "capybara": "cellplasticity.models.capybara:CapybaraClassifier",
}


@dataclass(frozen=True)
class Cells:
    """A batch of cells on a model's genes.

    `values` is float32 CSR with unique, sorted column indices. `totals` are positive library sizes and `detected` are
    numbers of detected genes. A knockout changes neither, and both are ignored for scaled values.
    """

    values: sparse.csr_matrix
    totals: np.ndarray
    detected: np.ndarray
    # Each cell's index among the model's training cells, or -1.
    training_indices: np.ndarray
    # For modified cells, the unmodified cells, which have the same sparsity structure.
    original: Cells | None = None
    # Log values by depth, which only `with_cached_log1p` stores. `replace` and `take` do not copy them.
    log_cache: dict[float, sparse.csr_matrix] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_matrix(cls, values: sparse.csr_matrix, totals: np.ndarray) -> Cells:
        return cls(values, totals, np.diff(values.indptr), np.full(len(totals), -1))

    def __len__(self) -> int:
        return len(self.totals)

    def take(self, rows: np.ndarray) -> Cells:
        """Return the cells at the integer indices `rows`."""
        if len(rows) == len(self) and (np.diff(rows) == 1).all():
            return self
        original = None if self.original is None else self.original.take(rows)
        return Cells(self.values[rows], self.totals[rows], self.detected[rows], self.training_indices[rows], original)

    def build_matrix(self, data: np.ndarray) -> sparse.csr_matrix:
        """Return a matrix with the sparsity structure of `values` and the entries `data`."""
        return replace_data(self.values, data)

    def with_values(self, data: np.ndarray) -> Cells:
        """Return the cells with the entries `data`, and with `totals` and `detected` unchanged."""
        return replace(self, values=self.build_matrix(data), original=self if self.original is None else self.original)

    def with_counts(self, data: np.ndarray) -> Cells:
        """Return the cells with the entries `data`, and with `totals` and `detected` recomputed from them."""
        totals, detected = (compute_row_totals(self.build_matrix(entries)) for entries in (data, data > 0))
        return replace(self.with_values(data), totals=np.where(totals > 0, totals, 1), detected=detected)


@dataclass(frozen=True)
class TrainingSet:
    """Labelled training cells. `labels` index `types`, and `gene_sets` maps each set's name to indices in `genes`."""

    cells: Cells
    labels: np.ndarray
    types: Sequence[str]
    genes: Sequence[str]
    # Hashes of the gene names.
    gene_keys: np.ndarray
    scale: Scale
    gene_sets: Mapping[str, np.ndarray] | None = None
    seed: int = 0
    # Whether training cells will be scored by a classifier that was trained on them.
    in_sample: bool = False
    # The argument of `select_device`, for a classifier that uses torch.
    device_name: str | None = None


@dataclass(frozen=True)
class Prediction:
    """The output of one fold's classifier. The softmax of `logits` (cells × types) gives the probabilities.

    A classifier with native calls also sets `fit` (0 to 1), `unknown` and any further per-cell `columns`.
    """

    logits: np.ndarray
    fit: np.ndarray | None = None
    unknown: np.ndarray | None = None
    columns: Arrays = field(default_factory=dict)
    # The result of `Multinomial.compute_log_likelihoods`, if the classifier computed it.
    likelihoods: np.ndarray | None = None


class Classifier(Protocol):
    """One fold's trained classifier."""

    # If true, no temperature is fitted, and `fit` and `unknown` are taken from the classifier's predictions.
    has_native_calls: ClassVar[bool]

    @property
    def tokens(self) -> Sequence[str]:
        """The column names of `compute_attention`, identical in every fold. Empty if there is no attention."""

    def predict(self, cells: Cells) -> Prediction:
        """Score `cells`. No cell's result depends on another cell."""

    def compute_attention(self, cells: Cells) -> np.ndarray:
        """Return the attention as cells × `tokens`."""

    def to_arrays(self) -> Arrays:
        """Return the trained state as numeric or unicode arrays. Keys must not contain a slash."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild a classifier from the output of `to_arrays`."""


class TrainableClassifier(Classifier, Protocol):
    """A classifier that `fit_model` can train."""

    # Whether a classifier trained on all rows gives each training cell a leave-one-out score.
    supports_leave_one_out: ClassVar[bool]

    @classmethod
    def train(cls, training: TrainingSet, folds: Sequence[np.ndarray], progress: Progress) -> Sequence[Self]:
        """Train one classifier for each array of row indices in `folds`. A type may be absent from a fold."""


@runtime_checkable
class AdditiveClassifier(Protocol):
    """A classifier whose first layer is a sum over genes, so that knockouts and explanations can be incremental."""

    @property
    def gene_set_membership(self) -> sparse.csr_matrix:
        """Genes × tokens, non-zero where the token's gene set contains the gene."""

    def compute_gene_sums(self, cells: Cells) -> np.ndarray:
        """Return the first layer's output. With library sizes fixed, it is additive over disjoint sets of genes."""

    def compute_logits(self, sums: np.ndarray, cells: Cells) -> np.ndarray:
        """Apply the remaining layers to the output of `compute_gene_sums`, without reading `cells.values`."""

    def compute_contributions(self, profiles: np.ndarray, type_a: int, type_b: int) -> np.ndarray:
        """Return each gene's contribution to the log odds of `type_a` against `type_b`.

        `profiles` is types × genes of mean log expression. Contributions are to the change from b's profile to a's.
        """


def get_classifier_class(name: str) -> type[TrainableClassifier]:
    """Import and return the classifier registered as `name` in `CLASSIFIERS`."""
    if name not in CLASSIFIERS:
        raise InputError(f"There is no classifier called {name!r}. Choose one of: {', '.join(CLASSIFIERS)}.")
    return resolve_name(CLASSIFIERS[name])
