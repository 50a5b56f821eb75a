"""Concurrent first imports of a package and its submodule, as in a worker's warm-up and its first job."""

import subprocess
import sys

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from threading import Event

from cellplasticity_server.import_order import import_parents_first

import_parents_first()
package_started = Event()
with ThreadPoolExecutor(1) as pool:
    package = pool.submit(import_module, "slow_package")
    package_started.wait()
    print(import_module("slow_package.submodule").value, package.result().submodule.value)
"""
PACKAGE = """
import time

import __main__

__main__.package_started.set()
time.sleep(0.3)
value = 7
from slow_package.submodule import value
"""


def test_submodule_import_waits_for_its_package(tmp_path):
    (directory := tmp_path / "slow_package").mkdir()
    (directory / "__init__.py").write_text(PACKAGE)
    (directory / "submodule.py").write_text("from slow_package import value")
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True, timeout=60) == "7 7\n"
