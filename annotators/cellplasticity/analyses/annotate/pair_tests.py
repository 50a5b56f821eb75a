"""Tests of one term on the ambiguity, Phc and mixed share of each pair of types, and of all pairs together."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.analyses.annotate.depths import DEPTH_BINS
from cellplasticity.analyses.annotate.side_scoring import SideCalls
from cellplasticity.analyses.annotate.sides import TermCells
from cellplasticity.dataset.terms import Term
from cellplasticity.numerics.groups import count_combinations
from cellplasticity.plasticity.calls import Calls
from cellplasticity.plasticity.fates import COUNTED, compute_ambiguity, encode_pair
from cellplasticity.plasticity.rate_difference import RateEstimates, RateTests, compare_rates

# The ambiguity at a bias of 0.1.
_AMBIGUITY_THRESHOLD = 0.047
MEASURES = ("ambiguity", "phc", "mixed")
# Pairs are tested in batches of about this many observations, whose arrays fit in the processor's cache.
_OBSERVATIONS_PER_BATCH = 30_000
_TYPES_PER_BATCH = 32


class _Observations(NamedTuple):
    """The cells that every model counts, for a batch of tests. `rows` index the term's cells."""

    n_tests: int
    test_indices: np.ndarray
    rows: np.ndarray
    # Observations × `MEASURES` × models.
    values: np.ndarray
    # One array of codes for each admissible assignment of the cells to types.
    type_strata: list[np.ndarray]

    @classmethod
    def from_rows(cls, rows: np.ndarray, values: np.ndarray, type_codes: np.ndarray) -> _Observations:
        """Return the observations of a single test."""
        return cls(1, np.zeros_like(rows), rows, values, [type_codes])


def compare_pairs(
    cells: TermCells, scored: SideCalls, level: str | None, pairs: Sequence[tuple[str, str]], depth_bins: np.ndarray
) -> pd.DataFrame:
    """Return the tests of each of the named `pairs` of types at `level`."""
    all_calls = [calls.aggregate_to_level(level) for calls in scored.calls]
    names = np.array(pairs, object).ravel()
    # Models × pairs × 2, with -1 for a type that the model lacks.
    indices = np.array([pd.Index(calls.types).get_indexer(names).reshape(-1, 2) for calls in all_calls])
    lacks_type = (indices < 0).any(axis=(0, 2)) | bool(scored.unmodelled_sides)
    is_separable = np.ones(len(pairs), bool)
    for calls, (first, second) in zip(all_calls, indices.swapaxes(1, 2), strict=True):
        if calls.boundaries:
            is_separable &= calls.boundaries[0].separable[first, second] | lacks_type
    batch_size = math.ceil(_OBSERVATIONS_PER_BATCH * len(all_calls[0].types) / (2 * len(cells.rows)))
    batches = (slice(start, start + batch_size) for start in range(0, len(pairs), batch_size))
    table = _run_tests(
        (_observe_pairs(all_calls, indices[:, batch], lacks_type[batch], scored) for batch in batches),
        cells,
        depth_bins,
    )
    table = table.assign(separable=is_separable, lacks_type=lacks_type)
    return pd.concat([pd.DataFrame(pairs, columns=["type_a", "type_b"]), table], axis=1)


def compare_all_pairs(cells: TermCells, scored: SideCalls, depth_bins: np.ndarray) -> pd.DataFrame:
    """Return one row of tests, in which each cell is measured on the pair of its two most probable types."""
    rows = np.flatnonzero(scored.is_counted)
    values = [
        (calls.fates.ambiguity[rows], calls.fates.is_hybrid[rows], _get_mixed_codes(calls, rows) >= 0)
        for calls in scored.calls
    ]
    observed = _Observations.from_rows(rows, np.array(values).T, scored.types[rows])
    table = _run_tests([(observed, np.flatnonzero(_find_unknown_cells(scored)))], cells, depth_bins)
    return table.assign(separable=True, lacks_type=bool(scored.unmodelled_sides))


