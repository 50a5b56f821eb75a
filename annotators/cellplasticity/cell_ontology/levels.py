"""Coarser levels of a set of labels, from the ancestors that their terms share.

A term has several parents, so the groups of labels under each ancestor overlap. They are taken from the most specific
ancestor to the least, and one that cuts across an earlier group is skipped, which leaves a tree.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from cellplasticity.cell_ontology.terms import Ontology, Term

# The ontology's own lists of the classes that serve as broad cell types. Its other classes, such as "motile cell" and
# "electrically responsive cell", group cells by one property.
_BROAD_TYPE_SUBSET_SUFFIX = "_upper_slim"


def build_levels(ontology: Ontology, terms: Mapping[str, Term]) -> list[dict[str, str]]:
    """Return each level's group of every label in `terms`, coarsest first. A label in no group is its own."""
    groups = _select_nested_groups(ontology, terms)
    paths = {label: [name for group, name in reversed(groups.items()) if label in group] for label in terms}
    depth = max(map(len, paths.values()), default=0)
    return [{label: [*path, label][min(index, len(path))] for label, path in paths.items()} for index in range(depth)]


def _select_nested_groups(ontology: Ontology, terms: Mapping[str, Term]) -> dict[frozenset[str], str]:
    """Return the name of each group of two or more labels, but not all of them, smallest group first."""
    labels_by_ancestor = defaultdict(set)
    for label, term in terms.items():
        for ancestor_id in (term.id, *ontology.ancestor_ids[term.id]):
            labels_by_ancestor[ancestor_id].add(label)
    n_descendants = Counter(term_id for ancestor_ids in ontology.ancestor_ids.values() for term_id in ancestor_ids)
    groups: dict[frozenset[str], str] = {}
    for term_id in sorted(labels_by_ancestor, key=lambda term_id: (n_descendants[term_id], term_id)):
        group, term = frozenset(labels_by_ancestor[term_id]), ontology.terms[term_id]
        is_nested = all(group.isdisjoint(other) or group > other or group < other for other in groups)
        if 1 < len(group) < len(terms) and is_nested and _is_cell_type(ontology, term, terms):
            groups[group] = term.name
    return dict(sorted(groups.items(), key=lambda item: len(item[0])))


def _is_cell_type(ontology: Ontology, term: Term, terms: Mapping[str, Term]) -> bool:
    """Return whether `term` is a label's term, or lies within one of the ontology's broad cell types."""
    lineage = [ontology.terms[term_id] for term_id in (term.id, *ontology.ancestor_ids[term.id])]
    subsets = {subset for ancestor in lineage for subset in ancestor.subsets}
    return term in terms.values() or any(subset.endswith(_BROAD_TYPE_SUBSET_SUFFIX) for subset in subsets)
