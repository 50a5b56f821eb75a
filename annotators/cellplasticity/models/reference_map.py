"""The reference map: a 2D embedding of a sample of a model's training cells, onto which query cells are projected.

A model stores a few principal components of these cells, and not their expression.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.embedding import compute_tsne
from cellplasticity.dataset.representation import Representation
from cellplasticity.messages import Message
from cellplasticity.models.classifier import Cells, Classifier
from cellplasticity.models.default.regression import ComponentSpace, Regression
from cellplasticity.models.deterministic_matmul import GeneWeights
from cellplasticity.models.expression import normalise_log1p
from cellplasticity.models.reference import Reference
from cellplasticity.models.stored_keys import COMPONENT_SPACE_KEYS, decode_fields
from cellplasticity.numerics.groups import rank_within_groups, split_rows_by_group
from cellplasticity.numerics.neighbours import interpolate_coordinates
from cellplasticity.numerics.threads import map_parallel

# A computed map has fewer cells, because t-SNE takes about 3 ms per cell.
MAX_MAP_CELLS, MAX_COMPUTED_MAP_CELLS = 5_000, 1_500
_DISCS_PER_COLUMN = 4


@dataclass(frozen=True, eq=False)
class ReferenceMap:
    """A cell's components are its log expression of `genes` @ `loadings` - `offset`."""

    depth: float
    genes: np.ndarray
    loadings: np.ndarray
    offset: np.ndarray
    # For each sampled training cell: its components, its type code and its 2D coordinates.
    components: np.ndarray
    labels: np.ndarray
    # Empty if the reference has no embedding, until `with_coordinates` computes one.
    coordinates: np.ndarray
    # The reference's obsm key of `coordinates`, or None if they are computed.
    embedding_key: str | None

    @classmethod
    def fit(cls, data: Dataset, reference: Reference, members: Sequence[Classifier], depth: float) -> Self | None:
        """Sample the training cells of `reference`, which was read from `data`. Return None if they have no components.

        The components of the last of `members` are reused, if it has any.
        """
        cells, labels = reference.training.cells, reference.training.labels
        embedding_key, coordinates = _find_embedding(data, reference)
        rows = np.flatnonzero(np.isfinite(coordinates).all(axis=1)) if embedding_key else np.arange(len(labels))
        max_cells = MAX_MAP_CELLS if embedding_key else MAX_COMPUTED_MAP_CELLS
        # Training cells are sorted by content hash, so the first cells of a type are a uniform sample of it.
        rows = np.sort(rows[np.argsort(rank_within_groups(labels[rows]), kind="stable")][:max_cells])
        if "space_loadings" in (arrays := members[-1].to_arrays()):
            space = ComponentSpace(**decode_fields(arrays, COMPONENT_SPACE_KEYS, "space_"))
            components = arrays["scores"][rows]
        else:
            regression = Regression.fit(normalise_log1p(cells.take(rows), depth), labels[rows], labels.max() + 1)
            space, components = regression.space, regression.scores
        if not components.shape[1]:
            return None
        loadings = space.build_projection()[space.genes]
        return cls(
            depth=depth,
            genes=space.genes,
            loadings=loadings,
            offset=space.mean[space.genes] @ loadings,
            components=components.astype(np.float32),
            labels=labels[rows].astype(np.int16),
            coordinates=coordinates[rows] if embedding_key else coordinates,
            embedding_key=embedding_key,
        )

    def with_coordinates(self) -> Self:
        """Return the map with a t-SNE if it has no `coordinates`. `fit` defers that, as most models score no query."""
        return self if len(self.coordinates) else replace(self, coordinates=self._tsne)

    @cached_property
    def _tsne(self) -> np.ndarray:
        n_cells = len(self.labels)
        return compute_tsne(Representation(self.components, np.arange(n_cells), Message("components")), n_cells)

    def compute_components(self, cells: Cells) -> np.ndarray:
        """Return cells × components for `cells`, from which any platform effect must already be removed."""
        weights = np.zeros((cells.values.shape[1], len(self.offset)), np.float32)
        weights[self.genes] = self.loadings
        return GeneWeights(weights).compute_weighted_sums(normalise_log1p(cells, self.depth)) - self.offset

    def compute_coordinates(
        self, components: np.ndarray, type_codes: np.ndarray, unknown_groups: np.ndarray
    ) -> np.ndarray:
        """Return cells × 2 coordinates. They are NaN for a cell with -1 in both `type_codes` and `unknown_groups`.

        A cell is interpolated from its nearest map cells of the type in `type_codes`, because across platforms its
        nearest cells overall are often of another type. Each of `unknown_groups` fills a disc to the right of the map.
        """
        coordinates = np.full((len(components), 2), np.nan, np.float32)

        def interpolate_type(code: int) -> None:
            rows, is_anchor = np.flatnonzero((type_codes == code) & (unknown_groups < 0)), self.labels == code
            coordinates[rows] = interpolate_coordinates(
                self.components[is_anchor], self.coordinates[is_anchor], components[rows]
            )

        map_parallel(interpolate_type, np.unique(self.labels))
        unknown_rows, top_right = np.flatnonzero(unknown_groups >= 0), self.coordinates.max(axis=0)
        spacing = (np.ptp(self.coordinates, axis=0).max() or 1.0) / _DISCS_PER_COLUMN
        for group, indices in enumerate(split_rows_by_group(unknown_groups[unknown_rows])):
            rows, (column, row) = unknown_rows[indices], divmod(group, _DISCS_PER_COLUMN)
            radius = 0.4 * spacing * np.clip(np.sqrt(5 * len(rows) / len(components)), 0.2, 1)
            centre = top_right + spacing * np.array([column + 0.8, -row - 0.6])
            coordinates[rows] = centre + radius * _scatter_in_unit_disc(components[rows])
        return coordinates


def _find_embedding(data: Dataset, reference: Reference) -> tuple[str | None, np.ndarray]:
    """Return the key and the training cells' rows of the embedding of `data`, or (None, empty) if it is unsuitable."""
    # The read is untracked: an annotation from the dataset's own labels does not go stale when its embedding changes.
    if (embedding := data.track_reads(set()).find_embedding()) and "spatial" not in embedding[0].lower():
        coordinates = embedding[1][reference.rows]
        is_finite = np.isfinite(coordinates).all(axis=1)
        has_all_types = len(np.unique(reference.training.labels[is_finite])) == len(reference.training.types)
        if has_all_types and np.ptp(coordinates[is_finite], axis=0).all():
            return embedding[0], coordinates
    return None, np.zeros((0, 2), np.float32)


def _scatter_in_unit_disc(components: np.ndarray) -> np.ndarray:
    """Return uniformly scattered points. They come from the low-order digits of `components`, so they need no seed."""
    areas, turns = (10 * components[:, [0, -1]].T * [[1], [np.e]]) % 1
    return np.sqrt(areas)[:, None] * np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])
