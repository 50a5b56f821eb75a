"""The Python interface. Each annotator's function is generated from its declaration."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

from cellplasticity.analyses.annotate import ANNOTATOR, TRAINING_PARAMETERS, AnnotateParameters
from cellplasticity.contract import Annotator, Note, Progress, ignore_progress, make_caution
from cellplasticity.contract.layer import STALENESS_MESSAGES, Layer, LayerEntry
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity.dataset.generated_columns import UNS_KEY
from cellplasticity.engine.manifest import Manifest
from cellplasticity.engine.parameter_resolution import ParameterResolver
from cellplasticity.engine.request import Request
from cellplasticity.engine.subsets import recount_layer
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError, PlasticityWarning, format_names
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.lazy_modules import anndata
from cellplasticity.parameters import validate_parameters

if TYPE_CHECKING:
    import pandas as pd

    from cellplasticity.curation.terms import LabelTerms
    from cellplasticity.models.model import Model

type Data = anndata.AnnData | str | os.PathLike[str]


def open_workspace(data: Data) -> Workspace:
    """Return the workspace of an AnnData or of the path of an .h5ad file."""
    if isinstance(data, str | os.PathLike):
        return Workspace.open(data)
    if isinstance(data, anndata.AnnData):
        return Workspace.from_anndata(data)
    raise InputError(f"An AnnData or the path of an .h5ad file was expected, not a {type(data).__name__}.")


def open_workspace_for_reading(data: Data) -> Workspace:
    """Like `open_workspace`, but read the layers in the file's own `uns` if its store directory has none."""
    if not isinstance(data, str | os.PathLike):
        return open_workspace(data)
    workspace, location = Workspace.open(data, Manifest()), Location.from_address(data)
    if workspace.repository.get_entries() or location.is_remote or not workspace.data.source.list_keys("uns", UNS_KEY):
        return workspace
    embedded_workspace = Workspace.from_anndata(anndata.read_h5ad(location.open(), backed="r"))
    embedded_workspace.data.name = workspace.data.name
    return embedded_workspace


def open_layer_workspace(layer: Layer) -> Workspace:
    """Open `layer.dataset`, which must have the layer's cells. It may by now store another layer of that name."""
    if layer.dataset is None:
        raise InputError(f"This layer does not know its dataset. Give the AnnData or path, with layer={layer.name!r}.")
    workspace = open_workspace_for_reading(layer.dataset)
    if layer.stale == "dataset" or not workspace.data.cell_names.equals(layer.cells):
        raise InputError(f"The dataset has changed since the layer {layer.name!r} was made. Make it again.")
    return workspace


@cache
def build_annotator_function(annotator: Annotator) -> Callable[..., Layer]:
    """Return `cp.<annotator.name>`. It is cached and has that qualified name, so that it can be pickled."""
    common_fields = ("name", "overwrite", "matrix", "gene_key")
    field_names = sorted(
        annotator.parameters.model_fields, key=lambda name: (name != annotator.usage.positional, name in common_fields)
    )

    def run_annotator(adata: Data, *values: Any, progress: Progress = ignore_progress, **parameters: Any) -> Layer:
        if len(values) > 1 or (values and field_names[0] in parameters):
            raise TypeError(f"{annotator.name}() takes parameters after {field_names[0]} by name only")
        workspace = open_workspace(adata)
        request = workspace.plan_request(annotator.name, dict(zip(field_names, values, strict=False)) | parameters)
        pending_names = [base.name for base in request.dependencies.values() if isinstance(base, Request)]
        for name in set(pending_names) & workspace.repository.get_entries().keys():
            message = f"The layer {name!r} no longer matches the data, and is being recomputed."
            warnings.warn(message, PlasticityWarning, stacklevel=2)
        layer = workspace.run_request(request, progress=progress)
        _warn_about_cautions(layer.notes)
        return layer.to_detached(adata)

    run_annotator.__module__ = "cellplasticity"
    run_annotator.__name__ = run_annotator.__qualname__ = annotator.name
    run_annotator.__signature__ = _build_signature(annotator, field_names)  # type: ignore[attr-defined]
    run_annotator.__doc__ = _build_docstring(annotator, field_names)
    return run_annotator


def _build_signature(annotator: Annotator, field_names: Sequence[str]) -> inspect.Signature:
    """Return the signature `(adata, <first field>, *, <other fields>, progress)`."""
    positional, keyword_only = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("adata", positional)]
    for index, name in enumerate(field_names):
        field = annotator.parameters.model_fields[name]
        default = inspect.Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
        parameters.append(inspect.Parameter(name, keyword_only if index else positional, default=default))
    return inspect.Signature([*parameters, inspect.Parameter("progress", keyword_only, default=ignore_progress)])


def _build_docstring(annotator: Annotator, field_names: Sequence[str]) -> str:
    """Return a docstring in numpydoc format."""
    return "\n".join(
        [
            f"{annotator.summary}\n",
            "Given an AnnData, it writes the layer into it. Given a path, it stores the layer beside the file.\n",
            "Parameters\n----------",
            *(f"{name}\n    {annotator.parameters.model_fields[name].description}" for name in field_names),
            "progress\n    Called with the fraction done and a message.\n",
            "Returns\n-------\nThe layer, whose columns start with cp_ and its name.",
            f"{fill(annotator.usage.outputs, 110)}\n",
            f"Examples\n--------\n>>> layer = cp.{annotator.name}({f'adata, {annotator.usage.example}'.strip(', ')})",
        ]
    )


