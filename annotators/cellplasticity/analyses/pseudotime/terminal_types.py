"""Decide which labelled types end development, and which lie on the way to another type."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse import csgraph

from cellplasticity.analyses.pseudotime.direction import Direction
from cellplasticity.analyses.pseudotime.graph import CellGraph
from cellplasticity.numerics.groups import count_combinations, encode_one_hot

# A type is resolved if it has this many cells, and half this many keep their label after denoising.
MIN_TYPE_CELLS = 10
# A type is a bottleneck on the way to another if it carries this share of the flow from the root.
_MIN_BOTTLENECK_FLOW = 0.9
# A contact counts for a type if it is this share of the type's largest contact.
_MIN_CONTACT = 0.15
# Two types that each have this much of the other's programme are equally mature, so one does not lead to the other.
_SIBLING_EXTENT = 0.9


@dataclass(frozen=True)
class TypeGraph:
    """The types' roles in development. All arrays but `is_start` and `denoised_codes` are indexed by type code."""

    types: pd.Categorical
    # Per cell: whether it is where development starts, and its type after `CellGraph.denoise_codes`.
    is_start: np.ndarray
    denoised_codes: np.ndarray
    # -1 if the cells have no labels there.
    start_code: int
    is_resolved: np.ndarray
    # Whether the row's type lies on the way to the column's, directly or not.
    leads_to: np.ndarray
    # Whether the most that another type has of its programme is about as much as it has itself.
    is_borderline: np.ndarray

    @property
    def is_terminal(self) -> np.ndarray:
        return self.is_resolved & ~self.leads_to.any(axis=1) & (np.arange(len(self.leads_to)) != self.start_code)

    def to_table(self, time: np.ndarray) -> pd.DataFrame:
        """Return each type's role, the terminal types that it leads to, and its median pseudotime `time`."""
        names = self.types.categories
        is_start = np.arange(len(names)) == self.start_code
        roles = np.select([is_start, self.is_terminal, self.is_resolved], ["root", "terminal", "transit"], "unresolved")
        by_type = pd.Series(time).groupby(self.types, observed=False)
        return pd.DataFrame(
            {
                "cell_type": names,
                "role": roles,
                "leads_to": [", ".join(names[successors & self.is_terminal]) for successors in self.leads_to],
                "n_cells": by_type.size().to_numpy(),
                "pseudotime": by_type.median().to_numpy(),
            }
        )


