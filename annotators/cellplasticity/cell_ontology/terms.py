"""The terms of the Cell Ontology, read from an OBO file or from a cached download."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.checksums import hash_file
from cellplasticity.io.filesystem.downloads import SUPPLY_FILE_HINT, download_cached, find_download
from cellplasticity.io.readers.text import read_lines

_ONTOLOGY_URL, _FILE_NAME = "https://purl.obolibrary.org/obo", "cl.obo"
_QUOTED_TEXT = r'"((?:[^"\\]|\\.)*)"'
# The relations that place a cell in a tissue, by id and by name, as releases differ in which they write.
_LOCATION_RELATIONS = ("BFO:0000050", "part_of", "RO:0002100", "has_soma_location", "RO:0001025", "located_in")


@dataclass(frozen=True)
class Term:
    id: str
    name: str
    definition: str
    synonyms: tuple[str, ...]
    # Those of `synonyms` that denote the same cells, and not a broader, narrower or related class.
    exact_synonyms: tuple[str, ...]
    parent_ids: tuple[str, ...]
    # The names of the anatomical structures that contain the cell.
    locations: tuple[str, ...]
    subsets: frozenset[str]
    is_obsolete: bool
    # What the ontology offers in place of an obsolete term.
    replacement_ids: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} ({self.id})"


@dataclass(frozen=True, eq=False)
class Ontology:
    """`terms` is keyed by id, and includes obsolete terms."""

    release: str
    terms: Mapping[str, Term]

    @cached_property
    def live_terms(self) -> list[Term]:
        return [term for term in self.terms.values() if not term.is_obsolete]

    @cached_property
    def ancestor_ids(self) -> dict[str, frozenset[str]]:
        """Each term's ancestors through `is_a`, without the term itself."""
        parent_ids = {term.id: self.terms.keys() & term.parent_ids for term in self.terms.values()}
        ancestor_ids: dict[str, frozenset[str]] = {}
        try:
            for term_id in TopologicalSorter(parent_ids).static_order():
                ancestor_ids[term_id] = frozenset(parent_ids[term_id]).union(
                    *map(ancestor_ids.__getitem__, parent_ids[term_id])
                )
        except CycleError as error:
            raise InputError(
                f"In the ontology, {error.args[1][0]} is its own ancestor. Use an official release."
            ) from error
        return ancestor_ids

    def list_parents(self, term: Term) -> list[Term]:
        return [self.terms[parent_id] for parent_id in term.parent_ids if parent_id in self.terms]

    def is_within(self, term: Term, other: Term) -> bool:
        """Return whether `term` is `other` or one of its descendants."""
        return term.id == other.id or other.id in self.ancestor_ids[term.id]


def load_ontology(source: Path | None = None) -> Ontology:
    """Read the OBO file `source`, or else the Cell Ontology, which is downloaded on first use."""
    path = source or download_cached(
        _FILE_NAME,
        f"{os.environ.get('CELLPLASTICITY_ONTOLOGY_URL', _ONTOLOGY_URL).rstrip('/')}/{_FILE_NAME}",
        lambda content: b"\nid: CL:" in content,
        description="Cell Ontology",
        offline_hint=t"Get {_FILE_NAME} from obofoundry.org on a computer that is online, and {SUPPLY_FILE_HINT}.",
    )
    return _read_ontology(path, hash_file(path))


def is_ontology_cached() -> bool:
    return find_download(_FILE_NAME) is not None


@lru_cache(maxsize=1)
def _read_ontology(path: Path, checksum: str) -> Ontology:
    """`checksum` only invalidates the cache when the file changes."""
    ontology = _parse_obo(read_lines(path, "ontology"))
    if not ontology.live_terms:
        raise InputError(
            f"The ontology {path.name!r} has no term with an id like CL:0000236. Give {_FILE_NAME}, in OBO format."
        )
    return ontology


def _parse_obo(lines: list[str]) -> Ontology:
    stanzas: list[dict[str, list[str]]] = [defaultdict(list)]
    for line in map(str.strip, lines):
        if line.startswith("["):
            stanzas.append(defaultdict(list))
        else:
            tag, _, value = line.partition(":")
            stanzas[-1][tag].append(value.strip())
    terms = [
        _parse_term(stanza) for stanza in stanzas[1:] if stanza["name"] and "".join(stanza["id"]).startswith("CL:")
    ]
    release = "".join(stanzas[0]["data-version"]).removeprefix("releases/")
    return Ontology(release, {term.id: term for term in terms})


def _parse_term(stanza: Mapping[str, list[str]]) -> Term:
    def list_first_words(tag: str) -> tuple[str, ...]:
        return tuple(value.partition(" ")[0] for value in stanza[tag])

    def parse_quoted_texts(tag: str, scope: str = "") -> tuple[str, ...]:
        matches = filter(None, (re.match(rf"{_QUOTED_TEXT}\s*{scope}", value) for value in stanza[tag]))
        return tuple(re.sub(r"\\(.)", r"\1", match[1].replace(r"\n", " ")) for match in matches)

    return Term(
        id=list_first_words("id")[0],
        name=stanza["name"][0],
        definition="".join(parse_quoted_texts("def")),
        synonyms=parse_quoted_texts("synonym"),
        exact_synonyms=parse_quoted_texts("synonym", "EXACT"),
        parent_ids=list_first_words("is_a"),
        locations=tuple(
            value.partition(" ! ")[2] for value in stanza["relationship"] if value.startswith(_LOCATION_RELATIONS)
        ),
        subsets=frozenset(list_first_words("subset")),
        is_obsolete="true" in stanza["is_obsolete"],
        replacement_ids=list_first_words("replaced_by") or list_first_words("consider"),
    )
