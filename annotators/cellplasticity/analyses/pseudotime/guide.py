"""User-facing text of `pseudotime`: its question, form labels, finding and methods."""

from cellplasticity.analyses._common.design_text import describe_design
from cellplasticity.analyses._common.root_suggestion import suggest_root
from cellplasticity.analyses.pseudotime import PseudotimeInfo, describe_direction
from cellplasticity.contract.guide import FieldDisplay, Finding, Guide, Question, format_count, join_names
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer[PseudotimeInfo]) -> Finding:
    fates, root = layer.info["fates"], layer.parameters["root"]
    root = "the chosen cell" if root.startswith("row:") else root
    sentence = (
        f"Taking {root} as the start, the cells go towards {format_count(len(fates), 'fate')}: {join_names(fates, 8)}."
    )
    if "types" in layer.table_names and len(transit := layer.table("types").query("role == 'transit'")):
        verb = "is" if len(transit) == 1 else "are"
        sentence += f" {join_names(transit['type'].tolist(), 8)} {verb} taken to lie on the way."
    if "direction" in layer.info:
        sentence += f" The direction comes from {_describe_direction(layer)}."
    return Finding(sentence, {"column": ""})


def _describe_direction(layer: Layer[PseudotimeInfo]) -> str:
    return describe_direction(layer.info["direction"], layer.info["time_key"] or layer.info["velocity_key"])


def describe_methods(layer: Layer[PseudotimeInfo]) -> str:
    parameters = layer.parameters
    # Before version 3, which records the direction, fates were Palantir's too.
    has_computed_fates = "direction" in layer.info
    return (
        f"Pseudotime {'was' if has_computed_fates else 'and fate probabilities were'} computed by Palantir's method "
        f"from the cell {layer.info['root_cell']}, with "
        f"{parameters['n_neighbours']} neighbours, {layer.info['n_components']} diffusion components and up to "
        f"{parameters['n_waypoints']} waypoints. "
        f"{_describe_fate_methods(layer) if has_computed_fates else ''}"
        "Trends are penalised cubic splines with pointwise 95% bands."
    )


def _describe_fate_methods(layer: Layer[PseudotimeInfo]) -> str:
    origin = "were named" if layer.parameters["fates"] or layer.parameters["terminals"] else "were detected"
    text = (
        f"The fates ({join_names(layer.info['fates'], 50)}) {origin}. Their probabilities are those of absorption of a "
        f"random walk on the neighbour graph, directed by {_describe_direction(layer)}, and were corrected for the "
        "abundance of the terminal types. "
    )
    if "headings" in layer.figures:
        units = " or ".join(sorted(layer.table("headings")["unit"].unique()))
        text += (
            "The heading of a pair's hybrids is the difference between their probabilities of reaching the two types, "
            f"with a 95% t interval over {units}. "
        )
    if "heading_comparison" in layer.table_names:
        text += (
            f"Headings were compared {describe_design(layer)}, by a linear model, with Benjamini-Hochberg adjustment. "
        )
    return text


GUIDE = Guide(
    "Pseudotime",
    [
        Question(
            "In what order do cells develop, and to which fates?",
            "Development",
            primary_fields=("root", "fates", "direction", "genes"),
            required_fields=("root",),
            requirements=("unscaled",),
            suggest_values=suggest_root,
        )
    ],
    describe_finding,
    describe_methods,
    ["Setty et al., Nature Biotechnology 37:451, 2019 (Palantir)"],
    fields={
        "terminals": FieldDisplay("Further ends", "Names of single cells, for a branch that has no label."),
        "direction": FieldDisplay(
            "Direction from",
            "RNA velocity is known to mislead in blood.",
            choices={
                "auto": "Time points, or else pseudotime",
                "time": "Time points",
                "velocity": "RNA velocity",
                "pseudotime": "Pseudotime",
            },
        ),
        "time_key": FieldDisplay("Time points", "Found by default."),
        "velocity_key": FieldDisplay("RNA velocity", "The stored matrix that holds it. Found by default."),
        "lineages": FieldDisplay(
            "Lineages", "Types in order, as HSC, GMP; HSC, MEP. By default, one leads to each fate."
        ),
        "genes": FieldDisplay(
            "Genes to follow", "By default, those that change most. Any other can be drawn afterwards."
        ),
        "regulons": FieldDisplay("Regulons to follow", "From an earlier search for regulons."),
        "n_components": "Diffusion components",
        "n_waypoints": "Waypoints",
        "features": "Trends to show",
        "added_genes": FieldDisplay("Add a gene", options_source="genes"),
    },
    tables={
        "trends": "Trends",
        "fates": "The fates",
        "types": "The role of each type",
        "fate_genes": "Genes that lead each fate",
        "directions": "Agreement of pseudotime with time and velocity",
        "headings": "Where hybrids are heading",
        "heading_comparison": "Headings between conditions",
    },
    columns={
        "feature": "The gene, set or share that is followed",
        "kind": "Which of those it is",
        "lineage": "The lineage",
        "pseudotime": "The pseudotime, from 0 to 1",
        "mean": "The smoothed mean",
        "fate": "The fate",
        "cell": "The cell at its end",
        "share": "The mean probability of reaching it",
        "role": "Whether the type is the root, a terminal type, on the way to another, or too small to tell",
        "leads_to": "The terminal types that it lies on the way to",
        "fate_genes.correlation": "The gene's correlation with the fate, in cells that have not reached one",
        "source": "What pseudotime is compared with",
        "agreement": "From -1, if they run against each other, to 1",
        "disagrees": "Whether they clearly run against each other",
        "towards_a": "The hybrids' mean chance of reaching the first type",
        "towards_b": "The hybrids' mean chance of reaching the second type",
        "before_both": "The share of hybrids that are earlier than three quarters of each type, and uncommitted",
        "heading": "The first chance minus the second",
        "heading_comparison.difference": "The change in heading. Above zero, it is towards the first type",
    },
)