def compare_proportions(cells: TermCells, types: pd.Categorical) -> pd.DataFrame:
    """Return the test of the proportion of each of the categories of `types` that the term's cells have."""
    types, rows = types.remove_unused_categories(), np.arange(len(types))
    codes, zeros = np.arange(len(types.categories)), np.zeros_like(rows)
    # The types share their cells, so a batch of them is estimated as the measures of one test.
    observations = (
        _Observations.from_rows(rows, (types.codes[:, None] == batch)[:, :, None] * 1.0, zeros)
        for batch in np.array_split(codes, len(codes) // _TYPES_PER_BATCH + 1)
    )
    estimates = np.concatenate([_estimate_variants(observed, cells, zeros) for observed in observations], axis=3)
    tests = _test_variants(estimates.swapaxes(2, 3), cells.term, is_binary=True)
    columns = {"difference": tests.difference, "p_value": tests.p_value, "unit": np.where(tests.df, "sample", "cell")}
    return pd.DataFrame({"type": types.categories} | {name: values[:, 0] for name, values in columns.items()})


def _find_unknown_cells(scored: SideCalls) -> np.ndarray:
    return np.logical_or.reduce([calls.unknown for calls in scored.calls]) & scored.is_comparable


def _get_mixed_codes(calls: Calls, rows: np.ndarray) -> np.ndarray:
    return np.full(len(rows), -1) if calls.mixed is None else calls.mixed[rows]


def _observe_pairs(
    all_calls: list[Calls], type_indices: np.ndarray, lacks_type: np.ndarray, scored: SideCalls
) -> tuple[_Observations, np.ndarray]:
    """Measure the cells that every model puts on each transition, unless it `lacks_type`.

    `type_indices` is models × pairs × 2. Also return the unknown cells on the transitions, as pair × n_cells + row.
    """
    n_cells, pair_indices = len(scored.is_comparable), np.flatnonzero(~lacks_type)
    is_unknown, counted, unknown_keys = _find_unknown_cells(scored), [], []
    for calls, pairs in zip(all_calls, type_indices, strict=True):
        entries = calls.fates.find_all_entries(pairs[pair_indices].tolist())
        keys = pair_indices[entries.pair_indices] * n_cells + entries.rows
        is_counted = calls.excluded[entries.rows] == COUNTED
        order = np.flatnonzero(is_counted & scored.is_comparable[entries.rows])
        order = order[np.argsort(keys[order], kind="stable")]
        counted.append((keys[order], entries.bias[order]))
        unknown_keys.append(keys[~is_counted & is_unknown[entries.rows]])
    shared_keys = reduce(partial(np.intersect1d, assume_unique=True), (keys for keys, _ in counted))
    biases = [bias[np.searchsorted(keys, shared_keys)] for keys, bias in counted]
    test_indices, rows = np.divmod(shared_keys, n_cells)
    values = np.array(
        [
            (
                compute_ambiguity(bias),
                calls.thresholds.is_hybrid(bias),
                _get_mixed_codes(calls, rows) == encode_pair(pairs[:, 0], pairs[:, 1], len(calls.types))[test_indices],
            )
            for calls, pairs, bias in zip(all_calls, type_indices, biases, strict=True)
        ]
    ).T
    if scored.label_strata is None:
        # An ambiguous cell's type of origin is unknown, so all of them are assigned to one type and then to the other.
        is_ambiguous = (values[:, 0].mean(axis=1) > _AMBIGUITY_THRESHOLD) | values[:, 1].any(axis=1)
        type_strata = [np.where(is_ambiguous, stratum, np.mean(biases, axis=0) < 0.5) for stratum in (0, 1)]
    else:
        type_strata = [scored.label_strata[rows]]
    observed = _Observations(len(lacks_type), test_indices, rows, values, type_strata)
    return observed, np.unique(np.concatenate(unknown_keys))


def _count_observations(observed: _Observations, unknown_keys: np.ndarray, signs: np.ndarray) -> dict[str, np.ndarray]:
    """Return each test's cell counts by side, and its sum of each measure. `signs` are those of the term's cells."""
    sum_by_test = partial(np.bincount, observed.test_indices, minlength=observed.n_tests)
    means = dict(zip(MEASURES, observed.values.mean(axis=2).T, strict=True))
    unknown_tests, unknown_rows = np.divmod(unknown_keys, len(signs))
    columns = {f"{measure}_total": sum_by_test(values) for measure, values in means.items()}
    for sign, side in ((1, "condition"), (-1, "control")):
        is_side = signs[observed.rows] == sign
        columns[f"n_{side}"] = sum_by_test(is_side).astype(int)
        columns[f"n_unknown_{side}"] = np.bincount(unknown_tests[signs[unknown_rows] == sign], None, observed.n_tests)
        columns[f"n_hybrid_{side}"] = sum_by_test(is_side * means["phc"]).round().astype(int)
    return columns


def _run_tests(
    batches: Iterable[tuple[_Observations, np.ndarray]], cells: TermCells, depth_bins: np.ndarray
) -> pd.DataFrame:
    """Return a row of counts and measures for each test. `batches` are as `_observe_pairs` returns them."""
    estimates, counts, signs, n_views = [], [], cells.signs, 0
    for observed, unknown_keys in batches:
        counts.append(pd.DataFrame(_count_observations(observed, unknown_keys, signs)))
        views = np.tensordot(observed.values, _build_view_weights(cells, observed.values.shape[2]), 1)
        estimates.append(_estimate_variants(observed._replace(values=views), cells, depth_bins))
        n_views = views.shape[2]
    is_binary = np.repeat(np.array(MEASURES) != "ambiguity", n_views)
    tests = _test_variants(np.concatenate(estimates, axis=2), cells.term, is_binary)
    columns = {
        f"{measure}_{name}": values
        for measure, fields in zip(MEASURES, np.split(np.array(tests), len(MEASURES), axis=2), strict=True)
        for name, values in _summarise_views(RateTests(*fields)).items()
    }
    table = pd.concat([pd.concat(counts, ignore_index=True), pd.DataFrame(columns)], axis=1)
    table["unit"] = np.where(table["phc_df"] > 0, "sample", "cell")
    table["paired"] = (table["unit"] == "sample") & cells.paired
    table["lacks_replicates"] = (table["unit"] == "cell") & cells.has_replicates
    return table


def _build_view_weights(cells: TermCells, n_models: int) -> np.ndarray:
    """Return models × views: the mean of the models, their disagreement, and then each model alone.

    The term's effect on the disagreement is positive if each model finds its own side the less ambiguous.
    """
    signs = np.array([side.sign for side in cells.sides]) if n_models > 1 else np.zeros(1)
    return np.column_stack([np.ones(n_models) / n_models, -signs / n_models, np.eye(n_models)])


def _estimate_variants(observed: _Observations, cells: TermCells, depth_bins: np.ndarray) -> np.ndarray:
    """Estimate the term for each of `type_strata` and then, for an interaction, on the multiplicative scale too.

    The result is variants × fields of `RateEstimates` × tests × measures.
    """
    rows, measures = observed.rows, observed.values.reshape(len(observed.rows), math.prod(observed.values.shape[1:]))
    scaled_measures = [measures]
    if cells.term.kind == "interaction":
        factors = _compute_ratio_factors(cells, observed)
        scaled_measures.append(measures * np.repeat(factors, observed.values.shape[2], axis=1))
    estimate_rates = partial(
        cells.rate_model.estimate_rates, observed.test_indices, observed.n_tests, cells.replicate_codes[rows]
    )
    return np.array(
        [
            estimate_rates(strata * DEPTH_BINS + depth_bins[rows], values)
            for values in scaled_measures
            for strata in observed.type_strata
        ]
    )


def _compute_ratio_factors(cells: TermCells, observed: _Observations) -> np.ndarray:
    """Return observations × measures factors, with which two main effects that multiply have an interaction of zero.

    They are the gradient of d − b·c / a, where d is the highest of the four sides' rates and a the rate opposite it.
    """
    codes, signs = (
        (observed.test_indices, cells.side_codes[observed.rows]),
        np.array([side.sign for side in cells.sides]),
    )
    sizes = count_combinations(codes, (observed.n_tests, len(signs)))
    # The side with the same sign as each side, which is opposite it in the 2 × 2 design.
    opposites = ((signs[:, None] == signs) & ~np.eye(len(signs), dtype=bool)).argmax(axis=1)
    flat_indices, tests, factors = np.ravel_multi_index(codes, sizes.shape), np.arange(observed.n_tests), []
    for measure in observed.values[:, :, 0].T:
        rates = np.bincount(flat_indices, measure, sizes.size).reshape(sizes.shape) / np.maximum(sizes, 1)
        # Two pseudo-events keep the ratios of rare events near 1.
        rates += 2 / np.maximum(sizes.mean(axis=1, keepdims=True), 1)
        opposite = opposites[rates.argmax(axis=1)]
        side_factors = np.where(signs != signs[opposite, None], rates[:, opposites] / rates[tests, opposite, None], 1)
        side_factors[tests, opposite] = side_factors.prod(axis=1)
        factors.append(side_factors[codes])
    return np.transpose(factors)


def _test_variants(estimates: np.ndarray, term: Term, is_binary: bool | np.ndarray) -> RateTests:
    """Test each variant of `estimates`. An effect is significant only if it is so, with one sign, in all variants.

    A trend is converted to a slope per unit of its column. Only a contrast has a rate for each side.
    """
    tests = [compare_rates(RateEstimates(*variant), is_binary) for variant in estimates]
    has_both_signs = np.ptp(np.sign([test.difference for test in tests]), axis=0) > 0
    additive = tests[: len(tests) // 2] if term.kind == "interaction" else tests
    mean, limit = RateTests(*np.mean(additive, axis=0)), 2 if term.kind == "interaction" else 1
    return RateTests(
        condition=np.where(term.kind == "contrast", mean.condition, np.nan),
        control=np.where(term.kind == "contrast", mean.control, np.nan),
        difference=mean.difference / term.span,
        ci_low=np.min([test.ci_low for test in additive], axis=0).clip(min=-limit) / term.span,
        ci_high=np.max([test.ci_high for test in additive], axis=0).clip(max=limit) / term.span,
        p_value=np.where(has_both_signs, 1, np.max([test.p_value for test in tests], axis=0)),
        variance=mean.variance / term.span**2,
        df=mean.df,
    )


def _summarise_views(tests: RateTests) -> dict[str, np.ndarray]:
    """Return the columns of one measure, whose `tests` are in the order of `_build_view_weights`.

    They are those of the models' mean, the lowest and the highest model's results, and the test of their disagreement.
    """
    order, rows = 2 + tests.difference[:, 2:].argsort(axis=1), np.arange(len(tests.df))
    return {name: values[:, 0] for name, values in tests._asdict().items()} | {
        "difference_min": tests.difference[rows, order[:, 0]],
        "difference_max": tests.difference[rows, order[:, -1]],
        "min_p_value": tests.p_value[rows, order[:, 0]],
        "max_p_value": tests.p_value[rows, order[:, -1]],
        "disagreement_p_value": np.where(tests.difference[:, 1] > 0, tests.p_value[:, 1], 1),
    }
