"""Choosing a reference in the panel, through a real portal. Each test opens its own query."""

import shutil

import numpy as np
import pytest
from browser_support import click_button, open_checked_page, open_tab, run_portal, wait_for_panel
from helpers import simulate_dataset
from playwright.sync_api import expect

import cellplasticity as cp

pytestmark = pytest.mark.browser
JOB_TIMEOUT_MS = 300_000


def simulate_reference(types=("T", "B", "NK")):
    adata = simulate_dataset(90, types=types, seed=1)
    adata.obs = adata.obs[["cell_type"]].rename(columns={"cell_type": "annotation"})
    adata.obs["lineage"] = np.where(adata.obs["annotation"] == types[0], "first", "other")
    return adata


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("portal")
    query = simulate_dataset(150)
    query.write_h5ad(directory / "labelled.h5ad")
    query.obs = query.obs[[]]
    query.write_h5ad(directory / "unlabelled.h5ad")
    shutil.copy(directory / "unlabelled.h5ad", directory / "upload.h5ad")
    (directory / "lab").mkdir()
    for name in ("atlas", "draft"):
        simulate_reference().write_h5ad(directory / "lab" / f"{name}.h5ad")
    return directory


@pytest.fixture(scope="module")
def portal(data_directory):
    with run_portal(data_directory) as server:
        yield server


def test_start_page_annotates_from_a_column_of_a_portal_dataset(browser, portal):
    with open_checked_page(browser, f"{portal.url}view/unlabelled.h5ad/") as page:
        phc_tab = open_tab(page, "Phc")
        phc_tab.get_by_text("Learn the types from a reference").click()
        phc_tab.get_by_label("Reference", exact=True).select_option(label="lab/atlas.h5ad (portal)")
        label_select = phc_tab.get_by_label("Cell types", exact=True)
        expect(label_select.locator("option")).to_have_text(["annotation (found)", "annotation", "lineage"])
        label_select.select_option(label="lineage")
        expect(phc_tab).to_contain_text("90 cells of 2 types: first, other.")
        click_button(phc_tab, "Annotate from the reference")
        expect(phc_tab).to_contain_text("types from lab/atlas.h5ad (portal)", timeout=JOB_TIMEOUT_MS)

        page.reload()
        wait_for_panel(page)
        phc_tab.locator("#cp-design summary").first.click()
        expect(phc_tab).to_contain_text("90 cells of 2 types: first, other.")
        expect(label_select).to_have_value('"lineage"')


def test_labelled_dataset_switches_to_a_reference_and_follows_its_changes(browser, portal, data_directory):
    with open_checked_page(browser, f"{portal.url}view/labelled.h5ad/") as page:
        phc_tab = open_tab(page, "Phc")
        click_button(phc_tab, "Take the types from a reference")
        phc_tab.get_by_label("Reference", exact=True).select_option(label="lab/draft.h5ad (portal)")
        click_button(phc_tab, "Apply")
        click_button(page.get_by_role("dialog"), "Replace")
        expect(phc_tab.locator(".cp-pairs")).to_contain_text("B – NK", timeout=JOB_TIMEOUT_MS)

        simulate_reference(("P", "Q", "R")).write_h5ad(data_directory / "lab" / "draft.h5ad")
        page.reload()
        wait_for_panel(page)
        click_button(phc_tab, "Annotate again")
        expect(phc_tab.locator(".cp-pairs")).to_contain_text("P – Q", timeout=JOB_TIMEOUT_MS)


def test_start_page_annotates_from_an_uploaded_model(browser, portal, data_directory, tmp_path):
    cp.fit(simulate_reference(), n_folds=2).save(tmp_path / "atlas.model")
    with open_checked_page(browser, f"{portal.url}view/upload.h5ad/") as page:
        phc_tab = open_tab(page, "Phc")
        phc_tab.get_by_text("Learn the types from a reference").click()
        file_input = phc_tab.locator("input[type=file]").first
        file_input.set_input_files(data_directory / "labelled.h5ad")
        expect(phc_tab).to_contain_text("is not a cellplasticity model. It is a dataset.")
        file_input.set_input_files(tmp_path / "atlas.model")
        expect(phc_tab).to_contain_text("A trained model of 3 types: B, NK, T.")
        expect(phc_tab.get_by_label("Cell types", exact=True)).to_be_hidden()
        click_button(phc_tab, "Annotate from the reference")
        expect(phc_tab).to_contain_text("types from atlas.model;", timeout=JOB_TIMEOUT_MS)
