"""Each study's own comparison of a pair, and their random-effects summary."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.errors import InputError, format_names
from cellplasticity.numerics.meta_analysis import pool_effects
from cellplasticity.plasticity.verdicts import Verdict
from cellplasticity_plugin.portal.cross_study.cell_overlap import find_overlaps
from cellplasticity_plugin.portal.cross_study.matching import PairMatch

# The title of each measure, and the prefix of its columns in a layer's comparison.
MEASURE_TITLES = {"phc": "Phc", "ambiguity": "ambiguity", "mixed": "mixed share"}
_COLUMN_PREFIXES = {"phc": "", "ambiguity": "ambiguity_", "mixed": "mixed_"}
# The choice that leaves a study out.
NO_CONTRAST = "none"
# Under any other verdict, the study itself does not trust its difference.
_POOLED_VERDICTS = (Verdict.MORE_PLASTIC, Verdict.LESS_PLASTIC, Verdict.NO_CHANGE_SHOWN)
_OPPOSITE_VERDICTS: dict[str, str] = {
    Verdict.MORE_PLASTIC: Verdict.LESS_PLASTIC,
    Verdict.LESS_PLASTIC: Verdict.MORE_PLASTIC,
}
COLUMNS = (
    *("dataset", "layer", "level", "type_a", "type_b", "matched_by", "contrast", "condition", "control", "reversed"),
    *("difference", "ci_low", "ci_high", "verdict", "n_cells", "replicated", "weight", "left_out"),
)


@dataclass(frozen=True, eq=False)
class Contrast:
    """One `row` of a layer's comparison. If `is_reversed`, its condition and control are exchanged."""

    match: PairMatch
    row: Mapping[Any, Any]
    is_reversed: bool = False

    @property
    def sides(self) -> tuple[str, str]:
        condition, control = str(self.row["condition"]), str(self.row["control"])
        return (control, condition) if self.is_reversed else (condition, control)

    @property
    def key(self) -> tuple[str, ...]:
        """Identifies the contrast across studies. Punctuation is retained, since "+/+" differs from "-/-"."""
        return tuple(side.casefold() for side in self.sides)

    @property
    def title(self) -> str:
        """Identifies the contrast within its study."""
        layer, level = self.match.annotation.entry.name, self.match.annotation.level
        origin = ", ".join(filter(None, [None if layer == MAIN_LAYER else layer, level]))
        return " vs ".join(self.sides) + (f" ({origin})" if origin else "")

    def describe(self, measure: str) -> dict[str, Any]:
        """Return the values of `COLUMNS`, except the weight. `left_out` is the reason not to pool it, or ""."""
        row, verdict = self.row, self.row["verdict"]
        names = [_COLUMN_PREFIXES[measure] + name for name in ("difference", "ci_low", "ci_high")]
        difference, low, high = (row.get(name, np.nan) for name in names)
        if self.is_reversed:
            difference, low, high, verdict = -difference, -high, -low, _OPPOSITE_VERDICTS.get(verdict, verdict)
        left_out = "" if high > low else f"It has no interval for {MEASURE_TITLES[measure]}."
        if verdict not in _POOLED_VERDICTS:
            left_out = row["caution"] or verdict
        return self.match.describe() | {
            "contrast": self.title,
            "condition": self.sides[0],
            "control": self.sides[1],
            "reversed": self.is_reversed,
            "difference": difference,
            "ci_low": low,
            "ci_high": high,
            "verdict": str(verdict),
            "n_cells": row["n_condition"] + row["n_control"],
            "replicated": row["unit"] == "sample",
            "left_out": left_out,
        }


