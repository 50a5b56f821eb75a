import numpy as np
import pandas as pd
import pytest
from trajectories import simulate_tree

import cellplasticity as cp
from cellplasticity.engine.workspace import Workspace
from cellplasticity.plotting.render import render_figure

FORK = [list("SL"), list("SR")]


def simulate_fork(n_samples=8):
    adata = simulate_tree(FORK, 800)
    samples = np.random.default_rng(1).integers(n_samples, size=adata.n_obs)
    adata.obs = adata.obs.assign(
        mouse=samples.astype(str),
        genotype=np.where(samples % 2, "KO", "WT"),
        diet=np.where(samples // 2 % 2, "fat", "control"),
    )
    return adata


def annotate_hybrids(adata, is_hybrid, pair, **design):
    """Annotate with the true types, except that the cells of `is_hybrid` are hybrids of `pair`."""
    probabilities = pd.get_dummies(adata.obs["cell_type"], dtype=float)
    probabilities.loc[is_hybrid] = probabilities.columns.isin(pair) / 2
    adata.obsm["given"] = probabilities
    cp.annotate(adata, probabilities="given", **design)


@pytest.mark.parametrize(
    ("query", "pair", "verdict"),
    [
        ("path == 'L' and 0.4 < progress < 0.6", ["L", "S"], "towards L"),
        ("path == 'R' and 0.4 < progress < 0.6", ["L", "R"], "towards R"),
        ("progress < 0.15", ["L", "R"], "before both"),
    ],
)
def test_heading_matches_the_position_of_planted_hybrids(query, pair, verdict):
    adata = simulate_fork()
    annotate_hybrids(adata, is_hybrid := adata.obs.eval(query), pair)
    (row,) = cp.pseudotime(adata, root="S", sample_key="mouse").tables["headings"].itertuples()
    assert (row.verdict, row.unit, row.n_hybrid) == (verdict, "samples", is_hybrid.sum())
    assert row.ci_low < row.heading < row.ci_high


def test_interval_widens_when_samples_disagree():
    adata = simulate_fork()
    is_expected_branch = (adata.obs["path"] == "L") == (adata.obs["mouse"] < "6")
    annotate_hybrids(adata, is_expected_branch & adata.obs["progress"].between(0.4, 0.7), ["L", "R"])
    by_cell, by_sample = (cp.pseudotime(adata, root="S", sample_key=key).tables["headings"] for key in (None, "mouse"))
    assert (by_cell["verdict"].item(), by_sample["verdict"].item()) == ("towards L", "undecided")


def run_with_knockout_heading_left(**design):
    adata = simulate_fork()
    is_expected_branch = (adata.obs["path"] == "L") == (adata.obs["genotype"] == "KO")
    annotate_hybrids(adata, is_expected_branch & adata.obs["progress"].between(0.4, 0.7), ["L", "R"], **design)
    return adata, cp.pseudotime(adata, root="S")


@pytest.fixture(scope="module")
def compared():
    return run_with_knockout_heading_left(condition_key="genotype", sample_key="mouse")


def test_each_condition_has_its_own_heading(compared):
    verdicts = compared[1].tables["headings"].set_index("condition")["verdict"]
    assert verdicts.to_dict() == {"KO": "towards L", "WT": "towards R"}


def test_planted_change_of_heading_is_found(compared):
    (row,) = compared[1].tables["heading_comparison"].itertuples()
    assert (row.condition, row.control, row.unit, row.verdict) == ("KO", "WT", "samples", "more towards L")
    assert 1.5 < row.ci_low < row.difference <= 2


def test_only_the_planted_term_of_a_factorial_design_is_found():
    adata, layer = run_with_knockout_heading_left(condition_key=["genotype", "diet"], sample_key="mouse")
    verdicts = layer.tables["heading_comparison"].set_index("term")["verdict"].to_dict()
    assert verdicts == {"genotype": "more towards L", "diet": "no clear change", "genotype:diet": "no clear change"}
    assert b"KO + fat" in render_figure(Workspace.from_anndata(adata).draw_figure("pseudotime", "trends"))


def test_comparison_without_replicates_is_over_cells_with_caution():
    _, layer = run_with_knockout_heading_left(condition_key="genotype", sample_key="none")
    assert layer.tables["heading_comparison"][["unit", "verdict"]].values.tolist() == [["cells", "more towards L"]]
    assert any(note.code == "heading_cells" for note in layer.notes)


def test_figure_labels_the_arrow_to_each_type(compared):
    figure = Workspace.from_anndata(compared[0]).draw_figure("pseudotime", "headings", pairs="L:R")
    assert [text.get_text()[:2] for text in figure.axes[0].texts if text.get_text()] == ["L ", "R "]
