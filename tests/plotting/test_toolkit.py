import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import run
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

from cellplasticity import pl, plotting
from cellplasticity.errors import InputError
from cellplasticity.plotting import options
from cellplasticity.plotting.embedding import MAX_POINTS
from cellplasticity.plotting.render import render_figure

SPECIAL_LABELS = ["$\\frac$ cells", "_hidden", "<b>&", "costs $1 or $2"]
CATEGORY_NAMES = [f"type {number}" for number in range(40)]


def extract_texts(figure):
    return [
        node.text for node in ElementTree.fromstring(render_figure(figure)).iter("{http://www.w3.org/2000/svg}text")
    ]


def build_special_label_figure():
    figure, (left, right) = plotting.create_panels(2, title=SPECIAL_LABELS[0])
    plotting.draw_bars(left, SPECIAL_LABELS, [1, 2, np.nan, -1], groups=SPECIAL_LABELS, notes=SPECIAL_LABELS)
    plotting.draw_heatmap(
        right, pd.DataFrame(np.eye(4), index=SPECIAL_LABELS, columns=SPECIAL_LABELS), value_format=".1f"
    )
    return figure


def test_special_characters_are_rendered_literally():
    plotted = extract_texts(build_special_label_figure())
    assert [plotted.count(name) for name in SPECIAL_LABELS] == [6, 5, 5, 5]


@pytest.mark.parametrize(
    ("n_panels", "group_size", "expected"),
    [(3, 1, (1, 3)), (4, 1, (2, 2)), (8, 1, (2, 4)), (14, 2, (3, 6)), (10, 5, (2, 5))],
)
def test_default_panel_grid_shape(n_panels, group_size, expected):
    _, panels = plotting.create_panels(n_panels, group_size=group_size)
    assert panels[0].get_gridspec().get_geometry() == expected


def test_log_tick_labels_are_rendered_as_mathtext():
    figure, axes = plotting.create_figure()
    axes.loglog([1, 1000], [1, 1000])
    assert not any("mathdefault" in (text or "") for text in extract_texts(figure))


@pytest.mark.parametrize("has_default_engine", [False, True])
def test_rendering_draws_once_and_keeps_the_layout_engine(has_default_engine):
    figure, axes = plotting.create_figure()
    engine, position, draws = figure.get_layout_engine(), axes.get_position().bounds, []
    figure.canvas.mpl_connect("draw_event", draws.append)
    with matplotlib.rc_context({"figure.constrained_layout.use": has_default_engine}):
        render_figure(figure)
    assert len(draws) == 1
    assert axes.get_position().bounds != position
    assert figure.get_layout_engine() is engine


def test_savefig_draws_special_characters_literally(tmp_path):
    build_special_label_figure().savefig(tmp_path / "labels.svg")
    assert f"<!-- {SPECIAL_LABELS[0]} -->" in (tmp_path / "labels.svg").read_text()


def render_concurrently():
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda _: render_figure(build_special_label_figure(), "png", dpi=40), range(3)))


def test_concurrent_rendering_is_deterministic():
    (image,) = set(render_concurrently())
    assert image.startswith(b"\x89PNG")


def test_concurrent_rendering_restores_rc_params():
    original_fonttype = matplotlib.rcParams["svg.fonttype"]
    render_concurrently()
    assert matplotlib.rcParams["svg.fonttype"] == original_fonttype


def test_pyplot_is_never_imported():
    script = "import sys; from cellplasticity import plotting; plotting.create_figure()[0]._repr_png_()"
    script += "; print('matplotlib.pyplot' in sys.modules)"
    assert run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.strip() == "False"


def test_category_colours_are_distinct():
    assert len(set(plotting.assign_category_colours(CATEGORY_NAMES).values())) == 40


def test_category_colours_are_stable_when_reordered_with_unknown():
    colours = plotting.assign_category_colours(CATEGORY_NAMES)
    assert plotting.assign_category_colours(["unknown", *reversed(CATEGORY_NAMES)]).items() > colours.items()


@pytest.fixture(scope="module")
def large_scatter():
    """A scatter plot of three times `MAX_POINTS` cells, coloured by their x coordinate."""
    xy = np.random.default_rng(0).normal(size=(3 * MAX_POINTS, 2))
    xy[0] = np.nan
    return plotting.draw_embedding_values(plotting.create_figure()[1], xy, xy[:, 0])


def test_large_embedding_is_subsampled(large_scatter):
    assert len(large_scatter.get_offsets()) == MAX_POINTS


def test_subsampled_values_stay_aligned_with_points(large_scatter):
    np.testing.assert_array_equal(large_scatter.get_offsets()[:, 0], large_scatter.get_array())


def test_arrows_match_vectors():
    xy = np.random.default_rng(0).uniform(size=(500, 2))
    _, axes = plotting.create_figure()
    plotting.draw_embedding_arrows(axes, xy, np.tile([2.0, -1.0], (500, 1)), grid=5, scale=1)
    np.testing.assert_allclose(axes.collections[0].U, 2)
    np.testing.assert_allclose(axes.collections[0].V, -1)


def test_unknown_format_is_rejected():
    with pytest.raises(InputError, match="svg, png"):
        render_figure(plotting.create_message_figure("Nothing here."), "gif")


def test_pl_exports_figures():
    assert {"phc", "manhattan", "trends"} <= set(dir(pl))


def test_pl_does_not_export_helpers():
    assert not {"format_title", "describe_scaling", "group_by_comparison"} & set(dir(pl))


def test_gene_names_are_split_at_commas_or_spaces():
    assert options.parse_gene_names("Gata1, Klf1 Car1", 3) == ["Gata1", "Klf1", "Car1"]


def test_comma_separated_entries_retain_spaces():
    assert options.parse_comma_separated("day 3, day 7,", 2, "times") == ["day 3", "day 7"]


def test_too_many_genes_are_rejected():
    with pytest.raises(InputError, match="up to 2 genes, and 3 were asked for"):
        options.parse_gene_names("Gata1, Klf1, Car1", 2)
