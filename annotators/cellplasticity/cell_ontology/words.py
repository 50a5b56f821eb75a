"""Splitting of labels and term names into comparable words, and the similarity of two words."""

import re
import unicodedata
from itertools import takewhile
from operator import eq

STOP_WORDS = frozenset({"of", "the", "and", "or", "in", "type", "cell"})
# Equivalents that share no stem, so that `compare_words` cannot relate them.
_CANONICAL_WORDS = {
    "i": "1",
    "ii": "2",
    "iii": "3",
    "iv": "4",
    "pulmonary": "lung",
    "renal": "kidney",
    "hepatic": "liver",
    "cardiac": "heart",
    "gastric": "stomach",
    "venous": "vein",
    "proliferating": "cycling",
    "proliferative": "cycling",
    "dividing": "cycling",
}
# What a label such as "cluster 3", "C1" or "other" consists of. None of it says what the cells are.
_IDENTIFIER_WORD = re.compile(r"[a-z]?\d*|(sub)?(cluster|group|population|state|set)\d*|other|mixed|leiden|louvain")
_PLURAL_ENDINGS = {"ies": "y", "ss": "ss", "us": "us", "is": "is", "s": ""}
# The level of a marker, from absent to high. A marker without one is taken as positive.
_MARKER_LEVELS = {
    "negative": 0,
    "neg": 0,
    "low": 1,
    "lo": 1,
    "dim": 1,
    "positive": 2,
    "pos": 2,
    "high": 3,
    "hi": 3,
    "bright": 3,
}
_MIN_PREFIX_LETTERS, _MIN_STEM_LETTERS = 3, 5
TRUNCATION_SIMILARITY = 0.8


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case and in the singular. A marker is joined to its level, as "cd16:2"."""
    text = text.replace("Mφ", "macrophage").replace("+", " positive ")
    text = re.sub(r"[α-ω]", lambda match: f" {unicodedata.name(match[0]).split()[-1].lower()} ", text)
    text = re.sub(r"(?<=\w)[-−](?=[\s,)]|$)|(?<=\d)[-−](?=CD\d)", " negative ", text)
    # Split "ProMono" and "CD56bright", but not "pDC" or "CD1c".
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=\d)(?=[a-z]{2})", " ", text)
    words: list[str] = []
    for word in map(_normalise_word, re.findall(r"[^\W_]+", text)):
        if word in _MARKER_LEVELS and words and re.fullmatch(r"[a-z]+\d\w*", words[-1]):
            words[-1] += f":{_MARKER_LEVELS[word]}"
        else:
            words.append(word)
    return words


def list_content_words(text: str) -> list[str]:
    return [word for word in split_words(text) if word not in STOP_WORDS]


def is_identifier_label(label: str) -> bool:
    """Return whether `label` may be an arbitrary identifier. That includes "B", but not "B cell" or "α"."""
    return not re.fullmatch(r"[^\W\d_][ _-]?cells?", label, re.IGNORECASE) and all(
        map(_IDENTIFIER_WORD.fullmatch, list_content_words(label))
    )


def _normalise_word(word: str) -> str:
    if re.fullmatch(r"[a-z]?[A-Z]{2,}\d?s", word):
        return word[:-1].lower()
    ending = next(filter(word.endswith, _PLURAL_ENDINGS), "") if len(word) > 3 else ""
    word = (word.removesuffix(ending) + _PLURAL_ENDINGS.get(ending, "")).lower()
    return _CANONICAL_WORDS.get(word, word)


def compare_words(label_word: str, term_word: str) -> float:
    """Return 1 for equal words, less for a truncation ("mono"), a shared stem ("artery") or a compound, and else 0."""
    if not (label_word.isalpha() and term_word.isalpha()):
        (label_marker, _, label_level), (term_marker, _, term_level) = (
            label_word.partition(":"),
            term_word.partition(":"),
        )
        return max(1 - abs(int(label_level or 2) - int(term_level or 2)) / 2, 0) * (label_marker == term_marker)
    if label_word == term_word:
        return 1.0
    n_shared = sum(takewhile(bool, map(eq, label_word, term_word, strict=False)))
    if n_shared == len(label_word) >= _MIN_PREFIX_LETTERS:
        return TRUNCATION_SIMILARITY
    if n_shared >= _MIN_STEM_LETTERS:
        return 2 * n_shared / (len(label_word) + len(term_word))
    shorter, longer = sorted((label_word, term_word), key=len)
    return len(shorter) / len(longer) * (len(shorter) >= _MIN_STEM_LETTERS and shorter in longer)
