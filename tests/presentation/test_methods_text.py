"""Findings, methods text and captions state what ran: every parameter of every annotator, and the recorded results."""

import re
import warnings
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.contract import shared_text
from cellplasticity.engine.registry import load_annotators
from cellplasticity.presentation.descriptions import (
    describe_finding,
    describe_methods,
    get_field_display,
    get_guide,
    list_settings,
)

GENE_SETS = {f"set{index}": [f"Gene{10 * index + offset}" for offset in range(10)] for index in range(4)}
FACTORS = ["Gene0", "Gene10", "Gene20"]
DESIGN = {"condition_key": "treatment", "control": "ctrl", "sample_key": "mouse"}
# The arguments of each annotator's one run. A number replaces a default that the text also holds for another reason.
ARGUMENTS = {
    "annotate": DESIGN | {"transition": 0.55},
    "curate": {"labels": pd.DataFrame({"label": ["A"]}, ["cell0_0"])},
    "de": {"method": "wilcoxon"},
    "dynamics": {"time_key": "day", "n_steps": 21},
    "gsea": {"gene_sets": GENE_SETS, "permutations": 111, "min_genes": 6},
    "label": {"markers": GENE_SETS, "cluster_key": "cell_type", "annotate": False},
    "milode": {"k": 6, "min_cells": 1, "min_count": 3.5},
    "perturb": {"genes": ["Gene0"], "random_sets": 19, "scale": 0.25},
    "perturb_tf": {"genes": ["Gene0"], "tfs": FACTORS, "root": "A", "scale": 0.25},
    "pseudotime": {"root": "A"},
    "regulons": {"regulons": pd.DataFrame({"tf": "Gene0", "target": GENE_SETS["set1"]})},
    "scores": {"gene_sets": GENE_SETS},
    "screen": {"gene_sets": {"inert": ["Gene70", "Gene80"]}, "scale": 0.75, "min_genes": 2},
    "stemid": {"method": "stemid2"},
    "tf_network": {"tfs": FACTORS},
}
# The text takes these from the results, so only a real run changes it. The tests at the end of this file do that.
RESULT_PARAMETERS = {"control", "genes", "root", "random_sets"}
PARAMETERS = [
    (name, key)
    for name, annotator in load_annotators().items()
    for key, field in annotator.parameters.model_fields.items()
    if not field.exclude and key not in ("name", "overwrite")
]


@cache
def create_dataset():
    """Return 240 cells, of which 5 mice were treated and 3 were not. Treatment raises Gene50 and lowers Gene60."""
    adata = simulate_dataset(240, 100, bidirectional=True, intermediate_fraction=0.3)
    mice = np.arange(240) % 8
    adata.obs = adata.obs[["cell_type"]].assign(
        mouse=[f"m{mouse}" for mouse in mice], treatment=np.where(mice < 3, "ctrl", "drug"), day=np.arange(240) % 3
    )
    counts = adata.X.toarray()
    counts[:, 50], counts[:, 60] = counts[:, 50] + 40 * (mice >= 3), counts[:, 60] + 8 * (mice < 3)
    adata.X, adata.obsm["spatial"] = counts, adata.obsm["X_umap"]
    return adata


def run_annotator(annotator, adata, **arguments):
    with warnings.catch_warnings(action="ignore", category=cp.PlasticityWarning):
        return getattr(cp, annotator)(adata, **arguments)


@pytest.fixture(scope="module")
def get_layer():
    """Return a function that gives an annotator's layer, which is computed once."""
    adata = create_dataset().copy()

    @cache
    def compute_layer(annotator):
        with patch("cellplasticity.analyses.knockouts.screen.run.N_RANDOM_SETS", 100):
            return run_annotator(annotator, adata, **ARGUMENTS.get(annotator, {}))

    compute_layer("annotate")
    return compute_layer


def choose_other_value(annotator, key, old_value):
    """Return a recorded value of the parameter other than `old_value`, and the text that states it."""
    schema = load_annotators()[annotator].parameters.model_json_schema()["properties"][key]
    schema = schema.get("anyOf", [{}])[0] | schema
    if "enum" in schema:
        value = next(value for value in reversed(schema["enum"]) if value != old_value)
        return value, get_field_display(annotator, key).choices.get(value, value)
    examples = {
        "resource": ("other.txt (0123456789abcdef)", "other.txt"),
        "cells": ({"batch": ["other"]}, "the cells whose batch is other"),
        "pairs": ([["other", "another"]], "(other, another)"),
        "boolean": (not old_value, "no" if old_value else "yes"),
        "integer": (7919, "7919"),
        "number": (0.0317, "0.0317"),
        "array": (["other", "another"], "other and another"),
        "object": ({"1": "other"}, "1: other"),
    }
    return examples.get(schema.get("x-kind")) or examples.get(schema.get("type"), ("other", "other"))


