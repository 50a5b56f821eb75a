"""User-facing text of `label`: its questions, form labels, finding and methods."""

from cellplasticity.analyses.cell_typing.label import LabelInfo
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_count, join_names
from cellplasticity.contract.layer import Layer
from cellplasticity.contract.names import UNKNOWN


def describe_finding(layer: Layer) -> Finding:
    sizes = layer.table("evidence").groupby("label", observed=True)["n_cells"].sum().sort_values(ascending=False)
    named_sizes = sizes.drop(UNKNOWN, errors="ignore")
    sentence = f"{named_sizes.sum():,} of {sizes.sum():,} cells were given a name"
    return Finding(
        f"{sentence}: {join_names(named_sizes.index)}." if len(named_sizes) else f"{sentence}.", {"column": ""}
    )


def describe_methods(layer: Layer[LabelInfo]) -> str:
    parameters = layer.parameters
    clusters = f"the groups in {key}" if (key := layer.info.get("cluster_key")) else "Louvain clusters"
    if parameters["model"] is not None:
        vote_clause = f", and {clusters} were named by a clear majority" if parameters["vote"] else ""
        evidence = layer.table("evidence")
        if "subtypes" in evidence and (n_parents := evidence["subtypes"][evidence["label"] != UNKNOWN].ne("").sum()):
            vote_clause += (
                f". In {format_count(n_parents, 'cluster')} no single type won, and the votes of types whose names "
                "share a parent term were pooled"
            )
        return (
            f"Cells were called with the CellTypist model {parameters['model']} (Domínguez Conde et al., Science "
            f"376:eabl5197, 2022){vote_clause}."
        )
    if parameters["markers"] is not None:
        return (
            f"Names were given to {clusters} by the relative expression of known markers, where one type was clearly "
            "best."
        )
    if parameters.get("labels") is not None:
        return "Each cell kept the name that the analyst had given to it."
    return f"Names were given to {clusters} by the analyst."


GUIDE = Guide(
    "Names for the cells",
    [
        Question(
            "What are these cells, by a CellTypist model?",
            "Cell types",
            primary_fields=("model", "cluster_key"),
            required_fields=("model",),
            hidden_fields=("markers", "marker_columns", "names", "labels"),
            requirements=("unscaled",),
        ),
        Question(
            "What are these cells, by my own markers?",
            "Cell types",
            primary_fields=("markers", "cluster_key"),
            required_fields=("markers",),
            hidden_fields=("model", "names", "labels", "vote", "cross_species"),
            requirements=("unscaled",),
        ),
    ],
    describe_finding,
    describe_methods,
    fields={
        "model": FieldDisplay("CellTypist model", "One of CellTypist's, which is downloaded once, or your own file."),
        "markers": FieldDisplay("Table of markers", "A file of types and their marker genes.", "uploads"),
        "marker_columns": FieldDisplay(
            "Columns of the table",
            "Only if a column is misread: its role, an equals sign and its heading. "
            "The roles are cell type, gene, log FC and p adjusted.",
        ),
        "names": "Your names",
        "labels": "Your names, by cell",
        "cluster_key": FieldDisplay("Clusters", visible_when={"vote": [True]}),
        "vote": "Name whole clusters",
        "annotate": "Go on to Phc",
    },
    tables={"evidence": "The evidence for each name"},
    columns={
        "label": "The name that was given",
        "best": "The best supported name",
        "support": "Its share of the votes, or its markers' mean score",
        "runner_up": "The next name",
        "runner_up_support": "The support for that",
        "probability": "CellTypist's mean probability",
        "subtypes": "The types whose votes were pooled",
        "markers": "The markers that are highest here",
        "reason": "Why no name was given",
    },
)
