"""Naming novel groups and refitting, and the text that reports them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from novel_data import annotate_treated_dataset, annotate_unlabelled_query

from cellplasticity.analyses.curate import GROUP_NAMES_COLUMN
from cellplasticity.curation.novel_groups import label_novel_groups
from cellplasticity.curation.refit import Refit
from cellplasticity.errors import InputError
from cellplasticity.presentation.descriptions import describe_finding, describe_methods


def name_group(workspace, layer, true_types, true_type, name="refit"):
    """Give the group that has most cells of `true_type` that name, and return the refitted layer."""
    group = layer.column("novel_group")[true_types == true_type].mode().iloc[0]
    plan = replace(Refit.from_group_names(workspace, layer, {group: true_type}), name=name)
    plan.validate()
    return plan.run()


def compute_accuracy(layer, true_types):
    return (layer.column("pred").to_numpy(str) == true_types).mean()


@pytest.fixture(scope="module")
def query_layer(tmp_path_factory):
    workspace, _ = annotate_unlabelled_query(tmp_path_factory.mktemp("query") / "cells.h5ad")
    return workspace.repository.load_layer("annotate")


@pytest.mark.parametrize("uses_saved_model", [False, True])
def test_named_group_becomes_a_type_and_the_baseline_is_kept(tmp_path, uses_saved_model):
    workspace, true_types = annotate_unlabelled_query(tmp_path / "cells.h5ad", uses_saved_model=uses_saved_model)
    baseline = workspace.repository.load_layer("annotate")
    assert compute_accuracy(name_group(workspace, baseline, true_types, "D"), true_types) > 0.97
    assert workspace.repository.load_current_layer("annotate").id == baseline.id


def test_second_naming_keeps_the_first_name(tmp_path):
    workspace, true_types = annotate_unlabelled_query(tmp_path / "cells.h5ad", novel_types=("D", "E"))
    first = name_group(workspace, workspace.repository.load_layer("annotate"), true_types, "D")
    assert compute_accuracy(name_group(workspace, first, true_types, "E", "refit2"), true_types) > 0.97


def test_group_outside_the_control_does_not_absorb_the_treatment(tmp_path):
    workspace, true_types = annotate_treated_dataset(tmp_path / "cells.h5ad")
    refit = name_group(workspace, workspace.repository.load_layer("annotate"), true_types, "D")
    assert compute_accuracy(refit, true_types) > 0.97
    assert "named_outside_control" in [note.code for note in refit.notes]
    assert "of the control and of the conditions with named novel groups" in describe_methods(refit)


def test_curated_refit_keeps_a_name_from_outside_the_control(tmp_path):
    workspace, true_types = annotate_treated_dataset(tmp_path / "cells.h5ad")
    named = name_group(workspace, workspace.repository.load_layer("annotate"), true_types, "D")
    labels = pd.DataFrame({"curator": pd.Categorical([true_types[0]] + [None] * (len(true_types) - 1))})
    refit = Refit(workspace, labels, "curated", baseline=named, name="curated").run()
    assert compute_accuracy(refit, true_types) > 0.97


def test_names_stay_on_their_cells_when_the_baseline_loses_its_groups(tmp_path):
    workspace, true_types = annotate_treated_dataset(tmp_path / "cells.h5ad")
    name_group(workspace, workspace.repository.load_layer("annotate"), true_types, "D")
    workspace.run_request(workspace.plan_modified_rerun("annotate", {"adapt": False}, user=None, admin=True))
    refit = workspace.run_request(workspace.plan_rerun("refit"))
    assert compute_accuracy(refit, true_types) > 0.97


def test_name_takes_the_spelling_of_a_known_type(query_layer):
    labels = label_novel_groups(query_layer, {"novel 1": " a "})[GROUP_NAMES_COLUMN]
    np.testing.assert_array_equal(labels == "A", query_layer.column("novel_group") == "novel 1")


@pytest.mark.parametrize(
    ("names", "message"),
    [({"novel 9": "D"}, "no group 'novel 9'"), ({"novel 1": " "}, "at least one"), ({"novel 1": "Unknown"}, "no type")],
)
def test_invalid_names_are_rejected(query_layer, names, message):
    with pytest.raises(InputError, match=message):
        label_novel_groups(query_layer, names)


def test_finding_starts_with_the_unknown_cells_and_the_largest_group(query_layer):
    sentence = describe_finding(query_layer).sentence
    assert sentence.startswith("25% of the cells fit no known type. One novel group (novel 1) has 100 cells")
    assert "marked by Gene3" in sentence


def test_methods_report_the_search_for_groups(query_layer):
    assert "No platform effect was removed." in describe_methods(query_layer)
    assert "1 was found." in describe_methods(query_layer)
