"""The `samples` table: each sample's plasticity index, adjusted for sequencing depth and for its mix of types."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special

from cellplasticity.analyses.annotate.depths import DEPTH_BINS, bin_depths, get_detected_genes
from cellplasticity.analyses.annotate.side_scoring import ModelScores, SideCalls
from cellplasticity.analyses.annotate.sources import SourceOutputs
from cellplasticity.dataset.design import Design
from cellplasticity.models.reference import sample_rows_by_content
from cellplasticity.numerics.groups import count_combinations
from cellplasticity.numerics.stats import divide_or_nan
from cellplasticity.plasticity.depth_matching import MAX_CELLS_PER_SIDE, match_sides
from cellplasticity.plasticity.fates import COUNTED

# A sample with fewer counted cells gets no index, so that its uncertain depth does not limit that of the others.
_MIN_SAMPLE_CELLS = 20
_SCALING_ITERATIONS = 25
# Added to the ambiguity of each stratum and sample while fitting, so that one without any keeps a positive rate.
_PSEUDOCOUNT = 0.05


def build_samples_table(source: SourceOutputs, design: Design, measurements: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return a row for each sample, with its counts as they are and its index.

    `measurements` are results of `measure_ambiguity`. Each has strata of its own, so that only the samples that they
    share, such as the control's, relate them to each other.
    """
    assert design.sample is not None
    calls, names = source.calls, design.sample.categories
    codes = _get_counted_sample_codes(source, design.sample)

    def count_cells(mask: np.ndarray | bool) -> np.ndarray:
        return count_combinations((np.where(mask, codes, -1),), (len(names),))

    n_cells, n_hybrid = count_cells(True), count_cells(calls.fates.is_hybrid)
    table = pd.DataFrame({"sample": names.to_numpy(object), **_describe_samples(design)})
    table = table.assign(n_cells=n_cells, n_hybrid=n_hybrid, hybrid_share=divide_or_nan(n_hybrid, n_cells))
    if calls.mixed is not None:
        table["mixed"] = divide_or_nan(count_cells(calls.mixed >= 0), n_cells)
    table["ambiguity"] = pd.Series(calls.fates.ambiguity).groupby(codes).mean()
    cells = pd.concat(measurements, keys=range(len(measurements)), names=["measurement", "row"])
    if cells.empty:
        return table.assign(plasticity_index=np.nan, ci_low=np.nan, ci_high=np.nan)
    return table.join(_estimate_indices(cells))


def _get_counted_sample_codes(source: SourceOutputs, samples: pd.Categorical) -> np.ndarray:
    """Return each cell's code in `samples`, or -1 if the layer does not count the cell."""
    calls = source.calls
    return np.where((calls.excluded == COUNTED) & calls.fates.is_scored, samples.codes, -1).astype(np.intp)


def measure_layer_ambiguity(source: SourceOutputs, design: Design, labels: pd.Categorical | None) -> pd.DataFrame:
    """Apply `measure_ambiguity` to the layer's own calls, for a design that compares nothing."""
    assert design.sample is not None
    codes = _get_counted_sample_codes(source, design.sample)
    rows, unmatched = np.flatnonzero(codes >= 0), []
    if source.scorer and source.scores:
        rows = sample_rows_by_content(design.data, codes, 2 * MAX_CELLS_PER_SIDE)
        unmatched = [ModelScores(source.calls.take(rows), source.scorer, source.scores.folds[rows])]
    calls = source.calls.take(rows)
    types = calls.predicted_codes
    if labels is not None:
        label_codes = labels[rows].set_categories(calls.types).codes
        types = np.where(label_codes >= 0, label_codes, types)
    return measure_ambiguity(
        design, rows, SideCalls([calls], None, np.ones(len(rows), bool), types, unmatched=unmatched)
    )


