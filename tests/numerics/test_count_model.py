import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from cellplasticity.dataset.term_model import TermModel
from cellplasticity.dataset.terms import Term
from cellplasticity.numerics.count_model import (
    QuasiLikelihoodModel,
    compute_tmm_factors,
    find_expressed_genes,
    glm,
)
from cellplasticity.numerics.linear_model import UntestableError, select_last_block

PAIRED = np.array(["ctrl", "stim"] * 4)
DONORS = np.repeat(list("abcd"), 2)


def fit_and_test(counts, design, sizes):
    return QuasiLikelihoodModel(counts, design, sizes).test_last_coefficient(design)


def build_design_matrix(conditions, condition, control, covariates=None):
    """Return the matrix of a contrast over samples of one cell each. A float covariate is a slope."""
    rows = np.arange(len(conditions))
    variables = {
        name: values if values.dtype.kind == "f" else pd.Categorical(values)
        for name, values in (covariates or {}).items()
    }
    term = Term.from_contrast("condition", condition, control)
    return TermModel(
        term, rows, rows, rows, "sample", False, pd.Categorical(conditions), None, variables
    ).build_matrix()


def sample_negative_binomial(rng, means, dispersion=0.1):
    return rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * means)).astype(float)


@pytest.mark.parametrize("nhood", [1, 2, 5, 14, 21])
def test_pipeline_matches_edger(shared, nhood):
    def read_expected(name):
        table = pd.read_csv(shared / f"expected/milode/{name}.csv.gz")
        return table[table.nhood == nhood].drop(columns="nhood").dropna(axis=1, how="all")

    pseudobulk, steps = read_expected("pseudobulk").set_index("gene"), read_expected("ql_steps_edger3")
    counts = pseudobulk.to_numpy(float)
    totals = counts.sum(axis=0)
    is_expressed = find_expressed_genes(counts, totals, 3)
    assert list(pseudobulk.index[is_expressed]) == list(steps.gene)
    factors = compute_tmm_factors(counts[is_expressed], totals)
    np.testing.assert_allclose(factors, read_expected("samples").norm_factor.dropna(), rtol=1e-7)

    conditions = np.array(["ko" if sample in ("sample1", "sample2") else "wt" for sample in pseudobulk])
    test = fit_and_test(counts[is_expressed], build_design_matrix(conditions, "ko", "wt"), totals * factors)
    expected = read_expected("de_edger3").set_index("gene").loc[steps.gene]
    np.testing.assert_allclose(test.log_cpm, steps.ave_log_cpm, atol=1e-4)
    np.testing.assert_allclose(test.dispersion, steps.trended_dispersion, rtol=5e-3)
    np.testing.assert_allclose(test.prior_scale, steps.s2_prior, rtol=5e-3)
    np.testing.assert_allclose(test.log_fc, expected.logFC, atol=1e-4)
    np.testing.assert_allclose(np.log10(test.p_value), np.log10(expected.p), atol=0.01)


def test_fit_with_covariates_maximises_likelihood():
    rng = np.random.default_rng(0)
    design = build_design_matrix(PAIRED, "stim", "ctrl", {"donor": DONORS, "age": rng.normal(size=8)})
    sizes = rng.uniform(0.5, 2, 8)
    counts = sample_negative_binomial(rng, np.full((3, 8), 30.0))
    fit = glm.fit_glm(counts, design, sizes, np.full(3, 0.1))
    for gene, coefficients in zip(counts, fit.coefficients, strict=True):

        def compute_loss(beta, gene=gene):
            return -stats.nbinom.logpmf(gene, 10, 1 / (1 + 0.1 * sizes * np.exp(design @ beta))).sum()

        np.testing.assert_allclose(coefficients, optimize.minimize(compute_loss, np.ones(design.shape[1])).x, atol=1e-3)
    assert list(fit.residual_df) == [2, 2, 2]


def test_all_zero_donor_adds_no_residual_df():
    counts = np.array([[0, 0, 5, 9, 4, 7, 3, 8.0]])
    design = build_design_matrix(PAIRED, "stim", "ctrl", {"donor": DONORS})
    fit = glm.fit_glm(counts, design, np.ones(8), np.array([0.1]))
    assert fit.residual_df[0] == 2
    assert not fit.means[0, :2].any()


