"""Confirming terms, keeping them as the dataset changes, and the levels and comparisons that they give."""

import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset

import cellplasticity as cp
from cellplasticity.cell_ontology.terms import load_ontology
from cellplasticity.cell_ontology.validation import resolve_term
from cellplasticity.curation.terms import LabelTerms

TYPES = ("B cells", "NK", "Mono")
TERMS = {"B cells": "CL:11", "NK": "CL:5", "Mono": "CL:2"}
pytestmark = pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")


@pytest.fixture
def adata():
    return simulate_dataset(90, types=TYPES)


@pytest.fixture
def path(adata, tmp_path):
    """The path of `adata`, whose terms curator-a has confirmed."""
    adata.write_h5ad(path := tmp_path / "cells.h5ad")
    cp.confirm_terms(path, TERMS | {"B cells": "b cell", "NK": "CL_5"}, curator="curator-a")
    return path


def rename_labels(adata, path, names):
    adata.obs["cell_type"] = adata.obs["cell_type"].astype(str).replace(names).astype("category")
    adata.write_h5ad(path)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"NK": "CL:9999999"}, "not in the Cell Ontology"),
        ({"Mono": "CL:10"}, r"obsolete. The ontology suggests 'monocyte \(CL:2\)'"),
        ({"B cells": "CL:15"}, r"names B cell \(CL:11\), and T cell \(CL:15\) is neither"),
        ({"Absent": "CL:2"}, "No cell type is labelled 'Absent'"),
    ],
)
def test_invalid_term_is_refused_and_changes_nothing(path, terms, message):
    with pytest.raises(cp.InputError, match=message):
        cp.confirm_terms(path, {"NK": "CL:6"} | terms, curator="curator-a")
    assert cp.get_terms(path) == TERMS


@pytest.mark.parametrize("label", ["CD14+ Monocytes", "activated B cells"])
def test_label_that_ends_in_another_type_refuses_the_term(label):
    with pytest.raises(cp.InputError, match="T cell .* is neither broader nor narrower"):
        resolve_term(load_ontology(None), label, "CL:15")


def test_published_terms_are_never_refused():
    ontology = load_ontology(require_shared_file("data/ontology/cl_terms.obo.gz"))
    table = pd.read_csv(require_shared_file("data/ontology/labels_to_cl.tsv"), sep="\t")
    assert [resolve_term(ontology, row.label, row.cl_id).id for row in table.itertuples()] == list(table["cl_id"])


def test_term_can_be_withdrawn(path):
    cp.confirm_terms(path, {"NK": None}, curator="curator-a")
    assert list(cp.get_terms(path)) == ["B cells", "Mono"]


def test_disputed_term_needs_a_rule(path):
    cp.confirm_terms(path, {"NK": "CL:6"}, curator="curator-b")
    with pytest.raises(cp.InputError, match="gave 'NK' different terms"):
        cp.get_terms(path)
    assert cp.get_terms(path, curators=["curator-b"]) == {"NK": "CL:6"}
    assert cp.get_terms(path, resolve="first") == TERMS
    assert "NK" not in cp.get_terms(path, resolve="majority")


@pytest.mark.parametrize("has_serial_names", [False, True])
def test_terms_survive_filtering_and_reordering(adata, tmp_path, has_serial_names):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(["1", "2", "3"])
    adata.obs_names = [str(row) if has_serial_names else f"AAC{'T' * row}" for row in range(adata.n_obs)]
    adata.write_h5ad(path := tmp_path / "cells.h5ad")
    cp.confirm_terms(path, {"1": "CL:11"}, "cell_type")
    subset = adata[np.random.default_rng(0).permutation(adata.n_obs)[:45]].copy()
    if has_serial_names:
        subset.obs_names = adata.obs_names[:45]
    subset.write_h5ad(path)
    assert cp.get_terms(path, "cell_type") == {"1": "CL:11"}


def test_term_follows_another_spelling(adata, path):
    rename_labels(adata, path, {"B cells": "b_cell"})
    assert cp.get_terms(path)["b_cell"] == "CL:11"


@pytest.mark.parametrize("names", [{"NK": "T"}, {"NK": "Mono", "Mono": "NK"}], ids=["renamed", "swapped"])
def test_term_of_relabelled_cells_is_only_offered(adata, path, names):
    rename_labels(adata, path, names)
    assert names["NK"] not in cp.get_terms(path)
    earlier_ids = LabelTerms.from_column(cp.Workspace.open(path)).find_earlier_ids("curator-a")
    assert earlier_ids[names["NK"]] == ("NK", "CL:5")


def test_term_stays_when_most_cells_move_to_a_subtype(adata, path):
    labels = adata.obs["cell_type"].astype(str)
    labels[labels.index[labels == "NK"][5:]] = "NK cycling"
    adata.obs["cell_type"] = labels.astype("category")
    adata.write_h5ad(path)
    assert cp.get_terms(path) == TERMS


def test_damaged_file_is_never_overwritten(path):
    (file := path.with_name("cells_annotations") / "curator-a.metadata.json").write_text("{")
    with pytest.raises(cp.InputError, match="damaged"):
        cp.confirm_terms(path, TERMS, curator="curator-a")
    assert file.read_text() == "{"


def test_anndata_stores_terms_in_obs(adata):
    cp.confirm_terms(adata, {"NK": "CL:5"})
    cp.confirm_terms(adata, {"Mono": "CL:2"})
    expected = adata.obs["cell_type"].map(TERMS | {"B cells": "unknown"})
    assert list(adata.obs["cell_type_ontology_term_id"]) == list(expected)


def test_anndata_keeps_the_ids_of_other_labels(adata):
    adata.obs["cell_type_ontology_term_id"] = ids = np.resize(["CL:3", "CL:4"], adata.n_obs)
    cp.confirm_terms(adata, {"NK": "CL:5"})
    assert list(adata.obs["cell_type_ontology_term_id"]) == list(np.where(adata.obs["cell_type"] == "NK", "CL:5", ids))


def test_only_confirmed_terms_give_levels(adata):
    assert not cp.ontology(adata).columns
    cp.ontology(adata, terms=TERMS)
    expected = adata.obs["cell_type"].map({"B cells": "lymphocyte", "NK": "lymphocyte", "Mono": "Mono"})
    assert list(adata.obs["cp_ontology_level_1"]) == list(expected)


def test_labels_are_related_to_the_reference_and_checked_against_the_calls():
    reference = simulate_dataset(200, types=("B", "NK", "Mono", "Red"), intermediate_fraction=0)
    query = simulate_dataset(200, types=("Lymph", "Lymph 2", "CD16", "Alpha"), intermediate_fraction=0, seed=1)
    query.obs["author"] = query.obs.pop("cell_type").astype(str).replace({"Lymph 2": "Lymph"})
    cp.confirm_terms(reference, {"B": "CL:11", "NK": "CL:5", "Mono": "CL:2", "Red": "CL:9"})
    cp.confirm_terms(query, {"Lymph": "CL:13", "CD16": "CL:3", "Alpha": "CL:12"}, "author")
    cp.annotate(query, reference=reference, n_folds=2)
    table = cp.compare_labels(query, reference, label_key="author")
    assert table[["label", "relation", "reference_types", "is_supported"]].to_numpy().tolist() == [
        ["Alpha", "new", "", False],
        ["CD16", "narrower", "Mono", True],
        ["Lymph", "broader", "B; NK", True],
    ]
    assert set(cp.compare_labels(query, label_key="author")["relation"]) == {"undetermined"}
