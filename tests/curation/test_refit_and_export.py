"""Review, refit and export of curated labels through the command line."""

import shutil
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import require_shared_file, simulate_dataset

from cellplasticity.curation.decisions import list_decisions
from cellplasticity.curation.refit import Refit
from cellplasticity.curation.review import Review
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity_plugin.cli import main

N_MISLABELLED = 8


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def write_labels(dataset, curator, labels, column="curated"):
    cells = Workspace.open(dataset).data.cell_names
    directory = dataset.with_name(f"{dataset.stem}_annotations")
    directory.mkdir(exist_ok=True)
    table = pd.DataFrame({column: pd.Series(labels).reindex(cells, fill_value="unassigned")})
    table.to_csv(directory / f"{curator}.csv")


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    """The path of an annotated dataset in which some clear A cells are labelled B, and those cells' names."""
    adata = simulate_dataset(intermediate_fraction=0)
    mislabelled = adata.obs_names[adata.obs["cell_type"] == "A"][:N_MISLABELLED]
    adata.obs.loc[mislabelled, "cell_type"] = "B"
    adata.obs["cell_type_ontology_term_id"] = adata.obs["cell_type"].map({"A": "CL:1", "B": "CL:2", "C": "unknown"})
    path = tmp_path_factory.mktemp("annotated") / "cells.h5ad"
    adata.write_h5ad(path)
    run_cli("annotate", path, "--hybrid-low", 0.35)
    return path, list(mislabelled)


def copy_with_curator_labels(annotated, directory):
    """Copy `annotated`, and add two curators who correct the mislabelled cells but disagree on the fifth."""
    original, mislabelled = annotated
    path = shutil.copytree(original.parent, directory / "data") / original.name
    write_labels(path, "curator-a", dict.fromkeys(mislabelled[:5], "A"))
    write_labels(path, "curator-b", dict.fromkeys(mislabelled[4:], "A") | {mislabelled[4]: "=C"})
    return path, mislabelled


@pytest.fixture
def curated(annotated, tmp_path):
    return copy_with_curator_labels(annotated, tmp_path)


@pytest.fixture(scope="module")
def review(annotated):
    workspace = Workspace.open(annotated[0])
    return Review(workspace.repository.load_layer("annotate"), workspace.data)


def test_mislabelled_cells_are_the_first_group(review, annotated):
    _, mislabelled = annotated
    first_group = review.table.iloc[0]
    assert (first_group["label"], first_group["suggested"]) == ("B", "A")
    assert first_group["p_best"] > 3 * first_group["p_label"]
    assert set(review.list_cells()["cell"][:N_MISLABELLED]) == set(mislabelled)


