"""Compiled kernels where neither the installation nor the home directory is writable."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cellplasticity
from cellplasticity.io.filesystem.temporary import get_private_temporary_directory

SCRIPT = """
import numba
from cellplasticity.numerics.thinning import hash_splitmix64
hash_splitmix64(1)
print(numba.config.CACHE_DIR)
"""


def test_kernels_are_cached_in_private_temporary_directory(tmp_path):
    package = tmp_path / "cellplasticity"
    shutil.copytree(Path(cellplasticity.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in place of a directory stops root too.
    for path in [tmp_path / "home", *(module.with_name("__pycache__") for module in package.rglob("__init__.py"))]:
        path.touch()
    environment = {"HOME": tmp_path / "home", "TMPDIR": tmp_path}
    process = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stderr
    directory = Path(os.fsdecode(process.stdout.strip())).parent
    assert (directory.parent, directory.stat().st_mode & 0o777) == (tmp_path, 0o700)


def test_temporary_directory_is_reused_only_while_private(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", os.fspath(tmp_path))
    directory = get_private_temporary_directory()
    assert get_private_temporary_directory() == directory
    directory.chmod(0o777)
    assert get_private_temporary_directory() != directory
