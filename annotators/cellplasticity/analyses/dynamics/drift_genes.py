"""Drift genes: those that change in the pseudotime window where drift speed changes fastest."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special
from scipy.interpolate import BSpline

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.numerics.count_model import glm
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.stats import adjust_benjamini_hochberg, divide_or_nan

MIN_CELLS = 50
MIN_TOTAL_COUNT = 20
N_BINS = 50
WINDOW_BINS = 12
COLUMNS = ["gene", "agreement", "log_fc", "p_value", "p_adjusted"]
# Cubic B-splines with seven degrees of freedom, evaluated at bins of equal cell count.
_SPLINE_BASIS = BSpline.design_matrix(np.linspace(0, 1, N_BINS), [0] * 4 + [0.25, 0.5, 0.75] + [1] * 4, 3).toarray()


class DriftGenes(NamedTuple):
    """The `drift_genes` table, and the (start, stop) pseudotime of the tested window."""

    table: pd.DataFrame
    window: tuple[float, float]


def find_drift_genes(data: Dataset, rows: np.ndarray, pseudotime: np.ndarray, speeds: np.ndarray) -> DriftGenes:
    """Test each gene for a change within the window, by an F-test of nested negative binomial spline models.

    `pseudotime` and `speeds` have one value for each of the dataset's `rows`. Significant genes come first, sorted by
    absolute agreement: the cosine between the slopes of the gene and of the speed.
    """
    bins = np.argsort(np.argsort(pseudotime, kind="stable")) * N_BINS // len(rows)
    smoothed_speed = _SPLINE_BASIS @ np.linalg.lstsq(_SPLINE_BASIS, np.bincount(bins, speeds) / np.bincount(bins))[0]
    first_bin = int(np.abs(smoothed_speed[WINDOW_BINS:] - smoothed_speed[:-WINDOW_BINS]).argmax())
    last_bin = first_bin + WINDOW_BINS

    counts = np.zeros((N_BINS, data.n_genes))
    for block_rows, block in data.iter_chunks(rows):
        counts += (encode_one_hot(bins[np.searchsorted(rows, block_rows)], N_BINS).T @ block).toarray()
    genes = np.flatnonzero(counts.sum(axis=0) >= MIN_TOTAL_COUNT)
    counts, library_sizes = np.ascontiguousarray(counts[:, genes].T), counts.sum(axis=1)

    # A sum of m cells of dispersion one has dispersion 1/m.
    dispersions = np.full(len(genes), N_BINS / len(rows))
    # The null model constrains the curve to be equal at the start, middle and end of the window.
    constraints = _SPLINE_BASIS[[(first_bin + last_bin) // 2, last_bin]] - _SPLINE_BASIS[first_bin]
    null_basis = _SPLINE_BASIS @ linalg.null_space(constraints)
    full_means, null_means = (
        glm.fit_glm(counts, design, library_sizes, dispersions).means for design in (_SPLINE_BASIS, null_basis)
    )
    deviance, null_deviance = (glm.compute_deviance(counts, means, dispersions) for means in (full_means, null_means))
    df = N_BINS - _SPLINE_BASIS.shape[1]
    p_values = special.fdtrc(2, df, np.maximum(null_deviance - deviance, 0) / 2 / np.maximum(deviance / df, 1))

    # The pseudocount keeps bins without counts, where the logarithm diverges, from dominating the agreement.
    curves = np.log(full_means / library_sizes + 0.1 * counts.sum(axis=1, keepdims=True) / library_sizes.sum())
    slopes, acceleration = np.diff(curves, axis=1), np.diff(smoothed_speed)
    table = pd.DataFrame(
        {
            "gene": np.array(data.genes, dtype=object)[genes],
            "agreement": divide_or_nan(
                slopes @ acceleration, np.linalg.norm(slopes, axis=1) * np.linalg.norm(acceleration)
            ),
            "log_fc": (curves[:, last_bin] - curves[:, first_bin]) / np.log(2),
            "p_value": p_values,
            "p_adjusted": adjust_benjamini_hochberg(p_values),
        }
    )
    order = np.lexsort((-table.agreement.abs(), table.p_adjusted > 0.05))
    return DriftGenes(table.iloc[order], (pseudotime[bins == first_bin].min(), pseudotime[bins == last_bin].max()))
