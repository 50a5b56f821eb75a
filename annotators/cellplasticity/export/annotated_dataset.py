"""Export of selected layers and curated labels, as an annotated copy of the dataset or as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from cellplasticity.analyses._common.curated_labels import to_reviewed_flags
from cellplasticity.analyses._common.file_terms import TERM_ID_SUFFIX
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import MAIN_LAYER
from cellplasticity.curation.metadata import FieldSource
from cellplasticity.curation.terms import CuratedLabels, LabelTerms
from cellplasticity.dataset.labels import REVIEWED, REVIEWED_SUFFIX
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError, format_names
from cellplasticity.export.cap import apply_terms_table, build_cap_fields
from cellplasticity.export.cellxgene_schema import validate_column_name
from cellplasticity.export.field_values import merge_field_sources, validate_field_sources
from cellplasticity.export.h5ad import load_annotated_copy, validate_destination, write_annotated_copy
from cellplasticity.export.portable import (
    ZARR_SUFFIX,
    ZIPPED_ZARR_SUFFIX,
    validate_zarr_destination,
    write_portable_file,
)
from cellplasticity.export.schema_fields import Schema
from cellplasticity.export.schema_layout import apply_schema
from cellplasticity.export.submission import Submission
from cellplasticity.export.tables import to_csv
from cellplasticity.messages import AnalysisRef

_TABLE_SUFFIXES = (".csv", ".csv.gz")
_SUFFIXES = (".h5ad", ZARR_SUFFIX, ZIPPED_ZARR_SUFFIX, *_TABLE_SUFFIXES)


@dataclass(frozen=True)
class SchemaOptions:
    """What an export adds for a portal. `schema` selects its whole layout, and `cap` only CAP's fields of the labels.

    `cap_terms` is a table of those fields, and implies `cap`. `fields` override those that the curators supplied.
    """

    schema: Schema | None = None
    cap: bool = False
    cap_terms: Path | None = None
    fields: Mapping[str, FieldSource] = field(default_factory=dict)
    gene_ids: Path | None = None
    ontology: Path | None = None

    @property
    def has_cap_fields(self) -> bool:
        return self.cap or self.cap_terms is not None or self.schema == "cap"

    def build_submission(self, terms: LabelTerms) -> Submission:
        assert self.schema
        validate_field_sources(terms.workspace.data, self.fields)
        sources = merge_field_sources(terms.metadata, terms.rule) | dict(self.fields)
        return Submission(self.schema, terms, sources, self.gene_ids)

    def apply_table(self, terms: LabelTerms) -> LabelTerms:
        return apply_terms_table(terms, self.cap_terms) if self.cap_terms else terms


def export_dataset(
    workspace: Workspace,
    path: Path,
    layers: Sequence[str] | None = None,
    curated: CuratedLabels | None = None,
    options: SchemaOptions | None = None,
    *,
    overwrite: bool = False,
) -> list[str]:
    """Write an .h5ad file, a Zarr store or a CSV file, according to the suffix of `path`, and return notes about it.

    `layers` defaults to every complete layer that is not stale. A schema needs `curated`.
    """
    data, options = workspace.data, options or SchemaOptions()
    suffix = next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), None)
    if suffix is None or (options.schema and suffix != ".h5ad"):
        raise InputError(
            f"{path.name!r} has an unsupported suffix. Use {'.h5ad' if options.schema else ', '.join(_SUFFIXES)}."
        )
    (validate_zarr_destination if suffix == ZARR_SUFFIX else validate_destination)(data, path, overwrite)
    selected_layers, notes = _select_layers(workspace, layers)
    if not selected_layers and curated is None:
        raise InputError(f"{data.name!r} has no layer to export. Run `cellplasticity annotate` first.")
    obs, uns, submission = _build_label_fields(workspace, selected_layers, curated, options, notes)

    reserved_names = {column for layer in selected_layers for column in layer.values}
    if suffix in _TABLE_SUFFIXES:
        reserved_names.add("cell")
    if conflicting_names := [name for name in obs if name in reserved_names]:
        raise InputError(
            f"The file would have {format_names(conflicting_names)} twice. "
            "Give the curated labels another name, with --as."
        )
    if suffix in _TABLE_SUFFIXES:
        columns = [data.cell_names.to_frame(name="cell"), pd.DataFrame(obs), *(layer.obs for layer in selected_layers)]
        to_csv(pd.concat([part.reset_index(drop=True) for part in columns], axis=1), path)
        return notes
    for name in obs:
        validate_column_name(name, data, is_submission=submission is not None)
    if suffix == ".h5ad" and submission is None:
        write_annotated_copy(data, selected_layers, path, obs=obs, uns=uns, overwrite=overwrite)
        return notes
    adata = load_annotated_copy(data, selected_layers, obs, uns)
    if submission:
        adata, layout_notes = apply_schema(adata, submission)
        notes += layout_notes
    write_portable_file(adata, path)
    return notes


def _build_label_fields(
    workspace: Workspace,
    layers: Sequence[Layer],
    curated: CuratedLabels | None,
    options: SchemaOptions,
    notes: list[str],
) -> tuple[dict[str, Any], dict[str, Any], Submission | None]:
    """Return the obs columns, uns entries and submission of the exported labels, and append to `notes`."""
    if curated:
        name, terms = curated.name, options.apply_table(curated.to_terms(workspace, options.ontology))
        obs = _build_curated_columns(curated, terms, notes)
    elif options.has_cap_fields:
        layer = _find_annotate_layer(layers)
        name = layer.columns["pred"]
        terms = options.apply_table(LabelTerms.from_calls(workspace, layer, options.ontology))
        obs = {f"{name}--confidence_score": layer.column("confidence").array}
    else:
        return {}, {}, None
    submission = options.build_submission(terms) if options.schema else None
    if submission:
        if problems := [f"{item.title}: {item.detail}" for item in submission.checklist if item.status == "invalid"]:
            raise InputError(" ".join(problems))
        if titles := [item.title for item in submission.checklist if item.status == "missing"]:
            notes.append(f"Not ready to submit. Missing: {'; '.join(titles)}. See `cellplasticity review checklist`.")
        notes += [f"{item.title}: {item.detail}" for item in submission.checklist if item.name == "genes"]
    if not options.has_cap_fields:
        return obs, {}, submission
    terms.require_valid_terms()
    url_values = submission.read_field("algorithm_repo_url") if submission else None
    fields = build_cap_fields(name, terms, curated is not None, url_values.first.value if url_values else "")
    if fields.blank_fields:
        notes.append(
            f"Left blank for some or all labels, and needed to publish on CAP: {', '.join(fields.blank_fields)}."
        )
    return obs | fields.obs, fields.uns, submission


def _build_curated_columns(curated: CuratedLabels, terms: LabelTerms, notes: list[str]) -> dict[str, Any]:
    """Return the labels, whether each cell was reviewed and, once a curator has confirmed any, the terms."""
    data, label_key, is_reviewed = terms.workspace.data, curated.label_key, ~curated.labels.isna()
    fallback_text = f"keep their label from {label_key!r}" if label_key else "are unknown"
    notes.append(f"{curated.name!r}: curators decided {is_reviewed.sum():,} cells. The others {fallback_text}.")
    if (earlier_flags := f"{label_key}{REVIEWED_SUFFIX}") in data.column_names:
        is_reviewed |= data.get_levels(earlier_flags) == REVIEWED
    obs = {curated.name: terms.labels, curated.name + REVIEWED_SUFFIX: to_reviewed_flags(is_reviewed)}
    if terms.confirmed_ids or terms.supplied_ids:
        valid_terms = terms.require_valid_terms()
        obs[curated.name + TERM_ID_SUFFIX] = terms.to_column({label: term.id for label, term in valid_terms.items()})
        obs[f"{curated.name}_ontology_term"] = terms.to_column(
            {label: term.name for label, term in valid_terms.items()}
        )
        if labels := [label for label in terms.types if label not in valid_terms]:
            notes.append(f"No term is confirmed for {format_names(labels)}, whose term is exported as unknown.")
    return obs


def _select_layers(workspace: Workspace, names: Sequence[str] | None) -> tuple[list[Layer], list[str]]:
    entries = workspace.repository.get_entries().values()
    if names is None:
        names = [entry.name for entry in entries if entry.complete and not entry.stale]
        notes = [
            f"Left out {entry.name!r}, which is stale or unfinished." for entry in entries if entry.name not in names
        ]
    else:
        outdated = [entry.name for entry in entries if entry.name in names and entry.stale == "refit"]
        notes = [f"{name!r} builds on a layer that has since been replaced or deleted." for name in outdated]
    layers = [workspace.repository.load_current_layer(name) for name in dict.fromkeys(names)]
    return layers, [f"Layers: {', '.join(layer.name for layer in layers) or 'none'}.", *notes]


def _find_annotate_layer(layers: Sequence[Layer]) -> Layer:
    for layer in layers:
        if layer.annotator == MAIN_LAYER:
            return layer
    raise InputError(
        t"CAP fields describe a set of labels. Export curated labels, or a layer from {AnalysisRef(MAIN_LAYER)}."
    )
