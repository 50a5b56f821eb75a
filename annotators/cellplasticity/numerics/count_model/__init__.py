"""The count model of `de` and `milode`: the negative-binomial quasi-likelihood test of Lund et al. (2012)."""

from cellplasticity.numerics.count_model.moderated_t import (
    ConservativeCountModel,
    run_conservative_count_test,
    run_limma_trend_test,
    run_moderated_t_test,
)
from cellplasticity.numerics.count_model.normalisation import compute_tmm_factors, find_expressed_genes
from cellplasticity.numerics.count_model.proportions import run_proportion_test
from cellplasticity.numerics.count_model.quasi_likelihood import CountTestResult, PoissonModel, QuasiLikelihoodModel

__all__ = [
    "ConservativeCountModel",
    "CountTestResult",
    "PoissonModel",
    "QuasiLikelihoodModel",
    "compute_tmm_factors",
    "find_expressed_genes",
    "run_conservative_count_test",
    "run_limma_trend_test",
    "run_moderated_t_test",
    "run_proportion_test",
]
