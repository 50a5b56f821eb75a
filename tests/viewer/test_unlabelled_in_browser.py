"""The panel on datasets that have no recognised column of cell types. Each test starts its own viewer."""

import re
from contextlib import contextmanager

import numpy as np
import pytest
from browser_support import (
    click_button,
    evaluate_in_viewer,
    locate_sidebar_column,
    open_checked_page,
    open_tab,
    run_viewer,
    wait_for_colouring,
    wait_for_panel,
    wait_until,
)
from helpers import simulate_dataset
from playwright.sync_api import expect
from toy_celltypist import encode_toy_model

pytestmark = pytest.mark.browser


@contextmanager
def open_dataset(browser, adata, directory):
    """Serve `adata`, and yield the server and a page."""
    adata.write_h5ad(directory / "cells.h5ad")
    with run_viewer(directory / "cells.h5ad") as server, open_checked_page(browser, server.url) as page:
        yield server, page


def simulate_unrecognised_labels():
    """Simulate cells with a replicate column, followed by two label levels with unconventional column names."""
    adata = simulate_dataset(150)
    adata.obs = adata.obs.rename(columns={"cell_type": "sorted_as"})[["sorted_as"]]
    adata.obs.insert(0, "replicate", np.where(np.arange(150) % 2, "one", "two"))
    adata.obs["wide"] = np.where(adata.obs["sorted_as"] == "C", "C", "A/B")
    return adata


def test_start_page_annotates_from_the_suggested_column(browser, tmp_path):
    with open_dataset(browser, simulate_unrecognised_labels(), tmp_path) as (server, page):
        phc_tab = open_tab(page, "Phc")
        expect(phc_tab).to_contain_text("No column of cell type labels was found")
        expect(phc_tab.get_by_label("Column that holds the cell types")).to_have_value("sorted_as")
        click_button(phc_tab, "Annotate", exact=True)
        expect(phc_tab).to_contain_text("types from sorted_as", timeout=300_000)
        expect(locate_sidebar_column(page, "cp_pred")).to_be_attached()
        page.reload()
        wait_for_panel(page)
        expect(locate_sidebar_column(page, "cp_pred")).to_be_attached()

        server.call_api("layers/annotate/delete", {})
        expect(phc_tab).to_contain_text("Phc has not been computed. The cells have labels in sorted_as.")

        # A coarser level colours by its own columns.
        server.wait_for_job(server.call_api("annotate", {"label_key": ["wide", "sorted_as"]}))
        phc_tab.locator("[data-key=level]").select_option("wide")
        click_button(phc_tab, "A/B – C")
        assert wait_for_colouring(page, "cp_wide_bias.*") == "cp_wide_bias_A_B_vs_C"
        click_button(phc_tab, "Lean")
        assert wait_for_colouring(page, "cp_wide_lean.*") == "cp_wide_lean_A_B_vs_C"


def test_naming_page_leads_from_batches_to_checked_and_renamed_types(browser, tmp_path):
    adata = simulate_dataset(150, intermediate_fraction=0)
    adata.obs = adata.obs[[]].assign(lane=np.tile(["x", "y"], 75), qc_verdict=["few genes"] * 4 + ["passed"] * 146)
    with open_dataset(browser, adata, tmp_path) as (server, page):
        server.call_api("resources", {"kind": "celltypist", "name": "toy.pkl", "base64": encode_toy_model()})
        phc_tab = open_tab(page, "Phc")
        expect(page.locator(".centroid-label")).to_have_count(4)
        expect(phc_tab).to_contain_text("failed the quality checks, and are in no group: 4.")
        click_button(phc_tab, "Select the 4 cells in no group")
        wait_until(lambda: evaluate_in_viewer(page, "viewer.getSelectedRows()") == [0, 1, 2, 3], "the selection")

        expect(phc_tab.get_by_label("Column that holds the cell types")).to_be_hidden()
        server.wait_for_job(server.call_api("annotate", {"label_key": "lane"}))
        expect(phc_tab).to_contain_text("The groups in lane do not follow the main differences")
        expect(page.locator(".centroid-label")).to_have_count(0)
        click_button(phc_tab, "Go back to the clusters")
        phc_tab.get_by_text("by a CellTypist model").click()
        phc_tab.get_by_label("CellTypist model").first.select_option("toy.pkl")
        click_button(phc_tab, "Suggest names")
        expect(phc_tab.locator(".cp-evidence")).to_have_text([re.compile(r"Best guess: [ABC] \(100%\)\.")] * 3)
        click_button(phc_tab, "Use these names")
        expect(phc_tab.locator(".cp-pairs")).to_contain_text("A – B")
        assert server.call_api("layers/label")["parameters"]["model"].startswith("toy.pkl")

        server.wait_for_job(server.call_api("label", {"model": "toy.pkl", "vote": False}))
        page.reload()
        click_button(phc_tab, "Rename or merge")
        phc_tab.get_by_label("Name of B").fill("A")
        click_button(phc_tab, "Use these names")
        expect(phc_tab.locator(".cp-pairs tbody th")).to_have_text(["A – C"])
        click_button(phc_tab, "Rename or merge")
        expect(phc_tab.get_by_label("Name of B")).to_have_value("A")


@pytest.mark.parametrize("has_clusters", [False, True])
def test_clusters_are_named_in_the_panel(browser, has_clusters, tmp_path):
    adata = simulate_dataset(types=("1", "2", "3"), intermediate_fraction=0)
    adata.obs = adata.obs[["cell_type"] if has_clusters else []].rename(columns={"cell_type": "cluster"})
    with open_dataset(browser, adata, tmp_path) as (server, page):
        phc_tab = open_tab(page, "Phc")
        expect(phc_tab.locator(".cp-clusters em")).to_have_text([re.compile("Gene")] * 3)
        click_button(phc_tab, "Use these names")
        expect(phc_tab).to_contain_text("Give at least two different names.")
        for cluster, name in zip("123", ("T", "B", "NK"), strict=True):
            phc_tab.get_by_label(f"Name of {cluster}").fill(name)
        # The typed names must survive both a failed job and a reload.
        if has_clusters:
            server.call_api("label", {"names": {"1": "T", "2": "", "3": ""}, "cluster_key": "cluster"})
            expect(page.locator(".cp-notices")).to_contain_text("label failed")
        else:
            page.reload()
            expect(phc_tab.get_by_label("Name of 3")).to_have_value("NK")
        click_button(phc_tab, "Use these names")
        expect(phc_tab.locator(".cp-pairs")).to_contain_text("B – NK")
        expect(page.locator(".cp-notices")).to_be_empty()

        click_button(phc_tab, "Rename or merge")
        expect(phc_tab.get_by_label("Name of 3")).to_have_value("NK")
        phc_tab.get_by_label("Name of 3").fill("t" if has_clusters else "")
        click_button(phc_tab, "Use these names")
        expect(phc_tab.locator(".cp-pairs tbody th")).to_have_text(["B – T"])
        expect(phc_tab.locator(".cp-warning", has_text="no name")).to_have_count(0 if has_clusters else 1)

        # A draft is dropped once newer names are stored.
        click_button(phc_tab, "Rename or merge")
        phc_tab.get_by_label("Name of 1").fill("abandoned")
        clusters = "cluster" if has_clusters else "cp_markers_cluster"
        server.wait_for_job(server.call_api("label", {"names": "1=newer; 2=B; 3=NK", "cluster_key": clusters}))
        expect(phc_tab.get_by_label("Name of 1")).to_have_value("newer")
