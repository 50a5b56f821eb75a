"""The viewer in Chromium, behind the unmodified gateway.

The tests share one page, because loading it takes several seconds. Each uses its own layer and column names.
"""

import csv
import re

import pytest
from browser_support import (
    click_button,
    evaluate_in_viewer,
    locate_sidebar_column,
    open_knockout_form,
    open_tab,
    open_viewer,
    reset_shared_page,
    run_stock_gateway,
    select_with_lasso,
    wait_for_colouring,
    wait_until,
)
from playwright.sync_api import expect
from served_data import N_CELLS, TYPES, write_plain_dataset

pytestmark = pytest.mark.browser

ANNOTATIONS_FILE = "cells_annotations/curator-a.csv"


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = write_plain_dataset(tmp_path_factory.mktemp("data")).parent
    (directory / "cells_annotations").mkdir()
    (directory / "cellplasticity.yaml").write_text("annotate:\n  n_folds: 2\n")
    return directory


@pytest.fixture(scope="module")
def gateway(data_directory):
    with run_stock_gateway(data_directory, {"GATEWAY_ENABLE_ANNOTATIONS": "1"}) as server:
        yield server.with_path(f"view/{ANNOTATIONS_FILE}/")


@pytest.fixture(scope="module")
def loading_page_html(gateway):
    """Start the viewer, and return the gateway's last loading page."""
    pages = []

    def is_viewer_ready():
        pages.append(gateway.send_request("").text)
        return "Gateway - Loading" not in pages[-1]

    wait_until(is_viewer_ready, "the viewer to start")
    return pages[-2]


@pytest.fixture(scope="module")
def shared_page(browser, gateway, loading_page_html):
    page = open_viewer(browser, gateway.url)
    page.on("dialog", lambda dialog: page.errors.append(f"A label ran as a script: {dialog.message}"))
    page.evaluate("window.neverReloaded = true")
    wait_for_colouring(page, "cp_.*")
    return page


@pytest.fixture
def page(shared_page):
    """The shared page. It must never reload, and must never interpret a label as HTML."""
    reset_shared_page(shared_page)
    yield shared_page
    assert shared_page.evaluate("window.neverReloaded")
    assert shared_page.errors == shared_page.external_requests == []
    assert shared_page.locator("#cellplasticity img:not(.cp-figure)").count() == 0


@pytest.fixture
def top_pair(gateway, loading_page_html):
    """The row of the Phc table with the most hybrids."""
    return max(gateway.call_api("phc"), key=lambda row: (row["n_hybrid"], row["n_cells"]))


def take_graph_screenshot(page):
    """Return a screenshot of the embedding, without the legend and the buttons."""
    box = page.get_by_test_id("layout-graph").bounding_box()
    return page.screenshot(clip=box | {"x": box["x"] + 70, "y": 60, "width": box["width"] - 70, "height": 600})


def read_saved_header(data_directory):
    """Return the column names in the curator's file, or [] before the first save."""
    path = data_directory / ANNOTATIONS_FILE
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.split(",") for line in lines if not line.startswith("#")), [])


def open_phc_table(page):
    """Open the Phc tab on its table over all cells, and return the tab's locator."""
    phc_tab = open_tab(page, "Phc")
    click_button(phc_tab, "Table", exact=True)
    phc_tab.get_by_label("Selected cells").uncheck()
    return phc_tab


def submit_knockout(form, layer_name):
    form.get_by_label("Layer name").fill(layer_name)
    click_button(form, "Knock out", exact=True)


def test_gateway_loading_page_shows_progress(loading_page_html):
    assert re.search(r"\[cellplasticity\] +\d+% ", loading_page_html)


def test_page_opens_with_the_annotation(page, top_pair):
    for column in ("cp_pred", "cp_hybrid", "cp_prob_NK_T"):
        expect(locate_sidebar_column(page, column)).to_be_attached()
    phc_tab = open_phc_table(page)
    expect(phc_tab).to_contain_text("types from cell_type")
    expected_text = f"{top_pair['n_hybrid']} / {top_pair['n_cells']}{top_pair['phc']:.1%}"
    expect(phc_tab.locator("tbody tr").first).to_contain_text(expected_text)


