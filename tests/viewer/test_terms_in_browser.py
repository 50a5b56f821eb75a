"""A curator takes a plain labelled file to an export with confirmed terms, in Chromium."""

import anndata as ad
from browser_support import click_button, launch_chromium, open_checked_page, open_tab, run_viewer, wait_for_panel
from helpers import simulate_dataset
from playwright.sync_api import expect


def open_review_view(page, name):
    click_button(review := open_tab(page, "Review"), name, exact=True)
    return review


def test_plain_file_is_exported_with_confirmed_terms(tmp_path):
    adata = simulate_dataset(200, types=("B cells", "NK", "Mono", "Red"), intermediate_fraction=0)
    adata.obs.loc[adata.obs_names[adata.obs["cell_type"] == "NK"][:6], "cell_type"] = "Mono"
    adata.write_h5ad(path := tmp_path / "blood.h5ad")
    with run_viewer(path) as server, launch_chromium() as browser, open_checked_page(browser, server.url) as page:
        review = open_review_view(page, "Terms")
        click_button(review, "Confirm natural killer cell for NK")
        expect(review).to_contain_text("1 of 4 labels with a term")
        click_button(review, "Confirm erythrocyte for Red")
        expect(review).to_contain_text("2 of 4 labels with a term")
        review.locator(".cp-layer-name", has_text="B cells").click()
        review.get_by_label("Search the Cell Ontology").fill("CL:15")
        click_button(review, "Confirm T cell", exact=True)
        expect(page.get_by_text("neither broader nor narrower")).to_be_visible()
        review.get_by_label("Search the Cell Ontology").fill("B lympho")
        expect(review.locator(".cp-term").first).to_contain_text("B cell CL:11ConfirmA kind of: lymphocyte")
        click_button(review, "Confirm B cell", exact=True)
        expect(review).to_contain_text("3 of 4 labels with a term")

        open_review_view(page, "Groups").locator(".cp-groups .cp-layer-name").first.click()
        review.get_by_label("Another label").fill("cycling natural killer cell")
        expect(review).to_contain_text("Relabel also confirms this term")
        with page.expect_response("**/review/terms*"):
            click_button(review, "Relabel")

        page.reload()
        wait_for_panel(page)
        expect(open_review_view(page, "Terms")).to_contain_text("4 of 5 labels with a term")
        review.get_by_text("Coarser types").click()
        click_button(review, "Group", exact=True)
        expect(review.get_by_role("button", name="Add to Phc")).to_be_visible()

        open_review_view(page, "Finish").get_by_label("Portal").select_option("cellxgene")
        review.locator(".cp-layer-name", has_text="Disease").click()
        review.get_by_label("Source of Disease").select_option("condition")
        review.get_by_label("ctrl").fill("normal")
        review.get_by_label("stim").fill("MONDO:0000002")
        click_button(review, "Save")
        expect(review).to_contain_text("normal (PATO:0000461); MONDO:0000002")
        with page.expect_download() as download:
            click_button(review, "Download for the portal")
        assert download.value.suggested_filename == "blood_cellxgene.h5ad"
        obs = ad.read_h5ad(download.value.path()).obs
    assert dict(zip(obs["curated"], obs["cell_type_ontology_term_id"], strict=True)) == {
        "B cells": "CL:11",
        "NK": "CL:5",
        "cycling natural killer cell": "CL:6",
        "Mono": "unknown",
        "Red": "CL:9",
    }
    assert list(obs["disease_ontology_term_id"] == "PATO:0000461") == list(obs["condition"] == "ctrl")
