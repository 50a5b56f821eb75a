"""Reading an ontology, and suggesting its terms for labels."""

import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from toy_ontology import OBO_TEXT

import cellplasticity as cp
from cellplasticity.cell_ontology.ranking import TermRanker
from cellplasticity.cell_ontology.terms import load_ontology


@pytest.fixture(scope="module")
def ranker():
    return TermRanker(load_ontology())


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Monocytes", "monocyte"),
        ("mono", "monocyte"),
        ("CD16+ Mono", "CD16-positive monocyte"),
        ("CD16- monocytes", "CD16-negative monocyte"),
        ("CD16neg_Mono", "CD16-negative monocyte"),
        ("NK", "natural killer cell"),
        ("NK Proliferating", "cycling natural killer cell"),
        ("RBCs", "erythrocyte"),
        ("α", "pancreatic alpha cell"),
    ],
)
def test_label_matches_its_term(ranker, label, expected):
    assert ranker.rank_terms(label, 1)[0].term.name == expected


@pytest.mark.parametrize(("tissue", "expected"), [("Kidney", "renal fibroblast"), ("lung", "pulmonary fibroblast")])
def test_tissue_selects_among_equal_matches(ranker, tissue, expected):
    assert ranker.rank_terms("Fibroblast", 1, tissue)[0].term.name == expected


@pytest.mark.parametrize("label", ["A", "Type A", "cluster 16", "C1", "other"])
def test_identifier_gets_no_term(ranker, label):
    assert ranker.rank_terms(label, 5) == []


@pytest.mark.parametrize(("labels", "expected"), [("ABC", []), ("BT", ["B cell"]), (["A", "B", "NK"], ["B cell"])])
def test_letter_names_a_type_unless_labels_are_enumerated(ranker, labels, expected):
    assert [ranked.term.name for ranked in ranker.rank_label_set(labels, 1)["B"]] == expected


def test_obsolete_term_is_never_suggested(ranker):
    assert "CL:10" not in [ranked.term.id for ranked in ranker.rank_terms("killer monocyte", 50)]


def test_any_text_gives_descending_scores(ranker):
    generator, fragments = np.random.default_rng(0), [*"+-_ ()/:2αφ😀İ²", "CD16", "NK", "mono", "hi", "cell", "s", "II"]
    for _ in range(300):
        scores = [ranked.score for ranked in ranker.rank_terms("".join(generator.choice(fragments, 6)), 50)]
        assert scores == sorted(scores, reverse=True)
        assert sum(scores) == pytest.approx(1 if scores else 0)


def test_table_has_ranked_terms_with_definitions():
    layer = cp.ontology(simulate_dataset(60, types=("Mono", "Qzx", "doublet")), n_terms=2)
    table = layer.tables["terms"]
    assert table[["label", "rank"]].to_numpy().tolist() == [["Mono", 1], ["Mono", 2]]
    assert table.loc[0, ["term_id", "parents", "definition"]].tolist() == [
        *("CL:2", "cell", 'A "wandering" cell of the blood.')
    ]
    assert layer.info["unmatched_labels"] == ["Qzx"]


def test_source_file_replaces_the_download(tmp_path):
    (path := tmp_path / "other.obo").write_text(OBO_TEXT.replace("CL:2", "CL:20"), "utf-16", newline="\r\n")
    layer = cp.ontology(simulate_dataset(60, types=("Mono", "NK")), source=path)
    assert layer.tables["terms"]["term_id"][0] == "CL:20"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,term\nB,CL:1", "has no term with an id like"),
        (OBO_TEXT.replace("name: cell", "name: cell\nis_a: CL:3"), "own ancestor"),
    ],
)
def test_invalid_ontology_is_refused(tmp_path, text, message):
    (path := tmp_path / "invalid.obo").write_text(text)
    with pytest.raises(cp.InputError, match=message):
        cp.ontology(simulate_dataset(60), source=path)


def test_numbered_clusters_are_refused():
    with pytest.raises(cp.InputError, match="Name the clusters first"):
        cp.ontology(simulate_dataset(60, types=("0", "1")), label_key="cell_type")


def test_curated_terms_are_ranked_high():
    ranker = TermRanker(load_ontology(require_shared_file("data/ontology/cl_terms.obo.gz")))
    table = pd.read_csv(require_shared_file("data/ontology/labels_to_cl.tsv"), sep="\t").query("match == 'exactMatch'")
    hits = [
        [row.cl_id == ranked.term.id for ranked in ranker.rank_terms(row.label, 5, row.tissue)]
        for row in table.drop_duplicates(["label", "cl_id"]).itertuples()
    ]
    assert np.mean([any(row[:1]) for row in hits]) >= 0.7
    assert np.mean([any(row) for row in hits]) >= 0.88