@pytest.mark.parametrize(("annotator", "key"), PARAMETERS)
def test_methods_follow_recorded_parameter(get_layer, annotator, key):
    assert key in {*get_guide(annotator).fields, *shared_text.FIELD_DISPLAYS}, "The parameter has no title."
    layer = get_layer(annotator)
    old_value = layer.parameters.get(key)
    value, expected = choose_other_value(annotator, key, old_value)
    # A run repeats some scalar parameters in `info`.
    info = layer.info | ({key: value} if layer.info.get(key) == old_value is not None else {})
    methods = describe_methods(replace(layer, parameters=layer.parameters | {key: value}, info=info))

    assert f"{get_field_display(annotator, key).title} = {expected}" in methods
    assert not methods.startswith(f"{get_guide(annotator).title} was run") and "0123456789abcdef" not in methods
    if isinstance(old_value, str | int | float) and not isinstance(old_value, bool) and key not in RESULT_PARAMETERS:
        old_text = re.escape(old_value if isinstance(old_value, str) else f"{old_value:,g}")
        assert not re.search(rf"(?<![\w.,:-]){old_text}(?![.,:]?\w|%|-)", methods), methods


@pytest.mark.parametrize("annotator", load_annotators())
def test_finding_is_not_the_fallback(get_layer, annotator):
    assert not describe_finding(get_layer(annotator)).sentence.endswith(" was run.")


@pytest.mark.parametrize("annotator", ["annotate", "de", "gsea", "milode", "regulons"])
def test_methods_name_the_conditions_with_their_samples(get_layer, annotator):
    assert "for drug (5 samples) against ctrl (3)" in describe_methods(get_layer(annotator))


@pytest.mark.parametrize("annotator", load_annotators())
def test_layer_without_newer_info_keys_has_text(get_layer, annotator):
    newer_keys = {
        "design",
        "n_training_cells",
        "n_not_in_control",
        "n_low_quality",
        "n_total_cells",
        "n_clusters_found",
    }
    layer = get_layer(annotator)
    layer = replace(layer, info={key: value for key, value in layer.info.items() if key not in newer_keys})
    fallback = f"{get_guide(annotator).title} was run."
    assert fallback not in describe_methods(layer) + describe_finding(layer).sentence


def test_annotate_states_training_cells_and_tested_pairs(get_layer):
    layer = get_layer("annotate")
    n_tested = (layer.tables["comparison"]["verdict"] != "not tested").sum()
    assert "trained on 90 ctrl cells only" in describe_methods(layer)
    for text in describe_methods(layer), describe_finding(layer).sentence:
        assert "drug (5 samples) against ctrl (3)" in text and f"{n_tested} of 3 pairs of types could be tested" in text


def test_annotate_states_genes_left_out(get_layer):
    layer = get_layer("annotate")
    programme = pd.DataFrame({"gene": ["Xist", "Fos", "Xist"]})
    methods = describe_methods(replace(layer, tables=dict(layer.tables, shared_programme=programme)))
    assert "left out 2 genes that shifted in every type (Xist and Fos)" in methods


def test_annotate_finding_gives_the_direction_of_each_change(get_layer):
    layer = get_layer("annotate")
    comparison = layer.tables["comparison"].assign(
        verdict=["less plastic", "more plastic", "less plastic"], p_adjusted=[0.03, 0.01, 0.02], measure="ambiguity"
    )
    pairs = list(comparison["type_a"] + " vs " + comparison["type_b"])
    assert (
        f"More plastic in drug than in ctrl: {pairs[1]} (adjusted p = 0.01). "
        f"Less plastic in drug than in ctrl: {pairs[2]} (adjusted p = 0.02) and {pairs[0]} (adjusted p = 0.03)."
    ) in describe_finding(replace(layer, tables=dict(layer.tables, comparison=comparison))).sentence


def test_annotate_methods_follow_a_rerun():
    arguments = DESIGN | {"control": "drug", "doublets": "keep", "in_sample": True, "adapt": False}
    methods = describe_methods(run_annotator("annotate", create_dataset().copy(), **arguments))
    assert "trained on 150 drug cells only" in methods and "ctrl (3 samples) against drug (5)" in methods
    assert "Likely doublets were counted" in methods and "likely doublets" not in methods
    assert "No cell was scored by a model that had seen it" not in methods


def test_perturb_states_its_genes_and_random_sets(get_layer):
    methods = describe_methods(get_layer("perturb"))
    assert "counts of Gene0 were multiplied by 0.25 in 240 cells" in methods and "against 19 random" in methods


def test_annotate_text_follows_a_subset(get_layer):
    adata = get_layer("annotate").dataset
    layer = cp.get_layer(adata[adata.obs["mouse"] != "m7"].copy())
    assert "drug (4 samples) against ctrl (3)" in describe_finding(layer).sentence


