"""The methods paragraph of an annotate layer. Each function returns sentences, or "" if its step did not run."""

from cellplasticity.analyses._common.design_text import describe_design
from cellplasticity.analyses.annotate.finding import describe_tested_pairs
from cellplasticity.contract import shared_text
from cellplasticity.contract.guide import format_count, join_names
from cellplasticity.contract.layer import Layer
from cellplasticity.plasticity.info import AnnotateInfo
from cellplasticity.plasticity.verdicts import Verdict

_CLASSIFIERS = {
    "default": "cellplasticity's default classifier",
    "tosica": "TOSICA (Chen et al., Nature Communications 14:223, 2023)",
    "capybara": "Capybara (Kong et al., Cell Stem Cell 29:635, 2022)",
}


def describe_methods(layer: Layer[AnnotateInfo]) -> str:
    steps = [_describe_probabilities, _describe_hybrids, _describe_exclusions, _describe_comparison]
    if layer.info["source"] != "probabilities":
        steps[1:1] = _describe_platform_effect, _describe_novel_groups
    sentences = [describe_step(layer) for describe_step in steps]
    if "samples" in layer.table_names:
        sentences.append(
            "A sample's plasticity index was its mean ambiguity, standardised for cell types and sequencing depth."
        )
    return " ".join(filter(None, sentences))


def _describe_probabilities(layer: Layer[AnnotateInfo]) -> str:
    parameters, info = layer.parameters, layer.info
    subject = f"Probabilities of {len(info['types'])} cell types"
    if info["source"] == "probabilities":
        return f"{subject} were taken from {parameters['probabilities']}."
    subject += f" were given by {_CLASSIFIERS[info['classifier']]}"
    count = f"{n_cells:,} " if (n_cells := info.get("n_training_cells")) else "the "
    if any(note.code == "named_outside_control" for note in layer.notes):
        cells = f"{count}cells of the control and of the conditions with named novel groups"
    elif info["source"] == "reference":
        return f"{subject}, trained on {count}cells of the reference ({parameters['reference']})."
    else:
        cells = f"{count}cells" if info["control"] is None else f"{count}{info['control']} cells only"
    scoring = (
        "Those cells were scored by the model that had seen them."
        if parameters["in_sample"]
        else "No cell was scored by a model that had seen it."
    )
    return f"{subject}, trained on {cells}, with the labels in {info['label_key']}. {scoring}"


def _describe_platform_effect(layer: Layer[AnnotateInfo]) -> str:
    info = layer.info
    if info.get("platform_shift") is None:
        return "No platform effect was removed." if info["source"] == "reference" else ""
    cells = "the cells" if info["control"] is None else f"the control cells ({info['control']})"
    return (
        f"The platform's effect on each gene was estimated from {cells} within matched types, and removed from all "
        "cells before scoring."
    )


def _describe_novel_groups(layer: Layer[AnnotateInfo]) -> str:
    # `Scorer.fit_query` needs the model's mixings, which also produce the column `mixed`.
    if "novel_groups" not in layer.table_names or "mixed" not in layer.columns:
        return "Novel groups of cells were not sought."
    n_groups, scope = len(layer.table("novel_groups")), "cells that were not trained on"
    if layer.info["source"] == "labels":
        scope = "unlabelled cells" + " and those outside the control" * (layer.info["control"] is not None)
    return (
        f"Novel groups, of similar cells that match no known type, were sought among any {scope}: "
        f"{n_groups or 'none'} {'were' if n_groups > 1 else 'was'} found."
    )


def _describe_hybrids(layer: Layer[AnnotateInfo]) -> str:
    parameters = layer.parameters
    bias = "pA / (pA + pB)" if parameters["bias_scaling"] == "ratio" else "scaled as in Wen et al.'s script"
    return (
        "A cell was on the transition between two types if their probabilities summed to over "
        f"{parameters['transition']:g}, and was a hybrid if its bias, {bias}, lay between "
        f"{parameters['hybrid_low']:g} and {parameters['hybrid_high']:g}. Phc is the share of hybrids on a transition."
    )


def _describe_exclusions(layer: Layer[AnnotateInfo]) -> str:
    info, parameters = layer.info, layer.parameters
    counts = {
        "that fitted no type": info["n_unknown"],
        "of types that the control lacks": info.get("n_not_in_control"),
        "likely doublets": info.get("n_doublet"),
        "of low quality": info.get("n_low_quality"),
        "that could not be scored": info["n_unscored"],
    }
    sentences = []
    if groups := [f"{count:,} {reason}" for reason, count in counts.items() if count]:
        sentences.append(f"Of {info['n_cells']:,} cells, Phc left out {join_names(groups, len(groups))}.")
    if "doublet" in layer.columns and parameters["doublets"] == "keep":
        sentences.append("Likely doublets were counted.")
    if "spillover_score" in layer.columns:
        treatment = "left out" if parameters["spillover"] == "drop" else "counted"
        sentences.append(f"{shared_text.SPILLOVER_METHODS} Such cells were {treatment}.")
    return " ".join(sentences)


def _describe_comparison(layer: Layer[AnnotateInfo]) -> str:
    if "comparison" not in layer.table_names or (table := layer.table("comparison")).empty:
        return ""
    # Layers of earlier versions tested fewer measures, under one model.
    has_side_models = "overall" in layer.table_names
    measure = "Mean ambiguity was" if "ambiguity_difference" in table else "Phc was"
    is_plain = "term" not in table and not layer.parameters.get("covariates")
    test = "a Cochran-Mantel-Haenszel test" if is_plain else "a linear model within each cell type, tested"
    tested_units = set(table["unit"][table["verdict"] != Verdict.NOT_TESTED]) or set(table["unit"])
    units = "replicates" if "sample" in tested_units else "cells, as there were too few replicates"
    sentences = [
        f"{'Mean ambiguity and the share of mixed cells were' if has_side_models else measure} compared "
        f"{describe_design(layer)}{', at matched depth' * bool(table['depth_matched'].any())}, by {test} over {units}"
        f"{' (or over cells, where replicates were too few)' * (len(tested_units) > 1)}, with weighted "
        "Benjamini-Hochberg adjustment.",
        describe_tested_pairs(table),
    ]
    if "shared_programme" in layer.table_names and len(genes := layer.table("shared_programme")["gene"].unique()):
        sentences.append(
            f"The comparison left out {format_count(len(genes), 'gene')} that shifted in every type "
            f"({join_names(genes, 5)})."
        )
    if has_side_models and (table["ambiguity_difference_min"] < table["ambiguity_difference_max"]).any():
        sentences.append(
            "All compared cells were scored by a model fitted to each side, and the models' mean was tested. "
            "Where they disagreed, a change in ambiguity had to hold under every model."
        )
    return " ".join(sentences)
