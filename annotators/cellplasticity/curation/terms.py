"""The Cell Ontology terms of a set of labels: those that curators confirmed, over those of the dataset's own file.

A confirmation applies while its label still denotes the same cells. If the cells have since got another name, or the
name other cells, it is only offered again, because the change may have been a correction of their type.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.curated_labels import apply_curated_labels
from cellplasticity.analyses._common.file_terms import read_file_term_ids
from cellplasticity.cell_ontology.terms import Ontology, Term, is_ontology_cached, load_ontology
from cellplasticity.cell_ontology.validation import resolve_term
from cellplasticity.cell_ontology.words import is_identifier_label, list_content_words
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity.curation.decisions import record_decision
from cellplasticity.curation.merge_rules import MergeRule
from cellplasticity.curation.merging import merge_curator_labels
from cellplasticity.curation.metadata import CuratorMetadata, LabelRecord, edit_metadata, read_metadata
from cellplasticity.curation.refit import read_original_labels
from cellplasticity.dataset.cell_identity import make_unique_names
from cellplasticity.dataset.labels import is_non_type_label
from cellplasticity.dataset.sources import FileSource, LoadedSource
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError, format_names

_N_SAMPLED_CELLS = 100


def find_ontology_path(workspace: Workspace, source: str | Path | None = None) -> Path | None:
    """Return the OBO file `source`, or else the dataset's newest ontology resource. None stands for the download."""
    sources = [source] if source else [resource.name for resource in workspace.resources.list_resources("ontology")]
    paths = [workspace.resources.resolve_resource("ontology", value, remote=not source) for value in sources]
    return max(paths, key=lambda path: path.stat().st_mtime, default=None)


def find_layer_terms(workspace: Workspace, layer: Layer) -> dict[str, tuple[str, str | None]]:
    """Return the (id, name) of each type of the annotate `layer` that has a confirmed term, or one in the file.

    This never downloads the ontology. Without a local copy, the ids are not validated and the names are None.
    """
    label_key = layer.info["label_key"] if layer.info["source"] == "labels" else layer.columns["pred"]
    terms = LabelTerms.from_column(workspace, label_key)
    if terms.ontology_path or is_ontology_cached():
        return {label: (term.id, term.name) for label, term in terms.terms.items()}
    return {label: (term_id, None) for label, term_id in terms.term_ids.items()}


def find_annotation_directory(workspace: Workspace) -> AnnotationDirectory | None:
    """Return the directory of the curators' files, or None for an AnnData."""
    source = workspace.data.source
    return AnnotationDirectory(source.location.address) if isinstance(source, FileSource | LoadedSource) else None


@dataclass(frozen=True)
class CuratedLabels:
    """The merged decisions of `curators`, who are all if that is None, under the column name `name`."""

    name: str
    # Missing where no curator has decided.
    labels: pd.Categorical
    # The column that labels the remaining cells.
    label_key: str | None
    curators: Sequence[str] | None = None
    rule: MergeRule = "refuse"

    def to_terms(self, workspace: Workspace, ontology_path: Path | None = None) -> LabelTerms:
        """Return the terms of the decided labels over the original ones."""
        labels = apply_curated_labels(self.labels, read_original_labels(workspace, self.label_key))
        return LabelTerms.from_labels(workspace, labels, self.label_key, self.curators, self.rule, ontology_path)