@pytest.fixture(scope="module")
def donor_results():
    """Return the (paired, unpaired) tests of 2,000 genes with large donor effects. The first 100 rise fourfold."""
    rng = np.random.default_rng(1)
    means = np.exp(rng.normal(4, 1, (2000, 1)) + np.repeat(rng.normal(0, 1, (2000, 4)), 2, axis=1))
    means[:100, 1::2] *= 4
    counts, sizes = sample_negative_binomial(rng, means, 0.05), np.full(8, 1e5)
    paired = fit_and_test(counts, build_design_matrix(PAIRED, "stim", "ctrl", {"donor": DONORS}), sizes)
    unpaired = fit_and_test(counts, build_design_matrix(PAIRED, "stim", "ctrl"), sizes)
    return paired, unpaired


def test_paired_null_p_values_are_calibrated(donor_results):
    paired, _ = donor_results
    assert 0.03 < (paired.p_value[100:] < 0.05).mean() < 0.07


def test_pairing_detects_effects_masked_by_donor_variance(donor_results):
    paired, unpaired = donor_results
    assert (paired.p_value[:100] < 1e-3).mean() > 0.9 > 0.3 > (unpaired.p_value[:100] < 1e-3).mean()
    assert paired.log_fc[:100].mean() == pytest.approx(2, abs=0.1)


def test_third_condition_does_not_bias_log_fc():
    conditions = np.repeat(["a", "b", "c"], 3)
    counts = sample_negative_binomial(np.random.default_rng(2), np.tile(np.repeat([100.0, 200, 3000], 3), (300, 1)))
    test = fit_and_test(counts, build_design_matrix(conditions, "a", "b"), np.full(9, 1e5))
    assert test.log_fc.mean() == pytest.approx(-1, abs=0.08)


@pytest.mark.parametrize(("paired", "expected"), [(False, [0, 1, 3, 4]), (True, [0, 1, 2, 3, 4, 5])])
def test_last_block_has_samples_linked_to_contrast(paired, expected):
    covariates = {"donor": np.repeat(["x", "y"], 3)} if paired else {}
    samples, design = select_last_block(build_design_matrix(np.tile(["a", "b", "c"], 2), "a", "b", covariates))
    assert list(samples) == expected
    assert np.linalg.matrix_rank(design) == design.shape[1] == 2 + 2 * paired


@pytest.mark.parametrize("covariates", [{}, {"donor": DONORS}], ids=["unpaired", "paired"])
@pytest.mark.parametrize("n_genes", [1, 2, 5, 40])
def test_few_low_count_genes_give_valid_results(n_genes, covariates):
    counts = np.random.default_rng(n_genes).poisson(0.7, (n_genes, 8)).astype(float)
    counts[:, 0] += 1
    design = build_design_matrix(PAIRED, "stim", "ctrl", covariates)
    result = fit_and_test(counts, design, np.full(8, 100.0))
    assert np.isfinite(result.log_fc).all()
    assert ((result.p_value > 0) & (result.p_value <= 1)).all()


def test_covariate_nested_in_donor_is_dropped():
    design = build_design_matrix(PAIRED, "stim", "ctrl", {"sex": np.repeat(["F", "M"], 4), "donor": DONORS})
    assert design.shape == (8, 5)
    assert np.linalg.matrix_rank(design) == 5


@pytest.mark.parametrize(
    ("conditions", "covariates", "message"),
    [
        (PAIRED, {"batch": np.repeat([1, 2], 4), "sex": np.array(["F", "M"] * 4)}, "confounded with 'sex',"),
        (PAIRED, {"dose": np.array([0.0, 2.5] * 4)}, "confounded with 'dose'"),
        (PAIRED[:2], {}, "no replicates"),
        (PAIRED[::2], {}, "No sample of 'stim'"),
    ],
)
def test_untestable_design_raises_with_reason(conditions, covariates, message):
    with pytest.raises(UntestableError, match=message):
        build_design_matrix(conditions, "stim", "ctrl", covariates)


@pytest.mark.parametrize("covariates", [None, {"donor": np.repeat(list("wxyz"), 3)}], ids=["one_way", "paired"])
def test_shared_fit_gives_the_results_of_a_separate_fit(covariates):
    rng, conditions, sizes = np.random.default_rng(0), np.array(list("abc") * 4), np.linspace(1e4, 2e4, 12)
    counts = rng.poisson(rng.lognormal(0.5, 1.5, (200, 1)) * rng.lognormal(0, 0.3, (200, 12))).astype(float)
    first, second = (build_design_matrix(conditions, *sides, covariates) for sides in ("ba", "cb"))
    shared = QuasiLikelihoodModel(counts, first, sizes).test_last_coefficient(second)
    separate = fit_and_test(counts, second, sizes)
    np.testing.assert_allclose(shared.log_fc, separate.log_fc, atol=1e-4)
    np.testing.assert_allclose(shared.p_value, separate.p_value, atol=1e-3)
