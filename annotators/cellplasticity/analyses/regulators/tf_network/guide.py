"""The panel and report text of `tf_network`."""

from cellplasticity.analyses.regulators.tf_network import NetworkInfo
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_count, join_names
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer[NetworkInfo]) -> Finding:
    hubs = layer.table("hubs").groupby("tf", observed=True)["n_targets"].sum().sort_values(ascending=False)
    if hubs.empty:
        return Finding("No edge was consistent enough to be kept.")
    return Finding(f"The factors with most targets are {join_names(hubs.index[:4])}.", {"gene": hubs.index[0]})


def describe_methods(layer: Layer[NetworkInfo]) -> str:
    parameters, info = layer.parameters, layer.info
    candidates = f"the edges of {parameters['prior']}" if info["edges"] == "prior" else "all possible edges"
    return (
        f"A regulatory network of {format_count(len(info['regulators']), 'factor')} was fitted in each of "
        f"{format_count(len(info['clusters']), 'cluster')} by bagged ridge regression, after CellOracle. Up to "
        f"{parameters['max_edges']:,} edges were chosen among {candidates}."
    )


GUIDE = Guide(
    "Regulatory network (CellOracle)",
    [
        Question(
            "Which factors have most targets in each type?",
            "Regulators and knockouts",
            primary_fields=("prior", "tfs"),
            required_fields=("prior|tfs",),
            requirements=("unscaled",),
        )
    ],
    describe_finding,
    describe_methods,
    [shared_text.CELLORACLE],
    fields={
        "edges": FieldDisplay("Choose edges among", "", choices={"prior": "The known targets", "any": "All genes"}),
        "basis": FieldDisplay("Map that cells move on", "Found by default.", "obsm"),
        "max_genes": "Most genes",
        "max_edges": "Most edges",
    },
    tables={"edges": "Edges", "hubs": "Best-connected factors"},
    columns={"coefficient": "How much the target changes with the factor"},
)
