"""Tasks on the annotation, which starts without a design: the Phc and Review tabs."""

import getpass

import numpy as np
import pytest
from browser_support import (
    click_button,
    evaluate_in_viewer,
    open_tab,
    wait_for_colouring,
    wait_for_panel,
    wait_until,
)
from panel_tasks import (
    open_question,
    simulate_task_dataset,
)
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def manifest():
    return {}


@pytest.fixture(scope="module")
def first_screen(shared_page, server):
    """What the page shows while there is no design."""
    colour_source = wait_for_colouring(shared_page, ".+")
    shared_page.locator(".cp-legend-ends").wait_for()
    screen = {
        "top_row": max(server.call_api("phc"), key=lambda row: row["n_hybrid"]),
        "finding": shared_page.locator("#cp-phc .cp-finding").inner_text(),
        "legend": shared_page.locator(".cp-legend-ends span").all_inner_texts(),
        "colour_source": colour_source,
    }
    question = open_tab(shared_page, "Analyse").get_by_role("button", name="Where do the conditions differ?")
    return screen | {"question_text": question.inner_text(), "is_question_disabled": question.is_disabled()}


@pytest.fixture(scope="module", autouse=True)
def compared_screen(first_screen, shared_page):
    """Apply the suggested design, which the other tests need, and return what the Phc tab then shows."""
    phc_tab = open_tab(shared_page, "Phc")
    click_button(phc_tab, "Compare", exact=True)
    phc_tab.get_by_role("heading", name="stim against ctrl").wait_for()
    screen = {
        "design": phc_tab.locator("#cp-design").inner_text(),
        "layers": phc_tab.get_by_label("Layer").get_by_role("option").all_inner_texts(),
    }
    click_button(phc_tab, "Table", exact=True)
    return screen


def test_first_screen_shows_the_pair_with_most_hybrids(first_screen):
    type_a, type_b, hybrid_count = (first_screen["top_row"][key] for key in ("type_a", "type_b", "n_hybrid"))
    assert f"{type_a} and {type_b}: {hybrid_count} of" in first_screen["finding"]
    assert first_screen["legend"] == [type_b, "hybrid", type_a]
    assert first_screen["colour_source"] == f"cp_bias_{type_a}_vs_{type_b}"


def test_question_about_conditions_needs_a_design(first_screen):
    assert first_screen["is_question_disabled"]
    assert "It needs conditions" in first_screen["question_text"]


def test_compare_button_applies_the_suggested_design(compared_screen):
    assert "with ctrl as control; samples in sample; donors in donor" in compared_screen["design"]
    assert compared_screen["layers"] == ["annotate", "annotate~1 (replaced)"]


@pytest.mark.parametrize("has_selection", [False, True])
def test_select_hybrids_selects_the_cells_counted_in_the_table(page, server, has_selection):
    phc_tab = open_tab(page, "Phc")
    condition, phc_request = "ctrl", None
    if has_selection:
        treated_rows = np.flatnonzero(simulate_task_dataset().obs["condition"] == "stim")[:300].tolist()
        condition, phc_request = "stim", {"cells": treated_rows}
        evaluate_in_viewer(page, f"viewer.selectRows({treated_rows})")
    phc_tab.get_by_label("Selected cells").uncheck()
    phc_tab.get_by_label("Condition", exact=True).select_option("ctrl")
    phc_tab.get_by_label("Selected cells").set_checked(has_selection)
    rows = server.call_api("phc", phc_request)
    row = next(row for row in rows if (row["type_a"], row["type_b"], row["condition"]) == ("A", "B", condition))
    expect(phc_tab.get_by_label("Condition", exact=True)).to_have_value(condition)
    expect(phc_tab.locator(".cp-pairs")).to_contain_text(f"{row['n_hybrid']} / {row['n_cells']}")
    click_button(phc_tab, "A – B")
    click_button(phc_tab, "Select hybrids")
    expect(phc_tab).to_contain_text(f"Selected cells ({row['n_hybrid']})")
    expect(phc_tab.get_by_text("still for the 300 cells that you had selected")).to_have_count(int(has_selection))
    expect(phc_tab.locator(".cp-pairs")).to_contain_text(f"{row['n_hybrid']} / {row['n_cells']}")
    total_hybrid_count = sum(other["n_hybrid"] for other in server.call_api("phc") if other["type_b"] == "B")
    assert 0 < row["n_hybrid"] < total_hybrid_count