def test_clicking_a_pair_colours_the_cells_by_bias(page, top_pair):
    evaluate_in_viewer(page, "viewer.colourByColumn('cell_type')")
    expect(page.locator(".cp-legend")).to_be_hidden()
    initial_graph = take_graph_screenshot(page)
    click_button(open_phc_table(page), f"{top_pair['type_a']} – {top_pair['type_b']}")
    expected_column = f"cp_bias_{top_pair['type_a']}_vs_{top_pair['type_b']}".replace("/", "_")
    assert wait_for_colouring(page, "cp_bias_.*") == expected_column
    wait_until(lambda: take_graph_screenshot(page) != initial_graph, "the graph to change")


def test_selecting_the_hybrids_leaves_their_phc_unchanged(page, top_pair):
    phc_tab = open_phc_table(page)
    click_button(phc_tab, f"{top_pair['type_a']} – {top_pair['type_b']}")
    expect(phc_tab).to_contain_text(f"For {top_pair['type_a']}: Gene")
    click_button(phc_tab, "Select hybrids")
    expect(phc_tab).to_contain_text(f"Selected cells ({top_pair['n_hybrid']})")
    phc_tab.get_by_label("Selected cells").check()
    expect(phc_tab).to_contain_text("These figures are still for all cells.")
    expect(phc_tab.locator("tbody tr").first).to_contain_text(f"{top_pair['n_hybrid']} / {top_pair['n_cells']}")


def test_select_hybrids_ends_a_subset_view_that_lacks_some(page, top_pair):
    evaluate_in_viewer(page, "viewer.selectRows([0, 1])")
    page.get_by_test_id("subset-button").click()
    phc_tab = open_phc_table(page)
    phc_tab.get_by_label("Selected cells").uncheck()
    click_button(phc_tab, f"{top_pair['type_a']} – {top_pair['type_b']}")
    click_button(phc_tab, "Select hybrids")
    expect(page.get_by_text("outside your subset")).to_be_visible()
    assert evaluate_in_viewer(page, "viewer.countSelectedCells()") == top_pair["n_hybrid"]


def test_cellxgene_colours_by_gene(page):
    page.get_by_test_id("gene-search").fill("Gene119")
    page.get_by_test_id("suggest-menu-item-Gene119").click()
    locate_sidebar_column(page, "Gene119").click()
    wait_for_colouring(page, "Gene119")


def test_cellxgene_saves_only_editable_columns(page, data_directory):
    initial_header = read_saved_header(data_directory) or ["index"]
    page.get_by_test_id("open-annotation-dialog").click()
    page.get_by_test_id("new-category-name").fill("mine")
    page.get_by_test_id("submit-category").click()
    expect(locate_sidebar_column(page, "mine")).to_be_attached()
    wait_until(lambda: "mine" in read_saved_header(data_directory), "autosave")
    assert read_saved_header(data_directory) == [*initial_header, "mine"]


def test_outdated_browser_tab_cannot_overwrite_labels(page, browser, gateway, data_directory):
    outdated_page = open_viewer(browser, gateway.url)
    for name in ("first", "second"):
        evaluate_in_viewer(page, f"viewer.createEditableColumn('{name}').then(viewer.waitForAnnotationsSaved)")
    evaluate_in_viewer(outdated_page, "viewer.createEditableColumn('late')")
    expect(outdated_page.locator(".cp-messages[role=status]")).to_contain_text("another tab")
    outdated_page.context.close()
    assert read_saved_header(data_directory)[-2:] == ["first", "second"]


