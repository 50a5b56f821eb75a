"""An installation without the torch extra."""

import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from dynamics import time_courses

import cellplasticity as cp
from cellplasticity.analyses.dynamics.guide import suggest_parameters
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.numerics import torch_runtime
from cellplasticity_plugin.cli import main

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
INSTALL_HINT = r"needs PyTorch, which is not installed\. .*pip install 'cellplasticity\[torch\]'"
# Hides the package and its metadata from a new interpreter.
HIDE_TORCH_SCRIPT = """
import sys
from importlib.machinery import PathFinder

class FinderWithoutTorch(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "torch" else super().find_spec(name, path, target)

    @staticmethod
    def find_distributions(*arguments, **options):
        return (package for package in PathFinder.find_distributions(*arguments, **options) if package.name != "torch")

sys.meta_path[sys.meta_path.index(PathFinder)] = FinderWithoutTorch
import cellplasticity as cp
"""


def run_without_torch(script, *arguments):
    command = [sys.executable, "-c", HIDE_TORCH_SCRIPT + script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def missing_torch(monkeypatch):
    """Make `require_torch` fail in this process, in which torch may already be imported."""
    monkeypatch.setattr(torch_runtime, "find_spec", lambda name: None)


@pytest.fixture(scope="module")
def fitted_adata():
    adata = time_courses.simulate_gaussian(40, days=(0, 1))
    cp.dynamics(adata, use_rep="state", n_steps=20)
    return adata


def test_format_1_model_scores_without_torch():
    script = (
        "import anndata\n"
        "adata = anndata.read_h5ad(sys.argv[1])\n"
        "print(cp.annotate(adata, reference=sys.argv[2], name='query').info['classifier'])"
    )
    directory = RELEASED_DIRECTORY / "format1"
    process = run_without_torch(script, directory / "cells.h5ad", directory / "default.model")
    assert process.stdout.strip() == "network", process.stderr


def test_loading_tosica_model_names_the_extra():
    process = run_without_torch("cp.load_model(sys.argv[1])", RELEASED_DIRECTORY / "format2" / "tosica.model")
    assert process.stderr.splitlines()[-1].startswith("cellplasticity.errors.InputError: TOSICA needs PyTorch")


def test_dynamics_is_rejected_during_planning(missing_torch):
    with pytest.raises(cp.InputError, match=f"dynamics {INSTALL_HINT}"):
        cp.Workspace.from_anndata(time_courses.simulate_gaussian(40)).plan_request("dynamics", {})


def test_command_line_names_the_extra(missing_torch, tmp_path):
    time_courses.simulate_gaussian(40).write_h5ad(path := tmp_path / "cells.h5ad")
    result = CliRunner().invoke(main, ["dynamics", str(path)], catch_exceptions=False)
    assert result.exit_code != 0
    assert "pip install 'cellplasticity[torch]'" in " ".join(result.output.split())


def test_panel_question_names_the_extra(missing_torch):
    with pytest.raises(cp.InputError, match=INSTALL_HINT):
        suggest_parameters(Dataset.from_anndata(time_courses.simulate_gaussian(40)), None)


def test_derived_dynamics_column_names_the_extra(fitted_adata, missing_torch):
    with pytest.raises(cp.InputError, match=INSTALL_HINT):
        cp.get_column(fitted_adata, "dynamics", "density", "0.5")


def test_stored_dynamics_layer_is_readable_without_torch(fitted_adata, tmp_path):
    fitted_adata.copy().write_h5ad(path := tmp_path / "cells.h5ad")
    script = (
        "import anndata\n"
        "layer = cp.get_layer(anndata.read_h5ad(sys.argv[1]), 'dynamics')\n"
        "print(len(cp.pl.figure(layer, 'drift').axes) > 0)"
    )
    process = run_without_torch(script, path)
    assert process.stdout.strip() == "True", process.stderr


def test_tosica_is_rejected_during_planning(missing_torch):
    workspace = cp.Workspace.from_anndata(time_courses.simulate_gaussian(40))
    with pytest.raises(cp.InputError, match=f"TOSICA {INSTALL_HINT}"):
        workspace.plan_request("annotate", {"classifier": "tosica"})
