"""Cell counts per neighbourhood, and Milo's test of differential abundance."""

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses.milode.correction import compute_weighted_fdr
from cellplasticity.dataset.term_model import TermModel
from cellplasticity.numerics.count_model import CountTestResult, QuasiLikelihoodModel, compute_tmm_factors
from cellplasticity.numerics.groups import encode_one_hot


def count_members(members: sparse.csr_matrix, codes: np.ndarray, n_codes: int) -> np.ndarray:
    """Return the neighbourhoods × codes cell counts. Cells with a negative code are excluded."""
    return (encode_one_hot(codes, n_codes).T @ members).T.toarray().astype(np.int64)


def compute_differential_abundance(
    cell_counts: np.ndarray, models: list[TermModel], weights: np.ndarray
) -> dict[TermModel, pd.DataFrame]:
    """Test `models`, which share one fit, on the neighbourhoods × replicates `cell_counts`.

    `weights` are those of the spatial FDR.
    """
    totals = cell_counts.sum(axis=0)
    present = totals > 0
    counts, sizes = cell_counts[:, present], totals[present]
    fit = QuasiLikelihoodModel(counts, models[0].build_matrix(present), sizes * compute_tmm_factors(counts, sizes))
    return {
        model: _build_table(fit.test_last_coefficient(model.build_matrix(present)), cell_counts, model, weights)
        for model in models
    }


def _build_table(test: CountTestResult, cell_counts: np.ndarray, model: TermModel, weights: np.ndarray) -> pd.DataFrame:
    n_condition, n_control = (cell_counts[:, signs != 0].sum(axis=1) for signs in model.side_signs)
    p_values = np.where(n_condition + n_control > 0, test.p_value, np.nan)
    return pd.DataFrame(
        {
            "log_fc": np.where(np.isnan(p_values), np.nan, test.log_fc / model.term.span),
            "p_value": p_values,
            "fdr_nhoods": compute_weighted_fdr(p_values, weights),
            "n_condition": n_condition,
            "n_control": n_control,
        }
    )
