"""Fit trends of genes, gene sets, regulons and the hybrid share along pseudotime, per lineage and condition."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from cellplasticity.analyses._common.gene_sets import (
    MatchedLibrary,
    compute_module_score_weights,
    load_dataset_gene_sets,
    match_gene_sets,
)
from cellplasticity.analyses._common.regulons import find_regulons
from cellplasticity.analyses.pseudotime import PseudotimeInfo, PseudotimeParameters
from cellplasticity.contract import Context, Note, Notes, scale_progress
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.dataset.design import ALL_CELLS, Design
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.dataset.term_model import MIN_REPLICATES
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.set_scores import build_membership_matrix
from cellplasticity.numerics.smoothing import fit_smoothing_splines
from cellplasticity.plasticity.depth_matching import DEPTH_UNMATCHED, compute_matched_calls

MAX_FEATURES = 500
MIN_CELLS = 20
HYBRID_SHARE = "hybrid share"
_GRID = np.linspace(0, 1, 101)
_N_DEFAULT_GENES = 6
_TREND_COLUMNS = [
    "feature",
    "kind",
    "lineage",
    "condition",
    "pseudotime",
    "mean",
    "ci_low",
    "ci_high",
    "n_cells",
    "unit",
]


class TrendFeatures(NamedTuple):
    """Per-cell `values`, keyed by (feature name, kind)."""

    values: dict[tuple[str, str], np.ndarray]
    notes: list[Note]


def validate_trend_parameters(data: Dataset, parameters: PseudotimeParameters) -> None:
    n_features = len(data.require_genes(parameters.genes or ())) + len(_load_gene_sets(data, parameters).sets)
    if n_features > MAX_FEATURES:
        raise InputError(
            t"{n_features:,} genes and sets are over the limit of {MAX_FEATURES}. Pick sets with "
            t"{ParameterRef('gene_set')}."
        )
    Design.from_parameters(data, parameters).validate_columns()


def collect_features(
    data: Dataset,
    parameters: PseudotimeParameters,
    context: Context,
    time: np.ndarray,
    lineages: Mapping[str, np.ndarray],
) -> TrendFeatures:
    """Compute the per-cell values of the requested features. By default, use the genes that change most."""
    library, values = _load_gene_sets(data, parameters), {}
    notes = list(library.notes)
    if parameters.regulons:
        layer = context.get_layer("regulons")
        for name, column in find_regulons(layer, parameters.regulons).items():
            values[name, "regulon"] = layer.array("activity")[:, column]
    if "baseline" in context.layers:
        condition_codes = Design.from_parameters(data, parameters).condition.codes
        progress = scale_progress(context.progress, 0.9, 0.95)
        calls, is_matched = compute_matched_calls(context.get_layer("baseline"), data, condition_codes, progress)
        values[HYBRID_SHARE, "share"] = calls.hybrid_or_missing
        if not is_matched and condition_codes.max() > 0:
            notes.append(DEPTH_UNMATCHED)

    genes = data.require_genes(parameters.genes or ())
    if not (len(genes) or library.sets or parameters.regulons):
        genes = _select_dynamic_genes(data, time, lineages)
    weights = build_membership_matrix(list(genes[:, None]), data.n_genes)
    if library.sets:
        sets = [match.indices for match in library.sets.values()]
        weights = sparse.hstack([weights, compute_module_score_weights(data, sets)], format="csr")
    keys = [(data.genes[gene], "gene") for gene in genes] + [(name, "gene set") for name in library.sets]
    expression = np.vstack([(log_normalise(block) @ weights).toarray() for _, block in data.iter_chunks()])
    return TrendFeatures(dict(zip(keys, expression.T, strict=True)) | values, notes)


def compute_gene_trends(layer: Layer[PseudotimeInfo], data: Dataset, genes: list[str]) -> pd.DataFrame:
    """Fit trends for additional `genes` along the layer's stored pseudotime. The rows use the names as given."""
    positions = [data.require_genes([name])[0] for name in genes]
    expression = np.vstack([log_normalise(block)[:, positions].toarray() for _, block in data.iter_chunks()])
    features = TrendFeatures({(name, "gene"): values for name, values in zip(genes, expression.T, strict=True)}, [])
    lineages = dict(zip(layer.info["lineages"], np.asarray(layer.array("lineages")).T == 1, strict=True))
    parameters = PseudotimeParameters.model_construct(**layer.parameters)
    return build_trend_table(data, parameters, features, layer.column("").to_numpy(), lineages)[0]


