"""Reuse, dependencies, names and ownership of layers."""

import os
import pickle
import shutil
from dataclasses import replace

import anndata as ad
import numpy as np
import pytest
import toy_annotators
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.contract import LayerDependency, Result, make_caution, make_detail
from cellplasticity.contract.hooks import Dependencies
from cellplasticity.engine.registry import load_annotators
from cellplasticity.engine.workspace import Workspace
from cellplasticity.errors import ForbiddenError, InputError, NameInUseError
from cellplasticity.messages import ParameterRef


@pytest.fixture
def path(tmp_path, monkeypatch):
    toy_annotators.install_toy_annotators(monkeypatch)
    simulate_dataset(40).write_h5ad(tmp_path / "d.h5ad")
    return tmp_path / "d.h5ad"


def get_layer_states(path):
    return {entry.name: (entry.stale, entry.shown) for entry in cp.layers(path)}


def test_layer_is_reused_for_same_content(path):
    cp.level(path)
    os.utime(path)
    shutil.copytree(path.parent, copy_directory := path.parent.with_name(path.parent.name + "-copy"))
    for dataset_path in (path, copy_directory / path.name):
        assert cp.level(dataset_path, level=1).obs["cp_level_value"].eq(1).all()
    assert toy_annotators.RUN_LOG == ["level"]


def test_layer_is_recomputed_for_other_parameters(path):
    cp.level(path)
    assert cp.level(path, level=2).obs["cp_level_value"].eq(2).all()


def test_dataset_file_is_not_modified(path):
    original_bytes = path.read_bytes()
    for level in (1, 2):
        cp.level(path, level=level)
    assert path.read_bytes() == original_bytes


def test_dependencies_are_computed_first(path):
    assert cp.twice(path).obs["cp_twice"].eq(2).all()
    assert toy_annotators.RUN_LOG == ["level", "twice"]


def test_dependant_is_stale_from_refit_until_recomputed(path):
    cp.twice(path)
    cp.level(path, level=5)
    assert get_layer_states(path) == {"level": (None, True), "level~1": (None, False), "twice": ("refit", True)}
    assert cp.twice(path).obs["cp_twice"].eq(10).all()
    assert get_layer_states(path)["twice"] == (None, True)


def test_dependency_with_other_parameters_gets_hidden_auxiliary_layer(path):
    cp.level(path, level=5)
    assert cp.twice(path, level=3).obs["cp_twice"].eq(6).all()
    assert cp.get_layer(path, "level").obs["cp_level_value"].eq(5).all()
    assert [shown for name, (_, shown) in get_layer_states(path).items() if name.startswith("level_")] == [False]


def test_column_of_another_layer_creates_dependency(path):
    assert cp.twice(path, column="cp_level_value").dependencies.keys() == {"level"}


def test_layer_of_changed_dataset_retains_only_tables(path):
    cp.level(path, name="mine", level=4)
    simulate_dataset(40, seed=1).write_h5ad(path)
    layer = cp.get_layer(path, "mine")
    assert layer.obs.empty and layer.tables["levels"]["level"].tolist() == [4]


def test_layer_of_changed_dataset_cannot_be_shown(path):
    cp.level(path, name="mine", level=4)
    simulate_dataset(40, seed=1).write_h5ad(path)
    assert get_layer_states(path) == {"mine": ("dataset", False)}
    with pytest.raises(InputError, match="before the dataset changed"):
        Workspace.open(path).repository.set_visibility("mine", True)


@pytest.mark.parametrize("in_memory", [False, True])
def test_replacing_named_layer_requires_overwrite(path, in_memory):
    data = ad.read_h5ad(path) if in_memory else path
    cp.level(data, name="mine", level=4)
    cp.level(data, name="mine", level=4)
    for name in ("mine", "MINE"):
        with pytest.raises(NameInUseError):
            cp.level(data, name=name, level=5)
    assert cp.get_layer(data, "mine").obs["cp_mine_value"].eq(4).all()
    assert cp.level(data, name="mine", level=5, overwrite=True).obs["cp_mine_value"].eq(5).all()


@pytest.mark.parametrize("name", ["", "../up", "a b", ".hidden", "x" * 65, "perturb", "Annotate", "level_value"])
def test_invalid_layer_name_is_rejected(path, name):
    cp.level(path)
    with pytest.raises(InputError, match="name"):
        cp.level(path, name=name)


@pytest.fixture
def shared_workspace(path):
    """Return a workspace in which curator-a owns the layer "level"."""
    workspace = Workspace.open(path)
    workspace.run_request(workspace.plan_request("level", {}, user="curator-a"))
    return workspace


@pytest.mark.parametrize(("overwrite", "error_type"), [(False, NameInUseError), (True, ForbiddenError)])
def test_other_user_cannot_replace_layer(shared_workspace, overwrite, error_type):
    with pytest.raises(error_type, match="belongs to curator-a"):
        shared_workspace.plan_request("level", {"level": 2, "overwrite": overwrite}, user="curator-b")


def test_administrator_can_replace_layer(shared_workspace):
    request = shared_workspace.plan_request("level", {"level": 2, "overwrite": True}, user="curator-b", admin=True)
    assert shared_workspace.run_request(request).owner == "curator-b"


def test_visibility_is_per_user(shared_workspace):
    repository = shared_workspace.repository
    repository.set_visibility("level", False, user="curator-b")
    assert [repository.list_layers(user)[0].shown for user in ("curator-a", "curator-b")] == [True, False]


