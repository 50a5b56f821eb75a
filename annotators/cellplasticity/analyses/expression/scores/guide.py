"""The questions, finding, methods text and labels of `scores`."""

from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_count
from cellplasticity.contract.layer import Layer

_METHODS = {
    "ucell": "UCell (Andreatta and Carmona, Computational and Structural Biotechnology Journal 19:3796, 2021)",
    "aucell": "AUCell (Aibar et al., Nature Methods 14:1083, 2017)",
    "module": "the module score (Tirosh et al., Science 352:189, 2016)",
}


def describe_finding(layer: Layer) -> Finding:
    means = layer.table("scores")
    by_set = means.groupby("gene_set", observed=True)["mean"]
    name = (by_set.max() - by_set.min()).idxmax()
    set_means = means[means["gene_set"] == name]
    sentence = f"Every cell was scored for {format_count(by_set.ngroups, 'gene set')}."
    if len(set_means) > 1:
        subject = f"{name} differs most between types, and" if by_set.ngroups > 1 else "The score"
        sentence += f" {subject} is highest in {set_means['cell_type'][set_means['mean'].idxmax()]}."
    return Finding(sentence, {"kind": "gene_set", "key": name}, "by_type" if len(set_means) > 1 else "on_embedding")


def describe_methods(layer: Layer) -> str:
    parameters, n_sets = layer.parameters, layer.table("scores")["gene_set"].nunique()
    sources = filter(None, [parameters["gene_sets"], parameters["genes"] and "a list of genes"])
    return (
        f"Each cell was scored for {format_count(n_sets, 'gene set')}, from {' and '.join(sources)}, with "
        f"{_METHODS[parameters['method']]}."
    )


GUIDE = Guide(
    "Gene-set scores",
    [
        Question(
            "Where is a pathway active?",
            "Cell types",
            primary_fields=("gene_sets", "gene_set"),
            required_fields=("gene_sets",),
            hidden_fields=("genes",),
            requirements=("unscaled",),
        ),
        Question(
            "Where are my own genes high, together?",
            "Cell types",
            primary_fields=("genes",),
            required_fields=("genes",),
            hidden_fields=("gene_sets", "gene_set"),
            requirements=("unscaled",),
        ),
    ],
    describe_finding,
    describe_methods,
    fields={
        "genes": FieldDisplay("Genes", "They are scored as one set."),
        "method": FieldDisplay(
            "Score", "", choices={"ucell": "UCell", "aucell": "AUCell", "module": "Seurat's module score"}
        ),
        "max_rank": FieldDisplay("Lowest rank that counts", visible_when={"method": ["ucell", "aucell"]}),
    },
    tables={"scores": "Mean scores of the types", "gene_sets": "The genes of each set"},
    columns={"mean": "The mean score", "n_found": "How many of them the dataset has", "missing": "Some that it lacks"},
)
