"""Thread-safe imports for the servers and their workers, whose threads import slow libraries on first use."""

import sys
from functools import cache
from importlib import _bootstrap
from typing import Any


@cache
def import_parents_first() -> None:
    """Make each import in this process wait for its parent package before it locks its own module, as Python 3.15 does.

    In Python 3.14, a thread that imports `anndata.io` deadlocks with one that imports `anndata`, and either one fails.
    """
    if sys.version_info >= (3, 15):
        return
    find_and_load = vars(_bootstrap)["_find_and_load"]

    def load_after_parent(name: str, *arguments: Any) -> Any:
        if parent := name.rpartition(".")[0]:
            __import__(parent)
        return find_and_load(name, *arguments)

    vars(_bootstrap)["_find_and_load"] = load_after_parent
