"""The Phc tab's list of novel groups."""

import pytest
from browser_support import (
    click_button,
    evaluate_in_viewer,
    open_checked_page,
    open_tab,
    run_viewer,
    wait_for_colouring,
    wait_for_panel,
    wait_until,
)
from novel_data import annotate_unlabelled_query
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    annotate_unlabelled_query(path := tmp_path_factory.mktemp("query") / "cells.h5ad")
    with run_viewer(path) as running_server:
        yield running_server


def test_group_is_coloured_and_selected(browser, server):
    with open_checked_page(browser, server.url) as page:
        card = open_tab(page, "Phc").locator("#cp-novel-groups")
        expect(card).to_contain_text("Gene3")
        click_button(card, "novel 1")
        wait_for_colouring(page, "cp_novel_group")
        wait_until(lambda: evaluate_in_viewer(page, "viewer.countSelectedCells()") == 100, "the selection")


def test_named_group_becomes_a_type_across_reloads(browser, server):
    with open_checked_page(browser, server.url) as page:
        phc_tab = open_tab(page, "Phc")
        phc_tab.get_by_label("Name of novel 1").fill("<b>D</b>")
        page.reload()
        wait_for_panel(page)
        click_button(phc_tab, "Name and refit")
        expect(phc_tab.locator(".cp-pairs")).to_contain_text("<b>D</b>", timeout=300_000)
        page.reload()
        wait_for_panel(page)
        click_button(phc_tab, "Show refit")
        expect(phc_tab.locator(".cp-pairs")).to_contain_text("<b>D</b>")
