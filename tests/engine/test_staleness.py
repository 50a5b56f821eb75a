"""A layer becomes stale only when its input changes, and a replaced layer is retained."""

import shutil

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import toy_annotators
from helpers import simulate_dataset
from served_data import copy_annotated_dataset

import cellplasticity as cp
from cellplasticity.contract import Annotator, Result
from cellplasticity.engine.registry import load_annotators
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import InputError
from cellplasticity.parameters import Parameters

pytestmark = pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")


@pytest.fixture
def path(tmp_path, monkeypatch):
    toy_annotators.install_toy_annotators(monkeypatch)
    adata = simulate_dataset(40)
    adata.obs["x"] = np.arange(40.0)
    adata.write_h5ad(tmp_path / "d.h5ad")
    return tmp_path / "d.h5ad"


def edit_dataset(path, change, **options):
    adata = ad.read_h5ad(path)
    changed = change(adata)
    (changed.copy() if isinstance(changed, ad.AnnData) else adata).write_h5ad(path, **options)


def get_staleness(data):
    return {entry.name: entry.stale for entry in cp.layers(data)}


def change_matrix_format(adata, matrix_format):
    """Change the storage format of X and the order of the label categories, but no value."""
    adata.X = adata.X.toarray().astype(np.int32) if matrix_format == "dense" else adata.X.tocsc()
    labels = adata.obs["cell_type"]
    adata.obs["cell_type"] = labels.cat.reorder_categories(labels.cat.categories[::-1])


def relabel_cells(adata):
    adata.obs.loc[adata.obs_names[:30], "cell_type"] = adata.obs["cell_type"].iloc[0]


@pytest.fixture(scope="module")
def knockout_template(tmp_path_factory):
    path = copy_annotated_dataset(tmp_path_factory.mktemp("knockout"))
    cp.perturb(path, genes=["Gene0"], name="ko", random_sets=0)
    return path


@pytest.fixture
def knockout_path(knockout_template, tmp_path):
    """Return a private copy of a dataset with the layers "annotate" and "ko"."""
    return shutil.copytree(knockout_template.parent, tmp_path / "copy") / knockout_template.name


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda adata: adata.obs.insert(0, "note", "new"), id="new_column"),
        pytest.param(lambda adata: adata.obsm.update(X_umap=-adata.obsm["X_umap"]), id="embedding"),
        pytest.param(lambda adata: change_matrix_format(adata, "csc"), id="csc"),
        pytest.param(lambda adata: change_matrix_format(adata, "dense"), id="dense"),
    ],
)
def test_layers_stay_current_after_unrelated_edit(knockout_path, change):
    edit_dataset(knockout_path, change, compression="gzip")
    assert get_staleness(knockout_path) == {"annotate": None, "ko": None}


def test_layers_follow_renamed_dataset(knockout_path):
    expected = cp.get_layer(knockout_path, "ko").obs
    edit_dataset(knockout_path, lambda adata: change_matrix_format(adata, "dense"), compression="gzip")
    new_path = knockout_path.rename(knockout_path.with_name("renamed.h5ad"))
    pd.testing.assert_frame_equal(cp.get_layer(new_path, "ko").obs, expected)


def test_label_edit_makes_dependent_layers_stale(knockout_path):
    edit_dataset(knockout_path, relabel_cells)
    assert get_staleness(knockout_path) == {"annotate": "dataset", "ko": "dataset"}
    with pytest.warns(cp.PlasticityWarning, match="'ko' is out of date"):
        cp.get_layer(knockout_path, "ko")


def test_rerun_refreshes_stale_dependencies(knockout_path):
    expected_parameters = cp.get_layer(knockout_path, "ko").parameters
    edit_dataset(knockout_path, relabel_cells)
    assert cp.rerun(knockout_path, "ko").parameters == expected_parameters
    assert get_staleness(knockout_path) == {"annotate": None, "ko": None, "annotate~1": "dataset", "ko~1": "dataset"}


def test_anndata_layer_stays_current_after_unrelated_edit():
    cp.annotate(adata := simulate_dataset(150))
    adata.obs["note"] = 1
    assert get_staleness(adata) == get_staleness(adata[::-2].copy()) == {"annotate": None}


def test_knockout_in_anndata_uses_edited_labels():
    cp.annotate(adata := simulate_dataset(150))
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories({"A": "Z"})
    assert get_staleness(adata) == get_staleness(adata[::-2].copy()) == {"annotate": "dataset"}
    assert cp.perturb(adata, genes=["Gene0"], random_sets=0).info["types"] == ["B", "C", "Z"]


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda data: data.obs["x"], lambda adata: adata.obs.insert(0, "x", -adata.obs.pop("x"))),
        (lambda data: data.get_obsm("X_umap"), lambda adata: adata.obsm.update(X_umap=-adata.obsm["X_umap"])),
        (lambda data: data.get_uns("pop"), lambda adata: adata.uns.update(pop={"mean": [1, 2]})),
        (lambda data: data.genes, lambda adata: setattr(adata, "var_names", adata.var_names + "b")),
    ],
)
@pytest.mark.parametrize("in_memory", [False, True])
def test_editing_a_part_that_was_read_makes_layer_stale(path, monkeypatch, read, change, in_memory):
    reader = Annotator("reader", "", Parameters, lambda data, *_: (read(data), Result())[1])
    monkeypatch.setitem(load_annotators(), "reader", reader)
    data = ad.read_h5ad(path) if in_memory else path
    cp.reader(data)
    assert get_staleness(data) == {"reader": None}
    change(data) if in_memory else edit_dataset(path, change)
    assert get_staleness(data) == {"reader": "dataset"}


