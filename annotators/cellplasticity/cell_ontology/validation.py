"""Lookup and validation of a label's term. Unknown, obsolete and mismatched terms are refused."""

import re
from collections import defaultdict
from functools import lru_cache

from cellplasticity.cell_ontology.ranking import get_ranker
from cellplasticity.cell_ontology.terms import Ontology, Term
from cellplasticity.cell_ontology.words import is_identifier_label, list_content_words, split_words
from cellplasticity.errors import InputError, format_names

_TERM_ID = re.compile(r"(?i)(?:https?://\S+/)?CL[:_](\d+)")
# A term that is broader or narrower than one of this many suggestions for a label is a possible reading of it.
_N_PLAUSIBLE_TERMS = 5
# These describe a stage of any lineage, and the ontology places only some such cells below their terms.
_STAGE_WORDS = {"precursor", "progenitor", "stem"}


def parse_term_id(text: str) -> str | None:
    """Return the id in "CL:0000236", "CL_0000236" or the term's URL, or None if `text` is none of them."""
    return f"CL:{match[1]}" if (match := _TERM_ID.fullmatch(text.strip())) else None


def resolve_term(ontology: Ontology, label: str, reference: str, name: str = "") -> Term:
    """Return the term that `reference`, an id or a term's name, gives to `label`. `name` is its stated name, if any.

    Raise InputError if the term is unknown or obsolete, has another name, or contradicts the wording of `label`.
    """
    term = _find_term(ontology, label, reference)
    if term.is_obsolete:
        replacements = [str(ontology.terms.get(term_id, term_id)) for term_id in term.replacement_ids]
        advice = f"The ontology suggests {format_names(replacements)}." if replacements else "Choose another."
        raise InputError(f"The term of {label!r}, {term}, is obsolete. {advice}")
    if name and term not in _list_named_terms(ontology, name):
        raise InputError(f"The term of {label!r} is given as {name!r} with the id {term.id}, which is {term.name!r}.")
    if named_term := _find_contradicted_term(ontology, label, term):
        raise InputError(
            f"The label {label!r} names {named_term}, and {term} is neither broader nor narrower than that. "
            "Choose another term, or relabel the cells."
        )
    return term


def search_terms(
    ontology: Ontology, text: str, n_terms: int, tissue: str | None = None, species: str | None = None
) -> list[Term]:
    """Return the term whose id is `text`, or what replaces an obsolete one, or else the best matches of `text`."""
    if term_id := parse_term_id(text):
        term = ontology.terms.get(term_id)
        term_ids = term.replacement_ids if term and term.is_obsolete else [term_id]
        return [ontology.terms[term_id] for term_id in term_ids if term_id in ontology.terms]
    suggestions = [ranked.term for ranked in get_ranker(ontology).rank_terms(text, n_terms, tissue, species)]
    return list(dict.fromkeys(_match_primary_name(ontology, text) + suggestions))[:n_terms]


def _find_term(ontology: Ontology, label: str, reference: str) -> Term:
    if (term_id := parse_term_id(reference) or "") in ontology.terms:
        return ontology.terms[term_id]
    if matches := _match_primary_name(ontology, reference):
        return matches[0]
    release = f" (release {ontology.release})" if ontology.release else ""
    raise InputError(
        f"The term of {label!r}, {reference!r:.80}, is not in the Cell Ontology{release}. "
        "Give an id like CL:0000236, or a term's exact name."
    )


def _match_primary_name(ontology: Ontology, text: str) -> list[Term]:
    return [term for term in ontology.live_terms if term.name.casefold() == text.strip().casefold()]


def _find_contradicted_term(ontology: Ontology, label: str, term: Term) -> Term | None:
    """Return a term that `label` names, if `term` is unrelated to it and is no other reading of `label`."""
    if is_identifier_label(label):
        return None
    named_terms = _list_named_terms(ontology, label) or _list_head_terms(ontology, label)
    if not named_terms or any(_are_related(ontology, term, other) for other in named_terms):
        return None
    suggestions = [ranked.term for ranked in get_ranker(ontology).rank_terms(label, len(ontology.terms))]
    is_related = any(_are_related(ontology, term, other) for other in suggestions[:_N_PLAUSIBLE_TERMS])
    return None if is_related or term in suggestions else named_terms[0]


def _are_related(ontology: Ontology, term: Term, other: Term) -> bool:
    return ontology.is_within(term, other) or ontology.is_within(other, term)


def _list_named_terms(ontology: Ontology, text: str) -> list[Term]:
    """Return the live terms that have `text` as their name or an exact synonym, ignoring case and plurals."""
    return _index_names(ontology).get(tuple(list_content_words(text)), [])


def _list_head_terms(ontology: Ontology, label: str) -> list[Term]:
    """Return the terms whose name ends `label`, longest first, as "B cell" ends "naive B cells".

    Synonyms do not count, since many are ambiguous abbreviations. Nor does a letter without "cell", as in "alpha B".
    """
    words, has_cell_suffix = list_content_words(label), "cell" in split_words(label)[-1:]
    return [
        term
        for suffix in (words[start:] for start in range(1, len(words)))
        if suffix[-1] not in _STAGE_WORDS and (has_cell_suffix or not is_identifier_label(" ".join(suffix)))
        for term in _index_names(ontology).get(tuple(suffix), [])
        if list_content_words(term.name) == suffix
    ]


@lru_cache(maxsize=1)
def _index_names(ontology: Ontology) -> dict[tuple[str, ...], list[Term]]:
    terms_by_words = defaultdict(list)
    for term in ontology.live_terms:
        for name in (term.name, *term.exact_synonyms):
            terms_by_words[tuple(list_content_words(name))].append(term)
    return terms_by_words
