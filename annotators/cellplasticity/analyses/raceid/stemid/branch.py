"""Order cells along a branch of the lineage tree."""

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from cellplasticity.analyses.raceid.groups import find_group_codes
from cellplasticity.analyses.raceid.stemid.tree import LineageTree
from cellplasticity.errors import InputError, format_names


def choose_branch(tree: LineageTree, names: list[str] | None) -> np.ndarray:
    """Return the branch's cluster codes in order.

    They are those of `names`, or by default the shortest path from the top-scoring cluster to the farthest connected
    one.
    """
    if names:
        if len(names) < 2 or len(set(names)) < len(names):
            raise InputError(f"The branch is {format_names(names)}. Give two or more different clusters, in order.")
        return find_group_codes(names, pd.Categorical([], tree.names), "branch")
    top_cluster = int(tree.scores.argmax())
    hop_counts, predecessors = csgraph.shortest_path(
        tree.linked, unweighted=True, indices=top_cluster, return_predecessors=True
    )
    # Among equally distant clusters, choose the lowest entropy: the most differentiated.
    path = [int(np.lexsort((tree.entropy, -np.where(np.isfinite(hop_counts), hop_counts, -1)))[0])]
    while path[-1] != top_cluster:
        path.append(int(predecessors[path[-1]]))
    return np.array(path[::-1])


def compute_branch_positions(tree: LineageTree, branch: np.ndarray) -> np.ndarray:
    """Return the position of each of `tree.cells`: 0 at the first medoid, 1 at the next, NaN off the branch.

    A cell is projected onto the link to the preceding or the following cluster, whichever has the larger cosine.
    """
    positions = np.full(len(tree.cells), np.nan)
    for index, cluster in enumerate(branch if len(branch) > 1 else []):
        cells = np.flatnonzero(tree.clusters == cluster)
        offsets = np.array([offset for offset in (-1, 1) if 0 <= index + offset < len(branch)])
        cosines, link_positions = (
            np.nan_to_num(matrix[np.ix_(cells, branch[index + offsets])]) for matrix in tree.projection
        )
        best_offsets = cosines.argmax(axis=1)
        positions[cells] = index + offsets[best_offsets] * link_positions[np.arange(len(cells)), best_offsets]
    return positions
