"""Run `label`: assign a type to each cluster, or with `vote=False` to each cell."""

from typing import Any

import pandas as pd
from scipy import special

from cellplasticity.analyses._common.gene_sets import MatchedLibrary, match_gene_sets
from cellplasticity.analyses.cell_typing.groups import resolve_groups
from cellplasticity.analyses.cell_typing.label import LabelInfo, LabelParameters, evidence
from cellplasticity.analyses.cell_typing.label.cell_names import read_cell_names
from cellplasticity.analyses.cell_typing.label.celltypist import (
    load_celltypist_model,
    match_model_genes,
    predict_cell_types,
)
from cellplasticity.contract import Context, Notes, Result, scale_progress
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.labels import sort_naturally
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.gene_sets import load_marker_sets
from cellplasticity.messages import AnalysisRef
from cellplasticity.parameters import to_column_roles

# The codes of the notes whose counts a subset makes wrong.
_COUNTING_NOTES = ("unnamed_clusters", "failed_checks", "unusable_cells")


def validate_request(data: Dataset, parameters: LabelParameters) -> None:
    sources = (parameters.model, parameters.markers, parameters.names or None, parameters.labels)
    if sum(source is not None for source in sources) != 1:
        raise InputError("Give one source of names: a CellTypist model, a table of markers, or names for the clusters.")
    key = parameters.cluster_key or data.find_cluster_key()
    if not parameters.vote and parameters.model is None:
        raise InputError("Markers and names are for whole clusters. Only a model can call each cell by itself.")
    if parameters.labels is not None:
        read_cell_names(data, parameters.labels)
        return
    if parameters.names:
        if key is None:
            raise InputError(
                t"Names need the column of clusters that they are for. Run {AnalysisRef('markers')} to find clusters."
            )
        evidence.build_name_evidence(data.get_labels(key), parameters.names, key)
        return
    data.require_linear("Naming cells")
    if key:
        data.get_labels(key)
    if parameters.model is None:
        _load_markers(data, parameters)
    else:
        match_model_genes(load_celltypist_model(parameters.model), data, parameters.cross_species, not parameters.vote)


def run_label(data: Dataset, parameters: LabelParameters, context: Context) -> Result[LabelInfo]:
    obs: dict[str, Any] = {}
    info: LabelInfo = {"types": []}
    notes = Notes()
    if parameters.model is not None:
        model = load_celltypist_model(parameters.model)
        positions = match_model_genes(model, data, parameters.cross_species, not parameters.vote)
        predictions = predict_cell_types(model, data, positions, notes, scale_progress(context.progress, 0, 0.3))
        predicted_types = pd.Categorical.from_codes(predictions.codes, predictions.types).remove_unused_categories()
        probabilities = special.expit(predictions.scores)
        obs = {"call": predicted_types, "score": predictions.scores, "probability": probabilities}
        info["about_model"] = model.description
    if parameters.labels is not None:
        labels = read_cell_names(data, parameters.labels)
        table = pd.Series(labels, name="label").value_counts().reset_index(name="n_cells")
        notes.add_caution(
            "names_by_cell",
            f"The names belong to cells, and not to the present clusters. {(labels == UNKNOWN).sum():,} cells have "
            "none. Name the clusters again to give each one name.",
        )
    elif not parameters.vote:
        by_type = pd.DataFrame({"label": predicted_types, "probability": probabilities}).groupby("label", observed=True)
        table = by_type["probability"].agg(n_cells="size", probability="mean").reset_index()
        labels, table = predicted_types, table.sort_values("n_cells", ascending=False, kind="stable")
    else:
        key, progress = parameters.cluster_key or data.find_cluster_key(), scale_progress(context.progress, 0.3, 1)
        groups = resolve_groups(data, key, parameters.seed, progress)
        if parameters.model is not None:
            table = evidence.build_vote_evidence(predictions, groups.labels)
        elif parameters.names:
            table = evidence.build_name_evidence(groups.labels, parameters.names, str(key))
        else:
            library = _load_markers(data, parameters)
            table = evidence.build_marker_evidence(data, groups.labels, library.sets)
            notes += library.notes
        labels = pd.Categorical(table["label"].reindex(groups.labels.codes), sort_naturally(set(table["label"])))
        obs |= groups.obs_columns
        info["cluster_key"] = groups.key
        notes += groups.notes
        _warn_unnamed_clusters(table[table["label"] == UNKNOWN], notes)
    if parameters.model is not None or parameters.markers is not None:
        notes.add_detail("check_names", "These names are a program's. Check them against each cluster's markers.")
    info["types"] = [name for name in labels.categories if name != UNKNOWN]
    return Result(
        obs={"": labels} | obs,
        tables={"evidence": table},
        info=info,
        notes=notes,
        figures={"labels": "The named cells"},
        listed=[""],
    )


def _load_markers(data: Dataset, parameters: LabelParameters) -> MatchedLibrary:
    headings = to_column_roles(parameters.marker_columns)
    sets, description = load_marker_sets(parameters.markers, data.species, data.get_gene_index, headings)
    library = match_gene_sets(data, sets)
    if description:
        library.notes.add_detail("marker_columns", description)
    return library


def recount_labels(layer: Layer[LabelInfo], data: Dataset) -> Result[LabelInfo]:
    """Count the present cells of each row of `evidence`. The support remains that for which the name was given."""
    table, notes = layer.table("evidence"), Notes(note for note in layer.notes if note.code not in _COUNTING_NOTES)
    column, groups = "label", layer.column("")
    if "cluster" in table:
        key = layer.info.get("cluster_key")
        clusters = pd.Series(data.get_labels(key)) if key else layer.column("cluster")
        column, groups = "cluster", clusters[groups.notna().to_numpy()]
    table = table.assign(n_cells=groups.value_counts().reindex(table[column], fill_value=0).to_numpy())
    table = table[table["n_cells"] > 0]
    if "cluster" in table:
        _warn_unnamed_clusters(table[table["label"] == UNKNOWN], notes)
    return Result(tables={"evidence": table}, info=layer.info, notes=notes, figures=layer.figures)


def _warn_unnamed_clusters(unnamed: pd.DataFrame, notes: Notes) -> None:
    if len(unnamed):
        notes.add_caution(
            "unnamed_clusters",
            f"The clusters {format_names(unnamed['cluster'], 8)}, with {unnamed['n_cells'].sum():,} cells, have no "
            "name. No type is learned from them, so they may pass for other types or for hybrids. Name them if you "
            "can.",
        )
