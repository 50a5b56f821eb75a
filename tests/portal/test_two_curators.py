"""Two curators of one viewer in Chromium: review, relabel, kill the viewer, merge, refit and export."""

import anndata as ad
import psutil
import pytest
from browser_support import (
    TIMEOUT_SECONDS,
    evaluate_in_viewer,
    launch_chromium,
    run_portal,
    wait_for_panel,
)
from helpers import simulate_dataset
from playwright.sync_api import expect

from cellplasticity.curation.review import Review
from cellplasticity.engine.workspace import Workspace

pytestmark = pytest.mark.browser
NEW_LABEL = "<i>new</i> #1"


def open_curator_page(browser, portal, headers):
    """Sign in, follow the landing page's Curate link, and open the Review tab."""
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(TIMEOUT_SECONDS * 1000 / 5)
    page = context.new_page()
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.goto(portal.url)
    page.fill("#token", headers["Authorization"].split()[1])
    click_button(page, "Sign in")
    page.get_by_role("link", name="Curate", exact=True).click()
    open_review_tab(page)
    return page


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_review_tab(page):
    wait_for_panel(page)
    page.click("#cp-tab-review")


def locate_group(page, number):
    return page.locator(".cp-groups > li").nth(number)


def decide_group(page, number, action, outcome):
    locate_group(page, number).locator(".cp-layer-name").click()
    if action == "Relabel":
        page.get_by_label("Another label").fill(outcome)
    locate_group(page, number).get_by_role("button", name=action).click()
    expect(locate_group(page, number).locator(".cp-decided")).to_have_text(f"✓ {outcome}")


def settle_dispute_from_both_sides(a, b, label_of_a, label_of_b):
    """Let each curator take the other's label, b with a button from before a's click. Then reopen the dispute."""
    for page in (a, b):
        click_button(page, "Curators")
        expect(page.locator(".cp-disputes > li")).to_have_count(1)
    outdated_button = b.get_by_role("button", name=f"Take {label_of_a}", exact=True).element_handle()
    click_button(a, f"Take {label_of_b}")
    expect(b.locator(".cp-disputes > li")).to_have_count(0)
    outdated_button.evaluate("button => button.click()")
    expect(b.get_by_text("Another curator has changed these labels")).to_be_visible()
    a.get_by_test_id("undo").click()
    expect(b.locator(".cp-disputes > li")).to_have_count(1)


def test_two_curator_workflow_preserves_all_labels(tmp_path, tokens):
    adata = simulate_dataset(360, intermediate_fraction=0)
    for true_label, assigned_label, n_wrong in (("A", "B", 4), ("B", "C", 3), ("C", "A", 2)):
        adata.obs.loc[adata.obs_names[adata.obs["cell_type"] == true_label][-40:][:n_wrong], "cell_type"] = (
            assigned_label
        )
    (data := tmp_path / "data").mkdir()
    adata.write_h5ad(data / "cells.h5ad")
    source = (data / "cells.h5ad").read_bytes()
    workspace = Workspace.open(data / "cells.h5ad")
    review = Review(workspace.run_request(workspace.plan_request("annotate", {"n_folds": 2})), workspace.data)
    rows, table = [item.rows for item in review.groups], review.table
    token_file, users = tokens

    with run_portal(data, "--tokens", token_file) as portal, launch_chromium() as browser:
        # Start the viewer first, because drawing the loading page's animation without a GPU is slow.
        (reader := portal.with_path("view/cells.h5ad/", users["curator-b"])).call_api("status")
        a, b = (open_curator_page(browser, portal, users[name]) for name in ("curator-a", "curator-b"))
        decide_group(a, 0, "Accept", table["suggested"][0])
        assert evaluate_in_viewer(a, "viewer.getSelectedRows()") == sorted(rows[0])
        expect(a.locator(".cp-markers tbody tr")).to_have_count(10)
        decide_group(b, 0, "Keep", table["label"][0])
        decide_group(b, 1, "Relabel", NEW_LABEL)
        decide_group(a, 2, "Accept", table["suggested"][2])
        a.get_by_test_id("undo").click()
        expect(locate_group(a, 2).locator(".cp-decided")).to_have_count(0)
        settle_dispute_from_both_sides(a, b, table["suggested"][0], table["label"][0])
        for page in (a, b):
            evaluate_in_viewer(page, "viewer.waitForAnnotationsSaved()")
        url_of_a = a.url
        for page in (a, b):
            page.goto("about:blank")

        (viewer_process,) = psutil.Process(portal.process.pid).children()
        viewer_process.kill()
        assert "curated" not in reader.list_obs_columns()
        b.goto(url_of_a)
        wait_for_panel(b)
        assert evaluate_in_viewer(b, "[viewer.areAnnotationsEnabled(), viewer.listEditableColumns()]") == [False, []]
        b.close()

        a.goto(url_of_a)
        open_review_tab(a)
        expect(a.locator(".cp-decided")).to_have_text([f"✓ {table['suggested'][0]}"])
        click_button(a, "Curators")
        expect(a.locator(".cp-disputes > li")).to_contain_text([f"curator-b: {table['label'][0]}"])
        click_button(a, "Take their labels")
        expect(a.get_by_role("button", name="Take their labels")).to_have_count(0)

        click_button(a, "Finish")
        a.get_by_label("Labels from").select_option(label="All curators")
        click_button(a, "Refit")
        expect(a.locator(".cp-error")).to_contain_text(f"disagree about {len(rows[0])} cells")
        a.get_by_label("Labels from").select_option("curator-a")
        click_button(a, "Refit")
        expect(a.locator(".cp-changes h3")).to_have_text("What changed in refit")
        with a.expect_download() as download:
            click_button(a, ".h5ad")
        exported = ad.read_h5ad(download.value.path())
        assert a.errors == b.errors == []
        decisions = reader.call_api("review/decisions")

    expected = adata.obs["cell_type"].astype(str).to_numpy()
    expected[rows[0]], expected[rows[1]] = table["suggested"][0], NEW_LABEL
    assert exported.obs["curated"].tolist() == exported.obs["cp_refit_labels"].tolist() == expected.tolist()
    assert {"cp_pred", "cp_refit_pred"} <= set(exported.obs)
    assert [(item["user"][-1], item["action"]) for item in decisions] == [
        *(("a", "accept"), ("b", "keep"), ("b", "relabel"), ("a", "accept")),
        *(("a", "merge"), ("a", "merge"), ("a", "refit")),
    ]
    assert decisions[0]["layer_id"] == review.layer.id
    assert Workspace.open(data / "cells.h5ad").repository.get_entry("refit").owner == "curator-a"
    assert (data / "cells.h5ad").read_bytes() == source