def test_markers_support_the_suggested_type(review):
    types, genes = review.compute_markers(0)
    assert types == ["B", "A"]
    assert (genes["gene"].str[4:].astype(int) // 10).tolist() == [1] * 5 + [0] * 5
    assert (abs(genes["group"] - genes["second"]) < abs(genes["group"] - genes["first"])).all()


def test_groups_command_prints_the_groups(review, annotated):
    assert review.table.iloc[0]["kind"] in run_cli("review", "groups", annotated[0])


def test_disagreements_command_lists_disputed_cells(curated, tmp_path):
    path, mislabelled = curated
    run_cli("review", "disagreements", path, "-o", tmp_path / "disputed.csv")
    assert pd.read_csv(tmp_path / "disputed.csv").to_dict("records") == [
        {"cell": mislabelled[4], "curator-a": "A", "curator-b": "'=C"}
    ]


def test_unresolved_disagreement_blocks_export(curated, tmp_path):
    output = run_cli("export", curated[0], "-o", tmp_path / "out.csv", "--curated", "curated", status=2)
    assert "disagree about 1 cells" in output


def test_original_rule_exports_the_original_label_of_disputed_cells(curated, tmp_path):
    path, mislabelled = curated
    output = tmp_path / "out.csv"
    run_cli("export", path, "-o", output, "--curated", "curated", "--resolve", "original", "--layers", "none")
    table = pd.read_csv(output, index_col="cell")
    assert list(table) == ["curated", "curated_reviewed"]
    assert table["curated"][mislabelled].tolist() == [*"AAAABAAA"]
    assert (table["curated_reviewed"] == "reviewed").sum() == N_MISLABELLED - 1


@pytest.fixture(scope="module")
def refitted(annotated, tmp_path_factory):
    path, mislabelled = copy_with_curator_labels(annotated, tmp_path_factory.mktemp("refitted"))
    baseline_entry = Workspace.open(path).repository.get_entry("annotate")
    output = run_cli("review", "refit", path, "--resolve", "first")
    return SimpleNamespace(
        path=path, mislabelled=mislabelled, baseline_entry=baseline_entry, output=output, workspace=Workspace.open(path)
    )


def test_refit_prints_the_changes(refitted):
    assert "hybrid cells" in refitted.output


def test_refit_leaves_the_baseline_unchanged(refitted):
    assert refitted.workspace.repository.get_entry("annotate") == refitted.baseline_entry


def test_refit_stores_the_label_changes(refitted):
    table = refitted.workspace.repository.load_layer("refit_labels").table("relabelled")
    assert table.to_dict("records") == [{"before": "B", "after": "A", "n_cells": N_MISLABELLED}]


def test_refit_inherits_baseline_parameters(refitted):
    assert refitted.workspace.repository.load_layer("refit").parameters["hybrid_low"] == 0.35


def test_refit_depends_on_its_labels_layer(refitted):
    labels_layer = refitted.workspace.repository.load_layer("refit_labels")
    assert refitted.workspace.repository.load_layer("refit").dependencies == {"refit_labels": labels_layer.id}


def test_corrected_cells_leave_the_review_list(refitted):
    refit = refitted.workspace.repository.load_layer("refit")
    flagged_cells = Review(refit, refitted.workspace.get_dataset(refit)).list_cells()["cell"]
    assert not set(flagged_cells) & set(refitted.mislabelled)


def test_refit_is_logged_as_a_decision(refitted):
    refit = refitted.workspace.repository.load_layer("refit")
    decision = list_decisions(refitted.workspace).iloc[-1]
    assert (decision["action"], decision["file"], decision["layer_id"]) == ("refit", "curator-a, curator-b", refit.id)


def test_refit_with_other_labels_requires_overwrite(refitted, tmp_path):
    path = shutil.copytree(refitted.path.parent, tmp_path / "data") / refitted.path.name
    assert "already a layer" in run_cli("review", "refit", path, "--curator", "curator-a", status=2)
    run_cli("review", "refit", path, "--curator", "curator-a", "--baseline", "refit", "--overwrite")
    expected = {"label_key": "cell_type", "n_reviewed": 5, "n_relabelled": 5}
    assert Workspace.open(path).repository.load_layer("refit_labels").info == expected


def test_invalid_refit_stores_nothing(curated):
    workspace = Workspace.open(curated[0])
    one_type = pd.DataFrame({"curator-a": ["A"] * workspace.data.n_cells})
    with pytest.raises(InputError, match="type"):
        Refit(workspace, one_type, "curated", baseline=workspace.repository.load_layer("annotate")).validate()
    assert list(workspace.repository.get_entries()) == ["annotate"]


@pytest.fixture(scope="module")
def exported(annotated, tmp_path_factory):
    """An .h5ad export of one curator's labels, with CAP fields from a table of terms."""
    directory = tmp_path_factory.mktemp("exported")
    source_path, mislabelled = copy_with_curator_labels(annotated, directory)
    source_bytes, path = source_path.read_bytes(), directory / "out.h5ad"
    (terms := directory / "terms.csv").write_text("Label;Term ID;Rationale\nC;CL:3;By its markers\n")
    options = ["--curated", "curated", "--curator", "curator-a", "--cap-terms", terms]
    output = run_cli("export", source_path, "-o", path, *options)
    return SimpleNamespace(
        path=path,
        adata=ad.read_h5ad(path),
        output=output,
        mislabelled=mislabelled,
        source_path=source_path,
        source_bytes=source_bytes,
    )


def test_export_contains_curated_labels(exported):
    assert (exported.adata.obs["curated"] != exported.adata.obs["cell_type"]).sum() == 5


def test_export_contains_layer_columns(exported):
    assert (exported.adata.obs.loc[exported.mislabelled, "cp_pred"] == "A").all()


def test_export_contains_cap_fields(exported):
    obs = exported.adata.obs
    expected_terms = obs["curated"].map({"A": "CL:1", "B": "CL:2", "C": "CL:3"})
    assert obs["curated--cell_ontology_term_id"].tolist() == expected_terms.tolist()
    assert obs["curated--cell_ontology_exists"].all()
    assert set(obs["curated--category_cell_ontology_term_id"][obs["curated"] == "C"]) == {"CL:2"}
    assert set(obs["curated--rationale"][obs["curated"] != "C"]) == {""}
    assert exported.adata.uns["cellannotation_metadata"]["curated"]["annotation_method"] == "both"


def test_export_reports_blank_cap_fields(exported):
    assert "canonical_marker_genes" in exported.output


def test_export_omits_curator_names(exported):
    assert b"curator-a" not in exported.path.read_bytes()


def test_export_leaves_the_source_unchanged(exported):
    assert exported.source_path.read_bytes() == exported.source_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--as", "cell_type"], "never overwritten"),
        (["--as", "tissue"], "reserved by the CELLxGENE schema"),
        (["--as", "NK/T"], "cannot name a column"),
        (["--layers", "absent"], "There is no layer 'absent'"),
        (["--curator", "curator-c"], "neither a curator nor a file"),
    ],
)
def test_rejected_export_writes_nothing(curated, tmp_path, options, message):
    output = tmp_path / "out.h5ad"
    assert message in run_cli(
        "export", curated[0], "-o", output, "--curated", "curated", "--resolve", "first", *options, status=2
    )
    assert not output.exists()