def test_knockout_applies_to_the_lasso_selection(page, gateway):
    form = open_knockout_form(page)
    selected_count = select_with_lasso(page)
    selected_rows = evaluate_in_viewer(page, "viewer.getSelectedRows()")
    assert 0 < selected_count < N_CELLS
    expect(form.get_by_label(f"Selected ({selected_count})")).to_be_checked()
    gene_input = form.get_by_label("Genes", exact=True)
    gene_input.fill("gene1")
    expect(form.get_by_role("listbox").get_by_role("option").first).to_have_text("Gene1")
    for key in ("ArrowDown", "Enter"):
        gene_input.press(key)
    gene_input.fill("Gene10, Gene11 Gene20, Gnee12")
    gene_input.press("Enter")
    expect(form).to_contain_text("Gnee12 is not in this dataset. Did you mean Gene12")
    form.get_by_label("Remove Gnee12").click()
    submit_knockout(form, "ko")

    expect(locate_sidebar_column(page, "cp_ko_pred")).to_be_attached()
    wait_for_colouring(page, "cp_ko_shift")
    expect(page.locator(".cp-legend")).to_contain_text(re.compile("Knockout: Gene1.*How far each cell's probabilities"))
    expect(form).to_contain_text(f"Knockout of Gene1, Gene10, Gene11, Gene20 in {selected_count} cells")
    expect(form.get_by_text("adj. p").first).to_be_attached()
    effect = next(row for row in gateway.call_api("layers/ko/tables/effects") if row["measure"] == "phc")
    expect(form).to_contain_text(f"{effect['before']:.1%}{effect['after']:.1%}")
    assert evaluate_in_viewer(page, "viewer.getSelectedRows()") == selected_rows
    shifts = evaluate_in_viewer(page, "Array.from(await viewer.readColumn('cp_ko_shift'))")
    assert set() < {row for row, shift in enumerate(shifts) if shift} <= set(selected_rows)
    page.get_by_test_id("undo").click()
    expect(locate_sidebar_column(page, "cp_ko_pred")).to_be_attached()


def test_replacing_a_layer_reloads_its_columns(page, gateway):
    genes, initial_rows = ["Gene1", "Gene10", "Gene11", "Gene20"], list(range(20))
    gateway.wait_for_job(gateway.call_api("perturb", {"genes": genes, "cells": initial_rows, "name": "redo"}))
    expect(locate_sidebar_column(page, "cp_redo_pred")).to_be_attached()
    count_shifted_cells = "(await viewer.readColumn('cp_redo_shift')).filter(Boolean).length"
    assert evaluate_in_viewer(page, count_shifted_cells) <= len(initial_rows)

    form = open_knockout_form(page)
    form.get_by_label("Genes", exact=True).fill(", ".join(genes))
    submit_knockout(form, "redo")
    click_button(page.get_by_role("dialog"), "Replace")
    expect(form).to_contain_text(f"in {N_CELLS} cells")
    # The text can render before the columns are synced. The button is disabled until both are done.
    expect(form.get_by_role("button", name="Knock out", exact=True)).to_be_enabled()
    changed_count = gateway.call_api("layers/redo")["info"]["n_changed"]
    assert len(initial_rows) < evaluate_in_viewer(page, count_shifted_cells) <= changed_count


def add_layer_through_api(page, gateway, layer_name):
    """Run a knockout as a script would, and return the locator of its column once the page lists it."""
    gateway.wait_for_job(gateway.call_api("perturb", {"genes": ["Gene2"], "name": layer_name, "random_sets": 0}))
    column = locate_sidebar_column(page, f"cp_{layer_name}_pred")
    expect(column).to_be_attached()
    return column


def test_hiding_a_layer_removes_the_column_that_colours_the_cells(page, gateway):
    column = add_layer_through_api(page, gateway, "hidden")
    column.click()
    open_tab(page, "Layers").get_by_label("Show the columns of hidden").uncheck()
    expect(column).to_have_count(0)


def test_deleting_a_layer_removes_it_from_the_server(page, gateway):
    add_layer_through_api(page, gateway, "script")
    delete_button = open_tab(page, "Layers").get_by_label("Delete script")
    delete_button.click()
    click_button(page.get_by_role("dialog"), "Delete")
    expect(delete_button).to_have_count(0)
    assert "script" not in [layer["name"] for layer in gateway.call_api("layers")]


