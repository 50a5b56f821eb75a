import io
import os
import subprocess
import sys
import warnings
from types import SimpleNamespace

import anndata as ad
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import require_shared_file, simulate_dataset

import cellplasticity as cp
from cellplasticity.engine.registry import load_annotators
from cellplasticity.errors import InputError, PlasticityWarning
from cellplasticity.messages import Message, ParameterRef
from cellplasticity_plugin.cli import COMMANDS, main, schema


def run_cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


@pytest.fixture
def path(tmp_path):
    simulate_dataset().write_h5ad(tmp_path / "my data.h5ad")
    return tmp_path / "my data.h5ad"


def test_help_does_not_import_heavy_modules():
    script = (
        "import sys, cellplasticity_plugin.cli as c; c.main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    output_tokens = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {*COMMANDS, *load_annotators()} <= set(output_tokens)
    assert not {"torch", "scanpy", "anndata", "pandas", "numpy", "flask"} & set(output_tokens)


@pytest.mark.parametrize("name", [*COMMANDS, *load_annotators()])
def test_every_command_has_help(name):
    assert f"Usage: cellplasticity {name}" in run_cli(name, "--help").stdout


@pytest.fixture(scope="module")
def annotate_run(tmp_path_factory):
    """Run `annotate -o` twice. Return the paths, the dataset's original bytes, and the same annotation from Python."""
    path = tmp_path_factory.mktemp("cli") / "my data.h5ad"
    simulate_dataset().write_h5ad(path)
    original_bytes, output = path.read_bytes(), path.with_name("out.h5ad")
    options = ("-o", output, "--condition-key", "condition", "--pairs", "B:A", "--pairs", "A:C")
    for _ in range(2):
        result = run_cli("annotate", path, *options)
        assert result.exit_code == 0 and "p_adjusted" in result.stdout
    adata = ad.read_h5ad(path)
    layer = cp.annotate(adata, condition_key="condition", pairs=[("B", "A"), ("A", "C")])
    return SimpleNamespace(path=path, output=output, original_bytes=original_bytes, adata=adata, layer=layer)


def test_annotated_copy_matches_python_api(annotate_run):
    copy = ad.read_h5ad(annotate_run.output)
    pd.testing.assert_frame_equal(copy.obs, annotate_run.adata.obs)
    assert (copy.X != annotate_run.adata.X).nnz == 0


def test_annotate_does_not_modify_dataset(annotate_run):
    assert annotate_run.path.read_bytes() == annotate_run.original_bytes


def test_subset_of_annotated_copy_supports_knockout(annotate_run):
    subset = ad.read_h5ad(annotate_run.output)[::2].copy()
    assert cp.perturb(subset, genes=["Gene0"], name="ko", random_sets=0).dependencies.keys() == {"annotate"}


def test_layers_command_prints_table_as_csv(annotate_run):
    printed_table = pd.read_csv(io.StringIO(run_cli("layers", annotate_run.path, "annotate", "--table", "phc").stdout))
    pd.testing.assert_frame_equal(printed_table, annotate_run.layer.tables["phc"])


def test_edited_copy_is_not_overwritten_by_default(path):
    run_cli("annotate", path, "-o", output := path.with_name("out.h5ad"))
    copy = ad.read_h5ad(output)
    copy.obs["cell_type"] = copy.obs["cp_runner_up"]
    copy.write_h5ad(output)
    before = output.read_bytes()
    assert run_cli("annotate", path, "-o", output).exit_code == 2 and output.read_bytes() == before


def test_annotated_copy_is_readable_while_open_in_backed_mode(path):
    run_cli("annotate", path, "-o", copy := path.with_name("copy.h5ad"))
    backed = ad.read_h5ad(copy, backed="r")
    pd.testing.assert_frame_equal(cp.get_layer(copy).tables["phc"], cp.get_layer(path).tables["phc"])
    assert run_cli("report", copy).exit_code == 0 and "copy.h5ad" in copy.with_suffix(".report.html").read_text()
    assert not copy.with_suffix(".cellplasticity").exists()
    backed.file.close()


def test_reannotated_copy_drops_previous_columns(path):
    run_cli("annotate", path, "-o", first := path.with_name("first.h5ad"))
    run_cli("annotate", first, "--label-key", "donor", "-o", second := path.with_name("second.h5ad"))
    assert list(ad.read_h5ad(second).obs.filter(like="cp_prob_")) == ["cp_prob_d1", "cp_prob_d2"]


@pytest.mark.parametrize("name", ["pbmc68k_reduced_scaled", "pbmc_small_seuratdisk"])
@pytest.mark.filterwarnings("ignore")
def test_legacy_file_is_copied_without_loss(name, tmp_path):
    (path := tmp_path / "old.h5ad").write_bytes(require_shared_file(f"data/odd/{name}.h5ad").read_bytes())
    assert run_cli("annotate", path, "-o", tmp_path / "out.h5ad").exit_code == 0
    original, copy = ad.read_h5ad(path), ad.read_h5ad(tmp_path / "out.h5ad")
    assert copy.raw.shape == original.raw.shape and (copy.X == original.X).all()
    if "seuratdisk" in name:
        # anndata reads its factors as their codes.
        assert set(copy.obs.pop("orig.ident")) == {"SeuratProject"} and set(original.obs.pop("orig.ident")) == {0}
        assert set(copy.obs.pop("letter.idents")) == {"A", "B"} and set(original.obs.pop("letter.idents")) == {0, 1}
    assert copy.obs[list(original.obs)].astype(str).equals(original.obs.astype(str)) and "cp_pred" in copy.obs


def test_fitted_model_is_accepted_as_reference(path):
    assert "accuracy" in run_cli("fit", path, "-o", model := path.with_name("m.model")).stdout
    assert run_cli("annotate", path, "--reference", model, "--name", "ref").exit_code == 0


def test_layers_command_hides_layer(path):
    run_cli("annotate", path, "--name", "ref", "--n-folds", 2)
    assert run_cli("layers", path, "ref", "--hide").exit_code == 0
    assert run_cli("layers", path).stdout.split()[-2:] == ["current", "no"]


def test_layers_command_deletes_layer(path):
    run_cli("annotate", path, "--name", "ref", "--n-folds", 2)
    run_cli("layers", path, "ref", "--delete")
    assert cp.layers(path) == []


def test_input_error_exits_with_one_line_before_writing(path):
    os.link(path, link := path.with_name("link.h5ad"))
    simulate_dataset(seed=1).write_h5ad(other := path.with_name("other.h5ad"))
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    arguments_by_error = {
        "no obs column 'type'": ("annotate", path, "--label-key", "type"),
        "no such file": ("annotate", path.with_name("absent.h5ad")),
        "dataset itself": ("annotate", path, "-o", link, "--overwrite"),
        "'other.h5ad' exists": ("annotate", path, "-o", other),
        "does not exist": ("annotate", path, "-o", path.parent / "absent" / "out.h5ad"),
        "is not a model": ("fit", path, "-o", path),
        "cannot be 'many'": ("annotate", path, "--n-folds", "many"),
        "no layer 'ko'": ("layers", path, "ko"),
    }
    for expected_error, arguments in arguments_by_error.items():
        result = run_cli(*arguments)
        assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
        assert expected_error in result.stderr
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_error_spells_parameter_as_option(monkeypatch):
    def raise_input_error():
        raise InputError(t"Column 'sample_key' is constant. Set {ParameterRef('sample_key', 'none')}.")

    monkeypatch.setattr(schema, "build_manifest_schema", raise_input_error)
    assert run_cli("schema").stderr == "Error: Column 'sample_key' is constant. Set --sample-key none.\n"


@pytest.mark.filterwarnings("always::cellplasticity.PlasticityWarning")
def test_warning_spells_parameter_as_option(monkeypatch):
    warning = PlasticityWarning(Message(t"Raise {ParameterRef('n_folds')}."))
    monkeypatch.setattr(schema, "build_manifest_schema", lambda: warnings.warn(warning, stacklevel=1))
    assert run_cli("schema").stderr == "Warning: Raise --n-folds.\n"
