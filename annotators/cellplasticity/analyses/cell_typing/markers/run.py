"""Run `markers`: rank each group's genes by one-versus-rest AUROC and fold change."""

import numpy as np
import pandas as pd

from cellplasticity.analyses.cell_typing.groups import GroupExpression, read_groups, resolve_groups
from cellplasticity.analyses.cell_typing.markers import GroupQuery, MarkersInfo, MarkersParameters
from cellplasticity.contract import Context, Notes, Result
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.dataset.design import is_no_column
from cellplasticity.dataset.pseudobulk import compute_log2_fold_change
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.errors import InputError, NotFoundError
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.ranks import compute_rank_sums

_MAX_RANKED_CELLS = 20_000
_MIN_DETECTED_FRACTION, _MIN_LOG_FC, _LOG_FC_CAP = 0.1, 0.5, 4
_N_LISTED_MARKERS, _N_PLOTTED_MARKERS = 8, 10


def validate_request(data: Dataset, parameters: MarkersParameters) -> None:
    data.require_linear("Finding markers")
    if (key := _find_group_key(data, parameters)) and len(data.get_labels(key).categories) < 2:
        raise InputError(f"The column {key!r} has one group or none, and markers need two.")


def _find_group_key(data: Dataset, parameters: MarkersParameters) -> str | None:
    key = parameters.label_key
    return data.find_cluster_key() if key and is_no_column(key, data) else data.resolve_label_key(key)


def run_markers(data: Dataset, parameters: MarkersParameters, context: Context) -> Result[MarkersInfo]:
    groups = resolve_groups(data, _find_group_key(data, parameters), parameters.seed, context.progress)
    if len(names := groups.labels.categories) < 2:
        raise InputError("The cells form one group, so there is nothing to set it against.")
    context.progress(0.5, "Ranking genes")
    expression = GroupExpression.from_dataset(data, groups.labels)
    measures = {
        "log_fc": compute_log2_fold_change(
            expression.average_inside(expression.linear_sums), expression.average_outside(expression.linear_sums)
        ),
        "share": expression.average_inside(expression.n_detected),
        "share_rest": expression.average_outside(expression.n_detected),
        "mean": expression.average_inside(expression.log_sums),
    }
    is_candidate = (measures["share"] >= _MIN_DETECTED_FRACTION) & (measures["log_fc"] >= _MIN_LOG_FC)
    auroc = _compute_auroc(data, groups.labels, np.flatnonzero(is_candidate.any(axis=0)), parameters.seed)

    def build_table(group: np.ndarray, gene: np.ndarray) -> pd.DataFrame:
        columns = {"cell_type": names[group], "gene": np.array(data.genes, object)[gene], "auroc": auroc[group, gene]}
        return pd.DataFrame(columns | {name: values[group, gene] for name, values in measures.items()})

    group, gene = np.nonzero(is_candidate & (auroc > 0.5))
    # AUROC alone would rank ribosomal genes first in shallow data.
    ranking_score = (2 * auroc - 1) * np.minimum(measures["log_fc"], _LOG_FC_CAP)
    order = np.lexsort((-ranking_score[group, gene], group))
    candidates = build_table(group[order], gene[order]).assign(position=gene[order])
    markers = candidates.groupby("cell_type").head(parameters.n_genes)
    plotted_genes = markers.groupby("cell_type").head(_N_PLOTTED_MARKERS)["position"].unique()
    top_markers = markers.groupby("cell_type").head(_N_LISTED_MARKERS).groupby("cell_type")["gene"].agg(", ".join)
    notes = Notes(groups.notes)
    notes.add_detail(
        "no_p_values",
        "Markers have no p-values: groups that were found in these same counts differ whether or not they are real.",
    )
    return Result(
        obs=groups.obs_columns,
        tables={
            "markers": markers.drop(columns="position"),
            "groups": pd.DataFrame(
                {
                    "cell_type": names,
                    "n_cells": expression.sizes[:, 0],
                    "markers": top_markers.reindex(names, fill_value="").to_numpy(),
                }
            ),
            "dots": build_table(
                np.repeat(np.arange(len(names)), len(plotted_genes)), np.tile(plotted_genes, len(names))
            ),
        },
        info={"label_key": groups.key},
        notes=notes,
        figures={"dots": "The markers of each group"},
    )


def find_group_rows(layer: Layer[MarkersInfo], data: Dataset, query: GroupQuery) -> dict[str, list[int]]:
    """Return the rows that the table `groups` counts for `query.group`, or for None those that it counts nowhere."""
    key = layer.info["label_key"]
    labels = read_groups(data, key) if key else pd.Categorical(layer.column("cluster"))
    if query.group is not None and query.group not in labels.categories:
        raise NotFoundError(f"The layer {layer.name!r} has no group {query.group!r:.80}.")
    return {"rows": np.flatnonzero(labels.isna() if query.group is None else labels == query.group).tolist()}


def _compute_auroc(data: Dataset, groups: pd.Categorical, genes: np.ndarray, seed: int) -> np.ndarray:
    """Return the groups × all genes one-versus-rest AUROC on a sample of cells. It is NaN outside `genes`."""
    auroc, rows = np.full((len(groups.categories), data.n_genes), np.nan), np.flatnonzero(groups.codes >= 0)
    if len(genes):
        rows = sample_rows(rows, _MAX_RANKED_CELLS, groups.codes[rows], seed)
        membership = encode_one_hot(groups.codes[rows], len(auroc))
        group_sizes = membership.getnnz(axis=0)[:, None]
        rank_sums = compute_rank_sums(log_normalise(data.read_values(rows))[:, genes], membership)
        auroc[:, genes] = rank_sums.u_statistic / (group_sizes * (len(rows) - group_sizes))
    return auroc
