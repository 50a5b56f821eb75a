"""A dataset's readiness for CELLxGENE or CAP: the values that its export would have, and a checklist of the rest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.curated_labels import apply_curated_labels
from cellplasticity.analyses._common.file_terms import TERM_ID_SUFFIX
from cellplasticity.cell_ontology.validation import parse_term_id, resolve_term
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.curation.metadata import FieldSource
from cellplasticity.curation.refit import read_original_labels
from cellplasticity.curation.terms import LabelTerms
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.engine.layer_data import add_stored_embeddings
from cellplasticity.errors import InputError, format_names
from cellplasticity.export.cap import build_cap_table
from cellplasticity.export.field_values import FieldValues, parse_field_source, read_dataset_field
from cellplasticity.export.gene_ids import find_gene_ids
from cellplasticity.export.schema_fields import FIELDS, Schema, SchemaField

Status = Literal["ok", "missing", "invalid"]
_HUMAN, _MOUSE = "NCBITaxon:9606", "NCBITaxon:10090"
_STAGE_PREFIXES = {_HUMAN: "HsapDv", _MOUSE: "MmusDv"}
# A var that has ids for fewer of its genes is taken to have none, since the export leaves out those without one.
_MIN_ID_FRACTION = 0.5


class ChecklistItem(NamedTuple):
    name: str
    title: str
    status: Status
    detail: str


@dataclass(frozen=True)
class Submission:
    """The labels of `terms`, with the supplied `sources` of fields and an optional table of gene ids."""

    schema: Schema
    terms: LabelTerms
    sources: Mapping[str, FieldSource]
    gene_table_path: Path | None = None

    @property
    def data(self) -> Dataset:
        return self.terms.workspace.data

    @property
    def fields(self) -> list[SchemaField]:
        return [field for field in FIELDS.values() if self.schema in field.schemas]

    def read_field(self, name: str) -> FieldValues | None:
        """Return the supplied values of the field `name`, or else the dataset's. Raise InputError if one is invalid."""
        if name in self.sources:
            return parse_field_source(self.data, FIELDS[name], self.sources[name])
        return read_dataset_field(self.data, FIELDS[name])

    @cached_property
    def gene_ids(self) -> pd.Series | None:
        """The id of each column of the matrix that is read, or None if most have none."""
        ids = find_gene_ids(self.data.source.read_var(self.data.matrix_info.source), self.gene_table_path)
        return ids if ids.notna().mean() >= _MIN_ID_FRACTION else None

    @cached_property
    def embedding(self) -> tuple[str, np.ndarray] | None:
        return add_stored_embeddings(self.terms.workspace.repository, self.data).find_embedding()

    @cached_property
    def cell_type_ids(self) -> pd.Categorical:
        """Each cell's id: that of its label, or else its own in the file, unless it was relabelled."""
        ids = self.terms.to_column({label: term.id for label, term in self.terms.require_valid_terms().items()})
        if (key := "cell_type" + TERM_ID_SUFFIX) not in self.data.column_names:
            return ids
        no_decisions = pd.Categorical([None] * self.data.n_cells)
        original_labels = apply_curated_labels(
            no_decisions, read_original_labels(self.terms.workspace, self.terms.label_key)
        )
        is_unchanged = np.asarray(original_labels, object) == np.asarray(self.terms.labels, object)
        is_disputed = self.terms.labels.isin(list(self.terms.confirmed_ids))
        file_ids = pd.Series(self.data.get_levels(key), dtype=object)
        file_ids = file_ids.where(is_unchanged & (ids == UNKNOWN) & ~is_disputed)
        for term_id in filter(parse_term_id, file_ids.dropna().unique()):
            resolve_term(self.terms.ontology, key, term_id)
        return pd.Categorical(file_ids.fillna(pd.Series(ids, dtype=object)))

    @cached_property
    def checklist(self) -> list[ChecklistItem]:
        """Every requirement of the schema. An invalid item blocks the export, and a missing one is left out of it."""
        checks: list[tuple[str, str, Callable[[], tuple[bool, str]]]] = [
            ("terms", "Cell Ontology terms", self._check_terms),
            ("counts", "Raw counts", self._check_counts),
            ("genes", "Ensembl gene ids", self._check_genes),
            ("embedding", "Embedding", self._check_embedding),
            *((field.name, field.title, partial(self._check_field, field)) for field in self.fields),
        ]
        if self.schema == "cap":
            checks.insert(1, ("evidence", "Evidence for each label", self._check_evidence))
        items = []
        for name, title, check in checks:
            try:
                is_complete, detail = check()
                items.append(ChecklistItem(name, title, "ok" if is_complete else "missing", detail))
            except InputError as error:
                items.append(ChecklistItem(name, title, "invalid", str(error).removeprefix(f"{title}: ")))
        return items

    def _check_terms(self) -> tuple[bool, str]:
        labels_without_id = set(self.terms.labels[self.cell_type_ids == UNKNOWN])
        if labels := [label for label in self.terms.types if label in labels_without_id]:
            return False, f"No term is confirmed for {format_names(labels, 6)}, whose type is exported as unknown."
        n_cells_with_id = int((self.cell_type_ids != UNKNOWN).sum())
        return n_cells_with_id > 0, f"{n_cells_with_id:,} of {self.data.n_cells:,} cells have one."

    def _check_evidence(self) -> tuple[bool, str]:
        is_blank = build_cap_table(self.terms).loc[self.terms.types].drop(columns="rationale_dois") == ""
        # A label need not be in the ontology, and `_check_terms` reports those that have no term.
        is_blank = is_blank.drop(columns=is_blank.filter(like="cell_ontology").columns)
        if is_blank.any(axis=None):
            names, labels = is_blank.columns[is_blank.any()], is_blank.index[is_blank.any(axis=1)]
            return False, f"{', '.join(names)}: blank for some of {format_names(labels, 6)}."
        return True, "Every label has its rationale and markers."

    def _check_counts(self) -> tuple[bool, str]:
        if self.data.matrix_info.kind != "counts":
            return False, f"The file has {self.data.matrix_info}. Add the counts as a layer or raw.X."
        if self.schema == "cellxgene" and (n_empty_cells := (~self.data.is_usable).sum()):
            return False, f"{n_empty_cells:,} cells have no counts. Remove them from the dataset."
        return True, f"In {self.data.matrix_info.source}."

    def _check_genes(self) -> tuple[bool, str]:
        if (ids := self.gene_ids) is None:
            return False, "Most genes have no Ensembl id. Give a table with the columns ensembl_id and symbol."
        omission = f" The other {ids.isna().sum():,} are left out." if ids.hasnans else ""
        advice = (
            "" if self.gene_table_path else " The portals reject retired ids, which a table of current ones removes."
        )
        return True, f"{ids.count():,} genes have one.{omission}{advice}"

    def _check_embedding(self) -> tuple[bool, str]:
        return (True, self.embedding[0]) if self.embedding else (False, "Run `embedding`, or add one to obsm.")

    def _check_field(self, field: SchemaField) -> tuple[bool, str]:
        if (field_values := self.read_field(field.name)) is None:
            return False, ""
        values = list(dict.fromkeys(field_values.values.values()))
        self._validate_for_organism(field, [value for value, _ in values])
        text = "; ".join(f"{name} ({value})" if name not in ("", value) else value for value, name in values[:6])
        if self.schema == "cap" and field.is_term and not all(name for _, name in values):
            return False, f"{text}. CAP also needs each term's name: give {field.example}."
        return True, text + ("; …" if len(values) > 6 else "")

    def _validate_for_organism(self, field: SchemaField, values: list[str]) -> None:
        if field.name not in ("development_stage", "self_reported_ethnicity"):
            return
        organism = organisms.first.value if (organisms := self.read_field("organism")) else None
        if field.name == "self_reported_ethnicity" and organism not in (None, _HUMAN) and values != ["na"]:
            raise InputError("It must be na, since the organism is not human.")
        prefix = _STAGE_PREFIXES.get(organism or "", "") if field.name == "development_stage" else ""
        if other_ids := [value for value in values if ":" in value and not value.startswith(prefix)]:
            raise InputError(f"{format_names(other_ids)} is no stage of this organism, whose ids start {prefix}.")
