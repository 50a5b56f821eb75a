"""User-facing text of `markers`: its question, form labels, finding and methods."""

from cellplasticity.analyses.cell_typing.markers import MarkersInfo
from cellplasticity.contract.guide import Finding, Guide, Question
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer) -> Finding:
    groups, markers = layer.table("groups"), layer.table("markers")
    if markers.empty:
        return Finding(f"No gene marks any of the {len(groups)} groups.")
    top_marker = markers.loc[markers.drop_duplicates("cell_type")["auroc"].idxmax()]
    sentence = (
        f"{markers['cell_type'].nunique()} of {len(groups)} groups have markers. The clearest is "
        f"{top_marker['gene']}, for {top_marker['cell_type']}."
    )
    return Finding(sentence, {"column": "cluster"} if "cluster" in layer.columns else {"gene": top_marker["gene"]})


def describe_methods(layer: Layer[MarkersInfo]) -> str:
    groups = f"each group in {key}" if (key := layer.info["label_key"]) else "each Louvain cluster"
    return (
        f"Markers of {groups} were genes detected in a tenth of its cells with a log2 fold change of 0.5 or more over "
        "all other cells, ranked by the area under the ROC curve and that fold change. The best "
        f"{layer.parameters['n_genes']:,} at most were kept."
    )


GUIDE = Guide(
    "Markers",
    [
        Question(
            "Which genes mark each type or cluster?",
            "Cell types",
            primary_fields=("label_key",),
            requirements=("unscaled",),
        )
    ],
    describe_finding,
    describe_methods,
    fields={"label_key": "Types or clusters", "n_genes": "Most markers for each", "genes_each": "Genes for each"},
    tables={"markers": "Markers", "groups": "The groups", "dots": "The dot plot's values"},
    columns={
        "auroc": "The chance that a cell of the group has more of the gene than one outside it",
        "share": "The share of the group's cells that detect the gene",
        "share_rest": "The share of the other cells that do",
        "mean": "The gene's mean log expression in the group",
        "markers": "Its best markers",
    },
)
