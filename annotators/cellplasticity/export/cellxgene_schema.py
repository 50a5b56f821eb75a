"""The names that the CELLxGENE schema (7.1.0) reserves, and validation of exported column names against them."""

from cellplasticity.analyses._common.file_terms import TERM_ID_SUFFIX
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError

_ONTOLOGY_COLUMNS = (
    *("assay", "cell_type", "development_stage", "disease", "self_reported_ethnicity", "sex", "tissue"),
    *("experimental_condition", "ethnicity", "organism"),
)
# What a submitted file must not have, because the portal adds it or the schema has dropped it.
BANNED_COLUMNS = {
    *_ONTOLOGY_COLUMNS,
    *(name + TERM_ID_SUFFIX for name in ("ethnicity", "organism")),
    *("observation_joinid", "perturbation_types"),
}
BANNED_UNS_KEYS = {
    *("schema_version", "schema_reference", "citation", "is_pre_analysis", "organism", "X_normalization"),
    *("default_field", "layer_descriptions", "tags", "version", "contributors", "preprint_doi", "publication_doi"),
    *("project_description", "project_links", "project_name"),
}
PORTAL_VAR_COLUMNS = ("feature_name", "feature_reference", "feature_biotype", "feature_length", "feature_type")
_RESERVED_COLUMNS = {
    *BANNED_COLUMNS,
    *(name + TERM_ID_SUFFIX for name in _ONTOLOGY_COLUMNS),
    *("donor_id", "is_primary_data", "suspension_type", "tissue_type"),
    *("array_row", "array_col", "in_tissue"),
    *("genetic_perturbation_id", "genetic_perturbation_strategy"),
}


def is_cellxgene_schema(data: Dataset) -> bool:
    """Return whether `data` follows the schema. Before submission, a file has term ids but no `schema_version`."""
    return data.get_uns("schema_version") is not None or f"cell_type{TERM_ID_SUFFIX}" in data.obs


def validate_column_name(name: str, data: Dataset, is_submission: bool) -> None:
    if name in data.obs:
        problem = "is a column of the dataset, which is never overwritten"
    elif "/" in name or name in ("", ".", "_index", data.cell_names.name):
        problem = "cannot name a column of an .h5ad file"
    elif (is_submission or is_cellxgene_schema(data)) and (name in _RESERVED_COLUMNS or name.startswith("__")):
        problem = "is reserved by the CELLxGENE schema, which this dataset follows"
    else:
        return
    raise InputError(f"{name!r} {problem}. Export the curated labels under another name, with --as.")
