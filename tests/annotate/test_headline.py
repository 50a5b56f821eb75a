"""The rule for which pair may lead a summary, and the places that apply it."""

from dataclasses import replace

import pandas as pd
import pytest
from helpers import simulate_dataset

from cellplasticity.analyses.annotate.figures.selection import select_pairs
from cellplasticity.engine.workspace import Workspace
from cellplasticity.plasticity.phc import is_headline_candidate, select_top_phc_pairs, sort_by_hybrid_count
from cellplasticity.presentation.descriptions import describe_finding, describe_methods
from cellplasticity.report.tables import MAX_ROWS, build_report_table

COLUMNS = ["type_a", "type_b", "condition", "n_cells", "n_hybrid", "n_unknown", "separable"]
PHC = pd.DataFrame(
    [("A", "B", "all", 60, 30, 900, True), ("A", "C", "all", 100, 40, 0, False), ("B", "C", "all", 100, 5, 100, True)],
    columns=COLUMNS,
).assign(ci_low=[0.4, 0.3, 0.02])


@pytest.fixture(scope="module")
def layer():
    workspace = Workspace.from_anndata(simulate_dataset(150))
    return workspace.run_request(workspace.plan_request("annotate", {"adapt": False}))


def with_tables(layer, **tables):
    return replace(layer, tables=dict(layer.tables) | tables, table_names=list({*layer.table_names, *tables}))


def test_inseparable_and_mostly_unknown_pairs_are_no_candidates():
    assert is_headline_candidate(PHC).tolist() == [False, False, True]


@pytest.mark.parametrize(("n_treated_hybrids", "expected"), [(30, False), (2, True)])
def test_pair_is_judged_by_the_conditions_that_supply_its_hybrids(n_treated_hybrids, expected):
    rows = [("A", "B", "ctrl", 1000, 10, 0, True), ("A", "B", "stim", 100, n_treated_hybrids, 400, True)]
    assert is_headline_candidate(pd.DataFrame(rows, columns=COLUMNS)).tolist() == [expected] * 2


def test_table_without_the_columns_has_only_candidates():
    assert is_headline_candidate(PHC.drop(columns=["n_unknown", "separable"])).all()


def test_candidates_sort_first():
    assert sort_by_hybrid_count(PHC)["n_hybrid"].tolist() == [5, 40, 30]


@pytest.mark.parametrize(("n_rows", "expected"), [(3, [5]), (2, [])])
def test_portal_lists_only_candidates(n_rows, expected):
    assert select_top_phc_pairs(PHC[:n_rows], 3)["n_hybrid"].tolist() == expected


def test_finding_and_figures_use_the_leading_candidate(layer):
    layer = with_tables(layer, phc=PHC)
    assert describe_finding(layer).colour == {"kind": "bias", "pair": ["B", "C"]}
    assert select_pairs(layer, "", 1) == [("B", "C")]


def test_finding_names_no_pair_without_a_candidate(layer):
    finding = describe_finding(with_tables(layer, phc=PHC[:2]))
    assert finding.colour == {"column": "pred"}
    assert "mostly unknown" in finding.sentence


def test_finding_ignores_a_change_in_a_mostly_unknown_pair(layer):
    comparison = PHC[:1].assign(verdict="more plastic", p_adjusted=0.001, control="ctrl")
    assert describe_finding(with_tables(layer, phc=PHC, comparison=comparison)).colour["pair"] == ["B", "C"]


def test_long_report_table_starts_with_a_candidate(layer):
    assert build_report_table(layer, "phc", pd.concat([PHC] * MAX_ROWS)).rows[0][:2] == ("B", "C")


def test_methods_report_that_groups_were_not_sought(layer):
    assert "were not sought" in describe_methods(layer)


def test_methods_report_a_removed_platform_effect(layer):
    adapted = replace(layer, info=layer.info | {"source": "reference", "platform_shift": 0.4, "control": "ctrl"})
    assert "estimated from the control cells (ctrl)" in describe_methods(adapted)