def test_open_dataset_is_readable_after_chmod(path):
    workspace = Workspace.open(path)
    path.chmod(0o600)
    assert workspace.run_request(workspace.plan_request("level", {})).complete


def test_open_dataset_rejects_reads_after_edit(path):
    workspace = Workspace.open(path)
    workspace.run_request(workspace.plan_request("level", {}))
    edit_dataset(path, relabel_cells)
    with pytest.raises(InputError, match="has changed since it was opened"):
        workspace.data.get_obsm("X_umap")


def test_copy_does_not_take_store_of_existing_dataset(path):
    cp.level(path)
    assert get_staleness(shutil.copy(path, path.with_name("copy.h5ad"))) == {}


def test_orphaned_store_goes_only_to_dataset_with_same_content(path):
    cp.level(path)
    copy_path = shutil.copy(path, path.with_name("copy.h5ad"))
    simulate_dataset(40, seed=1).write_h5ad(other_path := path.with_name("other.h5ad"))
    path.unlink()
    assert (get_staleness(other_path), get_staleness(copy_path)) == ({}, {"level": None})


@pytest.fixture
def replaced_base_path(path):
    """Return a dataset in which "twice" depends on a "level" layer that has been replaced."""
    cp.level(path, level=1)
    cp.twice(path, column="cp_level_value")
    cp.level(path, level=5)
    return path


def test_replaced_layer_is_retained(replaced_base_path):
    assert cp.get_layer(replaced_base_path, "level~1").obs["cp_level~1_value"].eq(1).all()


def test_dependant_still_reads_replaced_base(replaced_base_path):
    workspace = Workspace.open(replaced_base_path)
    entry = workspace.repository.get_entry("twice")
    assert entry.dependencies.keys() == {"level~1"}
    assert workspace.get_dataset(entry).get_column("cp_level_value").eq(1).all()


def test_rerun_of_replaced_layer_restores_its_name(replaced_base_path):
    assert cp.rerun(replaced_base_path, "level~1").name == "level"
    assert get_staleness(replaced_base_path) == {"twice": None, "level": None, "level~2": None}


def test_dependant_is_stale_after_base_is_deleted(replaced_base_path):
    repository = Workspace.open(replaced_base_path).repository
    for name in ("level~1", "level"):
        repository.delete_layer(name)
        assert get_staleness(replaced_base_path)["twice"] == "refit"


def test_overwrite_retains_only_layers_with_dependants(path):
    for level in (1, 2):
        cp.level(path, name="mine", level=level, overwrite=True)
    cp.twice(path, column="cp_mine_value")
    cp.level(path, name="mine", level=3, overwrite=True)
    levels = {entry.name: entry.parameters["level"] for entry in cp.layers(path)}
    assert levels == {"mine~1": 2, "twice": None, "mine": 3}


@pytest.mark.parametrize("column", ["cp_base_value", "cp_middle"])
def test_layer_cannot_replace_its_dependency(path, column):
    cp.level(path, name="base")
    cp.twice(path, name="middle", column="cp_base_value")
    with pytest.raises(InputError, match="builds on the layer 'base'"):
        cp.twice(path, name="base", column=column, overwrite=True)


def test_rerun_maps_selected_rows_to_same_cells(path):
    selected_cells = cp.twice(path, cells=[0, 1, 2]).column("").loc[lambda values: values > 0].index
    edit_dataset(path, lambda adata: adata[:0:-1])
    assert set(cp.rerun(path, "twice").column("").loc[lambda values: values > 0].index) == set(selected_cells[1:])


def test_rerun_uses_snapshot_of_deleted_input_file(path):
    (sets_path := path.with_name("sets.gmt")).write_text("first\t\t" + "\t".join(f"Gene{n}" for n in range(10)))
    cp.scores(path, gene_sets=sets_path)
    sets_path.unlink()
    edit_dataset(path, lambda adata: adata[:0:-1])
    assert list(cp.rerun(path, "ucell").columns) == list(cp.get_layer(path, "ucell~1").columns)


def test_rerun_uses_snapshot_of_input_table(path):
    cp.curate(path, labels=pd.DataFrame({"mine": ["Z"]}, ["cell0_3"]), column="mine")
    edit_dataset(path, lambda adata: adata[:0:-1])
    assert cp.rerun(path, "curate").column("").loc[lambda labels: labels == "Z"].index.tolist() == ["cell0_3"]


def test_figure_of_stale_layer_is_labelled(knockout_path):
    def get_stale_labels():
        figure = cp.pl.figure(knockout_path, figure_name, layer="ko")
        return [text.get_text() for text in figure.texts if text.get_gid() == "stale"]

    figure_name = next(iter(cp.get_layer(knockout_path, "ko").figures))
    assert get_stale_labels() == []
    cp.annotate(knockout_path, hybrid_low=0.3)
    assert get_stale_labels()[0].startswith("Out of date")


def test_replaced_layer_can_be_a_baseline(knockout_path):
    cp.annotate(knockout_path, hybrid_low=0.3)
    assert cp.perturb(knockout_path, genes=["Gene1"], baseline="annotate~1", random_sets=0).stale is None
