"""The HTML report, mostly for a third-party annotator."""

import base64
import io
import re
import sys
from dataclasses import replace
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import toy_annotators
from browser_support import launch_chromium
from click.testing import CliRunner
from helpers import simulate_dataset
from served_data import TYPES, copy_annotated_dataset

import cellplasticity as cp
from cellplasticity import plotting
from cellplasticity.contract import Annotator, Result, shared_text
from cellplasticity.engine.registry import load_annotators
from cellplasticity.engine.workspace import Workspace
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity.parameters import Parameters
from cellplasticity.report import write_report
from cellplasticity.report.sections import build_section
from cellplasticity_plugin.cli import main


class ThirdPartyParameters(Parameters):
    source: str = "/srv/private data/lab/markers.csv"
    fail: bool = False


def run_third_party(data, parameters, context):
    genes = pd.DataFrame({"gene": [f"=gene{n}" for n in range(500)], "p_value": np.linspace(1, 0.001, 500)})
    return Result(
        tables={"genes": genes, "huge": pd.DataFrame(np.zeros((3000, 40))).add_prefix("c"), "empty": genes[:0]},
        notes=["Read <b>this</b>.", f"Read {parameters.source!r}."],
        figures={"sizes": "Sizes <i>"},
    )


def sizes(layer, data):
    """How many cells there are.

    This paragraph is for programmers.
    """
    if layer.parameters["fail"]:
        raise OSError(f"cannot open {layer.parameters['source']}")
    if layer.parameters["source"] == "empty":
        return plotting.create_message_figure("There are no cells.")
    figure, axes = plotting.create_figure()
    axes.text(0.5, 0.5, f"{data.n_cells} cells")
    return figure


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Return a dataset, and install the annotator "outside" as another package would."""
    toy_annotators.install_toy_annotators(monkeypatch)
    module = ModuleType("outside_figures")
    module.sizes, sizes.__module__ = sizes, module.__name__
    monkeypatch.setitem(sys.modules, module.__name__, module)
    outside = Annotator("outside", "Counts cells.", ThirdPartyParameters, run_third_party, figures=module.__name__)
    monkeypatch.setitem(load_annotators(), "outside", outside)
    simulate_dataset(60).write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def run_report_command(path, *options):
    result = CliRunner().invoke(main, ["report", str(path), *map(str, options)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return path.with_suffix(".report.html").read_text(encoding="utf-8")


def extract_embedded_files(page, media_type):
    return [
        base64.b64decode(text).decode() for text in re.findall(rf'data:{re.escape(media_type)};base64,([^"]*)', page)
    ]


@pytest.mark.browser
def test_report_is_self_contained_in_browser(tmp_path):
    path = copy_annotated_dataset(tmp_path)
    layers = [cp.get_layer(path), cp.perturb(path, genes=["Gene1"], name="ko", random_sets=0)]
    assert str(tmp_path) not in run_report_command(path)
    with launch_chromium() as browser:
        page, requested_urls = browser.new_page(), []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(path.with_suffix(".report.html").as_uri())
        assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]
        assert page.locator("h2").all_inner_texts() == ["Summary", "Hybrids and Phc annotate", "Knockout ko", "Methods"]
        assert "After knocking out Gene1" in page.locator("#summary").inner_text()
        assert "counts of Gene1 were multiplied by 0" in page.locator("#methods").inner_text()
        assert page.locator("#methods p strong").all_inner_texts() == ["Hybrids and Phc (annotate).", "Knockout (ko)."]
        assert page.locator("#terms dt").all_inner_texts()[:2] == ["Hybrid", "Phc"]
        assert "Wen et al." in page.locator("#methods li").inner_text()
        assert page.get_by_text("What the columns mean").count() == page.locator("table").count()
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == sum(len(layer.figures) for layer in layers) and min(widths) > 100
        assert page.locator("table").count() == sum(len(layer.tables) for layer in layers)
        assert set(TYPES) <= set(page.locator("table").first.locator("td").all_inner_texts())


@pytest.fixture
def third_party_report(path):
    cp.outside(path)
    return run_report_command(path)


def test_third_party_annotator_gets_section(third_party_report):
    assert "Counts cells." in third_party_report
    assert "60 cells" in extract_embedded_files(third_party_report, "image/svg+xml")[0]


def test_annotator_text_is_escaped(third_party_report):
    assert "Sizes &lt;i&gt;" in third_party_report and "&lt;b&gt;" in third_party_report


def test_caption_is_first_docstring_paragraph(third_party_report):
    assert "How many cells there are." in third_party_report and "programmers" not in third_party_report


def test_figure_without_data_has_no_caption(path):
    cp.outside(path, source="empty")
    assert "How many cells there are." not in run_report_command(path)


def test_headings_are_words(third_party_report):
    assert ">P-value</th>" in third_party_report and ">p_value<" not in third_party_report


def test_report_omits_directory_names(third_party_report):
    assert "markers.csv" in third_party_report and "private data" not in third_party_report


def test_third_party_figure_is_in_pl(path):
    assert cp.pl.sizes(cp.outside(path)).axes[0].texts[0].get_text() == "60 cells"


def test_figure_requires_layer_with_dataset(path):
    with pytest.raises(cp.InputError, match="does not know its dataset"):
        cp.pl.sizes(replace(cp.outside(path), dataset=None))


def test_figure_of_several_layers_requires_choice(path):
    cp.outside(path)
    cp.outside(path, name="second", source="other")
    with pytest.raises(cp.InputError, match="Choose one with layer="):
        cp.pl.sizes(path)


def test_large_tables_are_truncated_with_note(third_party_report):
    assert "Showing 60 of 500 rows, smallest p-values first." in third_party_report
    assert "=gene499" in third_party_report and "=gene0<" not in third_party_report
    assert "Showing 30 of 40 columns." in third_party_report


def test_full_tables_are_attached_up_to_size_limit(third_party_report):
    assert "too large to attach" in third_party_report
    genes, empty = (pd.read_csv(io.StringIO(text)) for text in extract_embedded_files(third_party_report, "text/csv"))
    assert len(genes) == 500 and genes["gene"][0] == "'=gene0" and empty.empty


def test_failing_figure_does_not_abort_report(path):
    cp.outside(path, fail=True)
    with pytest.warns(cp.PlasticityWarning, match="'sizes'.*cannot open"):
        page = write_report(path, path.with_suffix(".html")).read_text(encoding="utf-8")
    assert "Not drawn" in page and "=gene499" in page and "private data" not in page


def test_layer_of_uninstalled_annotator_is_reported(path, monkeypatch):
    cp.outside(path)
    monkeypatch.delitem(load_annotators(), "outside")
    page = run_report_command(path)
    assert "There is no annotator" in page and "=gene499" in page


def test_layer_with_replaced_dependency_is_marked(path):
    cp.twice(path)
    assert "Out of date" not in run_report_command(path)
    cp.level(path, level=3, overwrite=True)
    assert run_report_command(path).count("Out of date: a layer that this one builds on") == 1


def test_layer_of_changed_dataset_is_reported_without_figures(path):
    cp.level(path)
    cp.outside(path)
    simulate_dataset(70).write_h5ad(path)
    page = run_report_command(path, "--layer", "outside")
    assert page.count("Out of date: the dataset has changed") == page.count('<section id="layer') == 1
    assert "=gene499" in page and not extract_embedded_files(page, "image/svg+xml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "no stored layers"),
        (["--layer", "nonesuch"], "no layer 'nonesuch'"),
        (["-o", "cells.h5ad"], "End its name with .html"),
        (["-o", "missing/report.html"], "Could not write"),
    ],
)
def test_invalid_request_writes_nothing(path, monkeypatch, options, message):
    monkeypatch.chdir(path.parent)
    original_bytes = path.read_bytes()
    result = CliRunner().invoke(main, ["report", path.name, *options])
    assert result.exit_code == 2 and message in result.output
    assert [file.name for file in path.parent.iterdir() if file.is_file()] == [path.name]
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Read '/home/lab/my data/a.gmt'.", "Read 'a.gmt'."),
        (r"C:\Users\lab\a.gmt", "a.gmt"),
        ("from s3://bucket/key/a.h5ad", "from a.h5ad"),
        ("From /data/a.gmt for NK/T cells", "From a.gmt for NK/T cells"),
        *((text, text) for text in ("NK/T and CD4/CD8/DN", "pA / (pA + pB) / 2", "and/or 1/2", "T /NK/ILC")),
    ],
)
def test_redaction_removes_only_directories(text, expected):
    assert redact_paths(text) == expected


@pytest.mark.parametrize(("sample_key", "is_cited"), [("sample", True), ("none", False)])
def test_limma_is_cited_only_when_used(tmp_path, sample_key, is_cited):
    simulate_dataset().write_h5ad(path := tmp_path / "cells.h5ad")
    cp.de(path, condition_key="condition", sample_key=sample_key)
    assert (shared_text.LIMMA in build_section(Workspace.open(path), "de", lambda: None).references) == is_cited