def measure_ambiguity(design: Design, rows: np.ndarray, scored: SideCalls) -> pd.DataFrame:
    """Return the `sample` code, `stratum` and `ambiguity` of the counted cells among `rows`, indexed by row.

    Ambiguity is the mean over the models of `scored`, after thinning to equal depths in all samples. A stratum is a
    type. Without thinning it is divided by depth.
    """
    assert design.sample is not None
    samples = np.where(scored.is_counted, design.sample.codes[rows], -1).astype(np.intp)
    indices = np.flatnonzero((samples >= 0) & (np.bincount(samples + 1)[samples + 1] >= _MIN_SAMPLE_CELLS))
    rows, samples, types = rows[indices], samples[indices], scored.types[indices].astype(np.intp)
    if not len(rows):
        return pd.DataFrame({"sample": samples, "stratum": types, "ambiguity": np.zeros(0)}, rows)
    matched = [
        match_sides(calls.take(indices), rows, samples, scorer, folds[indices], types)
        for calls, scorer, folds in scored.unmatched
    ]
    all_calls = [side.calls for side in matched] or [calls.take(indices) for calls in scored.calls]
    depths = None if matched and matched[0].is_thinned else get_detected_genes(design.data, rows)
    ambiguity = np.mean([calls.fates.ambiguity for calls in all_calls], axis=0)
    strata = types * DEPTH_BINS + bin_depths(depths, len(rows))
    return pd.DataFrame({"sample": samples, "stratum": strata, "ambiguity": ambiguity}, rows)


def _estimate_indices(cells: pd.DataFrame) -> pd.DataFrame:
    """Return each sample's index and 95% interval, by sample code. A cell counts once, however often it was measured.

    The index is the sample's mean ambiguity, divided by how much more than the average is expected of cells of its
    strata (indirect standardisation).
    """
    strata = cells.groupby(["measurement", "stratum"]).ngroup().to_numpy()
    factors = _fit_stratum_factors(cells["ambiguity"].to_numpy(), cells["sample"].to_numpy(), strata)
    cells = cells.assign(factor=factors).groupby("row").mean()
    ambiguity, samples = cells["ambiguity"].to_numpy(), cells["sample"].to_numpy(np.intp)
    exposure = np.bincount(samples, cells["factor"] / cells["factor"].mean())
    # Ambiguity is a sum of fractional events. In units of their typical size, it is approximately Poisson.
    event_size = (ambiguity @ ambiguity + 1) / (ambiguity.sum() + 1)
    n_events = np.bincount(samples, ambiguity) / event_size
    estimates = {
        "plasticity_index": n_events,
        "ci_low": np.nan_to_num(special.gammaincinv(n_events, 0.025)),
        "ci_high": special.gammaincinv(n_events + 1, 0.975),
    }
    return pd.DataFrame(
        {name: divide_or_nan(events * event_size, exposure) for name, events in estimates.items()}
    ).clip(upper=1)


def _describe_samples(design: Design) -> dict[str, np.ndarray]:
    """Return each sample's condition and, if the design has them, its donor and mean trend value."""
    cells = pd.DataFrame({"condition": design.condition, "donor": design.donor, "trend": design.trend})
    aggregations = {"condition": "first", "donor": "first", "trend": "mean"}
    cells = cells.dropna(axis=1, how="all")
    by_sample = cells.groupby(design.sample, observed=False).agg({name: aggregations[name] for name in cells})
    return {name: np.asarray(values) for name, values in by_sample.items()}


def _fit_stratum_factors(ambiguity: np.ndarray, samples: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Fit ambiguity = sample factor × stratum factor, and return each cell's stratum factor.

    The sample factors keep real differences between samples out of the strata's factors.
    """
    sizes = sparse.csr_matrix((np.ones(len(samples)), (samples, strata)))
    sample_totals, stratum_totals = (np.bincount(codes, ambiguity) + _PSEUDOCOUNT for codes in (samples, strata))
    stratum_factors = np.ones(len(stratum_totals))
    for _ in range(_SCALING_ITERATIONS):
        sample_factors = sample_totals / np.maximum(sizes @ stratum_factors, 1e-12)
        stratum_factors = stratum_totals / np.maximum(sample_factors @ sizes, 1e-12)
    return stratum_factors[strata]
