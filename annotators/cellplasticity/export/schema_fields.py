"""The metadata fields that CELLxGENE (schema 7.1.0) and CAP (1.0.2) require, and the values that each accepts.

Ids of ontologies other than the Cell Ontology are checked for their form, and against the common terms listed here.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cellplasticity.errors import InputError, format_names

Schema = Literal["cellxgene", "cap"]
_ORGANISMS = {
    "Homo sapiens": "NCBITaxon:9606",
    "Mus musculus": "NCBITaxon:10090",
    "Rattus norvegicus": "NCBITaxon:10116",
    "Macaca mulatta": "NCBITaxon:9544",
    "Danio rerio": "NCBITaxon:7955",
    "Drosophila melanogaster": "NCBITaxon:7227",
    "Caenorhabditis elegans": "NCBITaxon:6239",
}
_ASSAYS = {
    "10x 3' v1": "EFO:0009901",
    "10x 3' v2": "EFO:0009899",
    "10x 3' v3": "EFO:0009922",
    "10x 3' v4": "EFO:0022604",
    "10x 5' v1": "EFO:0011025",
    "10x 5' v2": "EFO:0009900",
    "10x 5' v3": "EFO:0022605",
    "10x multiome": "EFO:0030059",
    "10x gene expression flex": "EFO:0022606",
    "CEL-seq2": "EFO:0010010",
    "Drop-seq": "EFO:0008722",
    "inDrop": "EFO:0008780",
    "MARS-seq": "EFO:0008796",
    "Smart-seq2": "EFO:0008931",
}
_TISSUES = {
    "blood": "UBERON:0000178",
    "bone marrow": "UBERON:0002371",
    "brain": "UBERON:0000955",
    "colon": "UBERON:0001155",
    "heart": "UBERON:0000948",
    "kidney": "UBERON:0002113",
    "liver": "UBERON:0002107",
    "lung": "UBERON:0002048",
    "lymph node": "UBERON:0000029",
    "pancreas": "UBERON:0001264",
    "retina": "UBERON:0000966",
    "small intestine": "UBERON:0002108",
    "spleen": "UBERON:0002106",
    "thymus": "UBERON:0002370",
}
_SEXES = {"female": "PATO:0000383", "male": "PATO:0000384", "hermaphrodite": "PATO:0001340"}
_NO_VALUE = {"unknown": "unknown", "na": "na"}
_BOTH_SCHEMAS: tuple[Schema, ...] = ("cellxgene", "cap")


class FieldValue(NamedTuple):
    """`value` is an id if the field takes terms. `name` is then the term's name, or "" if that was not given."""

    value: str
    name: str = ""


@dataclass(frozen=True)
class SchemaField:
    name: str
    title: str
    schemas: tuple[Schema, ...]
    # What is accepted besides `choices`, as a regular expression and in words.
    pattern: str = ""
    example: str = ""
    # Stored values by name.
    choices: Mapping[str, str] = field(default_factory=dict)
    is_term: bool = False
    is_per_cell: bool = True

    def parse_value(self, text: str) -> FieldValue:
        """Parse one of `choices`, a match of `pattern` or, for a term, "name (id)". Raise InputError otherwise."""
        text = " ".join(text.split())
        match = re.fullmatch(r"(.*\S) \((.+?)\)", text) if self.is_term else None
        name, value = match.groups() if match else ("", text)
        for choice_name, choice in self.choices.items():
            names_choice, is_choice = choice_name.casefold() == (name or text).casefold(), choice == value
            if name and names_choice != is_choice:
                raise InputError(f"{self.title}: {text!r} is mismatched, since {choice} is {choice_name!r}.")
            if names_choice or is_choice:
                return FieldValue(choice, choice_name)
        if not (self.pattern and re.fullmatch(self.pattern, value)):
            accepted = filter(None, [self.example, self.choices and f"one of {format_names(self.choices, 5)}"])
            raise InputError(f"{self.title}: {text!r:.80} is invalid. Give {', or '.join(map(str, accepted))}.")
        return FieldValue(value, name)


def _build_term_field(
    name: str, schemas: tuple[Schema, ...], pattern: str, example: str, choices: Mapping[str, str]
) -> SchemaField:
    title, example = name.replace("_", " ").capitalize(), example and f"a term such as {example}"
    return SchemaField(name, title, schemas, pattern, example, choices, is_term=True, is_per_cell=name != "organism")


def _build_choice_field(name: str, title: str, *choices: str) -> SchemaField:
    return SchemaField(name, title, ("cellxgene",), choices={choice: choice for choice in choices})


def _build_text_field(name: str, title: str, pattern: str = ".+", example: str = "some text") -> SchemaField:
    return SchemaField(name, title, ("cap",), pattern, example, is_per_cell=False)


_FIELD_LIST = (
    SchemaField("title", "Title", _BOTH_SCHEMAS, ".{1,200}", "up to 200 characters", is_per_cell=False),
    _build_term_field("organism", _BOTH_SCHEMAS, r"NCBITaxon:\d+", "Sus scrofa (NCBITaxon:9823)", _ORGANISMS),
    _build_term_field("assay", _BOTH_SCHEMAS, r"EFO:\d{7}", "sci-RNA-seq3 (EFO:0030028)", _ASSAYS),
    _build_term_field(
        "tissue",
        _BOTH_SCHEMAS,
        r"(UBERON|ZFA|FBbt|WBbt|CL):\d{7,8}|CVCL_\w{4}",
        "prefrontal cortex (UBERON:0000451)",
        _TISSUES,
    ),
    _build_term_field(
        "disease",
        _BOTH_SCHEMAS,
        r"MONDO:\d{7}( \|\| MONDO:\d{7})*",
        "Alzheimer disease (MONDO:0004975)",
        {"normal": "PATO:0000461"},
    ),
    _build_term_field("sex", ("cellxgene",), "", "", _SEXES | _NO_VALUE),
    _build_term_field(
        "development_stage",
        ("cellxgene",),
        r"(HsapDv|MmusDv|ZFS|FBdv|WBls|UBERON):\d{7,8}",
        "adult stage (HsapDv:0000258)",
        _NO_VALUE,
    ),
    _build_term_field(
        "self_reported_ethnicity",
        ("cellxgene",),
        r"(HANCESTRO|AfPO):\d+( \|\| (HANCESTRO|AfPO):\d+)*",
        "African American (HANCESTRO:0568)",
        _NO_VALUE,
    ),
    SchemaField("donor_id", "Donor", ("cellxgene",), ".+", "an anonymous identifier"),
    _build_choice_field("tissue_type", "Tissue type", "tissue", "organoid", "primary cell culture", "cell line"),
    _build_choice_field("suspension_type", "Suspension type", "cell", "nucleus", "na"),
    _build_choice_field("is_primary_data", "First publication of these cells", "true", "false"),
    _build_text_field("description", "Description"),
    _build_text_field("cap_publication_title", "Publication title", ".{1,200}", "up to 200 characters"),
    _build_text_field("cap_publication_description", "Publication abstract"),
    _build_text_field("author_name", "Author", r"\S+( \S+)+", "a first and a last name"),
    _build_text_field("author_contact", "Author's email", r"[^@\s]+@[^@\s]+\.\w+", "an email address"),
    _build_text_field("author_orcid", "Author's ORCID", r"(\d{4}-){3}\d{3}[\dX]", "an id like 0000-0000-0000-0000"),
    _build_text_field("algorithm_repo_url", "Address of the classifier's code", r"https?://\S+", "a URL"),
)
FIELDS = {schema_field.name: schema_field for schema_field in _FIELD_LIST}
