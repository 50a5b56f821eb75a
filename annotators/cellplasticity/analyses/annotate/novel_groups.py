"""The column and table of the groups of cells that match no known type."""

import numpy as np
import pandas as pd

from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.models.cell_groups import MIN_GROUP_CELLS
from cellplasticity.models.reference import sample_rows_by_content
from cellplasticity.models.scores import GroupNovelty, Scores
from cellplasticity.numerics.groups import count_combinations, encode_one_hot
from cellplasticity.plasticity.calls import Calls

_TABLE_COLUMNS = ["group", "n_cells", "nearest_type", "markers", "condition"]
_N_MARKERS, _MAX_MARKER_CELLS = 10, 20_000


def describe_novel_groups(
    data: Dataset, calls: Calls, scores: Scores, novelty: GroupNovelty | None
) -> tuple[pd.Categorical, pd.DataFrame]:
    """Return each cell's novel group, missing if it has none, and a row for each group, largest first."""
    sizes = np.bincount(scores.novel_groups[scores.novel_groups >= 0])
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    codes = pd.Index(order).get_indexer(scores.novel_groups)
    names = pd.Index([f"novel {number}" for number in range(1, len(order) + 1)], dtype=str)
    column = pd.Categorical.from_codes(codes, names)
    if novelty is None or names.empty:
        return column, pd.DataFrame(columns=_TABLE_COLUMNS).astype({"n_cells": int})

    def find_most_frequent(values: np.ndarray, categories: list[str]) -> list[str]:
        counts = count_combinations((codes, values), (len(names), len(categories)))
        return [categories[index] for index in counts.argmax(axis=1)]

    columns = (
        names,
        sizes[order],
        find_most_frequent(novelty.nearest_types[scores.predictions.groups], calls.types),
        _find_markers(data, codes, calls),
        find_most_frequent(calls.conditions.codes, list(calls.conditions.categories)),
    )
    return column, pd.DataFrame(dict(zip(_TABLE_COLUMNS, columns, strict=True)))


def _find_markers(data: Dataset, codes: np.ndarray, calls: Calls) -> list[str]:
    """Return, for each group in `codes`, the genes that exceed their highest mean in any known type by most.

    All of the dataset's genes are candidates, because the reference may not express a novel type's markers. If no cell
    is of a known type, these are the most expressed genes.
    """
    n_groups = codes.max() + 1
    classes = np.select(
        [codes >= 0, calls.unknown | ~calls.fates.is_scored], [codes, -1], n_groups + calls.predicted_codes
    )
    rows = sample_rows_by_content(data, classes, _MAX_MARKER_CELLS)
    membership = encode_one_hot(classes[rows], n_groups + len(calls.types))
    sizes = membership.getnnz(axis=0)
    means = (membership.T @ log_normalise(data.read_values(rows))).toarray() / np.maximum(sizes, 1)[:, None]
    # A type with a handful of cells may consist of the novel group's stragglers.
    is_comparable = sizes[n_groups:] >= MIN_GROUP_CELLS
    excess = means[:n_groups] - means[n_groups:][is_comparable].max(axis=0, initial=0)
    top_genes = np.argsort(-excess, axis=1, kind="stable")[:, :_N_MARKERS]
    return [
        ", ".join(data.genes[gene] for gene in genes if row[gene] > 0)
        for genes, row in zip(top_genes, excess, strict=True)
    ]
