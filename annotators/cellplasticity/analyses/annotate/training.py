"""The source of annotate's model: the dataset's own labels, a labelled reference, or a saved model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.contract import Notes, Progress
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.labels import is_non_type_label, remove_non_type_labels
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.formats import CONTAINER_SUFFIXES
from cellplasticity.io.readers.gene_sets import load_gene_sets
from cellplasticity.lazy_modules import anndata
from cellplasticity.models.fitting import fit_model
from cellplasticity.models.gene_matching import find_shared_genes
from cellplasticity.models.loading import load_model
from cellplasticity.models.model import Model
from cellplasticity.models.serialization import is_model_file
from cellplasticity.plasticity.rescoring import get_model


def open_reference(reference: Any) -> Model | Dataset:
    """Resolve `reference`, which is a `Model`, an AnnData or the path of either."""
    if isinstance(reference, Model):
        return reference
    if not isinstance(reference, Path):
        if isinstance(reference, anndata.AnnData):
            return Dataset.from_anndata(reference)
        raise InputError(f"A reference is a model, an AnnData or the path of either, not a {type(reference).__name__}.")
    is_dataset = reference.suffix.lower() in (".h5ad", *CONTAINER_SUFFIXES) and not is_model_file(reference)
    return Dataset.open(reference) if is_dataset else load_model(reference)


def get_training_labels(data: Dataset, key: str | None, train: np.ndarray | None = None) -> tuple[str, pd.Categorical]:
    """Return (label column, labels to learn). Raise `InputError` unless the cells in the mask `train` have two types.

    Cells that failed the quality checks become unlabelled. So do those whose label names no type, and a type with one
    training cell, which cannot be both trained on and held out.
    """
    key = str(data.get_column(key or data.find_label_key()).name)
    labels, non_type_labels, single_cell_types = _filter_labels(data, key, train)
    types = (labels if train is None else labels[train]).remove_unused_categories().categories
    if len(types) < 2:
        scope = "" if train is None else " among the control cells"
        if ignored_labels := non_type_labels + single_cell_types:
            scope += f", apart from labels that name no type or have one cell ({format_names(ignored_labels, 5)})"
        raise InputError(
            f"The column {key!r} has {f'only one cell type, {types[0]!r}' if len(types) else 'no labels'}{scope}, "
            f"and two types are needed. Other columns that could serve: {format_names(data.list_label_candidates())}."
        )
    return key, labels


def _filter_labels(
    data: Dataset, key: str | None, train: np.ndarray | None
) -> tuple[pd.Categorical, list[str], list[str]]:
    """Return (labels to learn, values that name no type, types with one cell in the mask `train`)."""
    key = key or data.find_label_key()
    labels = remove_non_type_labels(data.get_labels(key))
    labels[data.is_low_quality] = None
    cell_counts = (labels if train is None else labels[train]).value_counts()
    single_cell_types = list(cell_counts.index[cell_counts == 1])
    non_type_labels = list(filter(is_non_type_label, data.get_levels(key).categories))
    return labels.remove_categories(single_cell_types), non_type_labels, single_cell_types


def build_label_hierarchy(
    data: Dataset, labels: pd.Categorical, keys: Sequence[str] | None
) -> dict[str, dict[str, str]]:
    """Return, for each of the coarser columns `keys`, the parent of each label. Raise if a label has several."""
    levels = {}
    for key in keys or ():
        columns = {"fine": remove_non_type_labels(labels), "broad": remove_non_type_labels(data.get_labels(key))}
        pairs = pd.DataFrame(columns).dropna().drop_duplicates().astype(str)
        if len(ambiguous_labels := pairs["fine"][pairs["fine"].duplicated()]):
            label = ambiguous_labels.iloc[0]
            conflicting_parents = format_names(pairs["broad"][pairs["fine"] == label], 4)
            raise InputError(
                f"Each label must lie within one type of {key!r}, and {label!r} lies in {conflicting_parents}. "
                "List the columns from the coarsest to the finest, and correct the cells on which they disagree."
            )
        # A label with no parent is its own parent.
        parents = {name: name for name in labels.categories} | dict(pairs.to_numpy().tolist())
        if len(set(parents.values())) < 2:
            raise InputError(f"The column {key!r} has only one type, and two are needed. Leave it out.")
        levels[str(data.get_column(key).name)] = parents
    return levels


def get_control_mask(data: Dataset, parameters: AnnotateParameters) -> np.ndarray | None:
    """Return the mask of the control cells, which are trained on, or None if there are no conditions."""
    if parameters.condition_key is None:
        return None
    design = Design.from_parameters(data, parameters).validate_for_comparison()
    return np.asarray(design.condition == design.control)


def fit_from_dataset_labels(data: Dataset, parameters: AnnotateParameters, progress: Progress) -> Model:
    train, groups = get_control_mask(data, parameters), Design.from_parameters(data, parameters).individual
    _, labels = get_training_labels(data, parameters.label_key, train)
    return fit_with_parameters(data, labels, parameters, progress, train=train, groups=groups)


def load_or_fit_model(data: Dataset, parameters: AnnotateParameters, progress: Progress) -> Model:
    if parameters.reference is None:
        return fit_from_dataset_labels(data, parameters, progress)
    reference = open_reference(parameters.reference)
    if isinstance(reference, Model):
        # A layer's model was adapted to that layer's cells.
        return _with_device(reference.without_adaptation(), parameters.device)
    _, labels = get_training_labels(reference, parameters.label_key)
    genes = find_shared_genes(reference, data, cross_species=parameters.cross_species)
    # The reference may be the dataset's own controls, whose samples must be held out as they are without a reference.
    has_groups = (parameters.donor_key or parameters.sample_key) in reference.column_names
    groups = Design.from_parameters(reference, parameters).individual if has_groups else None
    return fit_with_parameters(reference, labels, parameters, progress, genes=genes, groups=groups)


def get_fallback_inputs(layer: Layer) -> dict[str, Any]:
    """Return the layer's stored model as `reference`, so that a rerun does not need the original reference."""
    return {"reference": get_model(layer)} if layer.parameters.get("reference") else {}


