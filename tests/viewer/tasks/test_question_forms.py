"""The forms of the Analyse tab: every question with its suggested values, and uploads."""

import re
from dataclasses import dataclass, field

import pytest
from browser_support import (
    click_button,
    wait_until,
)
from panel_tasks import (
    assert_no_page_errors,
    open_question,
    wait_for_result,
)
from playwright.sync_api import expect
from toy_celltypist import encode_toy_model

pytestmark = pytest.mark.browser

# Matches snake_case identifiers other than column and layer names, keyword arguments, AnnData slots and backticks.
CODE_PATTERN = re.compile(r"\b(?!cp_|cell_type|de_hybrids|tf_|ko_|varid_|stemid_)[a-z]+_[a-z_]+\b|\w=|\bobs[mp]?\b|`")
# These annotators have their forms on the Phc and Knockout tabs.
ANNOTATORS_ON_OTHER_TABS = {"annotate", "perturb"}


@dataclass
class QuestionRuns:
    """What the panel and the API showed while every question was run once. Texts are keyed by question."""

    form_texts: dict[str, str] = field(default_factory=dict)
    result_texts: dict[str, str] = field(default_factory=dict)
    result_errors: list[str] = field(default_factory=list)
    # Keyed by (layer, table) and by (layer, figure).
    table_columns: dict[tuple[str, str], list[dict]] = field(default_factory=dict)
    figure_descriptions: dict[tuple[str, str], dict] = field(default_factory=dict)
    sidebar_columns: list[str] = field(default_factory=list)


def fill_question_form(form, question):
    """Fill in the inputs that have no suggestion, and shorten the slow analyses."""
    if "genes" in question["required"]:
        form.get_by_label("Genes", exact=True).fill("Gene1 Gene2")
    if question["annotator"] == "dynamics":
        form.get_by_label("Steps of training").fill("20")
    if question["annotator"] == "label":
        form.get_by_label("Go on to Phc").select_option(label="no")
    if question["required"]:
        expect(form.locator("[aria-required]").first, question["text"]).to_be_visible()


@pytest.fixture(scope="module")
def question_runs(shared_page, server):
    """Run every question of the Analyse tab through its form. It fails if a form rejects its suggested values."""
    runs, page = QuestionRuns(), shared_page
    server.call_api("resources", {"kind": "celltypist", "name": "toy.pkl", "base64": encode_toy_model()})
    questions = server.call_api("questions")["questions"]
    # `label` changes the cell types, so it runs last.
    for question in sorted(questions, key=lambda question: question["annotator"] == "label"):
        if question["annotator"] in ANNOTATORS_ON_OTHER_TABS:
            continue
        form = open_question(page, question["text"])
        form.get_by_text("More settings").click()
        runs.form_texts[question["text"]] = form.inner_text()
        fill_question_form(form, question)
        click_button(form, "Run", exact=True)
        result = wait_for_result(page)
        expect(result.locator(".cp-main-figure:has-text('Drawing')")).to_have_count(0)
        texts = result.locator(".cp-finding, .cp-notes li, .cp-settings, .cp-links li").all_text_contents()
        runs.result_texts[question["text"]] = " ".join(texts)
        runs.result_errors += result.locator(".cp-error").all_text_contents()
    assert_no_page_errors(page)
    for layer in server.call_api("layers"):
        name = layer["name"]
        for table in layer["tables"]:
            table_page = server.call_api(f"layers/{name}/tables/{table}?format=page&limit=1")
            runs.table_columns[name, table] = table_page["columns"]
        for figure in layer["figures"]:
            runs.figure_descriptions[name, figure] = server.call_api(f"layers/{name}/figures/{figure}?format=json")
    runs.sidebar_columns = server.list_obs_columns()
    return runs


def find_code_fragments(texts):
    """Return the matches of `CODE_PATTERN` by key, for the texts that have any."""
    assert texts
    return {key: matches for key, text in texts.items() if (matches := CODE_PATTERN.findall(text))}


def test_every_annotator_has_a_question(server):
    annotators = {question["annotator"] for question in server.call_api("questions")["questions"]}
    assert annotators | ANNOTATORS_ON_OTHER_TABS == set(server.call_api("status")["annotators"])


def test_every_question_succeeds_with_its_suggested_values(question_runs):
    assert question_runs.result_errors == []


def test_every_result_has_a_specific_finding(question_runs):
    assert [question for question, text in question_runs.result_texts.items() if " was run." in text] == []


def test_forms_contain_no_code(question_runs):
    assert find_code_fragments(question_runs.form_texts) == {}


def test_results_contain_no_code(question_runs):
    assert find_code_fragments(question_runs.result_texts) == {}


def test_figure_descriptions_contain_no_code(question_runs):
    texts = {
        key: " ".join([description["caption"], *(option["title"] for option in description["options"])])
        for key, description in question_runs.figure_descriptions.items()
    }
    assert find_code_fragments(texts) == {}


def test_every_table_column_is_documented(question_runs):
    for table_key, columns in question_runs.table_columns.items():
        assert [column["name"] for column in columns if not column["meaning"]] == [], table_key


def test_all_analyses_add_at_most_40_sidebar_columns(question_runs):
    assert sum(name.startswith("cp_") for name in question_runs.sidebar_columns) <= 40


@pytest.fixture
def pathway_form(page):
    return open_question(page, "Where is a pathway active?")


def upload_file(form, name, content):
    form.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})


def list_resource_names(server):
    return [resource["name"] for resource in server.call_api("resources")]


def test_upload_without_known_genes_is_rejected(pathway_form, server):
    upload_file(pathway_form, "wrong.gmt", b"set\t\tNone1\tNone2\n")
    expect(pathway_form.locator(".cp-field-error").first).to_contain_text("No gene of")
    assert "wrong.gmt" not in list_resource_names(server)


def test_upload_replaces_a_file_after_confirmation(page, pathway_form, server):
    server.call_api("resources", {"name": "replaced.gmt", "text": "first\t\tGene1\tGene2\n"})
    upload_file(pathway_form, "replaced.gmt", b"second\t\tGene3\tGene4\n")
    click_button(page.get_by_role("dialog"), "Replace")
    wait_until(lambda: server.call_api("resources/replaced.gmt/sets")[0]["name"] == "second")


def test_uploaded_file_can_be_deleted(page, pathway_form, server):
    upload_file(pathway_form, "mine.gmt", b"first\t\tGene1\tGene2\n")
    expect(pathway_form.get_by_label("Library of gene sets")).to_have_value("mine.gmt")
    click_button(pathway_form, "Delete")
    click_button(page.get_by_role("dialog"), "Delete")
    wait_until(lambda: "mine.gmt" not in list_resource_names(server))
