"""A study's labels beside those of its reference: how their terms are related, and whether the cells map that way."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from cellplasticity.cell_ontology.terms import Term
from cellplasticity.cell_ontology.words import is_identifier_label, list_content_words
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import MAIN_LAYER, UNKNOWN
from cellplasticity.curation.terms import LabelTerms
from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.messages import AnalysisRef
from cellplasticity.plasticity.annotation import Annotation

_COLUMNS = ("label", "term", "n_cells", "relation", "reference_types", "agreement", "top_call", "top_call_fraction")
UNDETERMINED = "undetermined"


def compare_studies(query_terms: LabelTerms, layer: Layer, reference: Workspace | None = None) -> pd.DataFrame:
    """Return a row for each label of `query_terms`, given the annotate `layer` that mapped its cells to a reference.

    `agreement` is the fraction of the label's cells that were called one of its `reference_types` or, if it is new,
    unknown. It `is_supported` if most were. `reference` is found if it is one of the dataset's resources.
    """
    if layer.require_annotator(MAIN_LAYER).info["source"] != "reference":
        raise InputError(
            t"The layer {layer.name!r} has no reference. Run {AnalysisRef(MAIN_LAYER)} with the other study as one."
        )
    reference_terms, calls, rows = _read_reference_terms(query_terms, layer, reference), layer.column("pred"), []
    type_terms = {name: reference_terms.get(name) for name in Annotation(layer).types}
    for label in query_terms.types:
        term, label_calls = query_terms.terms.get(label), calls[query_terms.labels == label]
        relation, related_types = _find_relation(query_terms, label, type_terms)
        agreement = None if relation == UNDETERMINED else label_calls.isin(related_types or [UNKNOWN]).mean()
        fractions = label_calls.value_counts() / len(label_calls)
        terms = (label, str(term or ""), len(label_calls), relation, "; ".join(related_types))
        rows.append((*terms, agreement, fractions.idxmax(), fractions.max()))
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"agreement": float})
    return table.assign(is_supported=table["agreement"] > 0.5)


def _read_reference_terms(query_terms: LabelTerms, layer: Layer, reference: Workspace | None) -> dict[str, Term]:
    """Return the terms of the reference's types: its own, or else those confirmed for this dataset's calls."""
    workspace, ontology_path = query_terms.workspace, query_terms.ontology_path
    path = workspace.resources.find_recorded_reference(layer.parameters["reference"] or "")
    if reference is None and path and path.suffix.lower() == ".h5ad":
        reference = Workspace.open(path, Manifest())
    calls = replace(query_terms, labels=pd.Categorical(layer.column("pred")), label_key=layer.columns["pred"])
    confirmed_terms = {name: term for name, term in calls.terms.items() if name in calls.confirmed_ids}
    if reference is None:
        return confirmed_terms
    terms = LabelTerms.from_column(reference, layer.parameters["label_key"], ontology_path=ontology_path).terms
    return confirmed_terms | terms


def _find_relation(query_terms: LabelTerms, label: str, type_terms: Mapping[str, Term | None]) -> tuple[str, list[str]]:
    """Return how `label` relates to the reference's types, and the types that its cells should then be called.

    Where either side has no term, only an equal name relates them.
    """
    term, words = query_terms.terms.get(label), list_content_words(label)
    namesakes = [name for name in type_terms if list_content_words(name) == words and not is_identifier_label(name)]
    if namesakes and not (term and all(map(type_terms.get, namesakes))):
        return "same", namesakes
    if term is None:
        return UNDETERMINED, []
    is_within = query_terms.ontology.is_within
    if narrower_types := [name for name, other in type_terms.items() if other and is_within(other, term)]:
        return "same" if term in type_terms.values() else "broader", narrower_types
    if broader_types := [name for name, other in type_terms.items() if other and is_within(term, other)]:
        return "narrower", broader_types
    return "new" if all(type_terms.values()) else UNDETERMINED, []