def fit_with_parameters(
    data: Dataset, labels: pd.Categorical, parameters: AnnotateParameters, progress: Progress, **options: Any
) -> Model:
    source = parameters.gene_sets
    model = fit_model(
        data,
        labels,
        classifier=parameters.classifier,
        gene_sets=None if source is None else load_gene_sets(source, data.species, data.genes),
        levels=build_label_hierarchy(data, labels, parameters.broad_keys),
        n_folds=parameters.n_folds,
        in_sample=parameters.in_sample,
        seed=parameters.seed,
        device_name=parameters.device,
        progress=progress,
        **options,
    )
    label_notes = _build_label_notes(data, parameters.label_key, options.get("train"), model.types)
    return replace(model, notes=[*label_notes, *model.notes])


def _build_label_notes(data: Dataset, key: str | None, train: np.ndarray | None, learned_types: list[str]) -> Notes:
    """Return one note for each reason why a value of the column `key` is not among `learned_types`."""
    labels, non_type_labels, single_cell_types = _filter_labels(data, key, train)
    notes, cell_noun = Notes(), "cell" if train is None else "control cell"
    if non_type_labels:
        notes.add_detail(
            "non_type_labels",
            f"These labels name no cell type, so they were not learned: {format_names(non_type_labels)}. "
            "Cells that carry them are scored like unlabelled cells.",
        )
    if single_cell_types := [name for name in single_cell_types if name not in learned_types]:
        notes.add_caution(
            "single_cell_types",
            f"These types have only one {cell_noun} each, so they were not learned: {format_names(single_cell_types)}.",
        )
    if absent_types := [name for name in labels.categories if name not in learned_types]:
        notes.add_caution(
            "type_not_learned",
            f"The model has no type {format_names(absent_types)}, since no usable {cell_noun} carries that label.",
        )
    return notes


def _with_device(model: Model, device_name: str | None) -> Model:
    """Return a copy of a TOSICA `model` that scores on `device_name`. Other classifiers always use the CPU."""
    if device_name is None or model.classifier != "tosica":
        return model
    return replace(model, members=[replace(cast(Any, member), device_name=device_name) for member in model.members])
