import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset

import cellplasticity as cp
from cellplasticity.analyses.expression.gsea.figures import dots
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.plotting.render import render_figure

DESIGN = {"condition_key": "condition", "control": "ctrl", "permutations": 1000}
SETS = {f"set{start}": [f"Gene{index}" for index in range(start, start + 10)] for start in range(0, 120, 10)}


@pytest.fixture
def adata():
    adata = simulate_dataset(400)
    counts = adata.X.toarray()
    counts[(adata.obs["condition"] == "stim").to_numpy(), 50:60] *= 3
    adata.X = counts
    return adata


@pytest.fixture(scope="module", params=[{}, {"sample_key": "sample", "donor_key": "donor"}], ids=["default", "paired"])
def kang18(request):
    adata = ad.read_h5ad(require_shared_file("data/kang18_ifnb.h5ad"))
    gene_sets = require_shared_file("data/genesets/hallmark_human.gmt")
    return adata, cp.gsea(adata, gene_sets=gene_sets, **DESIGN, **request.param)


def test_interferon_response_ranks_first_in_every_type_of_kang18(kang18):
    _, layer = kang18
    top_sets = layer.tables["gsea"].groupby("cell_type", observed=True).first()
    assert len(top_sets) == 5
    assert top_sets["gene_set"].str.contains("INTERFERON").all()
    assert top_sets["significant"].all()


def test_dot_plot_labels_enriched_sets(kang18):
    adata, layer = kang18
    assert b"INTERFERON ALPHA RESPONSE" in render_figure(dots(layer, Dataset.from_anndata(adata)), "svg")


def test_upregulated_set_has_maximal_enrichment(adata):
    table = cp.gsea(adata, gene_sets=SETS, **DESIGN).tables["gsea"]
    raised = table[table["gene_set"] == "set50"]
    np.testing.assert_allclose(raised["es"], [1, 1, 1])
    assert set(raised["leading_edge"].iloc[0].split(", ")) == set(SETS["set50"])


def test_result_is_independent_of_gene_order(adata):
    expected = cp.gsea(adata.copy(), gene_sets=SETS, **DESIGN).tables["gsea"]
    pd.testing.assert_frame_equal(cp.gsea(adata[:, ::-1].copy(), gene_sets=SETS, **DESIGN).tables["gsea"], expected)


def test_type_below_min_cells_is_skipped_with_note(adata):
    is_dropped = (adata.obs["cell_type"] == "C") & (adata.obs["condition"] == "stim") & (np.arange(400) > 50)
    layer = cp.gsea(adata[~is_dropped].copy(), gene_sets=SETS, **DESIGN)
    assert set(layer.tables["gsea"]["cell_type"]) == {"A", "B"}
    assert "C: fewer than 25 cells of stim" in layer.notes[0]


def test_sets_without_matching_genes_are_rejected(adata):
    with pytest.raises(cp.InputError, match=r"like 'TP53'.*Check the species"):
        cp.gsea(adata, gene_sets={"other": ["TP53"]}, **DESIGN)
