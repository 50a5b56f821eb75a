"""An open page after a reload, a failed save, or a change on the server."""

import getpass

import anndata as ad
import pytest
from browser_support import (
    click_button,
    evaluate_in_viewer,
    find_free_port,
    locate_sidebar_column,
    open_checked_page,
    open_tab,
    open_viewer,
    run_viewer,
    wait_for_panel,
)
from helpers import simulate_dataset, swap_labels
from playwright.sync_api import expect

import cellplasticity as cp
from cellplasticity.io.readers.annotation_csv import read_annotation_file

pytestmark = [pytest.mark.browser, pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")]

SAVE_URL_PATTERN = "**/annotations/obs?*revision*"


def write_dataset(directory):
    """Write a dataset with mislabelled cells, whose default annotation depends on the layer "second"."""
    adata = simulate_dataset(240, intermediate_fraction=0)
    swap_labels(adata, 0.1)
    path = directory / "cells.h5ad"
    adata.write_h5ad(path)
    cp.annotate(path, name="second", hybrid_low=0.3)
    cp.annotate(path, label_key="cp_second_pred")
    (directory / "cells_annotations").mkdir()
    (directory / "cells_annotations" / "another.csv").write_text("index,curated\ncell0_0,other\n")
    return path


@pytest.fixture
def dataset_path(tmp_path):
    return write_dataset(tmp_path)


@pytest.fixture
def server(dataset_path):
    with run_viewer(dataset_path) as viewer:
        yield viewer


@pytest.fixture
def page(browser, server):
    with open_checked_page(browser, server.url) as page:
        yield page


def confirm_group_label(page, group_index):
    """Press Keep on a review group of the layer "second"."""
    page.locator("[data-key=layer]").select_option("second")
    open_tab(page, "Review").locator(".cp-groups .cp-layer-name").nth(group_index).click()
    click_button(page, "Keep")


def read_saved_labels(dataset_path):
    """Return the labels in this user's file by cell name, without unassigned cells."""
    labels = read_annotation_file(dataset_path.with_name("cells_annotations") / f"{getpass.getuser()}.csv")["curated"]
    return labels[labels != "unassigned"].to_dict()


class TestChangedLayers:
    """These tests share one viewer and one page."""

    @pytest.fixture(scope="class")
    @classmethod
    def dataset_path(cls, tmp_path_factory):
        return write_dataset(tmp_path_factory.mktemp("data"))

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, dataset_path):
        with run_viewer(dataset_path) as viewer:
            yield viewer

    @pytest.fixture(scope="class")
    @classmethod
    def page(cls, browser, server):
        with open_checked_page(browser, server.url) as page:
            yield page

    @pytest.fixture(scope="class")
    @classmethod
    def reloaded_page(cls, page, server):
        """The page after a job failed, the annotation was hidden, and the page was reloaded."""
        job = server.wait_for_job(server.call_api("stemid", {"min_counts": 10**6, "label_key": "cp_varid_cluster"}))
        assert job["state"] == "failed"
        server.call_api("layers/annotate/hide", {})
        page.reload()
        wait_for_panel(page)
        return page

    def test_stale_layer_is_marked_until_it_is_rerun(self, page, server, dataset_path):
        def read_sidebar_marker():
            column = page.get_by_test_id("category-cp_pred")
            return column.evaluate("element => getComputedStyle(element, '::before').content")

        server.call_api("layers/annotate/show", {})
        locate_sidebar_column(page, "cp_pred").wait_for()
        evaluate_in_viewer(page, "viewer.colourByColumn('cp_pred')")
        phc_tab = open_tab(page, "Phc")
        cp.annotate(dataset_path, name="second", overwrite=True)
        expect(phc_tab).to_contain_text("Out of date")
        expect(phc_tab.get_by_label("Layer").get_by_role("option").first).to_have_text("annotate (out of date)")
        expect(page.locator(".cp-legend")).to_contain_text("Out of date")
        assert read_sidebar_marker() == '"out of date"'
        click_button(page, "Run it again")
        expect(phc_tab).not_to_contain_text("Out of date")
        expect(phc_tab).not_to_contain_text("annotate (out of date)")
        expect(page.locator(".cp-legend")).not_to_contain_text("Out of date")
        assert read_sidebar_marker() == "none"

    def test_skip_link_is_the_first_tab_stop(self, reloaded_page):
        for key in ("Tab", "Enter"):
            reloaded_page.keyboard.press(key)
        expect(reloaded_page.get_by_role("tab", name="Phc")).to_be_focused()

    def test_hidden_annotation_stays_hidden_after_a_reload(self, reloaded_page, server):
        reloaded_page.locator("#cp-phc .cp-finding").wait_for()
        expect(open_tab(reloaded_page, "Layers").get_by_label("columns of annotate").first).not_to_be_checked()
        assert not server.call_api("layers/annotate")["in_sidebar"]

    def test_failed_job_is_shown_after_a_reload_until_dismissed(self, reloaded_page, server):
        (job,) = [job for job in server.call_api("jobs")["jobs"] if job["state"] == "failed"]
        notices = reloaded_page.locator(".cp-notices")
        expect(notices).to_contain_text(job["plain"])
        notices.get_by_label("Dismiss").click()
        expect(notices).to_be_empty()


def test_decision_counts_only_once_it_is_saved(page, server, dataset_path):
    page.route(SAVE_URL_PATTERN, lambda route: route.fulfill(status=507, json={"message": "Full"}))
    confirm_group_label(page, 0)
    expect(page.locator(".cp-messages[role=status]")).to_contain_text("not saved. Full")
    assert page.locator(".cp-decided").count() == 0
    assert server.call_api("review/decisions") == []
    page.unroute(SAVE_URL_PATTERN)
    click_button(page, "Keep")
    expect(page.locator(".cp-decided")).to_have_count(1)
    assert read_saved_labels(dataset_path)


def test_back_navigation_preserves_saved_labels(page, dataset_path):
    confirm_group_label(page, 0)
    expect(page.locator(".cp-decided")).to_have_count(1)
    first_labels = read_saved_labels(dataset_path)
    # The browser's cache has the responses from before that save.
    page.goto("about:blank")
    page.go_back()
    wait_for_panel(page)
    confirm_group_label(page, 1)
    expect(page.locator(".cp-decided")).to_have_count(2)
    assert first_labels
    assert first_labels.items() < read_saved_labels(dataset_path).items()


def test_page_cannot_save_to_a_changed_dataset(browser, dataset_path):
    port = find_free_port()
    with run_viewer(dataset_path, "--port", port) as server:
        page = open_viewer(browser, server.url)
        confirm_group_label(page, 0)
        expect(page.locator(".cp-decided")).to_have_count(1)
        saved_labels = read_saved_labels(dataset_path)

    ad.read_h5ad(dataset_path)[::-1].copy().write_h5ad(dataset_path)
    with run_viewer(dataset_path, "--port", port, "--label-key", "cell_type"):
        expect(page.get_by_role("dialog")).to_contain_text("This dataset has changed")
        edit = "viewer.assignLabels('curated', [{rows: [0], label: 'wrong'}]).then(viewer.waitForAnnotationsSaved)"
        with pytest.raises(Exception, match="This dataset has changed"):
            evaluate_in_viewer(page, edit)
    assert read_saved_labels(dataset_path) == saved_labels
    assert page.errors == []
    page.context.close()
