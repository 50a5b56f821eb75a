"""Finding one pair of cell types in each study, by Cell Ontology term or else by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from cellplasticity.cell_ontology.validation import parse_term_id
from cellplasticity.cell_ontology.words import is_identifier_label, list_content_words
from cellplasticity.errors import InputError, format_names
from cellplasticity_plugin.portal.cross_study.studies import CellType, Study, StudyAnnotation


def to_name_key(name: str) -> str:
    """Return a key that ignores case, punctuation, plurals and the word "cell", but not a marker's sign."""
    return " ".join(list_content_words(name)) or name


def _is_cluster_number(label: str) -> bool:
    """Return whether `label` means nothing outside its dataset. A single letter may be a type, as "B" is."""
    return is_identifier_label(label) and not (len(label) == 1 and label.isalpha())


@dataclass(frozen=True)
class TypeQuery:
    """The cell type that a user asked for. A type that has a term matches only by that term."""

    text: str
    term_id: str | None
    # The keys of the names under which the user or any study knows this type.
    name_keys: frozenset[str]
    title: str

    @classmethod
    def from_text(cls, text: str, known_types: Sequence[CellType]) -> Self:
        """Resolve a term id, a term's name or a label. `known_types` are those of all studies."""
        # The id may follow the term's name in parentheses, as in `format_term`.
        key, explicit_id = to_name_key(text), parse_term_id(text.rpartition("(")[2].removesuffix(")"))
        term_types = [cell_type for cell_type in known_types if cell_type.term_id]
        term_ids: set[str | None] = (
            ({explicit_id} if explicit_id else None)
            or {term_id for _, term_id, name in term_types if name and to_name_key(name) == key}
            or {term_id for label, term_id, _ in term_types if to_name_key(label) == key}
        )
        if len(term_ids) > 1:
            terms = sorted({format_term(cell_type) for cell_type in term_types if cell_type.term_id in term_ids})
            raise InputError(f"The studies give {text!r} different terms: {format_names(terms)}. Enter one of them.")
        term_id = next(iter(term_ids), None)
        synonyms = [cell_type for cell_type in term_types if cell_type.term_id == term_id]
        names = [text, *(name for synonym in synonyms for name in (synonym.label, synonym.term_name) if name)]
        title = next((format_term(synonym) for synonym in synonyms if synonym.term_name), text)
        return cls(text, term_id, frozenset(map(to_name_key, names)), title)

    def find_type(self, types: Sequence[CellType]) -> CellType:
        """Return the one match among a study's `types`, or raise InputError with the reason."""
        matches = [cell_type for cell_type in types if self.term_id and cell_type.term_id == self.term_id] or [
            cell_type for cell_type in types if not cell_type.term_id and to_name_key(cell_type.label) in self.name_keys
        ]
        matches = [cell_type for cell_type in matches if cell_type.label == self.text] or matches
        if not matches:
            raise InputError(f"It has no type {self.title!r}.")
        if len(matches) > 1:
            labels = format_names(cell_type.label for cell_type in matches)
            raise InputError(f"It has several types that are {self.title!r}: {labels}. Enter one of these labels.")
        if not matches[0].term_id and _is_cluster_number(matches[0].label):
            raise InputError(f"Its label {matches[0].label!r} names no cell type. Confirm a term for it in Review.")
        return matches[0]


@dataclass(frozen=True, eq=False)
class PairMatch:
    """The two types in one annotation of a study, in the order of the query."""

    study: Study
    annotation: StudyAnnotation
    first: CellType
    second: CellType

    def select_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the pair's rows of a layer's `table`. Its measures do not depend on the order of the two types."""
        labels = [self.first.label, self.second.label]
        return table[table["type_a"].isin(labels) & table["type_b"].isin(labels)]

    def describe(self) -> dict[str, str | None]:
        methods = dict.fromkeys("term" if cell_type.term_id else "name" for cell_type in (self.first, self.second))
        return {
            "dataset": self.study.name,
            "layer": self.annotation.entry.name,
            "level": self.annotation.level,
            "type_a": self.first.label,
            "type_b": self.second.label,
            "matched_by": " and ".join(methods),
        }


def format_term(cell_type: CellType) -> str:
    return f"{cell_type.term_name} ({cell_type.term_id})" if cell_type.term_name else str(cell_type.term_id)


def list_known_types(studies: Iterable[Study]) -> list[CellType]:
    types = (cell_type for study in studies for annotation in study.annotations for cell_type in annotation.types)
    return list(dict.fromkeys(types))


def list_type_choices(studies: Iterable[Study]) -> list[str]:
    """Return the labels and terms that a user may enter."""
    types = list_known_types(studies)
    labels = {cell_type.label for cell_type in types if not _is_cluster_number(cell_type.label)}
    return sorted(labels | {format_term(cell_type) for cell_type in types if cell_type.term_id}, key=str.casefold)


def match_pair(studies: Iterable[Study], queries: Sequence[TypeQuery]) -> tuple[list[PairMatch], dict[str, str]]:
    """Return the matches of the two `queries`, and for each study that has none, the reason."""
    matches, reasons = [], {}
    for study in studies:
        errors = []
        for annotation in study.annotations:
            try:
                first, second = (query.find_type(annotation.types) for query in queries)
                if first == second:
                    raise InputError(f"Both types are its {first.label!r}.")
                matches.append(PairMatch(study, annotation, first, second))
            except InputError as error:
                errors.append(str(error))
        if len(errors) == len(study.annotations):
            reasons[study.name] = next(iter(errors), "Its annotation is out of date.")
    return matches, reasons