@dataclass(frozen=True)
class LabelTerms:
    """The terms of `labels`, which derive from the column `label_key`. `rule` settles the curators' disagreements."""

    workspace: Workspace
    labels: pd.Categorical
    label_key: str | None
    metadata: Mapping[str, CuratorMetadata] = field(default_factory=dict)
    rule: MergeRule = "refuse"
    ontology_path: Path | None = None
    # What the caller gives for this use only, by label. It overrides the curators'.
    supplied_ids: Mapping[str, str] = field(default_factory=dict)
    supplied_evidence: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def from_labels(
        cls,
        workspace: Workspace,
        labels: pd.Categorical,
        label_key: str | None,
        curators: Sequence[str] | None = None,
        rule: MergeRule = "refuse",
        ontology_path: Path | None = None,
    ) -> Self:
        """Read the metadata of `curators`, by default of all. `ontology_path` defaults to `find_ontology_path`."""
        directory = find_annotation_directory(workspace)
        metadata = read_metadata(directory, curators) if directory else {}
        return cls(workspace, labels, label_key, metadata, rule, ontology_path or find_ontology_path(workspace))

    @classmethod
    def from_column(cls, workspace: Workspace, label_key: str | None = None, **options: Any) -> Self:
        """Return `from_labels` of a column of the dataset or of a layer, by default the cell types."""
        label_key = label_key or workspace.data.find_label_key()
        labels = read_original_labels(workspace, label_key)
        assert labels is not None
        return cls.from_labels(workspace, labels, label_key, **options)

    @classmethod
    def from_calls(cls, workspace: Workspace, layer: Layer, ontology_path: Path | None = None) -> Self:
        """Return `from_labels` of the types that the annotate `layer` calls, with all curators' terms."""
        label_key = layer.info["label_key"] if layer.info["source"] == "labels" else None
        return cls.from_labels(workspace, pd.Categorical(layer.column("pred")), label_key, ontology_path=ontology_path)

    @cached_property
    def ontology(self) -> Ontology:
        return load_ontology(self.ontology_path)

    @cached_property
    def types(self) -> list[str]:
        """The labels that have cells and name a cell type."""
        return [label for label in self.labels.remove_unused_categories().categories if not is_non_type_label(label)]

    @cached_property
    def records(self) -> dict[str, dict[str, LabelRecord]]:
        """The records that apply, by curator and current label."""
        return {curator: self._match_records(metadata) for curator, metadata in self.metadata.items()}

    @cached_property
    def _confirmations(self) -> pd.DataFrame:
        """Labels × curators ids, missing where a curator has confirmed none."""
        columns = {
            curator: {label: record.term_id or None for label, record in records.items()}
            for curator, records in self.records.items()
        }
        return pd.DataFrame(columns, self.types, dtype=object).dropna(how="all")

    @cached_property
    def confirmed_ids(self) -> dict[str, str]:
        """The id that the curators settled on for each label. Under the rule "unknown", a disputed one is "unknown"."""
        if (table := self._confirmations).empty:
            return {}
        merged_ids = merge_curator_labels(table, "unknown" if self.rule == "refuse" else self.rule)
        return pd.Series(merged_ids, table.index, object).dropna().to_dict()

    @cached_property
    def term_ids(self) -> dict[str, str]:
        """Each label's confirmed id, or else that in the dataset's file. This needs no ontology, and validates none."""
        data = self.workspace.data
        key = self.label_key if self.label_key in data.column_names else data.resolve_label_key()
        file_ids = {
            label: term_id
            for label, term_id in (read_file_term_ids(data, key) if key else {}).items()
            if key == self.label_key or not is_identifier_label(label)
        }
        term_ids = file_ids | self.confirmed_ids | dict(self.supplied_ids)
        return {label: term_ids[label] for label in self.types if term_ids.get(label, UNKNOWN) != UNKNOWN}

    @cached_property
    def problems(self) -> dict[str, str]:
        """Why a label's term is refused: it is disputed, unknown, obsolete or mismatched."""
        problems = {}
        for label, row in self._confirmations.iterrows():
            if self.rule == "refuse" and row.nunique() > 1 and label not in self.supplied_ids:
                problems[str(label)] = (
                    f"The curators gave {label!r} different terms ({format_names(row.dropna().unique())}). "
                    "Name one curator, or choose a rule to resolve them."
                )
        for label, term_id in self.term_ids.items():
            ontology = self.ontology
            try:
                resolve_term(ontology, label, term_id)
            except InputError as error:
                problems[label] = str(error)
        return problems

    @cached_property
    def terms(self) -> dict[str, Term]:
        """The valid term of each label that has one."""
        valid_labels = [label for label in self.term_ids if label not in self.problems]
        return {label: self.ontology.terms[self.term_ids[label]] for label in valid_labels}

    def require_valid_terms(self) -> dict[str, Term]:
        if self.problems:
            raise InputError(" ".join(self.problems.values()))
        return self.terms

    def to_table(self) -> pd.DataFrame:
        """Return a row for each label, with its valid term and where that comes from."""
        origins = {label: "confirmed" if label in self.confirmed_ids else "file" for label in self.terms}
        columns = {
            "term_id": {label: term.id for label, term in self.terms.items()},
            "term_name": {label: term.name for label, term in self.terms.items()},
            "origin": origins | dict.fromkeys(self.problems, "refused"),
        }
        return pd.DataFrame(columns, pd.Index(self.types, name="label")).fillna("").reset_index()

    def to_column(self, texts: Mapping[str, str]) -> pd.Categorical:
        """Return each cell's entry of `texts`, which is keyed by label, or "unknown" where that is absent or empty."""
        # The code -1 of an unlabelled cell indexes the last entry.
        values = pd.Categorical([*(texts.get(label) or UNKNOWN for label in self.labels.categories), UNKNOWN])
        return values[self.labels.codes].remove_unused_categories()

    def get_evidence(self, label: str) -> dict[str, str]:
        """Return CAP's text fields for `label`, from the first curator who gave each and chose no other term."""
        records = [records[label] for records in reversed(self.records.values()) if label in records]
        agreeing_records = [record for record in records if record.term_id in ("", self.term_ids.get(label))]
        sources = [*(record.evidence for record in agreeing_records), self.supplied_evidence.get(label, {})]
        return {name: text for evidence in sources for name, text in evidence.items()}

    def find_earlier_ids(self, curator: str) -> dict[str, tuple[str, str]]:
        """Return, by label, the (label, id) that `curator` confirmed for its cells, or else under its name."""
        stored_records = self.metadata.get(curator, CuratorMetadata()).labels
        records = {name: record for name, record in stored_records.items() if record.term_id}
        earlier_ids = {name: (name, record.term_id) for name, record in records.items()}
        for name, record in records.items():
            counts = self._count_current_labels(record)
            earlier_ids |= dict.fromkeys(counts.index[2 * counts > counts.sum()], (name, record.term_id))
        return earlier_ids

    def save_records(
        self,
        curator: str | None,
        terms: Mapping[str, str | None],
        evidence: Mapping[str, Mapping[str, str]] | None = None,
        user: str | None = None,
    ) -> None:
        """Validate and store the `terms` and `evidence` of `curator`, by label. A term of None withdraws one.

        `curator` defaults to the file that a viewer launched by this account opens.
        """
        evidence, directory = evidence or {}, find_annotation_directory(self.workspace)
        assert directory
        term_ids = self.validate_terms(dict.fromkeys(evidence) | dict(terms))
        curator = curator or directory.acquire_login_file()
        self.workspace.repository.cell_history.save_version()
        with edit_metadata(directory, curator) as metadata:
            current_records = self._match_records(metadata)
            for label, term_id in term_ids.items():
                record = self._build_record(label)
                if previous := current_records.get(label):
                    record.term_id, record.evidence = previous.term_id, previous.evidence
                    metadata.labels = {name: other for name, other in metadata.labels.items() if other is not previous}
                record.term_id = term_id if label in terms else record.term_id
                record.evidence = {name: text for name, text in evidence.get(label, record.evidence).items() if text}
                if record.term_id or record.evidence:
                    metadata.labels[label] = record
        for label in terms:
            reason = str(self.ontology.terms[term_ids[label]]) if term_ids[label] else "withdrawn"
            rows = np.flatnonzero(self.labels == label)
            record_decision(self.workspace, user, "term", rows, label=label, file=curator, reason=reason)

    def validate_terms(self, terms: Mapping[str, str | None]) -> dict[str, str]:
        """Return the id of each of `terms`, which are ids or names by label, and "" for None."""
        if unknown_labels := [label for label in terms if label not in self.types]:
            raise InputError(
                f"No cell type is labelled {format_names(unknown_labels)}. The types are {format_names(self.types)}."
            )
        return {label: resolve_term(self.ontology, label, text).id if text else "" for label, text in terms.items()}

    @cached_property
    def _cell_names(self) -> pd.Index:
        return make_unique_names(self.workspace.data.cell_names)

    def _build_record(self, label: str) -> LabelRecord:
        names, version = self._cell_names[self.labels == label], self.workspace.repository.cell_history.version
        sample = names[np.argsort(pd.util.hash_array(names.to_numpy(object)))[:_N_SAMPLED_CELLS]]
        return LabelRecord(n_cells=len(names), cells=list(sample), cell_versions=[version] if version else [])

    def _count_current_labels(self, record: LabelRecord) -> pd.Series:
        """Return how many of the sampled cells of `record` have each label now."""
        names = self.workspace.repository.cell_history.update_names(pd.Index(record.cells), record.cell_versions)
        rows = self._cell_names.get_indexer(names)
        return self.labels[rows[rows >= 0]].value_counts(dropna=False)

    def _match_records(self, metadata: CuratorMetadata) -> dict[str, LabelRecord]:
        """Return the record of each label: one under its name, or another spelling of it, that has the same cells."""
        words_by_label, records = {label: list_content_words(label) for label in self.types}, {}
        label_sizes = self.labels.value_counts()
        for name, record in metadata.labels.items():
            counts, words = self._count_current_labels(record), list_content_words(name)
            for label in (label for label in self.types if words_by_label[label] == words):
                if counts.any():
                    # Either most of those cells still have the label, or they are most of the cells that have it.
                    n_shared_cells = counts[label] * record.n_cells / len(record.cells)
                    is_current = 2 * counts[label] > counts.sum() or 2 * n_shared_cells > label_sizes[label]
                else:
                    is_current = label == name and not is_identifier_label(label)
                if is_current and (label == name or label not in records):
                    records[label] = record
        return records
