"""The reference's map as an embedding of the viewer."""

import numpy as np
import pytest
from browser_support import API_PATH, open_checked_page, run_viewer, select_with_lasso, wait_until
from helpers import simulate_dataset
from playwright.sync_api import expect
from viewer_client import ViewerClient, write_dataset

import cellplasticity as cp
from cellplasticity.engine.workspace import Workspace
from cellplasticity.export.annotated_dataset import export_dataset

pytestmark = pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")
KEY = "cp_reference_embedding"


@pytest.fixture
def path(tmp_path):
    """A query whose embedding is not one that cellxgene prefers by name, and sorts after `KEY`."""
    query = simulate_dataset(seed=1)
    query.obsm["X_phate"] = query.obsm.pop("X_umap")
    return write_dataset(query, tmp_path)


@pytest.fixture(scope="module")
def model():
    return cp.fit(simulate_dataset(), "cell_type")


def assert_map_is_served(viewer, expected_coordinates):
    dataset_key, map_name = sorted(layout["name"] for layout in viewer.schema["layout"]["obs"])
    assert dataset_key == "phate" and map_name.endswith(KEY)
    served = viewer.get_frame("layout/obs", **{"layout-name": map_name}).to_numpy()
    assert all(np.corrcoef(served[:, axis], expected_coordinates[:, axis])[0, 1] > 0.9999 for axis in (0, 1))


def test_layer_map_is_served(path, model):
    layer = cp.annotate(path, reference=model)
    assert_map_is_served(ViewerClient(path), layer.obsm[KEY])


def test_predicted_types_have_their_colours_in_the_figure(tmp_path, model):
    query = simulate_dataset(seed=1, intermediate_fraction=0)
    query = query[query.obs["cell_type"] != "A"].copy()
    del query.obs["cell_type"]
    cp.annotate(path := write_dataset(query, tmp_path), reference=model)
    legend = cp.pl.reference_map(path).legends[0]
    figure_colours = {
        text.get_text(): handle.get_color() for text, handle in zip(legend.texts, legend.legend_handles, strict=True)
    }
    viewer_colours = ViewerClient(path).client.get("/api/v0.2/colors").json["cp_pred"]
    assert [viewer_colours[name] for name in "BC"] == [figure_colours[name] for name in "BC"]


def test_exported_map_is_served(path, model, tmp_path):
    layer = cp.annotate(path, reference=model)
    export_dataset(Workspace.open(path), tmp_path / "exported.h5ad")
    assert_map_is_served(ViewerClient(tmp_path / "exported.h5ad"), layer.obsm[KEY])


@pytest.mark.browser
def test_map_is_selectable_and_is_not_the_default(browser, path, model):
    cp.annotate(path, reference=model)
    with run_viewer(path) as server, open_checked_page(browser, server.url) as page:
        chooser = page.get_by_test_id("layout-choice")
        expect(chooser).to_contain_text("phate")
        chooser.click()
        page.get_by_text(KEY).click()
        expect(chooser).to_contain_text(f"{KEY}: 300 out of 300 cells")


def evaluate_with_state(page, expression):
    """Evaluate a JavaScript `expression` in which `state` is cellxgene's Redux state."""
    module = f"await import(new URL('{API_PATH}static/cellxgene/store.js', location.href))"
    return page.evaluate(f"async () => {{ const state = ({module}).store.getState(); return {expression}; }}")


def read_displayed_x(page):
    frame = "await state.annoMatrix.fetch('emb', state.layoutChoice.current)"
    return evaluate_with_state(page, f"[...({frame}).col(state.layoutChoice.currentDimNames[0]).asArray()]")


@pytest.mark.browser
def test_map_follows_its_layer_without_a_reload(browser, path, model):
    mirrored_reference = simulate_dataset()
    mirrored_reference.obsm["X_umap"] *= -1
    with run_viewer(path) as server, open_checked_page(browser, server.url) as page:
        x = cp.annotate(path, reference=model).obsm[KEY][:, 0]
        wait_until(lambda: len(evaluate_with_state(page, "state.layoutChoice.available")) == 2, "the new embedding")
        (chooser := page.get_by_test_id("layout-choice")).click()
        page.get_by_text(KEY).click()
        expect(chooser).to_contain_text(KEY)
        page.keyboard.press("Escape")

        cp.annotate(path, reference=mirrored_reference, label_key="cell_type")
        wait_until(lambda: np.corrcoef(read_displayed_x(page), x)[0, 1] < -0.999, "the mirrored map")
        assert 0 < select_with_lasso(page) < 300

        cp.annotate(path, "cell_type")
        expect(chooser).to_contain_text("phate")
