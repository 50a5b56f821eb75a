from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset
from served_data import TYPES

import cellplasticity as cp
from cellplasticity.plotting.render import render_figure

TYPE_NAMES = (TYPES[0], "T, $naive$: early", TYPES[2])
DESIGN = {"condition_key": "condition", "control": "stim", "sample_key": "sample"}
FIGURES = "phc comparison types probability bias hybrids ecdf confusion proportions transition_scores".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def adata():
    adata = simulate_dataset(600, types=TYPE_NAMES, intermediate_fraction=0.4)
    cp.annotate(adata, classifier="capybara", **DESIGN)
    return adata


@pytest.fixture(scope="module")
def layer(adata):
    return cp.get_layer(adata)


def annotate_with_probabilities(probabilities, **parameters):
    adata = simulate_dataset(len(probabilities))
    adata.obsm["given"] = pd.DataFrame(probabilities, adata.obs_names).add_prefix("type ")
    return adata, cp.annotate(adata, probabilities="given", **parameters)


def extract_text(figure):
    return " ".join(" ".join(ElementTree.fromstring(render_figure(figure, dpi=30)).itertext()).split())


def get_bar_lengths(figure):
    return [bar.get_width() for bar in figure.axes[0].patches]


@pytest.mark.parametrize("name", FIGURES)
def test_type_names_are_rendered_literally(layer, name):
    assert "$naive$" in extract_text(getattr(cp.pl, name)(layer))


@pytest.fixture(scope="module")
def single_pair_figure(layer):
    return cp.pl.phc(layer, pairs=[f"{TYPE_NAMES[0]}:{TYPE_NAMES[2]}"])


def test_phc_bars_match_table_with_control_first(layer, single_pair_figure):
    rows = layer.tables["phc"].query("@TYPE_NAMES[1] != type_a and @TYPE_NAMES[1] != type_b").set_index("condition")
    rows = rows.loc[["stim", "ctrl"]]
    np.testing.assert_allclose(get_bar_lengths(single_pair_figure), 100 * rows["phc"])
    intervals = [segment[:, 0] for segment in single_pair_figure.axes[0].collections[0].get_segments()]
    np.testing.assert_allclose(intervals, 100 * rows[["ci_low", "ci_high"]])


def test_phc_verdict_annotates_only_non_control_bar(single_pair_figure):
    assert ["no change shown" in note.get_text() for note in single_pair_figure.axes[0].texts] == [False, True]


def test_comparison_bars_match_differences(layer):
    expected = 100 * layer.tables["comparison"].sort_values("p_value")["difference"]
    np.testing.assert_allclose(get_bar_lengths(cp.pl.comparison(layer)), expected)


def test_comparison_text_describes_test(layer):
    text = extract_text(cp.pl.comparison(layer))
    assert "ctrl − stim" in text
    assert "over samples" in text


def test_bias_is_plotted_towards_first_type(adata, layer):
    a, b = layer.column("prob_NK_T"), layer.column(f"prob_{TYPE_NAMES[1]}")
    expected = (a / (a + b))[(a + b > 0.5) & (layer.column("in_phc") == "counted") & (adata.obs["condition"] == "ctrl")]
    plotted = cp.pl.bias(layer, pairs=f"NK_T_vs_{TYPE_NAMES[1]}", conditions="CTRL").axes[0].collections[1]
    value_by_x = dict(zip(plotted.get_offsets()[:, 0], plotted.get_array(), strict=True))
    assert len(value_by_x) == len(expected)
    np.testing.assert_allclose([value_by_x[x] for x in adata[expected.index].obsm["X_umap"][:, 0]], expected, atol=1e-6)


def test_confusion_is_normalised_by_label(adata, layer):
    obs = adata.obs[adata.obs["condition"] == "stim"]
    expected = pd.crosstab(obs["cell_type"], obs["cp_pred"], normalize="index").loc[layer.info["types"]]
    plotted = cp.pl.confusion(layer).axes[0].collections[0].get_array()
    np.testing.assert_allclose(plotted[:, :3], expected[layer.info["types"]])


def test_ecdf_matches_empirical_fraction(adata, layer):
    curves = cp.pl.ecdf(layer, types=TYPE_NAMES[1], conditions="ctrl").axes[0].lines[:3]
    obs = adata.obs[adata.obs["condition"] == "ctrl"]
    expected = (obs[f"cp_prob_{TYPE_NAMES[1]}"] <= 0.5).groupby(obs["cell_type"], observed=True).mean()
    np.testing.assert_allclose(sorted(np.interp(0.5, *curve.get_data()) for curve in curves), sorted(expected))


