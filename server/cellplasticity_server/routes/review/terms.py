"""Routes for Cell Ontology terms: suggesting, searching and confirming them, and comparing two studies by them."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from flask import Blueprint
from flask.typing import ResponseReturnValue
from pydantic import Field

from cellplasticity.cell_ontology.ranking import get_ranker
from cellplasticity.cell_ontology.terms import Ontology, Term, load_ontology
from cellplasticity.cell_ontology.validation import search_terms
from cellplasticity.curation.study_comparison import compare_studies
from cellplasticity.curation.terms import LabelTerms, find_ontology_path
from cellplasticity.errors import InputError
from cellplasticity.export.cap import EvidenceField, resolve_evidence
from cellplasticity_server.access import get_current_user, require_writable
from cellplasticity_server.routes.review.context import (
    MergeQuery,
    get_current_curator,
    read_curated_labels,
    require_current_curator,
)
from cellplasticity_server.serialization import RequestModel, parse_request, to_records
from cellplasticity_server.service import get_current_service

blueprint = Blueprint("terms", __name__)

# Ranking takes about 30 ms for each label, so the list has suggestions for only this many that lack a term.
_MAX_SUGGESTED_LABELS = 100
_N_SEARCH_RESULTS = 8
_Text = Annotated[str, Field(max_length=2000)]
_Tissue = Annotated[str | None, Field(max_length=200, description="The organ or tissue, which favours its terms.")]


class LabelSetQuery(RequestModel):
    column: str = Field("curated", description="This curator's editable column, which overrides the original labels.")
    layer: str | None = Field(None, description="The annotate layer whose labels are the original ones.")
    label_key: str | None = Field(None, description="A column of the dataset or of a layer, to use in place of those.")


class TermListQuery(LabelSetQuery):
    tissue: _Tissue = None


class TermsRequest(LabelSetQuery):
    terms: dict[str, _Text | None] = Field({}, description="Each label's term, by id or name. null withdraws it.")
    evidence: dict[str, dict[EvidenceField, _Text]] = Field({}, description="Each label's text fields for CAP.")


class SearchQuery(RequestModel):
    search: str = Field(max_length=200, description="Words, an abbreviation or an id.")
    tissue: _Tissue = None


def _read_label_terms(query: LabelSetQuery) -> LabelTerms:
    """Return the terms of the current curator's labels. A reader sees all curators' merged labels and terms."""
    workspace, curator = get_current_service().workspace, get_current_curator()
    curators = [curator] if curator else None
    if query.label_key:
        return LabelTerms.from_column(workspace, query.label_key, curators=curators)
    merge_query = MergeQuery(column=query.column, layer=query.layer, curators=curators, resolve="original")
    return replace(read_curated_labels(merge_query), rule="refuse").to_terms(workspace)


def _describe_term(ontology: Ontology, term: Term | None) -> dict[str, Any] | None:
    if term is None:
        return None
    parents = [{"id": parent.id, "name": parent.name} for parent in ontology.list_parents(term)]
    return {"id": term.id, "name": term.name, "definition": term.definition, "parents": parents}


@blueprint.get("/terms")
@parse_request(TermListQuery)
def list_terms(query: TermListQuery) -> ResponseReturnValue:
    """List each label's term and its origin, or else a suggestion, with the terms that other curators confirmed."""
    terms, curator = _read_label_terms(query), get_current_curator()
    ontology, workspace, label_sizes = terms.ontology, terms.workspace, terms.labels.value_counts()
    labels_without_term = [label for label in terms.types if label not in terms.terms][:_MAX_SUGGESTED_LABELS]
    rankings = get_ranker(ontology).rank_label_set(labels_without_term, 1, query.tissue, workspace.data.species)
    # Offering a label's term for the reference's type of the same cells would make the comparison circular.
    earlier_ids = {} if query.label_key else terms.find_earlier_ids(curator or "")
    all_records = {}
    # Another curator's damaged file must not block this one.
    with suppress(InputError):
        all_records = LabelTerms.from_labels(workspace, terms.labels, terms.label_key).records

    def describe_label(label: str) -> dict[str, Any]:
        suggestion = next((ranked.term for ranked in rankings.get(label, ())), None)
        earlier_label, earlier_id = earlier_ids.get(label, ("", ""))
        earlier_term = None if label in terms.term_ids else _describe_term(ontology, ontology.terms.get(earlier_id))
        other_ids = {name: records[label].term_id for name, records in all_records.items() if label in records}
        return {
            "label": label,
            "n_cells": int(label_sizes[label]),
            "term": _describe_term(ontology, terms.terms.get(label)),
            "is_confirmed": label in terms.confirmed_ids,
            "problem": terms.problems.get(label),
            "suggestion": _describe_term(ontology, suggestion),
            "earlier": earlier_term and {"label": earlier_label, "term": earlier_term},
            "others": {
                name: _describe_term(ontology, ontology.terms[term_id])
                for name, term_id in other_ids.items()
                if name != curator and term_id in ontology.terms
            },
            "evidence": terms.get_evidence(label),
        }

    return {"release": ontology.release, "labels": list(map(describe_label, terms.types))}


@blueprint.post("/terms")
@require_writable
@parse_request(TermsRequest)
def confirm_terms(body: TermsRequest) -> ResponseReturnValue:
    """Save this curator's terms and evidence. An unknown, obsolete or mismatched term is refused."""
    curator, terms = require_current_curator(), _read_label_terms(body)
    evidence = {label: resolve_evidence(terms.workspace.data, label, texts) for label, texts in body.evidence.items()}
    terms.save_records(curator, body.terms, evidence, get_current_user().name)
    return {"saved": True}


@blueprint.get("/ontology")
@parse_request(SearchQuery)
def search_ontology(query: SearchQuery) -> ResponseReturnValue:
    """Search the Cell Ontology, and list terms with their definitions and parents, best first."""
    workspace = get_current_service().workspace
    ontology = load_ontology(find_ontology_path(workspace))
    matches = search_terms(ontology, query.search, _N_SEARCH_RESULTS, query.tissue, workspace.data.species)
    return [_describe_term(ontology, term) for term in matches]


@blueprint.get("/comparison")
@parse_request(LabelSetQuery)
def compare_with_reference(query: LabelSetQuery) -> ResponseReturnValue:
    """List each label as the same as, broader or narrower than the reference's types, or new."""
    service = get_current_service()
    layer = service.get_layer(query.layer or service.require_baseline())
    return to_records(compare_studies(_read_label_terms(query), layer))
