"""Run `ontology`: rank the Cell Ontology's terms for each label, and group the labels by their confirmed terms."""

import pandas as pd

from cellplasticity.analyses._common.file_terms import read_file_term_ids
from cellplasticity.analyses.cell_typing.ontology import OntologyInfo, OntologyParameters
from cellplasticity.cell_ontology.levels import build_levels
from cellplasticity.cell_ontology.ranking import get_ranker
from cellplasticity.cell_ontology.terms import Ontology, Term, load_ontology
from cellplasticity.cell_ontology.validation import resolve_term
from cellplasticity.contract import Context, Notes, Result
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.labels import remove_non_type_labels
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef

_MAX_LABELS = 5000
_TABLE_COLUMNS = ["label", "rank", "term_id", "term_name", "score", "parents", "definition"]


def validate_request(data: Dataset, parameters: OntologyParameters) -> None:
    key, labels = _list_labels(data, parameters)
    if not any(character.isalpha() for label in labels for character in label):
        raise InputError(
            t"The column {key!r} names no cell type. Name the clusters first, or set {ParameterRef('label_key')}."
        )
    if len(labels) > _MAX_LABELS:
        raise InputError(f"The column {key!r} has {len(labels):,} labels, and the limit is {_MAX_LABELS:,}.")
    if unknown_labels := [label for label in parameters.terms or () if label not in labels]:
        raise InputError(f"The column {key!r} has no type {format_names(unknown_labels)}, only {format_names(labels)}.")


def run_ontology(data: Dataset, parameters: OntologyParameters, context: Context) -> Result[OntologyInfo]:
    context.progress(0.05, "Reading the ontology")
    ontology, (key, labels) = load_ontology(parameters.source), _list_labels(data, parameters)
    context.progress(0.5, "Matching labels")
    rankings = get_ranker(ontology).rank_label_set(labels, parameters.n_terms, parameters.tissue, data.species)
    rows, unmatched_labels, notes = [], [label for label in labels if not rankings[label]], Notes()
    for label, ranking in rankings.items():
        for rank, (term, score) in enumerate(ranking, 1):
            parents = "; ".join(parent.name for parent in ontology.list_parents(term))
            rows.append((label, rank, term.id, term.name, score, parents, term.definition))
    notes.add_caution("suggestions", "These terms were matched by wording alone. Read each definition before using it.")
    if unmatched_labels:
        notes.add_caution("no_term", f"No term resembles these labels: {format_names(unmatched_labels)}.")
    tables = {"terms": pd.DataFrame(rows, columns=_TABLE_COLUMNS).astype({"rank": int, "score": float})}
    confirmed_terms = _resolve_confirmed_terms(ontology, read_file_term_ids(data, key), parameters, notes)
    levels = {
        f"level_{number}": {label: groups.get(label, label) for label in labels}
        for number, groups in enumerate(build_levels(ontology, confirmed_terms), 1)
    }
    if levels:
        tables["levels"] = pd.DataFrame(levels).reset_index(names="label")
    cell_labels = pd.Series(data.get_labels(key), dtype=object)
    return Result(
        obs={name: pd.Categorical(cell_labels.map(groups)) for name, groups in levels.items()},
        tables=tables,
        info={"label_key": key, "release": ontology.release, "unmatched_labels": unmatched_labels},
        notes=notes,
    )


def _resolve_confirmed_terms(
    ontology: Ontology, file_ids: dict[str, str], parameters: OntologyParameters, notes: Notes
) -> dict[str, Term]:
    """Return `parameters.terms`, which must be valid, over the valid ones of `file_ids`. The others become a note."""
    terms, problems = (
        {label: resolve_term(ontology, label, text) for label, text in (parameters.terms or {}).items()},
        [],
    )
    for label in file_ids.keys() - terms.keys():
        try:
            terms[label] = resolve_term(ontology, label, file_ids[label])
        except InputError as error:
            problems.append(str(error))
    if problems:
        notes.add_caution("invalid_terms", " ".join(["Some of the file's own ids were not used.", *sorted(problems)]))
    return terms


def _list_labels(data: Dataset, parameters: OntologyParameters) -> tuple[str, list[str]]:
    """Return the label column, and those of its labels that name a type."""
    key = str(data.get_column(parameters.label_key or data.find_label_key()).name)
    return key, list(remove_non_type_labels(data.get_labels(key)).remove_unused_categories().categories)
