"""The panel and report text of `perturb_tf`."""

from cellplasticity.analyses._common.root_suggestion import suggest_root
from cellplasticity.analyses.regulators.perturb_tf.info import PerturbTfInfo
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import ANY_VALUE, FieldDisplay, Finding, Guide, Question, join_names
from cellplasticity.contract.layer import Layer


def describe_finding(layer: Layer[PerturbTfInfo]) -> Finding:
    if "ranking" in layer.table_names:
        top = layer.table("ranking").query("kind == 'all'").nsmallest(4, "rank")["tf"]
        change = _describe_change(join_names(top), layer.info["scale"])
        sentence = f"The model predicts that development is opposed most by {change}, each alone."
        return Finding(sentence, {"gene": top.iloc[0]} if len(top) else None)
    scores = layer.table("scores").query("kind != 'all'")
    effects = [
        f"{verb} development in {join_names(groups.unique())}"
        for effect, verb in (("blocked", "opposes"), ("promoted", "promotes"))
        if len(groups := scores["group"][scores["effect"] == effect].astype(str))
    ]
    change = _describe_change(join_names(layer.info["genes"]), layer.info["scale"])
    return Finding(
        f"The model predicts that {change} {', and '.join(effects) or 'does no more than noise'}.", {"column": "score"}
    )


def _describe_change(factors: str, scale: float) -> str:
    return f"scaling {factors} by {scale:g}" if scale else f"losing {factors}"


def describe_methods(layer: Layer[PerturbTfInfo]) -> str:
    factors = join_names(layer.info["genes"], 20) or "each factor in turn"
    text = (
        f"The expression of {factors} was multiplied by {layer.parameters['scale']:g} and propagated three steps "
        "through the network, after CellOracle. The score is the product of the resulting flow and the gradient of "
        "pseudotime."
    )
    if "fates" in layer.table_names:
        text += " Each fate's score is that of the flow and the gradient of its probability."
    if "effects" in layer.table_names:
        text += " For Phc, the propagated expression was scored by the model of the cell types."
    return text


GUIDE = Guide(
    "Factor knockout (CellOracle)",
    [
        Question(
            "Where would cells go without a transcription factor?",
            "Regulators and knockouts",
            primary_fields=("genes", "prior", "root"),
            required_fields=("prior|tfs|network", "root|pseudotime"),
            requirements=("unscaled", "types"),
            suggest_values=suggest_root,
        )
    ],
    describe_finding,
    describe_methods,
    [shared_text.CELLORACLE],
    fields={
        "genes": FieldDisplay("Factors", "They are changed together. Without any, all are ranked."),
        "classify": FieldDisplay("Give Phc too", visible_when={"genes": [ANY_VALUE]}),
        "network": FieldDisplay("Network to build on", "By default, one that agrees.", "layers:tf_network"),
        "pseudotime": FieldDisplay("Pseudotime to build on", "By default, one that agrees.", "layers:pseudotime"),
    },
    tables={
        "grid": "The flow on a grid",
        "scores": "Scores of lineages and types",
        "fates": "Shifts between the fates",
        "genes": "Genes that change most",
        "ranking": "Ranking of the factors",
    },
    columns={
        **{
            f"{name}_{axis}": f"{meaning}, along {axis}"
            for name, meaning in (
                ("development", "The gradient of pseudotime"),
                ("flow", "The simulated flow"),
                ("control_flow", "The randomised flow"),
            )
            for axis in "xy"
        },
        "x": "The point's place on the map, along x",
        "y": "The point's place on the map, along y",
        "mass": "The density of cells there",
        "pseudotime": "Their pseudotime",
        "score": "Flow times development. Below zero, the change opposes development",
        "control_score": "The score of the randomised flow",
        "kind": "Whether the group is all cells, a lineage or a type",
        "mean_score": "The mean score. Below zero, the change opposes development",
        "fate": "The fate",
        "fates.mean_score": "How fast its probability changes along the flow. Below zero, cells turn away from it",
        "blocked": "The sum of the negative scores",
        "promoted": "The sum of the positive scores",
        "control_blocked": "The sum of the negative scores in the randomised control",
        "control_promoted": "The sum of the positive scores in the randomised control",
        "p_blocked": "The p-value of the negative sum",
        "p_promoted": "The p-value of the positive sum",
        "effect": "Which way the score differs from the control's, if it does",
        "mean_change": "The gene's mean change in log expression",
        "root_mean_square": "The typical size of that change",
    },
)
