"""Manifests, the runs that they start, and their named resources."""

import json
from pathlib import Path

import pytest
import toy_annotators
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity import InputError
from cellplasticity.engine.manifest import Manifest, build_manifest_schema
from cellplasticity.engine.workspace import Workspace

MANIFESTS = Path(__file__).parents[2] / "manifests"
THREE_RUNS = "level:\n  - level: 3\n  - {name: other, level: 4}\ntwice:\n"


def write_unlabelled(path, seed=0):
    adata = simulate_dataset(40, seed=seed)
    del adata.obs["cell_type"]
    adata.write_h5ad(path)


@pytest.fixture
def path(tmp_path, monkeypatch):
    toy_annotators.install_toy_annotators(monkeypatch)
    write_unlabelled(tmp_path / "d.h5ad")
    return tmp_path / "d.h5ad"


def write_and_load_manifest(path, text, encoding="utf-8"):
    path.with_suffix(".cellplasticity.yaml").write_bytes(text.encode(encoding))
    return Manifest.from_dataset(path)


def test_published_schema_is_current():
    assert json.loads((MANIFESTS / "manifest.schema.json").read_text()) == build_manifest_schema(), (
        "run: cellplasticity schema > manifests/manifest.schema.json"
    )


@pytest.mark.parametrize("example", sorted(MANIFESTS.glob("*.yaml")), ids=lambda path: path.name)
def test_example_manifest_is_valid(example, tmp_path):
    (tmp_path / example.name).write_text(text := example.read_text())
    for file in (word for word in text.split() if word.endswith((".gmt", ".tsv", ".h5ad", ".model", ".csv"))):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    assert Manifest.from_file(tmp_path / example.name).runs


def test_manifest_run_continues_after_failure(path):
    write_and_load_manifest(path, THREE_RUNS)
    result = Workspace.open(path).run_manifest()
    assert result.layers == ["level", "other", "twice"]
    assert "No column of cell type labels" in result.failures["annotate"]


def test_second_manifest_run_reuses_layers(path):
    write_and_load_manifest(path, THREE_RUNS)
    first_result, second_result = (Workspace.open(path).run_manifest() for _ in range(2))
    assert second_result == first_result
    assert toy_annotators.RUN_LOG == ["level", "level", "twice"]


def test_manifest_run_replaces_layers_of_changed_dataset(path):
    write_and_load_manifest(path, THREE_RUNS)
    Workspace.open(path).run_manifest()
    write_unlabelled(path, seed=1)
    Workspace.open(path).run_manifest()
    states = [(entry.is_replaced, entry.stale) for entry in cp.layers(path)]
    assert states == [(True, "dataset")] * 3 + [(False, None)] * 3


def test_precedence_is_argument_then_dataset_manifest_then_directory_manifest(path):
    path.with_name("cellplasticity.yaml").write_text("level: {level: 2, matrix: X}")
    assert cp.level(path).parameters["level"] == 2
    write_and_load_manifest(path, "level: {level: 3}")
    assert cp.level(path).parameters == {"level": 3, "matrix": "X", "gene_key": None}
    assert cp.level(path, level=4).parameters["level"] == 4


def test_user_parameters_persist_until_manifest_changes(path):
    write_and_load_manifest(path, "level: {level: 2}")
    cp.level(path, level=9)
    Workspace.open(path).run_manifest()
    assert cp.get_layer(path, "level").parameters["level"] == 9
    write_and_load_manifest(path, "level: {level: 3}")
    Workspace.open(path).run_manifest()
    assert cp.get_layer(path, "level").parameters["level"] == 3


def test_manifest_does_not_replace_user_named_layer(path):
    cp.level(path, name="mine", level=9)
    write_and_load_manifest(path, "level: {name: mine, level: 2}")
    assert "already a layer" in Workspace.open(path).run_manifest().failures["mine"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_manifest_saved_on_windows_is_parsed(path, encoding):
    text = "Annotate:\r\n\tCondition-Key: “treated”\r\n\r\n\tcontrol: no \r\n"
    manifest = write_and_load_manifest(path, text, encoding)
    assert manifest.get_defaults("annotate") == {"condition_key": "treated", "control": "no"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("anotate:", "Did you mean 'annotate'"),
        ("annotate: {label: x}", "Did you mean 'label_key'"),
        ("annotate:\n  seed: 1\n  seed: 2", "line 3: 'seed' is given twice"),
        ("annotate: [", "line 1"),
        ("annotate:\n  label_key:cell_type", "lines of `name: value`"),
        ("resources: {gene_sets: {mine: absent.gmt}}", "no such file"),
        ("level: [{level: 1}, {level: 2}]", "its own name"),
    ],
)
def test_invalid_manifest_error_names_cause(path, text, cause):
    with pytest.raises(InputError, match=cause):
        write_and_load_manifest(path, text)


@pytest.fixture
def resources(path, monkeypatch):
    """Return a catalog with one resource, "listed". The working directory also has an unlisted file, "private"."""
    (path.parent / "sets.gmt").write_text("set\t\tGene1\n")
    (path.parent / "private").write_text("set\t\tGene2\n")
    monkeypatch.chdir(path.parent)
    write_and_load_manifest(path, "resources: {gene_sets: {listed: sets.gmt}}")
    return Workspace.open(path).resources


def test_remote_request_resolves_resource_name(path, resources):
    assert resources.resolve_resource("gene_sets", "listed", remote=True) == path.parent / "sets.gmt"


def test_remote_request_rejects_anything_but_resource_names(path, resources):
    for value in ("private", "./private", str(path.parent / "private"), "sets.gmt", {"set": ["Gene1"]}):
        with pytest.raises(InputError, match="'listed'"):
            resources.resolve_resource("gene_sets", value, remote=True)


def test_upload_resolves_by_stem(resources):
    resources.add_upload("gene_sets", "upload.gmt", "set\t\tGene3\n")
    assert "Gene3" in resources.resolve_resource("gene_sets", "upload", remote=True).read_text()


@pytest.mark.parametrize("name", ["../up.gmt", "listed", "upload.gmt"])
def test_upload_with_invalid_or_used_name_is_rejected(resources, name):
    resources.add_upload("gene_sets", "upload.gmt", "set\t\tGene3\n")
    with pytest.raises(InputError):
        resources.add_upload("gene_sets", name, "other")
