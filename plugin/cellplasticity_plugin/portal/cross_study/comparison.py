"""The comparison of one pair of types across studies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from cellplasticity.errors import InputError, format_names
from cellplasticity_plugin.portal.cross_study.matching import TypeQuery, list_known_types, match_pair
from cellplasticity_plugin.portal.cross_study.pooling import (
    MEASURE_TITLES,
    build_study_table,
    list_cautions,
    list_contrasts,
    summarise_studies,
)
from cellplasticity_plugin.portal.cross_study.raw_phc import group_raw_phc
from cellplasticity_plugin.portal.cross_study.studies import Study
from cellplasticity_server.serialization import to_records

METHODS = (
    "Each difference is the study's own, condition minus control, with its 95% interval. Differences are pooled with "
    "random effects, using Paule and Mandel's between-study variance and the modified Hartung-Knapp interval."
)


@dataclass(frozen=True)
class PairComparison:
    pair: list[TypeQuery]
    measure: str
    table: pd.DataFrame
    summaries: list[dict[str, Any]]
    # The titles of the contrasts that may be chosen, by dataset.
    contrasts: dict[str, list[str]]
    # Why a dataset is not in `table`, or in none of `raw_phc`.
    omitted: dict[str, str]
    raw_phc: list[dict[str, Any]]
    raw_phc_omitted: dict[str, str]

    @classmethod
    def from_studies(
        cls, studies: Sequence[Study], type_names: Sequence[str], measure: str, choices: Mapping[str, str]
    ) -> Self:
        """Compare the two `type_names`. `choices` overrides the default contrast, by dataset."""
        if not all(type_names):
            raise InputError("Name two cell types, as type_a and type_b. Each is a label, a term's name or its id.")
        if measure not in MEASURE_TITLES:
            raise InputError(f"There is no measure {measure!r:.40}. The measures are {format_names(MEASURE_TITLES)}.")
        pair = [TypeQuery.from_text(name, list_known_types(studies)) for name in type_names]
        matches, omitted = match_pair(studies, pair)
        contrasts = list_contrasts(matches)
        if unknown_names := choices.keys() - contrasts.keys():
            raise InputError(f"No dataset named {format_names(sorted(unknown_names))} compares this pair.")
        omitted |= {
            match.study.name: "It has no comparison of two conditions for this pair."
            for match in matches
            if match.study.name not in contrasts
        }
        table = build_study_table(contrasts, choices, measure)
        titles = {name: [contrast.title for contrast in options] for name, options in contrasts.items()}
        return cls(pair, measure, table, summarise_studies(table), titles, omitted, *group_raw_phc(matches))

    @property
    def title(self) -> str:
        return " ↔ ".join(query.title for query in self.pair)

    def describe(self) -> dict[str, Any]:
        """Return the comparison as JSON values."""
        return {
            "pair": [{"name": query.title, "term_id": query.term_id} for query in self.pair],
            "measure": self.measure,
            "studies": [row | {"contrasts": self.contrasts[row["dataset"]]} for row in to_records(self.table)],
            "summaries": self.summaries,
            "cautions": list_cautions(self.table),
            "methods": METHODS,
            "omitted": self.omitted,
            "raw_phc": self.raw_phc,
            "raw_phc_omitted": self.raw_phc_omitted,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each study, summary and raw Phc, which the column `row` tells apart."""
        raw_rows = [
            {"row": f"raw Phc, group {number}", "reference": group["reference"]} | row
            for number, group in enumerate(self.raw_phc, 1)
            for row in group["rows"]
        ]
        study_rows = [{"row": "study", "measure": self.measure} | row for row in to_records(self.table)]
        summary_rows = [{"row": "summary", "measure": self.measure} | summary for summary in self.summaries]
        return pd.DataFrame([*study_rows, *summary_rows, *raw_rows])
