"""User-facing text of `ontology`: its question, form labels, finding and methods."""

from cellplasticity.analyses.cell_typing.ontology import OntologyInfo
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_count
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer[OntologyInfo]) -> Finding:
    terms = layer.table("terms")
    if terms.empty:
        return Finding("No term of the Cell Ontology resembles any label.")
    n_matched, best = terms["label"].nunique(), terms.loc[terms["score"].idxmax()]
    n_labels = n_matched + len(layer.info["unmatched_labels"])
    return Finding(
        f"Terms are suggested for {n_matched} of {format_count(n_labels, 'label')}. "
        f"The clearest is {best['term_name']} ({best['term_id']}), for {best['label']}."
    )


def describe_methods(layer: Layer[OntologyInfo]) -> str:
    release = f" (release {release})" if (release := layer.info["release"]) else ""
    tissue = f", given the tissue {tissue}" if (tissue := layer.parameters["tissue"]) else ""
    levels = " Labels were grouped into coarser levels by the shared ancestors of their confirmed terms."
    return (
        f"Up to {format_count(layer.parameters['n_terms'], 'term')} of the Cell Ontology{release} were suggested for "
        f"each label in {layer.info['label_key']}, by matching its words and abbreviations to the terms' names, "
        f"synonyms, ancestors and definitions{tissue}.{levels if 'levels' in layer.tables else ''}"
    )


GUIDE = Guide(
    "Ontology terms",
    [
        Question(
            "Which Cell Ontology terms fit my labels?",
            "Cell types",
            primary_fields=("label_key", "tissue"),
            hidden_fields=("terms",),
            requirements=("types",),
        )
    ],
    describe_finding,
    describe_methods,
    ["Diehl et al., Journal of Biomedical Semantics 7:44, 2016 (the Cell Ontology)"],
    fields={
        "tissue": "Tissue",
        "source": FieldDisplay("Ontology file", options_source="uploads"),
        "terms": "Confirmed terms",
        "n_terms": "Most terms for each label",
    },
    tables={"terms": "Suggested terms", "levels": "Coarser types, from the confirmed terms"},
    columns={
        "label": "The label in your data",
        "rank": "The term's position among the label's suggestions",
        "term_id": "The term's identifier",
        "term_name": "The term's name",
        "score": "How strongly the wording favours this term over the others, from 0 to 1",
        "parents": "The more general terms directly above it",
        "definition": "The ontology's definition",
    },
)
