"""Groups of datasets whose raw Phc may stand side by side. Phc changes with the model and with depth."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cellplasticity.engine.collection import DATASET_SUFFIX
from cellplasticity.plasticity.phc import is_headline_candidate
from cellplasticity.storage.hashing import hash_values, strip_content_hash
from cellplasticity_plugin.portal.cross_study.matching import PairMatch
from cellplasticity_plugin.portal.cross_study.studies import StudyAnnotation

# The largest ratio within a group, of each type's median counts and of the coverage of the model's genes.
MAX_DEPTH_RATIO = 1.2
# The parameters of annotate that change the model, or which cells count as hybrids.
_SCORING_PARAMETERS = (
    *("classifier", "gene_sets", "seed", "n_folds", "in_sample", "adapt", "doublets", "spillover"),
    *("hybrid_low", "hybrid_high", "transition", "bias_scaling", "abundances"),
)
_PHC_COLUMNS = ("condition", "n_cells", "n_hybrid", "phc", "ci_low", "ci_high")


@dataclass
class _Group:
    scoring_key: str
    reference: str
    rows: list[dict[str, Any]] = field(default_factory=list)

    def has_depth_of(self, row: dict[str, Any]) -> bool:
        values = np.array([[other["depth_a"], other["depth_b"], other["gene_coverage"]] for other in (*self.rows, row)])
        return bool((values.max(axis=0) <= MAX_DEPTH_RATIO * values.min(axis=0)).all())


def _hash_scoring(annotation: StudyAnnotation) -> str:
    """Identify a reference by its content, whatever its name, together with the settings that it was applied with."""
    parameters = annotation.entry.parameters
    name = strip_content_hash(parameters["reference"])
    # With a saved model, `label_key` is a column of the query.
    label_key = parameters["label_key"] if name.endswith(DATASET_SUFFIX) else None
    settings = [parameters.get(key) for key in _SCORING_PARAMETERS]
    return hash_values(parameters["reference"].removeprefix(name), label_key, annotation.level, settings)


def _list_rows(match: PairMatch) -> list[dict[str, Any]]:
    """Return the pair's Phc and depths in each condition that has both types."""
    annotation, depths = match.annotation, match.annotation.depths
    assert depths is not None
    rows = []
    for row in match.select_rows(annotation.phc[is_headline_candidate(annotation.phc)]).to_dict("records"):
        depth_a, depth_b = (depths.get((row["condition"], side.label)) for side in (match.first, match.second))
        if depth_a and depth_b and row["n_cells"]:
            measures = {"depth_a": depth_a, "depth_b": depth_b, "gene_coverage": annotation.gene_coverage}
            rows.append(match.describe() | {column: row[column] for column in _PHC_COLUMNS} | measures)
    return rows


def group_raw_phc(matches: Sequence[PairMatch]) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Return the groups that have several datasets, and for each dataset in none, the reason."""
    reasons = dict.fromkeys((match.study.name for match in matches), "It has no outside reference.")
    candidates = []
    for match in matches:
        if (reference := match.annotation.entry.parameters.get("reference")) is None:
            continue
        if match.annotation.depths is None:
            reasons[match.study.name] = "Its values are not counts, so its depth is unknown."
            continue
        reasons[match.study.name] = "The model cannot measure this pair in it."
        candidates += [(_hash_scoring(match.annotation), reference, row) for row in _list_rows(match)]
    groups: list[_Group] = []
    for key, reference, row in sorted(candidates, key=lambda candidate: candidate[2]["depth_a"]):
        group = next((group for group in groups if group.scoring_key == key and group.has_depth_of(row)), None)
        if group is None:
            groups.append(group := _Group(key, strip_content_hash(reference)))
        group.rows.append(row)
        reasons[row["dataset"]] = "No other dataset has its reference and settings."
        if any(other_key == key and other["dataset"] != row["dataset"] for other_key, _, other in candidates):
            reasons[row["dataset"]] = (
                f"No other dataset under its reference has its depth ({row['depth_a']:,.0f} and "
                f"{row['depth_b']:,.0f} counts per cell) and its share of the model's genes."
            )
    groups = [group for group in groups if len({row["dataset"] for row in group.rows}) > 1]
    grouped_names = {row["dataset"] for group in groups for row in group.rows}
    return (
        [
            {"reference": group.reference, "rows": sorted(group.rows, key=lambda row: (row["dataset"], row["layer"]))}
            for group in groups
        ],
        {name: reason for name, reason in reasons.items() if name not in grouped_names},
    )
