"""Tasks on results: their names, tables, figures and report, and knockouts. Tests compute the layers that they need."""

import re

import pytest
from browser_support import (
    click_button,
    evaluate_in_viewer,
    locate_sidebar_column,
    open_knockout_form,
    open_tab,
    wait_until,
)
from panel_tasks import (
    open_layer,
    open_question,
    run_analysis,
    wait_for_result,
)
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

TREATED_GENES = [f"Gene{number}" for number in range(30, 40)]


def test_top_genes_are_the_significant_genes_of_one_comparison(page, server):
    run_analysis(server, "de")
    click_button(open_layer(page, "de"), "Top genes")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("status")).to_contain_text(re.compile("Significant: [1-9]"))
    dialog.get_by_label("Type and comparison").select_option("B, stim vs ctrl")
    dialog.get_by_label("Direction").select_option("Down")
    click_button(dialog, "Make a gene set")
    genes = wait_until(lambda: evaluate_in_viewer(page, "viewer.getGeneSets().get('Down in B, stim vs ctrl')"))
    assert set(genes) == {f"Gene{number}" for number in range(40, 50)}


def test_top_genes_apply_the_filter_of_the_table(page, server):
    run_analysis(server, "de")
    click_button(open_layer(page, "de"), "All genes")
    table_dialog, dialog = page.get_by_role("dialog", name="de: "), page.get_by_role("dialog", name="Top genes")
    table_dialog.get_by_label("Cell type").select_option("C")
    table_dialog.get_by_label("Search the table").fill("Gene35")
    expect(table_dialog).to_contain_text("Rows 1 to 1 of 1")
    click_button(table_dialog, "Top genes")
    expect(dialog.get_by_label("Type and comparison").get_by_role("option")).to_have_text(["C, stim vs ctrl"])
    expect(dialog.get_by_role("status")).to_have_text("Significant: 1. Gene35")
    click_button(dialog, "Close")
    table_dialog.get_by_label("Significant").select_option("False")
    click_button(table_dialog, "Top genes")
    expect(table_dialog.get_by_role("alert")).to_contain_text("No gene is significant among the rows")


def test_second_library_does_not_replace_the_first(page, server):
    run_analysis(server, "gsea", gene_sets="sets.gmt")
    server.call_api("resources", {"name": "other.gmt", "text": "up\t\t" + "\t".join(TREATED_GENES)})
    form = open_question(page, "Which pathways change between conditions?")
    form.get_by_label("Library of gene sets").select_option("other.gmt")
    form.get_by_role("button", name="Run", exact=True).press("Enter")
    expect(wait_for_result(page)).to_contain_text("(gsea_other)")
    expect(page.locator("#cp-layers")).to_be_focused()
    subjects = {layer["name"]: layer["subject"] for layer in server.call_api("layers") if layer["annotator"] == "gsea"}
    assert subjects == {"gsea": "sets", "gsea_other": "other"}


def test_enter_picks_the_typed_covariate_and_does_not_submit(page):
    click_button(open_question(page, "Which genes change between conditions?"), "Change", exact=True)
    expect(page.locator("[aria-busy]:visible")).to_have_count(0)
    form = page.locator("form", has=page.get_by_label("Adjust for"))
    form.evaluate("""form => {
        for (const section of form.querySelectorAll("details")) section.open = true;
        form.onsubmit = (event) => { event.preventDefault(); form.dataset.submitted = "true"; };
    }""")
    covariate_input = form.get_by_label("Adjust for")
    # Enter comes before the suggestions for the text: first with a closed list, then with that of the empty text.
    covariate_input.press_sequentially("day\n")
    click_button(form, "Remove day")
    covariate_input.click()
    form.get_by_role("listbox").get_by_role("option", name="day").wait_for()
    covariate_input.press_sequentially("day\n")
    click_button(form, "Remove day")
    assert form.get_attribute("data-submitted") is None


def test_rerun_of_a_replaced_layer_is_opened_under_its_name(page, server):
    for gene_count in (3, 4):
        run_analysis(server, "markers", n_genes=gene_count)
    click_button(open_layer(page, "markers~1"), "Run it again")
    expect(page.locator(".cp-messages[role=status]")).to_contain_text("again as markers. The layer that had")
    expect(wait_for_result(page)).to_contain_text("(markers)")
    assert server.call_api("layers/markers")["parameters"]["n_genes"] == 3


def test_editing_a_layer_changes_its_cell_selection(page, server):
    run_analysis(server, "de")
    evaluate_in_viewer(page, "viewer.createEditableColumn('mine', 'cell_type')")
    click_button(open_layer(page, "de"), "Edit and run again")
    form = page.locator("#cp-analyse")
    form.get_by_label("A group").check()
    form.get_by_label("Column", exact=True).select_option("mine")
    form.get_by_label("Value").select_option("C")
    click_button(form, "Run again")
    expect(wait_for_result(page).locator(".cp-settings")).to_contain_text("chosen")
    assert {row["cell_type"] for row in server.call_api("layers/de_selection/tables/de")} == {"C"}

    click_button(page.locator(".cp-result"), "Edit and run again")
    expect(form.get_by_label("As before")).to_be_checked()
    form.get_by_label("All", exact=True).check()
    click_button(form, "Run again")
    expect(wait_for_result(page).locator(".cp-settings")).to_contain_text("Cells: all.")


