"""Marker genes that distinguish two cell types, and their expression in a review group."""

import numpy as np
import pandas as pd

from cellplasticity.dataset.dataset import Dataset, log_normalise

MAX_SAMPLED_CELLS = 300
GENES_PER_SIDE = 5
# Added to the variance, so that a nearly constant gene cannot get a large effect size.
_VARIANCE_OFFSET = 0.05


def compute_marker_evidence(data: Dataset, group_rows: np.ndarray, rows_by_type: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return the mean log expression of each type's markers in `group_rows` and in the two types of `rows_by_type`.

    Markers are selected from `rows_by_type` alone, so that the selection is not biased towards the group.
    """
    means, variances = zip(
        *(_compute_moments(data, rows) for rows in (group_rows, *rows_by_type.values())), strict=True
    )
    contrast = (means[1] - means[2]) / np.sqrt(variances[1] + variances[2] + _VARIANCE_OFFSET)
    order = np.argsort(-contrast, kind="stable")
    extreme_genes = (order[:GENES_PER_SIDE], order[::-1][:GENES_PER_SIDE])
    marker_genes = [genes[sign * contrast[genes] > 0] for genes, sign in zip(extreme_genes, (1, -1), strict=True)]
    genes = np.concatenate(marker_genes)
    return pd.DataFrame(
        {
            "gene": [data.genes[gene] for gene in genes],
            "marks": np.repeat(list(rows_by_type), [len(side) for side in marker_genes]),
            "first": means[1][genes],
            "group": means[0][genes],
            "second": means[2][genes],
        }
    )


def _compute_moments(data: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sampled = np.random.default_rng(0).choice(rows, min(len(rows), MAX_SAMPLED_CELLS), replace=False)
    values = data.read_values(np.sort(sampled))
    if data.matrix_info.kind != "scaled":
        values = log_normalise(values)
    mean = np.asarray(values.mean(axis=0)).ravel()
    return mean, np.maximum(np.asarray(values.multiply(values).mean(axis=0)).ravel() - mean**2, 0)
