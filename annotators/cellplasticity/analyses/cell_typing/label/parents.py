"""Group a model's types under parents. A CellTypist model stores no hierarchy, so it is derived from the names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import mode

from cellplasticity.cell_ontology.words import STOP_WORDS, split_words

_WORD_PATTERN, _PARENTHESIS_PATTERN = r"[^\s_,;:]+", r"\(.*?\)"


def find_parent_names(types: Sequence[str]) -> list[str]:
    """Return the parent of each of `types`, as "T cells" for "Regulatory T cells". By default it is the type itself.

    A parent is a word that several names share, but not all. Words are taken in descending order of frequency. One that
    also occurs under an earlier parent is a modifier, as in "Cycling T cells", unless it is a whole name in `types`.
    """
    words_by_name = {name: _index_words(name) for name in sorted(types)}
    whole_names = {word: name for name, words in words_by_name.items() for word in words if words[word] == name}
    names_by_word = defaultdict(list)
    for name, words in words_by_name.items():
        for word in words:
            names_by_word[word].append(name)

    def get_sort_key(word: str) -> tuple[int, bool, int]:
        # Of equally frequent words, the noun is a whole name or comes last, as in "Early erythroid".
        names = names_by_word[word]
        return -len(names), word not in whole_names, sum(word != [*words_by_name[name]][-1] for name in names)

    parents: dict[str, str] = {}
    for word in sorted(names_by_word, key=get_sort_key):
        names = names_by_word[word]
        if 1 < len(names) < len(types) and (word in whole_names or parents.keys().isdisjoint(names)):
            spelling = whole_names.get(word) or mode(words_by_name[name][word] for name in names)
            if spelling.islower() and word not in whole_names:
                spelling = spelling.capitalize()
            parents = dict.fromkeys(names, spelling) | parents
    return [parents.get(name, name) for name in types]


def _index_words(name: str) -> dict[str, str]:
    """Return the spelling of each word of `name`, with "cells" if that follows, by its singular lower-case form.

    Numbers, stop words and text in parentheses are omitted.
    """
    matches = re.finditer(rf"({_WORD_PATTERN})(?:[\s_][Cc]ells?\b)?", re.sub(_PARENTHESIS_PATTERN, " ", name))
    words = {" ".join(split_words(match[1])): match[0] for match in matches}
    return {key: word for key, word in words.items() if key not in STOP_WORDS and any(map(str.isalpha, key))}
