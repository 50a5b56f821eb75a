import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file

import cellplasticity as cp
from cellplasticity.analyses.cell_typing.label.celltypist import CellTypistPredictions
from cellplasticity.analyses.cell_typing.label.evidence import build_vote_evidence
from cellplasticity.analyses.cell_typing.label.parents import find_parent_names

TYPES = ["Naive B cells", "Memory B cells", "Naive T cells", "Memory T cells", "Regulatory T cells", "Mast cells"]


@pytest.mark.parametrize(
    "expected",
    [
        dict(zip(TYPES, ["B cells"] * 2 + ["T cells"] * 3 + ["Mast cells"], strict=True)),
        {"EC arterial": "EC", "EC venous": "EC", "B_naive": "B", "B_memory": "B"},
        {"Early erythroid": "Erythroid", "Late erythroid": "Erythroid", "Early MK": "Early MK"},
        {"Monocytes": "Monocytes", "Monocyte precursor": "Monocytes", "DC precursor": "DC precursor"},
        {"Goblet (nasal)": "Goblet", "Goblet (bronchial)": "Goblet", "Club (nasal)": "Club (nasal)"},
        {"Fetal hepatocyte 1": "Fetal hepatocyte 1", "Fetal neuron 1": "Fetal neuron 1"},
        {"1": "1", "(?)": "(?)", "": ""},
    ],
)
def test_parents_are_the_shared_nouns_in_any_order(expected):
    for types in (list(expected), list(expected)[::-1]):
        assert dict(zip(types, find_parent_names(types), strict=True)) == expected


@pytest.mark.parametrize(
    ("votes", "probability", "label", "support", "subtypes"),
    [
        ([70, 30, 0, 0, 0, 0], 0.9, "Naive B cells", 0.7, ""),
        ([45, 40, 15, 0, 0, 0], 0.9, "B cells", 0.85, "Naive B cells 45%, Memory B cells 40%"),
        ([25, 25, 20, 20, 10, 0], 0.9, "unknown", 0.5, None),
        ([45, 40, 15, 0, 0, 0], 0.05, "unknown", 0.85, None),
        # Mast cells lead every single type, and the T cells together outvote them.
        ([0, 0, 20, 20, 19, 41], 0.9, "unknown", 0.59, None),
    ],
)
def test_split_votes_name_the_parent(votes, probability, label, support, subtypes):
    codes, parents = np.repeat(np.arange(len(TYPES)), votes), pd.Categorical(find_parent_names(TYPES))
    predictions = CellTypistPredictions(TYPES, codes, np.zeros(100), parents, np.full(100, probability))
    row = build_vote_evidence(predictions, pd.Categorical(["1"] * 100)).iloc[0]
    assert (row["label"], row["support"]) == (label, pytest.approx(support))
    assert subtypes in (None, row["subtypes"])


def test_lymphocytes_of_kang18_are_named_by_lineage():
    adata = ad.read_h5ad(require_shared_file("data/kang18_ifnb.h5ad"))
    model = require_shared_file("expected/celltypist/Immune_All_Low.pkl")
    with pytest.warns(cp.PlasticityWarning, match="930 of the model's"):
        evidence = cp.label(adata, model=model, cluster_key="cell_type", annotate=False).tables["evidence"]
    labels = evidence.set_index("cluster")["label"]
    assert labels["B cells"] == "B cells"
    assert labels["CD4 T cells"] == "T cells"
    assert labels["CD8 T cells"].endswith("cytotoxic T cells")
