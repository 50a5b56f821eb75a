"""A layer's display in a notebook."""

import warnings
from dataclasses import replace
from html import escape
from pathlib import Path

import anndata as ad
import pytest
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.presentation.descriptions import describe_finding

TYPES = ("<script>alert(1)</script>", "B & C", "D")


@pytest.fixture(scope="module")
def layer():
    return cp.annotate(simulate_dataset(120, types=TYPES), adapt=False, pairs=[TYPES[:2]])


def test_layer_shows_finding_figure_and_table(layer):
    html = layer._repr_html_()
    assert escape(describe_finding(layer).sentence) in html
    assert html.count("<img ") == html.count("<table>") == 1
    assert "<th>First type</th>" in html and "<td>B &amp; C</td>" in html
    assert "<script" not in html


def test_layer_without_dataset_shows_all_but_the_figure(layer):
    html = replace(layer, dataset=None)._repr_html_()
    assert "Not drawn. This layer does not know its dataset." in html and "<table>" in html


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("released/*/annotated.h5ad")), ids=lambda path: path.parent.name
)
def test_released_layers_are_displayed(path):
    adata = ad.read_h5ad(path)
    with warnings.catch_warnings(action="ignore", category=cp.PlasticityWarning):
        pages = [cp.get_layer(adata, entry.name)._repr_html_() for entry in cp.layers(adata)]
    assert pages
    assert [page for page in pages if " was run." in page or "Not drawn" in page] == []
