"""Ranking of ontology terms for a label, by aligning the label's words with each name and synonym.

A label's word may be written out, truncated ("Mono") or an acronym ("NK"). It may also be explained only by the term's
context: its ancestors, the tissue that it is part of, and its definition. A word counts by how rare it is.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.cell_ontology.terms import Ontology, Term
from cellplasticity.cell_ontology.words import (
    STOP_WORDS,
    TRUNCATION_SIMILARITY,
    compare_words,
    is_identifier_label,
    list_content_words,
    split_words,
)

# The weights of a term's score are a conditional logistic regression on curated labels, rounded. Recall is the fraction
# of the label that is found in the name, or also in the ancestors, or also in the definition.
_NAME_RECALL_WEIGHT, _CONTEXT_RECALL_WEIGHT, _DEFINITION_RECALL_WEIGHT = 1.5, 5.0, 4.5
# Precision is the fraction of the name that is found in the label or the tissue.
_PRECISION_WEIGHT, _TISSUE_WEIGHT, _PRIMARY_NAME_WEIGHT = 5.0, 0.6, 3.0
# The head of a name says what the cell is: "alpha" heads "pancreatic alpha cell", and not "alpha-beta T cell".
_HEAD_WEIGHT = 1.0
# The prior favours the terms that atlases use, those of the species, and general ones.
_SUBSET_WEIGHTS = {"cellxgene_subset": 1.2, "human_reference_atlas": 1.6}
_SPECIES_WEIGHT, _LOG_DESCENDANTS_WEIGHT = 2.4, 0.3
# A term is offered only if it explains this fraction of the label.
_MIN_RECALL = 0.3
_MAX_NAME_WORDS, _MAX_LABEL_WORDS, _MAX_WORD_LETTERS = 16, 24, 40
# The similarity of an acronym to each word that it stands for, by its length. Short ones often match by chance.
_ACRONYM_SIMILARITIES = {2: 0.5, 3: 0.7, 4: 0.7, 5: 0.7, 6: 0.7}
_UNKNOWN_WORD_WEIGHT = 3.0


class RankedTerm(NamedTuple):
    """`score` is the term's probability among all terms that match at all. It is not calibrated."""

    term: Term
    score: float


class _WordMatch(NamedTuple):
    """The similarity of one word to each word of each name (names × words), and to each term's other text."""

    names: np.ndarray
    contexts: np.ndarray
    definitions: np.ndarray
    weight: float


@lru_cache(maxsize=1)
def get_ranker(ontology: Ontology) -> TermRanker:
    return TermRanker(ontology)


