"""One pair of types across datasets: matching, direction, duplicates, pooling, raw Phc and the routes."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.numerics.meta_analysis import pool_effects
from cellplasticity_plugin.portal.cross_study import pages
from cellplasticity_plugin.portal.cross_study.cell_overlap import CellHashes, find_overlaps
from cellplasticity_plugin.portal.cross_study.matching import TypeQuery
from cellplasticity_plugin.portal.cross_study.studies import CellType

PAIR = {"type_a": "B cell", "type_b": "T cell"}
HOSTILE_NAME = "=<b>third$x$.h5ad"


def annotate_file(adata, path, **values):
    adata.write_h5ad(path)
    workspace = Workspace.open(path)
    return workspace.run_request(workspace.plan_request("annotate", values))


def simulate_study(seed, types, rates=(0.1, 0.3)):
    """Return a study whose given probabilities make `rates` of the ctrl and stim cells hybrids of the two `types`."""
    adata, rng = simulate_dataset(400, types=types, seed=seed), np.random.default_rng(seed)
    is_hybrid = rng.random(400) < np.where(adata.obs["condition"] == "ctrl", *rates)
    probabilities = pd.get_dummies(adata.obs["cell_type"].astype(str)) * 0.96 + 0.02
    probabilities[is_hybrid] = 0.5
    adata.obsm["given"] = probabilities
    return adata


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """The directory of the studies, and each one's own row of its comparison."""
    directory, design = tmp_path_factory.mktemp("studies"), {"probabilities": "given", "condition_key": "condition"}
    first, second = simulate_study(1, ("B cell", "T cell")), simulate_study(2, ("Lymph 1", "Lymph 2"))
    for adata, t_label in ((first, "T cell"), (second, "Lymph 1")):
        adata.obs["cell_type_ontology_term_id"] = np.where(adata.obs["cell_type"] == t_label, "CL:15", "CL:11")
    arguments = {
        "first.h5ad": (first, {"control": "ctrl"}),
        "second.h5ad": (second, {"control": "stim"}),
        HOSTILE_NAME: (
            simulate_study(3, ("b_cells", "T"), (0.1, 0.15)),
            {"control": "ctrl", "sample_key": "none", "donor_key": "none"},
        ),
        "subset.h5ad": (first[::-1][:300].copy(), {"control": "ctrl"}),
    }
    layers = {
        name: annotate_file(adata, directory / name, **design | values) for name, (adata, values) in arguments.items()
    }
    return directory, {name: layer.table("comparison").iloc[0] for name, layer in layers.items()}


@pytest.fixture
def portal(open_portal, studies):
    return open_portal(data_directory=studies[0])


def compare_pair(portal, **query):
    response = portal.get("/compare.json", query_string=PAIR | query)
    assert response.status_code == 200, response.text
    return response.json | {"studies": {row["dataset"]: row for row in response.json["studies"]}}


def test_summary_pools_each_study_once_in_one_direction(portal, studies):
    result, study_rows = compare_pair(portal), studies[1]
    rows = result["studies"]
    assert {name: (row["type_a"], row["matched_by"], row["replicated"]) for name, row in rows.items()} == {
        "first.h5ad": ("B cell", "term", True),
        "second.h5ad": ("Lymph 2", "term", True),
        HOSTILE_NAME: ("b_cells", "name", False),
        "subset.h5ad": ("B cell", "term", True),
    }
    assert {row["contrast"] for row in rows.values()} == {"stim vs ctrl"}
    second, second_study = rows["second.h5ad"], study_rows["second.h5ad"]
    assert (second["reversed"], second["verdict"], second_study["verdict"]) == (True, "more plastic", "less plastic")
    assert (second["ci_low"], second["ci_high"]) == (-second_study["ci_high"], -second_study["ci_low"])
    assert "shares cells with 'first.h5ad'" in rows["subset.h5ad"]["left_out"]

    pooled = pd.DataFrame([study_rows[name] for name in ("first.h5ad", "second.h5ad", HOSTILE_NAME)])
    variances = ((pooled["ci_high"] - pooled["ci_low"]).to_numpy() / 2 / 1.959964) ** 2
    expected = pool_effects(pooled["difference"].to_numpy() * [1, -1, 1], variances)
    summary, replicated_summary = result["summaries"]
    assert (summary["n_studies"], replicated_summary["n_studies"]) == (3, 2)
    assert [summary[key] for key in ("difference", "ci_low", "ci_high", "p_value")] == pytest.approx(expected[:4])
    assert (result["raw_phc"], result["raw_phc_omitted"]["first.h5ad"]) == ([], "It has no outside reference.")

    swapped = compare_pair(portal, type_a="T cell (CL:15)", type_b="B cells")
    assert (swapped["summaries"], swapped["studies"]["second.h5ad"]["type_a"]) == (result["summaries"], "Lymph 1")


