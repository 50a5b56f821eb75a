"""Packaging and installation. The tests marked `install` run with `make test-install`."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from configparser import ConfigParser
from pathlib import Path

import pytest
from browser_support import (
    API_PATH,
    VIEWER_READY_MESSAGE,
    find_free_port,
    launch_chromium,
    open_viewer,
    run_server,
    run_viewer,
    wait_until,
)
from helpers import simulate_dataset

import cellplasticity as cp

ROOT = Path(__file__).parents[2]
SOURCE_ROOTS = ("annotators", "server", "plugin")


def run_pip(python, *arguments):
    command = [sys.executable, "-m", "pip", "--python", python, "--quiet", *arguments]
    subprocess.run([str(part) for part in command], check=True)


def list_source_files():
    files = (path for root in SOURCE_ROOTS for path in (ROOT / root).glob("cellplasticity*/**/*") if path.is_file())
    return {
        Path(*path.relative_to(ROOT).parts[1:])
        for path in files
        if "__pycache__" not in path.parts and "egg-info" not in str(path)
    }


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the sources, because a build writes into the source tree."""
    directory = tmp_path_factory.mktemp("checkout")
    for root in SOURCE_ROOTS:
        shutil.copytree(ROOT / root, directory / root, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    return directory


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", directory, checkout)
    return next(directory.glob("*.whl"))


def test_wheel_contains_every_source_file(wheel):
    wheel_files = {Path(name) for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert wheel_files == list_source_files()


def test_wheel_does_not_shadow_cellxgene_server_package(wheel):
    packages = {Path(name).parts[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert packages == {"cellplasticity", "cellplasticity_server", "cellplasticity_plugin"}


def test_library_wheel_is_subset_of_full_wheel(checkout, wheel, tmp_path):
    run_pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout / "annotators")
    library_wheel, full_wheel = zipfile.ZipFile(next(tmp_path.glob("*.whl"))), zipfile.ZipFile(wheel)
    sources = [
        {name for name in archive.namelist() if name.startswith("cellplasticity/")}
        for archive in (library_wheel, full_wheel)
    ]
    assert sources[0] == sources[1] == {name for name in library_wheel.namelist() if ".dist-info" not in name}
    entry_points, metadata = (f"cellplasticity-0.1.0.dist-info/{name}" for name in ("entry_points.txt", "METADATA"))
    assert library_wheel.read(entry_points).strip() in full_wheel.read(entry_points)
    assert b"flask" not in library_wheel.read(metadata)
    assert b"flask" in full_wheel.read(metadata)


def test_torch_is_required_only_by_its_extra(wheel):
    metadata = zipfile.ZipFile(wheel).read("cellplasticity-0.1.0.dist-info/METADATA").decode()
    assert re.findall(r"Requires-Dist: torch[^;\n]*(.*)", metadata) == ['; extra == "torch"']


def test_minimum_versions_match_constraints():
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    required = [*config["options"]["install_requires"].split(), config["options.extras_require"]["torch"].strip()]
    minimum_versions = {re.sub(r"(\[.*\])?>=", "==", line) for line in required if not line.startswith("pip>")}
    assert len(minimum_versions) > 30
    assert minimum_versions - set((ROOT / "constraints.txt").read_text().splitlines()) == set()


@pytest.mark.browser
def test_third_party_annotator_appears_in_every_interface(tmp_path):
    source = shutil.copytree(Path(__file__).with_name("outside_package"), tmp_path / "source")
    run_pip(sys.executable, "install", "--no-deps", "--target", tmp_path / "site", source)
    adata = simulate_dataset()
    del adata.obs["cell_type"]
    adata.write_h5ad(path := tmp_path / "d.h5ad")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    script = f"import cellplasticity as cp; print(cp.detected({str(path)!r}, minimum=3).column('').sum())"
    for command, expected in (
        (["-m", "cellplasticity_plugin.cli", "detected", path, "--minimum", "2"], "The layer 'detected'"),
        (["-c", script], str((adata.X >= 3).sum())),
    ):
        assert expected in subprocess.check_output([sys.executable, *command], env=environment, text=True)
    with run_viewer(path, "--disable-annotations", env=environment) as server, launch_chromium() as browser:
        assert "/detected" in "".join(server.call_api("openapi.json")["paths"])
        page = open_viewer(browser, server.url)
        page.get_by_role("tab", name="Analyse").click()
        page.get_by_role("button", name="Count the genes detected").click()
        page.get_by_label("minimum").fill("5")
        page.get_by_label("minimum").press("Enter")
        wait_until(lambda: server.call_api("layers/detected")["parameters"]["minimum"] == 5)
        assert "cp_detected" in server.list_obs_columns()


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_clean_installation_runs_demo(source, wheel, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    requirement = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    try:
        # No constraints: this resolves the versions that a new user gets. The first launch installs cellxgene.
        run_pip(tmp_path / "env/bin/python", "install", "--no-compile", requirement)
        with run_server(
            [tmp_path / "env/bin/cellplasticity", "demo", "--port", (port := find_free_port())], VIEWER_READY_MESSAGE
        ) as demo:
            demo = demo.with_path(f"http://127.0.0.1:{port}/")
            assert "cp_pred" in demo.list_obs_columns() and len(demo.call_api("phc")) == 45
            assert demo.send_request(f"{API_PATH}static/panel.js").ok
    finally:
        shutil.rmtree(tmp_path / "env")


@pytest.mark.install
def test_library_only_installation_reuses_layers_of_full_installation(checkout, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    simulate_dataset().write_h5ad(path := tmp_path / "d.h5ad")
    cp.annotate(path)
    try:
        run_pip(tmp_path / "env/bin/python", "install", "--no-compile", checkout / "annotators")
        script = f"import cellplasticity as cp; cp.perturb({str(path)!r}, genes='Gene1', name='ko')"
        subprocess.run([tmp_path / "env/bin/python", "-c", script], check=True, cwd=tmp_path)
    finally:
        shutil.rmtree(tmp_path / "env")
    assert cp.get_layer(path, "ko").dependencies == {"annotate": cp.get_layer(path).id}
