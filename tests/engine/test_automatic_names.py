"""With name="*", as the panel sends it, a layer never replaces one of another subject."""

from typing import Annotated, Any

import pytest
from helpers import simulate_dataset

from cellplasticity.contract import Annotator, Result
from cellplasticity.contract.hooks import DefaultName
from cellplasticity.engine.layer_names import has_automatic_name
from cellplasticity.engine.registry import load_annotators
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import NameInUseError
from cellplasticity.parameters import CellSelection, Column, Genes, Parameters, Resource


class SubjectParameters(Parameters):
    gene_sets: Annotated[Any, Resource("gene_sets")] = None
    label_key: Column | None = None
    genes: Genes | None = None
    cells: CellSelection | None = None
    permutations: int = 10


def run_subject(data, parameters, context):
    return Result(obs={"score": data.cell_totals}, info={"label_key": parameters.label_key or "cell_type"})


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setitem(load_annotators(), "toy", Annotator("toy", "Nothing.", SubjectParameters, run_subject))
    hooks = (DefaultName(lambda parameters: f"ko_{parameters.genes[0]}"),)
    monkeypatch.setitem(load_annotators(), "ko", Annotator("ko", "", SubjectParameters, run_subject, hooks=hooks))
    monkeypatch.chdir(tmp_path)
    for file_name in ("hallmark.gmt", "c2.cp.kegg.gmt"):
        (tmp_path / file_name).write_text(f"{file_name}\t\tGene1\n")
    simulate_dataset(40).write_h5ad("cells.h5ad")
    return Workspace.open(tmp_path / "cells.h5ad")


def run_request(workspace, annotator="toy", user=None, name="*", **values):
    return workspace.run_request(workspace.plan_request(annotator, {"name": name, **values}, user=user)).name


def list_layer_names(workspace):
    return sorted(entry.name for entry in workspace.repository.list_layers())


@pytest.mark.parametrize(
    ("first_values", "second_values", "expected_name"),
    [
        ({"gene_sets": "hallmark.gmt"}, {"gene_sets": "c2.cp.kegg.gmt"}, "toy_c2.cp.kegg"),
        ({}, {"label_key": "donor", "permutations": 5}, "toy_donor"),
        ({"genes": "A"}, {"genes": "A B C D"}, "toy_A+B+C+more"),
        ({}, {"cells": "condition=stim"}, "toy_stim"),
        ({"cells": [0, 1]}, {"cells": [2, 3]}, "toy_selection"),
        ({"cells": [0, 1]}, {"genes": "A"}, "toy_A"),
        ({"cells": [0, 1]}, {}, "toy_all_cells"),
        ({"genes": "A"}, {}, "toy_default"),
        ({}, {"genes": "α"}, "toy_2"),
        ({}, {"genes": "score"}, "toy_score_2"),
        ({}, {"genes": "A" * 100}, "toy_" + "A" * 55),
    ],
)
def test_layer_of_another_subject_is_named_for_the_difference(workspace, first_values, second_values, expected_name):
    assert run_request(workspace, **first_values) == "toy"
    assert [run_request(workspace, **second_values) for _ in range(2)] == [expected_name] * 2
    assert list_layer_names(workspace) == ["toy", expected_name]
    assert has_automatic_name(workspace.repository.get_entry(expected_name))
    assert workspace.plan_rerun(expected_name).name == expected_name


@pytest.mark.parametrize("changes", [{"permutations": 5}, {"label_key": "cell_type", "permutations": 5}])
def test_layer_of_the_same_subject_is_replaced(workspace, changes):
    run_request(workspace, genes="A")
    run_request(workspace, genes="A", **changes)
    assert list_layer_names(workspace) == ["toy", "toy~1"]


def test_new_version_of_a_file_is_the_same_subject(workspace, tmp_path):
    run_request(workspace, gene_sets="hallmark.gmt")
    (tmp_path / "hallmark.gmt").write_text("corrected\t\tGene2\n")
    assert run_request(workspace, gene_sets="hallmark.gmt") == "toy"


def test_request_without_a_name_takes_over_the_default_name(workspace):
    for genes in ("A", "B"):
        run_request(workspace, name=None, genes=genes)
    assert list_layer_names(workspace) == ["toy", "toy~1"]


def test_generated_name_is_extended(workspace):
    names = [
        run_request(workspace, "ko", genes="A", **values)
        for values in ({}, {"cells": "condition=stim"}, {"permutations": 5})
    ]
    assert names == ["ko_A", "ko_A_stim", "ko_A_2"]


def test_layer_of_another_user_is_shared_but_not_replaced(workspace):
    run_request(workspace, user="first")
    assert run_request(workspace, user="second") == "toy"
    assert run_request(workspace, user="second", permutations=5) == "toy_2"


def test_typed_name_is_not_automatic(workspace):
    run_request(workspace, name="toy_B", genes="A")
    assert not has_automatic_name(workspace.repository.get_entry("toy_B"))


def test_layer_stored_since_planning_is_not_replaced(workspace):
    request = workspace.plan_request("toy", {"name": "*", "genes": "B"})
    run_request(workspace, genes="A")
    with pytest.raises(NameInUseError):
        workspace.run_request(request)
