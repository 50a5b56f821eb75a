"""Libraries that are slow to import, as proxies that import them on first attribute access.

Modules that the viewer loads at startup take these names from here. Python 3.15's `lazy import` does the same.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

# Never deferred: SciPy's other packages import its submodules first, so two threads that import them can deadlock.
import scipy.linalg  # noqa: F401

__all__ = ["LazyModule", "anndata", "csgraph", "numba", "numcodecs", "requests", "special", "urllib3"]


class LazyModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # `inspect` and the import system probe modules for attributes such as `__path__`.
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(self.__name__), name)


if TYPE_CHECKING:
    import anndata
    import numba
    import numcodecs
    import requests
    import urllib3
    from scipy import special
    from scipy.sparse import csgraph
else:
    anndata, numba, numcodecs = map(LazyModule, ("anndata", "numba", "numcodecs"))
    requests, urllib3 = map(LazyModule, ("requests", "urllib3"))
    csgraph, special = map(LazyModule, ("scipy.sparse.csgraph", "scipy.special"))