def test_editing_a_layer_keeps_its_typed_name(page, server):
    run_analysis(server, "perturb", genes="Gene0", name="typed", random_sets=0)
    click_button(open_layer(page, "typed"), "Edit and run again")
    form = page.locator("#cp-analyse")
    form.get_by_text("More settings").click()
    expect(form.get_by_label("Name of the result")).to_have_value("typed")
    form.get_by_label("Random seed").fill("1")
    click_button(form, "Run again")
    click_button(page.get_by_role("dialog"), "Replace")
    wait_until(lambda: server.call_api("layers/typed")["parameters"]["seed"] == 1)


def test_pair_opens_on_the_heading_of_its_hybrids(page, server):
    run_analysis(server, "pseudotime", root="A")
    open_tab(page, "Phc")
    page.locator(".cp-pairs tbody th button").first.click()
    heading = page.locator(".cp-heading")
    expect(heading).to_contain_text(re.compile(r"hybrids.* They reach . with a chance of \d+%.*95% interval"))
    expect(heading).to_contain_text(re.compile(r"Leading to .: Gene"))
    expect(heading.locator("img")).to_be_visible()


def open_trends_dialog(page):
    click_button(page.locator(".cp-result"), "Trends along pseudotime")
    return page.get_by_role("dialog")


@pytest.fixture
def trends_dialog(page, server):
    run_analysis(server, "pseudotime", root="A")
    open_layer(page, "pseudotime")
    return open_trends_dialog(page)


def test_added_gene_joins_the_trends_and_is_remembered(page, server, trends_dialog):
    trends_dialog.locator("img").wait_for()
    with page.expect_response(lambda response: "added_genes=Gene77" in response.url) as figure_response:
        trends_dialog.get_by_label("Add a gene").fill("Gene77")
        trends_dialog.get_by_role("option", name="Gene77").click()
    figure = page.request.get(figure_response.value.url).text()
    assert "Gene77" in figure
    assert server.call_api("layers/pseudotime/tables/trends?limit=1")[0]["feature"] in figure
    expect(trends_dialog.locator("[aria-busy]")).to_have_count(0)
    click_button(trends_dialog, "Close")
    with page.expect_request(lambda request: "added_genes=Gene77" in request.url):
        expect(open_trends_dialog(page).get_by_label("Remove Gene77")).to_be_visible()


def test_zoom_button_enlarges_the_figure(trends_dialog):
    image = trends_dialog.locator("img")
    initial_width = wait_until(image.bounding_box)["width"]
    assert initial_width > 1100
    click_button(trends_dialog, "Zoom in")
    assert image.bounding_box()["width"] == pytest.approx(1.5 * initial_width, rel=0.03)


def test_knockout_uses_only_the_visible_target(page, server):
    form = open_knockout_form(page)
    form.get_by_label("What to change").select_option("sets")
    form.get_by_label("Library").select_option("sets.gmt")
    form.get_by_label("Gene set", exact=True).fill("b")
    click_button(form, "Knock out", exact=True)
    expect(form.locator(".cp-results")).to_contain_text("Knockout of B")

    form.get_by_label("What to change").select_option("genes")
    form.get_by_label("Genes", exact=True).fill("Gene3, Gene4")
    expect(form.get_by_role("listbox")).to_have_text("Press Enter to add them all.")
    form.get_by_label("Genes", exact=True).fill("Gene3")
    form.get_by_role("option", name="Gene33").click()
    expect(form.get_by_label("Remove Gene33")).to_be_visible()
    expect(form.get_by_label("Genes", exact=True)).to_be_focused()
    click_button(form, "Remove Gene33")
    form.get_by_label("Genes", exact=True).fill("Gene3")
    expect(form.get_by_role("option", name="Gene33")).to_be_attached()
    form.get_by_role("button", name="Knock out", exact=True).dblclick()
    expect(locate_sidebar_column(page, "cp_ko_Gene3_pred")).to_be_attached()
    assert server.call_api("layers/ko_Gene3")["info"]["found"] == ["Gene3"]


def test_de_layer_is_usable_as_a_signature(page, server):
    run_analysis(server, "de")
    open_layer(page, "de")
    form = open_knockout_form(page)
    form.get_by_label("What to change").select_option("signature")
    form.get_by_label("Response").select_option("de")
    click_button(form, "Perturb")
    expect(locate_sidebar_column(page, "cp_with_de_pred")).to_be_attached()


def test_report_contains_only_the_checked_layers(page, server):
    run_analysis(server, "pseudotime", root="A")
    run_analysis(server, "gsea", gene_sets="sets.gmt")
    layers_tab = open_tab(page, "Layers")
    layers_tab.locator('[data-key="open gsea"]').wait_for()
    click_button(layers_tab, "Download a report")
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("checkbox").evaluate_all("boxes => boxes.forEach(box => { box.checked = false; })")
    dialog.get_by_label("gsea · ").check()
    with page.expect_download() as download:
        click_button(dialog, "Download")
    assert download.value.suggested_filename == "cells_report.html"
    report = download.value.path().read_text()
    assert "Subramanian" in report and "sets.gmt with" in report
    assert "Palantir" not in report
