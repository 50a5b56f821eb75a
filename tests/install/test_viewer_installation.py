"""Installation of cellxgene in an environment that lacks it."""

import runpy
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cellplasticity.errors import InputError
from cellplasticity_plugin import stock_packages
from cellplasticity_plugin.cli import main
from cellplasticity_plugin.portal import app
from cellplasticity_plugin.viewer import cellxgene_adapter


@pytest.fixture(autouse=True)
def environment_without_cellxgene(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(stock_packages, "_is_in_environment", lambda: False)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def pip_calls(monkeypatch):
    """Replace pip with a fake that creates the --target directory. Return the options of its calls."""
    calls = []

    def run_fake_pip(*options):
        calls.append(options)
        if options:
            options[-1].mkdir()

    monkeypatch.setattr(stock_packages, "_run_pip", run_fake_pip)
    return calls


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_importing_viewer_does_not_run_pip(pip_calls):
    with pytest.raises(InputError, match="cellplasticity install-viewer"):
        runpy.run_path(cellxgene_adapter.__file__)
    assert pip_calls == []


def test_install_viewer_installs_packages_without_dependencies():
    assert run_cli("install-viewer").exit_code == 0
    stock_packages.add_to_import_path()
    installed_names = {path.name for path in Path(sys.path[0]).iterdir()}
    assert {"server", "cellxgene_gateway"} < installed_names
    assert "numpy" not in installed_names


def test_shared_installation_targets_environment(pip_calls):
    assert sys.prefix in run_cli("install-viewer", "--shared").stdout
    assert pip_calls == [()]


def test_failed_installation_can_be_retried(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    for _ in range(2):
        result = run_cli("install-viewer")
        assert result.exit_code == 2 and "could not be installed" in result.stderr


@pytest.mark.parametrize("arguments", [["launch", "--help"], ["demo", "--help"], ["gateway", "."], ["install-viewer"]])
def test_command_installs_cellxgene_once(arguments, pip_calls, monkeypatch):
    monkeypatch.setattr(app, "serve_portal", lambda settings, announce: None)
    assert [run_cli(*arguments).exit_code for _ in range(2)] == [0, 0]
    assert len(pip_calls) == 1


@pytest.mark.parametrize("arguments", [["--help"], ["annotate", "--help"], ["schema"]])
def test_other_commands_do_not_install_cellxgene(arguments, pip_calls):
    assert run_cli(*arguments).exit_code == 0
    assert pip_calls == []