def test_click_on_a_sample_selects_its_cells(page):
    phc_tab = open_tab(page, "Phc")
    phc_tab.get_by_label("Selected cells").uncheck()
    click_button(phc_tab, "Comparison")
    click_button(phc_tab, "stimd1:")
    expected_count = (simulate_task_dataset().obs["sample"] == "stimd1").sum()
    expect(phc_tab.locator(".cp-samples")).to_contain_text(f"Selected {expected_count} cells")
    assert evaluate_in_viewer(page, "viewer.countSelectedCells()") == expected_count
    click_button(phc_tab, "Table", exact=True)


def test_guess_warning_is_hidden_when_the_value_changes(page, server):
    # No test of this module stores a pseudotime layer, whose root would replace the guess.
    questions = server.call_api("questions")["questions"]
    question = next(question for question in questions if question["annotator"] == "pseudotime")
    form = open_question(page, question["text"])
    expect(form.locator(".cp-warning")).to_contain_text("is only a guess")
    form.get_by_label("Where development starts").select_option(label="None")
    expect(form.locator(".cp-warning")).to_be_hidden()
    form.get_by_label("Where development starts").select_option(question["suggested"]["root"])
    expect(form.locator(".cp-warning")).to_be_visible()


def test_finish_view_defaults_to_the_current_curator(page):
    click_button(open_tab(page, "Review"), "Finish")
    expect(page.get_by_label("Labels from")).to_have_value(getpass.getuser())


def test_double_click_records_one_decision(page, server):
    initial_count = len(server.call_api("review/decisions"))
    review_tab = open_tab(page, "Review")
    click_button(review_tab, "Groups")
    review_tab.locator(".cp-groups .cp-layer-name").first.click()
    review_tab.get_by_role("button", name="Accept").dblclick(delay=150)
    expect(review_tab.locator(".cp-decided")).to_have_count(1)
    # The Curators view renders only after all edits are saved.
    click_button(review_tab, "Curators")
    expect(review_tab).to_contain_text("Others decided 3 cells")
    assert len(server.call_api("review/decisions")) == initial_count + 1


def test_undo_reverts_a_whole_merge(page):
    review_tab = open_tab(page, "Review")
    click_button(review_tab, "Curators")
    click_button(review_tab, "Take their labels")
    expect(review_tab).not_to_contain_text("Others decided")
    page.get_by_test_id("undo").click()
    expect(review_tab).to_contain_text("Others decided 3 cells")


def test_editing_the_design_preserves_other_parameters(page, server):
    card = open_tab(page, "Phc").locator("#cp-design")
    card.locator("summary").first.click()
    card.get_by_label("Lowest bias").fill("0.3")
    click_button(card, "Apply")
    wait_until(lambda: server.call_api("layers/annotate")["parameters"]["hybrid_low"] == 0.3)
    page.reload()
    wait_for_panel(page)
    card.locator("summary").first.click()
    expect(card.get_by_label("Lowest bias")).to_have_value("0.3")
    card.get_by_label("Donors").select_option(label="None")
    click_button(card, "Apply")
    expect(card).not_to_contain_text("donors in donor")
    expected = {"hybrid_low": 0.3, "control": "ctrl", "sample_key": "sample", "donor_key": None}
    assert expected.items() <= server.call_api("layers/annotate")["parameters"].items()

    # The card must stay open through a render that comes before its toggle event.
    page.evaluate("document.addEventListener('toggle', (event) => event.stopPropagation(), true)")
    card.locator("summary").first.click()
    server.wait_for_job(server.call_api("layers/annotate/edit", {"hybrid_low": 0.35}))
    expect(card.get_by_label("Lowest bias")).to_have_value("0.35")
    card.get_by_label("Second factor", exact=True).select_option(label="donor")
    card.get_by_label("Control of the second factor").select_option(label="d1")
    click_button(card, "Apply")
    expect(card).to_contain_text("'stim + d1' against 'ctrl + d1' has no replicates")


def test_panel_fits_a_narrow_window(page):
    initial_size = page.viewport_size
    page.set_viewport_size({"width": 1000, "height": 700})
    scroll_width = page.evaluate("document.documentElement.scrollWidth")
    panel_box = page.locator("#cellplasticity").bounding_box()
    page.set_viewport_size(initial_size)
    assert scroll_width == 1000
    assert panel_box["x"] + panel_box["width"] <= 1000
