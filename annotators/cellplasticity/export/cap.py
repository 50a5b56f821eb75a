"""The Cell Annotation Platform's fields (AnnData schema 1.0.2) for one set of labels. Unknown values stay blank."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from cellplasticity.cell_ontology.validation import resolve_term
from cellplasticity.curation.terms import LabelTerms
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.tables import read_table
from cellplasticity.parameters import split_genes

UNS_KEY, SCHEMA_VERSION = "cellannotation_metadata", "1.0.2"
# The text fields, with their alternative headings in a table of terms. All but `rationale_dois` are required.
FIELDS: dict[str, tuple[str, ...]] = {
    "cell_fullname": ("full name",),
    "cell_ontology_term_id": ("term id", "ontology id"),
    "cell_ontology_term": ("term",),
    "rationale": (),
    "rationale_dois": (),
    "marker_gene_evidence": (),
    "canonical_marker_genes": (),
    "synonyms": (),
    "category_fullname": ("category",),
    "category_cell_ontology_term_id": (),
    "category_cell_ontology_term": (),
}
# Those that a curator writes. The others follow from the term.
EvidenceField = Literal[
    "cell_fullname", "rationale", "rationale_dois", "marker_gene_evidence", "canonical_marker_genes", "synonyms"
]
# The ontologies that classify further cell types under the Cell Ontology's. Only the form of their ids is checked.
_EXTENSION_ID_PATTERN = r"(PCL|FBbt|WBbt|ZFA):\d+"


@dataclass(frozen=True)
class CapFields:
    obs: dict[str, Any]
    uns: dict[str, Any]
    # The required fields that are blank for at least one label.
    blank_fields: list[str]


def build_cap_fields(name: str, terms: LabelTerms, is_curated: bool, repository_url: str = "") -> CapFields:
    """Build the obs and uns fields for the labels of `terms`, which are exported as `name`."""
    table, codes = build_cap_table(terms), terms.labels.codes
    blank_fields = [field for field in FIELDS if field != "rationale_dois" and (table[field][terms.types] == "").any()]
    # Append a blank row, which the code -1 of an unlabelled cell indexes.
    table.loc[len(table)] = ""
    obs: dict[str, Any] = {
        f"{name}--{field}": pd.Categorical(table[field])[codes].remove_unused_categories() for field in FIELDS
    }
    for prefix in ("", "category_"):
        obs[f"{name}--{prefix}cell_ontology_exists"] = (table[f"{prefix}cell_ontology_term_id"] != "").to_numpy()[codes]
    description = (
        "Labels reviewed by curators against a classifier." if is_curated else "Types predicted by a classifier."
    )
    metadata = {
        "description": description,
        "annotation_method": "both" if is_curated else "algorithmic",
        "algorithm_name": "cellplasticity",
        "algorithm_version": version("cellplasticity"),
        "algorithm_repo_url": repository_url,
    }
    uns = {f"{UNS_KEY}/{name}": metadata, "cellannotation_schema_version": SCHEMA_VERSION}
    return CapFields(obs, uns, blank_fields + ["algorithm_repo_url"] * (not repository_url))


def build_cap_table(terms: LabelTerms) -> pd.DataFrame:
    """Return labels × `FIELDS`: the curators' evidence, over each term's name, synonyms and first parent."""
    rows: dict[str, dict[str, str]] = {label: {} for label in terms.labels.categories}
    for label, term in terms.terms.items():
        rows[label] = {"cell_ontology_term_id": term.id, "cell_ontology_term": term.name, "cell_fullname": term.name}
        rows[label]["synonyms"] = ", ".join(synonym for synonym in term.exact_synonyms if "," not in synonym)
        for parent in terms.ontology.list_parents(term)[:1]:
            rows[label] |= dict.fromkeys(("category_fullname", "category_cell_ontology_term"), parent.name)
            rows[label]["category_cell_ontology_term_id"] = parent.id
    for label, row in rows.items():
        evidence = resolve_evidence(terms.workspace.data, label, terms.get_evidence(label))
        if any(field.startswith("category_") for field in evidence):
            row |= {field: "" for field in FIELDS if field.startswith("category_")}
        row |= evidence
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=object), list(FIELDS), object).fillna("")


def resolve_evidence(data: Dataset, label: str, evidence: Mapping[Any, str]) -> dict[str, str]:
    """Return `evidence` with its genes in the dataset's spelling. CAP accepts only genes of the matrix as evidence."""
    if not (genes := evidence.get("marker_gene_evidence")):
        return dict(evidence)
    if (match := data.match_genes(split_genes(genes))).missing:
        raise InputError(
            f"The evidence for {label!r} names {format_names(match.missing)}, which the dataset lacks. "
            "Correct that, or move it to canonical_marker_genes."
        )
    return dict(evidence) | {"marker_gene_evidence": ", ".join(match.matched)}


def apply_terms_table(terms: LabelTerms, path: Path) -> LabelTerms:
    """Return `terms` with the ids and evidence of the table at `path`. Raise InputError for an invalid term."""
    table = _read_terms_table(path, terms.types)
    evidence, term_ids = {}, {}
    for label in table.index.intersection(terms.types):
        row = evidence[label] = {str(field): text for field, text in table.loc[label].items() if text}
        for prefix in ("", "category_"):
            id_field, name_field = f"{prefix}cell_ontology_term_id", f"{prefix}cell_ontology_term"
            reference = row.get(id_field) or row.get(name_field)
            if not reference:
                continue
            if re.fullmatch(_EXTENSION_ID_PATTERN, reference):
                row.setdefault(name_field, "")
                continue
            term = resolve_term(terms.ontology, label, reference, row.get(name_field, ""))
            row |= {id_field: term.id, name_field: term.name}
            if prefix:
                row.setdefault("category_fullname", term.name)
            else:
                term_ids[label] = term.id
    return replace(terms, supplied_ids=term_ids, supplied_evidence=evidence)


def _read_terms_table(path: Path, labels: list[str]) -> pd.DataFrame:
    columns = {"label": ("cell_label", "cell type")} | FIELDS
    table = read_table(path, columns, description="table of terms", optional=FIELDS).fillna("").drop_duplicates()
    if (duplicated_labels := table["label"][table["label"].duplicated()]).size:
        raise InputError(
            f"The table of terms gives {format_names(duplicated_labels)} twice, with different terms. Keep one row."
        )
    if (unused := table["label"][~table["label"].isin(labels)]).size == len(table) or table.shape[1] == 1:
        raise InputError(
            f"The table of terms has no term for any label ({format_names(unused, 4)}). "
            f"The labels are {format_names(labels)}, and the columns may be {format_names(FIELDS)}."
        )
    return table.set_index("label")