@pytest.mark.parametrize("method", ["pseudobulk", "wilcoxon"])
def test_de_states_its_cells_and_the_limit_that_it_applied(method):
    adata = create_dataset().copy()
    arguments = {"cells": np.arange(240) % 8 != 7, "label_key": "none", "min_log_fc": 2, "method": method}
    layer = run_annotator("de", adata, **DESIGN, **arguments)
    methods = describe_methods(layer)
    assert "among the 210 chosen cells, without regard to cell type, for drug (4 samples) against ctrl (3)" in methods
    assert "fold change above 2." in methods and "0.5" not in methods
    assert describe_finding(layer).sentence.startswith("Only the 210 chosen cells took part. Comparing drug")
    assert dict(list_settings(layer))["Cells"] == "the 210 chosen cells"
    assert layer.tables["de"].query("significant")["gene"].tolist() == ["Gene50"]
    assert "fold change above 2." in get_caption(cp.pl.volcano(layer))


def test_de_finding_gives_directions():
    sentence = describe_finding(run_annotator("de", create_dataset().copy(), **DESIGN, label_key="none")).sentence
    assert "Gene50 is higher in drug than in ctrl; Gene60 is lower in drug than in ctrl" in sentence


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ({"sample_key": "none"}, "for drug (150 cells) against ctrl (90)"),
        ({"sample_key": "none", "donor_key": "day"}, "for drug (3 samples) against ctrl (3), paired by day"),
        ({"control": None, "contrasts": "ctrl:drug"}, "for ctrl (3 samples) against drug (5)"),
    ],
)
def test_design_text_follows_a_rerun(design, expected):
    assert expected in describe_methods(run_annotator("de", create_dataset().copy(), **DESIGN | design))


def test_milode_finding_names_a_lost_type():
    adata = create_dataset()
    adata = adata[(adata.obs["cell_type"] != "B") | (adata.obs["treatment"] == "ctrl")].copy()
    finding = describe_finding(run_annotator("milode", adata, **DESIGN, use_rep="X_umap", k=10))
    assert re.search(r"lower in drug than in ctrl in \d+ \(most of all among B\)", finding.sentence)
    assert finding.colour == {"column": "abundance"}


@pytest.mark.parametrize(("annotator", "arguments"), [("stemid", {"method": "stemid2"}), ("varid", {})])
def test_filtered_cells_are_counted(annotator, arguments):
    adata = create_dataset().copy()
    expected = f"{(adata.X.sum(axis=1) >= 600).sum()} of 240 cells"
    layer = run_annotator(annotator, adata, min_counts=600, **arguments)
    assert expected in describe_finding(layer).sentence and expected in describe_methods(layer)
    assert dict(list_settings(layer))["Cells"] == expected


def test_stemid_counts_clusters_without_a_score():
    adata = create_dataset().copy()
    adata.obs["cluster"] = ["tiny", "tiny", *adata.obs["cell_type"][2:]]
    layer = run_annotator("stemid", adata, method="stemid2", label_key="cluster", min_counts=1)
    assert "3 of 4 cell types, from 240 cells" in describe_finding(layer).sentence


def get_caption(figure):
    return " ".join(figure.get_supxlabel().split())


def test_beeswarm_caption_states_the_fdr_and_explains_the_mixed_row(get_layer):
    layer = get_layer("milode")
    nhoods = layer.tables["nhoods"].assign(type_share=0.5)
    layer = replace(layer, tables=dict(layer.tables, nhoods=nhoods), parameters=layer.parameters | {"fdr": 0.02})
    caption = get_caption(cp.pl.beeswarm(layer))
    assert "rate below 0.02" in caption and "“mixed”, no type has 70%" in caption


def test_type_that_the_control_lacks_is_drawn_and_counted():
    adata = create_dataset()
    adata = adata[(adata.obs["cell_type"] != "B") | (adata.obs["treatment"] == "drug")].copy()
    layer = run_annotator("annotate", adata, **DESIGN, adapt=False)
    assert [axes.get_title() for axes in cp.pl.types(layer).axes] == ["Labelled (cell_type)", "Predicted"]
    assert f"{(adata.obs['cell_type'] == 'B').sum()} of types that the control lacks" in describe_methods(layer)
    assert describe_finding(layer).colour == {"column": "in_phc"}


def test_added_gene_joins_the_default_trends(get_layer):
    layer = get_layer("pseudotime")
    default_titles, titles = (
        [axes.get_title() for axes in cp.pl.trends(layer, added_genes=gene).axes] for gene in ("", "Gene99")
    )
    assert titles[0].startswith("Gene99") and titles[-len(default_titles) :] == default_titles