def test_unpickled_workspace_shares_store(shared_workspace):
    workspace = pickle.loads(pickle.dumps(shared_workspace))
    workspace.run_request(workspace.plan_request("twice", {}))
    assert shared_workspace.repository.get_entries().keys() == {"level", "twice"}


def test_existing_obs_column_is_not_overwritten(path):
    adata = ad.read_h5ad(path)
    adata.obs["cp_level_value"] = "original"
    for _ in range(2):
        layer = cp.level(adata)
    assert adata.obs["cp_level_value"].eq("original").all()
    assert layer.column("value").name == "cp_level_value_2" and "left alone" in layer.notes[0]
    assert [name for name in adata.obs if name.startswith("cp_level_value")] == ["cp_level_value", "cp_level_value_2"]


def test_anndata_layer_is_reused_until_values_change(path):
    adata = ad.read_h5ad(path)
    cp.level(adata, level=3)
    adata.write_h5ad(path)
    adata = ad.read_h5ad(path)[:, ::-1].copy()
    assert cp.twice(adata).obs["cp_twice"].eq(6).all()
    assert toy_annotators.RUN_LOG == ["level", "twice"]
    adata.X = np.log1p(adata.X)
    with pytest.warns(cp.PlasticityWarning, match="no longer matches"):
        assert cp.twice(adata).obs["cp_twice"].eq(6).all()
    assert toy_annotators.RUN_LOG[2:] == ["level", "twice"]


def test_read_only_store_is_read_but_not_written(path):
    cp.level(path, name="before")
    store_directory = path.with_suffix(".cellplasticity")
    original_files = sorted(store_directory.iterdir())
    store_directory.chmod(0o555)
    try:
        cp.level(path, name="after")
        assert get_layer_states(path).keys() == {"before", "after"}
        assert sorted(store_directory.iterdir()) == original_files
    finally:
        store_directory.chmod(0o755)


@pytest.mark.parametrize(
    ("values", "message"),
    [({"levle": 1}, "no parameter 'levle'. Did you mean 'level'"), ({"level": "high"}, "level cannot be 'high'")],
)
def test_invalid_parameter_is_rejected_before_any_write(path, values, message):
    with pytest.raises(InputError, match=message):
        cp.level(path, **values)
    assert not path.with_suffix(".cellplasticity").exists()


def test_new_annotator_version_recomputes_layer(path, monkeypatch):
    cp.level(path)
    monkeypatch.setitem(load_annotators(), "level", replace(toy_annotators.TOY_ANNOTATORS["level"], version=2))
    assert cp.level(path).provenance["annotator_version"] == 2
    assert toy_annotators.RUN_LOG == ["level", "level"]


def test_changed_added_column_recomputes_layer(path):
    original = Workspace.open(path)
    for value in (1.0, 1.0, 4.0):
        workspace = original.with_data(original.data.with_columns({"edited": np.full(40, value)}))
        layer = workspace.run_request(workspace.plan_request("twice", {"column": "edited"}))
        assert layer.column("").eq(2 * value).all()
    assert toy_annotators.RUN_LOG == ["twice", "twice"]


def test_changed_column_dependency_recomputes_layer(path):
    for value in (1, 4):
        cp.level(path, level=value)
        assert cp.twice(path, column="cp_level_value").column("").eq(2 * value).all()


def test_cyclic_dependencies_are_rejected(path, monkeypatch):
    hook = Dependencies(lambda parameters: {"base": LayerDependency("twice")})
    monkeypatch.setitem(load_annotators(), "level", replace(toy_annotators.TOY_ANNOTATORS["level"], hooks=(hook,)))
    with pytest.raises(InputError, match="suggests a cycle"):
        cp.twice(path)
    assert toy_annotators.RUN_LOG == []


@pytest.fixture(params=["file", "anndata"])
def data_for_notes(request, path, monkeypatch):
    """Return a dataset, and make the annotator "level" return one note of each kind."""
    notes = [
        make_caution("few_cells", "It has few cells.", "b against a"),
        make_detail("ran", t"It ran with {ParameterRef('level', 1)}."),
        "A plain sentence.",
    ]
    annotator = replace(toy_annotators.TOY_ANNOTATORS["level"], run=lambda *arguments: Result(notes=notes))
    monkeypatch.setitem(load_annotators(), "level", annotator)
    return ad.read_h5ad(path) if request.param == "anndata" else path


def test_only_cautions_warn_at_calling_line(data_for_notes):
    with pytest.warns(cp.PlasticityWarning) as caught:
        cp.level(data_for_notes)
    assert [(warning.message.args[0].code, warning.filename) for warning in caught] == [("few_cells", __file__)]


@pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")
def test_note_attributes_survive_round_trip(data_for_notes):
    cp.level(data_for_notes)
    notes = pickle.loads(pickle.dumps(cp.get_layer(data_for_notes, "level").notes))
    assert notes == ["b against a: It has few cells.", "It ran with level=1.", "A plain sentence."]
    assert [(note.code, note.level, note.about) for note in notes] == [
        ("few_cells", "caution", "b against a"),
        ("ran", "detail", None),
        ("note", "detail", None),
    ]
    assert notes[1].parts == ("It ran with ", ParameterRef("level", 1), ".")
