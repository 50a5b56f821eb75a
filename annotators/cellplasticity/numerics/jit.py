"""The decorator for numba kernels. It imports numba at a kernel's first call, and not at its definition."""

from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from typing import Any

from cellplasticity.lazy_modules import numba


class Kernel:
    """A proxy for a numba dispatcher, which Python code and other kernels can call."""

    def __init__(self, function: Callable[..., Any], signatures: Any = None, **options: Any) -> None:
        self.py_func, self._signatures, self._options = function, signatures, options
        update_wrapper(self, function)

    @cached_property
    def dispatcher(self) -> Any:
        return numba.jit(self._signatures, **self._options)(self.py_func)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.dispatcher(*arguments, **keywords)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    # numba reads these two, and `py_func`, to compile a call from another kernel.

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_

    @property
    def targetoptions(self) -> dict[str, Any]:
        return self.dispatcher.targetoptions


def compile_kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return a decorator that applies `numba.njit(cache=True, nogil=True, **options)` on first use."""
    return partial(Kernel, cache=True, nogil=True, **options)  # type: ignore[return-value]