def test_attention_shows_top_token_per_type():
    layer = cp.annotate(simulate_dataset(), n_folds=2)
    table = layer.tables["attention"].pivot(index="token", columns="type", values="attention")
    tick_labels = [label.get_text() for label in cp.pl.attention(layer, top=1).axes[0].get_yticklabels()]
    assert tick_labels == list(dict.fromkeys(table.sub(table.mean(axis=1), axis=0).idxmax()))


@pytest.mark.parametrize(
    "probabilities",
    [np.random.default_rng(0).dirichlet(np.full(90, 0.02), 300), np.eye(2)[np.arange(30) % 2]],
    ids=["many types", "no hybrids"],
)
def test_figure_size_is_bounded(probabilities):
    _, layer = annotate_with_probabilities(probabilities, condition_key="condition", control="ctrl")
    assert max(cp.pl.figure(layer, name).get_size_inches().max() for name in layer.figures) < 25


@pytest.fixture(scope="module")
def adata_without_embedding(adata):
    adata = adata.copy()
    del adata.obsm["X_umap"]
    return adata


def test_missing_embedding_is_computed(adata_without_embedding):
    collections = cp.pl.types(adata_without_embedding).axes[0].collections
    assert sum(len(points.get_offsets()) for points in collections) == adata_without_embedding.n_obs


def test_computed_embedding_is_not_written_to_adata(adata_without_embedding):
    assert "Bias towards" in extract_text(cp.pl.bias(adata_without_embedding))
    assert "X_embedding" not in adata_without_embedding.obsm


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("probability", {"types": "Nonesuch"}, "no type 'Nonesuch'.*NK/T"),
        ("bias", {"pairs": "NK/T"}, "A:B"),
        ("phc", {"conditions": "mock"}, "no condition 'mock'"),
        ("phc", {"top": -1}, "from 1 to 100"),
        ("types", {"colour": "red"}, "no option 'colour'"),
        ("volcano", {}, "No layer has a figure 'volcano'.*'phc'"),
        ("phc", {"layer": "other"}, "no layer 'other'"),
        ("phc", {"save": "phc.gif"}, "svg, png"),
    ],
)
def test_invalid_options_raise_input_error(adata, name, options, message):
    with pytest.raises(cp.InputError, match=message):
        cp.pl.figure(adata, name, **options)


def test_figure_is_independent_of_source_type(tmp_path):
    adata, layer = annotate_with_probabilities(np.random.default_rng(0).dirichlet([1, 1, 1], 100))
    adata.write_h5ad(tmp_path / "cells.h5ad")
    cp.annotate(tmp_path / "cells.h5ad", probabilities="given")
    for number, source in enumerate([adata, layer, tmp_path / "cells.h5ad"]):
        cp.pl.phc(source, save=tmp_path / f"{number}.svg")
    assert len({path.read_bytes() for path in tmp_path.glob("*.svg")}) == 1


def test_save_extension_is_case_insensitive(layer, tmp_path):
    cp.pl.phc(layer, save=tmp_path / "phc.PNG", dpi=30)
    assert (tmp_path / "phc.PNG").read_bytes().startswith(b"\x89PNG")


def test_available_lists_layer_figures(adata, layer):
    assert cp.pl.available(adata)["figure"].tolist() == list(layer.figures)


def test_unknown_figure_is_not_an_attribute():
    assert not hasattr(cp.pl, "nonesuch")


@pytest.fixture
def replaced_layer():
    """Return (adata, a layer, the layer that replaced it with a wider hybrid range)."""
    adata, old_layer = annotate_with_probabilities(np.random.default_rng(0).dirichlet([1, 1], 100))
    return adata, old_layer, cp.annotate(adata, probabilities="given", hybrid_low=0.1)


def test_replaced_layer_plots_its_original_values(replaced_layer):
    current_lengths, old_lengths, new_lengths = (get_bar_lengths(cp.pl.phc(source)) for source in replaced_layer)
    assert old_lengths < new_lengths == current_lengths


def test_layer_is_rejected_after_cell_names_change(replaced_layer):
    adata, old_layer, _ = replaced_layer
    adata.obs_names = adata.obs_names[::-1]
    with pytest.raises(cp.InputError, match="has changed"):
        cp.pl.bias(old_layer)