def build_type_graph(
    graph: CellGraph,
    points: np.ndarray,
    types: pd.Categorical,
    is_root: np.ndarray,
    direction: Direction,
    tips: np.ndarray,
) -> TypeGraph:
    """Find the types that lie on the way to others, starting from the cells of `is_root` unless `direction` objects.

    A type leads to another if that one has more of its expression programme, if it is a bottleneck between the root and
    that type and holds none of the branch `tips`, or if time or velocity runs from it into its closest neighbour.
    Where the other has about as much of the programme, the type's cells must also gain the rest of the other's as they
    mature.
    """
    codes, n_types = types.codes.astype(int), len(types.categories)
    denoised_codes = graph.denoise_codes(codes)
    sizes, n_supported = (
        count_combinations((c,), (n_types,)) for c in (codes, np.where(codes == denoised_codes, codes, -1))
    )
    is_resolved = (sizes >= MIN_TYPE_CELLS) & (2 * n_supported >= MIN_TYPE_CELLS)
    start_code, is_start = int(np.bincount(codes[is_root] + 1).argmax()) - 1, is_root
    if is_resolved.any() and direction.is_reversed(is_root):
        mean_orders = pd.Series(direction.order).groupby(types, observed=False).mean().to_numpy()
        start_code = int(np.where(is_resolved & np.isfinite(mean_orders), mean_orders, np.inf).argmin())
        is_start = codes == start_code
    leads_to, is_borderline = np.zeros((n_types, n_types), bool), np.zeros(n_types, bool)
    candidates = np.flatnonzero(is_resolved & (np.arange(n_types) != start_code))
    if len(candidates):
        membership = encode_one_hot(codes, n_types)[:, candidates]
        offsets = points - points[is_start].mean(axis=0)
        programmes = membership.T @ offsets / sizes[candidates, None]
        # How much of the row's programme the column's type has.
        extents = programmes @ programmes.T / np.maximum((programmes**2).sum(axis=1, keepdims=True), 1e-12)
        np.fill_diagonal(extents, 0)
        is_close_call = np.abs(extents - 1) < 1 - _SIBLING_EXTENT
        is_borderline[candidates] = is_close_call[np.arange(len(candidates)), extents.argmax(axis=1)]
        # The nodes are the candidates, then the start, and then all other cells.
        nodes = pd.Index(candidates).get_indexer(denoised_codes) % (len(candidates) + 2)
        nodes[denoised_codes == start_code if start_code >= 0 and is_resolved[start_code] else is_start] = len(
            candidates
        )
        contacts = _sum_contacts(graph, nodes, len(candidates) + 2)
        has_distinct_tip = np.isin(candidates, denoised_codes[tips])[:, None] | (
            np.minimum(extents, extents.T) > _SIBLING_EXTENT
        )
        is_successor = (extents > 1) | (_find_bottlenecks(contacts) & ~has_distinct_tip)
        offsets = graph.smooth_values(offsets)
        for row, column in np.argwhere(is_successor & is_close_call):
            is_member = (codes == candidates[row]) & (denoised_codes == codes)
            novel_programme = programmes[column] - extents[row, column] * programmes[row]
            is_successor[row, column] = _gains_programme(offsets[is_member], novel_programme)
        for node, neighbour in enumerate(contacts[:-2].argmax(axis=1)):
            if neighbour < len(candidates) and direction.has_flow(graph, nodes == node, nodes == neighbour):
                is_successor[node, neighbour], is_successor[neighbour, node] = True, False
        is_reachable = np.isfinite(csgraph.shortest_path(is_successor, unweighted=True))
        leads_to[np.ix_(candidates, candidates)] = is_reachable & ~is_reachable.T
    return TypeGraph(types, is_start, denoised_codes, start_code, is_resolved, leads_to, is_borderline)


def _gains_programme(offsets: np.ndarray, programme: np.ndarray) -> bool:
    """Return whether cells have more of `programme` the further their `offsets` take them from the start."""
    return bool(stats.spearmanr(np.linalg.norm(offsets, axis=1), offsets @ programme).statistic > 0)


def _sum_contacts(graph: CellGraph, nodes: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return the nodes × nodes sums of affinities between different groups of cells."""
    membership = encode_one_hot(nodes, n_nodes)
    return (membership.T @ graph.kernel @ membership).toarray() * ~np.eye(n_nodes, dtype=bool)


def _find_bottlenecks(contacts: np.ndarray) -> np.ndarray:
    """Return whether the row's type carries the flow from the start to the type of the column.

    The flow is the electrical current with `contacts` as conductances. The last two nodes are the start and the rest.
    """
    n_types, largest_contacts = len(contacts) - 2, contacts.max(axis=1, keepdims=True)
    # Noise links every two types weakly, and many weak links would add up to a bypass.
    contacts = contacts * (contacts > _MIN_CONTACT * np.minimum(largest_contacts, largest_contacts.T))
    potentials = np.linalg.pinv(np.diag(contacts.sum(axis=1)) - contacts, hermitian=True)
    flows = np.zeros((n_types, n_types))
    for target in range(n_types):
        potential = potentials[target] - potentials[n_types]
        flows[:, target] = (contacts * np.maximum(potential - potential[:, None], 0)).sum(axis=1)[:n_types]
    is_connected = (components := csgraph.connected_components(contacts)[1])[:n_types] == components[n_types]
    is_bottleneck = (flows > _MIN_BOTTLENECK_FLOW) & is_connected
    # An unrelated type also hangs on some other type, but by a contact that is negligible for that one.
    is_adjacent = (contacts > _MIN_CONTACT * largest_contacts)[:n_types, :n_types]
    return is_bottleneck & (is_bottleneck & is_adjacent).any(axis=1, keepdims=True)
