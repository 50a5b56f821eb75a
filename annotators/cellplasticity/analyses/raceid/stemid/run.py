"""Run StemID, and assemble its columns, tables and notes."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses.raceid import gene_modules, get_phc_dependencies
from cellplasticity.analyses.raceid.filtering import FilteredCells, filter_cells, resolve_excluded_genes
from cellplasticity.analyses.raceid.groups import build_phc_comparison, find_group_codes, resolve_cell_types
from cellplasticity.analyses.raceid.stemid import StemidInfo, StemidParameters, preprocessing
from cellplasticity.analyses.raceid.stemid.branch import choose_branch, compute_branch_positions
from cellplasticity.analyses.raceid.stemid.clusters import MAX_LANDMARKS, MAX_OUTLIER_SEEDS, Clustering, find_clusters
from cellplasticity.analyses.raceid.stemid.tree import LineageTree, build_link_table, build_tree
from cellplasticity.contract import Context, Notes, Progress, Result, scale_progress
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.labels import to_cluster_labels
from cellplasticity.dataset.representation import expand_to_all_cells
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.threads import limit_blas_threads

_MAX_RUNS = 20
_MIN_RUNS_TO_COMPARE = 5
# The default number of runs keeps runs × cells within this budget.
_TOTAL_CELL_BUDGET = 8000
# Figure name -> (title, the table that it requires).
_FIGURES = {
    "tree": ("Lineage tree", "links"),
    "scores": ("StemID scores", "scores"),
    "entropy": ("Transcriptome entropy", "scores"),
    "phc": ("Links beside Phc", "phc_comparison"),
    "modules": ("Expression along the branch", "modules"),
    "saturation": ("Choice of the number of clusters", "saturation"),
}


class StemidRun(NamedTuple):
    """The result of one downsampling. `clustering` is None if cell types replace the clusters."""

    genes: np.ndarray
    entropy: np.ndarray
    clustering: Clustering | None
    groups: pd.Categorical
    tree: LineageTree

    @property
    def cell_scores(self) -> np.ndarray:
        return self.tree.expand_values(self.tree.scores[self.tree.clusters], len(self.groups))


def validate_request(data: Dataset, parameters: StemidParameters) -> None:
    cells = _filter_cells(data, parameters)
    resolve_excluded_genes(data, parameters)
    types = resolve_cell_types(data, parameters, Context(), cells.rows)
    if types is not None and parameters.branch:
        find_group_codes(parameters.branch, types, "branch")
    if parameters.n_clusters and (types is not None or get_phc_dependencies(parameters)):
        raise InputError(
            t"With {ParameterRef('label_key')} or Phc, cell types replace the clusters that "
            t"{ParameterRef('n_clusters')} asks for, so give one."
        )
    if parameters.method == "stemid2" and (parameters.max_depth or parameters.n_downsamplings):
        raise InputError(
            t"stemid2 does not downsample. Leave out {ParameterRef('max_depth')} and "
            t"{ParameterRef('n_downsamplings')}, or use {ParameterRef('method', 'stemid')}."
        )
    if parameters.n_clusters and parameters.n_clusters > len(cells.rows) // 2:
        raise InputError(
            t"{parameters.n_clusters} clusters are too many for {len(cells.rows)} cells. "
            t"Lower {ParameterRef('n_clusters')}."
        )


# The expensive steps use their own thread pools. BLAS threads would only busy-wait between small products.
@limit_blas_threads()
def run_stemid(data: Dataset, parameters: StemidParameters, context: Context) -> Result[StemidInfo]:
    """Run StemID on each downsampling, and report the most representative run."""
    context.progress(0, "Filtering cells")
    cells = _filter_cells(data, parameters)
    types = resolve_cell_types(data, parameters, context, cells.rows)
    depth = None
    if parameters.method == "stemid":
        depth = preprocessing.choose_downsampling_depth(data, cells.rows, parameters.max_depth)
    n_runs = parameters.n_downsamplings or _choose_run_count(len(cells.rows))
    seeds = np.random.SeedSequence(parameters.seed).generate_state(n_runs if depth else 1)
    runs = []
    for run_index, seed in enumerate(seeds):
        progress = scale_progress(context.progress, 0.95 * run_index / len(seeds), 0.95 * (run_index + 1) / len(seeds))
        try:
            runs.append(_run_once(data, cells.rows, depth, types, parameters, int(seed), progress))
        except InputError:
            # One downsampling can fail, for example by leaving a single large cluster. Raise only if all fail.
            if not runs and run_index == len(seeds) - 1:
                raise
    relative_scores = np.nan_to_num([run.cell_scores / (run.tree.scores.max() or np.inf) for run in runs])
    representative = runs[find_representative_run(relative_scores)]
    tree, clustering, n_cells = representative.tree, representative.clustering, len(cells.rows)

    # Each run divides a weight of 1 among its top-scoring cells, so that `top_share` sums to 1.
    top_weights = (relative_scores == 1) / np.maximum((relative_scores == 1).sum(axis=1, keepdims=True), 1)
    top_share = top_weights.mean(axis=0) if len(runs) > 1 else np.full(n_cells, np.nan)
    tables = {
        "scores": _build_score_table(tree, top_share, data.cell_names[cells.rows]),
        "links": build_link_table(tree),
    }
    targets = np.nan_to_num(tree.expand_values(tree.targets, n_cells), nan=-1).astype(int)
    expand = partial(expand_to_all_cells, data, cells.rows)
    obs = {
        "cluster": cells.expand_groups(representative.groups),
        "entropy": expand(representative.entropy),
        "score": expand(representative.cell_scores),
        "link": cells.expand_groups(pd.Categorical.from_codes(targets, tree.names)),
        "link_position": expand(tree.expand_values(tree.projection.get_link_positions(tree.targets), n_cells)),
    }
    if clustering:
        obs["initial_cluster"] = cells.expand_groups(to_cluster_labels(clustering.initial))
        obs["outlier_p"] = expand(clustering.outlier_p)
        if len(dispersion := clustering.log_dispersion):
            tables["saturation"] = pd.DataFrame({"k": np.arange(len(dispersion)) + 1, "log_dispersion": dispersion})
    if "baseline" in context.layers:
        measure = pd.DataFrame(tree.link_scores, tree.names, tree.names)
        tables["phc_comparison"] = build_phc_comparison(measure, "link_score", context.get_layer("baseline"))

    branch = choose_branch(tree, parameters.branch)
    position = expand(tree.expand_values(compute_branch_positions(tree, branch), n_cells))
    if parameters.branch or gene_modules.can_bin_by_time(position):
        context.progress(0.95, "Finding expression modules")
        obs["branch"] = position
        tables |= _build_module_tables(data, representative.genes, position)
    notes = cells.build_notes(data, parameters.label_key)
    notes += _build_notes(representative, tables["scores"], depth, len(runs), parameters)
    return Result(
        obs=obs,
        tables=tables,
        info={
            "n_cells": n_cells,
            "min_counts": cells.min_counts,
            "depth": depth,
            "n_genes": len(representative.genes),
            "n_initial_clusters": int(clustering.initial.max()) + 1 if clustering else None,
            "n_downsamplings": len(runs) if depth else 0,
            "branch": list(tree.names[branch]),
            "n_total_cells": data.n_cells,
            "n_clusters_found": len(representative.groups.categories),
        },
        notes=notes,
        figures={name: title for name, (title, table) in _FIGURES.items() if table in tables},
        listed=["cluster", "entropy", "score"],
    )


def find_representative_run(relative_scores: np.ndarray) -> int:
    """Return the index of the run nearest to the mean, in its set of top-scoring cells and in all cells' scores.

    `relative_scores` is runs × cells, divided by each run's maximum.
    """
    outcomes = np.hstack([relative_scores == 1, relative_scores])
    return int(np.square(outcomes - outcomes.mean(axis=0)).sum(axis=1).argmin())


def _filter_cells(data: Dataset, parameters: StemidParameters) -> FilteredCells:
    return filter_cells(data, parameters.min_counts, "StemID", published_min_counts=preprocessing.PUBLISHED_DEPTH)


def _choose_run_count(n_cells: int) -> int:
    n_runs = min(_TOTAL_CELL_BUDGET // n_cells, _MAX_RUNS)
    return n_runs if n_runs >= _MIN_RUNS_TO_COMPARE else 1


def _run_once(
    data: Dataset,
    rows: np.ndarray,
    depth: int | None,
    types: pd.Categorical | None,
    parameters: StemidParameters,
    seed: int,
    progress: Progress,
) -> StemidRun:
    progress(0, "Preparing counts")
    if depth:
        blocks = preprocessing.downsample_blocks(
            data, rows, depth, seed, lambda fraction: progress(0.15 * fraction, "Downsampling")
        )
        preprocessed = preprocessing.preprocess_stemid(data, blocks, depth, parameters)
    else:
        preprocessed = preprocessing.preprocess_stemid2(data, rows, parameters)
    clustering = find_clusters(preprocessed, parameters, seed, progress) if types is None else None
    groups = to_cluster_labels(clustering.final) if clustering else types
    tree = build_tree(preprocessed, groups, parameters, seed, progress)
    return StemidRun(preprocessed.genes, preprocessed.entropy, clustering, groups, tree)


def _build_score_table(tree: LineageTree, top_share: np.ndarray, cell_names: pd.Index) -> pd.DataFrame:
    sizes = np.bincount(tree.clusters)
    table = {
        "cluster": tree.names,
        "n_cells": sizes,
        "links": tree.linked.sum(axis=1),
        "median_entropy": tree.entropy,
        "delta_entropy": tree.entropy - tree.entropy.min(),
        "score": tree.scores,
        "top_share": np.bincount(tree.clusters, top_share[tree.cells]).round(12),
        "medoid": cell_names[tree.cells[tree.medoids]].astype(str),
    }
    return pd.DataFrame(table).sort_values("score", ascending=False, kind="stable")


def _build_module_tables(data: Dataset, genes: np.ndarray, position: np.ndarray) -> dict[str, pd.DataFrame]:
    """Find modules in the depth-normalised original counts. Downsampling would only add noise here."""
    time_bins = gene_modules.TimeBins(position)
    sums, squared_sums = np.zeros((2, len(time_bins.sizes), len(genes)))
    for rows, block in data.iter_chunks(np.isfinite(position)):
        normalised_counts = sparse.diags(1e4 / data.cell_totals[rows]) @ block[:, genes]
        membership = time_bins.membership[rows].T.tocsr()
        sums += (membership @ normalised_counts).toarray()
        squared_sums += (membership @ normalised_counts.power(2)).toarray()
    return time_bins.build_module_tables(
        time_bins.summarise_bins(sums, squared_sums), [data.genes[gene] for gene in genes]
    )


def _build_notes(
    representative: StemidRun, scores: pd.DataFrame, depth: int | None, n_runs: int, parameters: StemidParameters
) -> Notes:
    notes, top_cluster = Notes(), scores.iloc[0]
    if depth:
        notes.add_detail(
            "downsampled",
            t"Every cell was downsampled to {depth:,} counts: the shallowest cell's, or {ParameterRef('max_depth')}.",
        )
    if top_cluster["score"] <= 0:
        notes.add_detail(
            "no_stem_cell",
            "No cluster has both a significant link and raised entropy, so none is a candidate stem cell.",
        )
    elif n_runs > 1:
        notes.add_detail(
            "typical_run",
            f"This is the most typical of {n_runs} downsamplings. The cells of {top_cluster['cluster']!r} had the top "
            f"score in {top_cluster['top_share']:.0%} of them.",
        )
    elif depth:
        notes.add_caution(
            "one_run",
            t"This is one downsampling, and the ranking can change with another: raise "
            t"{ParameterRef('n_downsamplings')} to see.",
        )
    if len(small_clusters := representative.groups.categories.difference(representative.tree.names, sort=False)):
        notes.add_detail(
            "small_clusters", f"Too small for links, and so without a score: {format_names(small_clusters, 8)}."
        )
    clustering = representative.clustering
    if clustering and (clustering.outlier_p < parameters.outlier_threshold).sum() > MAX_OUTLIER_SEEDS:
        notes.add_detail(
            "outliers", f"Of the many outliers, only the {MAX_OUTLIER_SEEDS} most extreme could found new clusters."
        )
    if len(representative.groups) > MAX_LANDMARKS:
        notes.add_detail(
            "sampled",
            f"Clusters and axes were fitted to {MAX_LANDMARKS:,} random cells, and all cells placed by them.",
        )
        if parameters.link_test not in (None, "neighbours"):
            notes.add_caution(
                "indirect_links",
                t"Among so many cells, shuffling finds indirect links too. "
                t"{ParameterRef('link_test', 'neighbours')} finds fewer.",
            )
    notes.add_detail(
        "ranking",
        "StemID ranks the clusters that are there: it gives a top score whether or not stem cells are present.",
    )
    return notes
