"""Build the `evidence` table: each cluster's two best-supported types, and a label if the first is unambiguous."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from cellplasticity.analyses.cell_typing.groups import GroupExpression
from cellplasticity.analyses.cell_typing.label.celltypist import CellTypistPredictions
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.dataset.cell_selection import find_level
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.genes import GeneMatch
from cellplasticity.numerics.groups import count_combinations
from cellplasticity.numerics.stats import find_top_two_columns

# A label needs a minimum support (from votes or from markers), and a minimum ratio to the runner-up's support.
_MIN_VOTE_FRACTION, _MIN_MARKER_SCORE, _MIN_SUPPORT_RATIO = 0.4, 0.3, 1.5
# CellTypist assigns every cell its highest-scoring type, even if that type is improbable.
_MIN_PROBABILITY = 0.1
# A marker scores only where this fraction of cells detect it, and only if its cluster means span this range.
_MIN_DETECTED_FRACTION, _MIN_EXPRESSION_RANGE = 0.1, 0.15
_N_LISTED_MARKERS, _N_LISTED_SUBTYPES = 5, 3


def build_vote_evidence(predictions: CellTypistPredictions, clusters: pd.Categorical) -> pd.DataFrame:
    """Label clusters by majority vote among the model's types or, if no type wins, among their parents.

    In a row that is about a parent, `subtypes` lists the types that got its votes.
    """
    types, parents = pd.Categorical.from_codes(predictions.codes, predictions.types), predictions.parents
    by_type = _count_votes(types, special.expit(predictions.scores), clusters)
    by_parent = _count_votes(
        parents.take(predictions.codes, allow_fill=True), predictions.parent_probabilities, clusters
    )
    fractions = _compute_vote_fractions(types, clusters)

    def format_subtypes(cluster: int, parent: str) -> str:
        subtypes = pd.Series(fractions[cluster], predictions.types)[(parents == parent) & (fractions[cluster] > 0)]
        entries = [f"{name} {fraction:.0%}" for name, fraction in subtypes.nlargest(_N_LISTED_SUBTYPES).items()]
        return ", ".join(entries) if set(subtypes.index) - {parent} else ""

    by_parent["subtypes"] = [format_subtypes(cluster, parent) for cluster, parent in enumerate(by_parent["best"])]
    # A type does not win against a rival parent whose types have more votes together.
    has_best_parent = by_type["best"].map(dict(zip(predictions.types, parents, strict=True))) == by_parent["best"]
    return _assign_labels(
        by_type.assign(subtypes="").where((by_type["reason"] == "") & has_best_parent, by_parent, axis=0)
    )


def _compute_vote_fractions(calls: pd.Categorical, clusters: pd.Categorical) -> np.ndarray:
    """Return the clusters × types fractions of each cluster's scored cells."""
    votes = count_combinations((clusters.codes, calls.codes), (len(clusters.categories), len(calls.categories)))
    return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)


def _count_votes(calls: pd.Categorical, probabilities: np.ndarray, clusters: pd.Categorical) -> pd.DataFrame:
    """Rank the types in `calls` by their fraction of each cluster. `probabilities` are those of the cells' calls."""
    fractions = _compute_vote_fractions(calls, clusters)
    table = _rank_candidate_types(clusters, list(calls.categories), fractions, _MIN_VOTE_FRACTION)
    is_majority = (clusters.codes >= 0) & (calls.codes == fractions.argmax(axis=1)[clusters.codes])
    probability = pd.Series(probabilities[is_majority]).groupby(clusters.codes[is_majority]).mean()
    table["probability"] = probability.reindex(table.index, fill_value=0)
    table.loc[table["probability"] < _MIN_PROBABILITY, "reason"] = "the model finds no type probable"
    return table


def build_marker_evidence(data: Dataset, clusters: pd.Categorical, sets: Mapping[str, GeneMatch]) -> pd.DataFrame:
    """Label clusters by marker expression. A type's support is the mean score of its markers.

    A marker's score is its mean log expression, rescaled to run from 0 in its lowest cluster to 1 in its highest.
    """
    expression = GroupExpression.from_dataset(data, clusters)
    means = expression.average_inside(expression.log_sums)
    detected_fractions = expression.average_inside(expression.n_detected)
    expression_range = np.ptp(means, axis=0)
    scores = (
        (means - means.min(axis=0))
        / np.maximum(expression_range, _MIN_EXPRESSION_RANGE)
        * (detected_fractions >= _MIN_DETECTED_FRACTION)
        * (expression_range >= _MIN_EXPRESSION_RANGE)
    )
    support = np.column_stack([scores[:, match.indices].mean(axis=1) for match in sets.values()])
    table = _rank_candidate_types(clusters, list(sets), support, _MIN_MARKER_SCORE)

    def format_top_markers(cluster: int, name: str) -> str:
        marker_scores = pd.Series(scores[cluster, sets[name].indices], sets[name].matched)
        return ", ".join(marker_scores[marker_scores >= _MIN_MARKER_SCORE].nlargest(_N_LISTED_MARKERS).index)

    markers = [format_top_markers(cluster, name) for cluster, name in enumerate(table["best"])]
    return _assign_labels(table.assign(markers=markers))


def build_name_evidence(clusters: pd.Categorical, names: Mapping[str, str], key: str) -> pd.DataFrame:
    """Label clusters with the user's `names`. Names that differ only in case or spacing are merged."""
    canonical_names: dict[str, str] = {}
    name_by_cluster = {}
    for cluster, name in names.items():
        if normalised_name := " ".join(name.split()):
            level = find_level(cluster, clusters.categories, key, "cluster")
            name_by_cluster[level] = canonical_names.setdefault(normalised_name.casefold(), normalised_name)
    labels = [name_by_cluster.get(cluster, UNKNOWN) for cluster in clusters.categories]
    reasons = ["no name was given" if label == UNKNOWN else "" for label in labels]
    return _build_cluster_table(clusters).assign(label=labels, reason=reasons)


def _build_cluster_table(clusters: pd.Categorical) -> pd.DataFrame:
    sizes = count_combinations((clusters.codes,), (len(clusters.categories),))
    return pd.DataFrame({"cluster": clusters.categories, "n_cells": sizes, "label": UNKNOWN})


def _rank_candidate_types(
    clusters: pd.Categorical, types: list[str], support: np.ndarray, min_support: float
) -> pd.DataFrame:
    """Tabulate the top two types of clusters × types `support`. `reason` is empty if the first is accepted."""
    # The added zero column provides a runner-up when there is only one type.
    support, names = np.column_stack([support, np.zeros(len(support))]), np.array([*types, ""], object)
    best, second = find_top_two_columns(support)
    best_support, second_support = (support[np.arange(len(best)), type_indices] for type_indices in (best, second))
    reason = np.select(
        [best_support < min_support, best_support < _MIN_SUPPORT_RATIO * second_support],
        ["no name has enough support", "two names are close"],
        "",
    )
    columns = {
        "best": names[best],
        "support": best_support,
        "runner_up": np.where(second_support > 0, names[second], ""),
        "runner_up_support": second_support,
    }
    return _build_cluster_table(clusters).assign(**columns, reason=reason.astype(object))


def _assign_labels(table: pd.DataFrame) -> pd.DataFrame:
    reason = table.pop("reason")
    return table.assign(label=table["best"].where(reason == "", UNKNOWN), reason=reason)
