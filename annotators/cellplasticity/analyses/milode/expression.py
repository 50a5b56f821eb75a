"""Differential expression in each neighbourhood, on counts summed by sample."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from cellplasticity.analyses.milode import MilodeParameters
from cellplasticity.analyses.milode.samples import group_by_fit
from cellplasticity.contract import Progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.pseudobulk import compute_pool_sums
from cellplasticity.dataset.term_model import TermModel
from cellplasticity.errors import InputError
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.count_model import (
    ConservativeCountModel,
    PoissonModel,
    QuasiLikelihoodModel,
    compute_tmm_factors,
    find_expressed_genes,
)
from cellplasticity.numerics.linear_model import select_last_block
from cellplasticity.numerics.threads import map_parallel

# Neighbourhoods are summed in batches of about 600 MB, each in one pass over their cells.
VALUES_PER_BATCH = 150_000_000
# Scale factors and dispersions cannot be estimated from fewer genes.
MIN_GENES = 5
# The limit on the rows of the table `de`. Each takes about 50 bytes at peak memory.
MAX_TESTS = 200_000_000


class NeighbourhoodTests(NamedTuple):
    """One term's results for the ascending indices `genes` in one neighbourhood."""

    genes: np.ndarray
    log_fc: np.ndarray
    p_value: np.ndarray


class GeneTests(NamedTuple):
    """One term's results by tested neighbourhood. `reasons` holds each neighbourhood's skip reason or ""."""

    by_nhood: dict[int, NeighbourhoodTests]
    reasons: np.ndarray


def compute_differential_expression(
    data: Dataset,
    members: sparse.csr_matrix,
    cell_counts: np.ndarray,
    skip_reasons: dict[TermModel, np.ndarray],
    parameters: MilodeParameters,
    progress: Progress,
    n_planned: int,
) -> dict[TermModel, GeneTests]:
    """Test each model where its `skip_reasons` entry is empty.

    The models have the same replicates, and `cell_counts` is neighbourhoods × replicates. `n_planned` is the number
    of pairs of a neighbourhood and a term that the whole run tests.
    """
    present = cell_counts >= parameters.min_cells
    tests = {model: GeneTests({}, reasons.copy()) for model, reasons in skip_reasons.items()}
    replicates = next(iter(tests))
    unpaired_models = {model: replace(model, paired=False) for model in tests if model.paired}
    fit_counts = QuasiLikelihoodModel if parameters.published_test else ConservativeCountModel

    def find_genes(item: tuple[int, np.ndarray]) -> np.ndarray:
        nhood, sums = item
        counts = sums[present[nhood], :, 0].T.astype(np.float64)
        return np.flatnonzero(find_expressed_genes(counts, counts.sum(axis=0), parameters.min_count))

    def test_neighbourhood(item: tuple[int, np.ndarray, np.ndarray]) -> None:
        nhood, sums, genes = item
        mask = present[nhood]
        models = [model for model in tests if tests[model].reasons[nhood] == ""]
        if len(genes) < MIN_GENES:
            for model in models:
                tests[model].reasons[nhood] = "too few expressed genes"
            return
        counts, squares = (np.asfortranarray(array, np.float64) for array in sums.take(genes, axis=1)[mask].T)
        squared_deviations = squares - counts**2 / cell_counts[nhood, mask]
        totals = sums[..., 0].sum(axis=1, dtype=np.float64)[mask]
        sizes = totals * compute_tmm_factors(counts, totals)
        for group in group_by_fit(models):
            fit = poisson_fit = None
            for model in group:
                design = model.build_matrix(mask)
                fit = fit or fit_counts(counts, design, sizes)
                test = fit.test_last_coefficient(design)
                p_values = test.p_value
                if not parameters.published_test:
                    design = unpaired_models[model].build_matrix(mask) if model.paired else design
                    poisson_fit = poisson_fit or PoissonModel(counts, design, sizes)
                    pearson = poisson_fit.compute_pearson_statistic(*select_last_block(design))
                    bounds = _compute_cell_level_p_values(pearson, counts, squared_deviations, model.signs[mask] != 0)
                    p_values = np.maximum(p_values, bounds)
                log_fc = (test.log_fc / model.term.span).astype(np.float32)
                tests[model].by_nhood[nhood] = NeighbourhoodTests(genes, log_fc, p_values)

    testable = np.flatnonzero(np.any([reasons == "" for reasons in skip_reasons.values()], axis=0))
    step = max(VALUES_PER_BATCH // (2 * len(replicates) * data.n_genes), 1)
    for start in range(0, len(testable), step):
        batch = testable[start : start + step]

        def report_progress(fraction: float, start: int = start, size: int = len(batch)) -> None:
            progress((start + fraction * size) / len(testable), f"Testing genes in {len(testable):,} neighbourhoods")

        sums = sum_pseudobulk(data, members[:, batch], replicates, partial(report_progress, 0))
        genes = map_parallel(find_genes, zip(batch, sums, strict=True))
        if not start:
            _validate_test_count(n_planned, float(np.mean(list(map(len, genes)))))
        map_parallel(test_neighbourhood, zip(batch, sums, genes, strict=True), report_progress)
        del sums  # Free this batch before the next is allocated.
    return tests


def _validate_test_count(n_planned: int, mean_gene_count: float) -> None:
    if n_planned * mean_gene_count > MAX_TESTS:
        raise InputError(
            t"About {mean_gene_count:,.0f} expressed genes × {n_planned:,} pairs of a neighbourhood and a contrast is "
            t"over the limit of {MAX_TESTS:,} tests. Raise {ParameterRef('k')} or {ParameterRef('min_count')}, name "
            t"fewer {ParameterRef('contrasts')}, or use {ParameterRef('expression', False)}."
        )


def _compute_cell_level_p_values(
    pearson: np.ndarray, counts: np.ndarray, squared_deviations: np.ndarray, in_term: np.ndarray
) -> np.ndarray:
    """Return the p-values of the statistics `pearson`, scaled by the variance between cells of the samples `in_term`.

    They bound the pseudobulk p-values, since samples can agree by chance on a gene that few cells express.
    """
    total, total_deviation = (array[:, in_term].sum(axis=1) for array in (counts, squared_deviations))
    return special.erfc(np.sqrt(pearson * total / np.maximum(total_deviation, 1) / 2))


def sum_pseudobulk(
    data: Dataset, members: sparse.csr_matrix, model: TermModel, on_chunk: Callable[[], None]
) -> np.ndarray:
    """Return neighbourhoods × samples × genes × 2 sums of counts and of their squares.

    `on_chunk` is called after each chunk of cells.
    """
    cells, nhoods = members.nonzero()
    has_sample = model.cell_codes[cells] >= 0
    coordinates = (cells[has_sample], (nhoods * len(model) + model.cell_codes[cells])[has_sample])
    pools = sparse.csr_matrix((has_sample[has_sample], coordinates), (data.n_cells, members.shape[1] * len(model)))
    return compute_pool_sums(data, pools, on_chunk).reshape(members.shape[1], len(model), data.n_genes, 2)