def test_contrast_can_be_reversed_or_left_out(portal, studies):
    result = compare_pair(portal, **{"contrast:first.h5ad": "none", "contrast:second.h5ad": "ctrl vs stim"})
    rows = result["studies"]
    assert (rows["first.h5ad"]["weight"], rows["subset.h5ad"]["left_out"]) == (None, "")
    assert rows["second.h5ad"]["difference"] == studies[1]["second.h5ad"]["difference"]
    assert "compare different conditions" in result["cautions"][0]
    ambiguity = compare_pair(portal, measure="ambiguity")["studies"]["first.h5ad"]["difference"]
    assert ambiguity == studies[1]["first.h5ad"]["ambiguity_difference"]
    for query, cause in (
        ({"contrast:first.h5ad": "KO vs WT"}, "has no contrast 'KO vs WT'"),
        ({"contrast:gone.h5ad": "none"}, "No dataset named 'gone.h5ad'"),
        ({"measure": "size"}, "no measure 'size'"),
        ({"type_b": " "}, "Name two cell types"),
    ):
        assert cause in portal.get("/compare.json", query_string=PAIR | query).json["error"]


def test_names_stay_text_in_page_figure_and_table(portal):
    page, figure, table = (portal.get(f"/compare{suffix}", query_string=PAIR).text for suffix in ("", ".svg", ".csv"))
    assert all("&lt;b&gt;third$x$" in text and "<b>third" not in text for text in (page, figure))
    assert "no replicates" in page and "Summary of 3 studies" in figure
    frame = pd.read_csv(io.StringIO(table))
    assert (frame["dataset"][0], list(frame["row"])) == (f"'{HOSTILE_NAME}", ["study"] * 4 + ["summary"] * 2)
    for suffix in ("", ".json", ".csv", ".svg"):
        assert portal.get(f"/compare{suffix}", query_string=PAIR | {"type_b": "neuron"}).status_code == 200


def test_changed_dataset_leaves_comparison(open_portal, studies, data_directory, monkeypatch):
    shutil.copytree(studies[0], data_directory, dirs_exist_ok=True)
    portal = open_portal()
    with monkeypatch.context() as patch:
        patch.setattr(pages, "READ_TIMEOUT_SECONDS", 0)
        assert portal.get("/compare.json", query_string=PAIR).status_code == 503
    assert len(compare_pair(portal)["studies"]) == 4
    simulate_study(4, ("Lymph 1", "Lymph 2")).write_h5ad(data_directory / "second.h5ad")
    assert compare_pair(portal)["omitted"] == {"second.h5ad": "Its annotation is out of date."}


def test_raw_phc_needs_one_reference_and_one_depth(open_portal, data_directory, tmp_path):
    types, layers = ("B cell", "T cell"), {}
    cp.fit(simulate_dataset(120, types=types), label_key="cell_type", n_folds=2).save(model := tmp_path / "atlas.model")
    for seed, (name, depth, values) in enumerate(
        [("a", 600, {}), ("b", 620, {}), ("shallow", 200, {}), ("wide", 600, {"hybrid_low": 0.3})], 1
    ):
        adata = simulate_dataset(120, types=types, depth=depth, seed=seed)
        layers[name] = annotate_file(adata, data_directory / f"{name}.h5ad", reference=model, adapt=False, **values)
    result = compare_pair(portal := open_portal())
    assert "Under atlas.model" in portal.get("/compare", query_string=PAIR).text
    assert portal.get("/compare.csv", query_string=PAIR).text.count("raw Phc, group 1") == 2
    (group,) = result["raw_phc"]
    assert {row["dataset"]: row["phc"] for row in group["rows"]} == {
        f"{name}.h5ad": layers[name].table("phc")["phc"][0] for name in "ab"
    }
    assert "has its depth" in result["raw_phc_omitted"]["shallow.h5ad"]
    assert "its reference and settings" in result["raw_phc_omitted"]["wide.h5ad"]


def test_layers_of_released_formats_are_compared(open_portal, data_directory):
    for name in ("format1", "format2"):
        directory = Path(__file__).parents[1] / "released" / name
        shutil.copy(directory / "cells.h5ad", data_directory / f"{name}.h5ad")
        shutil.copytree(directory / "layers", data_directory / f"{name}.cellplasticity")
    portal = open_portal()
    for measure in ("phc", "mixed"):
        result = compare_pair(portal, type_a="A", type_b="B", measure=measure)
        assert [row["verdict"] for row in result["studies"].values()] == ["not tested"] * 2


def test_shared_cells_are_found_after_renaming_and_normalising():
    original, unrelated = (simulate_dataset(200, seed=seed) for seed in (1, 2))
    derived = original[::-2, ::-1].copy()
    derived.X = derived.X.multiply(10_000 / derived.X.sum(axis=1)).tocsr().log1p()
    for adata in (original, unrelated, derived):
        adata.obs_names = list(map(str, range(adata.n_obs)))
    hashes = [CellHashes.from_dataset(Dataset.from_anndata(adata)) for adata in (original, unrelated, derived)]
    assert find_overlaps(hashes)[0].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("text", "types", "expected"),
    [
        ("DC", [CellType("DC", "CL:0000784")], "has no type"),
        ("dendritic cell", [CellType("DC1", "CL:0000451"), CellType("DC2", "CL:0000451")], "several types"),
        ("CD4+ T", [CellType("CD4- T")], "has no type"),
        ("cluster 3", [CellType("cluster 3")], "names no cell type"),
        ("Prog", [CellType("Prog")], "different terms"),
    ],
)
def test_uncertain_match_is_refused(text, types, expected):
    known_types = [
        CellType("DC", "CL:0000451", "dendritic cell"),
        *(CellType("Prog", term_id) for term_id in ("CL:0000037", "CL:0000049")),
    ]
    with pytest.raises(InputError, match=expected):
        TypeQuery.from_text(text, known_types).find_type(types)
