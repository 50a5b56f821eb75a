"""Suggest Cell Ontology terms for each label, and derive coarser levels from the confirmed ones."""

from typing import Annotated, Any, TypedDict

from pydantic import Field

from cellplasticity.contract import Annotator, Usage, lazy_import_function
from cellplasticity.contract.hooks import RequestValidator
from cellplasticity.parameters import Parameters, Resource, TextMapping, TypeColumn


class OntologyInfo(TypedDict):
    label_key: str
    # The ontology's `data-version`, which is empty if the file states none.
    release: str
    unmatched_labels: list[str]


class OntologyParameters(Parameters):
    label_key: TypeColumn | None = Field(None, description="The labels to find terms for. By default, the cell types.")
    tissue: str | None = Field(None, max_length=200, description="The organ or tissue, such as lung.")
    source: Annotated[Any, Resource("ontology")] = Field(
        None, description="An OBO file. By default the Cell Ontology, which is downloaded once."
    )
    terms: TextMapping | None = Field(
        None, description="Each label's confirmed term, as B=CL:0000236; T=CL:0000084. By default, the file's own ids."
    )
    n_terms: int = Field(5, ge=1, le=50, description="The most terms to suggest for each label.")


_RUN_MODULE = "cellplasticity.analyses.cell_typing.ontology.run"
ANNOTATOR = Annotator(
    name="ontology",
    summary="Suggest Cell Ontology terms for each label, from its words and abbreviations and the tissue.",
    parameters=OntologyParameters,
    run=lazy_import_function(f"{_RUN_MODULE}:run_ontology"),
    guide="cellplasticity.analyses.cell_typing.ontology.guide:GUIDE",
    usage=Usage(
        outputs="Table: terms. From confirmed terms, the columns level_1 (coarsest) and so on, and the table levels.",
        example='label_key="cell_type", tissue="bone marrow"',
    ),
    hooks=(RequestValidator(lazy_import_function(f"{_RUN_MODULE}:validate_request")),),
)
