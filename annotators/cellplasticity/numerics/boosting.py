"""GRNBoost2 (Moerman et al. 2019): regress each gene on the transcription factors by gradient boosting.

Targets are fitted in batches, one per SIMD lane, so one pass over a factor's non-zero values serves the whole batch. To
allow that, tree t uses the same cells and candidate factors for every target. A target's result therefore depends
neither on the other targets nor on the thread count.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.numerics.jit import compile_kernel
from cellplasticity.numerics.threads import map_parallel

TREE_DEPTH = 3
LEARNING_RATE = 0.01
CELL_FRACTION = 0.9
FACTOR_FRACTION = 0.1
MAX_TREES = 5000
EARLY_STOPPING_WINDOW = 25
_N_CUTS = 12
_N_LANES = 64
_N_LEAVES = 2**TREE_DEPTH


class _SplitIndex(NamedTuple):
    """The candidate splits of all factors, in CSR-like form.

    `cells[starts[f] : starts[f + 1]]` are the cells that express factor f, by descending expression, and
    `cuts[cut_starts[f] : cut_starts[f + 1]]` are offsets into `cells`. A split sends the factor's cells before one of
    these offsets to the right child.
    """

    cells: np.ndarray
    starts: np.ndarray
    cuts: np.ndarray
    cut_starts: np.ndarray


def compute_boosting_importances(
    regulators: np.ndarray,
    targets: np.ndarray | sparse.spmatrix,
    self_columns: np.ndarray,
    *,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> np.ndarray:
    """Return factors × targets importances: a factor's fraction of the explained variance, times the tree count.

    `regulators` is cells × factors and `targets` is cells × targets; a few thousand cells suffice. `self_columns` holds
    each target's column in `regulators`, or −1, so that no gene is used to predict itself.
    """
    (n_cells, n_factors), n_targets = regulators.shape, targets.shape[1]
    split_index, self_columns = _build_split_index(regulators), np.asarray(self_columns, np.int64)
    residuals = np.array((targets if isinstance(targets, np.ndarray) else targets.toarray()).T, np.float32, order="C")
    residuals -= residuals.mean(axis=1, keepdims=True)
    gains, n_trees = np.zeros((n_targets, n_factors)), np.zeros(n_targets, np.int64)
    recent_improvements = np.full((n_targets, EARLY_STOPPING_WINDOW), np.inf, np.float32)
    generator = np.random.default_rng(seed)

    def fit_batch(batch: np.ndarray, out_of_bag: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Fit the next `EARLY_STOPPING_WINDOW` trees for the targets in `batch`, and return those still improving."""
        lanes = np.resize(batch, _N_LANES)
        block = np.ascontiguousarray(residuals[lanes].T)
        improvement, factor, gain = _fit_trees(block, self_columns[lanes], out_of_bag, candidates, *split_index)
        residuals[batch] = block.T[: len(batch)]
        history = np.hstack([recent_improvements[batch], improvement.T[: len(batch)]])
        windows = np.lib.stride_tricks.sliding_window_view(history, EARLY_STOPPING_WINDOW, axis=1)
        has_converged = windows[:, 1:].sum(axis=2) <= 0
        n_accepted = np.where(has_converged.any(axis=1), has_converged.argmax(axis=1) + 1, EARLY_STOPPING_WINDOW)
        accepted_gain = gain[..., : len(batch)] * (np.arange(EARLY_STOPPING_WINDOW)[:, None, None] < n_accepted)
        np.add.at(gains, (batch, factor[..., : len(batch)]), accepted_gain.astype(np.float64))
        recent_improvements[batch] = history[:, EARLY_STOPPING_WINDOW:]
        n_trees[batch] += n_accepted
        return batch[~has_converged.any(axis=1)]

    def report_progress(completed_rounds: int, round_fraction: float) -> None:
        # The number of rounds is not known in advance; most targets converge within a few.
        if progress:
            progress(1 - 0.75 ** (completed_rounds + round_fraction))

    active_targets = np.flatnonzero(np.ptp(residuals, axis=1) > 0)
    for round_number in range(MAX_TREES // EARLY_STOPPING_WINDOW):
        if not len(active_targets):
            break
        out_of_bag = np.array(
            [generator.permutation(n_cells)[int(CELL_FRACTION * n_cells) :] for _ in range(EARLY_STOPPING_WINDOW)]
        )
        candidates = _sample_candidate_factors(generator, n_factors)
        fit_round = partial(fit_batch, out_of_bag=out_of_bag, candidates=candidates)
        batches = [active_targets[start : start + _N_LANES] for start in range(0, len(active_targets), _N_LANES)]
        active_targets = np.concatenate(map_parallel(fit_round, batches, partial(report_progress, round_number)))
    total = gains.sum(axis=1, keepdims=True)
    return (gains / np.where(total > 0, total, 1) * n_trees[:, None]).T.astype(np.float32)


def _sample_candidate_factors(generator: np.random.Generator, n_factors: int) -> np.ndarray:
    """Return trees × levels × candidates factor indices, from permutations so that factors occur equally often."""
    # The minimum of 5 leaves the trees a choice among few factors; otherwise all would get equal importance.
    n_candidates = max(int(FACTOR_FRACTION * n_factors), min(n_factors, 5))
    n_draws = EARLY_STOPPING_WINDOW * n_candidates
    permutations = [
        [generator.permutation(n_factors) for _ in range(n_draws // n_factors + 1)] for _ in range(TREE_DEPTH)
    ]
    return np.stack(
        [np.concatenate(level)[:n_draws].reshape(EARLY_STOPPING_WINDOW, n_candidates) for level in permutations], axis=1
    )


def _build_split_index(regulators: np.ndarray) -> _SplitIndex:
    cells, cuts, start = [], [], 0
    for values in np.ascontiguousarray(regulators.T):
        rows = np.flatnonzero(values > values.min())
        rows = rows[np.argsort(-values[rows], kind="stable")]
        quantiles = values[rows[np.linspace(0, len(rows) - 1, _N_CUTS + 1).astype(int)[1:]]] if len(rows) else []
        cells.append(rows)
        cuts.append(start + np.unique(np.searchsorted(-values[rows], np.negative(quantiles), side="right")))
        start += len(rows)
    starts, cut_starts = (np.cumsum([0, *map(len, parts)]) for parts in (cells, cuts))
    return _SplitIndex(np.concatenate(cells).astype(np.uint32), starts, np.concatenate(cuts), cut_starts)


@compile_kernel(fastmath=True, error_model="numpy")
def _fit_trees(
    residuals: np.ndarray,
    self_columns: np.ndarray,
    out_of_bag: np.ndarray,
    candidates: np.ndarray,
    cells: np.ndarray,
    starts: np.ndarray,
    cuts: np.ndarray,
    cut_starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit one tree per row of `out_of_bag` in every lane, updating the cells × lanes `residuals` in place.

    Return each tree's out-of-bag improvement, each split's factor, and each split's gain. Bit l of a cell's entry in
    `node` is set if the cell went to the right child at level l.
    """
    n_cells, n_trees = len(residuals), len(out_of_bag)
    improvement = np.zeros((n_trees, _N_LANES), np.float32)
    factors = np.zeros((n_trees, _N_LEAVES - 1, _N_LANES), np.int32)
    gains = np.zeros((n_trees, _N_LEAVES - 1, _N_LANES), np.float32)
    node = np.empty((n_cells, _N_LANES), np.uint8)
    for tree in range(n_trees):
        in_bag = np.ones(n_cells, np.bool_)
        in_bag[out_of_bag[tree]] = False
        node[:] = 0
        total, size = np.zeros((_N_LEAVES, _N_LANES), np.float32), np.zeros((_N_LEAVES, _N_LANES), np.float32)
        for cell in range(n_cells):
            if in_bag[cell]:
                _add_cell(residuals, node, cell, 1, total, size)

        for level in range(TREE_DEPTH):
            width = 1 << level
            factor, gain = factors[tree, width - 1 : 2 * width - 1], gains[tree, width - 1 : 2 * width - 1]
            stop = np.zeros((width, _N_LANES), np.int64)
            for candidate in candidates[tree, level]:
                right_total, n_right = np.zeros((width, _N_LANES), np.float32), np.zeros((width, _N_LANES), np.float32)
                position = starts[candidate]
                for cut in cuts[cut_starts[candidate] : cut_starts[candidate + 1]]:
                    for cell in cells[position:cut]:
                        if in_bag[cell]:
                            _add_cell(residuals, node, cell, width, right_total, n_right)
                    position = cut
                    for node_id in range(width):
                        for lane in range(_N_LANES):
                            n, n_node = n_right[node_id, lane], size[node_id, lane]
                            imbalance = right_total[node_id, lane] * n_node - total[node_id, lane] * n
                            split_gain = imbalance * imbalance / max(n * (n_node - n) * n_node, np.float32(1))
                            if split_gain > gain[node_id, lane] and 0 < n < n_node and self_columns[lane] != candidate:
                                gain[node_id, lane] = split_gain
                                factor[node_id, lane] = candidate
                                stop[node_id, lane] = cut
                                total[width + node_id, lane] = right_total[node_id, lane]
                                size[width + node_id, lane] = n
            for node_id in range(width):
                for lane in range(_N_LANES):
                    total[node_id, lane] -= total[width + node_id, lane]
                    size[node_id, lane] -= size[width + node_id, lane]
                    for cell in cells[starts[factor[node_id, lane]] : stop[node_id, lane]]:
                        node[cell, lane] += width * (node[cell, lane] == node_id)

        steps = np.float32(LEARNING_RATE) * total / np.maximum(size, np.float32(1))
        step = np.empty(_N_LANES, np.float32)
        for cell in range(n_cells):
            step[:] = 0
            for leaf in range(_N_LEAVES):
                for lane in range(_N_LANES):
                    step[lane] += steps[leaf, lane] * np.float32(node[cell, lane] == np.uint8(leaf))
            for lane in range(_N_LANES):
                residuals[cell, lane] -= step[lane]
            if not in_bag[cell]:
                for lane in range(_N_LANES):
                    improvement[tree, lane] += step[lane] * (np.float32(2) * residuals[cell, lane] + step[lane])
    return improvement, factors, gains


@compile_kernel(fastmath=True, inline="always")
def _add_cell(
    residuals: np.ndarray, node: np.ndarray, cell: int, width: int, total: np.ndarray, size: np.ndarray
) -> None:
    """Add `cell` to its node's `total` and `size` in every lane. Masks replace branches so the loop vectorises."""
    for node_id in range(width):
        for lane in range(_N_LANES):
            is_in_node = np.float32(node[cell, lane] == np.uint8(node_id))
            total[node_id, lane] += is_in_node * residuals[cell, lane]
            size[node_id, lane] += is_in_node
