"""The dataset and the steps that the tests in viewer/tasks share."""

import numpy as np
from browser_support import (
    click_button,
    open_tab,
)
from helpers import simulate_dataset, swap_labels

DESIGN = {"condition_key": "condition", "control": "ctrl"}


def simulate_task_dataset():
    """Simulate cells in which "stim" raises Gene30 to Gene39 and lowers Gene40 to Gene49."""
    adata = simulate_dataset(900, intermediate_fraction=0.3, bidirectional=True)
    counts = adata.X.toarray()
    is_treated = (adata.obs["condition"] == "stim").to_numpy()
    counts[np.ix_(is_treated, range(30, 40))] *= 4
    counts[np.ix_(is_treated, range(40, 50))] //= 4
    adata.X = counts
    adata.obs["day"] = np.arange(adata.n_obs) % 3
    adata.obsm["spatial"] = np.random.default_rng(0).random((adata.n_obs, 2))
    swap_labels(adata, 0.03)
    return adata


def run_analysis(server, annotator, **parameters):
    job = server.wait_for_job(server.call_api(annotator, parameters))
    assert job["state"] == "done", job["error"]


def assert_no_page_errors(page):
    assert page.errors == page.external_requests == []


def open_question(page, question_text):
    """Open a question's form, and return the locator of the Analyse tab."""
    analyse_tab = open_tab(page, "Analyse")
    analyse_tab.locator(".cp-questions, form").first.wait_for()
    if analyse_tab.locator("form").count():
        click_button(analyse_tab, "All questions")
    click_button(analyse_tab, question_text)
    analyse_tab.locator("form").wait_for()
    return analyse_tab


def wait_for_result(page):
    """Return the locator of a layer's detail page once it is visible. Fail immediately if the form shows an error."""
    form_errors = page.locator("#cp-analyse .cp-field-error:not(:empty)")
    page.locator(".cp-result .cp-finding:visible").or_(form_errors).first.wait_for()
    assert form_errors.all_inner_texts() == []
    return page.locator(".cp-result")


def open_layer(page, layer_name):
    open_tab(page, "Layers").locator(f'[data-key="open {layer_name}"]').click()
    return wait_for_result(page)