def fit(
    adata: Data,
    label_key: str | Sequence[str] | None = None,
    *,
    progress: Progress = ignore_progress,
    **parameters: Any,
) -> Model:
    """Train a model on a labelled dataset, to save or to pass to `annotate` as `reference`. Nothing is written.

    It accepts the parameters of `annotate` that affect training.
    """
    from cellplasticity.analyses.annotate.training import fit_from_dataset_labels

    workspace, values = open_workspace(adata), {"label_key": label_key, **parameters}
    explicit_values = {key: value for key, value in values.items() if value is not None}
    if unsupported_names := explicit_values.keys() & AnnotateParameters.model_fields.keys() - set(TRAINING_PARAMETERS):
        unsupported, supported = format_names(sorted(unsupported_names)), format_names(TRAINING_PARAMETERS)
        raise InputError(f"fit has no parameter {unsupported}. It takes {supported}.")
    if "gene_sets" in explicit_values:
        explicit_values["gene_sets"] = workspace.resources.resolve_resource("gene_sets", explicit_values["gene_sets"])
    resolver = ParameterResolver(workspace.repository, workspace.manifest)
    explicit_values, _ = resolver.fill_design(ANNOTATOR, explicit_values)
    training_parameters = validate_parameters(AnnotateParameters, explicit_values, "fit")
    data = workspace.data.with_matrix(training_parameters.matrix, training_parameters.gene_key)
    model = fit_from_dataset_labels(data, training_parameters, progress)
    _warn_about_cautions(model.notes)
    return model


def _warn_about_cautions(notes: list[Note]) -> None:
    for note in notes:
        if note.level == "caution":
            warnings.warn(PlasticityWarning(note), stacklevel=3)


def layers(adata: Data) -> list[LayerEntry]:
    """Return the entries of all layers in an AnnData, or in the store beside an .h5ad file."""
    return open_workspace_for_reading(adata).repository.list_layers()


def get_layer(adata: Data, name: str = MAIN_LAYER) -> Layer:
    """Return the stored layer `name`, with a warning if it is out of date."""
    repository = open_workspace_for_reading(adata).repository
    layer = recount_layer(repository, repository.load_layer(name))
    if layer.stale:
        reason, advice = STALENESS_MESSAGES[layer.stale], f"cp.rerun(data, {name!r}) recomputes it."
        stale_note = make_caution("stale", f"The layer {name!r} is out of date. {reason} {advice}")
        warnings.warn(PlasticityWarning(stale_note), stacklevel=2)
    return layer.to_detached(adata)


def rerun(adata: Data, name: str = MAIN_LAYER, *, progress: Progress = ignore_progress) -> Layer:
    """Recompute the stored layer `name` with its recorded parameters, after any out-of-date layer that it builds on."""
    workspace = open_workspace(adata)
    layer = workspace.run_request(workspace.plan_rerun(name), progress=progress)
    _warn_about_cautions(layer.notes)
    return layer.to_detached(adata)


def get_column(adata: Data, name: str, kind: str, key: str) -> pd.Series:
    """Return a column that the layer `name` computes on request, such as one pair's bias. See `Layer.on_request`."""
    return open_workspace_for_reading(adata).derive_column(name, kind, key)


def _open_label_terms(
    workspace: Workspace, label_key: str | None, source: str | Path | None, **options: Any
) -> LabelTerms:
    from cellplasticity.curation.terms import LabelTerms, find_ontology_path

    return LabelTerms.from_column(workspace, label_key, ontology_path=find_ontology_path(workspace, source), **options)


def confirm_terms(
    adata: Data,
    terms: Mapping[str, str | None],
    label_key: str | None = None,
    *,
    curator: str | None = None,
    source: str | Path | None = None,
) -> None:
    """Confirm the Cell Ontology term of each label in `terms`, given by id or name. None withdraws one.

    Given a path, it saves them beside the labels of `curator`, by default this account's. Given an AnnData, it writes
    the column `<label_key>_ontology_term_id`. `source` is an OBO file to use in place of the download.
    """
    label_terms = _open_label_terms(open_workspace(adata), label_key, source)
    if isinstance(adata, anndata.AnnData):
        column: Any = label_terms.to_column(label_terms.term_ids | label_terms.validate_terms(terms))
        if (key := f"{label_terms.label_key}_ontology_term_id") in adata.obs:
            # The cells of other labels may have ids that are finer than their label.
            column = adata.obs[key].astype(object).mask(label_terms.labels.isin(list(terms)), list(column))
        adata.obs[key] = column.astype("category")
    else:
        label_terms.save_records(curator, terms)


def get_terms(
    adata: Data,
    label_key: str | None = None,
    *,
    curators: Sequence[str] | None = None,
    resolve: MergeRule = "refuse",
    source: str | Path | None = None,
) -> dict[str, str]:
    """Return each label's Cell Ontology id: the confirmed one, or else the file's own. An invalid one is an error."""
    label_terms = _open_label_terms(open_workspace(adata), label_key, source, curators=curators, rule=resolve)
    return {label: term.id for label, term in label_terms.require_valid_terms().items()}


def compare_labels(
    adata: Data,
    reference: Data | None = None,
    *,
    layer: str = MAIN_LAYER,
    label_key: str | None = None,
    source: str | Path | None = None,
) -> pd.DataFrame:
    """Return each label's relation to the types of `reference`, which the annotate `layer` mapped the cells to.

    The relation is same, broader, narrower or new, and `agreement` is the fraction of cells that were called so.
    """
    from cellplasticity.curation.study_comparison import compare_studies

    workspace = open_workspace_for_reading(adata)
    annotate_layer = workspace.repository.load_current_layer(layer).require_annotator(MAIN_LAYER)
    query_terms = _open_label_terms(workspace, label_key or annotate_layer.info["label_key"], source)
    reference_workspace = None if reference is None else open_workspace(reference)
    return compare_studies(query_terms, annotate_layer, reference_workspace)