def list_contrasts(matches: Sequence[PairMatch]) -> dict[str, list[Contrast]]:
    """Return each study's contrasts in both directions, by its name, with its default first.

    The default is the contrast that most studies share, in the direction that most give it. No result affects it.
    """
    contrasts_by_study: dict[str, list[Contrast]] = {}
    for match in matches:
        for row in match.select_rows(match.annotation.contrasts).to_dict("records"):
            contrasts_by_study.setdefault(match.study.name, []).append(Contrast(match, row))
    study_counts = Counter(
        key
        for contrasts in contrasts_by_study.values()
        for key in dict.fromkeys(contrast.key for contrast in contrasts)
    )
    # Of two equally common directions, the first study's is preferred.
    ranks = {key: rank for rank, (key, _) in enumerate(study_counts.most_common())}

    def iter_directions(contrasts: list[Contrast]) -> Iterator[Contrast]:
        for contrast in sorted(contrasts, key=lambda item: -study_counts[item.key] - study_counts[item.key[::-1]]):
            directions = (contrast, replace(contrast, is_reversed=True))
            yield from sorted(directions, key=lambda direction: ranks.get(direction.key, len(ranks)))

    return {name: list(iter_directions(contrasts)) for name, contrasts in contrasts_by_study.items()}


def build_study_table(
    contrasts_by_study: Mapping[str, list[Contrast]], choices: Mapping[str, str], measure: str
) -> pd.DataFrame:
    """Return one row of `COLUMNS` for each study. `choices` has a contrast's title or `NO_CONTRAST`, by study."""
    contrasts = [_choose_contrast(options, choices.get(name)) for name, options in contrasts_by_study.items()]
    table = pd.DataFrame([contrast.describe(measure) for contrast in contrasts], columns=list(COLUMNS))
    table.loc[table["dataset"].map(choices) == NO_CONTRAST, "left_out"] = "You left it out."
    # Of studies that share cells, the replicated and then the largest one counts.
    overlaps = find_overlaps([contrast.match.study.cell_hashes for contrast in contrasts])
    pooled_rows: list[int] = []
    for row in table[table["left_out"] == ""].sort_values(["replicated", "n_cells"], ascending=False).index:
        if originals := [table["dataset"][other] for other in pooled_rows if overlaps[row, other]]:
            table.loc[row, "left_out"] = f"It shares cells with {format_names(originals)}, and cells count once."
        else:
            pooled_rows.append(row)
    if len(pooled_rows) > 1:
        table.loc[pooled_rows, "weight"] = pool_effects(*_get_effects(table.loc[pooled_rows])).weights
    return table


def _choose_contrast(options: list[Contrast], title: str | None) -> Contrast:
    if contrast := next((option for option in options if title in (None, NO_CONTRAST, option.title)), None):
        return contrast
    titles = format_names(option.title for option in options)
    raise InputError(f"{options[0].match.study.name!r} has no contrast {title!r} for this pair. It has {titles}.")


def _get_effects(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return (differences, variances). A variance comes from the interval, which few replicates have widened."""
    standard_errors = (table["ci_high"] - table["ci_low"]).to_numpy(float) / (2 * special.ndtri(0.975))
    return table["difference"].to_numpy(float), standard_errors**2


def summarise_studies(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the summary of the pooled studies, and of the replicated ones if only some are. Each needs two."""
    pooled = table[table["left_out"] == ""]
    subsets = {"all": pooled}
    if not pooled["replicated"].all():
        subsets["replicated"] = pooled[pooled["replicated"]]
    summaries = []
    for name, subset in subsets.items():
        if len(subset) > 1:
            effect = pool_effects(*_get_effects(subset))
            interval = {"ci_low": max(effect.ci_low, -1), "ci_high": min(effect.ci_high, 1)}
            statistics = {"p_value": effect.p_value, "tau": effect.tau, "i_squared": effect.i_squared}
            summaries.append(
                {"studies": name, "n_studies": len(subset), "difference": effect.estimate} | interval | statistics
            )
    return summaries


def list_cautions(table: pd.DataFrame) -> list[str]:
    pooled = table[table["left_out"] == ""]
    contrasts = (pooled["condition"] + " vs " + pooled["control"]).drop_duplicates()
    cautions = {
        "A summary needs two studies that can be pooled.": len(pooled) < 2,
        f"The studies compare different conditions: {format_names(contrasts, 6)}. The summary means something only "
        "if these ask one question, in one direction.": contrasts.map(str.casefold).nunique() > 1,
        "A study without replicates has an interval that describes its cells alone, so it may weigh too much.": not (
            pooled["replicated"].all()
        ),
        "Two studies say little about how studies vary, so the summary's interval is wide.": len(pooled) == 2,
    }
    return [caution for caution, applies in cautions.items() if applies]