def test_output_cannot_overwrite_curator_file(curated):
    path, _ = curated
    labels = (file := path.with_name("cells_annotations") / "curator-a.csv").read_bytes()
    assert "curators' own files" in run_cli("review", "groups", path, "-o", file, status=2)
    assert "curators' own files" in run_cli("export", path, "-o", file, "--overwrite", status=2)
    assert file.read_bytes() == labels


def test_curated_name_cannot_shadow_layer_column(curated, tmp_path):
    options = ("--curated", "curated", "--resolve", "first", "--as", "cp_pred")
    assert "'cp_pred' twice" in run_cli("export", curated[0], "-o", tmp_path / "out.h5ad", *options, status=2)


def test_refit_baseline_must_be_annotate_layer(curated):
    run_cli("perturb", curated[0], "--genes", "Gene0", "--name", "ko", "--random-sets", 0)
    assert "one from annotate" in run_cli("review", "refit", curated[0], "--baseline", "ko", status=2)


def test_source_is_rejected_as_output(curated, tmp_path):
    (link := tmp_path / "link.h5ad").symlink_to(curated[0])
    assert "dataset itself" in run_cli("export", curated[0], "-o", link, "--overwrite", status=2)


def test_export_preserves_cellxgene_schema(tmp_path):
    path = tmp_path / "schema.h5ad"
    shutil.copyfile(require_shared_file("data/odd/cellxgene_schema_perturbations.h5ad"), path)
    before = ad.read_h5ad(path)
    write_labels(path, "curator-a", dict(zip(before.obs_names, np.resize(["x", "y"], before.n_obs), strict=True)))
    run_cli("curate", path, "--labels", tmp_path / "schema_annotations/curator-a.csv")
    run_cli("annotate", path, "--label-key", "cp_curate")
    run_cli("export", path, "-o", tmp_path / "out.h5ad", "--curated", "curated", "--cap")
    after = ad.read_h5ad(tmp_path / "out.h5ad")
    pd.testing.assert_frame_equal(after.obs[before.obs.columns], before.obs)
    pd.testing.assert_frame_equal(after.var, before.var)
    assert (after.X != before.X).sum() == 0
    assert set(after.uns) - set(before.uns) == {
        "cellplasticity",
        "cellannotation_metadata",
        "cellannotation_schema_version",
    }
    assert all(isinstance(array, np.ndarray) for array in after.obsm.values())
    for name in after.obs.columns.difference(before.obs.columns):
        assert name.startswith(("cp_", "curated"))
        if (column := after.obs[name]).dtype == "category":
            assert all(isinstance(category, str) for category in column.cat.categories)
            assert set(column.cat.categories) == set(column.dropna())

    def collect_sizes(value):
        return (
            [size for item in value.values() for size in collect_sizes(item)]
            if isinstance(value, dict) and value
            else [np.size(value)]
        )

    assert min(collect_sizes({key: after.uns[key] for key in set(after.uns) - set(before.uns)})) > 0
