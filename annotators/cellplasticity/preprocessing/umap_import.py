"""Import of umap without compiling the kernels that it will not run.

umap and pynndescent declare signatures for most of their kernels, so numba compiles those on import. That takes a
minute after an installation, and seconds afterwards.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numba

from cellplasticity.numerics.jit import Kernel

_PACKAGES = ("umap", "pynndescent")
_lock = Lock()
_private_modules: dict[str, ModuleType] = {}


@contextmanager
def import_umap() -> Iterator[ModuleType]:
    """Yield a private copy of umap that compiles each kernel on first use. Other importers get the unmodified one.

    The copy is in `sys.modules` during the block, because numba imports a cached kernel's module by name.
    """
    with _lock:
        public_modules = _replace_modules(_private_modules)
        try:
            with patch.object(numba, "njit", _decorate_lazily):
                import umap
            yield umap
        finally:
            _private_modules.update(_replace_modules(public_modules))


def _replace_modules(modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Put `modules` in `sys.modules`, and return the modules of `_PACKAGES` that were there."""
    removed_modules = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in _PACKAGES}
    sys.modules.update(modules)
    return removed_modules


def _decorate_lazily(signatures: Any = None, **options: Any) -> Any:
    """Replace `numba.njit`, whose first argument is the signatures or, without parentheses, the function."""
    if inspect.isfunction(signatures):
        return Kernel(signatures, **options)
    if signatures is not None:
        # It would otherwise inherit `fastmath` from the kernel for which it is compiled.
        options.setdefault("fastmath", False)

    def decorate(function: Callable[..., Any]) -> Kernel:
        # `parallel` doubles the compile time and saves milliseconds, but with `fastmath` it also affects the rounding.
        if options.get("parallel") and not options.get("fastmath"):
            # numba's cache ignores the options, so the serial kernel needs a name of its own.
            function.__qualname__ += "_serial"
            return Kernel(function, signatures, **options | {"parallel": False})
        return Kernel(function, signatures, **options)

    return decorate
