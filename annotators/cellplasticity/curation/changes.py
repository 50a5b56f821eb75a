"""Comparison of two annotate layers, such as a baseline and its refit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.curated_labels import count_label_changes
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import HYBRID, UNKNOWN
from cellplasticity.plasticity.annotation import Annotation

# Retraining changes borderline calls even with the same labels. Calls this confident in both layers are not borderline.
MIN_CONFIDENCE = 0.75
_PAIR_COLUMNS = ["type_a", "type_b", "condition"]


@dataclass(frozen=True)
class LayerChanges:
    summary: pd.DataFrame  # measure, before, after
    calls: pd.DataFrame  # before, after, n_cells, n_confident
    phc: pd.DataFrame  # type_a, type_b, condition, before, after, difference


def compare_layers(before: Layer, after: Layer) -> LayerChanges:
    """Return the differences in totals, per-cell calls and Phc between two annotate layers."""
    summary = pd.DataFrame({"before": _summarise_layer(before), "after": _summarise_layer(after)})
    phc = _get_phc_table(before, "before").merge(_get_phc_table(after, "after"), how="outer", on=_PAIR_COLUMNS)
    phc["difference"] = phc["after"] - phc["before"]
    confidence = np.minimum(before.column("confidence").to_numpy(), after.column("confidence").to_numpy())
    old_calls, new_calls = before.column("pred").array, after.column("pred").array
    is_confident = (confidence >= MIN_CONFIDENCE) & (old_calls != UNKNOWN) & (new_calls != UNKNOWN)
    confident_changes = count_label_changes(old_calls[is_confident], new_calls[is_confident])
    calls = (
        count_label_changes(old_calls, new_calls)
        .merge(confident_changes.rename(columns={"n_cells": "n_confident"}), how="left")
        .fillna({"n_confident": 0})
        .astype({"n_confident": int})
    )
    return LayerChanges(
        summary.reset_index(names="measure"),
        calls.sort_values("n_confident", ascending=False, kind="stable", ignore_index=True),
        phc.sort_values("difference", key=abs, ascending=False, kind="stable", ignore_index=True),
    )


def _summarise_layer(layer: Layer) -> dict[str, int]:
    return {
        "types": len(Annotation(layer).types),
        "hybrid cells": int((layer.column("hybrid") == HYBRID).sum()),
        "unknown cells": int((layer.column("pred") == UNKNOWN).sum()),
    }


def _get_phc_table(layer: Layer, value_column: str) -> pd.DataFrame:
    """Return Phc as `value_column`, with each pair sorted: Phc is symmetric, and a refit may reverse a pair."""
    table = layer.table("phc").astype(dict.fromkeys(_PAIR_COLUMNS, str))
    pairs = table[["type_a", "type_b"]]
    table = table.assign(type_a=pairs.min(axis=1), type_b=pairs.max(axis=1))
    return table[[*_PAIR_COLUMNS, "phc"]].rename(columns={"phc": value_column})