def open_filtered_driver_table(page):
    """Open the table of driver genes, filtered to `TYPES[1]`, and return the dialog."""
    layers_tab = open_tab(page, "Layers")
    click_button(layers_tab, re.compile("^annotate"))
    click_button(layers_tab, "Genes that drive the calls")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Favours", exact=True).select_option(TYPES[1])
    return dialog


def test_table_download_applies_the_filter(page):
    dialog = open_filtered_driver_table(page)
    with page.expect_download() as download:
        dialog.get_by_label("Download as CSV").click()
    with download.value.path().open(newline="") as file:
        assert {row["favours"] for row in csv.DictReader(file)} == {f"'{TYPES[1]}"}


def test_gene_set_from_a_table_can_be_knocked_out(page, gateway):
    dialog = open_filtered_driver_table(page)
    dialog.get_by_label("How many genes").select_option("5")
    click_button(dialog, "Make a gene set")
    expect(page.locator("#cellplasticity")).to_contain_text("of 5 genes")
    gene_sets = evaluate_in_viewer(page, "[...viewer.getGeneSets()]")
    (genes,) = [genes for name, genes in gene_sets if name.startswith("Genes that drive the calls, ")]
    assert set(genes) <= {f"Gene{number}" for number in range(10, 20)}

    form = open_knockout_form(page)
    form.get_by_label("What to change").select_option("sets")
    form.get_by_label("Gene set", exact=True).click()
    form.get_by_role("option", name="Genes that drive").click()
    submit_knockout(form, "drivers")
    wait_for_colouring(page, "cp_drivers_shift")
    assert set(gateway.call_api("layers/drivers")["info"]["found"]) == set(genes)


def test_panel_does_not_overlap_cellxgene(page):
    for width, height in ((1800, 720), (1280, 720)):
        page.set_viewport_size({"width": width, "height": height})
        panel_box = page.locator("#cellplasticity").bounding_box()
        assert panel_box["x"] + panel_box["width"] <= width and panel_box["y"] + panel_box["height"] <= height
        for box in (grid_item.bounding_box() for grid_item in page.locator(".cp-grid > div").all()):
            assert box["x"] + box["width"] <= panel_box["x"] + 1 or box["y"] + box["height"] <= panel_box["y"] + 1


def test_panel_is_operable_by_keyboard(page):
    evaluate_in_viewer(page, "viewer.colourByColumn('cell_type')")
    open_phc_table(page)
    open_tab(page, "Layers")
    page.get_by_role("tab", name="Layers").press("Home")
    phc_tab = page.get_by_role("tabpanel", name="Phc")
    phc_tab.get_by_role("button", name="Heatmap").press("Enter")
    phc_tab.locator(".cp-heat").first.press("ArrowDown")
    page.keyboard.press("Enter")
    wait_for_colouring(page, "cp_bias_.*")
    assert phc_tab.evaluate("element => element.scrollWidth <= element.clientWidth")
    page.locator(".cp-toggle").press("Enter")
    collapsed_height = page.locator("#cellplasticity").bounding_box()["height"]
    page.keyboard.press("Alt+Shift+P")
    expect(page.get_by_role("tab", name="Phc")).to_be_focused()
    assert collapsed_height < 40


def test_long_gene_set_colours_the_cells_behind_the_gateway(page):
    """cellxgene sends a long gene set as a form body, which the gateway would drop."""
    evaluate_in_viewer(page, "viewer.addGeneSet('long', Array.from({length: 120}, (_, index) => `Gene${index}`))")
    with page.expect_response(lambda response: "summarize/var" in response.url) as summary:
        page.get_by_test_id("long:colorby-entire-geneset").click()
    assert (summary.value.request.method, summary.value.status) == ("POST", 200)
    wait_for_colouring(page, "long")