class TermRanker:
    """An index of the words of an ontology's live terms. A *name* is a term's primary name or one of its synonyms."""

    def __init__(self, ontology: Ontology) -> None:
        self._terms = terms = ontology.live_terms
        names = [
            (index, text) for index, term in enumerate(terms) for text in dict.fromkeys([term.name, *term.synonyms])
        ]
        name_words = [split_words(text)[:_MAX_NAME_WORDS] for _, text in names]
        self._name_terms = np.array([index for index, _ in names])
        self._is_primary_name = np.diff(self._name_terms, prepend=-1) > 0
        location_words = [split_words(", ".join(term.locations)) for term in terms]
        # In a definition, "a" is the article.
        definition_words = [[word for word in split_words(term.definition) if word != "a"] for term in terms]
        vocabulary = sorted({word for words in (*name_words, *location_words, *definition_words) for word in words})
        self._word_indices = {word: index for index, word in enumerate(vocabulary)}

        # Names × `_MAX_NAME_WORDS`, padded with an index past the vocabulary.
        self._name_words = np.full((len(names), _MAX_NAME_WORDS), len(vocabulary))
        for row, words in zip(self._name_words, name_words, strict=True):
            row[: len(words)] = [self._word_indices[word] for word in words]
        self._head_positions = np.array([_find_head_position(words) for words in name_words])
        self._acronym_positions = [
            [position for position, word in enumerate(words) if word == "cell" or word not in STOP_WORDS]
            for words in name_words
        ]
        self._acronyms = [
            "".join(words[position][0] for position in positions)
            for words, positions in zip(name_words, self._acronym_positions, strict=True)
        ]

        term_indices = {term.id: index for index, term in enumerate(terms)}
        lineages = _build_indicator(({term.id, *ontology.ancestor_ids[term.id]} for term in terms), term_indices)
        names_by_term = sparse.csr_matrix((np.ones(len(names)), (self._name_terms, np.arange(len(names)))))
        term_words = names_by_term @ _build_indicator(name_words, self._word_indices)
        self._contexts = (lineages @ (term_words + _build_indicator(location_words, self._word_indices))).sign().tocsc()
        self._definitions = _build_indicator(definition_words, self._word_indices).sign().tocsc()
        rarities = np.log1p(len(terms) / (term_words.getnnz(axis=0) + 3))
        self._word_weights = np.append(np.where([word in STOP_WORDS for word in vocabulary], 0, rarities), 0)
        self._priors = _LOG_DESCENDANTS_WEIGHT * np.log(lineages.getnnz(axis=0))
        self._priors += [sum(_SUBSET_WEIGHTS.get(subset, 0) for subset in sorted(term.subsets)) for term in terms]
        self._match_word = lru_cache(maxsize=64)(self._compute_word_match)

    def rank_label_set(
        self, labels: Sequence[str], n_terms: int, tissue: str | None = None, species: str | None = None
    ) -> dict[str, list[RankedTerm]]:
        """Return `rank_terms` of each of a column's `labels`. Among only "A", "B" and "C", "B" is no B cell."""
        rankings = {label: self.rank_terms(label, n_terms, tissue, species) for label in labels}
        is_enumeration = all(map(is_identifier_label, labels)) and not all(rankings.values())
        return {label: [] for label in labels} if is_enumeration else rankings

    def rank_terms(
        self, label: str, n_terms: int, tissue: str | None = None, species: str | None = None
    ) -> list[RankedTerm]:
        """Return up to `n_terms` terms for `label`, best first. `species` is "human", "mouse" or None for either."""
        words = [part for word in _list_content_words(label) for part in self._split_compound(word)]
        if not words:
            return []
        matches, tissue_matches = (
            [*map(self._match_word, side)] for side in (words, _list_content_words(tissue or ""))
        )
        weights = np.array([match.weight for match in matches]) / sum(match.weight for match in matches)
        in_names = np.array([match.names.max(axis=1) for match in matches])
        in_contexts = np.maximum(in_names, [match.contexts[self._name_terms] for match in matches])
        recall = weights @ np.maximum(in_contexts, [match.definitions[self._name_terms] for match in matches])
        name_weights = self._word_weights[self._name_words]
        found_weights = name_weights * np.max([match.names for match in (*matches, *tissue_matches)], axis=0)
        precision = found_weights.sum(axis=1) / np.maximum(name_weights.sum(axis=1), 1e-9)
        head_indices = np.arange(len(self._name_terms)), self._head_positions
        is_head_found = np.any([match.names[head_indices] for match in matches], axis=0)
        is_candidate = recall >= _MIN_RECALL
        if is_identifier_label(label):
            # "B" is a B cell, and "A" in the pancreas a pancreatic A cell. Part of a longer name is a coincidence.
            is_candidate = self._is_primary_name & (in_names.min(axis=0) == 1) & (precision >= TRUNCATION_SIMILARITY)
        name_scores = (
            weights @ (_NAME_RECALL_WEIGHT * in_names + _CONTEXT_RECALL_WEIGHT * in_contexts)
            + _DEFINITION_RECALL_WEIGHT * recall
            + _PRECISION_WEIGHT * precision
            + _HEAD_WEIGHT * is_head_found
            + _PRIMARY_NAME_WEIGHT * self._is_primary_name
        )
        scores = np.maximum.reduceat(
            np.where(is_candidate, name_scores, -np.inf), np.flatnonzero(self._is_primary_name)
        )
        species_subsets = {f"{name}_subset" for name in ([species] if species else ["human", "mouse"])}
        scores += self._priors + _SPECIES_WEIGHT * np.array(
            [len(term.subsets & species_subsets) for term in self._terms]
        ) / len(species_subsets)
        if tissue_matches:
            scores += _TISSUE_WEIGHT * np.max([match.definitions for match in tissue_matches], axis=0)
        order = np.argsort(-scores, kind="stable")[: min(n_terms, np.isfinite(scores).sum())]
        return [RankedTerm(self._terms[index], float(1 / np.exp(scores - scores[index]).sum())) for index in order]

    def _split_compound(self, word: str) -> list[str]:
        """Return the parts of a word that no name has, such as "dc3", "hneu" or "preb", or else the word itself."""

        def get_best_similarity(part: str) -> float:
            return self._match_word(part).names.max()

        if get_best_similarity(word) < 1 and (numbered := re.fullmatch(r"([a-z]+)(\d+)", word)):
            return [*self._split_compound(numbered[1]), numbered[2]]
        if word.isalpha() and get_best_similarity(word) < max(_ACRONYM_SIMILARITIES.values()):
            for prefix, suffix in ((word[:length], word[length:]) for length in range(1, len(word) - 1)):
                if all(
                    len(part) == 1 or get_best_similarity(part) >= TRUNCATION_SIMILARITY for part in (suffix, prefix)
                ):
                    return [prefix, suffix]
        return [word]

    def _compute_word_match(self, word: str) -> _WordMatch:
        similarities = np.array([*(compare_words(word, other) for other in self._word_indices), 0], np.float32)
        names, similar_words = similarities[self._name_words], np.flatnonzero(similarities)
        if acronym_similarity := _ACRONYM_SIMILARITIES.get(len(word)):
            for row, acronym, positions in zip(names, self._acronyms, self._acronym_positions, strict=True):
                if (start := acronym.find(word)) >= 0:
                    np.maximum.at(row, positions[start : start + len(word)], acronym_similarity)
        if not len(similar_words):
            return _WordMatch(names, np.zeros(len(self._terms)), np.zeros(len(self._terms)), _UNKNOWN_WORD_WEIGHT)
        contexts, definitions = (
            (indicator[:, similar_words].toarray() * similarities[similar_words]).max(axis=1)
            for indicator in (self._contexts, self._definitions)
        )
        weight = self._word_weights[similarities == similarities.max()].min()
        return _WordMatch(names, contexts, definitions, max(weight, 1e-9))


def _find_head_position(words: list[str]) -> int:
    """Return the index of the last content word before any "of", or 0 if there is none."""
    phrase = takewhile(lambda word: word != "of", words)
    return max((position for position, word in enumerate(phrase) if word not in STOP_WORDS), default=0)


def _list_content_words(text: str) -> list[str]:
    return [word[:_MAX_WORD_LETTERS] for word in list_content_words(text)][:_MAX_LABEL_WORDS]


def _build_indicator(rows: Iterable[Iterable[str]], column_indices: dict[str, int]) -> sparse.csr_matrix:
    """Return rows × columns counts of the keys of `column_indices` in each of `rows`. Other keys are skipped."""
    columns = [[column_indices[key] for key in row if key in column_indices] for row in rows]
    indptr = np.cumsum([0, *map(len, columns)])
    return sparse.csr_matrix(
        (np.ones(indptr[-1]), np.concatenate(columns), indptr), (len(columns), len(column_indices))
    )