def build_trend_table(
    data: Dataset,
    parameters: PseudotimeParameters,
    features: TrendFeatures,
    time: np.ndarray,
    lineages: Mapping[str, np.ndarray],
) -> tuple[pd.DataFrame, Notes]:
    """Return (table, notes): smoothed means with pointwise 95% bands, at the grid points that the cells cover."""
    design = Design.from_parameters(data, parameters)
    conditions, replication = design.condition, design.find_replicates(list(design.condition.categories))
    conditions = conditions if parameters.condition_key else conditions.rename_categories([ALL_CELLS])
    samples = replication.units.codes if replication else None
    # The hybrid share is fitted separately, so that cells without a hybrid call still count for other features.
    key_groups = [[key for key in features.values if (key[1] == "share") == is_share] for is_share in (False, True)]
    columns = [(keys, np.column_stack([features.values[key] for key in keys])) for keys in key_groups if keys]
    curves, skipped_curves = [], []
    for (lineage, in_lineage), condition, (keys, values) in product(lineages.items(), conditions.categories, columns):
        rows = np.flatnonzero(in_lineage & (conditions == condition) & (True if samples is None else samples >= 0))
        rows = rows[np.isfinite(values[rows]).all(axis=1)]
        if not len(grid := _find_supported_grid(time[rows])):
            skipped_curves.append(f"{lineage} in {condition}")
            continue
        replicates = None if samples is None or len(np.unique(samples[rows])) < MIN_REPLICATES else samples[rows]
        means, errors = fit_smoothing_splines(time[rows], values[rows], grid, replicates)
        margins = errors * special.stdtrit(len(rows if replicates is None else np.unique(replicates)) - 1, 0.975)
        curve = pd.DataFrame(keys, columns=["feature", "kind"])
        curve = curve.merge(pd.DataFrame({"pseudotime": grid}), how="cross")
        is_bounded = np.array([kind != "gene set" for _, kind in keys])
        upper_bounds = [1 if kind == "share" else np.inf for _, kind in keys]
        for name, band in (("mean", means), ("ci_low", means - margins), ("ci_high", means + margins)):
            curve[name] = band.clip(np.where(is_bounded, 0, -np.inf), upper_bounds).T.ravel()
        unit = "cells" if replicates is None else "samples"
        curves.append(curve.assign(lineage=lineage, condition=condition, n_cells=len(rows), unit=unit))

    table = pd.concat(curves)[_TREND_COLUMNS] if curves else pd.DataFrame(columns=_TREND_COLUMNS)
    skipped_curves = list(dict.fromkeys(skipped_curves))
    notes = Notes()
    if skipped_curves:
        notes.add_detail(
            "no_trend", f"Too few cells, or too short a stretch, for a trend: {format_names(skipped_curves, 5)}."
        )
    if design.covariates:
        notes.add_detail("trends_unadjusted", "The trends along pseudotime are not adjusted for the covariates.")
    if parameters.condition_key and (table["unit"] == "cells").any():
        notes.add_caution(
            "no_replicates",
            t"Without {MIN_REPLICATES} samples in a condition ({ParameterRef('sample_key')}), its bands treat cells as "
            t"replicates. They then show how well these cells' trend is known, and not whether it would repeat.",
        )
    return table, notes


def _find_supported_grid(time: np.ndarray) -> np.ndarray:
    """Return the grid points with at least three cells nearby, so that a spline is not drawn across a gap."""
    if len(time) < MIN_CELLS:
        return _GRID[:0]
    time, radius = np.sort(time), max(0.03, 4 * np.ptp(time) / len(time))
    n_nearby = np.searchsorted(time, _GRID + radius) - np.searchsorted(time, _GRID - radius)
    min_time, max_time = np.quantile(time, [0.005, 0.995])
    return _GRID[(n_nearby >= 3) & (min_time <= _GRID) & (max_time >= _GRID)]


def _load_gene_sets(data: Dataset, parameters: PseudotimeParameters) -> MatchedLibrary:
    if parameters.gene_sets is None and not parameters.gene_set:
        return MatchedLibrary({}, Notes())
    return match_gene_sets(data, load_dataset_gene_sets(data, parameters.gene_sets, parameters.gene_set))


def _select_dynamic_genes(data: Dataset, time: np.ndarray, lineages: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the genes whose means vary most over ten pseudotime bins, taking from each lineage in turn."""
    rows = sample_rows(np.flatnonzero(np.isfinite(time)), 5000)
    values, top_genes = log_normalise(data.read_values(rows)), []
    for in_lineage in lineages.values():
        cells = np.flatnonzero(in_lineage[rows])
        stages = np.array_split(cells[np.argsort(time[rows[cells]], kind="stable")], 10)
        sums = (build_membership_matrix(stages, len(rows)).T.tocsr() @ values).toarray()
        means = sums / np.maximum([len(stage) for stage in stages], 1)[:, None]
        top_genes.append(np.argsort(-means.var(axis=0), kind="stable")[:_N_DEFAULT_GENES])
    return pd.unique(np.transpose(top_genes).ravel())[:_N_DEFAULT_GENES]
