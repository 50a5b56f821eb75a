"""Reading and merging of curators' label files."""

import anndata as ad
import pandas as pd
import pytest

from cellplasticity.analyses._common.curated_labels import apply_curated_labels
from cellplasticity.curation.annotation_directory import AnnotationDirectory, read_curator_labels
from cellplasticity.curation.merging import find_agreed_cells, find_disagreements, merge_curator_labels
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError

CELLS = pd.Index(["run#1", "007", "NA"])
CURATOR_LABELS = pd.DataFrame(
    [
        [None, None, None],
        ["B", None, None],
        [None, "B", "B"],
        ["A", "B", None],
        ["A", "B", "B"],
        ["A", "B", None],
        ["A", "B", "C"],
    ],
    columns=["a", "b", "c"],
)


def to_list(labels):
    return [None if pd.isna(label) else label for label in labels]


def read_labels(tmp_path, content, cells=CELLS):
    (tmp_path / "mine.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    repository = Workspace.from_anndata(ad.AnnData(obs=pd.DataFrame(index=cells))).repository
    labels = read_curator_labels(tmp_path / "cells.h5ad", "curated", repository, [str(tmp_path / "mine.csv")])
    return to_list(labels.iloc[:, 0])


def test_disagreements_are_grouped_by_label_combination():
    groups = find_disagreements(CURATOR_LABELS)
    assert [(group.labels, group.rows.tolist()) for group in groups] == [
        ({"a": "A", "b": "B"}, [3, 5]),
        ({"a": "A", "b": "B", "c": "B"}, [4]),
        ({"a": "A", "b": "B", "c": "C"}, [6]),
    ]


def test_agreed_cells_exclude_those_the_curator_labelled():
    assert {label: rows.tolist() for label, rows in find_agreed_cells(CURATOR_LABELS, "a").items()} == {"B": [2]}


def test_single_curator_has_no_disagreements():
    assert find_disagreements(CURATOR_LABELS[["b"]]) == []


@pytest.mark.parametrize(
    ("rule", "disputed"),
    [
        ("majority", [None, "B", None, None]),
        ("first", ["A"] * 4),
        ("original", [None] * 4),
        ("unknown", ["unknown"] * 4),
    ],
)
def test_merge_rule_affects_only_disputed_cells(rule, disputed):
    assert to_list(merge_curator_labels(CURATOR_LABELS, rule)) == [None, "B", "B", *disputed]


def test_default_rule_rejects_disagreements():
    with pytest.raises(InputError, match="disagree about 4 cells"):
        merge_curator_labels(CURATOR_LABELS)


def test_uncurated_cells_retain_original_label():
    labels = apply_curated_labels(pd.Categorical(["new", None, None]), pd.Categorical(["A", "B", None]))
    assert list(labels) == ["new", "B", "unknown"]


@pytest.mark.parametrize(
    "content",
    [
        "# made by the viewer\n# from a, b\nindex,curated\nrun#1,T #2\n007,unassigned\nNA,unknown\n",
        "\ufeffindex;curated;\r\nNA;unknown;\r\n;;\r\nrun#1; T #2 ;\r\n",
        "\tcurated\nrun#1\tT #2\n007\t\nNA\tunknown\n".encode("utf-16"),
    ],
)
def test_labels_are_independent_of_file_format(tmp_path, content):
    assert read_labels(tmp_path, content) == ["T #2", None, "unknown"]


def test_duplicate_cell_names_match_viewer_suffixes(tmp_path):
    assert read_labels(tmp_path, "index,curated\nx-1,B\nx,A\n", pd.Index(["x", "x"])) == ["A", "B"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("index,curated\nother,A\n", "1 cells that this dataset lacks"),
        ("index,curated\n007,A\n007,B\n", "names repeat"),
        ("index,curated\n007,A,B\n", "not a header and one row for each cell"),
        ("index,curated,curated\n007,A,B\n", "repeats a column"),
        ("index,notes\n007,A\n", "No curator has a column 'curated'"),
        ("", "No curator has a column 'curated'"),
    ],
)
def test_invalid_annotation_file_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path, content)


def test_annotation_names_follow_gateway_convention(tmp_path):
    (directory := tmp_path / "cells_annotations").mkdir()
    for name in ("a.csv", "a_gene_sets.csv", "b_gene_sets.csv", ".a.owner", "notes.txt"):
        (directory / name).touch()
    assert AnnotationDirectory(tmp_path / "cells.h5ad").list_names() == ["a", "b"]


def test_any_user_name_maps_to_a_file_inside_the_directory(tmp_path):
    (tmp_path / "cells.h5ad").touch()
    directory = AnnotationDirectory(tmp_path / "cells.h5ad")
    users = ["../up", "a b", "a/b", "..", "x_gene_sets", "细胞" * 40]
    names = [directory.acquire_user_file(user) for user in users]
    assert [directory.get_owner(name) for name in names] == users
    assert {directory.get_labels_path(name).parent for name in names} == {tmp_path / "cells_annotations"}
    assert [directory.acquire_user_file(user) for user in users] == names
